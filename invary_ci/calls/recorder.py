"""The calls of one case: replayed, sent live or recorded, as the mode says."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import (
    Cassette,
    FormerRequest,
    Interaction,
    RecordedSample,
    SampleKey,
    Slot,
    time_stamp,
)
from invary_ci.calls.cassette_file import read_cassette, stored_size, write_cassette
from invary_ci.calls.mismatch import Mismatch, explain_miss
from invary_ci.calls.retention import in_order, retained, retained_samples, shrunk_variants
from invary_ci.calls.secrets import Secrets
from invary_ci.common.errors import InvaryError, Problem, place
from invary_ci.common.files import MAX_TRAFFIC_BYTES, MEGABYTE
from invary_ci.common.names import matched_url
from invary_ci.common.records import UNKNOWN, digest
from invary_ci.gate.evidence import Origin
from invary_ci.project.providers import Provider
from invary_ci.wire.reply import Reply
from invary_ci.wire.request import Request
from invary_ci.wire.response import read_response

if TYPE_CHECKING:
    from invary_ci.calls.client import Client, Received

Mode = Literal["replay", "live", "record", "missing"]
MODES: tuple[Mode, ...] = ("replay", "live", "record", "missing")


OVERSIZE = ".invary/oversize"
_ROOM = MAX_TRAFFIC_BYTES - MEGABYTE
_SMALL = MEGABYTE // 8  # a call below this is not measured exactly


class Exchange(Struct, frozen=True):
    """One call of a provider or a host, and what came of it."""

    reply: Reply  # empty unless it is a model's, or an error
    interaction: Interaction | None = None  # None where nothing fit to judge came back
    live_calls: int = 0  # retries too
    replayed: bool = False
    request: Request | None = None  # of a program's chat, as the provider gets it
    named_model: str = ""  # by an application, where the request has the provider's model instead
    # Where there is no interaction: a request of Invary's own, and the status of its error.
    unanswered: bytes = b""
    status: int = 0

    @property
    def is_chat(self) -> bool:
        return self.interaction is not None and self.interaction.target == "chat"

    @property
    def turn(self) -> int:
        return self.interaction.slot.turn if self.interaction else 0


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
        command: Callable[[str], str],
        root: Path,
        others: Sequence[tuple[Provider, Client | None]] = (),
        samples: int | None = None,
    ) -> None:
        """`name` is the cassette's in messages. `command` gives the one that runs this case with
        some flags, and `samples` are those that it was asked for. `others` are more providers that
        a program may call.
        """
        self.providers = [provider, *(each for each, _ in others)]
        self.clients = {each.name: own for each, own in [(provider, client), *others] if own}
        self.name, self.client = name, client
        self._path, self._provider, self.mode = path, provider, mode
        self._command, self._samples, self.root = command, samples, root
        self._variants: dict[str, None] = {}  # those asked for, in order
        self._used: dict[int, Interaction] = {}  # by identity, since two may share a slot
        self._fresh: dict[Slot, Interaction] = {}
        self._fresh_former: list[Interaction] = []
        self._fresh_bytes = 0
        self._notes: dict[SampleKey, dict[str, Any]] = {}
        self._a_call_failed = False
        self._problem: Problem | None = None  # that ends all further calls
        # The sampling loop fills these in: why a sample was taken, and by variant, what to keep.
        self.origins: dict[tuple[str, int], Origin] = {}
        self.former_requests: dict[str, FormerRequest] = {}
        self.shrunk: dict[str, tuple[int, int]] = {}  # by variant, its samples before and now

    @cached_property
    def run(self) -> int:
        """This run's number in the cassette."""
        recorded = () if self.mode == "live" else self.cassette.interactions
        return 1 + max((each.origin.run for each in recorded), default=0)

    @cached_property
    def cassette(self) -> Cassette:
        """As it was when the run began."""
        try:
            return read_cassette(self._path, self.name)
        except InvaryError as error:
            if self._path.exists() and self.mode in ("replay", "missing"):
                cause = f"{place(self.name, error.line)} {error.cause}"
                self._problem = Problem("unrecorded", cause, error.remedy)
            return Cassette()

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.root)

    def expect(self, variants: Iterable[str]) -> None:
        """Fixes the cassette's order, where variants run at once and ask in any order."""
        self._variants |= dict.fromkeys(variants)

    def recorded(self, variant: str, number: int) -> RecordedSample:
        """What the cassette says of a sample. It is blank unless the sample's calls may replay."""
        known = self.cassette.samples if self.calls_of(variant, number) else {}
        return known.get((variant, number), RecordedSample())

    def note(self, variant: str, number: int, **fields: Any) -> None:
        """Fields of `RecordedSample`, which are saved, replaced and dropped with its calls."""
        self._notes.setdefault((variant, number), {}).update(fields)

    async def ask(
        self,
        request: bytes,
        slot: Slot,
        patient: bool = True,
        is_evidence: Callable[[Problem], bool] | None = None,
    ) -> Exchange:
        """For a request that Invary wrote, which is matched byte for byte. An error that
        `is_evidence` is recorded like any reply.
        """
        self._variants.setdefault(slot.variant)
        if found := self.find(request, slot):
            return self.reuse(found)
        asked = self._unanswered(slot, request)
        if problem := self.why_not_live(asked):
            return Exchange(Reply(problem=problem), unanswered=request)
        assert self.client is not None
        got = await self.client.send(request, self.name, patient)
        failed = got.reply.problem
        kept = self.keep(
            asked,
            self._redacted(got, request),
            bool(failed and is_evidence and is_evidence(failed)),
        )
        return kept if kept.interaction else replace(kept, unanswered=request)

    def reuse(self, found: Interaction, provider: Provider | None = None) -> Exchange:
        self._used[id(found)] = found
        return self.replay(found, provider)

    def why_not_live(
        self, asked: Interaction, explain: Callable[[], Mismatch | None] = lambda: None
    ) -> Problem | None:
        """For a call with no recording. `explain` may know better why it has none."""
        if self._problem or self.client:
            return self._problem
        flags = "--mode missing" + (f" --samples {self._samples}" if self._samples else "")
        remedy = f"Record it: `{self._command(flags)}`"
        if not self._path.exists():
            cause = f"there is no cassette {self.name}"
            return Problem("unrecorded", cause, remedy, detail="no cassette", flags=flags)
        own = [each for each in self.cassette.interactions if each.origin.source != "former"]
        why, edit = explain() or explain_miss(own, asked)
        cause = f"no recording in {self.name}: {why}"
        return Problem("unrecorded", cause, remedy, "edited" if edit else "", edit or why, flags)

    def keep(self, asked: Interaction, got: Received, is_evidence: bool = False) -> Exchange:
        """Records a live reply. An error is recorded only if it `is_evidence`."""
        if got.reply.problem and not (got.status and is_evidence):
            self._a_call_failed = True
            return Exchange(got.reply, live_calls=got.attempts, status=got.status)
        interaction = self._answered(asked, got, Origin(run=self.run))
        if self.mode != "live":
            if not self._has_room_for(interaction):
                self._a_call_failed = True
                return Exchange(Reply(problem=self._problem), live_calls=got.attempts)
            self._fresh[asked.slot] = interaction
        return Exchange(got.reply, interaction, got.attempts)

    async def ask_former(self, request: bytes, slot: Slot) -> Exchange:
        """A new sample is live, since an older reply could not show how the model does today."""
        if recorded := self.former_calls(slot.variant, request)[slot.sample :]:
            return self.replay(recorded[0])
        if self._problem or self.client is None:
            return Exchange(Reply(problem=self._problem or Problem("unrecorded", "a replay", "")))
        got = await self.client.send_optional(request)
        if got.reply.problem:
            return Exchange(got.reply, live_calls=got.attempts)
        asked = self._unanswered(slot, request)
        interaction = self._answered(
            asked, self._redacted(got, request), Origin("former", self.run)
        )
        if self.mode != "live":
            if not self._has_room_for(interaction):
                return Exchange(Reply(problem=self._problem), live_calls=got.attempts)
            self._fresh_former.append(interaction)
        return Exchange(got.reply, interaction, got.attempts)

    def replay(self, found: Interaction, provider: Provider | None = None) -> Exchange:
        if found.target == "host" or (found.target != "chat" and found.status < 300):
            return Exchange(Reply(), found, replayed=True)
        reply = read_response(found.status, found.body, (provider or self._provider).preset)
        return Exchange(reply, found, replayed=True)

    def find(self, request: bytes, slot: Slot) -> Interaction | None:
        """Variants with one and the same request each get their own recording, if they have one."""
        found = self._index.get((request, slot.sample, slot.turn), ())
        return next((each for each in found if each.slot == slot), next(iter(found), None))

    def calls_for(self, variant: str, sample: int) -> list[Interaction]:
        """All that a program's sample may replay: its own calls, and then other variants'."""
        self._variants.setdefault(variant)
        others = (
            own for (name, n), own in self._by_sample.items() if n == sample and name != variant
        )
        return [*self.calls_of(variant, sample), *(each for own in others for each in own)]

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
        current = None
        if finished and not self._a_call_failed:
            current = set() if self.mode == "record" else set(self._variants)
        fresh = {
            slot: replace(each, origin=self.origins.get((slot.variant, slot.sample), each.origin))
            for slot, each in self._fresh.items()
        }
        kept = retained(self.cassette, fresh, self._used, current)
        self.shrunk = shrunk_variants(self.cassette.interactions, kept.interactions)
        every = in_order([*kept.interactions, *self._fresh_former], self._variants)
        former_requests = {**kept.former_requests, **self.former_requests}
        samples = retained_samples(kept, fresh, self._notes)
        try:
            write_cassette(self._path, Cassette(every, former_requests, samples))
        except InvaryError:
            self._keep_aside([*self._fresh.values(), *self._fresh_former])
            raise

    def _redacted(self, got: Received, request: bytes) -> Received:
        """A request that Invary wrote holds only what the suite's files do, and stays as it is."""
        return replace(got, body=self.secrets.redact_reply(got.body, request))

    def _unanswered(self, slot: Slot, request: bytes) -> Interaction:
        asked = Interaction.unanswered(slot, self._provider.url, request)
        return replace(asked, headers=headers_digest(self._provider))

    def _answered(self, asked: Interaction, got: Received, origin: Origin) -> Interaction:
        return replace(
            asked,
            status=got.status,
            content_type=got.content_type,
            body=got.body,
            recorded_at=time_stamp(),
            latency_ms=got.latency_ms,
            origin=origin,
        )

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
                write_cassette(self.root / OVERSIZE / f"{name}.json", Cassette([each]))

    @cached_property
    def _kept_bytes(self) -> int:
        return self._path.stat().st_size if self._matching else 0

    @cached_property
    def _matching(self) -> list[Interaction]:
        recorded = self.cassette.interactions if self.mode in ("replay", "missing") else ()
        known = [(matched_url(each.url), headers_digest(each)) for each in self.providers]
        return [
            each
            for each in recorded
            if any(
                (each.target != "chat" or matched_url(each.url) == url)
                and each.headers in (headers, UNKNOWN)
                for url, headers in known
            )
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
            index.setdefault((each.request, each.slot.sample, each.slot.turn), []).append(each)
        return index
