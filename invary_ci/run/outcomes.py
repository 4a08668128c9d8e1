"""What came of a sample when it was recorded, beside what comes of the same replies now."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

from msgspec.structs import astuple, replace

from invary_ci.calls.cassette import SampleKey
from invary_ci.checks.check import CHECKS, check_named, is_about_code
from invary_ci.common.clock_readings import Clock
from invary_ci.common.moving_dates import went_with_clock
from invary_ci.common.returned import (
    ANY,
    ANY_ORDER,
    ValueChange,
    changes,
    dates_in,
    merged,
    shortened,
    storable,
    with_free_order,
)
from invary_ci.gate.baseline import Entry
from invary_ci.gate.evidence import SampleOutcome
from invary_ci.report.changes import around, difference_in
from invary_ci.results.contrast import OtherValue
from invary_ci.run.job import Job
from invary_ci.trace import Judgement, Trace
from invary_ci.wire.values import loads

_ROOM = 200  # characters of a value, in a report


def outcome_of(judgement: Judgement) -> SampleOutcome:
    trace = judgement.trace
    runs = [each for each in (trace, trace.again) if each and each.outputs]
    returned = _returned(runs) if trace.outputs and trace.given.request is None else ()
    dates = set(dates_in(list(returned)))
    replies = [each.interaction.body for each in trace.exchanges if each.interaction]
    said = (each for each in dates if any(each.encode() in reply for reply in replies))
    fixed = {each for each in said if not Clock().shows(each)}
    return SampleOutcome(
        input=trace.given.digest_for_outcome,
        failed=tuple(sorted({finding.check for finding in judgement.findings})),
        returned=returned,
        returned_at=Clock().period if dates - fixed else None,
        fixed_dates=tuple(sorted(fixed)) if dates - fixed else (),
    )


def recorded_key(trace: Trace) -> SampleKey:
    """A renamed variant replays the calls of its former name."""
    calls = (each.interaction for each in trace.exchanges if each.interaction)
    return next((call.slot for call in calls), trace.slot).sample_key


def with_recorded_outcome(judgement: Judgement, job: Job, entry: Entry | None) -> Judgement:
    trace = judgement.trace
    if judgement.problem or trace.skipped or trace.source == "former" or not trace.is_replayed:
        return judgement
    if trace.given.request and not judgement.findings:  # as nearly all of a large replay are
        judgement.newly_failed = frozenset()
        return judgement
    key = recorded_key(trace)
    sample = job.recorder.recorded(*key)
    # A change must not excuse a failure by accepting it, so that is held to what its base had.
    held = job.at_base(key) if sample.outcome and sample.outcome.accepted else sample
    if sample.outcome and sample.outcome.input != trace.given.digest_for_outcome:
        return judgement
    if held.outcome is None or held.outcome.input != trace.given.digest_for_outcome:
        return replace(judgement, recorded=sample.outcome)
    failed = held.outcome.failed

    def counts(check: str) -> bool:
        is_newer = entry is not None and check in CHECKS and check not in entry.checks
        return check not in failed and not is_newer and not check_named(check).holds_baseline

    # Code that did not finish has hidden whatever else would have failed.
    new = () if any(map(is_about_code, failed)) else filter(counts, judgement.failed)
    return replace(judgement, recorded=sample.outcome, newly_failed=frozenset(new))


def other_value(judgement: Judgement, reruns: Iterable[Judgement]) -> ValueChange | None:
    """What differs from the recording in every run. A failure that was mended is no such change."""
    trace, before = judgement.trace, judgement.recorded
    if not (before and before.returned and trace.outputs):
        return None
    if {finding.check for finding in judgement.findings} < set(before.failed):
        return None
    again = (each.trace for each in reruns if each.trace.slot == trace.slot and each.trace.outputs)
    parts = zip(before.returned, *map(_parts, (trace, *again)), strict=False)
    found = (_lasting_change(replace(before, returned=(old,)), now) for old, *now in parts)
    return next((replace(own, is_outline=at > 0) for at, own in enumerate(found) if own), None)


def _lasting_change(before: SampleOutcome, values: Sequence[Any]) -> ValueChange | None:
    common, period = reduce(merged, values), Clock().period

    def changes_in(value: Any) -> Iterator[ValueChange]:
        return _changes(before, SampleOutcome(returned=(shortened(value),), returned_at=period))

    if lasting := next(changes_in(common), None):
        return lasting
    # What varies now was the same twice by chance, unless it never comes back.
    by_place: dict[str, list[ValueChange]] = {}
    for value in values:
        own = changes_in(with_free_order(value, common))
        for where, change in {each.where: each for each in own}.items():
            by_place.setdefault(where, []).append(change)
    gone = (own for own in by_place.values() if len(own) == len(values))
    return next((own[0] for own in gone if not _is_scatter(own)), None)


def _is_scatter(found: Sequence[ValueChange]) -> bool:
    """Whether only numbers differ, and each now falls on both sides of the recorded one. A duration
    need not, since this machine may be slower.
    """
    numbers = [each.numbers for each in found]
    lasting = (at for at in numbers[0] if all(at in own for own in numbers))
    return all(numbers) and all(
        found[0].is_duration(at) or len({own[at][0] < own[at][1] for own in numbers}) > 1
        for at in lasting
    )


def accepted_value(judgement: Judgement, job: Job) -> ValueChange | None:
    """Between the base's recording and this one, where `accept` has stored another value."""
    if not (judgement.recorded and judgement.recorded.accepted):
        return None
    before = job.at_base(recorded_key(judgement.trace)).outcome
    return next(_changes(before, judgement.recorded), None) if before else None


