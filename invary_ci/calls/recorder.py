"""The calls of one case: replayed, sent live or recorded, as the mode says."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import (
    Callee,
    Cassette,
    FormerRequest,
    Interaction,
    RecordedSample,
    SampleKey,
    Slot,
)
from invary_ci.calls.cassette_file import MOST_WRITTEN_BYTES, read_cassette, write_cassette
from invary_ci.calls.forwarded import Received
from invary_ci.calls.journal import FOLDER, Journal
from invary_ci.calls.mismatch import Mismatch, explain_miss
from invary_ci.calls.modes import Mode
from invary_ci.calls.retention import in_order, retained, retained_samples, shrunk_variants
from invary_ci.calls.salvage import EDITED, joined, sides_of_conflict, unedited
from invary_ci.calls.secrets import Secrets
from invary_ci.common.caching import cached_property
from invary_ci.common.errors import Conflicted, InvaryError, Problem, place
from invary_ci.common.files import MEGABYTE
from invary_ci.common.names import matched_url
from invary_ci.common.records import UNKNOWN, digest
from invary_ci.gate.evidence import Origin
from invary_ci.project.providers import Provider
from invary_ci.results.result import grouped
from invary_ci.wire.reply import Reply
from invary_ci.wire.request import Request
from invary_ci.wire.response import read_response

if TYPE_CHECKING:
    from invary_ci.calls.client import Client

_ROOM = MOST_WRITTEN_BYTES - 5 * MEGABYTE  # the rest is for the replies on their way, and layout


class Exchange(Struct, frozen=True):
    """One call of a provider or a host, and what came of it."""

    reply: Reply  # empty unless it is a model's, or an error
    interaction: Interaction | None = None  # None where nothing fit to judge came back
    live_calls: int = 0  # retries too
    replayed: bool = False
    request: Request | None = None  # of a program's chat, as the provider gets it
    provider: Provider | None = None  # that a program called, with the call's format and URL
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
    if not any(named):
        return ""
    return digest([sorted((name.lower(), v) for name, v in each.items()) for each in named])


def reply_in(target: Callee, status: int, body: bytes, provider: Provider) -> Reply:
    """Empty unless it is a model's, or a provider's error."""
    is_read = target == "chat" or (target == "provider" and status >= 300)
    return read_response(status, body, provider.preset) if is_read else Reply()


class Recorder:
    def __init__(
        self,
        path: str | Path,
        name: str,
        provider: Provider,
        mode: Mode,
        client: Client | None,
        command: Callable[[str], str],
        secrets: Secrets,
        others: Sequence[Provider] = (),
        samples: int | None = None,
        journal: Journal | None = None,
        takes_edits: bool = False,
    ) -> None:
        """`name` is the cassette's in messages. `command` gives the one that runs this case with
        some flags, and `samples` are those that it was asked for. `others` are more providers that
        a program may call. It `takes_edits` that were made by hand only for `accept`.
        """
        self.providers = [provider, *others]
        self.name, self.client = name, client
        self._path, self._provider, self.mode = path, provider, mode
        self._command, self._samples, self.root = command, samples, secrets.root
        # A hole's name must not depend on the tokens that other cases have met.
        self.secrets = secrets.copy()
        self._variants: dict[str, None] = {}  # those asked for, in order
        self._used: dict[int, Interaction] = {}  # by identity, since two may share a slot
        self._fresh: dict[Slot, Interaction] = {}
        self._also_fresh: list[Interaction] = []  # that have no slot to themselves
        self._replays = mode in ("replay", "missing")
        self._resumed_bytes = 0
        self._journal, self._takes_edits = journal, takes_edits
        self._resumed: set[int] = set()  # the journal's calls that this run has taken over
        self._resumed_samples: set[SampleKey] = set()
        self._notes: dict[SampleKey, dict[str, Any]] = {}
        self._a_call_failed = self._is_borrowing = False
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
        return joined(self._sides)

    @property
    def has_nothing_of_its_own(self) -> bool:
        """Every call is from the user's own recorder, if there is any."""
        return all(each.borrowed for each in self.cassette.interactions) and not self._problem

    def go_by(self, cassette: Cassette, is_borrowing: bool = False) -> None:
        """In a replay, in place of its file. While it `is_borrowing`, it takes new calls."""
        self._sides, self._is_borrowing = [cassette], is_borrowing
        self._fresh, self._used = {}, {}
        for name in ("run", "cassette", "_index"):
            self.__dict__.pop(name, None)

    @property
    def has_resumed(self) -> bool:
        return bool(self._resumed)

    def client_of(self, name: str) -> Client:
        """In a run that may send."""
        assert self.client is not None
        return self.client.beside(next(each for each in self.providers if each.name == name))

    def expect(self, variants: Iterable[str]) -> None:
        """Fixes the cassette's order, where variants run at once and ask in any order."""
        self._variants |= dict.fromkeys(variants)

    def recorded(self, variant: str, number: int) -> RecordedSample:
        """What the cassette says of a sample. It is blank unless the sample's calls may replay."""
        own = self.calls_of(variant, number)
        if self._is_salvaged:  # the side that they came from
            sides = (side for side in self._sides if all(c in side.interactions for c in own))
            return next(sides, Cassette()).samples.get((variant, number), RecordedSample())
        return (self.cassette.samples if own else {}).get((variant, number), RecordedSample())

    def note(self, variant: str, number: int, **fields: Any) -> None:
        """Fields of `RecordedSample`, which are saved, replaced and dropped with its calls."""
        self._notes.setdefault((variant, number), {}).update(fields)

    async def ask(
        self,
        request: bytes,
        slot: Slot,
        patient: bool = True,
        is_evidence: Callable[[Problem], bool] = lambda problem: False,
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
        kept = self.keep(asked, self._redacted(got, request), bool(failed and is_evidence(failed)))
        return kept if kept.interaction else replace(kept, unanswered=request)

    def reuse(self, found: Interaction, provider: Provider | None = None) -> Exchange:
        """A call from the journal becomes a new call of this run, which costs nothing."""
        if not self.is_journaled(found):
            self._used[id(found)] = found
            return self.replay(found, provider)
        self._resumed.add(id(found))
        self._resumed_samples.add(found.slot.sample_key)
        call = replace(found, origin=replace(found.origin, run=self.run, share=None))
        self._resumed_bytes += len(call.body)
        if not self._add(call):
            return Exchange(Reply(problem=self._problem))
        return replace(self.replay(call, provider), replayed=False)

    def is_journaled(self, call: Interaction) -> bool:
        """Whether an interrupted run has paid for it."""
        return id(call) in self._journaled

    def stop_calling(self, why: Problem) -> None:
        """What is recorded still replays."""
        self._problem = self._problem or why

    def why_not_live(
        self, asked: Interaction, explain: Callable[[], Mismatch | None] = lambda: None
    ) -> Problem | None:
        """For a call with no recording. `explain` may know better why it has none."""
        if self._problem or self.client or self._is_borrowing:
            return self._halt
        flags = self._recording_flags
        remedy = f"Record it: `{self._command(flags)}`"
        if not (os.path.exists(self._path) or self.cassette.interactions):
            cause = f"there is no cassette {self.name}"
            return Problem("unrecorded", cause, remedy, detail="no cassette", flags=flags)
        own = [each for each in self.cassette.interactions if not each.is_former]
        missed = explain() or explain_miss(own, asked)
        why, edit, aside = missed.why, missed.edit, missed.aside
        cause = f"no recording in {self.name}: {why}"
        code: Literal["", "edited"] = "edited" if edit else ""
        return Problem("unrecorded", cause, remedy + aside, code, edit or why, flags, aside)

    def keep(self, asked: Interaction, got: Received, is_evidence: bool = False) -> Exchange:
        """Records a live reply. An error is recorded only if it `is_evidence`."""
        if got.reply.problem and not (got.status and is_evidence):
            self._a_call_failed = True
            return Exchange(got.reply, live_calls=got.attempts, status=got.status)
        origin = self.origins.get(asked.slot.sample_key, Origin(run=self.run))
        return self._paid(asked, got, origin)

    def amend(self, call: Interaction) -> None:
        """A new call is stored in another form, as its holes become known."""
        self._fresh[call.slot] = call
        # What was resumed may turn out to answer another request, and so stays as it was paid for.
        if self._journal and call.slot.sample_key not in self._resumed_samples:
            self._journal.add(call)

    def forget(self, sample: SampleKey) -> None:
        """Its new calls, before it is taken again."""
        self._fresh = {slot: c for slot, c in self._fresh.items() if slot.sample_key != sample}

    async def ask_former(self, request: bytes, slot: Slot) -> Exchange:
        """A new sample is live, since an older reply could not show how the model does today."""
        if recorded := self.former_calls(slot.variant, request)[slot.sample :]:
            return self.reuse(recorded[0]) if self._is_salvaged else self.replay(recorded[0])
        for call in self._index.get(None, {}).get(slot.variant, ()):
            if self.is_journaled(call) and (call.slot, call.request) == (slot, request):
                return self.reuse(call)
        if self._halt or self.client is None:
            return Exchange(Reply(problem=self._halt or Problem("unrecorded", "a replay", "")))
        got = await self.client.send_optional(request)
        if got.reply.problem:
            return Exchange(got.reply, live_calls=got.attempts)
        asked = self._unanswered(slot, request)
        return self._paid(asked, self._redacted(got, request), Origin("former", self.run))

    def replay(self, found: Interaction, provider: Provider | None = None) -> Exchange:
        reply = reply_in(found.target, found.status, found.body, provider or self._provider)
        return Exchange(reply, found, replayed=True)

    def find(self, request: bytes | None, slot: Slot) -> Interaction | None:
        """Variants with one and the same request each get their own recording, if they have one."""
        calls = self._candidates(slot.variant, slot.sample)
        if request is None:
            return next((c for c in calls if c.slot.variant == slot.variant), None)
        return next((c for c in calls if c.slot.turn == slot.turn and c.request == request), None)

    def calls_for(self, variant: str, sample: int) -> list[Interaction]:
        """All that a program's sample may replay."""
        self._variants.setdefault(variant)
        return list(self._candidates(variant, sample))

    def calls_of(self, variant: str, sample: int) -> Sequence[Interaction]:
        """What was salvaged is a sample's only once it has asked for it."""
        own = self._saved(variant, sample)
        return [each for each in own if id(each) in self._used] if self._is_salvaged else own

    def first_calls(self, variant: str, request: bytes | None) -> list[Interaction]:
        """How each sample that can be replayed began. No request: whatever was asked."""
        calls: list[Interaction] = []
        while self._replays and (found := self.find(request, Slot(variant, len(calls)))):
            calls.append(found)
        return calls

    def former_calls(self, variant: str, request: bytes) -> list[Interaction]:
        return [each for each in self._saved(variant, None) if each.request == request]

    def save(self, finished: bool) -> None:
        """Only a whole run can tell which of the salvaged calls belong together."""
        if self.mode not in ("record", "missing"):
            return
        is_whole = finished and not self._a_call_failed and not self._halt
        if self._is_salvaged and not is_whole:
            return
        if self._fresh or self._also_fresh or self._is_salvaged:
            try:
                write_cassette(Path(self._path), self._revised(is_whole))
            except InvaryError as error:
                if self._journal is None:
                    raise
                self._journal.run.error = self._journal.run.error or error
                return
        if self._journal and finished and not self._halt:
            self._journal.run.spent.append(self._journal.path)

    def _revised(self, is_whole: bool) -> Cassette:
        current = None
        if is_whole:
            current = set() if self.mode == "record" or self._is_salvaged else set(self._variants)
        fresh = {
            slot: replace(each, origin=self.origins.get(slot.sample_key, each.origin))
            for slot, each in self._fresh.items()
        }
        old = self.cassette
        if self._is_salvaged:
            keys = {each.slot.sample_key for each in self._used.values()}
            old = replace(old, samples={key: self.recorded(*key) for key in keys})
        kept = retained(old, fresh, self._used, current)
        self.shrunk = shrunk_variants(old, kept)
        return Cassette(
            in_order([*kept.interactions, *self._also_fresh], self._variants),
            {**kept.former_requests, **self.former_requests},
            retained_samples(kept, fresh, self._notes),
        )

    def _redacted(self, got: Received, request: bytes) -> Received:
        """A request that Invary wrote holds only what the suite's files do, and stays as it is."""
        return replace(got, body=self.secrets.redact_reply(got.body, request))

    def _unanswered(self, slot: Slot, request: bytes) -> Interaction:
        asked = Interaction.unanswered(slot, self._provider.url, request)
        return replace(asked, headers=headers_digest(self._provider))

    def _paid(self, asked: Interaction, got: Received, origin: Origin) -> Exchange:
        call = replace(got.answering(asked), origin=origin)
        if self._journal:
            self._journal.add(call)
        if self.mode != "live" and not self._add(call):
            return Exchange(Reply(problem=self._problem), live_calls=got.attempts)
        return Exchange(got.reply, call, got.attempts)

    def _add(self, call: Interaction) -> bool:
        """Whether there was room for it."""
        if self._journal and self._journal.added_bytes + self._resumed_bytes > _ROOM:
            cause = f"{self.name} is full, since GitHub takes no file over 100 MB"
            remedy = (
                "Take fewer samples, limit the reply with `max_tokens`, or split the case. "
                f"The replies that did not fit are in {FOLDER}/."
            )
            self._problem = Problem("too_large", cause, remedy)
            return False
        if call.is_former or call.slot in self._fresh:
            self._also_fresh.append(call)
        else:
            self._fresh[call.slot] = call
        return True

    @property
    def _halt(self) -> Problem | None:
        """Why no more is paid for."""
        return (self._journal.run.problem() if self._journal else None) or self._problem

    @property
    def _recording_flags(self) -> str:
        return "--mode missing" + (f" --samples {self._samples}" if self._samples else "")

    @property
    def _is_salvaged(self) -> bool:
        return self.cassette.state == "salvaged"

    @cached_property
    def _sides(self) -> list[Cassette]:
        """The cassette, or else what is sound in it: of a merge conflict, on either side."""
        try:
            found = read_cassette(self._path, self.name)
        except Conflicted as error:
            if self.mode != "replay":
                return sides_of_conflict(Path(self._path), self.name)
            remedy = "Keep what is of use on both sides, and record the rest"
            return self._refused(error.cause, remedy, self._recording_flags)
        except InvaryError as error:
            if os.path.exists(self._path) and self._replays:
                cause = f"{place(self.name, error.line)} {error.cause}"
                self._problem = Problem("unrecorded", cause, error.remedy)
            return [Cassette()]
        if found.state != "edited" or self._takes_edits:
            return [found]
        if self.mode != "replay":
            return [unedited(found)]
        remedy = "If the edit is meant, `invary accept` lists it for review. Or else record it anew"
        return self._refused(EDITED, remedy)

    def _refused(self, cause: str, remedy: str, flags: str = "") -> list[Cassette]:
        remedy += f": `{self._command(self._recording_flags)}`"
        self._problem = Problem("unrecorded", f"{self.name} {cause}", remedy, "", cause, flags)
        return [Cassette()]

    def _candidates(self, variant: str, sample: int) -> Iterator[Interaction]:
        """Its own calls, and then those that other variants have saved."""
        by_variant = self._index.get(sample, {})
        yield from (each for each in by_variant.get(variant, ()) if id(each) not in self._resumed)
        others = (own for name, own in by_variant.items() if name != variant)
        yield from (each for own in others for each in own if id(each) not in self._journaled)

    def _saved(self, variant: str, sample: int | None) -> list[Interaction]:
        calls = self._index.get(sample, {}).get(variant, ())
        return [each for each in calls if id(each) not in self._journaled]

    @cached_property
    def _journaled(self) -> dict[int, Interaction]:
        """By identity. What the interrupted run has saved is replayed, where the mode allows it."""
        if not (self._journal and (calls := self._journal.read())):
            return {}
        saved = self.cassette.interactions if self._replays else ()
        known = {each.identity for each in saved}
        return {id(each): each for each in calls if each.identity not in known}

    @cached_property
    def _index(self) -> dict[int | None, dict[str, list[Interaction]]]:
        """The calls that today's providers could have answered, by sample and then by variant. A
        former request's are under None. The journal's come first, since they are the newer.
        """
        url, headers = matched_url(self._provider.url), headers_digest(self._provider)

        def is_of_use(call: Interaction) -> bool:
            """A call that went to another provider is held to that one as it is matched."""
            is_there = call.target != "chat" or matched_url(call.url) == url
            return bool(call.provider) or (is_there and call.headers in (headers, UNKNOWN))

        saved = self.cassette.interactions if self._replays else ()
        # A reply to another request will do only where none can be had to this one.
        calls = [*self._journaled.values(), *(c for c in saved if not (c.is_stale and self.client))]
        index = grouped(filter(is_of_use, calls), lambda c: None if c.is_former else c.slot.sample)
        return {number: grouped(own, lambda c: c.slot.variant) for number, own in index.items()}
