"""One sample's requests to a service, as a browser would send them."""

import asyncio
import re
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from http.cookiejar import http2time  # type: ignore[attr-defined]
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from invary_ci.calls.compression import TooLarge
from invary_ci.calls.transport import inflated
from invary_ci.common.files import MEGABYTE
from invary_ci.common.paths import ABSENT, parse_path, select
from invary_ci.run.process import MOST_OUTPUT_BYTES
from invary_ci.targets.service.answers import BadReply, ServiceReply
from invary_ci.targets.service.headers import held_headers
from invary_ci.targets.service.spec import PLACEHOLDER, Http, ServiceRoute
from invary_ci.wire.request import request_bytes
from invary_ci.wire.values import as_text

_POLL_SECONDS, _READY_SECONDS = 0.02, 10
_MOST_REDIRECTS = 5
_AFTER_DONE_SECONDS = 0.1  # a stream that has said that it is done may never be closed
_DONE = re.compile(rb"data: ?\[DONE\]\s*$")
_OnPiece = Callable[[httpx.Headers, bytearray], None]  # with all of the body that has come


class NoReply(BadReply):
    """The connection failed, so the service may be gone."""


class Refusal(BadReply):
    def __init__(self, status: int, shown: str) -> None:
        is_ours = status < 500
        advice = "Mend the service, or correct the request in `app.http`." if is_ours else ""
        super().__init__(f"answered {status}", shown, advice)
        self.status = status


class Connection:
    """To a service on a port of this machine."""

    def __init__(self, port: int, pause: float = _POLL_SECONDS) -> None:
        self.port, self._pause, self.origin = port, pause, f"http://127.0.0.1:{port}"
        self.listens = False
        self.last_status: int | None = None  # of `ready`
        # There is no TLS, and loading the authorities' certificates takes longer than a sample.
        self.client = httpx.AsyncClient(verify=False, trust_env=False, timeout=None)

    async def is_ready(self, path: str | None, headers: Mapping[str, bytes]) -> bool:
        """It pauses before it says no."""
        for host in () if self.listens else ("127.0.0.1", "::1"):
            with suppress(OSError):
                (await asyncio.open_connection(host, self.port))[1].close()
                self.listens = True
                self.origin = str(httpx.URL(scheme="http", host=host, port=self.port))
                break
        if self.listens and path:
            with suppress(httpx.HTTPError):
                url, sent = self.origin + path, _pairs(headers)
                async with self.client.stream(
                    "GET", url, headers=sent, timeout=_READY_SECONDS
                ) as got:
                    async for _ in got.aiter_raw():  # read, or the service would log an error
                        pass
                self.last_status = got.status_code
        if self.listens and (not path or 0 < (self.last_status or 0) < 400):
            return True
        await asyncio.sleep(self._pause * (5 if self.listens else 1))
        return False

    async def fetch(
        self, request: httpx.Request, on_piece: _OnPiece = lambda headers, body: None
    ) -> tuple[httpx.Response, bytes, ServiceReply]:
        """With its unpacked body, which has a limit. Raises BadReply."""
        body, chunks = bytearray(), 0
        try:
            async with aclosing(await self.client.send(request, stream=True)) as response:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as deadline:
                        async for piece in inflated(response, MOST_OUTPUT_BYTES):
                            body += piece
                            chunks += 1
                            on_piece(response.headers, body)
                            if _DONE.search(body[-20:]):
                                now = asyncio.get_running_loop().time()
                                deadline.reschedule(now + _AFTER_DONE_SECONDS)
        except TooLarge:
            what = f"sent more than {MOST_OUTPUT_BYTES // MEGABYTE} MB"
            raise NoReply(what, advice="Give the reply an end.") from None
        except httpx.DecodingError as error:
            raise BadReply("gave a reply that cannot be unpacked", str(error)) from None
        except httpx.HTTPError:
            what = "broke off in the middle of its reply" if body else "gave no reply"
            raise NoReply(what, body.decode(errors="replace")) from None
        text = body.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")
        reply = ServiceReply(response.headers, text, response.status_code, chunks)
        return response, bytes(body), reply


