"""The calls of one case at one provider: replayed, sent live or recorded, as the mode says."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from invary_ci.base.errors import InvaryError, place
from invary_ci.base.problem import Problem
from invary_ci.calls.cassette import (
    Interaction,
    Slot,
    matched_url,
    read_cassette,
    time_stamp,
    write_cassette,
)
from invary_ci.calls.mismatch import explain_miss
from invary_ci.calls.modes import Mode
from invary_ci.suite.providers import Provider
from invary_ci.wire.fragments import whole_texts
from invary_ci.wire.reply import Reply
from invary_ci.wire.response import read_response

if TYPE_CHECKING:
    from invary_ci.calls.client import Client


@dataclass(frozen=True, slots=True)
class Exchange:
    reply: Reply
    interaction: Interaction | None = None  # None where nothing fit to judge came back
    live_calls: int = 0  # retries too
    replayed: bool = False


@dataclass(frozen=True, slots=True)
class Original:
    """An agent's request before its ids and times were renamed, and their values by name."""

    request: bytes
    values: Mapping[str, str]

    def repeated_in(self, body: bytes) -> dict[str, str]:
        texts = whole_texts(body.decode(errors="replace"))
        return {name: v for name, v in self.values.items() if any(v in text for text in texts)}


class Recorder:
    def __init__(
        self,
        path: Path,
        name: str,
        provider: Provider,
        mode: Mode,
        client: Client | None,
        remedy: Callable[[], str],
    ) -> None:
        """`name` is the cassette's in messages, and `remedy` tells how to record it."""
        self.name = name
        self._path, self._provider, self._mode, self.client = path, provider, mode, client
        self._remedy = remedy
        self._url = matched_url(provider.url)
        self._variants: dict[str, None] = {}  # those asked for, in order
        self._used: dict[Slot, Interaction] = {}
        self._fresh: dict[Slot, Interaction] = {}
        self._a_call_failed = False
        self._damage: Problem | None = None
        # A kind of suite that judges some errors says which, so that they are recorded too.
        self.is_evidence: Callable[[Slot, Problem], bool] = lambda slot, problem: False

    def expect(self, variants: Iterable[str]) -> None:
        """Fixes the cassette's order, where variants run at once and ask in any order."""
        self._variants |= dict.fromkeys(variants)

    async def ask(
        self, request: bytes, slot: Slot, extra: bool = False, original: Original | None = None
    ) -> Exchange:
        """`request` is matched and stored. The provider gets `original`, if there is one."""
        self._variants.setdefault(slot.variant)
        if found := self.find(request, slot):
            self._used[found.slot] = found
            reply = read_response(found.status, found.body, self._provider.preset)
            return Exchange(reply, found, replayed=True)
        if self._damage or self.client is None:
            return Exchange(Reply(problem=self._damage or self._miss(request, slot)))
        got = await self.client.send(original.request if original else request, self.name)
        if got.reply.problem and not (got.status and self.is_evidence(slot, got.reply.problem)):
            self._a_call_failed = True
            return Exchange(got.reply, live_calls=got.attempts)
        now = time_stamp()
        interaction = Interaction(
            slot,
            self._provider.url,
            request,
            got.status,
            got.content_type,
            got.body,
            now,
            got.latency_ms,
            extra,
            original.repeated_in(got.body) if original else {},
        )
        if self._mode != "live":
            self._fresh[slot] = interaction
        return Exchange(got.reply, interaction, got.attempts)

    def find(self, request: bytes, slot: Slot) -> Interaction | None:
        """Variants with one and the same request each get their own recording, if they have one."""
        found = self._index.get((request, slot.sample, slot.turn), ())
        return next((each for each in found if each.slot == slot), next(iter(found), None))

    def turns_with(self, request: bytes, variant: str, sample: int) -> list[int]:
        """The turns at which this sample made the request."""
        same = (each.slot for each in self._replayable if each.request == request)
        return [slot.turn for slot in same if (slot.variant, slot.sample) == (variant, sample)]

    def first_calls(self, variant: str, request: bytes | None) -> list[Interaction]:
        """How each sample that can be replayed began. No request: whatever was asked."""
        calls: list[Interaction] = []
        while True:
            slot = Slot(variant, len(calls))
            found = self._by_slot.get(slot) if request is None else self.find(request, slot)
            if found is None:
                return calls
            calls.append(found)

    def save(self, finished: bool) -> None:
        if not self._fresh:
            return
        whole = finished and not self._a_call_failed
        old = [] if whole and self._mode == "record" else self._recorded
        if whole:
            # A variant recorded again in a place that it had filled has a new request.
            changed = {each.slot.variant for each in old if each.slot in self._fresh}
            current = self._variants.keys() - changed
            old = [each for each in old if each.slot in self._used or each.slot.variant in current]
        # A renamed variant may still replay what stands in a slot that is filled anew.
        borrowed = [each for slot, each in self._used.items() if slot in self._fresh]
        kept = [each for each in old if each.slot not in self._fresh] + borrowed
        order = {variant: at for at, variant in enumerate(self._variants)}
        write_cassette(
            self._path,
            sorted(
                [*kept, *self._fresh.values()],
                key=lambda each: (
                    order.get(each.slot.variant, -1),
                    each.slot.sample,
                    each.slot.turn,
                ),
            ),
        )

    @cached_property
    def _recorded(self) -> list[Interaction]:
        try:
            return read_cassette(self._path, self.name)
        except InvaryError as error:
            if not self._path.exists():
                return []
            cause = f"{place(self.name, error.line)} {error.cause}"
            self._damage = Problem("unrecorded", cause, error.remedy)
            return []

    @cached_property
    def _replayable(self) -> list[Interaction]:
        recorded = self._recorded if self._mode in ("replay", "missing") else []
        return [e for e in recorded if matched_url(e.url) == self._url]

    @cached_property
    def _index(self) -> dict[tuple[bytes, int, int], list[Interaction]]:
        index: dict[tuple[bytes, int, int], list[Interaction]] = {}
        for each in self._replayable:
            index.setdefault((each.request, each.slot.sample, each.slot.turn), []).append(each)
        return index

    @cached_property
    def _by_slot(self) -> dict[Slot, Interaction]:
        return {each.slot: each for each in self._replayable}

    def _miss(self, request: bytes, slot: Slot) -> Problem:
        if not self._path.exists():
            return Problem("unrecorded", f"there is no cassette {self.name}", self._remedy())
        why = explain_miss(self._recorded, self._provider.url, request, slot)
        return Problem("unrecorded", f"no recording in {self.name}: {why}", self._remedy())
