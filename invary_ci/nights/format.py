"""The files of a history. A run only adds files, named by their content, so git merges any two.

`nights/` has a file for each run, with its rows as columns. `series/` says which result each row
is of, since names on every night would take most of the room.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from itertools import compress, repeat
from operator import attrgetter, gt
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Struct

from invary_ci.common.errors import InvaryError
from invary_ci.common.records import Count, Record, check_version, digest
from invary_ci.common.redaction import REDACTED
from invary_ci.common.stats import Counts
from invary_ci.common.text import clip
from invary_ci.migrations import night_costs, restore_night
from invary_ci.results.behaviour import Shift
from invary_ci.results.details import Fall, Swap
from invary_ci.results.result import ResultKey, Usage, grouped


class Series(Struct, frozen=True, array_like=True, cache_hash=True):
    """A result's nights are counted together while its request and its level stay the same."""

    suite: str
    case: str
    variant: str
    provider: str
    request: str  # a digest of what is asked, and of what is expected
    level: str  # a digest of what was accepted
    checks: str = ""  # a digest of the project's settings for them, if it has any
    pass_rate: float = 1.0

    @property
    def key(self) -> ResultKey:
        return self.suite, self.case, self.variant, self.provider

    def is_met_by(self, other: "Series") -> bool:
        """Whether to pass there is to pass here: it asks the same, at a rate that is no lower."""
        is_alike = (self.request, self.checks) == (other.request, other.checks)
        return is_alike and self.pass_rate <= other.pass_rate


class Rare(Record, frozen=True, gc=False):
    """What most rows lack."""

    screening: Counts | None = None  # where those are not all the samples
    failed: dict[str, Count] = {}  # samples, by check
    silent: Count = 0  # samples with no call, where the case expects nothing
    is_cut_short: bool = False
    fall: Fall | None = None
    recovered: bool = False  # the run knew of a fall, and its samples ended it
    strays: dict[str, Count] = {}  # by key, the samples that broke a habit which others kept
    reason: str = ""  # why its failure was accepted, on the first night that went by that


USUAL = Rare()


class Row(Struct, frozen=True, gc=False):
    """One result on one night."""

    night: str
    series: Series
    passed: int
    samples: int
    latency_ms: int  # of a mean reply
    input_tokens: int  # of a mean sample
    output_tokens: int
    rare: Rare = USUAL
    cost: float | None = None  # of a million mean samples


class ProviderUse(Record, frozen=True):
    """By one provider, in one run."""

    usage: Usage
    models: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()


class ProbeReading(Record, frozen=True, array_like=True):
    """What the reply to one probe showed."""

    prompt_tokens: Count = 0
    answer: str = ""  # a digest
    logprobs: dict[str, float] = {}  # of the likeliest first tokens, by their digests


Round = tuple[ProbeReading, ...]  # one for each probe


class Watched(Record, frozen=True):
    """One provider's probes on one night."""

    probes: str  # a digest of the requests and the endpoint
    rounds: tuple[Round, ...]
    tokens: Count = 0
    swap: Swap | None = None


class Changed(Record, frozen=True):
    """The shifts that stand after a run. None does, once they have recovered or were accepted."""

    of: ResultKey  # across a suite, with no case and no variant
    shifts: tuple[Shift, ...] = ()


def across(suite: str, provider: str) -> ResultKey:
    return suite, "", "", provider


class Run(Struct, frozen=True, kw_only=True):
    night: str
    # One more than any run of that night that it could see. Clocks would not order two machines.
    number: int = 1
    rows: tuple[Row, ...] = ()
    served: dict[str, ProviderUse] = {}
    drifts: dict[str, str | None] = {}  # by provider, since when; None: it has ended
    watched: dict[str, Watched] = {}
    changed: tuple[Changed, ...] = ()


FORMAT_VERSION = 1
NIGHTS, SERIES = "nights", "series"
_REMEDY = "Restore the file from git. A file in nights/ may also be deleted: only its run is lost."
_COLUMNS = ("passed", "samples", "latency_ms", "input_tokens", "output_tokens")
_MOST_SAMPLES = 10**8

Places = Mapping[Series, tuple[str, int]]  # the name of its list, and its position there
_Stored = TypeVar("_Stored")
_Column = list[Annotated[int, msgspec.Meta(ge=0, le=2**53)]]


class _Version(Record, frozen=True):
    version: Any = None


class _SeriesFile(Record, frozen=True):
    version: int
    series: list[Series]


class _NightFile(Record, frozen=True, kw_only=True):
    version: int
    night: date
    number: Count
    # By list of series, a hexadecimal number with a bit for each that has a row, the first lowest.
    series: dict[str, str] = {}
    passed: _Column = []
    samples: _Column = []
    latency_ms: _Column = []
    input_tokens: _Column = []
    output_tokens: _Column = []
    cost: list[Annotated[float, msgspec.Meta(ge=0, le=2**53)] | None] = []  # empty: none is known
    rare: dict[int, Rare] = {}  # by position in the columns
    served: dict[str, ProviderUse] = {}
    drifts: dict[str, date | None] = {}
    watched: dict[str, Watched] = {}
    changed: tuple[Changed, ...] = ()