def shown_value(found: Sequence[ValueChange], is_accepted: bool) -> OtherValue:
    where, old, new, is_outline = astuple(found[0])
    before, now = (json.dumps(each, ensure_ascii=False) for each in (old, new))
    has_fields = is_outline and isinstance(old, dict) and isinstance(new, dict)
    return OtherValue(
        where=where[:_ROOM],
        is_outline=is_outline,
        lost=", ".join(key for key in old if key not in new)[:_ROOM] if has_fields else "",
        before=around(before, difference_in(before, now), _ROOM),
        now=around(now, difference_in(now, before), _ROOM),
        samples=len(found),
        accepted=is_accepted,
    )


def is_other(stored: SampleOutcome | None, now: SampleOutcome) -> bool:
    """Whether `accept` has something to store, such as a key that was added, or a new hole."""
    if stored is None or (stored.input, stored.failed) != (now.input, now.failed):
        return True
    before, after = json.dumps(stored.returned), json.dumps(now.returned)
    if any(after.count(hole) > before.count(hole) for hole in (ANY, ANY_ORDER)):
        return True
    is_changed = any(_changes(stored, now)) or any(_changes(now, stored))
    return is_changed or len(stored.returned) != len(now.returned)


def of_both(first: SampleOutcome, second: SampleOutcome) -> SampleOutcome:
    """Of two runs on the same replies: what lasts."""
    own = [each for each in (first, second) if each.returned] or [first]
    failed = tuple(check for check in first.failed if check in second.failed)
    return replace(
        own[0], failed=failed, returned=tuple(map(merged, own[0].returned, own[-1].returned))
    )


def _changes(before: SampleOutcome, now: SampleOutcome) -> Iterator[ValueChange]:
    def has_moved(old: str, new: str) -> bool:
        if not (before.returned_at and now.returned_at) or old in before.fixed_dates:
            return False
        return went_with_clock(old, new, before.returned_at, now.returned_at)

    for at, (old, new) in enumerate(zip(before.returned, now.returned, strict=False)):
        yield from (replace(each, is_outline=at > 0) for each in changes(old, new, has_moved))


def _returned(runs: Sequence[Trace]) -> tuple[Any, ...]:
    return tuple(shortened(reduce(merged, own)) for own in zip(*map(_parts, runs), strict=False))


def _parts(trace: Trace) -> tuple[Any, ...]:
    return (_value(trace), trace.outlines) if trace.outlines else (_value(trace),)


def _value(trace: Trace) -> Any:
    texts = [trace.portable(text) for text in trace.outputs]
    values = [text if (v := loads(text)) is None and text != "null" else v for text in texts]
    return storable(values[0] if len(values) == 1 else values)
