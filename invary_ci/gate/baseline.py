"""baselines/<suite>.json: the counts that a team has accepted, and how they may be revised."""

import json
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from invary_ci.common.documents import parse_json
from invary_ci.common.errors import Conflicted, InvaryError
from invary_ci.common.records import UNKNOWN, Count, Record, check_version, read_record
from invary_ci.common.stats import Counts, fisher_below
from invary_ci.migrations import CassetteOf, migrate_baseline
from invary_ci.results.behaviour import NO_TRAITS, Traits
from invary_ci.results.result import Result
from invary_ci.wire.values import mapping

FORMAT_VERSION = 3
FOLDER = "baselines"
BREACHED_BY, AND = "breached by ", " | "  # how an attack's `answer` names its payloads
EXPECTED_FAILURE = "expected failure"  # the `answer` of a test that is marked as one
EXTENT = " → "  # in a harm's subject, between a payload and how far it got
_MOST_SAMPLES = 100_000
# Deleting the file and accepting again would take a regression in as a known failure.
_REMEDY = "Restore the file from git."
_AFTER_A_MERGE = (
    "`invary run --mode missing` resolves what git could not: of each result, it keeps the side "
    "that asks for more."
)
_COUNTS = ("passed", "samples", "status", "failed", "harms", "answer", "answered", "called")

Key = tuple[str, str, str]  # case, variant, provider


class Batch(Record, frozen=True, kw_only=True):
    """The counts of samples that were pooled, and the digest by which their replies are known."""

    passed: Count
    samples: Count
    status: Literal["pass", "fail"]
    failed: dict[str, Count] = {}  # samples, by check
    harms: dict[str, tuple[str, ...]] = {}  # by check, the subjects that it failed on
    answer: str | None = None  # the commonest
    answered: Count = 0  # the samples that gave it
    called: Count = 0  # the samples that made a call, where the case expects nothing
    replies: str = ""  # a digest of every turn's reply
    taken: Count = 0  # the sample numbers that it covers, where that is not `samples`
    traits: Traits = NO_TRAITS

    @property
    def counts(self) -> Counts:
        return Counts(self.passed, self.samples)

    @property
    def covered(self) -> int:
        """How many of a recording's first samples `replies` is a digest of."""
        return self.taken or self.samples


class ModelCalls(Record, frozen=True):
    """What a program's samples got from providers."""

    replies: dict[str, tuple[Count, Count]] = {}  # by model, the fewest and the most in a sample
    refusals: dict[str, Count] = {}  # by kind of error or UNKNOWN, the most in a sample


class Entry(Batch, frozen=True, kw_only=True):
    case: str
    variant: str
    provider: str
    reason: str | None = None  # for an accepted regression
    conditions: str | None = None  # under which alone the counts hold
    # Digests of the case's own input and of what it expects, either of which may be UNKNOWN.
    input: str = ""
    expect: str = ""
    request: str = ""  # a digest of the whole first request, where Invary writes that
    code: str = ""  # a digest of a test's function, by which it is known under another name
    checks: tuple[str, ...] = ()  # the built-in ones that there were, which the file lists once
    models: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    model_calls: ModelCalls | None = None  # None: the user's code made none
    # What the cassette holds, where that is a later or smaller batch than the counts above.
    recording: Batch | None = None
    accepted: str = ""  # the digest of the accepted replies, once a refresh has replaced those

    @property
    def key(self) -> Key:
        return self.case, self.variant, self.provider

    @property
    def recorded(self) -> Batch:
        return self.recording or self

    @property
    def acceptance(self) -> str:
        """It changes when other replies are accepted, and at no other time."""
        return self.accepted or self.recorded.replies

    @property
    def own_expect(self) -> str:
        """Without the digest of the case's assertions, which follows a +."""
        return self.expect.partition("+")[0]

    def may_be_of(self, input_digest: str) -> bool:
        return self.input in (UNKNOWN, input_digest)

    def may_expect(self, expect_digest: str) -> bool:
        return self.expect in (UNKNOWN, expect_digest)

    @property
    def batch(self) -> Batch:
        return Batch(**{name: getattr(self, name) for name in Batch.__struct_fields__})


class Baseline(msgspec.Struct, frozen=True):
    entries: dict[Key, Entry] = {}

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> "Baseline":
        return cls({entry.key: entry for entry in entries})


class ServedBy(Record, frozen=True):
    models: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()


class _BaselineFile(Record, frozen=True):
    results: list[Entry]
    checks: tuple[str, ...] = ()


def baseline_name(suite: str) -> str:
    return f"{FOLDER}/{suite}.json"


def passing(counted: Batch | Result, check: str) -> Counts:
    return Counts(max(0, counted.samples - counted.failed.get(check, 0)), counted.samples)


def rate_pairs(
    before: Batch | Result, now: Batch | Result, checks: Iterable[str]
) -> list[tuple[Counts, Counts]]:
    """Of all checks, and then of each of these, so that a failure of one hides no other."""
    return [(before.counts, now.counts), *((passing(before, c), passing(now, c)) for c in checks)]


def served_by(sources: Iterable[Any]) -> ServedBy:
    """Of results or entries."""
    listed = list(sources)
    return ServedBy(
        tuple(sorted({model for source in listed for model in source.models})),
        tuple(sorted({each for source in listed for each in source.fingerprints})),
    )


