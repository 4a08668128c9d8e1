"""What came of a sample when it was recorded, beside what comes of the same replies now."""

import json
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from msgspec.structs import replace

from invary_ci.calls.cassette import SampleKey
from invary_ci.checks.check import CHECKS, check_named, is_about_code
from invary_ci.common.clock_readings import Clock
from invary_ci.common.returned import ANY, Difference, difference, merged, shortened, without_times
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
    return SampleOutcome(
        input=_input_of(trace),
        failed=tuple(sorted({finding.check for finding in judgement.findings})),
        returned=_returned(runs, is_stored=True)
        if trace.outputs and trace.given.request is None
        else (),
    )


def recorded_key(trace: Trace) -> SampleKey:
    """A renamed variant replays the calls of its former name."""
    calls = (each.interaction for each in trace.exchanges if each.interaction)
    return next((call.slot for call in calls), trace.slot).sample_key


def with_recorded_outcome(
    judgement: Judgement, job: Job, entry: Entry | None, doubts_any_failure: bool
) -> Judgement:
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
    failed = held.outcome.failed if held.outcome else None
    if failed is None and held.raised_no_doubt and doubts_any_failure:
        failed = ()
    if sample.outcome and sample.outcome.input != _input_of(trace):
        return judgement
    if failed is None or (held.outcome and held.outcome.input != _input_of(trace)):
        return replace(judgement, recorded=sample.outcome)

    def counts(check: str) -> bool:
        is_newer = entry is not None and check in CHECKS and check not in entry.checks
        return check not in failed and not is_newer and not check_named(check).holds_baseline

    # Code that did not finish has hidden whatever else would have failed.
    new = () if any(map(is_about_code, failed)) else filter(counts, judgement.failed)
    return replace(judgement, recorded=sample.outcome, newly_failed=frozenset(new))


def other_value(judgement: Judgement, reruns: Iterable[Judgement]) -> Difference | None:
    """What differs from the recording in every run. A failure that was mended is no such change."""
    trace, before = judgement.trace, judgement.recorded
    if not (before and before.returned and trace.outputs):
        return None
    if {finding.check for finding in judgement.findings} < set(before.failed):
        return None
    again = (each.trace for each in reruns if each.trace.slot == trace.slot and each.trace.outputs)
    runs = [trace, *again]
    if lasting := _difference(before.returned, _returned(runs)):
        return lasting
    # What varies now was the same twice by chance, unless it never comes back. A duration need not.
    found = list(filter(None, (_difference(before.returned, _returned([run])) for run in runs)))
    is_gone = len(found) == len(runs) and len({each.where for each in found}) == 1
    return found[0] if is_gone and not any(each.is_in_digits for each in found) else None


def accepted_value(judgement: Judgement, job: Job) -> Difference | None:
    """Between the base's recording and this one, where `accept` has stored another value."""
    if not (judgement.recorded and judgement.recorded.accepted):
        return None
    before = job.at_base(recorded_key(judgement.trace)).outcome
    return _difference(before.returned, judgement.recorded.returned) if before else None


def shown_value(found: Sequence[Difference], is_accepted: bool) -> OtherValue:
    before, now = (json.dumps(each, ensure_ascii=False) for each in found[0][1:])
    return OtherValue(
        where=found[0].where[:_ROOM],
        before=around(before, difference_in(before, now), _ROOM),
        now=around(now, difference_in(now, before), _ROOM),
        samples=len(found),
        accepted=is_accepted,
    )


def is_other(stored: SampleOutcome | None, now: SampleOutcome) -> bool:
    """Whether `accept` has something to store, such as a key that was added, or a new hole."""
    if stored is None or (stored.input, stored.failed) != (now.input, now.failed):
        return True
    if json.dumps(now.returned).count(ANY) > json.dumps(stored.returned).count(ANY):
        return True
    pairs = (stored.returned, now.returned), (now.returned, stored.returned)
    return len(stored.returned) != len(now.returned) or any(_difference(*each) for each in pairs)


def of_both(first: SampleOutcome, second: SampleOutcome) -> SampleOutcome:
    """Of two runs on the same replies: what lasts."""
    values = [each.returned for each in (first, second) if each.returned] or [()]
    failed = tuple(check for check in first.failed if check in second.failed)
    return replace(first, failed=failed, returned=tuple(map(merged, values[0], values[-1])))


def _input_of(trace: Trace) -> str:
    """Code may return a part of its input that no request has. A test's input is only its name."""
    return "" if trace.is_test or trace.given.request else trace.given.digest


def _difference(before: Sequence[Any], now: Sequence[Any]) -> Difference | None:
    return next(filter(None, map(difference, before, now)), None)


def _returned(runs: Sequence[Trace], is_stored: bool = False) -> tuple[Any]:
    return (shortened(reduce(merged, (_value(each, is_stored) for each in runs))),)


def _value(trace: Trace, is_stored: bool) -> Any:
    def is_fixed(reading: str) -> bool:
        """A stored time is held only if it came from a reply."""
        if not is_stored:
            return True
        replies = (each.interaction.body for each in trace.exchanges if each.interaction)
        return any(reading.encode() in each for each in replies) and not Clock().shows(reading)

    texts = [trace.with_holes(text) for text in trace.outputs]
    values = [text if (v := loads(text)) is None and text != "null" else v for text in texts]
    return without_times(values[0] if len(values) == 1 else values, is_fixed)