def run_files(run: Run, places: Places) -> dict[str, str]:
    """By path, in the order to write them: a night never names a list that is not there."""
    files, known = {}, dict(places)
    if new := [row.series for row in run.rows if row.series not in known]:
        text = _text(_SeriesFile(FORMAT_VERSION, new))
        files[f"{SERIES}/{(name := digest(text))}.json"] = text
        known |= {series: (name, at) for at, series in enumerate(new)}
    rows = sorted(run.rows, key=lambda row: known[row.series])
    by_list = grouped((known[row.series] for row in rows), lambda place: place[0])
    stored = _NightFile(
        version=FORMAT_VERSION,
        night=date.fromisoformat(run.night),
        number=run.number,
        series={name: f"{sum(1 << at for _, at in own):x}" for name, own in by_list.items()},
        **{column: list(map(attrgetter(column), rows)) for column in _COLUMNS},
        cost=[row.cost for row in rows] if any(row.cost is not None for row in rows) else [],
        rare={at: row.rare for at, row in enumerate(rows) if row.rare != USUAL},
        served=run.served,
        drifts={name: date.fromisoformat(on) if on else None for name, on in run.drifts.items()},
        watched=run.watched,
        changed=run.changed,
    )
    text = _text(stored)
    return files | {f"{NIGHTS}/{run.night}-{digest(text)}.json": text}


def parse_files(files: Mapping[str, str], folder: str) -> tuple[list[Run], Places]:
    """`files` are by path in the history, and `folder` is what errors call that."""
    copies = grouped(sorted(files), files.__getitem__)  # a copy under another name counts once
    lists, runs = {}, []
    for text, paths in copies.items():
        if own := [path for path in paths if path.startswith(f"{SERIES}/")]:
            listed = _read(_SeriesFile, text, f"{folder}/{own[0]}")
            _refuse_an_edit(listed, text, own, folder)
            for path in own:
                lists[path.removeprefix(f"{SERIES}/").removesuffix(".json")] = listed.series
    for text, paths in copies.items():
        if own := [path for path in paths if path.startswith(f"{NIGHTS}/")]:
            stored = _read(_NightFile, text, name := f"{folder}/{own[0]}")
            runs.append(_run(stored, text, name, lists))
            _refuse_an_edit(stored, text, own, folder)
    return runs, {each: (name, at) for name, own in lists.items() for at, each in enumerate(own)}


def _text(stored: Record, read_from: str = "") -> str:
    plain = msgspec.to_builtins(stored, str_keys=True)
    restore_night(plain, read_from)
    return msgspec.json.encode(plain, order="sorted").decode() + "\n"


def _refuse_an_edit(stored: Record, text: str, paths: Sequence[str], folder: str) -> None:
    """A formatter may change a file's layout, and the action redacts secrets in it."""
    names = " ".join(paths)
    if digest(text) in names or digest(_text(stored, text)) in names or REDACTED in text:
        return
    cause = "was edited or renamed: its content no longer fits its name"
    remedy = (
        "Restore the file from git. A renamed case needs no edit here, and `invary accept` is "
        "the way to end a fall."
    )
    raise InvaryError(cause, remedy, f"{folder}/{paths[0]}")


def _read(kind: type[_Stored], text: str, name: str) -> _Stored:
    try:
        version = msgspec.json.decode(text, type=_Version).version
        check_version(version, FORMAT_VERSION, "history", name, _REMEDY)
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvaryError(f"is damaged: {clip(str(error), 200)}", _REMEDY, name) from None


def _run(stored: _NightFile, text: str, name: str, lists: Mapping[str, Sequence[Series]]) -> Run:
    night, series = stored.night.isoformat(), list[Series]()
    for listed in stored.series:
        if listed not in lists:
            cause = f"needs `{SERIES}/{clip(listed)}.json`, which is missing"
            raise InvaryError(cause, "Restore that file from git, or delete this one.", name)
    columns = [getattr(stored, column) for column in _COLUMNS]
    try:
        # By name, as the rows are: a tool that reformats the file may reorder its keys.
        for listed, bits in sorted(stored.series.items()):
            series += compress(lists[listed], map("1".__eq__, f"{int(bits, 16):b}"[::-1]))
        costs = stored.cost or night_costs(text, map(attrgetter("provider"), series))
        is_whole = all(len(each) == len(series) for each in (*columns, costs or series))
        is_whole = is_whole and _is_possible(stored)
    except ValueError:
        is_whole = False
    if not is_whole:
        raise InvaryError("is damaged: it has impossible counts or dates", _REMEDY, name)
    rare = map(stored.rare.get, range(len(series)), repeat(USUAL))
    return Run(
        night=night,
        number=stored.number,
        rows=tuple(map(Row, repeat(night), series, *columns, rare, costs or repeat(None))),
        served=stored.served,
        drifts={name: on.isoformat() if on else None for name, on in stored.drifts.items()},
        watched=stored.watched,
        changed=stored.changed,
    )


def _is_possible(stored: _NightFile) -> bool:
    samples = stored.samples
    if 0 in samples or max(samples, default=0) > _MOST_SAMPLES:
        return False
    for at, rare in stored.rare.items():
        counts = rare.silent, *rare.failed.values(), *rare.strays.values()
        if not 0 <= at < len(samples) or max(counts) > samples[at]:
            return False
        fall = rare.fall
        if fall and not date.fromisoformat(fall.since) <= date.fromisoformat(fall.named):
            return False
        if (fall or rare.screening) and not all(
            0 <= each.passed <= each.samples <= _MOST_SAMPLES for each in _counts_in(rare)
        ):
            return False
    return not any(map(gt, stored.passed, samples))


def _counts_in(rare: Rare) -> Iterator[Counts]:
    if rare.screening:
        yield rare.screening
    if fall := rare.fall:
        yield from (fall.before, fall.now, fall.recent, fall.now.minus(fall.recent))
