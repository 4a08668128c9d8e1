"""`invary init -- COMMAND` for a command that listens."""

import json
import urllib.error
import urllib.request
from contextlib import suppress

import pytest
import yaml
from support.application import CLIENT
from support.endpoint import says

from invary_ci.starter.constructed import TEXT
from invary_ci.starter.routes import Example, examples_in, http_of
from invary_ci.targets.service.answers import ServiceReply

API = """
import client, fastapi, pydantic
app = fastapi.FastAPI()

class Asked(pydantic.BaseModel):
    user_id: int
    question: str
    style: str | None = None

@app.post("/delete")
def delete(asked: Asked):
    open("deleted", "w").close()

@app.post("/notes")
def notes(asked: Asked): ...

@app.post("/support")
def support(asked: Asked):
    return {"id": "a", "data": {"said": client.ask(asked.question)}}
"""
BARE = """
import client, http.server, json, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        assert self.headers["authorization"] == "Bearer " + os.environ["SHOP_API_KEY"]
        reply = json.dumps({"reply": client.ask(body["text"])})
        self.wfile.write(f"HTTP/1.0 200 OK\\r\\n\\r\\n{reply}".encode())

http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


@pytest.fixture
def shop(project, endpoint):
    project.write("client.py", CLIENT)
    project.env |= {
        "OPENAI_BASE_URL": endpoint(lambda _: says("ok")).url,
        "OPENAI_API_KEY": "k" * 20,
    }
    return project


def test_the_route_comes_from_the_openapi_document(shop):
    shop.write("api.py", API)
    shop.write("requirements.txt", "fastapi\n")
    ran = shop.invary("init", "--workflows", "--", "uvicorn", "api:app", "--port", "$PORT")
    assert ran.code == 0, ran.text
    app = yaml.safe_load(shop.read("suites/app.yaml"))["app"]
    assert app["serve"] == ["uvicorn", "api:app", "--port", "$PORT"]
    body = {"user_id": 1, "question": "{input}"}
    assert app["http"] == {"route": "POST /support", "body": body, "answer": "data.said"}
    assert not (shop.root / "deleted").exists()
    assert "-r requirements.txt" in shop.read(".github/workflows/invary.yml")


def test_the_route_comes_from_the_users_request(shop):
    shop.write("server.py", BARE)
    key = "made-up-key-0123456789"
    with shop.start("init", "--", "python", "server.py", env={"SHOP_API_KEY": key}) as init:
        origin = next(line for line in init.stdout if "It is a server" in line).split()[-1]
        body = json.dumps({"text": "Refund it", "thread_id": "t1"}).encode()
        request = urllib.request.Request(
            f"{origin}/v2/talk", body, {"Authorization": f"Bearer {key}"}
        )
        with pytest.raises(urllib.error.HTTPError):
            urllib.request.urlopen(f"{origin}/v2/talk", body)
        assert "POST /v2/talk got HTTP 502, and called no model" in init.stdout.readline()
        assert TEXT.encode() in urllib.request.urlopen(request).read()
        said = init.communicate()
    assert init.returncode == 0, said
    suite = yaml.safe_load(shop.read("suites/app.yaml"))
    assert suite["cases"]["first"]["input"] == "Refund it" and key not in str(suite)
    assert suite["app"]["http"] == {
        "route": "POST /v2/talk",
        "body": {"text": "{input}", "thread_id": "{conversation}"},
        "answer": "reply",
        "headers": {"authorization": "Bearer {env.SHOP_API_KEY}"},
    }
    ran = shop.run("--mode", "live", "--samples", "1")
    assert ran.code == 0, ran.text


@pytest.mark.parametrize("is_in_sdk", [False, True], ids=["named by an error", "read by an SDK"])
def test_a_key_that_only_a_library_reads_is_found(shop, is_in_sdk):
    check = 'assert self.headers["authorization"] == "Bearer " + os.environ["SHOP_API_KEY"]'
    shop.write("server.py", BARE.replace(check, 'os.environ["GROQ_" "API_KEY"]'))
    if is_in_sdk:
        shop.write("package.json", {"dependencies": {"@ai-sdk/groq": "1"}})
        shop.write("node_modules/@ai-sdk/groq/dist/index.js", 'load("GROQ_API_KEY")')
    asked = 0
    with shop.start("init", "--", "python", "server.py") as init:
        for line in (line for line in init.stdout if "It is a server" in line):
            asked += 1
            with suppress(urllib.error.HTTPError):
                urllib.request.urlopen(line.split()[-1], b'{"text": "Refund it"}').close()
        said = init.communicate()
    assert (init.returncode, asked) == (0, 1 if is_in_sdk else 2), said


def test_a_reply_without_an_end_is_cut_off(shop):
    endless = """class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
        while True:
            self.wfile.write(bytes(65536))
"""
    shop.write("server.py", BARE.replace(endless.partition("\n")[0], endless))
    with shop.start("init", "--", "python", "server.py", env={"SHOP_API_KEY": "k" * 20}) as init:
        origin = next(line for line in init.stdout if "It is a server" in line).split()[-1]
        with pytest.raises(urllib.error.HTTPError) as refusal:
            urllib.request.urlopen(f"{origin}/feed")
        assert b"the service sent more than 8 MB" in refusal.value.read()
        headers = {"Authorization": f"Bearer {'k' * 20}"}
        urllib.request.urlopen(urllib.request.Request(origin, b'{"text": "Hi"}', headers)).close()
        said = init.communicate()
    assert init.returncode == 0, said


def test_a_chats_history_and_a_query_become_placeholders():
    reply = ServiceReply({}, "".join(f'data: {{"t": "{w} "}}\n\n' for w in TEXT.split()))
    message = {"role": "user", "parts": [{"type": "text", "text": "Hi"}]}
    asked = Example("POST", "/api/chat", json.dumps({"id": "c", "messages": [message]}).encode())
    body = {"id": "{conversation}", "messages": "{ui_messages}"}
    assert http_of(asked, reply) == ({"route": "POST /api/chat", "body": body, "answer": "t"}, "Hi")
    found = http_of(Example("GET", "/ask?lang=en&q=Hi+there"), reply)
    assert found == ({"route": "GET /ask?lang=en&q={input}", "answer": "t"}, "Hi there")
    assert http_of(Example("POST", "/next", b'{"page": 2}'), reply) is None


def test_references_and_the_prefix_of_servers_are_followed():
    def ref(name):
        return {"$ref": f"#/components/{name}"}

    text = {"type": "string"}
    asked = {"allOf": [ref("base"), {"properties": {"message": text}}]}
    document = {
        "servers": [{"url": "https://shop.example/{v}", "variables": {"v": {"default": "v1"}}}],
        "paths": {
            "/find": {"servers": [{"url": "/"}], "parameters": [ref("q")], "get": {}},
            "/chat": {"post": {"requestBody": ref("body")}},
            "/send": {"post": {"requestBody": ref("body")}},
            "/loop": {"post": {"requestBody": ref("loop")}},
        },
        "components": {
            "q": {"name": "q", "in": "query", "schema": text},
            "base": {"properties": {"page": {"type": "integer"}}, "required": ["page"]},
            "body": {"content": {"application/json": {"schema": asked}}},
            "loop": ref("loop"),
        },
    }
    body = b'{"page": 1, "message": "Hi"}'
    assert [(each.method, each.path, each.body) for each in examples_in(document, "Hi")] == [
        ("POST", "/v1/chat", body),
        ("POST", "/chat", body),
        ("GET", "/find?q=Hi", b""),
    ]
