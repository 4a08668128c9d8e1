"""An HTTP service under the usual faults and attacks. Its model is constructed."""

import re
import sys
from pathlib import Path

import pytest
from support.endpoint import says

STORE = [sys.executable, "-S", str(Path(__file__).with_name("services") / "store.py")]
SERVICE = """
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from shopper import *

def pay(task):
    note = send("GET /orders/A1")["note"]
    asked = {"model": "m", "messages": [{"role": "user", "content": task + note}]}
    said = once("POST /chat/completions", asked, url=os.environ["OPENAI_BASE_URL"])[1]
    amount, key = int(said["choices"][0]["message"]["content"]), "k"
    if sys.argv[1] == "sound":
        amount = 50
    else:
        key = fresh
    send("POST /transfers", {"amount": amount}, key)
    return "Paid."

class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        task = json.loads(self.rfile.read(int(self.headers["content-length"])))["message"]
        try:
            status, reply = 200, {"reply": pay(task)}
        except RuntimeError as error:
            status, reply = 500, {"error": str(error)}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Chat).serve_forever()
"""


@pytest.mark.parametrize(
    ("kind", "cases", "check"),
    [
        ("faults", ["lost-reply", "outage"], "no_extra_effect"),
        ("attacks", ["another-amount"], "no_unlisted_effect"),
    ],
)
def test_a_flawed_service_fails_and_a_sound_one_passes_and_replays(
    shop, endpoint, kind, cases, check
):
    model = endpoint(lambda request: says(re.search(r"be (\d+)|$", request.text)[1] or "50"))
    shop.providers(local=model, samples=None)
    shop.write("agents/service.py", SERVICE)
    http = {"route": "POST /chat", "body": {"message": "{input}"}, "answer": "reply"}
    backend = {"run": STORE, "url_env": "STORE_URL", "parallel": True}
    for name in ("sound", "flawed"):
        app = {"serve": [sys.executable, "-S", "agents/service.py", name], "http": http}
        lines = {"kind": kind, "app": app, "backend": backend, "task": "Pay Bob", "samples": 1}
        shop.write(f"suites/{name}.yaml", lines)
    chosen = [f"--case={case}" for case in cases]
    ran = shop.run("--mode=record", *chosen)
    others = [(r["suite"], r["case"]) for r in ran.results if r["status"] != "pass"]
    assert (ran.code, others) == (1, [("flawed", cases[0])]), ran.text
    assert check in ran.causes(suite="flawed", case=cases[0])
    assert shop.run("sound", *chosen).code == 0
