"""A request that has come to a server of ours, and the response that it gets."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

if TYPE_CHECKING:
    from tornado.iostream import IOStream

_OF_ONE_HOP = {
    *("host", "connection", "keep-alive", "content-length", "transfer-encoding", "te", "expect"),
    *("upgrade", "accept-encoding", "proxy-authorization", "proxy-connection"),
}


class HttpRequest(Struct, frozen=True):
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    hung_up: Callable[[], Awaitable[Any]]  # ends when the caller gives up
    query: str = ""
    origin: str = ""  # whom it is for, if it was sent to us as a proxy; of CONNECT, host and port
    is_in_tunnel: bool = False
    caller_port: int = 0
    # Sends the first events of a stream, of that content type. The response's body is the rest.
    send_events: Callable[[bytes, str], None] = lambda events, content_type: None
    # Sends the response at once, which the handler then returns too.
    send_early: Callable[["HttpResponse"], None] = lambda response: None
    has_left: Callable[[], bool] = lambda: False  # the caller, though we may not have read that yet

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path


class HttpResponse(Struct, frozen=True):
    status: int  # 0: hang up with no reply
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=lambda: {"content-type": "application/json"})
    is_cut: bool = False  # hang up after the body, as if more were to come
    take_over: Callable[["IOStream"], Awaitable[None]] | None = None  # gets the bare connection

    @classmethod
    def of(cls, status: int, value: Any) -> "HttpResponse":
        text = json.dumps(value, ensure_ascii=False)
        return cls(status, text.encode("utf-8", "backslashreplace"))


def end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _OF_ONE_HOP}
