"""Does a service pass a model's stream on as it comes? Order tells: the end of that is withheld."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from msgspec.structs import replace

from invary_ci.calls.recorder import Exchange
from invary_ci.proxy.endpoint import Hooks
from invary_ci.proxy.messages import HttpRequest, HttpResponse
from invary_ci.proxy.recording import ProxiedCall
from invary_ci.run.process import TICK
from invary_ci.targets.service.conversation import ServiceClient

_LAST_EVENTS = 5  # in every API, those that end a stream and one with text
_SILENT_SECONDS, _MOST_SECONDS = 0.5, 5  # with nothing to do, and in all
_EVENT_END = re.compile(rb"\r?\n\r?\n")
_request = ContextVar[HttpRequest]("request")  # each call has a task of its own


class StreamProbe(Hooks):
    def __init__(self, talk: ServiceClient, is_idle: Callable[[], bool]) -> None:
        self._talk, self._is_idle, self._text = talk, is_idle, ""
        self.passes_on: bool | None = None  # None: no model has streamed a text
        self.reply_filter = self._without_its_end

    async def route(self, request: HttpRequest) -> None:
        _request.set(request)

    def replied(self, exchange: Exchange) -> None:
        self._text = exchange.reply.choices[0].text if exchange.reply.choices else ""

    async def _without_its_end(
        self, _: ProxiedCall, ask: Callable[[], Awaitable[HttpResponse]]
    ) -> HttpResponse:
        response = await ask()
        kind, word = response.headers.get("content-type", ""), re.search(r"\w{1,4}", self._text)
        if self.passes_on or not word or "stream" not in kind:
            return response
        ends = [each.end() for each in _EVENT_END.finditer(response.body)]
        if len(ends) < 2:
            return response
        cut = ends[-1 - min(_LAST_EVENTS, len(ends) // 2)]
        _request.get().send_events(response.body[:cut], kind)
        self.passes_on = await self._comes_through(word[0].casefold())
        return replace(response, body=response.body[cut:])

    async def _comes_through(self, word: str) -> bool:
        """The model's first word, since a service may send a greeting or a status of its own."""
        began = busy = time.monotonic()
        while word not in self._talk.answer_so_far().casefold():
            now = time.monotonic()
            if now - busy > _SILENT_SECONDS or now - began > _MOST_SECONDS:
                return False
            try:
                await asyncio.wait_for(self._talk.has_news.wait(), TICK)
            except TimeoutError:
                busy = busy if self._is_idle() else time.monotonic()
        return True
