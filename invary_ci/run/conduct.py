"""What a service did in a sample apart from its replies may get better, but not worse."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from invary_ci.common.returned import ValueChange
from invary_ci.gate.evidence import RecordedConduct, SampleOutcome
from invary_ci.trace import Conduct, Trace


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
