"""Any runner that writes JUnit. It has no plug-in, so a whole round is one booking."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

from msgspec.structs import replace

from invary_ci.common.errors import NotJudged
from invary_ci.common.files import is_inside, relative_name
from invary_ci.common.node import Node
from invary_ci.common.text import clip
from invary_ci.project.program import COMMAND, read_command
from invary_ci.project.shapes import TEXT, Shape, about
from invary_ci.proxy.recording import Recording
from invary_ci.run.environment import environment
from invary_ci.targets.app.ending import Ending, Raised, how_it_ended, last_words
from invary_ci.targets.app.spec import TestsApp
from invary_ci.targets.rounds.interface import ListedTest, Listing, TestRunner, numbered
from invary_ci.targets.rounds.session import Booking, Session
from invary_ci.targets.rounds.source_blocks import (
    block_at,
    block_digest,
    lines_at,
    lines_titled,
    scripts_with_tests,
    titles_in,
)

ROUND = "model calls"  # the case that has the cassette, and the checks on the replies
REPORT = ".invary/junit.xml"  # where `init` has a runner write
_SECONDS, _CALLS = 600, 10_000  # of a whole round, with its build
_LOG_LENGTH = 4000
_GO_CHATTER = re.compile(r"(?m)^\s*(?:=== (?:RUN|PAUSE|CONT|NAME)|--- (?:FAIL|SKIP):) .*\n?")
_Stamps = dict[Path, tuple[int, ...]]


class JUnit(TestRunner):
    key = "run"

    @classmethod
    def shapes(cls) -> Mapping[str, Shape]:
        return {
            "run": about("A command that runs the tests, and writes JUnit.", COMMAND),
            "junit": about("The file that `run` writes, or a glob of several.", TEXT),
        }

    def __init__(self, given: Mapping[str, Node], settings: Mapping[str, Any]) -> None:
        self._pattern = given["junit"].text()
        path = PurePosixPath(self._pattern)
        if path.is_absolute() or not path.parts or re.search(r"\0|[^/]\*\*|\*\*[^/]", str(path)):
            remedy = "Write it from the project's root, as out.xml or reports/*.xml."
            raise given["junit"].error("`junit` is no path of a file", remedy)
        own = given["app"].entries() if "app" in given else {}
        if (settings["workers"] or 1) > 1:
            raise own["workers"].error("rounds would share the JUnit file", "Remove `workers`.")
        app = TestsApp(runner=self.key, **{**settings, "command": read_command(given["run"])})
        network = app.network if "max_calls" in own else replace(app.network, max_calls=_CALLS)
        self.app = replace(app, network=network, timeout=settings.get("timeout", _SECONDS))
        self.listing_command = " ".join(app.command)
        self.rehearsal: Recording | None = None  # of a recorded round, if there is one
        self._root, self._before = Path(), _Stamps()
        self._forget_sources()

    def _forget_sources(self) -> None:
        self._lines, self._scripts = cache(lines_at), cache(scripts_with_tests)
        self._titles_in = cache(lambda path: titles_in(self._lines(path)))

    async def listing(self, session: Session) -> Listing | Ending:
        """Only a run shows the tests. It gets recorded replies, or else its calls are refused."""
        self._root, ending = session.launch.project.root, Ending()
        self._forget_sources()
        if self.rehearsal:
            await session.play([booking := Booking(ROUND, self.rehearsal)])
            ending = booking.ending.result()
        if not ending.tests or (self.rehearsal and self.rehearsal.problem):
            ending = await session.run_command(self.command((), session.folder))
            ending = self.endings(ending).get(ROUND, ending)
        if not ending.tests:  # the round itself then says why, or with replies, finds them
            return Listing([ListedTest(ROUND)])
        return Listing([ListedTest(ROUND), *(test for test, _ in self._read(self._written()))])

    def variables(self, folder: Path) -> dict[str, str]:
        """Go would answer from its cache of results, and make no call."""
        return {"GOFLAGS": f"{environment(self.app).get('GOFLAGS', '')} -count=1".strip()}

    def command(self, tests: Sequence[str], folder: Path) -> Sequence[str]:
        self._before = stamps(self._root, self._pattern)
        if self._pattern == REPORT:  # Node makes no folder for its report
            (self._root / REPORT).parent.mkdir(exist_ok=True)
        return self.app.command

    def endings(self, session: Ending) -> Mapping[str, Ending]:
        if session.limit or session.problem:
            return {}
        try:
            tests = {test.id: ending for test, ending in self._read(self._written())}
        except NotJudged as error:
            said = last_words(session.stderr or session.printed or session.output)
            how = how_it_ended(session.exit_code or 0) + f": {said}" * bool(said)
            cause = f"{error.problem.cause}. `{clip(self.listing_command)}` {how}"
            return {ROUND: Ending(problem=replace(error.problem, cause=cause))}
        has_failed = any(each.error for each in tests.values())
        # With no failed test to explain it, the exit code is the round's own failure.
        return {ROUND: Ending(tests=tests, exit_code=None if has_failed else session.exit_code)}

    def name_of(self, test: ListedTest) -> str:
        return test.id

    def code_digest(self, test: ListedTest, root: Path) -> str:
        if not (test.file and test.line > 1):
            return ""
        name = test.id.rpartition("::")[2]
        row = self._titled(root / test.file, name).get(test.line) or name.partition("/")[2]  # Go's
        return block_digest(self._lines(root / test.file), test.line, row)

    def _titled(self, path: Path, name: str) -> dict[int, str]:
        return lines_titled(self._titles_in(path), name)

    def debug_command(self, test: ListedTest) -> tuple[str, ...]:
        return self.app.command

    def _written(self) -> list[Path]:
        """Raises NotJudged. What is older than this round says nothing of it."""
        now = stamps(self._root, self._pattern)
        if written := sorted(path for path in now if now[path] != self._before.get(path)):
            return written
        cause = f"the tests did not write `{self._pattern}`" + " anew" * bool(now)
        remedy = "Correct `run` or `junit`. A runner that keeps results must run every test anew."
        raise NotJudged(cause, remedy)

    def _read(self, paths: Sequence[Path]) -> list[tuple[ListedTest, Ending]]:
        """Raises NotJudged."""
        found, spellings = [], Counter[str]()
        for case in (each for path in paths for each in _cases_in(path, self._root)):
            name = "::".join(filter(None, map(case.get, ("classname", "name")))) or "unnamed"
            test = ListedTest(numbered(name, spellings), *self._place(case))
            found.append((test, _ending_of(case, test.file)))
        if not found:
            raise NotJudged(f"`{self._pattern}` lists no test", "Correct `run`.")
        return found

    def _place(self, case: ElementTree.Element) -> tuple[str | None, int]:
        file, line, name = case.get("file", ""), case.get("line", ""), case.get("name", "")
        if file and is_inside(self._root / file, self._root):
            is_told = re.fullmatch(r"[1-9][0-9]{0,8}", line)
            named = [int(line)] if is_told else [*self._titled(self._root / file, name)]
            return relative_name(self._root / file, self._root), named[0] if len(named) == 1 else 1
        begins = f"func {name.partition('/')[0]}("
        for path in self._go_files(case.get("classname", "")):
            for number, text in enumerate(self._lines(path), 1):
                if text.startswith(begins):
                    return relative_name(path, self._root), number
        return self._place_of_title(name, case.get("classname", "").split("::"))

    def _place_of_title(self, name: str, groups: Sequence[str]) -> tuple[str | None, int]:
        """Node 20's reports name no file. `groups` are the titles of the blocks around a test."""
        paths = self._scripts(self._root)
        paths = [path for path in paths if name in self._titles_in(path)] or paths
        found = [(path, line) for path in paths for line in self._titled(path, name)]

        def is_within(group: str, path: Path, line: int) -> bool:
            starts, lines = self._titled(path, group), self._lines(path)
            return any(0 < line - at <= block_at(lines, at).count("\n") for at in starts)

        for group in groups if len(found) > 1 else ():
            found = [each for each in found if is_within(group, *each)] or found
        if len(found) != 1:
            return None, 1
        return relative_name(found[0][0], self._root), found[0][1]

    def _go_files(self, package: str) -> list[Path]:
        """Go's reports name only the package."""
        module = re.search(r"(?m)^module +(\S+)", "\n".join(self._lines(self._root / "go.mod")))
        if not (module and f"{package}/".startswith(f"{module[1]}/")):
            return []
        folder = self._root / package.removeprefix(module[1]).lstrip("/")
        return sorted(folder.glob("*_test.go")) if is_inside(folder, self._root) else []


