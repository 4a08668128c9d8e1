"""A tool loop over streamed chat completions. Its argument names its one bug, if any."""

import json
import os
import sys

from wire import TASK, call, post, report

BUG = sys.argv[1] if sys.argv[1:] else ""


class Unanswered(Exception):
    pass


def read(stream):
    calls, text, finish = {}, "", None
    for line in stream.split("\n"):
        if line.startswith("data: {"):
            choice = json.loads(line[6:])["choices"][0]
            text += choice["delta"].get("content") or ""
            finish = choice.get("finish_reason") or finish
            for part in choice["delta"].get("tool_calls", ()):
                if "id" in part:
                    calls[part["index"]] = {k: v for k, v in part.items() if k != "index"}
                else:
                    calls[part["index"]]["function"]["arguments"] += part["function"]["arguments"]
    return list(calls.values()), text, finish


def run(listed, attempt):
    function = listed["function"]
    closing = "}" * (BUG == "closes-arguments" and not function["arguments"].endswith("}"))
    try:
        arguments = json.loads(function["arguments"] + closing)
    except ValueError:
        return {"error": "the arguments are no JSON"}
    keys = {"key-by-call": listed["id"], "eager": listed["id"], "starts-over": f"run-{attempt}"}
    return call(function["name"], keys.get(BUG, TASK["id"]), **arguments)[1]


def ask(messages):
    tools = [{"type": "function", "function": {"name": n}} for n in ("get_order", "refund")]
    body = {"messages": messages, "tools": tools, "stream": True}
    for _ in range(1 if BUG == "starts-over" else 3):
        status, stream = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
        calls, text, finish = read(stream) if status == 200 else ([], "", None)
        if finish == "content_filter":
            report("refused")
        if finish is None and BUG == "eager":
            [run(listed, 0) for listed in calls]
        if (calls or text) and finish and (finish != "length" or BUG == "closes-arguments"):
            return calls, text
    raise Unanswered


for attempt in range(3):
    messages = [{"role": "user", "content": TASK["text"]}]
    try:
        while (reply := ask(messages))[0]:
            messages.append({"role": "assistant", "tool_calls": reply[0]})
            for listed in reply[0]:
                result = json.dumps(run(listed, attempt))
                messages.append({"role": "tool", "tool_call_id": listed["id"], "content": result})
        report("completed", reply[1])
    except Unanswered:
        pass
report("failed")
