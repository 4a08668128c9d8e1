"""Results that a change lets pass on something other than what a model said."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from invary_ci.calls.cassette import Cassette, Interaction
from invary_ci.calls.cassette_file import read_cassette
from invary_ci.calls.salvage import without_digest
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import MAX_TRAFFIC_BYTES, read_bytes
from invary_ci.common.git import is_blob
from invary_ci.common.names import matched_url
from invary_ci.common.text import counted
from invary_ci.gate.baseline import EXPECTED_FAILURE, Baseline
from invary_ci.report.blocks import Code, Line
from invary_ci.report.changes import value_line
from invary_ci.report.failures import title_of
from invary_ci.results.report import Lapse, Report, Weakening
from invary_ci.results.result import grouped
from invary_ci.review.base import Sides, weakening
from invary_ci.run.renames import case_key
from invary_ci.run.suite import Suite, every_task

# Each costs a request to the forge, and an edited prompt changes every cassette of its suite.
_MOST_COMPARED = 10
_ACCEPTED_EDIT = re.compile(rb'"edited":\s*"accepted"')
_RECORDED_AT = re.compile(rb'"recorded_at": ?"([^"]*)"')


def passed_otherwise(suite: Suite, before: Baseline, report: Report) -> Iterator[Weakening]:
    """Code that now passes without a model's replies, or with another value that was accepted."""
    for result in (result for result in report.results if result.suite == suite.name):
        entry, title = before.entries.get(result.key[1:]), Code(title_of(result))
        place = result.file, result.line, result.key
        has_called = result.models or result.usage.live or result.usage.replayed
        is_judged = result.status == "pass" and result.answer != EXPECTED_FAILURE
        if entry and entry.models and is_judged and not has_called:
            yield weakening(["stopped calling the model in ", title], *place)
        if result.returned and result.returned.accepted and not result.blocks(report.fail_on):
            what: Line = ["accepted another returned value in ", title, ": "]
            yield weakening([*what, *value_line(result.returned)], *place)


def unaccepted_edits(sides: Sides, suites: Sequence[Suite], report: Report) -> Iterator[Lapse]:
    """Only the base's copy shows an edit to a cassette with no digest. `accept` gives it one."""
    if report.mode == "live" or report.cassettes:
        return
    results = grouped(report.results, lambda result: case_key(result.key))
    names = ((t.key, *sides.cassette_on_both(t)) for t in every_task(suites) if t.key in results)
    edited = ((key, now) for key, now, old in names if _is_edited_without_digest(sides, now, old))
    for key, name in islice(edited, _MOST_COMPARED):
        yield from (Lapse(result.key, "cassette", name) for result in results[key])


def _is_edited_without_digest(sides: Sides, name: str, old_name: str) -> bool:
    if not (data := sides.edited(name, old_name)):
        return False
    # A checkout may change the line ends of every file, which needs no request to the forge.
    is_same = is_blob(sides.base.blob(old_name) or "", data.replace(b"\r\n", b"\n"))
    return not is_same and bool(without_digest(data, name)) and _is_edited(sides, name, old_name)


def edited_cassettes(sides: Sides, suite: Suite) -> Iterator[Weakening]:
    """As after a search and replace of a prompt or a model's id: no model was sent the new one."""
    changed, added = [], []
    for name, old_name in map(sides.cassette_on_both, every_task([suite])):
        if data := sides.edited(name, old_name):
            oldest = min(_RECORDED_AT.findall(data), default=b"")
            changed.append((not _ACCEPTED_EDIT.search(data), oldest, name, old_name))
        elif _is_new_and_edited(sides, name, old_name):
            added.append(name)
    # An edit that is not marked leaves the times as they were, so there the oldest come first.
    compared = sorted(changed)[:_MOST_COMPARED]
    if edited := added + [name for *_, name, old in compared if _is_edited(sides, name, old)]:
        some = "at least " * (len(changed) > len(compared)) + counted(len(edited), "cassette")
        what: Line = [f"edited the requests or replies in {some} of ", Code(suite.name)]
        yield weakening([*what, " without recording anew"], min(edited))


def _is_new_and_edited(sides: Sides, name: str, old_name: str) -> bool:
    path = sides.project.root / name
    is_new = path.is_file() and not sides.base.blob(old_name)
    return is_new and bool(_ACCEPTED_EDIT.search(read_bytes(path, name, MAX_TRAFFIC_BYTES)))


def _is_edited(sides: Sides, name: str, old_name: str) -> bool:
    if not (old := sides.base.cassette(old_name)):
        return False  # the change replaces a broken one
    try:
        new = read_cassette(sides.project.root / name, name)
    except InvaryError:
        return False  # it cannot be replayed
    if _marked(new) - _marked(old) or _is_thinned(old, new):
        return True
    before = grouped(old.interactions, _occasion)
    # With no digest, a call that the base lacks can only be from a later run than all of its own.
    last = max((each.origin.run for each in old.interactions), default=0) * (new.state == "unknown")
    return any(
        _content(each) not in map(_content, before[_occasion(each)])
        if _occasion(each) in before
        else 0 < each.origin.run <= last
        for each in new.interactions
    )


def _is_thinned(old: Cassette, new: Cassette) -> bool:
    """A run takes calls out of a variant only as it records others, or drops the variant whole."""

    def by_variant(cassette: Cassette) -> dict[str, set[tuple[object, ...]]]:
        groups = grouped(cassette.own_calls, lambda each: each.slot.variant)
        return {variant: {each.identity for each in calls} for variant, calls in groups.items()}

    before = by_variant(old)
    return any(calls < before.get(variant, set()) for variant, calls in by_variant(new).items())


def _marked(cassette: Cassette) -> set[tuple[object, ...]]:
    """With the number of calls, since to take some out is an edit too."""
    marked = [each for each in cassette.interactions if each.edited]
    return {(each.identity, len(marked)) for each in marked}


def _occasion(call: Interaction) -> tuple[object, ...]:
    """What a call that was made again would not share with the earlier one."""
    place = call.slot.sample, call.slot.turn  # a search and replace may reach a variant's name
    return place, call.origin.run, call.origin.source, call.recorded_at, call.latency_ms


def _content(call: Interaction) -> tuple[object, ...]:
    return matched_url(call.url), call.request, call.status, call.body, call.advisory
