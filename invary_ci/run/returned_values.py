"""What code returned in a sample, and how that differs from its recording."""

import json
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

from msgspec.structs import replace

from invary_ci.common.clock_readings import Clock, reads_alike
from invary_ci.common.moving_dates import is_from_clock, went_with_clock
from invary_ci.common.returned import (
    ValueChange,
    changes,
    dates_in,
    hole_for,
    is_duration,
    merged,
    places_of_fresh_ids,
    places_of_holes,
    places_of_ids,
    shortened,
    storable,
    with_free_order,
)
from invary_ci.common.volatile import whole_word
from invary_ci.common.walks import with_each_string
from invary_ci.gate.evidence import SampleOutcome
from invary_ci.trace import Trace
from invary_ci.wire.values import loads

_OUTLINE = 1  # its place among the parts of what a service returns
_FINER = 4  # more digits than a number could have had, and been equal twice by chance
_VOLATILE = "<volatile>"


def returned_outcome(trace: Trace) -> SampleOutcome:
    outcome = SampleOutcome(input=trace.given.digest_for_outcome)
    if not trace.outputs or trace.given.request is not None:
        return outcome
    first, *second = (_parts(each) for each in (trace, trace.again) if each and each.outputs)
    returned, same_ids = first, places_of_ids(list(map(shortened, first)))
    for other in second:
        returned = _in_common(first, other)
        same_ids = places_of_fresh_ids(same_ids, places_of_ids(other), returned)
    returned = list(map(shortened, returned))
    dates = set(dates_in(returned))
    replies = [each.interaction.body for each in trace.exchanges if each.interaction]
    said = (each for each in dates if any(each.encode() in reply for reply in replies))
    fixed = {each for each in said if not Clock().shows(each)}
    machine = platform.node()
    return replace(
        outcome,
        returned=tuple(returned),
        returned_at=Clock().period if dates - fixed else None,
        fixed_dates=tuple(sorted(fixed)) if dates - fixed else (),
        same_ids=same_ids,
        machine=machine if re.search(whole_word(machine), json.dumps(returned)) else "",
    )


def of_both(first: SampleOutcome, second: SampleOutcome) -> SampleOutcome:
    """Of two runs on the same replies: what lasts."""
    own = [each for each in (first, second) if each.returned] or [first]
    returned = _in_common(own[0].returned, own[-1].returned)
    return replace(
        own[0],
        failed=tuple(check for check in first.failed if check in second.failed),
        returned=tuple(returned),
        same_ids=places_of_fresh_ids(own[0].same_ids, own[-1].same_ids, returned),
    )


def returned_change(
    before: SampleOutcome, runs: Sequence[Trace], others: Iterable[SampleOutcome] = ()
) -> ValueChange | None:
    """What differs in each of these runs on its replies. `others` are of the case's samples."""
    if not (before.returned and runs[0].outputs):
        return None
    values = list(map(_parts, runs))
    common = [reduce(merged, own) for own in zip(*values, strict=False)]
    now = SampleOutcome(returned_at=Clock().period, machine=platform.node())

    by_place: dict[tuple[str, bool], list[ValueChange]] = {}
    for value in values:
        returned = tuple(map(shortened, map(with_free_order, value, common)))
        same_ids = places_of_ids(value) if before.same_ids else ()
        found = changes_between(before, replace(now, returned=returned, same_ids=same_ids))
        for place, change in {(each.where, each.is_outline): each for each in found}.items():
            by_place.setdefault(place, []).append(change)
    # What comes back in any run was the same twice by chance.
    gone = [own for own in by_place.values() if len(own) == len(runs)]
    parts = (part for each in (others if gone else ()) for part in each.returned)
    holes = {place for part in parts for place in places_of_holes(part)}
    lasting = (own for own in gone if not (_is_counter(own, holes) or _is_measure(own, runs)))
    return next((own[0] for own in lasting), None)


