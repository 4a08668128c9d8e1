"""For each kind of suite, the module that draws its tables and counts its metrics."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from invary_ci.base.lazy import LazyTable
from invary_ci.report.blocks import Block
from invary_ci.results.report import Metric
from invary_ci.results.result import Result


class View(Protocol):
    """Both take the results of one suite."""

    def metrics(self, results: Sequence[Result], /) -> list[Metric]: ...
    def tables(self, results: Sequence[Result], most: int, /) -> list[Block]: ...


VIEWS: Mapping[str, View] = LazyTable(
    "invary_ci",
    {kind: f"report.{kind}" for kind in ("contract", "canary", "check")}
    | {kind: f"agents.report.{kind}" for kind in ("faults", "attacks")}
    | {"tests": "report.contract"},
)
