import asyncio
import json

from mcp import Client, MCPError


async def use(url, mode):
    async with Client(url, mode=mode) as client:
        seen = {"revision": client.protocol_version, "instructions": client.instructions, "progress": False}

        async def note(*_):
            seen["progress"] = True

        seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
        result = await client.call_tool("search", {"query": "bug"}, progress_callback=note)
        seen.update(text=result.content[0].text, structured=result.structured_content)
        try:
            await client.call_tool("destroy", {})
        except MCPError as error:
            seen["refused"] = error.error.data["code"]
    print(json.dumps(seen))


for url in ["https://api.test/mcp", "http://postern.internal/mcp"]:
    for mode in ["auto", "legacy"]:
        asyncio.run(use(url, mode))
