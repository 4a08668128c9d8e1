"""How a call is sent, what it receives, and a stream relayed as it arrives."""

from collections.abc import Callable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction, time_stamp
from invary_ci.common.errors import ProblemKind
from invary_ci.common.redaction import Redactor
from invary_ci.project.providers import Provider
from invary_ci.wire.reply import Reply
from invary_ci.wire.response import has_begun

_LOOK_BACK = 4096  # bytes, in which a secret's first characters may lie in many events
_STORED_HEADERS = (
    *("location", "link", "etag", "content-range", "operation-location"),
    *("x-goog-upload-url", "x-goog-upload-status"),
)


class Forwarded(Struct, frozen=True):
    provider: Provider  # with the call's format
    method: str
    url: str
    headers: Mapping[str, str]  # the provider's own win, but for the content's type
    is_chat: bool = True
    handled: tuple[ProblemKind, ...] = ()  # errors that go to the program, and end no run
    relay: Callable[[bytes, str], None] | None = None  # events, and their content type


class Received(Struct, frozen=True):
    reply: Reply
    status: int = 0
    content_type: str = ""
    body: bytes = b""
    latency_ms: int = 0
    attempts: int = 0
    headers: dict[str, str] = {}  # all that came, and once it is read, those to be stored

    def answering(self, asked: Interaction) -> Interaction:
        return replace(
            asked,
            status=self.status,
            content_type=self.content_type,
            body=self.body,
            reply_headers=self.headers,
            recorded_at=time_stamp(),
            latency_ms=self.latency_ms,
        )


def stored_headers(headers: Mapping[str, str], redact: Callable[[str], str]) -> dict[str, str]:
    """The few of a reply that a program acts on. The others may name the account."""
    return {name: redact(headers[name]) for name in _STORED_HEADERS if name in headers}


class Relay:
    """Passes whole events on. From where a secret may begin, the rest waits to be redacted.

    Up to five of its characters may have passed by then. A stream that breaks once an event has
    passed cannot be retried, and so its sample is inconclusive.
    """

    def __init__(self, send: Callable[[bytes, str], None], secrets: Redactor) -> None:
        self._send, self._beginnings = send, secrets.beginnings()
        self._is_held = False
        self.sent = 0

    def arrived(self, body: bytearray, new: int, content_type: str) -> None:
        """With all of the body so far. Only what is `new`, from that offset, is searched."""
        is_json = body.startswith(b"{")
        gaps = (b"\n",) if is_json else (b"\n\n", b"\r\n\r\n")
        found = ((body.rfind(gap, max(self.sent, new - len(gap))), gap) for gap in gaps)
        end = max((at + len(gap) for at, gap in found if at >= 0), default=0)
        if self._is_held or not end:
            return
        if not (self.sent or has_begun(bytes(body[: body.find(b"\n") + 1 if is_json else end]))):
            return  # an error in the first event can still be retried
        start = body.rfind(b"\n", 0, max(0, self.sent - _LOOK_BACK)) + 1
        recent = bytes(body[start:end])
        self._is_held = self._beginnings.redact_body(recent) != recent
        if not self._is_held:
            self._send(bytes(body[self.sent : end]), content_type)
            self.sent = end
