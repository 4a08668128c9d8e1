"""A history's folder: reading it, and what a run adds to it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from invary_ci.common.errors import InvaryError, nearest, suggest
from invary_ci.common.files import read_text, write_text
from invary_ci.common.names import chosen_names
from invary_ci.common.text import clip, first_of
from invary_ci.nights.format import NIGHTS, SERIES, Row, Watched, across, parse_files, run_files
from invary_ci.nights.history import History
from invary_ci.nights.rows import add_run, is_gone
from invary_ci.results.behaviour import Shift
from invary_ci.results.report import Report
from invary_ci.results.result import ResultKey, title_of_key
from invary_ci.run.job import CaseKey
from invary_ci.run.plan import Plan

_LONGEST_GAP = timedelta(days=8)  # a weekly refresh may start late
_REMINDED_FOR = timedelta(days=30)  # of a fall whose case is gone
_MOST_NAMED = 5


class HistoryFolder:
    """One that does not exist yet is empty. Nights after `until` are left out."""

    def __init__(self, path: Path, until: str | None = None) -> None:
        files = {
            f"{part}/{file.name}": read_text(file, str(file))
            for part in (SERIES, NIGHTS)
            for file in _files_in(path, part)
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

    def earlier_nights(self, report: Report) -> list[str]:
        """On which any of its results was judged, oldest first."""
        rows = (row for result in report.results for row in self.history.rows.get(result.key, ()))
        return sorted({row.night for row in rows} - {report.night})

    def warnings(self, report: Report) -> Iterator[str]:
        """Where the history remembers less than its owner may think."""
        assert report.night is not None
        if date.fromisoformat(report.night) > datetime.now(UTC).date() + timedelta(days=1):
            yield (
                f"The night of {report.night} is in the future, and the history will refuse any "
                f"earlier one. If that date is a mistake, delete `{NIGHTS}/{report.night}-*.json`."
            )
        nights = self.earlier_nights(report)
        if not nights and any(run.night < report.night for run in self.history.runs):
            yield (
                "The history has no earlier night of these results, so this run goes by the "
                "baseline alone. Unless they are new, check that it is this project's history."
            )
        elif not nights:
            # A mistyped or lost folder looks just the same.
            yield (
                "This is the history's first night, so this run goes by the baseline alone. "
                f"{_hint_at_nearby_history(self._path)}If there were earlier nights, check the "
                "path of `--history`, and that the folder is kept from job to job."
            )
        elif date.fromisoformat(report.night) - date.fromisoformat(nights[-1]) > _LONGEST_GAP:
            yield (
                f"The history's last night of these results is {nights[-1]}. If they were "
                "refreshed since, the files that those runs added to the history were not kept."
            )

    def dropped_falls(self, plan: Plan) -> Iterator[str]:
        """To delete or rename what fell must not look like a recovery."""
        oldest = (date.fromisoformat(plan.options.night) - _REMINDED_FOR).isoformat()
        gone = [
            f"`{clip(title_of_key(row.series.key))}`"
            for row in self.history.still_named()
            if row.night >= oldest and is_gone(plan, row.series)
        ]
        if gone:
            yield (
                f"The history names a fall of {first_of(gone, _MOST_NAMED)}, which never "
                "recovered and which the project no longer has. If it was only renamed, the fall "
                "goes on under the new name once that has a baseline."
            )

    def add(
        self,
        report: Report,
        rows: Sequence[Row],
        watched: Mapping[str, Watched],
        shifts: Mapping[ResultKey, tuple[Shift, ...]],
    ) -> tuple[Report, dict[str, str]]:
        """Writes nothing. Gives the report with what the history adds, and the new files."""
        run, report = add_run(self.history, report, rows, watched, shifts)
        has_news = run.rows or run.drifts or run.watched or run.changed
        return report, run_files(run, self._places) if has_news else {}


def _require_a_night(path: Path, remedy: str) -> None:
    if not _files_in(path, NIGHTS):
        cause = "holds no night" if path.exists() else "does not exist"
        raise InvaryError(cause, _hint_at_nearby_history(path) + remedy, str(path))


def _hint_at_nearby_history(path: Path) -> str:
    around = (
        *path.parent.glob(SERIES),
        *path.glob(f"*/{SERIES}"),
        *path.parent.glob(f"*/{SERIES}"),
    )
    others = {str(each.parent) for each in around if each.with_name(NIGHTS).is_dir()}
    other = nearest(str(path), others - {str(path)}, cutoff=0)
    return f"Did you mean `{other}`? " if other else ""


def _files_in(path: Path, part: str) -> list[Path]:
    for folder in (path, path / part):
        if folder.exists() and not folder.is_dir():
            raise InvaryError("is not a folder", "Give `--history` another path.", str(folder))
    return list((path / part).glob("[!.]*.json"))


def read_selected(path: Path, providers: Sequence[str], cases: Sequence[str]) -> History:
    """To show. `cases` are globs."""
    _require_a_night(path, "`invary refresh --history DIR` starts a history.")
    history = HistoryFolder(path).history
    known = dict.fromkeys(key[3] for key in history.rows)
    for name in providers:
        if name not in known:
            raise InvaryError(f"the history has no provider `{name}`", suggest(name, known))
    chosen = chosen_names(cases, (key[1] for key in history.rows), "case")
    if not (providers or cases):
        return history
    names = set(providers or known)
    keys = {key for key in history.rows if key[3] in names and key[1] in chosen}
    keys |= {across(key[0], key[3]) for key in keys}
    return History(
        replace(
            run,
            rows=tuple(row for row in run.rows if row.series.key in keys),
            changed=tuple(each for each in run.changed if each.of in keys),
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
    _require_a_night(path, "Give it the folder that the shards added their nights to.")
    added, files = HistoryFolder(path, report.night).add(report, (), {}, {})
    write_files(path, files)
    return added
