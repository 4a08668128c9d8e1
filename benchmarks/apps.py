"""Replaying an application on the openai SDK: forked from one import, and a process for each."""

import json
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from _common import INVARY, REPLY, TOOL, measure

SAMPLES, FEW, MORE = 200, 2, 10
TARGET = 20
APP = f"""
import json, sys
from openai import OpenAI

client = OpenAI()

def locate(text):
    messages = [{{"role": "user", "content": text}}]
    reply = client.chat.completions.create(model="m", messages=messages, tools=[{TOOL!r}])
    return json.loads(reply.choices[0].message.tool_calls[0].function.arguments)["location"]

if __name__ == "__main__":
    print(locate(sys.stdin.read()))
"""


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(REPLY)

    def log_message(self, *_):
        pass


def write_suite(root, app, samples):
    cases = {f"c{n}": {"input": f"Weather in city {n}"} for n in range(samples // 2)}
    suite = {"kind": "contract", "app": app, "samples": 2, "cases": cases}
    (root / "suites/app.yaml").write_text(json.dumps(suite))


def replay(root, app, samples):
    write_suite(root, app, samples)
    return measure([INVARY, "run"], root)


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    forked = {"python": "app:locate", "interpreter": sys.executable}
    spawned = {"run": [sys.executable, "app.py"]}
    with tempfile.TemporaryDirectory() as name:
        root, url = Path(name), f"http://127.0.0.1:{server.server_port}/v1"
        (root / "suites").mkdir()
        (root / "app.py").write_text(APP)
        providers = {"p": {"base_url": url, "model": "m"}}
        (root / "invary.yaml").write_text(json.dumps({"providers": providers}))
        write_suite(root, forked, SAMPLES)
        measure([INVARY, "run", "--mode", "record"], root)
        ours = replay(root, forked, SAMPLES)
        few, more = (replay(root, spawned, samples) for samples in (FEW, MORE))
    # Two sizes give the cost of one more sample, so that Invary's start-up is counted once.
    wall, cpu = (
        small + (large - small) * (SAMPLES - FEW) / (MORE - FEW)
        for small, large in ((few.wall, more.wall), (few.cpu, more.cpu))
    )
    print(f"{SAMPLES} forked samples replay in {ours.wall:.1f} s, and {ours.cpu:.1f} s of CPU")
    print(f"a process for each would take {wall:.0f} s and {cpu:.0f} s", end=" ")
    print(f"(scaled from {FEW} and {MORE} samples)")
    print(f"that is {wall / ours.wall:.1f} × as fast, and {cpu / ours.cpu:.1f} × by CPU time")
    sys.exit(0 if wall >= TARGET * ours.wall else "A target was missed.")


if __name__ == "__main__":
    main()
