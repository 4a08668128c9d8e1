"""Making baselines from a replay of the cassettes, and what those then take in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.checks.finding import Finding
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
from invary_ci.gate.suite_behaviour import shifts_between
from invary_ci.gate.traits import differences
from invary_ci.gate.verdict import held_to_provisos
from invary_ci.operations.accepted_cassettes import (
    outcomes_to_store,
    revise_cassettes,
    without_what_varies,
)
from invary_ci.project.config import Project
from invary_ci.project.providers import NO_MODEL
from invary_ci.report.behaviour import causes_among, sentence
from invary_ci.report.blocks import Code, Line
from invary_ci.report.failures import title_of
from invary_ci.results.behaviour import ONLY_TOLD
from invary_ci.results.result import Result, ResultKey, grouped, title_of_key
from invary_ci.run.baselines import baselines_locked, load_baselines
from invary_ci.run.finish import Finished
from invary_ci.run.job import Options
from invary_ci.run.lapses import lapses_in
from invary_ci.run.loop import run_tasks
from invary_ci.run.plan import Plan, make_plan, suite_names
from invary_ci.run.renames import Entries, Renames, case_key, entries_of, with_renames
from invary_ci.run.suite import Suite
from invary_ci.targets.rounds.target import ASSERTED

NO_REASON = "no reason given"
_PARTIAL = "stays as it was accepted, since this machine skips a test that calls the model."
_ON_FINISHING = ("app_finished", "agent_finished", "test_passes")
_LISTING_LEVEL = 0.01  # of shifts that are only listed


class Revision(Struct, frozen=True):
    suite: str
    old: Baseline | None  # with its renamed results under their new keys
    new: Baseline | None  # None: its suite is gone, and so is the file
    renames: Renames = {}

    def changes(self) -> Iterator[tuple[Entry | None, Entry | None]]:
        """The entries that say something else now; a new recording alone is no change."""
        old, new = (each.entries if each else {} for each in (self.old, self.new))
        for key in sorted(old.keys() | new.keys()):
            before, now = old.get(key), new.get(key)
            if not before or not now or _statement(before) != _statement(now):
                yield before, now


def accepted_shifts(suite: str, old: Baseline, new: Baseline) -> Iterator[tuple[Key | None, Line]]:
    """The other behaviour that `new` has taken in, in words. Across a suite it has no key."""
    pairs = [(old.entries[key], entry) for key, entry in new.entries.items() if key in old.entries]
    for provider, own in grouped(pairs, lambda pair: pair[1].provider).items():
        broad = [
            each for each in shifts_between(own, _LISTING_LEVEL) if each.trait not in ONLY_TOLD
        ]
        for shift in causes_among(broad):
            yield None, [Code(f"{suite} @ {provider}"), ": ", *sentence(shift)]
        for before, now in (pair for pair in own if pair[0].traits != pair[1].traits):
            title = Code(title_of_key((suite, *now.key)))
            if now.traits.only and not before.traits.only:
                yield now.key, [title, ": Its behaviour is no longer stored."]
            elif before.input == now.input and before.traits.is_like(now.traits):
                found = differences(before.traits, now.traits)
                shifts = (s for s in causes_among([*broad, *found]) if s.trait not in ONLY_TOLD)
                for shift in [each for each in shifts if not each.cases][:1]:
                    yield now.key, [title, ": ", *sentence(shift)]


def accept(
    project: Project, suites: Sequence[Suite], options: Options, reason: str | None
) -> tuple[list[Revision], list[str]]:
    """Writes the baselines, and returns them with warnings."""
    plan = make_plan(project, suites, replace(options, mode="replay", takes_edits=True))
    anew = replace(plan, baselines={}, options=replace(plan.options, keep_entries=True))
    finished = run_tasks(anew)
    _refuse_unjudged(held_to_provisos([each.result for each in finished], plan.provisos))
    if not reason:
        _refuse_unfinished(finished, entries_of(plan.baselines))
    partial = {f.result.key for f in finished if f.is_partial} & entries_of(plan.baselines).keys()
    entries = {f.result.key: f.entry for f in finished if f.entry and f.result.key not in partial}
    outcomes = outcomes_to_store(anew, finished)
    entries = {key: without_what_varies(each, key[0], outcomes) for key, each in entries.items()}
    judged = _judged_anew(plan, entries)
    worse = {result.key for result in judged if _is_worse(result)}
    shifted = {r.key for r in judged if r.shifts or r.problem} | _in_shifted_suites(plan, entries)
    skips = ((each.result, each.skipped) for each in finished)
    lapses = [*plan.lapses, *lapses_in(skips, plan)]
    selected = {task.key for task in plan.tasks} | {case_key(each.result) for each in lapses}
    renames = {new: old for new, old in plan.renames.items() if case_key(new) in selected}
    touched = [*entries, *(each.result for each in lapses), *renames, *renames.values()]
    with baselines_locked(project.root):
        notes = revise_cassettes(plan, finished, outcomes)
        notes += [f"`{title_of_key(key)}` {_PARTIAL}" for key in sorted(partial)]
        stored = load_baselines(project)
        renamed = with_renames(stored, renames, plan.suites)
        known, dropped = entries_of(renamed), {each.result for each in lapses}
        kept = {key: entry for key, entry in known.items() if key not in dropped}
        for key, now in entries.items():
            before, is_picked = known.get(key), key[0] not in renamed or bool(options.cases)
            entry = accepted_entry(before, now, key in worse)
            if key in shifted or not _has_traits_for(before, now):
                entry = replace(entry, traits=now.traits)
            why = _reason(entry, before, key in worse, reason, is_picked)
            kept[key] = replace(entry, reason=why)
        by_suite, revisions = grouped(kept, lambda key: key[0]), []
        for name in dict.fromkeys(key[0] for key in touched):
            own = [kept[key] for key in by_suite.get(name, ())]
            new = _write(plan, name, own, stored.get(name))
            moved = {key: old for key, old in renames.items() if key[0] == name}
            revisions.append(Revision(name, renamed.get(name), new, moved))
    return revisions, [*notes, *(each for revision in revisions for each in _warnings(revision))]


def _write(
    plan: Plan, suite: str, entries: Sequence[Entry], stored: Baseline | None
) -> Baseline | None:
    path, new = plan.project.root / baseline_name(suite), in_suite_order(entries, suite, plan)
    if not entries and suite not in suite_names(plan.project, plan.suites):
        path.unlink(missing_ok=True)
        return None
    if new != stored:
        write_text(path, baseline_text(new))
    return new


def in_suite_order(entries: Iterable[Entry], suite: str, plan: Plan) -> Baseline:
    keys = (key for each in plan.suites if each.name == suite for key in each.result_keys())
    places: dict[Key, int] = {key: at for at, key in enumerate(keys)}
    cases = {case.name: case for each in plan.suites if each.name == suite for case in each.cases}

    def place_of(entry: Entry) -> int:
        variant = cases[entry.case].planned_as(entry.variant) if entry.case in cases else None
        return places.get((entry.case, variant or "", entry.provider), len(places))

    return Baseline.of(sorted(entries, key=place_of))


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


def _refuse_unfinished(finished: Sequence[Finished], known: Entries) -> None:
    """As a known failure, it would pass from then on with nothing checked."""
    crashed = [
        (result, finding)
        for result in (each.result for each in finished)
        if (finding := _why_never_finished(result))
        if not ((old := known.get(result.key)) and old.failed.get(finding.check) == old.samples)
    ]
    if crashed:
        first, finding = crashed[0]
        cause = (
            f"nothing was accepted, because {counted(len(crashed), 'result')} failed in every "
            f"sample, and may never reach a check. {title_of(first)}: {finding.evidence}"
        )
        remedy = 'Mend the code, or accept that it fails with `--reason "…"`.'
        raise InvaryError(cause, remedy, first.file, first.line)


def _why_never_finished(result: Result) -> Finding | None:
    for check in _ON_FINISHING:
        own = [finding for finding in result.findings if finding.check == check]
        has_asserted = any(finding.code.startswith(ASSERTED) for finding in own)
        if result.failed.get(check) == result.samples and not has_asserted:
            return next(iter(own), None)
    return None


def _judged_anew(plan: Plan, entries: Mapping[ResultKey, Entry]) -> list[Result]:
    """By the stored baselines, those results that they may not let through as they are."""
    stored = plan.baselines
    differing = frozenset(
        (suite, case, provider)
        for (suite, case, _, provider), entry in entries.items()
        if suite in stored
        and not (
            (old := stored[suite].entries.get(entry.key))
            and old.may_be_of(entry.input)
            and _statement(replace(old, reason=None)) == _statement(entry)
            and not _may_have_shifted(old, entry)
        )
    )
    if not differing:
        return []
    again = replace(plan, tasks=[task for task in plan.tasks if task.key in differing])
    return [each.result for each in run_tasks(again)]


def _is_worse(result: Result) -> bool:
    """Other behaviour is not, and so needs no reason."""
    if result.change == "changed":
        return bool(
            result.status == "fail" and result.before and result.counts.is_below(result.before)
        )
    return result.blocks("regression") or result.change == "suspect"


def _may_have_shifted(old: Entry, new: Entry) -> bool:
    before, recorded, now = old.traits, old.recorded.traits, new.traits
    if before.only != now.only or now == recorded:
        return False
    is_on_same_replies = now.replies and recorded.replies == now.replies
    return bool(is_on_same_replies or differences(before, now))


def _has_traits_for(old: Entry | None, new: Entry) -> bool:
    """Whether its traits, which may rest on more samples, can stand for the new ones."""
    if not (old and old.traits.is_like(new.traits)):
        return False
    # On the same replies, it is the code that now makes something else of them.
    if old.recorded.replies == new.replies and old.recorded.traits != new.traits:
        return False
    return (old.input, old.expect) == (new.input, new.expect)


def _in_shifted_suites(plan: Plan, entries: Mapping[ResultKey, Entry]) -> set[ResultKey]:
    """Any of their older traits would bring the shift back in the next run."""
    found: set[ResultKey] = set()
    for (suite, _), keys in grouped(entries, lambda key: (key[0], key[3])).items():
        old = plan.baselines.get(suite, Baseline()).entries
        pairs = [(old[key[1:]], entries[key]) for key in keys if key[1:] in old]
        if shifts_between(pairs, plan.project.false_alarm_rate):
            found.update(keys)
        elif plan.options.cases:  # too few to tell, and picked for what they now do
            found.update((suite, *b.key) for a, b in pairs if a.recorded.replies != b.replies)
    return found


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
    entries = revision.new.entries.values() if revision.new else ()
    sampled = (e for e in entries if e.provider != NO_MODEL.name)
    if small := sum(entry.samples < STEADY_BASELINE for entry in sampled):
        yield (
            f"With fewer than {STEADY_BASELINE} samples, {counted(small, 'result')} of "
            f"`{revision.suite}` can show only a steep fall. To see more: "
            f"`invary run --mode missing --samples {STEADY_BASELINE} && invary accept`"
        )
    if any(now and now.reason == NO_REASON for _, now in revision.changes()):
        yield (
            f"`{revision.suite}` took in a regression with no reason. "
            "Reviewers will want `--reason`."
        )
