"""What the checks on every reply cost: one replay, by this tree and by the commit before them."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from _common import REPLY, measure, write_project
from replay import PROVIDERS, URL

REPOSITORY = Path(__file__).parents[1]
CALLS, ROUNDS, TARGET = 10_000, 3, 1.2
TEXT = "CITY (at noon): it’s 21 °C [1]. " + " ".join(f"Day {n} is dry." for n in range(40))


def bodies():
    """A call, a text, and each of them streamed."""
    call = json.loads(REPLY)
    said = {"index": 0, "message": {"content": TEXT}, "finish_reason": "stop"}
    made = call["choices"][0]["message"]["tool_calls"][0]
    arguments = made["function"]["arguments"]
    first = made | {"index": 0, "function": {"name": made["function"]["name"]}}
    rest = [{"index": 0, "function": {"arguments": part}} for part in arguments.partition(",")]
    return {
        "plain": [REPLY, json.dumps(call | {"choices": [said]}).encode()],
        "stream": [
            stream([{"tool_calls": [each]} for each in (first, *rest)], "tool_calls"),
            stream([{"content": TEXT[at : at + 40]} for at in range(0, len(TEXT), 40)], "stop"),
        ],
    }


def stream(deltas, finish_reason):
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish_reason})
    chunks = ({"object": "chat.completion.chunk", "choices": [choice]} for choice in choices)
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode()


def write_cassettes(root):
    from invary_ci.calls.cassette import Interaction, Slot, write_cassette
    from invary_ci.run.options import Options
    from invary_ci.run.plan import make_plan
    from invary_ci.suite.config import load_project
    from invary_ci.suite.loader import load_suites

    project, replies = load_project(root), bodies()
    plan = make_plan(project, load_suites(project), Options())
    for task in plan.tasks:
        interactions = []
        for variant, own in replies.items():
            request = task.provider.request(task.case.prompt(variant == "stream"), {})
            body = own[int(task.case.name[1:]) % 2].replace(b"CITY", task.case.name.encode())
            recorded = (200, "application/json", body, "2026-01-01T00:00:00Z", 200)
            interactions.append(
                Interaction(Slot(variant, 0), task.provider.url, request, *recorded)
            )
        write_cassette(plan.cassettes / task.cassette, interactions)


def check_out_former(folder):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=REPOSITORY)

    added = git("log", "--format=%H", "--diff-filter=A", "invary_ci/checks/replies/promises.py")
    archive = git("archive", f"{added.decode().split()[-1]}^", "invary_ci")
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def cpu_time(source, project):
    os.environ["PYTHONPATH"] = str(source)
    return measure([sys.executable, "-m", "invary_ci", "run"], project).cpu


def main():
    with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as former:
        check_out_former(former)
        write_project(Path(project), URL, PROVIDERS, CALLS // PROVIDERS // 2)
        suite = Path(project, "suites/weather.yaml")
        suite.write_text("stream: both\n" + suite.read_text())
        write_cassettes(Path(project))
        rounds = [(cpu_time(former, project), cpu_time(REPOSITORY, project)) for _ in range(ROUNDS)]
    before, now = map(min, zip(*rounds, strict=True))
    print(f"{CALLS:,} calls: {now:.2f} s of CPU, against {before:.2f} s: {now / before:.2f} ×")
    sys.exit(0 if now <= TARGET * before else f"The target is {TARGET} ×.")


if __name__ == "__main__":
    main()