def stamps(root: Path, pattern: str) -> _Stamps:
    """Any writing changes a file's."""
    found = ((path, path.stat()) for path in root.glob(pattern) if path.is_file())
    return {path: (own.st_ino, own.st_mtime_ns, own.st_ctime_ns) for path, own in found}


def _cases_in(path: Path, root: Path) -> Iterator[ElementTree.Element]:
    """A suite that failed by itself counts as one more. Raises NotJudged."""
    name, remedy = relative_name(path, root), "Make `run` write it whole."
    try:
        top = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise NotJudged(f"`{name}` is no JUnit file: {clip(str(error))}", remedy) from None
    for element in top.iter():
        element.tag = element.tag.rpartition("}")[2]
    if top.tag not in ("testsuites", "testsuite"):
        raise NotJudged(f"`{name}` is no JUnit file: it begins with <{clip(top.tag)}>", remedy)
    _name_by_suites(top)
    suites = (each for tag in ("testsuites", "testsuite") for each in top.iter(tag))
    cases = [*top.iter("testcase"), *(each for each in suites if _failure_in(each) is not None)]
    counted = (top.get(key, "0").strip("0") for key in ("failures", "errors"))
    if any(counted) and all(_failure_in(each) is None for each in cases):
        raise NotJudged(f"`{name}` counts failures, and names none", remedy)
    return iter(cases)


