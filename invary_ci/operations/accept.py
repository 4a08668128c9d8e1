"""Making baselines from a replay of the cassettes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from invary_ci.base.errors import InvaryError
from invary_ci.base.files import write_text
from invary_ci.base.text import counted
from invary_ci.gate.baseline import Baseline, Entry, Key, baseline_name, baseline_text
from invary_ci.gate.compare import Test
from invary_ci.report.failures import title_of
from invary_ci.report.grids import grouped
from invary_ci.results.result import Result
from invary_ci.run.conclude import served_by
from invary_ci.run.execute import run_suites, thin_baseline_warning
from invary_ci.run.options import Options
from invary_ci.run.plan import load_baselines
from invary_ci.suite.config import Project
from invary_ci.suite.model import Suite

NO_REASON = "no reason given"


@dataclass(frozen=True, slots=True)
class Revision:
    suite: str
    old: Baseline | None
    new: Baseline

    def changes(self) -> Iterator[tuple[Entry | None, Entry | None]]:
        """The lines that say something else now; a new recording alone is no change."""
        old = self.old.entries if self.old else {}
        for key in sorted(old.keys() | self.new.entries.keys()):
            before, now = old.get(key), self.new.entries.get(key)
            if not before or not now or replace(before, replies="") != replace(now, replies=""):
                yield before, now


def accept(
    project: Project, suites: Sequence[Suite], options: Options, reason: str | None
) -> tuple[list[Revision], list[str]]:
    """Writes the baselines, and returns them with warnings."""
    stored = load_baselines(project, suites)
    revisions = revise(project, suites, options, stored, reason, amend=True)
    for revision in revisions:
        if revision.new != revision.old:
            write_text(project.root / baseline_name(revision.suite), baseline_text(revision.new))
    every = stored | {revision.suite: revision.new for revision in revisions}
    test = Test.for_baselines(every.values(), project.false_alarm_rate, project.max_samples)
    by_name = {suite.name: suite for suite in suites}
    return revisions, [w for r in revisions for w in _warnings(r, by_name[r.suite], test)]


def revise(
    project: Project,
    suites: Sequence[Suite],
    options: Options,
    stored: Mapping[str, Baseline],
    reason: str | None = None,
    amend: bool = False,
) -> list[Revision]:
    """`amend` also gives the reason to a first baseline's failures, and to those that had none."""
    replay = replace(options, mode="replay", at_least="recorded", confirm_changes=False)
    results = run_suites(project, suites, replace(replay, baselines={})).results
    if unjudged := [r for r in results if r.problem and r.problem.kind != "undecided"]:
        first = unjudged[0]
        assert first.problem is not None
        cause = (
            f"nothing was accepted, because {counted(len(unjudged), 'result')} could not be "
            f"judged. {title_of(first)}: {first.problem.cause}"
        )
        raise InvaryError(cause, first.problem.remedy, first.file, first.line)
    worse: set[tuple[str, Key]] = set()
    if any(suite.name in stored for suite in suites) and any(r.status != "pass" for r in results):
        compared = run_suites(project, suites, replace(replay, baselines=stored)).results
        worse = {(r.suite, _key(r)) for r in compared if _is_worse(r)}
    revisions = []
    for suite, own in grouped(results, lambda result: result.suite).items():
        old = stored.get(suite)
        reasons = {key: reason or NO_REASON for name, key in worse if name == suite}
        if reason and amend:
            # A failure that was known from the start gets one only when it is picked by name.
            blanks = (NO_REASON, None) if options.cases else (NO_REASON,)
            lacking = (
                [k for k, e in old.entries.items() if e.reason in blanks] if old else map(_key, own)
            )
            reasons |= dict.fromkeys(lacking, reason)
        new = _revised(old or Baseline(), own, reasons, partly=options.is_filtered)
        revisions.append(Revision(suite, old, new))
    return revisions


def _key(result: Result) -> Key:
    return result.case, result.variant, result.provider


def _is_worse(result: Result) -> bool:
    return result.blocks("regression") or result.change == "suspect"


def _revised(
    old: Baseline, results: Sequence[Result], reasons: Mapping[Key, str], partly: bool
) -> Baseline:
    replaced = {(result.case, result.provider) for result in results}
    entries = {
        key: entry
        for key, entry in old.entries.items()
        if partly and (entry.case, entry.provider) not in replaced
    }
    untouched = {entry.provider for entry in entries.values()}
    providers = {name: served for name, served in old.providers.items() if name in untouched}
    for name, own in grouped(results, lambda result: result.provider).items():
        providers[name] = served_by(own, also=providers.get(name))
    for result in results:
        key = _key(result)
        reason = reasons.get(key) or (old.entries[key].reason if key in old.entries else None)
        entries[key] = Entry(
            *key,
            passed=result.passed,
            samples=result.samples,
            status="pass" if result.status == "pass" else "fail",
            failed=dict(sorted(result.failed.items())),
            answer=result.answer,
            answered=result.answered,
            replies=result.replies,
            reason=None if result.status == "pass" else reason,
            conditions=result.conditions,
        )
    return Baseline(entries, providers)


def _warnings(revision: Revision, suite: Suite, test: Test) -> Iterator[str]:
    sampled = {case.name for case in suite.cases if case.needs_statistics()}
    entries = [entry for entry in revision.new.entries.values() if entry.case in sampled]
    needed = test.samples_needed()
    if thin := sum(not test.can_confirm(entry.samples) for entry in entries):
        yield thin_baseline_warning(suite.name, thin, needed)
    elif small := sum(entry.samples < needed for entry in entries):
        yield (
            f"With fewer than {needed} samples, {counted(small, 'result')} of `{suite.name}` can "
            "show only a near-total fall. To see more: "
            f"`invary run --mode missing --samples {needed} && invary accept`"
        )
    if any(now and now.reason == NO_REASON for _, now in revision.changes()):
        yield f"`{suite.name}` took in a regression with no reason. Reviewers will want `--reason`."
