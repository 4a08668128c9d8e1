"""A watched command that turns out to be a server: finding the request that reaches the model."""

import asyncio
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote_plus

import httpx

from invary_ci.common.text import clip
from invary_ci.proxy.messages import HttpRequest, HttpResponse, end_to_end
from invary_ci.proxy.server import Server
from invary_ci.run.ports import Port, expanded, ports_of
from invary_ci.run.process import Process, tail_of, within
from invary_ci.starter.routes import Example, examples_in, http_of
from invary_ci.starter.sightings import SeenService, WatchedCommand
from invary_ci.starter.variables import MAY_LACK_KEY, dummy_for, keys_asked_for
from invary_ci.targets.service.answers import BadReply
from invary_ci.targets.service.conversation import Connection
from invary_ci.wire.values import loads, mapping

_DOCUMENTS = ("/openapi.json", "/api/openapi.json", "/swagger.json", "/api-json", "/v3/api-docs")
_TAKE_A_PORT = {"uvicorn", "hypercorn", "flask", "fastapi", "litestar", "langgraph", "vite"}
_POLL_SECONDS, _AFTER_SECONDS = 0.1, 0.3
_POLLS_AT_REST = 15  # on another port than $PORT, which may be that of a script's own mock


class Serving:
    def __init__(
        self, words: Sequence[str], seen: WatchedCommand, say: Callable[[str], None], log: Path
    ) -> None:
        self._words, self._seen, self._say, self._log = words, seen, say, log
        self._port = Port()
        self._port.release()
        self.variables = {"PORT": str(self._port.number)}
        self.command = [expanded(word, self.variables) for word in words]
        self.awaits_user = False
        self._is_known, self._asks_for_key = asyncio.Event(), asyncio.Event()

    async def observe(self, process: Process, text: str) -> None:
        """Returns once the command need not run any longer. `text` is the first case's input."""
        service = await self._listener(process)
        self._seen.served = SeenService(self._on_any_port(service.port))
        async with service.client:
            has_failed = False
            for example in examples_in(await _document(service), text):
                self._say(f"trying {example.method} {example.path}, from its OpenAPI document")
                has_failed |= (await self._send(service, example)).status >= 500
                if self._is_known.is_set():
                    break
            if not self._is_known.is_set():
                if not has_failed:
                    await self._await_user(service)
                if not self._is_known.is_set():  # its log may ask for a key, to be watched with
                    return
        self._seen.stopped_by = "served"
        await asyncio.sleep(_AFTER_SECONDS)

    async def _listener(self, process: Process) -> Connection:
        own, at_rest = Connection(self._port.number), 0
        while self._seen.session or not await own.is_ready(None, {}):
            await asyncio.sleep(_POLL_SECONDS)
            ports = set() if self._seen.session else ports_of(process)
            at_rest = at_rest + process.is_asleep if ports else 0
            if at_rest > _POLLS_AT_REST:
                own.port = min(ports)
        return own

    def _on_any_port(self, port: int) -> tuple[str, ...] | None:
        """The command, made to listen on $PORT. None if its own code chooses the port."""
        words = tuple(re.sub(rf"(?<![\w.]){port}(?![\w.])", "$PORT", w) for w in self._words)
        if port == self._port.number or words != tuple(self._words):
            return words
        names = {Path(word).name for word in words}
        if "runserver" in names:
            return (*words, "$PORT")
        return (*words, "--port", "$PORT") if names & _TAKE_A_PORT else None

    async def _await_user(self, service: Connection) -> None:
        async def handle(request: HttpRequest) -> HttpResponse:
            sent = Example(
                request.method, request.target, request.body, end_to_end(request.headers)
            )
            reply = await self._send(service, sent)
            self._seen.log = tail_of(self._log)
            if reply.status >= 500 and keys_asked_for(self._seen):
                self._asks_for_key.set()
            elif request.body and not self._seen.model_calls:  # a page's own files have none
                self._say(
                    f"{request.method} {clip(request.path, 100)} got HTTP {reply.status}, and "
                    f"called no model. If it should have, stop with Ctrl-C. {MAY_LACK_KEY}"
                )
            return reply

        try:  # where the user expects it
            front = Server(handle, lambda: None, int(self._seen.environment.get("PORT", "")))
        except (OSError, ValueError, OverflowError):
            front = Server(handle, lambda: None)
        self._say(f"It is a server. Send it a request that calls the model, at {front.origin}")
        self.awaits_user = True
        try:
            await within(None, self._is_known.wait(), self._asks_for_key.wait())
            await asyncio.sleep(_POLL_SECONDS)
        finally:
            await front.close()

    async def _send(self, service: Connection, example: Example) -> HttpResponse:
        seen, calls = self._seen, len(self._seen.model_calls)
        # The service was given dummies for the keys that the user's request may hold.
        keys = {
            value: name
            for name, value in os.environ.items()
            if value and seen.environment.get(name) == dummy_for(name)
        }
        headers = _with_keys(example.headers, {k: dummy_for(name) for k, name in keys.items()})
        try:
            url, body = service.origin + example.path, example.body
            sent = service.client.build_request(example.method, url, headers=headers, content=body)
            got, content, reply = await service.fetch(sent)
        except (BadReply, httpx.InvalidURL, ValueError) as error:
            what = error.what if isinstance(error, BadReply) else "gave no reply"
            return HttpResponse.of(502, {"error": f"the service {what}"})
        if seen.served and len(seen.model_calls) > calls and not self._is_known.is_set():
            named = _with_keys(example.headers, {k: f"{{env.{name}}}" for k, name in keys.items()})
            asked = Example(example.method, example.path, example.body, named)
            if found := http_of(asked, reply):
                seen.served.http, seen.served.input = found
                seen.served.has_failed = got.is_error
                self._is_known.set()
            else:
                self._say(f"{example.method} {unquote_plus(example.path)} holds no text to vary")
        kept = {k: v for k, v in end_to_end(got.headers).items() if k != "content-encoding"}
        return HttpResponse(got.status_code, content, kept)


def _with_keys(headers: Mapping[str, str], stand_ins: Mapping[str, str]) -> dict[str, str]:
    return {
        name: " ".join(stand_ins.get(word, word) for word in value.split(" "))
        for name, value in headers.items()
    }


async def _document(service: Connection) -> Mapping[str, object]:
    for path in _DOCUMENTS:
        with suppress(BadReply):
            request = service.client.build_request("GET", service.origin + path, timeout=10)
            *_, reply = await service.fetch(request)
            if "paths" in (document := mapping(loads(reply.text))):
                return document
    return {}
