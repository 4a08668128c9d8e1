"""Collecting the user's tests with their own pytest, and running a round of them."""

from __future__ import annotations

import _socket
import json
import os
import shutil
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from .errors import NotFound, described, project_file

Loaded = Callable[[Callable[[Any], "dict[str, Any]"], "dict[str, Any]"], None]


def load_tests(arguments: list[str], folder: Path, loaded: Loaded) -> None:
    """Calls `loaded`, which never returns, in place of pytest's own loop."""
    plugin = _Plugin(loaded, folder / "cache")
    # Nothing is left in the project, and no sample sees another's files.
    ours = ["--capture=no", f"--basetemp={folder / 'tmp'}", "-o", f"cache_dir={folder / 'cache'}"]
    sys.argv = ["pytest", *arguments]
    code = pytest.main([*ours, *arguments], plugins=[plugin])
    raise plugin.error or NotFound(f"pytest ended with exit code {int(code)} before any test")


class _Line:
    """To Invary, as rounds/interface.py describes it. A test may have mocked `socket` or `json`."""

    def __init__(self, port: int, token: str) -> None:
        self._socket = _socket.socket()
        self._socket.connect(("127.0.0.1", port))
        self._socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        self._socket.settimeout(None)
        self._encode, self._decode = json.JSONEncoder().encode, json.JSONDecoder().decode
        self._pid, self._unsent = os.getpid(), b""
        self.tell(token=token)

    def tell(self, **note: Any) -> None:
        """It goes with the next question, which Invary then answers before it judges a test."""
        self._unsent += self._encode(note).encode() + b"\n"

    def send(self) -> None:
        if os.getpid() != self._pid:  # a fork of the test's must not run the rest of the round
            os._exit(0)
        notes, self._unsent = self._unsent, b""
        self._socket.sendall(notes)

    def ask(self, **note: Any) -> Any:
        self.tell(**note)
        self.send()
        return self._decode(self._socket.recv(4096).decode())


class _Plugin:
    _line: _Line
    _item: pytest.Item  # that is running

    def __init__(self, loaded: Loaded, cache: Path) -> None:
        self.error: BaseException | None = None  # the first that kept tests from being collected
        self._loaded, self._cache = loaded, cache
        self._items: dict[str, pytest.Item] = {}
        self._skipped: dict[str, str] = {}  # why, by the id of a whole module or folder
        self._reports: list[pytest.TestReport] = []
        self._raised: dict[str, BaseException] = {}  # by phase

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo:
            self.error = outcome.excinfo[1].__cause__ or outcome.excinfo[1]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        """The project's `addopts` may ask for workers, a debugger, or Invary's own plugin."""
        off = {"numprocesses": 0, "dist": "no", "usepdb": False, "invary": False, "maxfail": 0}
        for option, value in off.items():
            if hasattr(config.option, option):
                setattr(config.option, option, value)
        yield

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.when == "collect" and call.excinfo and self.error is None:
            error = call.excinfo.value
            self.error = (type(error).__name__ == "CollectError" and error.__cause__) or error

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped and isinstance(report.longrepr, tuple):
            self._skipped[report.nodeid] = _reason(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if self.error is None:
            self._items = {item.nodeid: item for item in session.items}
            listed = [[name, *_place_of(item)] for name, item in self._items.items()]
            config = session.config
            found = {
                "tests": listed,
                "skipped": self._skipped,
                "paths": config.args,
                "root": os.path.relpath(config.rootpath),
            }
            self._loaded(self._run_round, found)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[Any]) -> None:
        if call.when == "setup":  # a plugin may try the test again
            self._raised.clear()
            self._reports.clear()
        if call.excinfo:
            self._raised[call.when] = call.excinfo.value

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_report_teststatus(self) -> Generator[None, Any, None]:
        """With no letter and no word, a test's log has no dot. Other plug-ins still see it all."""
        outcome = yield
        if not outcome.excinfo and (status := outcome.get_result()):
            outcome.force_result((status[0], "", ""))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        """One that calls a model lasts for one test, so that each cassette is complete."""
        if fixturedef.scope == "function" or not hasattr(self, "_item"):
            yield
            return
        before = self._line.ask(calls=self._item.nodeid)
        yield
        if self._line.ask(calls=self._item.nodeid) != before:
            self._item.addfinalizer(lambda: fixturedef.finish(request))

    def _run_round(self, asked: dict[str, Any]) -> dict[str, Any]:
        self._line, wanted = _Line(asked["port"], asked["token"]), set(asked["tests"])
        for name in wanted - self._items.keys():
            error = NotFound("pytest gives this test another id each time that it collects it")
            self._line.tell(end=name, ending={"error": described(error)})
        shutil.rmtree(self._cache, ignore_errors=True)
        items = [item for name, item in self._items.items() if name in wanted]
        # After the last, the fixtures of every scope are torn down.
        for item, following in zip(items, [*items[1:], None]):
            self._item = item
            self._line.ask(begin=item.nodeid)
            self._line.tell(end=item.nodeid, ending=self._run(item, following))
        self._line.send()
        return {}

    def _run(self, item: pytest.Item, following: pytest.Item | None) -> dict[str, Any]:
        self._reports.clear()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        for report in self._reports[-1:]:  # pytest keeps what is logged from stderr
            logs = (text for title, text in report.sections if title.startswith("Captured log"))
            if logged := "".join(text + "\n" for text in logs):
                os.write(2, logged.encode(errors="replace"))
        for report in self._reports:
            if report.failed:
                return {"error": self._failure(report)}
        for report in self._reports:
            if hasattr(report, "wasxfail"):
                return {"is_expected_to_fail": True}
            if report.skipped and not hasattr(report, "context"):  # or else it is a subtest's
                return {"skipped": _reason(report)}
        if not any(report.when == "call" for report in self._reports):
            return {"error": described(NotFound("pytest did not run the test"))}
        return {}

    def _failure(self, report: pytest.TestReport) -> dict[str, Any]:
        phase = None if report.when == "call" else report.when
        raised = self._raised.get(report.when)
        if isinstance(raised, pytest.FixtureLookupError):  # whose own text is only its arguments
            message = raised.msg or f"there is no fixture `{raised.argname}`"
            return {"type": "FixtureLookupError", "message": message, "phase": phase}
        if raised:
            return {**described(raised), "phase": phase}
        return {"type": "Failed", "message": report.longreprtext[-2000:], "phase": phase}


def _reason(skipped: pytest.TestReport | pytest.CollectReport) -> str:
    why = skipped.longrepr[2] if isinstance(skipped.longrepr, tuple) else ""
    return why.removeprefix("Skipped").strip(": ") or "no reason given"


def _place_of(item: pytest.Item) -> tuple[str | None, int]:
    path, line, _ = item.location  # pytest keeps this, and so no round works it out again
    if own := project_file(str(item.config.rootpath / path)):
        return own, (line or 0) + 1
    return project_file(str(item.path)), 1
