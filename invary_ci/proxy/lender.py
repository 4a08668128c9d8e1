"""The cassettes that a program's own recorder has open, as preload/recorders.py tells of them."""

import base64
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
from msgspec import Struct

from invary_ci.calls.captures.http import HttpCall, HttpMessage, decompressed, read_each
from invary_ci.calls.captures.recorders import read_interaction
from invary_ci.calls.cassette import time_stamp
from invary_ci.calls.compression import INSTALL_CODECS, Damaged, MissingCodec, TooLarge, Undecodable
from invary_ci.common.errors import InvaryError, NotJudged
from invary_ci.common.files import MAX_TRAFFIC_BYTES
from invary_ci.common.redaction import MARK
from invary_ci.common.secret_rules import is_secret_name
from invary_ci.common.text import clip
from invary_ci.proxy.bodies import document_of
from invary_ci.proxy.destinations import Address
from invary_ci.proxy.matching import pairs
from invary_ci.proxy.messages import HttpRequest, HttpResponse, end_to_end
from invary_ci.wire.formats import format_at

NOTES = "/invary/"  # the paths at which the files in preload/ tell us something
_FILTERED = "[FILTERED]"  # by cassetter


class Opened(Struct):
    id: str
    path: str
    recorder: str
    calls: list[Any]
    error: str  # why the recorder could not read it
    matches_body: bool
    matches_query: bool
    repeats: bool


class Loan(Struct, eq=False):
    """One call of such a cassette."""

    cassette: Opened
    call: HttpCall
    address: Address | None  # None: its URL names no host
    stated_time: str = ""
    is_played: bool = False

    @property
    def recorded_at(self) -> str:
        with suppress(ValueError):
            return time_stamp(datetime.fromisoformat(self.stated_time).astimezone(UTC))
        with suppress(KeyError, ValueError, OverflowError):
            date = dict(self.call.response.headers)["date"]
            return time_stamp(parsedate_to_datetime(date).astimezone(UTC))
        with suppress(OSError):
            modified = Path(self.cassette.path).stat().st_mtime
            return time_stamp(datetime.fromtimestamp(modified, UTC))
        return time_stamp()

    def body_of(self, message: HttpMessage, is_text: bool) -> bytes:
        """Raises NotJudged. Text may be compressed with no header that says so."""
        try:
            is_packed = is_text or message.encoding
            return decompressed(message, MAX_TRAFFIC_BYTES) if is_packed else message.body
        except (Undecodable, Damaged, TooLarge) as error:
            cause = f"a body in {Path(self.cassette.path).name} cannot be decompressed"
            is_codec = isinstance(error, MissingCodec)
            raise NotJudged(cause, INSTALL_CODECS if is_codec else "Restore the file.") from None

    def is_at(self, address: Address) -> bool:
        return bool(self.address and self.address.is_at(address))

    def is_for(self, url: str) -> bool:
        """At another host. A recorder takes secrets out of a query, or replaces them."""
        own, asked = urlsplit(self.call.url), urlsplit(url)
        if not self.is_at(Address.of(url)) or unquote(own.path or "/") != unquote(asked.path):
            return False
        had, has = (parse_qsl(unquote(each.query)) for each in (own, asked))
        secret = {name for name, value in had + has if _is_secret(name, value)}
        had, has = (sorted(pair for pair in each if pair[0] not in secret) for each in (had, has))
        return had == has or not self.cassette.matches_query


