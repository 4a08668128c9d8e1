"""The endpoint of `invary exec`: many cassettes answer, as often as they are asked, and a call that
none answers ends nothing.
"""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction, Slot
from invary_ci.calls.recorder import Exchange, Recorder
from invary_ci.common.errors import NotJudged, Problem
from invary_ci.common.text import clip
from invary_ci.project.program import Program
from invary_ci.proxy.borrowing import is_same_request, loan_for, received
from invary_ci.proxy.endpoint import Endpoint
from invary_ci.proxy.lender import NOTES
from invary_ci.proxy.matching import compared
from invary_ci.proxy.messages import HttpRequest, HttpResponse
from invary_ci.proxy.misses import nearest_recording, why_missed
from invary_ci.proxy.recording import CHECK_WRITE, Answered, ProxiedCall, Recording, Send, is_write
from invary_ci.proxy.shared_endpoint import BESIDE, TAG_HEADER

_NO_SLOT = Slot("exec", 0, -1)


class Track(Struct):
    """The calls of one recorded sample. Each goes to the end as it is played."""

    name: str
    calls: list[Interaction]


class Shelf:
    """Where a playback finds its calls, and keeps new ones. `test` is a test's id, or empty."""

    def tracks(self, test: str) -> list[Track]:
        """Raises NotJudged. The first that has a request answers it."""
        raise NotImplementedError

    def may_borrow(self, test: str) -> bool:
        raise NotImplementedError

    def keep(self, test: str, call: Interaction) -> None:
        raise NotImplementedError

    def remedy(self, test: str) -> str:
        raise NotImplementedError


class Playback(Recording):
    """Of one test, or of all that a command does outside any."""

    def __init__(self, recorder: Recorder, program: Program, shelf: Shelf, test: str = "") -> None:
        super().__init__(recorder, _NO_SLOT, program, test)
        self.shelf, self._test = shelf, test
        self._candidates: list[Interaction] = []

    @cached_property
    def _tracks(self) -> list[Track]:
        return self.shelf.tracks(self._test)

    def of_test(self, test: str) -> "Playback":
        return Playback(self.recorder, self.program, self.shelf, test)

    def _left_for(self, call: ProxiedCall) -> Iterator[Interaction]:
        return filter(call.is_like, self._candidates)

    async def answer(self, call: ProxiedCall, send: Send) -> Answered:
        with self.matcher.within_limits():
            if found := self._recorded(call):
                return found
            if self.is_replay:
                raise self._missed(call)
        live = Recording(self.recorder, _NO_SLOT, self.program, self._test, self.secrets)
        live.names.local = self.names.local
        answered = await live.answer(call, send)
        self.shelf.keep(self._test, answered[1])
        return answered

    def _recorded(self, call: ProxiedCall) -> Answered | None:
        if self.shelf.may_borrow(self._test):
            return self._borrowed(call) or self._played(call)
        if found := self._played(call):
            return found
        # As in a suite, until Invary has recorded the test itself.
        is_borrowed = self._candidates and all(each.borrowed for each in self._candidates)
        return self._borrowed(call, only_same=True) if is_borrowed else None

    def _played(self, call: ProxiedCall) -> Answered | None:
        self._candidates = [each for track in self._tracks for each in track.calls]
        now, known = compared(call.url, call.body), self.names.values
        found = self._replayed(call, now)
        if not found and known:  # a server's next visitor has other ids
            self.names.values = {}
            found = self._replayed(call, now)
            self.names.values = known | self.names.values
        if found:
            calls = self._track_of(found[1]).calls
            calls.sort(key=lambda each: each is found[1])
        return found

    def _borrowed(self, call: ProxiedCall, only_same: bool = False) -> Answered | None:
        loan = loan_for(call, self, is_sole_provider=True)
        if loan is None or (only_same and not is_same_request(loan, call)):
            return None
        got = received(loan, call, self)
        own = got.answering(self._unanswered(call))
        return Exchange(got.reply, own), own, got.body

    def _track_of(self, call: Interaction) -> Track:
        return next(track for track in self._tracks if any(each is call for each in track.calls))

    def _missed(self, call: ProxiedCall) -> NotJudged:
        self.names.values = {}
        sent = self.matcher.new(self._unanswered(call), compared(call.url, call.body))
        asked = replace(self.matcher.as_stored(sent), slot=_NO_SLOT)
        cause = f"no recording answers this {call.method} {clip(asked.url, 200)}"
        remedy = self.shelf.remedy(self._test)
        if is_write(asked):
            remedy = f"{CHECK_WRITE} {remedy}"
        if alike := [each for each in self._candidates if each.target == call.target]:
            nearest = nearest_recording(self.matcher, alike, asked)[0]
            why = why_missed(self.matcher, [nearest], asked, self.recorder.providers[0].name)
            name = self._track_of(nearest).name
            cause += f". The nearest is in {name}: {why.edit or why.why}"
            remedy += why.aside
        return NotJudged(cause, remedy)


class PlaybackEndpoint(Endpoint):
    def __init__(
        self, playback: Playback, local: dict[str, str], tell: Callable[[Problem], None]
    ) -> None:
        """`local` has the names of this machine's paths."""
        super().__init__(playback.recorder.providers, playback.program, playback.is_replay)
        self._playback, self._local, self._tell = playback, local, tell
        self._tagged = {"": playback}  # by test, where each call names its own
        self._play(playback)

    async def _handle(self, request: HttpRequest) -> HttpResponse:
        if tag := request.headers.pop(TAG_HEADER, ""):
            test = "" if tag.startswith(BESIDE) else unquote(tag)
            if test not in self._tagged:
                self._tagged[test] = self._playback.of_test(test)
            self._play(self._tagged[test])
        return await super()._handle(request)

    def _noted(self, request: HttpRequest) -> HttpResponse:
        if request.path != NOTES + "test":
            return super()._noted(request)
        self._play(self._playback.of_test(json.loads(request.body)["id"]))
        return HttpResponse.of(200, [])

    def admits_call(self) -> bool:
        return True

    def _play(self, playback: Playback) -> None:
        playback.names.local |= self._local
        self.attach(playback)

    def _fail(self, problem: Problem) -> None:
        self._tell(problem)

    _note_error = _fail

    def _response_after(self, problem: Problem) -> HttpResponse:
        """An SDK does not try a 400 again, and shows its message."""
        message = f"Invary: {problem.cause}. {problem.remedy}"
        return HttpResponse.of(400, {"error": {"type": "invary", "message": message}})
