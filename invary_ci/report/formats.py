"""The report's file formats, by name."""

from collections.abc import Callable, Iterable

from invary_ci.report.blocks import Section
from invary_ci.report.html import render_html
from invary_ci.report.json_report import render_json
from invary_ci.report.junit import render_junit
from invary_ci.report.markdown import render_markdown
from invary_ci.results.report import Report

_WITH_EVERY_RESULT = {"json": render_json, "junit": render_junit, "html": render_html}


def render(
    report: Report,
    name: str,
    verbose: bool = False,
    more_sections: Callable[[int], Iterable[Section]] | None = None,
) -> str:
    if name == "markdown":
        return render_markdown(
            report, more_sections=more_sections or (lambda _: ()), verbose=verbose
        )
    return _WITH_EVERY_RESULT[name](report)