def _name_by_suites(top: ElementTree.Element) -> None:
    """Node gives every test the class `test`, and tells its `describe` only by nesting."""
    paths = {top: ""}
    for suite in top.iter():
        for each in suite:
            paths[each] = f"{paths[suite]}::{each.get('name', '')}"
            if each.get("classname") == "test" and paths[suite]:
                each.set("classname", paths[suite].removeprefix("::"))


def _failure_in(case: ElementTree.Element) -> ElementTree.Element | None:
    return next((each for each in case if each.tag in ("failure", "error")), None)


def _ending_of(case: ElementTree.Element, file: str | None) -> Ending:
    logs = (each.text or "" for each in case if each.tag in ("system-out", "system-err"))
    log = "".join(logs)[-_LOG_LENGTH:]
    if (failure := _failure_in(case)) is not None:
        text, own = _said_in(failure), re.escape(PurePosixPath(file or "").name)
        at = re.search(rf"(?<![\w.-]){own}:(\d{{1,9}}):? ?", text + (failure.text or ""))
        places = ((file, int(at[1])),) if file and at else ()
        message = text.removeprefix(at[0]) if places and at else text
        raised = Raised(failure.get("type") or failure.tag, message[:_LOG_LENGTH], places)
        return Ending(error=raised, stderr=(log + (failure.text or ""))[-_LOG_LENGTH:])
    if (skipped := case.find("skipped")) is not None:
        if "xfail" in skipped.get("type", ""):
            return Ending(is_expected_to_fail=True)
        return Ending(skipped=clip(_said_in(skipped), 300) or "no reason is given")
    if case.get("status") in ("notrun", "disabled", "skipped"):
        return Ending(skipped=f"its status is `{case.get('status')}`")
    return Ending(stderr=log)


def _said_in(element: ElementTree.Element) -> str:
    message = element.get("message", "")
    text = message if message not in ("", "Failed") else element.text or message
    return _GO_CHATTER.sub("", text).strip()
