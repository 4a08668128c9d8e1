"""Replaying constructed cassettes, beside the script that one would write without Invary."""

import sys
import tempfile
from pathlib import Path

from _common import INVARY, REPLY, in_turns, measure, write_project

URL = "http://127.0.0.1:9/v1"
PROVIDERS = 4
# It is given the benefit of one shared client: a new one for each case would be far slower.
OBVIOUS_SCRIPT = """
import json, httpx, jsonschema, vcr, yaml
suite = yaml.load(open("suites/weather.yaml"), yaml.CSafeLoader)
schema = suite["tools"][0]["function"]["parameters"]
providers = json.load(open("invary.yaml"))["providers"]
client = httpx.Client()
for case, given in suite["cases"].items():
    for name, provider in providers.items():
        messages = [{"role": "user", "content": given["input"]}]
        body = {"model": provider["model"], "messages": messages, "tools": suite["tools"]}
        path = f"cassettes/weather/{name}/{case}.json"
        with vcr.use_cassette(path, serializer="json", record_mode="none"):
            reply = client.post(provider["base_url"] + "/chat/completions", json=body).json()
        for call in reply["choices"][0]["message"]["tool_calls"]:
            jsonschema.validate(json.loads(call["function"]["arguments"]), schema)
"""


def write_cassettes(root, padding):
    """In a process of its own, whose memory the measured ones then do not inherit."""
    from invary_ci.calls.cassette import Cassette, Interaction, Slot
    from invary_ci.calls.cassette_file import write_cassette
    from invary_ci.kinds.loader import load_suites
    from invary_ci.project.config import load_project
    from invary_ci.run.job import Options
    from invary_ci.run.plan import make_plan

    project = load_project(root)
    plan = make_plan(project, load_suites(project), Options())
    for task in plan.tasks:
        request = task.case.variants[0].given.at(task.provider).request
        body = REPLY.replace(b"CITY", task.case.name.encode()) + b" " * padding
        recorded = (200, "application/json", body, "2026-01-01T00:00:00Z", 200)
        interaction = Interaction(Slot("plain", 0), task.provider.url, request, *recorded)
        write_cassette(plan.cassettes / task.cassette, Cassette([interaction]))


def replay(calls, with_script=False, padding=0):
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), URL, PROVIDERS, calls // PROVIDERS)
        measure([sys.executable, str(Path(__file__).resolve()), folder, str(padding)], folder)
        (ours,) = in_turns(([INVARY, "run", "--junit", "junit.xml"], folder))
        print(
            f"{calls:>7,} calls: {ours.wall:.2f} s ({ours.cpu:.2f} s CPU), {ours.megabytes:.0f} MB"
        )
        return ours, with_script and measure([sys.executable, "-c", OBVIOUS_SCRIPT], folder)


def main():
    small = replay(1000)[0]
    print("with replies of 500 kB:")
    bodies_dropped = replay(1000, padding=500_000)[0].megabytes < small.megabytes + 20
    ours, script = replay(10_000, with_script=True)
    speed_up = script.wall / ours.wall
    print(f"the obvious script takes {script.wall:.1f} s for those: {speed_up:.1f} × as long,")
    print(f"and {script.cpu / ours.cpu:.1f} × the CPU time")
    growth = replay(100_000)[0].cpu / ours.cpu
    print(f"ten times the calls take {growth:.1f} × the CPU time")
    met = speed_up >= 8 and ours.megabytes < 200 and growth <= 11 and bodies_dropped
    sys.exit(0 if met else "A target was missed.")


if __name__ == "__main__":
    write_cassettes(Path(sys.argv[1]), int(sys.argv[2])) if len(sys.argv) > 1 else main()
