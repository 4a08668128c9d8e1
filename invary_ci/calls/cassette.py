"""The cassette file: vcrpy's JSON layout, with Invary's own facts beside each response."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from invary_ci.common.documents import parse_json
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import MAX_TRAFFIC_BYTES, MEGABYTE, read_text, write_text
from invary_ci.common.names import file_stem
from invary_ci.common.records import Count, Record, check_version, read_record
from invary_ci.gate.evidence import Origin, Source
from invary_ci.migrations import migrate_cassette
from invary_ci.wire.values import dig

FORMAT_VERSION = 2
_REMEDY = "Restore the file from git, or record it again with --mode record."
_NO_ORIGIN = Origin()

# Who was called: the model, another API of its provider such as embeddings, or another host.
Target = Literal["chat", "provider", "host"]


class Slot(Struct, frozen=True):
    """A call's place in its case."""

    variant: str
    sample: int
    turn: int = 0  # where one sample takes several calls


class Interaction(Struct, frozen=True):
    slot: Slot
    url: str
    request: bytes
    status: int
    content_type: str
    body: bytes
    recorded_at: str
    latency_ms: int
    origin: Origin = _NO_ORIGIN
    # An agent's ids and times that the reply repeats, by their names in the stored request.
    renamed: dict[str, str] = {}
    method: str = "POST"
    headers: str = ""  # a digest of those that the user set
    target: Target = "chat"
    features: str = ""  # the program's headers that change what the provider does
    # What each name in the stored request stood for: a time itself, or an id's digest.
    values: dict[str, str] = {}
    written: tuple[str, ...] = ()  # the names of the times that also stood in the user's files
    # Of another host's reply, the few that a program acts on, such as `location`.
    reply_headers: dict[str, str] = {}
    named_model: str = ""  # by an application, whose request has the provider's model in its place

    @classmethod
    def unanswered(cls, slot: Slot, url: str, request: bytes) -> "Interaction":
        return cls(slot, url, request, 0, "", b"", "", 0)


class FormerRequest(Record, frozen=True):
    accepted_as: str  # the digest by which the baseline knows it
    body: str


class Cassette(Struct, frozen=True):
    interactions: Sequence[Interaction] = ()
    former_requests: Mapping[str, FormerRequest] = {}  # by variant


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
    recorded_at: str
    latency_ms: Count
    # The exact bytes, where they are not UTF-8.
    base64: bytes | None = None
    request_base64: bytes | None = None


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


class _File(Record, frozen=True):
    interactions: list[_Pair]
    metadata: _Metadata


def time_stamp(moment: datetime | None = None) -> str:
    """For `recorded_at`. Default: now."""
    return (moment or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ")


def cassette_name(suite: str, provider: str, case: str) -> str:
    return f"{file_stem(suite)}/{file_stem(provider)}/{file_stem(case)}.json"


def read_cassette(path: Path, name: str) -> Cassette:
    return parse_cassette(read_text(path, name, MAX_TRAFFIC_BYTES), name)


def parse_cassette(text: str, name: str) -> Cassette:
    data = parse_json(text, name, _REMEDY)
    check_version(dig(data, "metadata", "invary"), FORMAT_VERSION, "cassette", name, _REMEDY)
    migrate_cassette(data)
    stored = read_record(_File, data, name, _REMEDY)
    return Cassette(list(map(_interaction, stored.interactions)), stored.metadata.former_requests)


def write_cassette(
    path: Path,
    interactions: Sequence[Interaction],
    former_requests: Mapping[str, FormerRequest] | None = None,
) -> None:
    metadata: dict[str, Any] = {"invary": FORMAT_VERSION}
    if former_requests:
        metadata["former_requests"] = msgspec.to_builtins(dict(former_requests))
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
        headers=interaction.headers,
        renamed=interaction.renamed,
        target=interaction.target,
        features=interaction.features,
        values=interaction.values,
        written=interaction.written,
        reply_headers=interaction.reply_headers,
        named_model=interaction.named_model,
        recorded_at=interaction.recorded_at,
        latency_ms=interaction.latency_ms,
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
        recorded_at=facts.recorded_at,
        latency_ms=facts.latency_ms,
        origin=Origin(facts.source, facts.run, facts.share),
        renamed=facts.renamed,
        target=facts.target,
        features=facts.features,
        values=facts.values,
        written=facts.written,
        reply_headers=facts.reply_headers,
        named_model=facts.named_model,
        method=request.method,
        headers=facts.headers,
    )


def retained(
    old: Cassette,
    fresh: Mapping[Slot, Interaction],
    used: Mapping[int, Interaction],
    current: Collection[str] | None,
) -> Cassette:
    """`used` are the replayed calls, by identity. `current` are the variants whose other calls are
    still of use; None after a run that was cut short, which cannot tell and so drops nothing.
    """
    kept, requests = list(old.interactions), dict(old.former_requests)
    if current is not None:
        # A variant recorded again in a place that it had filled has a new request.
        changed = {each.slot.variant for each in _own(kept) if each.slot in fresh}
        unchanged = set(current) - changed
        kept = [each for each in kept if id(each) in used or each.slot.variant in unchanged]
        requests = {name: each for name, each in requests.items() if name in unchanged}
    # A renamed variant, or a parallel call, may still replay what stands in a refilled slot.
    replaced = {id(each) for each in _own(kept) if each.slot in fresh} - used.keys()
    return Cassette([*(e for e in kept if id(e) not in replaced), *fresh.values()], requests)


def in_order(interactions: Iterable[Interaction], variants: Iterable[str]) -> list[Interaction]:
    order = {variant: at for at, variant in enumerate(variants)}

    def place(each: Interaction) -> tuple[int, bool, int, int]:
        slot = each.slot
        return order.get(slot.variant, -1), each.origin.source == "former", slot.sample, slot.turn

    return sorted(interactions, key=place)


def shrunk_variants(
    old: Sequence[Interaction], new: Sequence[Interaction]
) -> dict[str, tuple[int, int]]:
    """Each with its samples before and now."""
    before, now = _samples_by_variant(old), _samples_by_variant(new)
    return {name: (before[name], n) for name, n in now.items() if before.get(name, 0) > n}


def _own(interactions: Iterable[Interaction]) -> list[Interaction]:
    return [each for each in interactions if each.origin.source != "former"]


def _samples_by_variant(interactions: Iterable[Interaction]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for variant, _ in {(each.slot.variant, each.slot.sample) for each in _own(interactions)}:
        counts[variant] = counts.get(variant, 0) + 1
    return counts
