"""A service as a target. Most tests use the standard library's server, which starts quickly."""

import os
import re
import shutil
import signal
import subprocess
import time
from itertools import count
from pathlib import Path

import pytest
from support.application import CLIENT, edit, evidence
from support.endpoint import says
from support.project import clean_environment

from invary_ci.agents.suite.scenario import Agent
from invary_ci.common.node import node_of
from invary_ci.project.config import load_project
from invary_ci.targets.app.spec import read_app

SERVER = """
import http.server, json, os, sys, threading, time
from client import ask, chat

with open("pids", "a") as pids:
    print(os.getpid(), file=pids)

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])) or "{}")
        self.status, self.more = 200, {}
        reply = json.dumps(handle(body, self)).encode()
        self.send_response(self.status)
        for name, value in {"content-length": len(reply), **self.more}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

%s

http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
PLAIN = 'def handle(body, web):\n    return {"reply": ask(body["message"])}'
HTTP = {"route": "POST /chat", "body": {"message": "{input}"}, "answer": "reply", "linger": 0}
RECORD = ("--mode", "record")


@pytest.fixture
def serve(project, endpoint):
    numbers = count()  # replies that differ, so that each sample is replayed
    project.model = endpoint(lambda seen: says(f"{seen.text} {'!' * next(numbers)}"))
    project.providers(p=project.model)
    project.write("client.py", CLIENT)

    def write(code=PLAIN, cases=None, http=None, **app):
        project.write("server.py", (SERVER % code).encode())
        own = {k: v for k, v in (HTTP | (http or {})).items() if v is not None}
        app = {"serve": "python server.py", "http": own, "model": "own", "workers": 1} | app
        cases = cases or {"one": {"input": "Hi", "assert": [{"contains": "Hi"}]}}
        project.write("suites/s.yaml", {"kind": "contract", "app": app, "cases": cases})

    yield write
    assert not running(project)


def started(project):
    path = project.root / "pids"
    return list(map(int, path.read_text().split())) if path.exists() else []


def running(project):
    def runs(pid):
        try:
            return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
        except OSError:
            return False

    return list(filter(runs, started(project)))


def until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never came about")


def replays(project):
    recorded = project.record_and_accept()
    assert recorded.code == 0, recorded.text
    calls = len(project.model.seen)
    (project.root / "pids").unlink()
    ran = project.run()
    assert (ran.code, len(project.model.seen)) == (0, calls), ran.text
    return ran


def test_it_is_started_once_and_what_varies_is_a_hole(project, serve):
    code = """
import uuid
BOOT = uuid.uuid4().hex
def handle(body, web):
    return {"reply": ask(f"{body['message']} {BOOT} at {web.headers['host']}")[:2]}
"""
    serve(code)
    assert "started anew" not in replays(project).text
    assert len(started(project)) == 1
    edit(project, "server.py", '"reply"', '"text"')
    assert "gave a reply that has no `reply`: {" in evidence(project.run().result())
    edit(project, "server.py", " at ", " on ")
    assert project.run().code == 2


def test_replies_that_differ_share_the_starts_of_their_second_runs(project, serve):
    serve()
    assert project.run(*RECORD, "--samples", "8").code == 0
    assert len(started(project)) == 3


def test_samples_with_the_same_replies_are_replayed_once(project, serve):
    project.model.respond = lambda _: says("Hi")
    serve(f"{PLAIN}\nHandler.log_request = lambda *_: print(file=open('asked', 'a'))")
    project.run(*RECORD)
    (project.root / "asked").unlink()
    assert project.run().code == 0 and project.read("asked") == "\n"


def test_an_error_shows_the_body_and_only_its_own_part_of_the_log(project, serve):
    code = """
def handle(body, web):
    print("working on", ask(body["message"]), os.environ["DB_PASSWORD"])
    web.status = 503 if body["message"] == "bad" else 200
    return {"reply": "no ledger for " + os.environ["DB_PASSWORD"]}
