"""One run for all the selected items, so that they meet the gate of the command line.

Silent breakers, broad drift, pacing and the budget all span results. Under pytest-xdist the first
worker that needs a result makes that run, and the others read its report.
"""

import json
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

import pytest

from invary_ci.common.errors import InvaryError
from invary_ci.common.files import locked
from invary_ci.kinds.loader import DETAILS
from invary_ci.project.config import Project
from invary_ci.pytest_plugin.items import ResultItem, RunResults
from invary_ci.report.json_report import read_json_report, render_json
from invary_ci.results.report import Lapse, Report
from invary_ci.run.job import Options
from invary_ci.run.loop import run_suites
from invary_ci.run.plan import make_plan
from invary_ci.run.suite import Suite

_WAIT_SECONDS = 7 * 24 * 3600


def _read(path: Path) -> Report:
    return read_json_report(json.loads(path.read_text("utf-8")), path.name, DETAILS)


class SharedRun:
    def __init__(
        self, config: pytest.Config, project: Project, suites: Mapping[str, Suite]
    ) -> None:
        self._config, self._project, self._suites = config, project, suites
        self._folder: str | None = None
        self._report: Report | None = None
        self.selected: list[ResultItem] = []
        self.results = cache(self._results)  # the first call makes the run

    @cached_property
    def lapses(self) -> Sequence[Lapse]:
        """Each gets an item, so that pytest's own filters choose among them."""
        try:
            return make_plan(self._project, list(self._suites.values()), Options()).lapses
        except InvaryError:  # the run meets it too, and tells it for every item
            return ()

    def share(self) -> str:
        """The folder in which pytest-xdist's workers meet."""
        if not self._folder:
            folder = tempfile.TemporaryDirectory(prefix="invary-pytest-")
            self._config.add_cleanup(folder.cleanup)
            self._folder = folder.name
        return self._folder

    def report(self) -> Report | None:
        """If the run was made, here or by a worker."""
        if self._folder and (shared := Path(self._folder, "report.json")).exists():
            return _read(shared)
        return self._report

    def _results(self) -> RunResults | InvaryError:
        folder = getattr(self._config, "workerinput", {}).get("invary_folder")
        try:
            self._report = self._run_once(Path(folder)) if folder else self._run()
        except InvaryError as error:
            return error
        return RunResults(self._report)

    def _run_once(self, folder: Path) -> Report:
        shared = folder / "report.json"
        with locked(folder / "lock", _WAIT_SECONDS):
            if not shared.exists():
                shared.write_text(render_json(self._run()), "utf-8", "backslashreplace")
        return _read(shared)

    def _run(self) -> Report:
        option = self._config.getoption
        options = Options(
            mode=option("invary_mode"),
            samples=option("invary_samples"),
            max_calls=option("invary_max_calls"),
            fail_on=option("invary_fail_on"),
            only=frozenset(
                (suite, case, provider)
                for suite, case, _, provider in (item.key for item in self.selected)
            ),
        )
        names = dict.fromkeys(item.key[0] for item in self.selected)
        return run_suites(
            self._project, [self._suites[n] for n in names if n in self._suites], options
        )
