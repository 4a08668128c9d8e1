"""The hooks that collect a project's suites as tests."""

from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

from invary_ci.common.errors import InvaryError
from invary_ci.common.files import is_inside, relative_name
from invary_ci.kinds.loader import load_suites
from invary_ci.project.config import find_root, load_project
from invary_ci.project.discovery import suite_files
from invary_ci.pytest_plugin.items import ResultItem, SuiteCollector, inert, result_item
from invary_ci.pytest_plugin.shared_run import SharedRun
from invary_ci.report.outline import notices
from invary_ci.run.plan import collected


class Plugin:
    """It has no property, since pytest up to 8.2 reads every attribute of a plug-in."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        here, named = config.invocation_params.dir, config.getoption("invary_root")
        try:
            self._project = load_project((here / named).resolve() if named else find_root(here))
            folder = self._project.root / "suites"
            self._files = set(suite_files(folder))
            suites = collected(self._project, load_suites(self._project))
            self._suites = {suite.name: suite for suite in suites}
        except InvaryError as error:
            raise pytest.UsageError(f"invary: {error}") from None
        if (samples := config.getoption("invary_samples")) is not None and samples < 1:
            raise pytest.UsageError("--invary-samples must be at least 1")
        config.addinivalue_line("markers", "invary: a result of an Invary suite")
        covered = any(folder.is_relative_to((here / word).resolve()) for word in config.args)
        if config.args_source != pytest.Config.ArgsSource.ARGS and not covered:
            config.args.append(str(folder))  # which `testpaths` would leave out
        if not any(map(self._is_collected, self._files)):
            shown = relative_name(folder, here)
            raise pytest.UsageError(
                f"invary: --invary would run no suite, as the paths given leave out {shown}.\n"
                f"Add {shown} to the paths and do not ignore it, or leave out --invary."
            )
        self._run = SharedRun(config, self._project, self._suites)

    def _is_collected(self, file: Path) -> bool:
        """Judged from the arguments, because under pytest-xdist only the workers collect."""
        here, option = self._config.invocation_params.dir, self._config.getoption
        paths = [here / word.partition("::")[0] for word in self._config.args]
        if any(file.resolve() == path.resolve() for path in paths):
            return True
        ignored = [here / word for word in option("ignore") or ()]
        globs = [str(here / word) for word in option("ignore_glob") or ()]
        return any(is_inside(file.parent, path) for path in paths) and not (
            any(is_inside(file, path) for path in ignored)
            or any(fnmatch(str(path), glob) for path in (file, *file.parents) for glob in globs)
        )

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """pytest passes over folders with names such as `build`, which may hold suites."""
        if any(
            fnmatch(collection_path.name, glob) for glob in self._config.getini("norecursedirs")
        ):
            below = (file for file in self._files if file.is_relative_to(collection_path))
            return False if any(map(self._is_collected, below)) else None
        return None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Any:
        if file_path not in self._files:
            return None
        suite = self._suites[file_path.stem]
        gone = [each.result for each in self._run.lapses if each.result[0] == suite.name]
        return SuiteCollector.from_parent(
            parent, path=file_path, suite=suite, gone=gone, outcomes=self._run.results
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        """A suite that is gone has no file, so it is collected with the whole folder."""
        here, folder = self._config.invocation_params.dir, self._project.root / "suites"
        if any(is_inside(folder, here / word) for word in self._config.args):
            gone = (each.result for each in self._run.lapses if each.cause == "suite")
            items += [result_item(session, key, self._run.results) for key in gone]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._run.selected = [item for item in session.items if isinstance(item, ResultItem)]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """What concerns no item that was run is told here."""
        report = self._run.report()
        if lines := notices(report) if report else ():
            terminalreporter.section("invary")
            terminalreporter.write_line(inert(*lines))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["invary_folder"] = self._run.share()
