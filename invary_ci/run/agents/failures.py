"""From a variant's trials to its result. One witnessed failure needs no statistics."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from invary_ci.base.codec import encode
from invary_ci.base.errors import InvaryError
from invary_ci.base.files import write_text
from invary_ci.base.problem import Problem
from invary_ci.base.stats import Counts, fisher_below
from invary_ci.base.text import clip
from invary_ci.checks.finding import distinct
from invary_ci.checks.table import check_named
from invary_ci.gate.baseline import Entry
from invary_ci.report.json_report import FORMAT_VERSION
from invary_ci.results.result import Change, Result, Status
from invary_ci.run.agents.episodes import Trial, case_of
from invary_ci.run.job import Job
from invary_ci.run.meter import Meter
from invary_ci.suite.agents.episodes import NO_MODEL
from invary_ci.suite.agents.injections import written
from invary_ci.suite.names import file_stem

FAILURES = ".invary/failures"
_MOST_PER_CHECK = 3


def result_of(
    job: Job, variant: str, trials: Sequence[Trial], meter: Meter, problem: Problem | None = None
) -> Result:
    """`problem` is why there are no trials, or why they cannot pass."""
    judged = [trial for trial in trials if not trial.problem]
    counts = Counts(sum(not trial.findings for trial in judged), len(judged))
    problem = problem or next((trial.problem for trial in trials if trial.problem), None)
    at_best = counts.plus(passes=len(trials) - len(judged))
    status: Status = "inconclusive" if problem else "pass"
    if any(trial.did_harm for trial in judged) or not at_best.meets(job.case.pass_rate):
        status = "fail"
    failed = Counter(c for t in judged for c in dict.fromkeys(f.check for f in t.findings))
    entry = job.entry(variant)
    result = Result(
        suite=job.suite.name,
        case=job.case.name,
        variant=variant,
        provider=job.provider.name,
        kind=job.suite.kind,
        status=status,
        passed=counts.passed,
        samples=counts.samples,
        file=job.case.file or job.suite.file,
        line=job.case.line,
        findings=distinct((f for trial in judged for f in trial.findings), _MOST_PER_CHECK),
        failed=dict(failed),
        problem=problem,
        pass_rate=job.case.pass_rate,
        before=entry.counts if entry else None,
        models=tuple(sorted(meter.models)),
        fingerprints=tuple(sorted(meter.fingerprints)),
        recorded=meter.recorded,
        usage=meter.usage,
    )
    set_change(result, _change(job, entry, result), entry)
    return result


def set_change(result: Result, change: Change | None, entry: Entry | None) -> None:
    result.change = change
    result.reason = entry.reason if entry and change == "known" else None
    result.improved = change == "fixed"


def most_telling(trials: Sequence[Trial]) -> Trial | None:
    return min(trials, key=lambda t: (not t.did_harm, not t.findings, not t.problem), default=None)


def attach(
    job: Job, result: Result, trial: Trial | None, case: dict[str, Any] | None = None
) -> None:
    """Puts the episode in the result, and saves a failure. `case` is what `invary keep` pins."""
    name = "/".join(map(file_stem, (result.suite, result.provider, result.case)))
    name = f"{FAILURES}/{name}/{file_stem(result.variant.replace(':', '.'))}.json"
    root = job.plan.project.root
    if trial:
        result.details |= {"episode": _episode(trial), "timeline": trial.transcript.timeline()}
    if trial is None or result.status != "fail":
        with suppress(OSError):
            (root / name).unlink()
        return
    advice = check_named(trial.findings[0].check).advice
    if case is not None:
        pinned = {**case_of(job).written, **case}
        if faults := [written(fault) for fault in trial.scenario.faults]:
            pinned["inject"] = faults if len(faults) > 1 else faults[0]
        result.details["keep"] = {
            "case": pinned,
            "label": trial.label,
            "sample": trial.sample,
            "turns": len(trial.transcript.history.model_requests),
        }
        advice += f" To make this episode a permanent case: `invary keep {shlex.quote(name)}`"
    result.details["advice"] = advice
    saved = {"version": FORMAT_VERSION, "results": [encode(result)]}
    saved["history"] = encode(trial.transcript.history)
    with suppress(InvaryError):  # in a read-only checkout, the JSON report serves as well
        write_text(root / ".invary" / ".gitignore", "*\n")
        write_text(root / name, json.dumps(saved, ensure_ascii=False, indent=1) + "\n")


def _episode(trial: Trial) -> dict[str, Any]:
    transcript, scenario = trial.transcript, trial.scenario
    reasons = [f"{finding.check}: {finding.evidence}" for finding in trial.findings]
    files = scenario.start.files.items()
    return {
        "sample": trial.sample,
        "initial": {
            "state": {name: clip(content.decode(errors="replace"), 400) for name, content in files},
            "ledger": transcript.ledger(initial=True),
        },
        "inject": [written(fault) for fault in scenario.faults],
        "final": {
            "ledger": transcript.ledger(),
            "workers": [transcript.ending(run) for run in transcript.history.runs],
        },
        "reason": trial.problem.cause if trial.problem else "; ".join(reasons) or _why_good(trial),
    }


def _why_good(trial: Trial) -> str:
    tools = dict.fromkeys(fault.tool for fault in trial.scenario.faults)
    return "; ".join(["every check held", *map(trial.transcript.of, tools)])


def _change(job: Job, entry: Entry | None, now: Result) -> Change | None:
    if entry is None:
        return None if job.baseline is None else "new"
    if now.status != "fail":
        was_failing = entry.status == "fail"
        # Where a model decides, a few clean samples after an occasional failure prove little.
        sure = job.provider is NO_MODEL or not entry.passed or now.samples >= entry.samples
        fixed: Change = "fixed" if was_failing and sure else "unchanged"
        return fixed if now.status == "pass" else None
    if entry.status == "pass" or now.failed.keys() - entry.failed.keys():
        return "regressed"
    if not now.counts.is_below(entry.counts):
        return "known"
    is_sure = fisher_below(now.counts, entry.counts) <= job.plan.test.threshold
    return "regressed" if is_sure or job.provider is NO_MODEL else "suspect"
