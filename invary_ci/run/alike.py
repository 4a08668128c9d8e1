"""Samples whose recorded replies are the same are replayed once."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction, Slot
from invary_ci.common.returned import without_dates
from invary_ci.gate.evidence import Source
from invary_ci.run.job import Job
from invary_ci.run.same_replies import other_value
from invary_ci.run.suite import Target
from invary_ci.trace import Judgement
from invary_ci.wire.response import without_serials

_BEGINNING_BYTES = 16_000
_Judgements = list[list[Judgement]]  # by sample, one for each input
_Run = Callable[[Sequence[int], Source], Awaitable[_Judgements]]


class Likeness(Struct, frozen=True):
    """Of one sample's recorded calls."""

    key: Hashable  # all that the code may go by
    serials: Sequence[bytes]  # the provider's own ids and times, which that leaves out


class AlikeSamples:
    """Of one variant. `inputs` are the names under which its cassette has a sample's calls."""

    def __init__(self, target: Target, inputs: Sequence[str], job: Job) -> None:
        self._target, self._inputs, self._job = target, inputs, job
        self._likenesses: dict[int, list[Likeness]] = {}  # by number, one for each input
        self._firsts: dict[Hashable, int] = {}  # the first number with those keys
        self._by_beginning: dict[Hashable, int] = {}  # the first whose replies begin so

    async def each_once(
        self, numbers: Sequence[int], source: Source, earlier: _Judgements, run: _Run
    ) -> _Judgements:
        """Of those that are alike, the first is run, and the others only if it cannot stand in."""
        if not self._target.runs_code or self._job.recorder.mode not in ("replay", "missing"):
            return await run(numbers, source)
        first_of = {n: self._first_like(n) for n in filter(self._has_replies, numbers)}
        known, taken = self._likenesses, dict(enumerate(earlier))

        async def take(chosen: Sequence[int]) -> None:
            taken.update(zip(chosen, await run(chosen, source), strict=True))

        await take([number for number in numbers if first_of.get(number, number) == number])
        may_stand = cache(lambda first: all(map(_stands_for_others, taken[first])))
        for number, first in first_of.items():
            if number != first and may_stand(first):
                sides = zip(taken[first], known[first], self._inputs, known[number], strict=True)
                shared = [
                    _shared_judgement(one, its, Slot(name, number), own, source, self._job)
                    for one, its, name, own in sides
                ]
                if all(shared):
                    taken[number] = list(filter(None, shared))
        await take([number for number in numbers if number not in taken])
        return [taken[number] for number in numbers]

    def _has_replies(self, number: int) -> bool:
        """With no reply to go by, only a test's samples are alike. An agent's try their luck."""
        target, recorder = self._target, self._job.recorder
        has_calls = all(recorder.calls_of(name, number) for name in self._inputs)
        return has_calls or (target.lists_cases and recorder.mode == "replay")

    def _first_like(self, number: int) -> int:
        """Long replies mostly differ near their start, and then need not be compared whole."""
        calls = (e for name in self._inputs for e in self._job.recorder.calls_of(name, number))
        earliest = self._by_beginning.setdefault(tuple(map(_beginning_of, calls)), number)
        if earliest == number:
            return number
        self._firsts.setdefault(self._key(earliest), earliest)
        return self._firsts.setdefault(self._key(number), number)

    def _key(self, number: int) -> Hashable:
        if number not in self._likenesses:
            slots = (Slot(name, number) for name in self._inputs)
            self._likenesses[number] = [_likeness_of(slot, self._job) for slot in slots]
        return tuple(each.key for each in self._likenesses[number])


def _beginning_of(call: Interaction) -> bytes:
    """It is cut from a longer piece, since the serials of two replies may differ in length."""
    return without_serials(call.body[: 4 * _BEGINNING_BYTES], {})[:_BEGINNING_BYTES]


def _likeness_of(slot: Slot, job: Job) -> Likeness:
    serials: dict[bytes, int] = {}
    calls = tuple(_key_of(each, serials) for each in job.recorder.calls_of(*slot.sample_key))
    outcome = job.recorder.recorded(*slot.sample_key).outcome
    came = outcome and (outcome.input, outcome.failed, outcome.accepted, repr(outcome.conduct))
    returned = outcome and repr(without_dates(list(outcome.returned)))
    return Likeness((calls, came, returned), list(serials))


def _key_of(call: Interaction, serials: dict[bytes, int]) -> Hashable:
    request = call.request
    for serial, number in serials.items():  # a later turn repeats the ids of the tool calls
        if serial.startswith(b'"'):
            request = request.replace(serial, b"\0%d" % number)
    body = without_serials(call.body, serials) if call.target == "chat" else call.body
    where = call.slot.turn, call.provider, call.target, call.method, call.url
    how = call.features, call.headers, call.named_model, call.status, call.content_type
    named = (tuple(each.items()) for each in (call.reply_headers, call.renamed))
    return *where, *how, *named, request, body, call.advisory


def _stands_for_others(judgement: Judgement) -> bool:
    """Not one that went worse than before, since that may be chance and must count only once."""
    trace = judgement.trace
    if judgement.problem or judgement.newly_failed or not trace.is_replayed:
        return False
    is_known = judgement.recorded is not None or not judgement.findings
    return is_known and not trace.departure and not other_value(judgement, ())


def _shared_judgement(
    first: Judgement, firsts: Likeness, slot: Slot, own: Likeness, source: Source, job: Job
) -> Judgement | None:
    """For another sample with the same key. None where what differs may yet matter."""
    trace, recorder = first.trace, job.recorder
    if job.options.keep_entries and trace.outputs:  # what varies by itself would seem constant
        return None
    theirs, ours = (recorder.calls_of(*each.sample_key) for each in (trace.slot, slot))
    twins = dict(zip(map(id, theirs), ours, strict=True))
    if any(id(each.interaction) not in twins for each in trace.exchanges):
        return None
    if differing := [a for a, b in zip(firsts.serials, own.serials, strict=True) if a != b]:
        texts = [*trace.outputs, *(each.evidence for each in first.findings)]
        for choice in (choice for reply in trace.replies for choice in reply.choices):
            texts += [choice.text, *(call.arguments or "" for call in choice.calls)]
        said = "\n".join(texts).encode(errors="replace")
        if any(each.strip(b'"') in said or b"\\" in each for each in differing):
            return None
    exchanges = [replace(e, interaction=twins[id(e.interaction)]) for e in trace.exchanges]
    for each in exchanges if recorder.client else ():  # or a recording would drop them
        assert each.interaction
        recorder.reuse(each.interaction, each.provider)
    return replace(
        first,
        trace=replace(trace, slot=slot, source=source, exchanges=exchanges),
        recorded=first.recorded and recorder.recorded(*slot.sample_key).outcome,
    )
