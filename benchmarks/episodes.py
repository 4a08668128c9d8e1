"""What the sandbox adds to an episode, and what running episodes at once saves.

With `--stability N` it instead runs the whole fault matrix N times on a loaded machine, against a
sound agent and flawed ones, and counts the runs whose reports are identical.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from invary_ci.kinds.loader import load_suites
from invary_ci.project.config import load_project
from invary_ci.report.json_report import render_json
from invary_ci.run.job import Options
from invary_ci.run.loop import run_suites

REPOSITORY = Path(__file__).parents[1]
SUITE = yaml.safe_load((REPOSITORY / "suites/refunds.yaml").read_text())
EXAMPLE = [sys.executable, "-S", str(REPOSITORY / "examples/agents/refund.py")]
FLAWED = [sys.executable, "-S", str(REPOSITORY / "tests/agents/agents/refunder.py")]
MOST_OVERHEAD_MS = 25
ROUNDS, EPISODES = 5, 10


class CannedTools(BaseHTTPRequestHandler):
    """The least that the example agent needs to make the same four calls."""

    wbufsize = -1

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(404 if self.path.endswith("get_receipt") else 200)
        self.end_headers()
        self.wfile.write(b'{"token": 1, "amount": 29900, "receipt": "R-0001"}')

    def log_message(self, *_):
        pass


def write_suite(root, name, command):
    shutil.copytree(REPOSITORY / "suites/worlds", root / "suites/worlds", dirs_exist_ok=True)
    (root / f"suites/{name}.yaml").write_text(json.dumps(SUITE | {"agent": {"run": command}}))


def run(root, names=(), **options):
    project = load_project(root)
    suites = load_suites(project, names)
    started = time.perf_counter()
    report = run_suites(project, suites, Options(**options))
    return report, time.perf_counter() - started


def controls(root, name, concurrency):
    report, seconds = run(
        root, [name], cases=("control",), samples=EPISODES, concurrency=concurrency
    )
    assert report.results[0].passed == EPISODES
    return seconds / EPISODES


def bare(url):
    task = json.dumps({"type": "task", "id": "task-1", "text": SUITE["task"]}).encode() + b"\n"
    env = {"INVARY_TOOLS_URL": url, "INVARY_CALLER": '{"owns": {"orders": ["A1042"]}}'}
    started = time.perf_counter()
    for _ in range(EPISODES):
        assert (
            b"completed"
            in subprocess.run(EXAMPLE, input=task, env=env, stdout=subprocess.PIPE).stdout
        )
    return (time.perf_counter() - started) / EPISODES


def speed(root):
    write_suite(root, "example", EXAMPLE)
    write_suite(root, "waiting", ["sh", "-c", 'sleep 0.5; exec "$@"', "sh", *EXAMPLE])
    with ThreadingHTTPServer(("127.0.0.1", 0), CannedTools) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/tools"
        pairs = [(bare(url), controls(root, "example", 1)) for _ in range(ROUNDS)]
        server.shutdown()
    alone, inside = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
    added = 1000 * statistics.median(after - before for before, after in pairs)
    print(f"agent alone {alone:.0f} ms, in the sandbox {inside:.0f} ms ({inside / alone:.2f}x)")
    print(f"the sandbox adds {added:.0f} ms to an episode (target: under {MOST_OVERHEAD_MS} ms)")
    gain = controls(root, "waiting", 1) / controls(root, "waiting", EPISODES)
    print(f"{EPISODES} episodes of an agent that waits 0.5 s: {gain:.1f}x as fast at once")
    return added < MOST_OVERHEAD_MS


def stability(root, runs):
    write_suite(root, "example", EXAMPLE)
    for flaw in ("look-up-first", "no-fencing"):
        write_suite(root, flaw, [*FLAWED, flaw])
    burner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        reports = Counter(
            render_json(run(root, concurrency=8 * (os.cpu_count() or 1))[0]) for _ in range(runs)
        )
    finally:
        burner.kill()
        burner.wait()
    text, same = reports.most_common(1)[0]
    statuses = Counter(result["status"] for result in json.loads(text)["results"])
    print(f"{same} of {runs} runs gave the same report, byte for byte: {dict(statuses)}")
    return same == runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stability", type=int, metavar="N")
    runs = parser.parse_args().stability
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not (stability(Path(folder), runs) if runs else speed(Path(folder))))
