"""The report's file formats, each loaded only when it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from invary_ci.report.blocks import Section
    from invary_ci.results.report import Report

_MODULES = {"json": "json_report", "junit": "junit", "markdown": "markdown", "html": "html"}


def render(
    report: Report,
    name: str,
    verbose: bool = False,
    more_sections: Callable[[int], Iterable[Section]] | None = None,
) -> str:
    module = import_module(f"invary_ci.report.{_MODULES[name]}")
    # The others hold every result in any case.
    settings: dict[str, object] = {"verbose": verbose} if name == "markdown" else {}
    if more_sections and name == "markdown":
        settings["more_sections"] = more_sections
    text: str = getattr(module, f"render_{name}")(report, **settings)
    return text
