"""One call as a file holds it: vcrpy's layout, with Invary's own facts beside the response."""

import hashlib
import json
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec

from invary_ci.calls.cassette import CallFacts, Interaction, RecordedSample, Slot
from invary_ci.calls.packing import Packed, Packer, Unpacker
from invary_ci.common.records import Count, Record
from invary_ci.gate.evidence import Origin, Source
from invary_ci.wire import aws_events
from invary_ci.wire.values import Json

_LONGEST_WHOLE = 2000  # bytes of a request
_SORTED = msgspec.json.Encoder(order="sorted")


class _Facts(CallFacts, frozen=True, kw_only=True):
    variant: str
    sample: Count
    turn: Count = 0
    run: Count
    source: Source = "screen"
    share: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    recorded_at: str
    latency_ms: Count
    edited: Literal["", "accepted"] = ""
    of_sample: RecordedSample | None = None  # beside its first call
    base64: bytes | None = None  # the reply's exact bytes, where they are not UTF-8
    events: tuple[str, ...] = ()  # what a replay reads, where the body is AWS's binary stream
    request: Packed | None = None  # in place of a body that is large, or not UTF-8
    digest: str = ""  # of all else that is stored of the call


# A field of `Interaction` is stored once `_Facts` has one of its name.
_SHARED = [name for name in _Facts.__struct_fields__ if name in Interaction.__struct_fields__]
_shared_of = attrgetter(*_SHARED)


class _Request(Record, frozen=True):
    method: str
    uri: str
    body: str | None


class _Status(Record, frozen=True):
    code: int


class _Body(Record, frozen=True):
    string: str


class _Headers(Record, frozen=True, rename={"content_type": "content-type"}):
    content_type: Annotated[list[str], msgspec.Meta(min_length=1)]


class _Response(Record, frozen=True):
    invary: _Facts
    status: _Status
    headers: _Headers
    body: _Body


class StoredCall(Record, frozen=True):
    request: _Request
    response: _Response


def stored_call(call: Interaction, packer: Packer, of_sample: RecordedSample | None = None) -> Json:
    slot, request, answered = call.slot, call.request, call.body.decode(errors="replace")
    asked = stored_request(request, packer)
    is_exact = answered.encode() == call.body
    is_framed = aws_events.is_held_as_text(call.content_type, call.body)
    facts = _Facts(
        variant=slot.variant,
        sample=slot.sample,
        turn=slot.turn,
        **msgspec.structs.asdict(call.origin),
        **{name: getattr(call, name) for name in _SHARED},
        of_sample=of_sample,
        base64=None if is_exact else call.body,
        events=tuple(answered.split("\n\n")[:-1]) if is_framed else (),
        request=asked if isinstance(asked, Packed) else None,
    )
    if is_framed:
        answered = aws_events.as_sent(call.content_type, call.body).decode(errors="replace")
    stored: Json = {
        "request": {
            "method": call.method,
            "uri": call.url,
            "body": asked if asked and isinstance(asked, str) else None,
            "headers": {"content-type": ["application/json"]} if request else {},
        },
        "response": {
            "invary": msgspec.to_builtins(facts, str_keys=True),
            "status": {"code": call.status, "message": "OK" if call.status < 300 else ""},
            # The one header that is kept: the others can name the account, or hold a cookie.
            "headers": {"content-type": [call.content_type]},
            "body": {"string": answered},
        },
    }
    stored["response"]["invary"]["digest"] = _call_digest(stored)
    return stored


def stored_request(request: bytes, packer: Packer) -> str | Packed:
    if len(request) <= _LONGEST_WHOLE:
        text = request.decode(errors="replace")
        if text.encode() == request:
            return text
    return packer.pack(request)


def read_call(call: StoredCall, parsed: Json | None, unpacker: Unpacker) -> Interaction | None:
    """`parsed` is the JSON that it was read from, if that has a digest to hold it to. None where
    the request refers to one that is gone.
    """
    request, response, facts = call.request, call.response, call.response.invary
    unpacked = unpacker.unpack(facts.request) if facts.request else None
    if facts.request and not unpacked:
        return None
    shared = dict(zip(_SHARED, _shared_of(facts), strict=True))
    if parsed and (facts.digest != _call_digest(parsed) or (unpacked and unpacked.is_edited)):
        shared["edited"] = "unaccepted"
    body = "\n\n".join((*facts.events, "")) or response.body.string
    return Interaction(
        Slot(facts.variant, facts.sample, facts.turn),
        url=request.uri,
        sent=unpacked.pieces if unpacked else (request.body or "").encode(errors="replace"),
        status=response.status.code,
        content_type=response.headers.content_type[0],
        body=facts.base64 or body.encode(errors="replace"),
        origin=Origin(facts.source, facts.run, facts.share),
        method=request.method,
        **shared,
    )


def content_digest(value: Any) -> str:
    """Of JSON's values, and not of their spelling or the order of their keys."""
    try:
        data = _SORTED.encode(value)
    except UnicodeEncodeError:  # half of a surrogate pair
        data = json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:12]


def _call_digest(call: Json) -> str:
    """Python spells the one fraction, since a library may come to spell it in another way."""
    facts = call["response"]["invary"]
    facts = facts | {"digest": "", "share": repr(facts.get("share"))}
    return content_digest([call["request"], call["response"] | {"invary": facts}])


def encoded(data: Any) -> bytes:
    return json.dumps(data, ensure_ascii=False).encode(errors="backslashreplace")
