"""What came of a sample when it was recorded, beside what comes of the same replies now.

What a service did apart from its replies may get better, but not worse.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Literal

from msgspec.structs import replace

from invary_ci.calls.cassette import SampleKey
from invary_ci.checks.check import CHECKS, check_named, is_about_code
from invary_ci.common.moving_dates import own_zones
from invary_ci.common.returned import ANY, ANY_ORDER, ANY_VALUE, ValueChange
from invary_ci.common.text import clip
from invary_ci.gate.baseline import Entry
from invary_ci.gate.evidence import RecordedConduct, SampleOutcome
from invary_ci.report.changes import around, difference_in
from invary_ci.results.contrast import OtherValue
from invary_ci.run.job import Job
from invary_ci.run.returned_values import changes_between, returned_change, returned_outcome
from invary_ci.trace import Conduct, Judgement, Trace

_ROOM = 200  # characters of a value, in a report


def outcome_of(judgement: Judgement, job: Job) -> SampleOutcome:
    failed = tuple(sorted({finding.check for finding in judgement.findings}))
    outcome = returned_outcome(judgement.trace)
    at = outcome.returned_at and replace(outcome.returned_at, own_zones=own_zones(job.project.root))
    return replace(
        outcome, failed=failed, returned_at=at, conduct=recorded_conduct(judgement.trace)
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


def other_value(
    judgement: Judgement, reruns: Iterable[Judgement], others: Iterable[Judgement] = ()
) -> ValueChange | None:
    """What differs from the recording in every run. A failure that was mended is no such change."""
    trace, before = judgement.trace, judgement.recorded
    if not before or {finding.check for finding in judgement.findings} < set(before.failed):
        return None
    again = [each.trace for each in reruns if each.trace.slot == trace.slot and each.trace.outputs]
    if found := misconduct(before, [trace, *again]):
        return found
    recorded = (each.recorded for each in others if each.recorded and each.recorded.returned)
    return returned_change(before, [trace, *again], recorded)


def accepted_value(judgement: Judgement, job: Job) -> ValueChange | None:
    """Between the base's recording and this one, where `accept` has stored another value."""
    if not (judgement.recorded and judgement.recorded.accepted):
        return None
    before = job.at_base(recorded_key(judgement.trace)).outcome
    return next(changes_between(before, judgement.recorded), None) if before else None


def shown_value(found: Sequence[ValueChange], is_accepted: bool) -> OtherValue:
    if isinstance(own := found[0], Misconduct):
        return OtherValue(before="", now=own.now, samples=len(found), misconduct=own.kind)
    first = found[0]
    before, now = (json.dumps(each, ensure_ascii=False) for each in (first.before, first.now))
    shown = str if isinstance(first.before, dict) else partial(json.dumps, ensure_ascii=False)
    return OtherValue(
        where=first.where[:_ROOM],
        is_outline=first.is_outline,
        lost=clip(", ".join(map(shown, first.lost)), _ROOM),
        before=around(before, difference_in(before, now), _ROOM),
        now=around(now, difference_in(now, before), _ROOM),
        samples=len(found),
        accepted=is_accepted,
    )


def is_other(stored: SampleOutcome | None, now: SampleOutcome) -> bool:
    """Whether `accept` has something to store, such as a key that was added, or a new hole."""
    if stored is None or (stored.input, stored.failed) != (now.input, now.failed):
        return True
    if stored.conduct != now.conduct:
        return True
    before, after = json.dumps(stored.returned), json.dumps(now.returned)
    if any(after.count(hole) > before.count(hole) for hole in (ANY, ANY_ORDER, ANY_VALUE)):
        return True
    is_changed = any(changes_between(stored, now)) or any(
        changes_between(replace(now, same_ids=()), stored)
    )
    return is_changed or len(stored.returned) != len(now.returned)


class Misconduct(ValueChange, frozen=True, kw_only=True):
    kind: Literal["error", "held stream"]


def recorded_conduct(trace: Trace) -> RecordedConduct | None:
    """All that either of its runs did. The second may have had another sample's replies."""
    if not (own := trace.conduct):
        return None
    again = (trace.again and trace.again.conduct) or own
    return RecordedConduct(
        errors=dict(sorted((_types(own) | _types(again)).items())),
        lasting=tuple(sorted({*own.lasting, *again.lasting})),
        streams=bool((again if trace.again and trace.again.slot == trace.slot else own).streams),
    )


def misconduct(before: SampleOutcome, runs: Sequence[Trace]) -> Misconduct | None:
    """What each of these runs does, and the recording did not."""
    recorded, now = before.conduct, [each.conduct for each in runs if each.conduct]
    if not (recorded and now and runs[0].outputs):
        return None
    for kind, _ in now[0].errors:
        if all(_types(each)[kind] > recorded.errors.get(kind, 0) for each in now):
            told = "; ".join(words for own, words in now[0].errors if own == kind)
            return Misconduct(kind, "", told, kind="error")
    if recorded.streams and all(each.streams is False for each in now):
        return Misconduct("stream", "", "", kind="held stream")
    return None


def _types(conduct: Conduct) -> Counter[str]:
    return Counter(kind for kind, _ in conduct.errors)
