"""What code returned in a sample, and how that differs from its recording."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from msgspec.structs import replace

from invary_ci.common.clock_readings import Clock
from invary_ci.common.moving_dates import went_with_clock
from invary_ci.common.returned import (
    ValueChange,
    changes,
    dates_in,
    merged,
    shortened,
    storable,
    with_free_order,
)
from invary_ci.common.walks import with_each_string
from invary_ci.gate.evidence import SampleOutcome
from invary_ci.trace import Trace
from invary_ci.wire.values import loads

_OUTLINE, _BESIDE = 1, 2  # the places of what a service returns after its answer


def returned_outcome(trace: Trace) -> SampleOutcome:
    runs = [each for each in (trace, trace.again) if each and each.outputs]
    returned = _returned(runs) if trace.outputs and trace.given.request is None else ()
    dates = set(dates_in(list(returned)))
    replies = [each.interaction.body for each in trace.exchanges if each.interaction]
    said = (each for each in dates if any(each.encode() in reply for reply in replies))
    fixed = {each for each in said if not Clock().shows(each)}
    return SampleOutcome(
        input=trace.given.digest_for_outcome,
        returned=returned,
        returned_at=Clock().period if dates - fixed else None,
        fixed_dates=tuple(sorted(fixed)) if dates - fixed else (),
    )


def returned_change(before: SampleOutcome, runs: Sequence[Trace]) -> ValueChange | None:
    """What differs in each of these runs on its replies."""
    if not (before.returned and runs[0].outputs):
        return None
    parts = zip(before.returned, *map(_parts, runs), strict=False)
    for at, (old, *now) in enumerate(parts):
        # Beside an answer, what varies at all is a counter or a measure.
        values = [reduce(merged, now)] if at == _BESIDE else now
        if found := _lasting_change(replace(before, returned=(old,)), values):
            return replace(found, is_outline=at == _OUTLINE)
    return None


def _lasting_change(before: SampleOutcome, values: Sequence[Any]) -> ValueChange | None:
    common, period = reduce(merged, values), Clock().period

    def changes_in(value: Any) -> Iterator[ValueChange]:
        return changes_between(
            before, SampleOutcome(returned=(shortened(value),), returned_at=period)
        )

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


def changes_between(before: SampleOutcome, now: SampleOutcome) -> Iterator[ValueChange]:
    def has_moved(old: str, new: str) -> bool:
        if not (before.returned_at and now.returned_at) or old in before.fixed_dates:
            return False
        return went_with_clock(old, new, before.returned_at, now.returned_at)

    for at, (old, new) in enumerate(zip(before.returned, now.returned, strict=False)):
        found = changes(old, new, has_moved)
        yield from (replace(each, is_outline=at == _OUTLINE) for each in found)


def _returned(runs: Sequence[Trace]) -> tuple[Any, ...]:
    return tuple(shortened(reduce(merged, own)) for own in zip(*map(_parts, runs), strict=False))


def _parts(trace: Trace) -> tuple[Any, ...]:
    if not trace.outlines:
        return (value_of(trace),)
    return value_of(trace), trace.outlines, storable(with_each_string(trace.beside, trace.portable))


def value_of(trace: Trace) -> Any:
    texts = [trace.portable(text) for text in trace.outputs]
    values = [text if (v := loads(text)) is None and text != "null" else v for text in texts]
    return storable(values[0] if len(values) == 1 else values)
