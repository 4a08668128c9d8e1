"""pytest, whose rounds are forked after collection. Its plug-in is worker/tests.py."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from invary_ci.common.node import Node
from invary_ci.targets.app.ending import Ending
from invary_ci.targets.rounds.function_source import code_digest, functions_at
from invary_ci.targets.rounds.interface import ListedTest, Listing, TestRunner
from invary_ci.targets.rounds.session import Session


class Pytest(TestRunner):
    key = "pytest"
    assertions = ("AssertionError", "Failed")
    listing_command = "pytest --collect-only"

    def __init__(self, given: Mapping[str, Node], settings: Mapping[str, Any]) -> None:
        super().__init__(given, settings)
        self._paths: Sequence[str] = ()  # among the arguments
        self._ids_from = "."  # the folder that the tests' ids start at
        self._functions = cache(functions_at)

    async def listing(self, session: Session) -> Listing | Ending:
        found = await session.load()
        if isinstance(found, Ending):
            return found
        self._paths, self._ids_from = found["paths"], found["root"]
        self._functions.cache_clear()
        return msgspec.convert(found, Listing)

    def worker_settings(self) -> dict[str, Any]:
        return {"pytest": self.arguments}

    def code_digest(self, test: ListedTest, root: Path) -> str:
        return code_digest(self._functions(root / test.file) if test.file else {}, test.id)

    def debug_command(self, test: ListedTest) -> tuple[str, ...]:
        python, folder = self.app.python, f"{self._ids_from}/".removeprefix("./")
        options = (each for each in self.arguments if each not in self._paths)
        start = () if python == ("python",) else (*python, "-m")
        return *start, "pytest", folder + test.id, *options, "--pdb"
