"""How every report words the accepted results that are no longer judged."""

from collections.abc import Iterator, Sequence

from invary_ci.common.errors import place
from invary_ci.common.text import clip, counted
from invary_ci.report.advice import command_like
from invary_ci.report.blocks import Code, Item, Items, Line, Mark, Paragraph, Section, plain, prose
from invary_ci.results.report import Lapse, Report
from invary_ci.results.result import grouped, title_of_key

TITLE = "Accepted, and no longer judged"
_CAUSES = {
    "suite": "its suite is gone",
    "provider": "its suite no longer has that provider",
    "case": "its case is gone",
    "variant": "its case no longer has that variant",
    "write": "the control no longer makes that write",
    "payload": "its payloads no longer reach the agent",
    "skipped": "it is now skipped",
    "expected_to_fail": "it is now expected to fail",
    "input": "its input was edited, so its accepted answer is one to another question",
    "answer": "its `answer`, `ignore_case` or `expect` was edited, so its answer is no longer held",
    "cassette": "its cassette was edited by hand, so no model gave those replies to those requests",
}


def lapse_cause(lapse: Lapse) -> Line:
    reason: Line = [": ", Code(lapse.reason)] if lapse.reason else []
    return [*prose(_CAUSES[lapse.cause]), *reason]


def lapse_remedy(report: Report, lapses: Sequence[Lapse]) -> Line:
    accept = command_like(report, "accept")
    remedy = f"Undo that, or if it is meant, run `{accept}` and commit the baseline."
    if any(lapse.cause == "skipped" for lapse in lapses):
        remedy += " List a test that only some machines run under `may_skip` in its suite."
    if any(lapse.cause == "cassette" for lapse in lapses):
        remedy += " Commit an edited cassette again after that, or record it with `--mode record`."
    return prose(remedy)


def lapse_text(report: Report, lapse: Lapse) -> str:
    cause, remedy = plain(lapse_cause(lapse)), plain(lapse_remedy(report, [lapse]))
    return f"{title_of_key(lapse.result)} was accepted, and {cause}. {remedy}"


def lapse_groups(lapses: Sequence[Lapse]) -> list[list[Lapse]]:
    """The results that one edit took away together."""

    def edit(lapse: Lapse) -> tuple[str, ...]:
        suite, case, variant, provider = lapse.result
        subjects = {"suite": "", "provider": provider, "write": variant.rsplit(":", 2)[0]}
        subject = subjects.get(lapse.cause, case)
        return suite, lapse.cause, subject

    return list(grouped(lapses, edit).values())


def lapse_sections(report: Report, most: int) -> Iterator[Section]:
    groups, items = lapse_groups(report.lapses), []
    for first, *others in groups[:most]:
        more = f" and {counted(len(others), 'more result')}" if others else ""
        name, at = Code(clip(title_of_key(first.result), 300)), Code(place(first.file, first.line))
        items.append(Item([name, more, " at ", at], [lapse_cause(first)]))
    if groups:
        step = Paragraph([Mark("Next: ", "strong"), *lapse_remedy(report, report.lapses)])
        listed = Items(items, sum(map(len, groups[most:])))
        yield Section([f"{TITLE} ({len(report.lapses):,})"], [listed, step], topic="doubt")