class ServiceClient:
    def __init__(self, http: Http, variables: Mapping[str, str]) -> None:
        self._http, self._variables = http, variables
        self.id = str(uuid.uuid4())
        self.step = str(http.route)  # that is under way, for a failure to name
        self.outlines: dict[str, Any] = {}  # of each turn's reply
        self.beside: dict[str, Any] = {}  # the last answer, by turn
        self._input: Any = ABSENT
        self._messages: list[dict[str, str]] = []
        self._replies: list[ServiceReply] = []
        self._cookies: dict[str, str] = {}
        self._is_first_turn = True
        self._under_way: tuple[httpx.Headers, bytearray] | None = None
        self.has_news = asyncio.Event()  # since `answer_so_far`

    def answer_so_far(self) -> str:
        self.has_news.clear()
        with suppress(BadReply):
            if self._under_way:
                headers, body = self._under_way
                return ServiceReply(headers, body.decode(errors="ignore")).answer(self._http.answer)
        return ""

    def _note_piece(self, headers: httpx.Headers, body: bytearray) -> None:
        self._under_way = headers, body
        self.has_news.set()

    @property
    def ready_headers(self) -> dict[str, bytes]:
        try:
            return self._headers()
        except BadReply:
            return {}

    async def answer(self, service: Connection, turns: Sequence[Any]) -> str:
        """To the last turn. Raises BadReply."""
        http, answer, self._input = self._http, "", turns[0]
        for route in http.before:
            self.step = str(route)
            await self._ask(service, route)
        for number, turn in enumerate(turns, 1):
            self.step = f"in turn {number}, " * (len(turns) > 1) + str(http.route)
            self._is_first_turn = number == 1
            self._input = self._filled(turn, sources=("reply", "header"))
            self._messages.append({"role": "user", "content": as_text(self._input)})
            reply = await self._ask(service, http.route)
            answer = reply.answer(http.answer)
            self.outlines[f"reply {number}"] = reply.outline
            earlier = {"answer": answer} if number < len(turns) else {}
            headers = {"headers": held_headers(httpx.Headers(reply.headers))}
            self.beside[f"reply {number}"] = earlier | reply.beside(answer) | headers
            self._messages.append({"role": "assistant", "content": answer})
        return answer

    async def _ask(self, service: Connection, route: ServiceRoute) -> ServiceReply:
        path = self._text(route.path, lambda text: quote(text, safe="", errors="replace"))
        headers, body = self._headers(), self._filled(route.body)
        content = b"" if body is None or body is ABSENT else _encoded(body, headers)
        url, method = httpx.URL(service.origin + path), route.method
        for _ in range(_MOST_REDIRECTS):
            cookies = "; ".join(map("=".join, self._cookies.items())).encode()
            if cookies := b"; ".join(filter(None, [headers.get("cookie"), cookies])):
                sent = headers | {"cookie": cookies}
            else:
                sent = headers
            request = httpx.Request(method, url, headers=_pairs(sent), content=content)
            response, _, reply = await service.fetch(request, self._note_piece)
            self._under_way = None
            self._keep_cookies(response)
            onward = response.next_request
            if not onward or onward.url.netloc != url.netloc or onward.url.scheme != "http":
                break
            url, method, content = onward.url, onward.method, content * (onward.method == method)
        if not response.is_success:
            raise Refusal(response.status_code, response.headers.get("location") or reply.text)
        self._replies.append(reply)
        return reply

    def _headers(self) -> dict[str, bytes]:
        given = {name: self._filled(value) for name, value in self._http.headers.items()}
        own = {name: as_text(value) for name, value in given.items() if value is not ABSENT}
        # A middleware that compresses, and so may hold a stream back, does so only if it is asked.
        own = {"accept": "*/*", "accept-encoding": "gzip", **own}
        # A connection that is kept may be closed by the service just as it is used again.
        own["connection"] = "close"
        return {k: " ".join(v.split()).encode(errors="replace") for k, v in own.items()}

    def _keep_cookies(self, response: httpx.Response) -> None:
        """Also those that are `Secure`, or for the domain at which the service is deployed."""
        for line in response.headers.get_list("set-cookie"):
            name, _, value = line.partition(";")[0].strip().partition("=")
            age = re.search(r"(?i);\s*max-age=(-?\d{1,18})", line)
            date = re.search(r"(?i);\s*expires=([^;]+)", line)
            until = http2time(date[1]) if date else None
            self._cookies[name] = value
            if int(age[1]) <= 0 if age else until is not None and until < time.time():
                del self._cookies[name]

    def _filled(self, template: Any, sources: Sequence[str] = ()) -> Any:
        """A placeholder that stands alone keeps its value's type, or with none, drops its key."""
        if isinstance(template, dict):
            filled = {key: self._filled(item, sources) for key, item in template.items()}
            return {key: item for key, item in filled.items() if item is not ABSENT}
        if isinstance(template, list):
            items = (self._filled(item, sources) for item in template)
            return [item for item in items if item is not ABSENT]
        if not isinstance(template, str):
            return template
        if not sources and (whole := PLACEHOLDER.fullmatch(template)):
            return self._value(whole)
        return self._text(template, str, sources)

    def _text(self, template: str, escape: Callable[[str], str], only: Sequence[str] = ()) -> str:
        def fill(found: re.Match[str]) -> str:
            if only and found[1] not in only:
                return found[0]
            value = self._value(found)
            return "" if value is ABSENT else escape(as_text(value))

        return PLACEHOLDER.sub(fill, template)

    def _value(self, placeholder: re.Match[str]) -> Any:
        source, path = placeholder.groups()
        steps = (path[1:].lower(),) if source == "header" else parse_path(f"${path}")
        for holder in self._holders(source):
            for _, value in select(holder, steps):
                if value is not None or source == "input":
                    return value
        if source in ("reply", "header") and not self._is_first_turn:
            what = f"needs `{placeholder[0]}`, which no earlier reply has"
            raise BadReply(what, self._replies[-1].text, "Mend the service, or that placeholder.")
        return ABSENT

    def _holders(self, source: str) -> list[Any]:
        """The newest first."""
        match source:
            case "reply":
                return [value for each in self._replies[::-1] for value in each.values[::-1]]
            case "header":
                return [dict(each.headers) for each in self._replies[::-1]]
            case "messages":
                return [list(self._messages)]
            case "ui_messages":
                return [[_ui_message(*each) for each in enumerate(self._messages, 1)]]
            case "env":
                return [dict(self._variables)]
            case "conversation":
                return [self.id]
        return [self._input]


def _ui_message(number: int, message: dict[str, str]) -> dict[str, Any]:
    """As the AI SDK's `useChat` sends it since version 5."""
    parts = [{"type": "text", "text": message["content"]}]
    return {"id": f"message-{number}", "role": message["role"], "parts": parts}


def _pairs(headers: Mapping[str, bytes]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value) for name, value in headers.items()]


def _encoded(body: Any, headers: dict[str, bytes]) -> bytes:
    """It adds the content type, unless the suite has one."""
    usual = b"text/plain; charset=utf-8" if isinstance(body, str) else b"application/json"
    kind = headers.setdefault("content-type", usual)
    if b"x-www-form-urlencoded" in kind and isinstance(body, dict):
        return urlencode({k: as_text(v) for k, v in body.items()}, errors="replace").encode()
    is_text = isinstance(body, str) and b"json" not in kind
    return body.encode(errors="replace") if is_text else request_bytes(body)
