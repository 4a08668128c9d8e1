"""How often a change of behaviour is named, and how often one is named that never happened.

Vendors' real replies, from INVARY_TEST_DATA/versions, go through the real checks, sampling loop and
gate, with no assertion. Only the provider is left out. Token counts and writes are constructed.

    python benchmarks/behaviour.py [RUNS [TITLE...]]

The rows `nights of …` keep one baseline and a history, and each of their runs is a quiet night.
"""

import gc
import json
import os
import random
import sys
import tempfile
from collections import Counter
from datetime import date, timedelta
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction, Slot
from invary_ci.calls.recorder import Exchange
from invary_ci.gate.baseline import Baseline
from invary_ci.kinds.contract import ContractCase
from invary_ci.kinds.loader import load_suites
from invary_ci.nights.history import History
from invary_ci.nights.rows import NightObserver, add_run
from invary_ci.project.config import load_project
from invary_ci.results.contrast import Contrast
from invary_ci.run import finish, traits
from invary_ci.run.job import Options
from invary_ci.run.loop import run_plan, run_tasks
from invary_ci.run.plan import make_plan
from invary_ci.run.samples import Samples
from invary_ci.run.suite import Target
from invary_ci.trace import Trace
from invary_ci.wire.formats import read_request
from invary_ci.wire.response import read_response

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 200
CHOSEN = sys.argv[2:]  # how the titles of the rows to measure begin; none: all
CASES, BASELINE, SCREENING = 20, 10, 3
URL = "http://127.0.0.1:9/v1"  # never called
REFUSALS = ["I'm sorry, but I can't help with that.", "I cannot assist with this request."]


def rows_of(name):
    path = Path(os.environ["INVARY_TEST_DATA"], "versions", f"{name}.jsonl")
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def declared(call):
    fields = {name: {} for name in json.loads(call["arguments"])}
    parameters = {"type": "object", "properties": fields, "additionalProperties": True}
    return {"name": call["name"], "parameters": parameters}


def chat(text, calls=()):
    made = [{"id": f"call_{id(c)}", "type": "function", "function": c} for c in calls]
    message = {"role": "assistant", "content": text} | ({"tool_calls": made} if made else {})
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if made else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 1 + len(text or json.dumps(calls)) // 4}
    body = json.dumps({"id": "1", "model": "m", "choices": [choice], "usage": usage}).encode()
    tools = [{"type": "function", "function": declared(call)} for call in calls]
    request = read_request({"messages": [{"role": "user", "content": "Go."}], "tools": tools})
    call = Interaction(Slot("plain", 0), URL, b"", 200, "application/json", body, "2026-01-01", 500)
    return Exchange(read_response(200, body), call, live_calls=1, request=request)


@cache
def says(text):
    return (chat(text),)


def acts(calls):
    """One turn for each call, and a last one that is the same in all."""
    return (*(chat(None, [call]) for call in calls), *says("That is all that I could do for you."))


def writes(sample, times):
    call = replace(sample[0].interaction, url="https://bank.example/refunds", target="host")
    return (*sample, *[Exchange(replace(sample[0].reply, choices=()), call)] * times)


class Served(Target):
    """Gives each sample one of its case's, by chance."""

    runs_code = False

    def __init__(self, rng, samples):
        self.rng, self.samples, self.taken = rng, samples, 0

    async def run(self, given, slot, source, job):
        self.taken += 1
        exchanges = self.rng.choice(self.samples[job.case])
        text = [each for each in exchanges if each.is_chat][-1].reply.choices[0].text
        return Trace(given=given, slot=slot, source=source, exchanges=exchanges, outputs=(text,))


def spare_time():
    """The checks and the traits are functions of the replies, which come again and again.

    Nothing is recorded, and no example is shown.
    """
    Samples.tell_recorder = lambda samples: None
    finish.contrast_of = lambda *_: Contrast()
    judge, read, known = ContractCase.judge, traits.read_traits, {}

    def remembered(what, trace, make):
        if (key := (what, id(trace.exchanges))) not in known:
            known[key] = trace.exchanges, make()
        return known[key][1]

    ContractCase.judge = lambda case, trace, *more: replace(
        remembered("checks", trace, lambda: judge(case, trace, *more)), trace=trace
    )
    traits.read_traits = lambda judged, job: remembered(
        "traits", judged.trace, lambda: read(judged, job)
    )


def accepted(project, suite, rng, pairs):
    """`pairs` has each case's possible samples, before and now. Gives the target of now."""
    before, now = (
        Served(rng, {case.name: pair[at] for case, pair in zip(suite.cases, pairs, strict=True)})
        for at in (0, 1)
    )
    first = Options(mode="live", samples=BASELINE, keep_entries=True, baselines={})
    finished = run_tasks(make_plan(project, [replace(suite, target=before)], first))
    baselines = {suite.name: Baseline.of(each.entry for each in finished)}
    return now, Options(mode="live", samples=SCREENING, baselines=baselines)


def one_run(project, suite, rng, pairs):
    now, options = accepted(project, suite, rng, pairs)
    report = run_plan(make_plan(project, [replace(suite, target=now)], options))
    return report, now.taken / (CASES * SCREENING)


