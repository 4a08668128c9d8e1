"""Making baselines from a replay of the cassettes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.errors import InvaryError
from invary_ci.common.files import write_text
from invary_ci.common.text import counted
from invary_ci.gate.baseline import (
    Baseline,
    Entry,
    Key,
    accepted_entry,
    baseline_name,
    baseline_text,
)
from invary_ci.gate.sequential import STEADY_BASELINE
from invary_ci.project.config import Project
from invary_ci.project.providers import NO_MODEL
from invary_ci.report.failures import title_of
from invary_ci.results.result import Result, ResultKey, grouped
from invary_ci.run.baseline_files import baselines_locked, load_baseline
from invary_ci.run.job import Options
from invary_ci.run.loop import run_tasks
from invary_ci.run.plan import Plan, load_baselines, make_plan
from invary_ci.run.suite import Suite

NO_REASON = "no reason given"
KEPT_ASIDE = ".invary/refresh"  # where a refresh leaves a recording that did not pass


class Revision(Struct, frozen=True):
    suite: str
    old: Baseline | None
    new: Baseline

    def changes(self) -> Iterator[tuple[Entry | None, Entry | None]]:
        """The entries that say something else now; a new recording alone is no change."""
        old = self.old.entries if self.old else {}
        for key in sorted(old.keys() | self.new.entries.keys()):
            before, now = old.get(key), self.new.entries.get(key)
            if not before or not now or _statement(before) != _statement(now):
                yield before, now


def accept(
    project: Project, suites: Sequence[Suite], options: Options, reason: str | None
) -> tuple[list[Revision], list[str]]:
    """Writes the baselines, and returns them with warnings."""
    stored = load_baselines(project, suites)
    replay = replace(options, mode="replay", keep_entries=True)
    plan = make_plan(project, suites, replace(replay, baselines={}))
    finished = run_tasks(plan)
    _refuse_unjudged([each.result for each in finished])
    entries = {each.result.key: each.entry for each in finished if each.entry}
    worse = _worse(project, suites, replay, stored, entries)
    by_name, revisions = {suite.name: suite for suite in suites}, []
    with baselines_locked(project.root):
        for name, keys in grouped(entries, lambda key: key[0]).items():
            old = load_baseline(project.root, name)
            known = old.entries if old else {}
            revised = []
            for key in keys:
                before = known.get(key[1:])
                entry = accepted_entry(before, entries[key], key in worse)
                why = _reason(
                    entry, before, key in worse, reason, old is None or bool(options.cases)
                )
                revised.append(replace(entry, reason=why))
            replaced = {(entry.case, entry.provider) for entry in revised}
            unselected = (e for e in known.values() if (e.case, e.provider) not in replaced)
            new = in_suite_order(
                [*(unselected if options.is_filtered else ()), *revised], by_name[name]
            )
            if new != old:
                write_text(project.root / baseline_name(name), baseline_text(new))
            revisions.append(Revision(name, old, new))
    warnings = [warning for revision in revisions for warning in _warnings(revision)]
    return revisions, [*_adopt_recordings(plan), *warnings]


def _adopt_recordings(plan: Plan) -> Iterator[str]:
    """Or else the next replay would compare the new baseline with the old recordings."""
    pairs = (
        (plan.cassettes / task.cassette, plan.project.root / "cassettes" / task.cassette)
        for task in (plan.tasks if plan.options.cassettes else ())
    )
    other = [
        (new, own)
        for new, own in pairs
        if new.exists() and (not own.exists() or new.read_bytes() != own.read_bytes())
    ]
    if other and plan.cassettes_name == KEPT_ASIDE:
        for new, own in other:
            write_text(own, new.read_text("utf-8"))
        yield f"Copied {counted(len(other), 'cassette')} from `{KEPT_ASIDE}` into `cassettes/`."
    elif any(own.exists() for _, own in other):
        yield (
            f"`cassettes/` holds other recordings than these. Copy `{plan.cassettes_name}` over "
            "it, or the next replay compares the new baseline with the old recordings."
        )


def in_suite_order(entries: Iterable[Entry], suite: Suite) -> Baseline:
    keys = (
        (case.name, variant, provider.name)
        for case in suite.cases
        for variant in case.variant_names
        for provider in suite.providers
    )
    places: dict[Key, int] = {key: at for at, key in enumerate(keys)}
    return Baseline.of(sorted(entries, key=lambda entry: places.get(entry.key, len(places))))


def _statement(entry: Entry) -> tuple[object, ...]:
    return entry.counts, entry.status, entry.failed, entry.answer, entry.reason, entry.conditions


def _refuse_unjudged(results: Sequence[Result]) -> None:
    unjudged = [(r, r.problem) for r in results if r.problem and r.problem.kind != "undecided"]
    if unjudged:
        first, problem = unjudged[0]
        cause = (
            f"nothing was accepted, because {counted(len(unjudged), 'result')} could not be "
            f"judged. {title_of(first)}: {problem.cause}"
        )
        raise InvaryError(cause, problem.remedy, first.file, first.line)


def _worse(
    project: Project,
    suites: Sequence[Suite],
    replay: Options,
    stored: Mapping[str, Baseline],
    entries: Mapping[ResultKey, Entry],
) -> set[ResultKey]:
    """The results that the stored baselines would not let through as they are."""
    differing = frozenset(
        (suite, case, provider)
        for (suite, case, _, provider), entry in entries.items()
        if suite in stored
        and not (
            (old := stored[suite].entries.get(entry.key))
            and old.input in ("", entry.input)
            and _statement(replace(old, reason=None)) == _statement(entry)
        )
    )
    if not differing:
        return set()
    options = replace(replay, baselines=stored, only=differing, keep_entries=False)
    results = (each.result for each in run_tasks(make_plan(project, suites, options)))
    return {r.key for r in results if r.blocks("regression") or r.change == "suspect"}


def _reason(
    entry: Entry, before: Entry | None, is_worse: bool, given: str | None, is_picked: bool
) -> str | None:
    """A failure that was known from the start gets a reason only when it is picked by name."""
    if is_worse:
        return given or NO_REASON
    old = before.reason if before else None
    # A passing entry has a reason where its answer changed, and keeps it while that answer stands.
    if entry.status == "pass" and (
        before is None or _statement(before)[1:4] != _statement(entry)[1:4]
    ):
        return None
    lacks_one = old == NO_REASON or (old is None and is_picked and entry.status == "fail")
    return given if given and lacks_one else old


def _warnings(revision: Revision) -> Iterator[str]:
    sampled = (e for e in revision.new.entries.values() if e.provider != NO_MODEL.name)
    if small := sum(entry.samples < STEADY_BASELINE for entry in sampled):
        yield (
            f"With fewer than {STEADY_BASELINE} samples, {counted(small, 'result')} of "
            f"`{revision.suite}` can show only a near-total fall. To see more: "
            f"`invary run --mode missing --samples {STEADY_BASELINE} && invary accept`"
        )
    if any(now and now.reason == NO_REASON for _, now in revision.changes()):
        yield (
            f"`{revision.suite}` took in a regression with no reason. "
            "Reviewers will want `--reason`."
        )
