"""A history's folder: reading it, and what a run adds to it."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from invary_ci.base.errors import InvaryError, suggest
from invary_ci.base.files import read_text, write_text
from invary_ci.gate.history.format import NIGHTS, SERIES, parse_files, run_files
from invary_ci.gate.history.history import History
from invary_ci.gate.history.night import Row, Watched
from invary_ci.gate.history.tonight import add_run
from invary_ci.results.report import Report
from invary_ci.run.options import CaseKey


class HistoryFolder:
    """One that does not exist yet is empty. Nights after `until` are left out."""

    def __init__(self, path: Path, until: str | None = None) -> None:
        if path.exists() and not path.is_dir():
            raise InvaryError("is not a folder", "Give `--history` a folder.", str(path))
        files = {
            f"{part}/{file.name}": read_text(file, str(file))
            for part in (SERIES, NIGHTS)
            for file in (path / part).glob("[!.]*.json")
        }
        runs, self._places = parse_files(files, str(path))
        self.history = History(run for run in runs if until is None or run.night <= until)
        self._path, self._until = path, until
        self._later = [run for run in runs if until is not None and run.night > until]

    def refuse_earlier_night(self, cases: Collection[CaseKey]) -> None:
        """It would be judged without the later nights, and so pass under a fall that they name."""
        later = [
            run.night
            for run in self._later
            if any((r.series.suite, r.series.case, r.series.provider) in cases for r in run.rows)
        ]
        if later:
            last = max(later)
            cause = f"already has the night of {last}, so this run cannot count as {self._until}"
            remedy = (
                f"Give `--night` {last} or a later date. If that date was a mistake, delete "
                f"`{NIGHTS}/{last}-*.json` from this folder."
            )
            raise InvaryError(cause, remedy, str(self._path))

    def warnings(self) -> tuple[str, ...]:
        """A mistyped or lost folder looks just like a first night."""
        if self.history.runs or self._later:
            return ()
        return (
            "The history holds no night yet, so this run goes by the baseline alone. If there "
            "were earlier nights, check the path of `--history`, and that the folder is kept.",
        )

    def add(
        self,
        report: Report,
        rows: Sequence[Row],
        watched: Mapping[str, Watched],
        prices: Mapping[str, tuple[float, float] | None],
    ) -> tuple[Report, dict[str, str]]:
        """Writes nothing. Gives the report with what the history adds, and the new files."""
        run, report = add_run(self.history, report, rows, watched)
        served = {name: replace(s, prices=prices.get(name)) for name, s in run.served.items()}
        run = replace(run, served=served)
        has_news = run.rows or run.drifts or run.watched
        return report, run_files(run, self._places) if has_news else {}


def read_selected(path: Path, providers: Sequence[str], cases: Sequence[str]) -> History:
    """To show. `cases` are globs."""
    history = HistoryFolder(path).history
    if not history.runs:
        remedy = "Check the path. `invary refresh --history DIR` keeps the first night."
        raise InvaryError("holds no night", remedy, str(path))
    known_cases, known = (dict.fromkeys(key[at] for key in history.rows) for at in (1, 3))
    for name in providers:
        if name not in known:
            raise InvaryError(f"the history has no provider `{name}`", suggest(name, known))
    chosen: set[str] = set()
    for pattern in cases:
        matching = {name for name in known_cases if name == pattern or fnmatchcase(name, pattern)}
        if not matching:
            raise InvaryError(f"no case matches `{pattern}`", suggest(pattern, known_cases))
        chosen |= matching
    if not (providers or cases):
        return history
    names = set(providers or known)
    return History(
        replace(
            run,
            rows=tuple(
                row
                for row in run.rows
                if row.series.provider in names and (not cases or row.series.case in chosen)
            ),
            served={name: each for name, each in run.served.items() if name in names},
            drifts={name: each for name, each in run.drifts.items() if name in names},
            watched={name: each for name, each in run.watched.items() if name in names},
        )
        for run in history.runs
    )


def night_named(day: date | None) -> str:
    return (day or datetime.now(UTC).date()).isoformat()


def write_files(path: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        write_text(path / name, text)


def add_merged(path: Path, report: Report) -> Report:
    """Only the merged shards show broad drift, which must stay named like any other fall."""
    if report.night is None:
        cause = "the shards kept no history"
        raise InvaryError(cause, "Run each as `invary refresh --history DIR --shard I/N`.")
    added, files = HistoryFolder(path, report.night).add(report, (), {}, {})
    write_files(path, files)
    return added
