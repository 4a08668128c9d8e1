"""A history's folder: reading it, and what a run adds to it."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from pathlib import Path

from invary_ci.base.errors import InvaryError
from invary_ci.base.files import read_text, write_text
from invary_ci.gate.history.format import NIGHTS, SERIES, parse_files, run_files
from invary_ci.gate.history.history import History
from invary_ci.gate.history.night import Row, Watched
from invary_ci.gate.history.tonight import add_run
from invary_ci.results.report import Report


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

    def add(
        self, report: Report, rows: Sequence[Row], watched: Mapping[str, Watched]
    ) -> tuple[Report, dict[str, str]]:
        """Writes nothing. Gives the report with what the history adds, and the new files."""
        run, report = add_run(self.history, report, rows, watched)
        has_news = run.rows or run.drifts or run.watched
        return report, run_files(run, self._places) if has_news else {}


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
    added, files = HistoryFolder(path, report.night).add(report, (), {})
    write_files(path, files)
    return added
