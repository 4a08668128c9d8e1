"""A small application for tests. It calls the model with the standard library, to start quickly."""

from support.endpoint import calls, says

CLIENT = """
import http.client, json, os
from urllib.parse import urlsplit

def chat(messages, **more):
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    connection = http.client.HTTPConnection(url.netloc)
    body = json.dumps({"model": "own", "messages": messages, **more})
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    connection.request("POST", url.path + "/chat/completions", body, key)
    return json.load(connection.getresponse())["choices"][0]["message"]

def ask(text):
    return chat([{"role": "user", "content": text}])["content"]
"""
SHOP = """
import json, sys
from client import ask, chat

PROMPT = "Refund in cents."
SCHEMA = {"type": "object", "properties": {"cents": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}]

def handle(text):
    topic = ask("Topic: " + text)
    system = {"role": "system", "content": PROMPT}
    reply = chat([system, {"role": "user", "content": text}], tools=TOOLS)
    arguments = json.loads(reply["tool_calls"][0]["function"]["arguments"])
    return f"{topic}: refunded {arguments['cents']}"

if __name__ == "__main__":
    print(handle(sys.stdin.read()))
"""


# pytest starts sooner without the plugins of this project's own environment.
NO_PLUGINS = {"env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}}


def shop_model(seen):
    """It sends text for a number unless the prompt asks for cents."""
    if "tools" not in seen.body:
        return says("billing")
    in_cents = "cents" in seen.body["messages"][0]["content"]
    return calls({"cents": 1250 if in_cents else "12.50"}, "refund")


def write_application(project, server, source, suite):
    project.providers(p=server)
    project.write("client.py", CLIENT)
    project.write("shop.py", source)
    project.write("suites/shop.yaml", suite)


def edit(project, name, old, new):
    text = project.read(name)
    assert old in text
    project.write(name, text.replace(old, new).encode())


def evidence(result):
    return " | ".join(f"{each['check']}: {each['evidence']}" for each in result["findings"])