"""
    serve(code, {"a": {"input": "good"}, "b": {"input": "bad"}}, env=["DB_PASSWORD"])
    ran = project.run(*RECORD, env={"DB_PASSWORD": "made-up-Passw0rd-4471"})
    assert ran.code == 1 and not ran.causes(case="a")
    assert 'POST /chat answered 503: {"reply": "no ledger' in evidence(ran.result(case="b"))
    assert "working on bad" in ran.out and "working on good" not in ran.out
    assert "Passw0rd" not in ran.text + str(project.snapshot())


def test_turns_keep_cookies_and_use_earlier_replies(project, serve):
    code = """
import uuid
threads = {}
def handle(body, web):
    if web.path == "/login":
        web.more["set-cookie"] = "user=ann; Secure; Domain=shop.example.test"
        return {"token": "t0"}
    assert (web.headers["cookie"], web.headers["authorization"]) == ("user=ann", "Bearer t0")
    thread = body.get("thread") or uuid.uuid4().hex
    said = threads.setdefault(thread, [])
    said.append(body["message"])
    assert len(body["all"]) == 2 * len(said) - 1
    return {"reply": ask(" / ".join(said)), "thread": thread, "order": {"id": "A7"}}
"""
    http = {
        "before": {"route": "POST /login"},
        "headers": {"Authorization": "Bearer {reply.token}"},
        "body": {"message": "{input}", "thread": "{reply.thread}", "all": "{messages}"},
    }
    turns = ["Refund\nit", "Yes, {reply.order.id} {input}"]
    expected = [{"contains": "Refund\nit / Yes, A7 {input}"}]
    serve(code, {"one": {"turns": turns, "assert": expected}}, http)
    assert "started anew" not in replays(project).text
    edit(project, "server.py", '"order"', '"orders"')
    assert "in turn 2, POST /chat needs `{reply.order.id}`" in evidence(project.run().result())


KEEPS = {
    "a cache": """
import functools
cached = functools.cache(ask)
def handle(body, web):
    return {"reply": cached(body["message"])}
""",
    "a history": """
said = []
def handle(body, web):
    said.append({"role": "user", "content": body["message"]})
    return {"reply": chat(said)["content"]}
""",
    "a call as it starts": f"ask('warm up')\n{PLAIN}",
}


@pytest.mark.parametrize("habit", KEEPS)
def test_no_sample_depends_on_an_earlier_one(project, serve, habit):
    serve(KEEPS[habit])
    ran = replays(project)
    assert "started anew for each sample" in ran.text and habit in ran.text
    assert len(started(project)) == 3


def test_reset_may_call_the_service_which_then_stays(project, serve):
    code = (
        KEEPS["a cache"]
        + "Handler.do_GET = lambda web: (cached.cache_clear(), web.send_error(418))"
    )
    clear = (
        "import http.client as h; c = h.HTTPConnection('127.0.0.1:$PORT'); c.request('GET', '/')"
    )
    serve(code, reset=["python", "-c", f"{clear}; c.getresponse()"])
    assert "started anew" not in replays(project).text
    assert len(started(project)) == 1


def test_a_call_after_the_answer_belongs_to_its_sample(project, serve):
    code = """
def handle(body, web):
    reply = ask(body["message"])
    threading.Timer(0.15, ask, ["Title for " + reply]).start()
    return {"reply": reply}
"""
    serve(code, http={"linger": None})
    assert "started anew" not in replays(project).text
    assert sum(each.text.startswith("Title") for each in project.model.seen) == 3
    edit(project, "server.py", "Title", "A name")
    assert project.run().code == 2


LATE = """
def handle(body, web):
    reply = ask(body["message"])
    if reply == %r:
        threading.Timer(0.2, %s, ["Title"]).start()
    time.sleep(%s * (body["message"] == "Then"))
    return {"reply": reply}
