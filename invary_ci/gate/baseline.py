"""baselines/<suite>.json: sorted counts, a result a line, so that a diff reads well."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from invary_ci.base.codec import STORED_IF_SET, Misshapen, check_version, decode, encode
from invary_ci.base.documents import parse_json
from invary_ci.base.errors import InvaryError
from invary_ci.base.files import MAX_TRAFFIC_BYTES, read_text
from invary_ci.base.stats import Counts
from invary_ci.wire.values import mapping

FORMAT_VERSION = 1
FOLDER = "baselines"
_MOST_SAMPLES = 100_000
_REMEDY = "Restore the file from git, or delete it and run `invary accept`."

Key = tuple[str, str, str]  # case, variant, provider


@dataclass(frozen=True, slots=True)
class Entry:
    case: str
    variant: str
    provider: str
    passed: int
    samples: int
    status: Literal["pass", "fail"]
    failed: dict[str, int] = field(default_factory=dict, metadata=STORED_IF_SET)  # by check
    answer: str | None = field(default=None, metadata=STORED_IF_SET)  # the commonest
    answered: int = field(default=0, metadata=STORED_IF_SET)  # the samples that gave it
    replies: str = ""  # a digest, to know the same recording again
    reason: str | None = field(default=None, metadata=STORED_IF_SET)  # for an accepted regression
    conditions: str | None = field(
        default=None, metadata=STORED_IF_SET
    )  # that the counts hold under

    @property
    def key(self) -> Key:
        return self.case, self.variant, self.provider

    @property
    def counts(self) -> Counts:
        return Counts(self.passed, self.samples)


@dataclass(frozen=True, slots=True)
class ServedBy:
    models: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Baseline:
    entries: dict[Key, Entry] = field(default_factory=dict)
    providers: dict[str, ServedBy] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class _Stored:
    providers: dict[str, ServedBy]
    results: list[Entry]


def baseline_name(suite: str) -> str:
    return f"{FOLDER}/{suite}.json"


def load_baseline(root: Path, suite: str) -> Baseline | None:
    name = baseline_name(suite)
    if not (root / name).exists():
        return None
    return parse_baseline(read_text(root / name, name, MAX_TRAFFIC_BYTES), name)


def parse_baseline(text: str, name: str) -> Baseline:
    data = parse_json(text, name, _REMEDY)
    check_version(mapping(data).get("version"), FORMAT_VERSION, "baseline", name, _REMEDY)
    try:
        stored = decode(_Stored, data)
    except Misshapen as error:
        raise InvaryError(f"is damaged: {error}", _REMEDY, name) from None
    entries: dict[Key, Entry] = {}
    for entry in stored.results:
        counts = (entry.passed, entry.answered, *entry.failed.values())
        if entry.key in entries or not max(1, *counts) <= entry.samples <= _MOST_SAMPLES:
            fault = "is listed twice" if entry.key in entries else "has impossible counts"
            raise InvaryError(f"is damaged: {' / '.join(entry.key)} {fault}", _REMEDY, name)
        entries[entry.key] = entry
    return Baseline(entries, stored.providers)


def baseline_text(baseline: Baseline) -> str:
    def line(value: object) -> str:
        return json.dumps(encode(value), ensure_ascii=False)

    providers = (
        f"  {line(name)}: {line(served)}" for name, served in sorted(baseline.providers.items())
    )
    results = (f"  {line(baseline.entries[key])}" for key in sorted(baseline.entries))
    parts = (FORMAT_VERSION, ",\n".join(providers), ",\n".join(results))
    return '{{\n "version": {},\n "providers": {{\n{}\n }},\n "results": [\n{}\n ]\n}}\n'.format(
        *parts
    )
