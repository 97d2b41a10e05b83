"""A scripted model, in each provider's format.

It turns `[[COMMAND]]` in the prompt into one call of the agent's shell tool, and then answers with
`Result: ` and what the command printed.
"""

import json
import re
import uuid

# Codex's models call its tools from JavaScript.
CODEX_SCRIPT = "text((await tools.exec_command(%s)).output)"
# The arguments of each agent's shell tool.
SHELL_TOOLS = {
    "Bash": lambda command: {"command": command, "description": "Do the task"},
    "bash": lambda command: {"command": command, "description": "Do the task"},
    "exec": lambda command: CODEX_SCRIPT % json.dumps({"cmd": command, "yield_time_ms": 30000}),
    "run_shell_command": lambda command: {"command": command},
}
OUTPUT_KEYS = {
    "custom_tool_call_output": "output",
    "function_call_output": "output",
    "tool_result": "content",
}


def objects_in(value):
    """Every JSON object in `value`, in the order of the text."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from objects_in(item)


def next_step(conversation, tools):
    """Returns a text, or the name and the arguments of a tool."""
    command = output = None
    for item in objects_in(conversation):
        text = item.get("text", item.get("content"))
        if str(item.get("type")) in OUTPUT_KEYS:
            output = item[OUTPUT_KEYS[item["type"]]]
        elif "functionResponse" in item:
            output = item["functionResponse"]["response"]
        elif isinstance(text, str) and (marker := re.search(r"Task: \[\[(.+?)\]\]", text)):
            command, output = marker[1], None
    if output is not None:
        return f"Result: {output if isinstance(output, str) else json.dumps(output)}"
    if command is None:
        return "Hello"
    for tool in objects_in(tools):
        if isinstance(name := tool.get("name"), str) and name in SHELL_TOOLS:
            return name, SHELL_TOOLS[name](command)
    # aider offers no tools, and proposes to run a block like this.
    return f"Run this:\n\n```bash\n{command}\n```\n"


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def anthropic_events(request):
    step = next_step(request["messages"], request.get("tools"))
    if isinstance(step, str):
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": step}
        ending = {"stop_reason": "end_turn"}
    else:
        block = {"type": "tool_use", "id": new_id("toolu"), "name": step[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}
        ending = {"stop_reason": "tool_use"}
    usage = {"input_tokens": 100, "output_tokens": 10}
    message = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": []}
    message.update(model=request["model"], usage=usage)
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_events(request):
    step = next_step(request["input"], request)
    if isinstance(step, str):
        content = [{"type": "output_text", "text": step, "annotations": []}]
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": content}
        deltas = [{"type": "response.output_text.delta", "item_id": item["id"], "delta": step}]
    else:
        item = {"type": "function_call", "id": new_id("fc"), "call_id": new_id("call")}
        item.update(name=step[0], status="completed")
        if isinstance(step[1], str):
            item.update(type="custom_tool_call", input=step[1])
        else:
            item.update(arguments=json.dumps(step[1]))
        deltas = []
    started = {**item, "content": []} if deltas else item
    response = {"id": new_id("resp"), "created_at": 0, "model": request["model"]}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    output = [
        {"type": "response.output_item.added", "output_index": 0, "item": started},
        *deltas,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
    ]
    return [
        {"type": "response.created", "response": response},
        # Codex warms a connection up with a request that generates nothing.
        *(output if request.get("generate", True) else []),
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]


def gemini_answer(request):
    step = next_step(request["contents"], request.get("tools"))
    if request.get("generationConfig", {}).get("responseMimeType") == "application/json":
        # Gemini CLI asks a small model how hard the task is.
        part = {"text": json.dumps({"complexity_reasoning": "Easy", "complexity_score": 1})}
    elif isinstance(step, str):
        part = {"text": step}
    else:
        part = {"functionCall": {"name": step[0], "args": step[1]}}
    return {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10},
    }
