"""The order in which identical requests arrive changes no verdict.

A recording finds out whether it matters to the code. Only then does a replay try other orders,
since code that has stopped voting would also pass in one of them.
"""

import json
from collections import Counter, defaultdict

from msgspec.structs import replace

from invary_ci.calls.cassette import OrderShown, Slot
from invary_ci.checks.check import is_about_code
from invary_ci.gate.evidence import SampleOutcome
from invary_ci.proxy.paths import Paths, Run
from invary_ci.proxy.recording import Recording
from invary_ci.proxy.second_run import SecondRun
from invary_ci.proxy.twins import Twins
from invary_ci.run.returned_values import returned_change, returned_outcome, value_of
from invary_ci.trace import Trace

_ORDERS_TRIED = 8
_SLOW_RUN, _SLOW_SECONDS = 3, 1.05  # so that even a duration in whole seconds moves


class PathsInAnyOrder(Paths):
    def __init__(self) -> None:
        super().__init__()
        self._in_no_order: dict[Slot, Trace] = {}  # samples that were tried in vain
        self._runs = defaultdict[Slot, list[Trace]](list)

    async def sample(self, recording: Recording, run: Run) -> Trace:
        """If a number keeps differing, one run gets its replies late, which shows a duration."""
        runs = self._runs[recording.first]
        if len(runs) + 1 == _SLOW_RUN and _has_other_number(recording, runs):
            recording.delay = _SLOW_SECONDS
        runs.append(trace := await self._in_any_order(recording, run))
        return trace

    async def _in_any_order(self, recording: Recording, run: Run) -> Trace:
        trace = await super().sample(recording, run)
        twins = Twins.among(trace.exchanges)
        if not twins or trace.exchanges is not recording.exchanges:  # or it was taken anew
            return trace
        if not recording.sent:
            return await self._as_recorded(recording, trace, twins, run)
        if not (trace.problem or trace.departure):
            shown = await _where_order_shows(recording, trace, run)
            recording.recorder.note(*recording.first.sample_key, order=shown)
        return trace

    async def _as_recorded(
        self, recording: Recording, first: Trace, twins: Twins, run: Run
    ) -> Trace:
        """A try that gives the recorded outcome, or else the first that does not."""
        recorded, trace, last = recording.recorder.recorded(*twins.sample), first, recording
        if not (before := recorded.outcome) or not (
            recorded.order == "outcome" or last.is_rearranged
        ):
            return first
        # A judge may pick by place, so code that takes the wrong place has the right reply by luck.
        picked = _picked(before, twins)
        differing = self._in_no_order.get(first.slot)
        for order in range(1 if differing else twins.tries):
            if order:
                trace = await super().sample(last := recording.anew(order), run)
            if last.sent:
                return trace
            if not _goes_as(before, _in_order(trace, before, twins)):
                differing = differing or trace
            elif picked not in last.moved:
                return trace
        if first.slot in self._in_no_order and _has_other_number(recording, [first]):
            return first  # which may tell that it is a duration
        return self._in_no_order.setdefault(first.slot, differing) if differing else first


def _has_other_number(recording: Recording, runs: list[Trace]) -> bool:
    before = recording.recorder.recorded(*recording.first.sample_key).outcome
    is_known = before and all(each.is_replayed and each.outputs for each in runs)
    change = returned_change(before, runs) if before and is_known else None
    return bool(change and change.numbers)


def _picked(before: SampleOutcome, twins: Twins) -> str | None:
    """The one reply that the code returned, alone or beside a list of them all."""
    quoted = Counter(twins.quoted_in(list(before.returned)))
    own = list(quoted - Counter(twins.texts) or quoted)
    return own[0] if len(own) == 1 else None


async def _where_order_shows(recording: Recording, trace: Trace, run: Run) -> OrderShown:
    failed = (trace.given.check_on_failure,) if trace.error else ()
    outcome = replace(returned_outcome(trace), failed=failed)
    for order in range(1, _ORDERS_TRIED + 1):
        again = await run(second := SecondRun(recording, order))
        if second.is_rearranged:
            return "request"
        if second.departure() or not _goes_as(outcome, again):
            return "outcome"
    return ""


def _goes_as(before: SampleOutcome, trace: Trace) -> bool:
    """The assertions need no asking, since they judge what it returns."""
    if trace.problem or trace.departure:
        return False
    has_failed = any(map(is_about_code, before.failed))
    return bool(trace.error) == has_failed and not returned_change(before, [trace])


def _in_order(trace: Trace, before: SampleOutcome, twins: Twins) -> Trace:
    """What it returns of the replies is compared in the recorded order, and asserted as it is."""
    if not (before.returned and trace.outputs):
        return trace
    if (value := twins.rearranged(before.returned[0], value_of(trace))) is None:
        return trace
    texts, portable = dict[str, str](), trace.portable
    for output, own in zip(trace.outputs, value if trace.outputs[1:] else [value], strict=True):
        text = own if isinstance(own, str) else json.dumps(own, ensure_ascii=False)
        texts |= {output.strip(): text.strip(), output: text}
    trace.portable = lambda text: texts.get(text) or portable(text)
    return trace