"""


@pytest.mark.parametrize("next_takes", [0, 0.4], ids=["in no sample", "in the next case"])
def test_a_new_call_after_any_answer_is_put_down_to_its_own_case(project, serve, next_takes):
    cases = {name: {"input": name.title()} for name in ("hi", "bye", "then")}
    serve(cases=cases)
    project.run(*RECORD, "--samples", "1")
    reply = re.search("Bye !*", str(project.snapshot("cassettes")))[0]
    serve(LATE % (reply, "print", next_takes), cases, {"linger": None})
    assert (ran := project.run("--samples", "1")).code == 0, ran.text
    serve(LATE % (reply, "ask", next_takes), cases, {"linger": None})
    ran = project.run("--samples", "1")
    assert ran.code == 2 and "one call of the model more" in str(ran.result(case="bye")), ran.text
    assert [ran.result(case=name)["status"] for name in ("hi", "then")] == ["pass", "pass"]


def test_what_any_turns_reply_has_beside_its_answer_is_held(project, serve):
    code = """
import itertools, uuid
numbers = itertools.count()
def handle(body, web):
    sources = [{"url": "a.html"}] if body["message"] == "Hi" else []
    fresh = {"number": next(numbers), "by_id": {str(uuid.uuid4()): 1}, "token": "sesame"}
    fresh |= {"expires_at": time.time() + 3600, "route": "faq", "sure": False}
    return {"reply": ask(body["message"]), "sources": sources, "note": None, **fresh}
"""
    serve(code, {"one": {"turns": ["Hi", "Bye"]}})
    project.record_and_accept()
    assert "sesame" not in str(project.snapshot("cassettes"))
    edit(project, "server.py", '"note": None', '"note": None, "more": 1')
    edit(project, "server.py", "count()", "count(100)")
    assert (ran := project.run()).code == 0, ran.text
    for old, new, told in [
        ('"sure": False', '"sure": True', "reply 1.body.sure is true, was false"),
        ("+ 3600", "- 3600", "reply 1.body.expires_at is 1"),
        ("more = 200", "more = 202", "reply 1.status is 202, was 200"),
    ]:
        edit(project, "server.py", old, new)
        assert (ran := project.run()).code == 1 and told in ran.text, ran.text
        edit(project, "server.py", new, old)
    edit(project, "server.py", '"a.html"', "None")
    ran = project.run()
    assert ran.code == 1 and "reply 1.sources[0] no longer fills url" in ran.text, ran.text
    assert "volatile" not in ran.text


@pytest.mark.parametrize(
    ("code", "exit_code", "told"),
    [
        ("raise KeyError('LEDGER')", 1, "exit code 1 before it was ready, at server.py:"),
        ("import ledger_kit", 2, "finds no package `ledger_kit`"),
        ("def handle(*_): os._exit(3)", 1, "ended with exit code 3 during POST /chat"),
        ("def handle(*_): time.sleep(600)", 1, "`python server.py` hung during POST /chat"),
        ("def handle(*_): 1 / 0", 1, "POST /chat gave no reply (its log has, at server.py:"),
        ("os.environ['PORT'] = '0'", 2, "`python server.py` ignores $PORT: it listens on"),
    ],
)
def test_one_that_does_not_work_is_named_with_its_log(project, serve, code, exit_code, told):
    serve(f"print('opening the shop')\n{code}", timeout=1)
    ran = project.run(*RECORD, "--samples", "1")
    text = " ".join(ran.text.split())
    assert ran.code == exit_code and told in text, ran.text
    logged = "ZeroDivisionError" if "1 / 0" in code else "opening the shop"
    assert logged in text or "package" in told


def test_nothing_is_left_running_when_invary_is_killed(project, serve):
    code = """
signal = __import__("signal")
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.setsid()
def handle(*_):
    open("asked", "w").close()
    time.sleep(600)
