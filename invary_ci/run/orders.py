"""The order in which identical requests arrive changes no verdict.

A recording finds out whether it matters to the code. Only then does a replay try other orders,
since code that has stopped voting would also pass in one of them.
"""

import json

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


class PathsInAnyOrder(Paths):
    def __init__(self) -> None:
        super().__init__()
        self._fit_no_order: set[Slot] = set()

    async def sample(self, recording: Recording, run: Run) -> Trace:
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
        """The first try, unless only another order gives the recorded outcome."""
        recorded, trace, last = recording.recorder.recorded(*twins.sample), first, recording
        may_be_order = recorded.order == "outcome" or recording.is_rearranged
        if not (may_be_order and recorded.outcome) or first.slot in self._fit_no_order:
            return first
        for order in range(1, twins.tries + 1):
            if last.sent or _goes_as(recorded.outcome, _in_order(trace, recorded.outcome, twins)):
                return trace
            trace = await super().sample(last := recording.anew(order), run)
        if not last.sent:
            self._fit_no_order.add(first.slot)
        return trace if last.sent else first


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
