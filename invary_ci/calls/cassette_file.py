"""The cassette file: its calls, and a digest that tells whether they are as they were recorded."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from invary_ci.calls.cassette import Cassette, FormerRequest, State
from invary_ci.calls.packing import Packed, Packer, Unpacker
from invary_ci.calls.stored_call import (
    StoredCall,
    content_digest,
    encoded,
    read_call,
    stored_call,
    stored_request,
)
from invary_ci.common.documents import check_json_limits, parse_json
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import MAX_TRAFFIC_BYTES, MEGABYTE, read_text, write_text
from invary_ci.common.records import UNKNOWN, Count, Record, check_version, read_record
from invary_ci.migrations import migrate_cassette
from invary_ci.wire.values import Json, dig

FORMAT_VERSION = 3
MOST_WRITTEN_BYTES = 95 * MEGABYTE  # GitHub refuses a file of 100
_MOST_UNPACKED_BYTES = 4 * MAX_TRAFFIC_BYTES
_REMEDY = "Restore the file from git, or record it again with --mode record."


class _Former(Record, frozen=True):
    accepted_as: str
    body: str | Packed


class _Metadata(Record, frozen=True):
    digest: str  # of the calls' digests
    calls: Count = 0
    former_requests: dict[str, _Former] = {}  # the baseline has their digests


class _File(Record, frozen=True):
    interactions: list[StoredCall]
    metadata: _Metadata


def read_cassette(path: str | Path, name: str) -> Cassette:
    return parse_cassette(read_text(path, name, MAX_TRAFFIC_BYTES), name)


def parse_cassette(text: str, name: str) -> Cassette:
    data = _parsed(text, name)
    stored, unpacker = _stored(data, name), Unpacker()
    metadata, has_digest = stored.metadata, stored.metadata.digest != UNKNOWN
    calls, samples = [], {}
    for each, parsed in zip(stored.interactions, data["interactions"], strict=True):
        if call := read_call(each, parsed if has_digest else None, unpacker):
            calls.append(call)
            if (of_sample := each.response.invary.of_sample) is not None:
                samples[call.slot.sample_key] = of_sample
    # With some calls taken out, the rest are no fair sample.
    if is_thinned := len(calls) < metadata.calls:
        calls = [replace(call, edited="unaccepted") for call in calls]
    is_edited = has_digest and (
        is_thinned
        or metadata.digest != _digest(data["interactions"])
        or any(call.edited == "unaccepted" for call in calls)
    )
    former_requests = {
        variant: FormerRequest(former.accepted_as, _body(former, unpacker))
        for variant, former in metadata.former_requests.items()
    }
    state: State = "edited" if is_edited else "recorded" if has_digest else "unknown"
    return Cassette(calls, former_requests, samples, state)


def write_cassette(path: Path, cassette: Cassette) -> None:
    packer, samples = Packer(), dict(cassette.samples)
    calls = []
    for call in cassette.interactions:
        of_sample = None if call.is_former else samples.pop(call.slot.sample_key, None)
        calls.append(stored_call(call, packer, of_sample))
    former_requests = {
        variant: _Former(old.accepted_as, stored_request(old.body.encode(errors="replace"), packer))
        for variant, old in cassette.former_requests.items()
    }
    own = msgspec.to_builtins(_Metadata(_digest(calls), len(calls), former_requests))
    data = {"version": 1, "interactions": calls, "metadata": {"invary": FORMAT_VERSION, **own}}
    # Indenting by `json` itself takes several times as long.
    text = msgspec.json.format(encoded(data), indent=1)
    if len(text) > MOST_WRITTEN_BYTES:
        cause = f"would be larger than {MOST_WRITTEN_BYTES // MEGABYTE} MB, which GitHub may refuse"
        raise InvaryError(cause, "Take fewer samples, or split the case.", str(path))
    write_text(path, text.decode() + "\n")


def unpack_requests(data: Any, name: str) -> None:
    """For those who read a cassette as vcrpy does: each request of its JSON gets its whole body."""
    if dig(data, "metadata", "calls") is None or dig(data, "metadata", "invary") is None:
        return
    stored, unpacker, bytes_left = _stored(data, name), Unpacker(), _MOST_UNPACKED_BYTES
    for each, parsed in zip(stored.interactions, data["interactions"], strict=True):
        if packed := each.response.invary.request:
            if not (unpacked := unpacker.unpack(packed)):
                raise InvaryError("is damaged: a request repeats one that is gone", _REMEDY, name)
            body = b"".join(unpacked.pieces)
            if (bytes_left := bytes_left - len(body)) < 0:
                cause = f"holds more than {_MOST_UNPACKED_BYTES // MEGABYTE} MB of requests"
                raise InvaryError(cause, "Take fewer samples, or split the case.", name)
            parsed["request"]["body"] = body if packed.latin_1 else body.decode()
            del parsed["response"]["invary"]["request"]
    for variant, former in stored.metadata.former_requests.items():
        data["metadata"]["former_requests"][variant]["body"] = _body(former, unpacker)


def _parsed(text: str, name: str) -> Any:
    """msgspec is the quicker, but takes no half of a surrogate pair and names no line."""
    check_json_limits(text, name)
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    return parse_json(text, name, _REMEDY)


def _stored(data: Any, name: str) -> _File:
    check_version(dig(data, "metadata", "invary"), FORMAT_VERSION, "cassette", name, _REMEDY)
    migrate_cassette(data)
    return read_record(_File, data, name, _REMEDY)


def _body(former: _Former, unpacker: Unpacker) -> str:
    if isinstance(former.body, str):
        return former.body
    unpacked = unpacker.unpack(former.body)
    return b"".join(unpacked.pieces).decode(errors="replace") if unpacked else ""


def _digest(calls: list[Json]) -> str:
    return content_digest([call["response"]["invary"].get("digest") for call in calls])
