"""What a service does beside its answer: its headers, late calls, unseen errors and streaming."""

import shutil
import subprocess
import sys

import httpx
import pytest
from support.application import CLIENT, edit
from support.endpoint import says

from invary_ci.common.returned import changes
from invary_ci.gate.evidence import SampleOutcome
from invary_ci.project.program import Network
from invary_ci.proxy.clients import proxy_variables
from invary_ci.run.same_replies import misconduct, recorded_conduct
from invary_ci.targets.service.background import Background
from invary_ci.targets.service.headers import held_headers
from invary_ci.trace import Conduct, Trace

FASTAPI = """
    import asyncio, json, logging, os, threading, time, urllib.request
    import client, fastapi, fastapi.responses
    app = fastapi.FastAPI()

    def pieces(text):
        body = {"model": "own", "stream": True, "messages": [{"role": "user", "content": text}]}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        asked = urllib.request.Request(url, json.dumps(body).encode(), {"authorization": "k"})
        for line in urllib.request.urlopen(asked):
            if line.startswith(b"data: {"):
                yield json.loads(line[6:])["choices"][0]["delta"].get("content", "")

    def audit(text):
        try:
            int(text)
        except ValueError:
            logging.exception("no number")
        pass

    @app.post("/chat")
    def chat(body: dict, later: fastapi.BackgroundTasks):
        later.add_task(audit, body["message"])
        def events():
            yield 'data: {"status": "asking"}\\n\\n'
            for each in pieces(body["message"]):
                yield f"data: {json.dumps({'reply': each})}\\n\\n"
        return fastapi.responses.StreamingResponse(events(), 200, {"cache-control": "no-store"})

    from fastapi.middleware.cors import CORSMiddleware
    app.add_middleware(CORSMiddleware, allow_origins=["https://a.example", "https://b.example"])
"""
NODE = """
    const ask = (content, stream) => fetch(process.env.OPENAI_BASE_URL + "/chat/completions", {
      method: "POST", headers: { authorization: "Bearer k" },
      body: JSON.stringify({ model: "own", stream, messages: [{ role: "user", content }] }),
    });
    process.on("unhandledRejection", () => {});
    async function audit(text) { text.length; }
    require("http").createServer(async (request, response) => {
      const { message } = await require("stream/consumers").json(request);
      setTimeout(() => {}, 86400e3);
      const out = packed(request, response.setHeader("content-type", "text/event-stream"));
      for await (const piece of (await ask(message, true)).body) out.write(piece);
      out.end();
      audit(message);
    }).listen(process.env.PORT);
    function packed(request, response) {
      if (!request.headers["accept-encoding"]?.includes("gzip")) return response;
      const zlib = require("zlib"), out = zlib.createGzip({ flush: zlib.constants.Z_SYNC_FLUSH });
      out.pipe(response.setHeader("content-encoding", "gzip"));
      return out;
    }
"""


@pytest.fixture
def accept(project, endpoint):
    def accepted(file, code, serve, answer):
        project.providers(p=endpoint(lambda _: says("Your refund is on its way to you.")))
        project.write("client.py", CLIENT)
        project.write(file, code)
        http = {"route": "POST /chat", "body": {"message": "{input}"}, "answer": answer}
        http["headers"] = {"origin": "https://b.example"}
        app = {"serve": serve, "http": http, "model": "own"}
        cases = {"one": {"input": "Hi"}}
        project.write("suites/s.yaml", {"kind": "contract", "app": app, "cases": cases})
        recorded = project.run("--mode", "record", "--samples", "1")
        assert project.invary("accept", "--samples", "1").code == 0

        def after(old, new):
            edit(project, file, old, new)
            ran = project.run("--samples", "1")
            edit(project, file, new, old)
            return ran.code, " ".join(ran.text.split())

        return recorded, after

    return accepted


def told(ran, code, words):
    assert ran[0] == code and words in ran[1], ran[1]


def test_fastapi(project, accept):
    _, after = accept("api.py", FASTAPI, "uvicorn api:app --port $PORT", "reply")
    told(after("    pass", "    time.sleep(0.2)"), 0, "PASS")
    told(after("    pass", "    {}['verdict']"), 1, "KeyError at api.py:18: 'verdict'")
    told(after("    pass", "    time.sleep(1.5); client.ask('Upsell')"), 2, 'says "Upsell"')
    narrowed = after("b.example", "c.example")
    told(narrowed, 1, "has lost access-control-allow-origin")
    assert "volatile" not in narrowed[1]
    stored = " ".join(project.read("cassettes/s/p/one.json").split())
    assert '"streams": true' in stored and '"cache-control": { "no-store": true' in stored


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_node(accept):
    recorded, after = accept("server.js", NODE, "node server.js", "choices[0].delta.content")
    assert "leaves a timer of 86,400 s at server.js:9" in " ".join(recorded.text.split())
    crash = after("text.length", "text.a.b")
    told(crash, 1, "TypeError at server.js:6: Cannot read")
    assert "timer" not in crash[1]
    told(after("text.length", "setTimeout(ask, 1500, 'Upsell')"), 2, 'says "Upsell"')
    told(after("Z_SYNC_FLUSH", "Z_NO_FLUSH"), 1, "sent nothing of the model's stream")