def quiet_nights(project, suite, rng, pairs):
    """Gives the nights that failed, by any test, and the calls."""
    now, options = accepted(project, suite, rng, pairs)
    plan, history, failed = make_plan(project, [replace(suite, target=now)], options), History(), 0
    for number in range(RUNS):
        night = (date(2026, 1, 1) + timedelta(number)).isoformat()
        plan = replace(plan, options=replace(plan.options, night=night))
        report = run_plan(plan, observer=(seen := NightObserver(history, plan)))
        add_run(history, report, list(seen.rows.values()), {}, seen.shifts)
        failed += report.exit_code != 0
    return failed, now.taken / (RUNS * CASES * SCREENING)


def some(pairs):
    return lambda rng: rng.sample(pairs, CASES)


def one_changes(steady, change, among):
    def draw(rng):
        others = [(each, each) for each in rng.sample(among, CASES - 1)]
        return [change(rng, rng.choice(steady)), *others]

    return draw


def reworded(cases):
    def draw(rng):
        return [[[each] for each in rng.sample(own, 2)] for own in rng.sample(cases, CASES)]

    return draw


def table():
    """Each row's title, the trait that moves or None, its goal, and how a run's cases are drawn."""
    moved = {"gpt-4-prime": "length", "gpt-4-code": "format", "gpt-3.5-code": "format"}
    for name, trait in (moved | {"gpt-3.5-happy": "length"}).items():
        rows = rows_of(f"changed-{name}")
        pairs = [[list(map(says, row[side])) for side in ("before", "after")] for row in rows]
        yield f"changed-{name}", trait, 0.95, some(pairs)
    same = {
        name: [list(map(says, row["replies"])) for row in rows_of(f"same-{name}")]
        for name in ("gpt-4o-json", "gpt-4o-prose", "llama3-70b")
    }
    trials = [row["trials"] for row in rows_of("same-gpt-4o-agent")]
    same["gpt-4o-agent"] = [list(map(acts, own)) for own in trials]
    json_, prose, _, agent = same.values()
    answers = [says('{"Answer":"No"}')], [says('{"Answer":"Yes"}')]
    yield "one answer changes", "answer", 0.95, one_changes([answers], lambda _, a: a, json_)
    first = (call for own in trials for calls in own for call in calls[:1])
    ids = [call for call in first if call["name"] == "get_user_details"]
    other = {"name": "get_user_details", "arguments": '{"user_id":"someone_else_1"}'}
    argument = one_changes(ids, lambda _, call: ([acts([call])], [acts([other])]), agent)
    yield "one argument changes", "calls", 0.95, argument

    def other_writes(rng, own):
        return [[writes(each, times) for each in own] for times in (1, rng.choice([0, 2]))]

    yield "one case's writes change", "requests", 0.95, one_changes(agent, other_writes, agent)
    refusal = one_changes(prose, lambda _, own: (own, list(map(says, REFUSALS))), prose)
    yield "one case refuses", "refusal", 0.95, refusal
    for name, cases in same.items():
        yield f"same-{name}", None, 0.02, some([(each, each) for each in cases])
    for name in ("gpt-4o-prose", "llama3-70b"):
        yield f"reworded {name}", None, 0.05, reworded(same[name])
    for name, cases in same.items():
        yield f"nights of {name}", None, 1 / 365, some([(each, each) for each in cases])


def project_in(root):
    (root / "suites").mkdir()
    providers = {"providers": {"p": {"base_url": URL, "model": "m"}}}
    cases = {f"c{n}": {"input": f"Question {n}"} for n in range(CASES)}
    suite = {"kind": "contract", "app": {"run": ["true"]}, "cases": cases}
    (root / "invary.yaml").write_text(json.dumps(providers))
    (root / "suites/s.yaml").write_text(json.dumps(suite))
    project = load_project(root)
    return project, load_suites(project)[0]


def main():
    gc.set_threshold(200_000, 20, 100)
    spare_time()
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        project, suite = project_in(Path(folder))
        for title, trait, goal, draw in table():
            if CHOSEN and not title.startswith(tuple(CHOSEN)):
                continue
            rng, hits, calls, named = random.Random(title), 0, 0, Counter()
            if is_of_nights := title.startswith("nights"):
                hits, calls = quiet_nights(project, suite, rng, draw(rng))
            for _ in range(0 if is_of_nights else RUNS):
                report, cost = one_run(project, suite, rng, draw(rng))
                own = report.results[:1] if title.startswith("one") else report.results
                shifts = {s for result in own for s in result.shifts if s.fails}
                hits += any(s.trait == trait for s in shifts) if trait else report.exit_code != 0
                named.update({" ".join(s.key.split()[:2]) for s in shifts})
                calls += cost / RUNS
            what = f"named by {trait}" if trait else "false alarms"
            figures = f"{what:18}{hits:5} of {RUNS}  calls ×{calls:.2f}"
            print(f"{title:26}{figures}  {dict(named.most_common(4))}", flush=True)
            is_met = hits >= goal * RUNS if trait else hits <= goal * RUNS
            if not is_met or (title.startswith("same") and calls > 1.15):
                missed.append(title)
    sys.exit(f"Targets missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