class Lender:
    def __init__(self) -> None:
        self.files: dict[str, Opened] = {}  # all that were opened and are there, by path
        self._open: dict[str, list[Loan]] = {}
        self._sent: dict[str, list[Any]] = {}  # while each was open

    def noted(self, request: HttpRequest) -> HttpResponse:
        note, answer = json.loads(request.body), list[Any]()
        match request.path.removeprefix(NOTES):
            case "open":
                opened = msgspec.convert(note, Opened)
                loans = self._open[opened.id] = list(_loans_in(opened))
                self._sent[opened.id] = []
                self.files |= {opened.path: opened} if loans or opened.error else {}
                # A client calls loopback directly, unless it is told otherwise.
                addresses = filter(None, (each.address for each in loans))
                answer = sorted({each.port for each in addresses if each.is_loopback})
            case "close":
                self._open.pop(note["id"], None)
                self._sent.pop(note["id"], None)
            case "calls":
                answer = self._sent.get(note["id"], [])
        return HttpResponse.of(200, answer)

    def saw(self, request: HttpRequest, url: str) -> None:
        for sent in self._sent.values():
            headers = {name: [value] for name, value in request.headers.items()}
            sent.append([request.method, url, headers, base64.b64encode(request.body).decode()])

    def holds(self, address: Address) -> bool:
        return any(each.is_at(address) for own in self._open.values() for each in own)

    def lend(
        self, method: str, fits: Callable[[Loan], bool], is_same: Callable[[Loan], bool]
    ) -> Loan | None:
        """The first with the same request, or else the next, as a recorder would play them. The
        innermost cassette comes first.
        """
        loans = (each for own in reversed(self._open.values()) for each in own)
        fitting = [each for each in loans if each.call.method == method and fits(each)]
        left = [each for each in fitting if not each.is_played]
        again = [each for each in reversed(fitting) if each.is_played and each.cassette.repeats]
        found = next(filter(is_same, left + again), next(iter(left + again), None))
        if found:
            found.is_played = True
        return found

    def response_to(self, request: HttpRequest, url: str) -> HttpResponse | None:
        """Raises NotJudged. What the recorder itself would have answered."""

        def is_same(loan: Loan) -> bool:
            return is_same_body(document_of(loan.call.request.body), document_of(request.body))

        def fits(loan: Loan) -> bool:
            return loan.is_for(url) and (not loan.cassette.matches_body or is_same(loan))

        if (loan := self.lend(request.method, fits, is_same)) is None:
            return None
        response = loan.call.response
        headers = end_to_end({k: v for k, v in response.headers if v.isascii() and v.isprintable()})
        headers.pop("content-encoding", None)
        return HttpResponse(loan.call.status, loan.body_of(response, False), headers)

    def answer_host(self, request: HttpRequest, address: Address) -> HttpResponse:
        """Raises NotJudged. A host that the suite does not list stays with these cassettes."""
        url = address.origin + request.target
        called = f"{request.method} {clip(address.origin + request.path, 200)}"
        if format_at(request.path):  # its replies would get no check
            cause = f"{called} asks a model, and no provider is at that host"
            raise NotJudged(cause, "Add the provider to invary.yaml, or the URL to `intercept`.")
        self.saw(request, url)
        if response := self.response_to(request, url):
            return response
        remedy = (
            "Record that cassette again without Invary. Or let Invary record the host: add "
            f"`hosts: {{{address.host}: record}}` to `app`, and run with `--mode missing`."
        )
        raise NotJudged(f"your recorder's cassette has no answer to this {called}", remedy)


def is_same_body(theirs: Any, ours: Any) -> bool:
    """But for the order of keys, and for secrets."""
    return all(
        each.old in (each.new, _FILTERED) or (each.is_of_texts and MARK.fullmatch(str(each.new)))
        for each in pairs(theirs, ours, "host")
    )


def _loans_in(opened: Opened) -> Iterator[Loan]:
    try:
        calls = list(read_each(opened.calls, read_interaction, ""))
    except InvaryError as error:
        opened.error, calls = error.cause, []
    for call, told in zip(calls, opened.calls, strict=False):
        address = None
        with suppress(KeyError, ValueError):
            address = Address.of(call.url)
        yield Loan(opened, call, address, str(told.get("recorded_at", "")))


def _is_secret(name: str, value: str) -> bool:
    is_hidden = value == _FILTERED or bool(MARK.fullmatch(value))
    return is_hidden or is_secret_name(name) or name.lower() in ("key", "appid", "sig", "apikey")
