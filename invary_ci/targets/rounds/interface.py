"""What a test runner has to provide. A new one subclasses `TestRunner`, and is listed in table.py.

Its plug-in finds a JSON file at `INVARY_ROUND`, with the round's `tests`, a loopback `port` and a
`token`. Each of its processes connects there, and sends one JSON object on each line:

    {"token": TOKEN}              first
    {"begin": ID}                 before a test's own hooks. Wait for {"tag": TAG}
    {"calls": ID}                 optional. It gets {"calls": N}, which grows with the test's calls
    {"end": ID, "ending": {…}}    after those hooks, as an `Ending`. A skipped test needs no `begin`

While several tests run at once, each call needs its test's TAG in the header `invary-test`. A
call that no test makes has `beside PREFIX` there, and the tests whose ids begin so then run alone.
"""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct

from invary_ci.common.names import readable_id
from invary_ci.common.node import Node
from invary_ci.project.program import read_command
from invary_ci.project.shapes import TEXT, Shape, about, one_or_more
from invary_ci.targets.app.ending import Ending
from invary_ci.targets.app.spec import TestsApp
from invary_ci.targets.rounds.session import RoundCommand, Session


class ListedTest(Struct, frozen=True, array_like=True):
    id: str  # the runner's own, which a plug-in goes by
    file: str | None = None  # from the project's root
    line: int = 1


class Listing(Struct, frozen=True):
    tests: Sequence[ListedTest]
    skipped: Mapping[str, str] = {}  # why, by the id of a whole file or folder


def numbered(name: str, earlier: Counter[str]) -> str:
    """Names that differ only in case would share a cassette on macOS and Windows."""
    earlier[folded := unicodedata.normalize("NFC", name).casefold()] += 1
    return name if earlier[folded] == 1 else f"{name}~{earlier[folded]}"


class TestRunner(RoundCommand):
    key: ClassVar[str]  # of a suite, which chooses this runner
    assertions: ClassVar[tuple[str, ...]] = ("AssertionError",)  # the types of their errors
    arguments: Sequence[str] = ()  # that choose the tests
    listing_command: str  # by which a user sees why there are no tests

    def __init__(self, given: Mapping[str, Node], settings: Mapping[str, Any]) -> None:
        """`given` are the suite's keys, and `settings` the fields of `App` that `app` states."""
        self.app, node = TestsApp(runner=self.key, **settings), given[self.key]
        self.arguments = () if node.value == [] else read_command(node)

    @classmethod
    def shapes(cls) -> Mapping[str, Shape]:
        """Of its key, and of any other that it needs."""
        description = f"{cls.key}'s arguments, which choose the tests."
        return {cls.key: about(description, one_or_more(TEXT))}

    async def listing(self, session: Session) -> Listing | Ending:
        """Or else how the attempt ended. Raises NotJudged."""
        raise NotImplementedError

    def name_of(self, test: ListedTest) -> str:
        """As a case."""
        return readable_id(test.id)

    def code_digest(self, test: ListedTest, root: Path) -> str:
        """Of its code without its name, by which a rename is known."""
        return ""

    def debug_command(self, test: ListedTest) -> tuple[str, ...]:
        """That runs only this test, under `invary exec`."""
        return ()