def conduct(*errors, streams=None):
    own = Conduct(tuple((each, each) for each in errors), streams=streams)
    return Trace(given=None, slot=None, source="screen", outputs=("",), conduct=own)


@pytest.mark.parametrize(
    ("recorded", "runs", "found"),
    [
        (conduct("A"), [conduct("A")], None),
        (conduct("A"), [conduct()], None),
        (conduct("A"), [conduct("A", "A")], "error"),
        (conduct(), [conduct("A"), conduct()], None),
        (conduct(streams=True), [conduct(streams=False)], "held stream"),
        (conduct(streams=True), [conduct(streams=False), conduct(streams=True)], None),
        (conduct(streams=False), [conduct(streams=False)], None),
    ],
)
def test_only_what_is_worse_in_every_run_counts(recorded, runs, found):
    change = misconduct(SampleOutcome(conduct=recorded_conduct(recorded)), runs)
    assert (change and change.kind) == found
    assert not misconduct(SampleOutcome(), runs)


USUAL = {
    "server": "uvicorn",
    "content-type": "text/html; charset=utf-8",
    "vary": "Origin",
    "cache-control": "private, no-cache",
    "access-control-expose-headers": "X-Build, ETag",
    "location": "/chats/0123456789abcdef01",
    "etag": '"a1"',
    "x-api-key": "sesame",
    "x-build": "web 0123456789abcdef01",
    "set-cookie": "user=sesame; HttpOnly; Expires=Sat, 02 Jan 2027 10:00:00 GMT",
}


@pytest.mark.parametrize(
    ("name", "value", "is_change"),
    [
        ("server", "hypercorn", False),
        ("x-new", "1", False),
        ("content-type", "text/html", False),
        ("content-type", "text/plain", True),
        ("vary", "Accept-Encoding, origin", False),
        ("vary", "Accept-Encoding", True),
        ("cache-control", "No-Cache,private, no-transform, max-age=0", False),
        ("cache-control", "private", True),
        ("cache-control", "private, no-cache, s-maxage=600", True),
        ("access-control-expose-headers", "etag, x-request-id, x-build", False),
        ("access-control-expose-headers", "ETag", True),
        ("location", "/chats/7", False),
        ("location", "/chats/{chat.id}", True),
        ("set-cookie", "user=None; HttpOnly; Expires=Sat, 02 Jan 2027 10:00:00 GMT", True),
        ("etag", '"b2"', False),
        ("x-api-key", "other", False),
        ("x-api-key", "", True),
        ("x-build", "web fedcba9876543210ff", False),
        ("set-cookie", "user=ann; expires=Sun, 03 Jan 2027 10:00:00 GMT; httponly; Secure", False),
        ("set-cookie", "user=ann; Expires=Sat, 02 Jan 2027 10:00:00 GMT", True),
    ],
)
def test_a_replys_own_headers_are_held(name, value, is_change):
    before, now = (held_headers(httpx.Headers(each)) for each in (USUAL, USUAL | {name: value}))
    assert "sesame" not in str(before)
    assert any(changes(before, now, lambda *_: False)) == is_change


IN_PYTHON = """
    import asyncio, concurrent.futures, logging, pickle, threading, time
    class Keeps: sleep = time.sleep
    Keeps().sleep(0), pickle.dumps(time.sleep)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: [][0])
        pool.submit(lambda: 1 / 0).exception()
    thread = threading.Thread(target=lambda: {}["a"])
    thread.start(), thread.join()
    try:
        import ledger_kit
    except ImportError:
        logging.warning("none", exc_info=True)
    timer = threading.Timer(7, print)
    timer.start(), timer.cancel(), timer.join()
    async def crash(): int("a")
    async def main():
        asyncio.create_task(crash())
        asyncio.get_running_loop().call_later(9, print)
        await asyncio.sleep(0.1)
    asyncio.run(main())
"""
IN_NODE = """
    import { setTimeout as wait } from "node:timers/promises";
    import { promisify } from "node:util";
    await promisify(setTimeout)(1), await wait(100);
    clearTimeout(setTimeout(() => {}, 7000));
    setTimeout(() => {}, 9000).unref();
    console.error("only words");
    await (async () => missing)().catch(console.error);
    process.on("uncaughtException", () => {});
    setImmediate(() => JSON.parse("{"));
"""


@pytest.mark.parametrize(
    ("program", "file", "code", "errors"),
    [
        (sys.executable, "main.py", IN_PYTHON, {"IndexError", "KeyError", "ValueError"}),
        ("node", "main.mjs", IN_NODE, {"ReferenceError", "SyntaxError"}),
    ],
    ids=["Python", "Node"],
)
def test_the_preloads_note_unseen_errors_and_pending_timers(project, program, file, code, errors):
    if not shutil.which(program):
        pytest.skip("needs Node")
    project.write(file, code)
    noted = Background(project.root / "notes", 60)
    variables = proxy_variables({}, "invary:x", 9, (), Network(), False)
    variables |= {"INVARY_NOTES": str(noted.path), "INVARY_ROOT": str(project.root.resolve())}
    subprocess.run([shutil.which(program), file], cwd=project.root, env=variables, check=True)
    assert {(each.error, each.file) for each in noted.take_errors()} == {(e, file) for e in errors}
    assert [each.seconds for each in noted.begun_since(0)] == [9]
