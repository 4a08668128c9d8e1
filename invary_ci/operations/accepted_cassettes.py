"""What `accept` changes in cassettes, above all what the user's code makes of their replies."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from invary_ci.calls.cassette import RecordedSample, SampleKey
from invary_ci.calls.cassette_file import read_cassette, write_cassette
from invary_ci.calls.salvage import accept_edits
from invary_ci.common.files import write_text
from invary_ci.common.text import counted
from invary_ci.gate.baseline import Entry
from invary_ci.gate.evidence import SampleOutcome
from invary_ci.report.advice import KEPT_ASIDE
from invary_ci.results.result import grouped
from invary_ci.run.finish import Finished
from invary_ci.run.job import CaseKey
from invary_ci.run.loop import run_tasks
from invary_ci.run.plan import Plan
from invary_ci.run.renames import case_key
from invary_ci.run.returned_values import of_both
from invary_ci.run.same_replies import is_other
from invary_ci.run.traits import holes_in

Outcomes = Mapping[CaseKey, Mapping[SampleKey, SampleOutcome]]


def outcomes_to_store(plan: Plan, finished: Sequence[Finished]) -> Outcomes:
    """Those that differ are run once more in new processes, which shows what varies by itself."""
    first = _by_case([each for each in finished if each.has_other_outcome])
    tasks = [task for task in plan.tasks if task.key in first]
    second = _by_case(run_tasks(replace(plan, tasks=tasks))) if tasks else {}
    return {
        case: {key: of_both(each, second.get(case, {}).get(key, each)) for key, each in own.items()}
        for case, own in first.items()
    }


def without_what_varies(entry: Entry, suite: str, outcomes: Outcomes) -> Entry:
    """A value may be the same in all the samples of one process, and another in the next."""
    own = outcomes.get((suite, entry.case, entry.provider), {}).values()
    holes = {key for each in own for value in each.returned for key in holes_in(value)}
    if not holes:
        return entry
    values = {key: value for key, value in entry.traits.values.items() if key not in holes}
    varied = {key: own for key, own in entry.traits.varied.items() if key not in holes}
    return replace(entry, traits=replace(entry.traits, values=values, varied=varied))


def revise_cassettes(plan: Plan, finished: Sequence[Finished], outcomes: Outcomes) -> list[str]:
    """Returns what the user is told of it."""
    notes = [*_keep_borrowed(plan, finished), *_accept_edits(plan, finished)]
    notes += [*_store_outcomes(plan, outcomes), *_adopt_recordings(plan)]
    _move_cassettes(plan)
    return notes


def _store_outcomes(plan: Plan, outcomes: Outcomes) -> Iterator[str]:
    written = 0
    for task in (task for task in plan.tasks if task.key in outcomes):
        path, name = plan.cassette_of(task)
        cassette = read_cassette(path, name)
        samples = dict(cassette.samples)
        for key, now in outcomes[task.key].items():
            old = samples.get(key, RecordedSample())
            if is_other(old.outcome, now):
                samples[key] = replace(old, outcome=replace(now, accepted=True))
        if samples != cassette.samples:
            write_cassette(path, replace(cassette, samples=samples))
            written += 1
    if written:
        yield (
            f"Stored what your code now makes of the replies in {counted(written, 'cassette')}. "
            f"Commit `{plan.cassettes_name}/` too."
        )


def _by_case(finished: Sequence[Finished]) -> Outcomes:
    found: dict[CaseKey, dict[SampleKey, SampleOutcome]] = {}
    for each in finished:
        found.setdefault(case_key(each.result.key), {}).update(each.outcomes)
    return found


def _keep_borrowed(plan: Plan, finished: Sequence[Finished]) -> Iterator[str]:
    """From now on each reply answers only the request that the test makes today."""
    borrowed = {case_key(each.result.key): each.borrowed for each in finished if each.borrowed}
    for task in (task for task in plan.tasks if task.key in borrowed):
        write_cassette(plan.cassettes / task.cassette, borrowed[task.key])
    if borrowed:
        yield (
            f"Copied the replies of {counted(len(borrowed), 'test')} from your recorder's "
            f"cassettes. Commit `{plan.cassettes_name}/` too."
        )


def _accept_edits(plan: Plan, finished: Sequence[Finished]) -> Iterator[str]:
    """Without a digest, a review cannot tell an edit that was accepted from one that was not."""
    states = {case_key(each.result.key): each.cassette_state for each in finished}
    by_state = grouped(plan.tasks, lambda task: states.get(task.key))
    edited = by_state.get("edited", [])
    unknown = [] if plan.options.cassettes else by_state.get("unknown", [])
    for task in edited + unknown:
        accept_edits(*plan.cassette_of(task))
    if edited:
        yield (
            f"Accepted the edits by hand in {counted(len(edited), 'cassette')}, which no model has "
            "seen. A pull request lists them for review."
        )
    if unknown:
        yield (
            f"Added a digest to {counted(len(unknown), 'cassette')}, so that an edit by hand will "
            "show. Commit `cassettes/` too."
        )


def _move_cassettes(plan: Plan) -> None:
    """Before the baselines are written: a rename is still found once its cassette has moved."""
    for folder in plan.options.folders(plan.project):
        for task in plan.tasks:
            if task.cassette != task.own_cassette and (old := folder / task.cassette).exists():
                new = folder / task.own_cassette
                new.parent.mkdir(parents=True, exist_ok=True)
                old.replace(new)
                with suppress(OSError):  # other cassettes are left there
                    old.parent.rmdir()
                    old.parent.parent.rmdir()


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