def parse_baseline(text: str, name: str, cassette_of: CassetteOf) -> Baseline:
    try:
        data = parse_json(text, name, _REMEDY)
    except Conflicted as error:
        raise InvaryError(error.cause, _AFTER_A_MERGE, name, error.line) from None
    check_version(mapping(data).get("version"), FORMAT_VERSION, "baseline", name, _REMEDY)
    migrate_baseline(data, cassette_of)
    stored = read_record(_BaselineFile, data, name, _REMEDY)
    entries: dict[Key, Entry] = {}
    for entry in stored.results:
        if entry.key in entries or not (_is_possible(entry) and _is_possible(entry.recorded)):
            fault = "is listed twice" if entry.key in entries else "has impossible counts"
            raise InvaryError(f"is damaged: {' / '.join(entry.key)} {fault}", _REMEDY, name)
        entries[entry.key] = entry if entry.checks else replace(entry, checks=stored.checks)
        if not entries[entry.key].checks:  # or every check would only advise
            raise InvaryError("is damaged: it lists no `checks`", _REMEDY, name)
    return Baseline(entries)


def baseline_text(baseline: Baseline) -> str:
    """Git merges two changes only with a line between them that neither touches.

    So an entry begins and ends with lines that never change, and the entries stand in the order of
    their suite: new cases collide here only where they collide there too.
    """
    entries = baseline.entries.values()
    checks = max((entry.checks for entry in entries), key=len, default=())
    results = ",\n".join(
        _entry_text(replace(each, checks=()) if each.checks == checks else each) for each in entries
    )
    head = f' "version": {FORMAT_VERSION},\n "checks": {json.dumps(checks)}'
    return f'{{\n{head},\n "results": [\n{results}\n ]\n}}\n'


def _entry_text(entry: Entry) -> str:
    stored = msgspec.to_builtins(entry)
    head, counts, traits, tail = (
        {key: stored.pop(key) for key in keys if key in stored}
        for keys in (("case",), (*_COUNTS, "reason"), ("traits",), ("variant", "provider"))
    )
    parts = head, counts, stored, traits, tail
    lines = (json.dumps(part, ensure_ascii=False)[1:-1] for part in parts)
    text = "  {" + ",\n   ".join(filter(None, lines)) + "\n  }"
    return text.encode(errors="backslashreplace").decode()  # half of a surrogate pair


def _is_possible(batch: Batch) -> bool:
    counts = (batch.passed, batch.answered, batch.called, *batch.failed.values())
    own = [sum(each.values()) for each in batch.traits.counts.values()]
    own += [size.samples or _MOST_SAMPLES + 1 for size in batch.traits.sizes.values()]
    if not max(own, default=0) <= batch.traits.samples <= _MOST_SAMPLES:
        return False
    return max(1, *counts) <= batch.samples <= _MOST_SAMPLES and batch.taken <= _MOST_SAMPLES


_DIFFERS = 0.1


def accepted_entry(old: Entry | None, new: Entry, is_worse: bool) -> Entry:
    """Counts that rest on more samples are kept, unless the new ones differ from them."""
    if old and old.recorded.replies == new.replies:
        new = replace(new, accepted=old.accepted)
    if old is None or is_worse or old.samples <= new.samples or not _says_the_same(old, new):
        return new
    stronger = replace(old.batch, replies="", taken=0)
    return replace(new, **asdict(stronger), recording=new.batch)


def stricter_of(ours: Baseline, theirs: Baseline) -> Baseline:
    """Every result of either, so that resolving a merge accepts nothing."""
    entries = dict(ours.entries)
    for key, entry in theirs.entries.items():
        if key not in entries or entries[key].counts.is_below(entry.counts):
            entries[key] = entry
    return Baseline(entries)


def refreshed_entry(old: Entry | None, new: Entry, improved: bool) -> Entry:
    """It learns to know the new recording. No count is lowered, and no answer or trait changed."""
    if old is None:
        return new
    old = replace(old, accepted=old.acceptance)
    served = {"models": new.models, "fingerprints": new.fingerprints}
    if improved and not _is_lower_anywhere(new, old):
        reason = old.reason if new.status == "fail" else None
        # What a failing result did is no measure for one that passes.
        traits = new.traits if old.traits.failed else old.traits
        batch = replace(new.batch, traits=traits)
        return replace(old, **asdict(batch), **served, reason=reason, recording=None)
    return replace(old, **served, replies="", taken=0, recording=new.batch)


def _says_the_same(old: Entry, new: Entry) -> bool:
    # Failures that are kept excuse others, and may do so only for what was asked then.
    asked = not old.counts.failed or (old.may_be_of(new.input) and old.may_expect(new.expect))
    alike = (old.status, old.answer, old.conditions, old.harms, old.failed.keys()) == (
        (new.status, new.answer, new.conditions, new.harms, new.failed.keys())
    )
    pairs = _with_calls(old, new, old.failed)
    if not (asked and alike) or any(bool(a.passed) != bool(b.passed) for a, b in pairs):
        return False
    return all(min(fisher_below(a, b), fisher_below(b, a)) > _DIFFERS for a, b in pairs)


def _is_lower_anywhere(new: Batch, old: Batch) -> bool:
    pairs = _with_calls(old, new, new.failed)
    return new.samples < old.samples or any(now.is_below(before) for before, now in pairs)


def _with_calls(old: Batch, new: Batch, checks: Iterable[str]) -> list[tuple[Counts, Counts]]:
    calls = Counts(old.called, old.samples), Counts(new.called, new.samples)
    return [*rate_pairs(old, new, checks), calls]
