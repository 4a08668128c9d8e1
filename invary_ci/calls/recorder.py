"""The calls of one case at one provider: replayed, sent live or recorded, as the mode says."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from invary_ci.base.errors import InvaryError, place
from invary_ci.base.files import MAX_TRAFFIC_BYTES, MEGABYTE
from invary_ci.base.problem import Problem
from invary_ci.base.records import digest
from invary_ci.calls.cassette import (
    Cassette,
    FormerRequest,
    Interaction,
    Slot,
    matched_url,
    read_cassette,
    stored_size,
    time_stamp,
    write_cassette,
)
from invary_ci.calls.mismatch import explain_miss
from invary_ci.calls.modes import Mode
from invary_ci.gate.origin import Origin
from invary_ci.suite.providers import Provider
from invary_ci.wire.fragments import whole_texts
from invary_ci.wire.reasoning_details import merged_request
from invary_ci.wire.reply import Reply
from invary_ci.wire.response import read_response

if TYPE_CHECKING:
    from invary_ci.calls.client import Client, Received

OVERSIZE = ".invary/oversize"
_ROOM = MAX_TRAFFIC_BYTES - MEGABYTE
_SMALL = MEGABYTE // 8  # a call below this is not measured exactly


class Exchange(Struct, frozen=True):
    reply: Reply
    interaction: Interaction | None = None  # None where nothing fit to judge came back
    live_calls: int = 0  # retries too
    replayed: bool = False


class Original(Struct, frozen=True):
    """An agent's request before its ids and times were renamed, and their values by name."""

    request: bytes
    values: Mapping[str, str]

    def repeated_in(self, body: bytes) -> dict[str, str]:
        texts = whole_texts(body.decode(errors="replace"))
        return {name: v for name, v in self.values.items() if any(v in text for text in texts)}


def headers_digest(provider: Provider) -> str:
    """A header from the environment counts by its variable's name: a replay lacks its value."""
    named = (provider.headers, provider.header_variables)
    listed = [sorted((name.lower(), value) for name, value in each.items()) for each in named]
    return digest(listed) if any(listed) else ""


