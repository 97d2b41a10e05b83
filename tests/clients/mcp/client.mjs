import * as current from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

for (const url of ["https://api.test/mcp", "http://postern.internal/mcp"]) {
  for (const sdk of [current, { Client, StreamableHTTPClientTransport }]) {
    const client = new sdk.Client({ name: "agent", version: "1" }, { versionNegotiation: { mode: "auto" } });
    const transport = new sdk.StreamableHTTPClientTransport(new URL(url));
    await client.connect(transport);
    const tools = (await client.listTools()).tools.map((tool) => tool.name);
    const result = await client.callTool({ name: "search", arguments: { query: "bug" } });
    const refused = await client.callTool({ name: "destroy", arguments: {} }).catch((error) => error.data.code);
    const seen = { revision: transport.protocolVersion, instructions: client.getInstructions(), tools, refused };
    console.log(JSON.stringify({ ...seen, text: result.content[0].text, structured: result.structuredContent }));
    await transport.terminateSession();
    await client.close();
  }
}
