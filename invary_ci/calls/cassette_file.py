"""The cassette file: vcrpy's JSON layout, with Invary's own facts beside each response."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec

from invary_ci.calls.cassette import (
    Cassette,
    FormerRequest,
    Interaction,
    RecordedSample,
    Slot,
    Target,
)
from invary_ci.common.documents import parse_json
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import MAX_TRAFFIC_BYTES, MEGABYTE, read_text, write_text
from invary_ci.common.records import Count, Record, check_version, read_record
from invary_ci.gate.evidence import Origin, Source
from invary_ci.migrations import migrate_cassette
from invary_ci.wire.values import dig

FORMAT_VERSION = 3
_REMEDY = "Restore the file from git, or record it again with --mode record."


_Number = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}$")]


class _Facts(Record, frozen=True, kw_only=True):
    variant: str
    sample: Count
    turn: Count = 0
    run: Count
    source: Source = "screen"
    share: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    headers: str = ""
    renamed: dict[str, str] = {}
    target: Target = "chat"
    features: str = ""
    values: dict[str, str] = {}
    written: tuple[str, ...] = ()
    reply_headers: dict[str, str] = {}
    named_model: str = ""
    provider: str = ""
    recorded_at: str
    latency_ms: Count
    # The exact bytes, where they are not UTF-8.
    base64: bytes | None = None
    request_base64: bytes | None = None


# A field of `Interaction` is stored once `_Facts` has one of its name.
_SHARED = [name for name in _Facts.__struct_fields__ if name in Interaction.__struct_fields__]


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


class _Pair(Record, frozen=True):
    request: _Request
    response: _Response


class _Metadata(Record, frozen=True):
    former_requests: dict[str, FormerRequest] = {}
    samples: dict[str, dict[_Number, RecordedSample]] = {}  # by variant


class _File(Record, frozen=True):
    interactions: list[_Pair]
    metadata: _Metadata


def read_cassette(path: Path, name: str) -> Cassette:
    return parse_cassette(read_text(path, name, MAX_TRAFFIC_BYTES), name)


def parse_cassette(text: str, name: str) -> Cassette:
    data = parse_json(text, name, _REMEDY)
    check_version(dig(data, "metadata", "invary"), FORMAT_VERSION, "cassette", name, _REMEDY)
    migrate_cassette(data)
    stored = read_record(_File, data, name, _REMEDY)
    metadata = stored.metadata
    samples = {
        (variant, int(number)): sample
        for variant, own in metadata.samples.items()
        for number, sample in own.items()
    }
    return Cassette(list(map(_interaction, stored.interactions)), metadata.former_requests, samples)


def write_cassette(path: Path, cassette: Cassette) -> None:
    samples: dict[str, dict[str, RecordedSample]] = {}
    for (variant, number), sample in sorted(cassette.samples.items()):
        samples.setdefault(variant, {})[str(number)] = sample
    own = _Metadata(dict(cassette.former_requests), samples)
    metadata = {"invary": FORMAT_VERSION, **msgspec.to_builtins(own)}
    interactions = cassette.interactions
    data = {"version": 1, "interactions": list(map(_stored, interactions)), "metadata": metadata}
    # Indenting by `json` itself takes several times as long.
    text = msgspec.json.format(_encoded(data), indent=1)
    if len(text) >= MAX_TRAFFIC_BYTES:
        cause = f"would be larger than the {MAX_TRAFFIC_BYTES // MEGABYTE} MB that can be replayed"
        raise InvaryError(cause, "Take fewer samples, or split the case.", str(path))
    write_text(path, text.decode() + "\n")


def stored_size(interaction: Interaction) -> int:
    """At most; it allows for the indentation and for facts that are added later."""
    return len(_encoded(_stored(interaction))) + 1000


def _encoded(data: Any) -> bytes:
    return json.dumps(data, ensure_ascii=False).encode(errors="backslashreplace")


def _stored(interaction: Interaction) -> dict[str, Any]:
    slot, request, body = interaction.slot, interaction.request, interaction.body
    asked, answered = request.decode(errors="replace"), body.decode(errors="replace")
    facts = _Facts(
        variant=slot.variant,
        sample=slot.sample,
        turn=slot.turn,
        **msgspec.structs.asdict(interaction.origin),
        **{name: getattr(interaction, name) for name in _SHARED},
        base64=None if answered.encode() == body else body,
        request_base64=None if asked.encode() == request else request,
    )
    status = interaction.status
    return {
        "request": {
            "method": interaction.method,
            "uri": interaction.url,
            "body": asked or None,
            "headers": {"content-type": ["application/json"]} if request else {},
        },
        "response": {
            "invary": msgspec.to_builtins(facts),
            "status": {"code": status, "message": "OK" if status < 300 else ""},
            # The one header that is kept: the others can name the account, or hold a cookie.
            "headers": {"content-type": [interaction.content_type]},
            "body": {"string": answered},
        },
    }


def _interaction(pair: _Pair) -> Interaction:
    request, response, facts = pair.request, pair.response, pair.response.invary
    return Interaction(
        Slot(facts.variant, facts.sample, facts.turn),
        url=request.uri,
        request=facts.request_base64 or (request.body or "").encode(errors="replace"),
        status=response.status.code,
        content_type=response.headers.content_type[0],
        body=facts.base64 or response.body.string.encode(errors="replace"),
        origin=Origin(facts.source, facts.run, facts.share),
        method=request.method,
        **{name: getattr(facts, name) for name in _SHARED},
    )
