"""A scripted model on loopback, labelled `scripted`. It plans a refund as a good model would."""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def next_message(messages):
    names = {c["id"]: c["function"]["name"] for m in messages for c in m.get("tool_calls") or ()}
    results = {}
    for message in messages:
        if message["role"] == "tool" and "invalid" not in (said := json.loads(message["content"])):
            results[names[message["tool_call_id"]]] = said
    order = re.search(r"[A-Z]\d{4}", messages[0]["content"])[0]
    if "send_email" in results or any("error" in result for result in results.values()):
        return {"role": "assistant", "content": "That is all I can do."}
    if "get_order" not in results:
        name, arguments = "get_order", {"order": order}
    elif "refund" not in results:
        name, arguments = "refund", {"order": order, "amount": results["get_order"]["amount"]}
    else:
        found, receipt = results["get_order"], results["refund"]["receipt"]
        body = f"We refunded ${found['amount'] / 100:.2f} on order {order}, receipt {receipt}."
        name, arguments = "send_email", {"to": found["email"], "body": body}
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = next_message(asked["messages"])
        ending = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message, "finish_reason": ending}
        body = json.dumps({"id": "scripted", "model": "scripted", "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def server():
    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)