class Recorder:
    def __init__(
        self,
        path: Path,
        name: str,
        provider: Provider,
        mode: Mode,
        client: Client | None,
        remedy: Callable[[], str],
        root: Path,
    ) -> None:
        """`name` is the cassette's in messages, and `remedy` tells how to record it."""
        self.name, self.client = name, client
        self._path, self._provider, self._mode = path, provider, mode
        self._remedy, self._root = remedy, root
        self._url, self._headers = matched_url(provider.url), headers_digest(provider)
        self._variants: dict[str, None] = {}  # those asked for, in order
        self._used: dict[Slot, Interaction] = {}
        self._fresh: dict[Slot, Interaction] = {}
        self._fresh_former: list[Interaction] = []
        self._fresh_bytes = 0
        self._a_call_failed = False
        self._problem: Problem | None = None  # that ends all further calls
        # The sampling loop fills these in: why a sample was taken, and by variant, what to keep.
        self.origins: dict[tuple[str, int], Origin] = {}
        self.former_requests: dict[str, FormerRequest] = {}
        self.shrunk: dict[str, tuple[int, int]] = {}  # by variant, its samples before and now
        # A kind of suite that judges some errors says which, so that they are recorded too.
        self.is_evidence: Callable[[Slot, Problem], bool] = lambda slot, problem: False

    @cached_property
    def run(self) -> int:
        """This run's number in the cassette."""
        recorded = () if self._mode == "live" else self.cassette.interactions
        return 1 + max((each.origin.run for each in recorded), default=0)

    @cached_property
    def cassette(self) -> Cassette:
        """As it was when the run began."""
        try:
            return read_cassette(self._path, self.name)
        except InvaryError as error:
            if self._path.exists() and self._mode in ("replay", "missing"):
                cause = f"{place(self.name, error.line)} {error.cause}"
                self._problem = Problem("unrecorded", cause, error.remedy)
            return Cassette()

    def expect(self, variants: Iterable[str]) -> None:
        """Fixes the cassette's order, where variants run at once and ask in any order."""
        self._variants |= dict.fromkeys(variants)

    async def ask(self, request: bytes, slot: Slot, original: Original | None = None) -> Exchange:
        """`request` is matched and stored. The provider gets `original`, if there is one."""
        self._variants.setdefault(slot.variant)
        if found := self.find(request, slot):
            self._used[found.slot] = found
            return self.replay(found)
        if self._problem or self.client is None:
            return Exchange(Reply(problem=self._problem or self._miss(request, slot)))
        got = await self.client.send(original.request if original else request, self.name)
        if got.reply.problem and not (got.status and self.is_evidence(slot, got.reply.problem)):
            self._a_call_failed = True
            return Exchange(got.reply, live_calls=got.attempts)
        interaction = self._interaction(slot, request, got, Origin(run=self.run))
        if original:
            interaction = replace(interaction, renamed=original.repeated_in(got.body))
        if self._mode != "live":
            if not self._has_room_for(interaction):
                self._a_call_failed = True
                return Exchange(Reply(problem=self._problem), live_calls=got.attempts)
            self._fresh[slot] = interaction
        return Exchange(got.reply, interaction, got.attempts)

    async def ask_former(self, request: bytes, slot: Slot) -> Exchange:
        """Always live, since an older reply to it could not show how the model does today."""
        if self._problem or self.client is None:
            return Exchange(Reply(problem=self._problem or Problem("unrecorded", "a replay")))
        got = await self.client.send_optional(request)
        if got.reply.problem:
            return Exchange(got.reply, live_calls=got.attempts)
        interaction = self._interaction(slot, request, got, Origin("former", self.run))
        if self._mode != "live":
            if not self._has_room_for(interaction):
                return Exchange(Reply(problem=self._problem), live_calls=got.attempts)
            self._fresh_former.append(interaction)
        return Exchange(got.reply, interaction, got.attempts)

    def replay(self, found: Interaction) -> Exchange:
        reply = read_response(found.status, found.body, self._provider.preset)
        return Exchange(reply, found, replayed=True)

    def find(self, request: bytes, slot: Slot) -> Interaction | None:
        """Variants with one and the same request each get their own recording, if they have one."""
        found = self._index.get((request, slot.sample, slot.turn), ())
        return next((each for each in found if each.slot == slot), next(iter(found), None))

    def turns_with(self, request: bytes, variant: str, sample: int) -> list[int]:
        """The turns at which this sample made the request."""
        return [e.slot.turn for e in self.calls_of(variant, sample) if e.request == request]

    def calls_of(self, variant: str, sample: int) -> Sequence[Interaction]:
        return self._by_sample.get((variant, sample), ())

    def first_calls(self, variant: str, request: bytes | None) -> list[Interaction]:
        """How each sample that can be replayed began. No request: whatever was asked."""
        calls: list[Interaction] = []
        while True:
            found = next(iter(self.calls_of(variant, len(calls))), None)
            if request is not None:
                found = self.find(request, Slot(variant, len(calls)))
            if found is None:
                return calls
            calls.append(found)

    def former_calls(self, variant: str, request: bytes) -> list[Interaction]:
        former = (each for each in self._matching if each.origin.source == "former")
        return [each for each in former if (each.slot.variant, each.request) == (variant, request)]

    def save(self, finished: bool) -> None:
        if not self._fresh and not self._fresh_former:
            return
        old, whole = self.cassette.interactions, finished and not self._a_call_failed
        former = [each for each in old if each.origin.source == "former"]
        own = [each for each in old if each.origin.source != "former"]
        kept, requests = own, dict(self.cassette.former_requests)
        if whole:
            # A variant recorded again in a place that it had filled has a new request.
            changed = {each.slot.variant for each in own if each.slot in self._fresh}
            current = set() if self._mode == "record" else self._variants.keys() - changed
            kept = [each for each in own if each.slot in self._used or each.slot.variant in current]
            former = [each for each in former if each.slot.variant in current]
            requests = {name: each for name, each in requests.items() if name in current}
        # A renamed variant may still replay what stands in a slot that is filled anew.
        borrowed = [each for slot, each in self._used.items() if slot in self._fresh]
        fresh = (
            replace(each, origin=self.origins.get((slot.variant, slot.sample), each.origin))
            for slot, each in self._fresh.items()
        )
        kept = [*(each for each in kept if each.slot not in self._fresh), *borrowed, *fresh]
        before, now = _samples_by_variant(own), _samples_by_variant(kept)
        self.shrunk = {
            name: (before[name], n) for name, n in now.items() if before.get(name, 0) > n
        }
        order = {variant: at for at, variant in enumerate(self._variants)}

        def place_of(each: Interaction) -> tuple[int, bool, int, int]:
            slot = each.slot
            return (
                order.get(slot.variant, -1),
                each.origin.source == "former",
                slot.sample,
                slot.turn,
            )

        every = sorted([*kept, *former, *self._fresh_former], key=place_of)
        try:
            write_cassette(self._path, every, requests | self.former_requests)
        except InvaryError:
            self._keep_aside([*self._fresh.values(), *self._fresh_former])
            raise

    def _interaction(
        self, slot: Slot, request: bytes, got: Received, origin: Origin
    ) -> Interaction:
        reply = got.status, got.content_type, got.body, time_stamp(), got.latency_ms
        return Interaction(slot, self._provider.url, request, *reply, origin, headers=self._headers)

    def _has_room_for(self, interaction: Interaction) -> bool:
        size = len(interaction.request) + len(interaction.body)
        size = 2 * size + 1000 if size < _SMALL else stored_size(interaction)
        if self._kept_bytes + self._fresh_bytes + size <= _ROOM:
            self._fresh_bytes += size
            return True
        cause = (
            f"{self.name} is full at {MAX_TRAFFIC_BYTES // MEGABYTE} MB, and the replies that did "
            f"not fit are in {OVERSIZE}/"
        )
        remedy = "Take fewer samples, limit the reply with `max_tokens`, or split the case."
        self._problem = Problem("too_large", cause, remedy)
        self._keep_aside([interaction])
        return False

    def _keep_aside(self, interactions: Iterable[Interaction]) -> None:
        """They were paid for."""
        with suppress(InvaryError):
            for each in interactions:
                name = digest(self.name, each.slot, each.origin, each.recorded_at)
                write_cassette(self._root / OVERSIZE / f"{name}.json", [each])

    @cached_property
    def _kept_bytes(self) -> int:
        return self._path.stat().st_size if self._matching else 0

    @cached_property
    def _matching(self) -> list[Interaction]:
        """The first format stored no headers, so its recordings match any."""
        recorded = self.cassette.interactions if self._mode in ("replay", "missing") else ()
        return [
            each
            for each in recorded
            if matched_url(each.url) == self._url
            and (each.headers == self._headers or not each.origin.run)
        ]

    @cached_property
    def _by_sample(self) -> dict[tuple[str, int], list[Interaction]]:
        index: dict[tuple[str, int], list[Interaction]] = {}
        for each in self._matching:
            if each.origin.source != "former":
                index.setdefault((each.slot.variant, each.slot.sample), []).append(each)
        return index

    @cached_property
    def _index(self) -> dict[tuple[bytes, int, int], list[Interaction]]:
        index: dict[tuple[bytes, int, int], list[Interaction]] = {}
        for each in (each for own in self._by_sample.values() for each in own):
            for request in {each.request, merged_request(each.request)}:
                index.setdefault((request, each.slot.sample, each.slot.turn), []).append(each)
        return index

    def _miss(self, request: bytes, slot: Slot) -> Problem:
        if not self._path.exists():
            return Problem("unrecorded", f"there is no cassette {self.name}", self._remedy())
        own = [each for each in self.cassette.interactions if each.origin.source != "former"]
        why = explain_miss(own, self._provider.url, self._headers, request, slot)
        return Problem("unrecorded", f"no recording in {self.name}: {why}", self._remedy())


class EarlierReplies(Recorder):
    """Gives each call the reply that stood in its place, whatever is asked now."""

    @cached_property
    def _matching(self) -> list[Interaction]:
        return list(self.cassette.interactions)

    def find(self, request: bytes, slot: Slot) -> Interaction | None:
        return next((e for e in self.calls_of(slot.variant, slot.sample) if e.slot == slot), None)


def _samples_by_variant(interactions: Iterable[Interaction]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for variant, _ in {(each.slot.variant, each.slot.sample) for each in interactions}:
        counts[variant] = counts.get(variant, 0) + 1
    return counts