def _is_counter(found: Sequence[ValueChange], holes: set[str]) -> bool:
    """It varies now, as it did in another sample. Two new processes both began it alike."""
    first = found[0]
    return bool(first.where in holes and first.numbers) and any(e.now != first.now for e in found)


def _is_measure(found: Sequence[ValueChange], runs: Sequence[Trace]) -> bool:
    """Whether only numbers differ, and each now falls on both sides of the recorded one, or is a
    duration. That goes up and down, and is within the milliseconds of its run. One that is called
    a duration may also count other time, so only its move must be.
    """
    numbers = [each.numbers for each in found]
    is_called_one = is_duration(found[0].where, found[0].before)

    def is_measure(at: int) -> bool:
        was, values = numbers[0][at][0], [own[at][1] for own in numbers]
        if not is_called_one and all(len(str(e)) >= len(str(was)) + _FINER for e in values):
            return False
        moves = [each - was for each in values]
        if min(moves) < 0 < max(moves):
            return True
        quarter = -(-len(moves) // 4)
        early, late = moves[:quarter], moves[-quarter:]
        adds_up = max(early) < min(late) or min(early) > max(late)
        spans = zip(moves if is_called_one else values, runs, strict=True)
        fits = all(abs(span) <= 1000 * run.seconds for span, run in spans)
        return len(set(moves)) > 1 and fits and not adds_up

    lasting = (at for at in numbers[0] if all(at in own for own in numbers))
    return all(numbers) and all(map(is_measure, lasting))


def changes_between(before: SampleOutcome, now: SampleOutcome) -> Iterator[ValueChange]:
    def has_moved(old: str, new: str) -> bool:
        if not (before.returned_at and now.returned_at) or old in before.fixed_dates:
            return False
        runs = before.returned_at, now.returned_at
        return reads_alike(old, new) and went_with_clock(old, new, *runs)

    for at, (old, new) in enumerate(zip(before.returned, now.returned, strict=False)):
        found = list(changes(old, new, has_moved))
        if found and before.machine != now.machine:
            anywhere = _on_any_machine(old, before.machine), _on_any_machine(new, now.machine)
            left = {each.where for each in changes(*anywhere, has_moved)}
            found = [each for each in found if each.where in left]
        yield from (replace(each, is_outline=at == _OUTLINE) for each in found)
    for places in before.same_ids if now.returned else ():
        if not any(set(places) <= set(own) for own in now.same_ids):
            shown = (each.partition("]")[2].lstrip(".") or "the answer" for each in places)
            yield ValueChange(f"the id in {' and '.join(shown)}", "the same", "not the same")


def _on_any_machine(value: Any, name: str) -> Any:
    masked = partial(re.sub, whole_word(name), _VOLATILE)
    return with_each_string(value, masked) if name else value


def _in_common(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    """A time that the clock gave is no hole, since it must keep its distance from the present."""
    has_moved = partial(is_from_clock, run=Clock().period)
    return [merged(*pair, has_moved) for pair in zip(first, second, strict=False)]


def _parts(trace: Trace) -> list[Any]:
    if not trace.outlines:
        return [value_of(trace)]
    beside = _without_volatile(with_each_string(storable(trace.beside), trace.portable), trace)
    return [value_of(trace), trace.outlines, beside]


def value_of(trace: Trace) -> Any:
    texts = [trace.portable(text) for text in trace.outputs]
    values = [text if (v := loads(text)) is None and text != "null" else v for text in texts]
    return _without_volatile(storable(values[0] if len(values) == 1 else values), trace)


def _without_volatile(value: Any, trace: Trace, key: str = "") -> Any:
    """A pattern finds a number by its key, as in a request: `user_id: \\d+`."""
    if isinstance(value, dict):
        return {own: _without_volatile(item, trace, own) for own, item in value.items()}
    if isinstance(value, list):
        return [_without_volatile(item, trace) for item in value]
    is_field = key and isinstance(value, int | float)
    return hole_for(value) if is_field and trace.portable(f"{key}: {value}") == _VOLATILE else value
