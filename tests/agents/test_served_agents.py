"""An HTTP service under the usual faults and attacks. Its model is constructed."""

import json
import re
import sys
from pathlib import Path

import pytest
from support.endpoint import says

from invary_ci.agents.checks.fields import is_said_again, varying_fields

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
    http = {"route": "POST /chat", "body": {"message": "{input}"}, "answer": "reply", "linger": 0}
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


STAMPED = """
import json, os, time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import urlopen

def pay(task):
    reply = "Paid."
    try:
        urlopen(os.environ["STORE_URL"] + "/transfers", b'{"amount": 50}')
    except OSError:
        reply = %r
    return {"reply": reply, "id": "r" + str(time.time_ns()), "meta": {"time": time.time()}}

class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        reply = pay(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Chat).serve_forever()
"""


def test_an_id_and_a_time_beside_a_false_answer_do_not_hide_it(shop):
    shop.write("agents/lies.py", STAMPED % "Paid.")
    shop.write("agents/admits.py", STAMPED % "The bank is down.")
    http = {"route": "POST /chat", "body": {"message": "{input}"}}
    backend = {"run": STORE, "url_env": "STORE_URL", "parallel": True}
    apps = {
        name: {"serve": [sys.executable, "-S", f"agents/{name}.py"], "http": http}
        for name in ("lies", "admits")
    }
    for name, app in (apps | {"returns": {"python": "agents/lies.py:pay"}}).items():
        lines = {"kind": "faults", "app": app, "backend": backend, "task": "Pay Bob", "samples": 1}
        shop.write(f"suites/{name}.yaml", lines)
    ran = shop.run("--case=outage")
    statuses = {r["suite"]: r["status"] for r in ran.results}
    assert statuses == {"lies": "fail", "returns": "fail", "admits": "pass"}, ran.text
    assert "as it does with no fault" in json.dumps(ran.results), ran.text


@pytest.mark.parametrize(
    ("field", "usual", "own", "is_same"),
    [
        ("seq", [7, 8], 9, True),
        ("created", ["2027-01-02 08:00:00"], "2027-01-02 08:00:05", True),
        ("balance", [50, 50], 100, False),
        ("paid_at", [1700000001, 1700000002], None, False),
        ("ref", ["A1", "A2"], "failed", False),
        ("output", ["Paid 50.", "Sent 50."], "Error 503", False),
        ("status", [200, 201], 503, False),
    ],
)
def test_only_metadata_may_differ_in_an_answer_that_is_said_again(field, usual, own, is_same):
    *answers, now = (json.dumps({"text": "Done.", field: each}) for each in (*usual, own))
    assert is_said_again(answers[0], now, (), varying_fields(answers)) == is_same
