"""vitest and jest, as the project has them. Their plug-ins are in proxy/preload/runners/."""

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from invary_ci.common.errors import NotJudged
from invary_ci.common.node import Node
from invary_ci.targets.app.ending import Ending, Raised, not_installed
from invary_ci.targets.rounds.interface import ListedTest, Listing, TestRunner
from invary_ci.targets.rounds.session import Session
from invary_ci.targets.rounds.source_blocks import block_digest, lines_at

PLUG_IN = "INVARY_NODE_TESTS"  # the project's root. With it, a vitest or a jest loads our plug-in
_PLACES = ("--root", "-r", "--rootDir", "--config", "-c", "--projects")  # of a workspace's package
_NAME_FILTERS = ("-t", "--testNamePattern")
_WITH_A_VALUE = (*_PLACES, *_NAME_FILTERS, "--dir", "--project", "--exclude", "--selectProjects")


class _NodeRunner(TestRunner):
    tells_late = True
    once: ClassVar[tuple[str, ...]] = ()  # the arguments that keep it from watching

    def __init__(self, given: Mapping[str, Node], settings: Mapping[str, Any]) -> None:
        super().__init__(given, {**settings, "command": ("node",)})
        if self.arguments[:1] == self.once:
            self.arguments = self.arguments[len(self.once) :]
        self.listing_command = " ".join(("npx", self.key, *self.once))
        self._program: tuple[str, ...] = ()
        self._options: list[str] = []  # the arguments that choose no test
        self._rows: dict[str, int] = {}  # of each test, among those that one line defines
        self._lines = cache(lines_at)

    async def listing(self, session: Session) -> Listing | Ending:
        """A session in which the plug-in skips every test."""
        self._program = self._installed(session.launch.project.root)
        listed = session.folder / "input.listed"
        listed.touch()
        ending = await session.run_command(self.command((), session.folder))
        notes = list(map(json.loads, listed.read_bytes().splitlines()))
        listed.unlink()
        if errors := [msgspec.convert(each["error"], Raised) for each in notes if "error" in each]:
            return replace(ending, error=min(errors, key=lambda each: each.places))
        found = {each["test"][0]: ListedTest(*each["test"]) for each in notes if "test" in each}
        if ending.limit or ending.problem or (ending.exit_code and not found):
            return ending
        rows = Counter[tuple[str | None, int]]()
        for test in found.values():
            rows[test.file, test.line] += 1
            self._rows[test.id] = rows[test.file, test.line]
        self._options = options_in(self.arguments, {each.file or "" for each in found.values()})
        self._lines.cache_clear()
        return Listing(list(found.values()))

    def variables(self, folder: Path) -> dict[str, str]:
        return {PLUG_IN: ".", "NO_COLOR": "1"}

    def command(self, tests: Sequence[str], folder: Path) -> Sequence[str]:
        """The plug-in leaves out the other tests."""
        return *self._program, *self.once, *self.arguments

    def code_digest(self, test: ListedTest, root: Path) -> str:
        return block_digest(self._lines(root / (test.file or "")), test.line, self._rows[test.id])

    def debug_command(self, test: ListedTest) -> tuple[str, ...]:
        title = re.sub(r"( \[[^\]]*\])?(~\d+)?$", "", test.id.rpartition("::")[2])
        pattern = re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", title)
        start = ("npx", self.key) if self._program[0].startswith("./node_m") else self._program
        return *start, *self.once, test.file or "", "-t", pattern, *self._options

    def _installed(self, root: Path) -> tuple[str, ...]:
        """Not by npx, which is slow, and would fetch what is missing. Raises NotJudged."""
        words = [part for word in self.arguments for part in word.split("=", 1)]
        places = [root / value for option, value in pairwise(words) if option in _PLACES]
        for folder in (each for start in (*places, root) for each in (start, *start.parents)):
            if os.path.exists(program := folder / "node_modules/.bin" / self.key):
                return (f"./{os.path.relpath(program, root)}",)
            if os.path.exists(folder / ".pnp.cjs"):
                return "yarn", self.key
        cause = f"the project has no `{self.key}` in node_modules"
        raise NotJudged.of(not_installed(cause, "Install its packages, as with `npm ci`."))


class Vitest(_NodeRunner):
    key, once = "vitest", ("run",)


class Jest(_NodeRunner):
    key = "jest"


def options_in(arguments: Sequence[str], files: Collection[str]) -> list[str]:
    """Without those that choose among these files, or among their tests."""

    def kept() -> Iterator[str]:
        for before, word in pairwise(("", *arguments)):
            is_path = before not in _WITH_A_VALUE and not word.startswith("-")
            is_filter = is_path and any(word.removeprefix("./") in file for file in files)
            if not (is_filter or before in _NAME_FILTERS or word.split("=")[0] in _NAME_FILTERS):
                yield word

    return list(kept())