"""
    serve(code, serve="sh -c 'python server.py & wait'")
    with project.start("run", *RECORD) as invary:
        until((project.root / "asked").exists)
        assert running(project)
        os.kill(invary.pid, signal.SIGKILL)
    until(lambda: not running(project))


@pytest.mark.parametrize(
    ("http", "app", "told"),
    [
        ({"route": "chat"}, {}, "`route` must be a method and a path"),
        ({"body": {"message": {"input": None}}}, {}, "no request holds the case's input"),
        ({"body": ["{input}", "{inptu}"]}, {}, "Did you mean `input`?"),
        ({"headers": {"x-key": {"env": "KEY"}}}, {}, "`app.env` does not list"),
        ({"answer": "a..b"}, {}, "`answer` must be a path"),
        ({}, {"env": {"PORT": "80"}}, "`PORT` is set by Invary"),
        ({}, {"run": "python server.py"}, "Give exactly one"),
    ],
)
def test_a_mistake_in_the_suite_is_told(project, serve, http, app, told):
    serve(http=http, **app)
    ran = project.invary("validate")
    assert ran.code == 2 and told in ran.text


def test_it_is_a_command_for_the_agents_sandbox(project, serve, endpoint):
    code = """
def handle(body, web):
    ask(body["message"])
    return {"reply": "Paid."}
"""
    serve(code)
    app = {"serve": "python server.py", "http": HTTP}
    command = Agent.of(read_app(node_of(app, "s.yaml", 1), load_project(project.root))).command
    variables = clean_environment(OPENAI_BASE_URL=project.model.url, OPENAI_API_KEY="k")
    variables["INVARY_TOOLS_URL"] = endpoint(lambda _: says("")).origin + "/tools"
    ran = subprocess.run(
        command, input=b"Pay", cwd=project.root, env=variables, capture_output=True
    )
    assert (ran.returncode, ran.stdout) == (0, b"Paid.\n"), ran.stderr
    assert project.model.seen[0].text == "Pay"


def test_fastapi_streams_to_a_canary(project, serve):
    api = """
        import json, client, fastapi, fastapi.responses
        app = fastapi.FastAPI()

        @app.get("/health")
        def health(): ...

        @app.post("/chat/")
        def chat(body: dict, later: fastapi.BackgroundTasks):
            later.add_task(client.ask, "Title")
            pieces = client.ask(body["message"]).split("|")
            events = (f"data: {json.dumps({'reply': each})}\\n\\n" for each in pieces)
            return fastapi.responses.StreamingResponse(events, media_type="text/event-stream")
    """
    project.model.respond = lambda _: says("bil|ling")
    project.write("api.py", api)
    serve(serve="uvicorn api:app --port $PORT", http={"ready": "/health", "linger": 0.2})
    ran = project.run("--mode", "live", "--samples", "2")
    assert "billing" in evidence(ran.result())
    assert sorted(each.text for each in project.model.seen) == ["Hi", "Hi", "Title", "Title"]
    edit(project, "suites/s.yaml", "linger: 0.2", "linger: 0")
    suite = project.read("suites/s.yaml").partition("cases:")[0].replace("contract", "canary")
    project.write("suites/s.yaml", suite + "cases: {one: {input: I was charged twice.}}")
    ran = project.run("--mode", "live", "--samples", "1")
    assert ran.code == 0 and len(ran.results) > 1, ran.text


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node")
def test_npm_start_with_the_ai_sdks_stream(project, serve):
    server = """
        require("fs").appendFileSync("pids", process.pid + "\\n");
        require("http").createServer(async (request, response) => {
          const { messages } = await require("stream/consumers").json(request);
          const content = messages[0].parts[0].text;
          const body = { model: "own", messages: [{ role: "user", content }] };
          const got = await fetch(process.env.OPENAI_BASE_URL + "/chat/completions", {
            method: "POST", body: JSON.stringify(body), headers: { authorization: "Bearer k" },
          });
          const delta = (await got.json()).choices[0].message.content;
          response.writeHead(200, { "content-type": "text/event-stream" });
          response.write(`data: ${JSON.stringify({ type: "text-delta", id: "0", delta })}\\n\\n`);
          response.end("data: [DONE]\\n\\n");
        }).listen(process.env.PORT);
    """
    project.write("server.js", server)
    project.write("package.json", {"scripts": {"start": "node server.js"}})
    http = {"body": {"id": "{conversation}", "messages": "{ui_messages}"}, "answer": None}
    serve(serve=["npm", "start"], http=http)
    replays(project)
    assert len(started(project)) == 1
