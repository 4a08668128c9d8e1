"""The sections of a report. `most` bounds each list, and what is left out is counted."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from invary_ci.checks.check import is_about_code, shown_name, shown_names
from invary_ci.common.errors import place
from invary_ci.common.stats import with_interval
from invary_ci.common.text import clip, counted
from invary_ci.report.advice import accept_command, command_like, next_steps, run_command
from invary_ci.report.behaviour import doubt_lines, edit_cost_lines, told_lines
from invary_ci.report.blocks import (
    VERDICT_TONES,
    Code,
    Item,
    Items,
    Line,
    Mark,
    Section,
    Topic,
    and_more,
    counted_section,
    first_items,
    first_lines,
    joined,
    listing,
    plain,
    prose,
)
from invary_ci.report.changes import served_change
from invary_ci.report.costs import replayed_line, usage_sections
from invary_ci.report.failures import (
    ROOM,
    changes_line,
    counts_of,
    named,
    problem_items,
    result_items,
    shift_items,
    title_of,
    unconfirmed_items,
    worst_first,
)
from invary_ci.report.lapses import lapse_sections
from invary_ci.report.views import view_of
from invary_ci.results.report import Drift, Report, Selection
from invary_ci.results.result import Result, grouped

_MOST_NAMED = 3
_MOST_WARNINGS = 20


def headline(report: Report) -> Line:
    """The verdict, and the counts that lead to it."""
    changes = Counter(result.change for result in report.results)
    failures = len(report.blocking) - changes["regressed"] - changes["changed"]
    through = Counter(r.change for r in _let_through(report))
    unconfirmed = sum(result.is_unconfirmed for result in report.unjudged)
    unjudged = len(report.unjudged) - unconfirmed
    parts = [
        (changes["regressed"], counted(changes["regressed"], "regression")),
        (changes["changed"], f"{changes['changed']:,} changed"),
        (failures, counted(failures, "new failure" if changes["new"] else "failure")),
        (len(report.drift), f"broad drift at {counted(len(report.drift), 'provider')}"),
        (unconfirmed, f"{unconfirmed:,} unconfirmed"),
        (unjudged, f"{unjudged:,} not judged"),
        (len(report.lapses), f"{len(report.lapses):,} no longer judged"),
        (through["suspect"], f"{through['suspect']:,} suspect"),
        (through["known"], counted(through["known"], "known failure")),
        (changes["fixed"], f"{changes['fixed']:,} fixed"),
        (len(report.weakened), f"{counted(len(report.weakened), 'change')} for review"),
    ]
    # Its checks may all pass where a result has changed, or is in doubt.
    passed = sum(result.status == "pass" for result in _let_through(report))
    summary = [words for count, words in parts if count]
    summary.append(f"{passed:,} of {counted(len(report.results), 'result')} passed")
    return [Mark(report.verdict.upper(), VERDICT_TONES[report.verdict]), ": " + ", ".join(summary)]


def finding_sections(
    report: Report, most: int, each: bool = False, listed_by: str | None = None, room: int = ROOM
) -> Iterator[Section]:
    """What a reader must act on, the most urgent first. `each` tells every result on its own."""
    blocking = report.blocking
    regressions = [result for result in blocking if result.change == "regressed"]
    changed = [r for r in blocking if r.change == "changed" and not r.has_only_shifted]
    shifted = [r for r in blocking if r.change == "changed" and r.has_shifted]
    failures = [result for result in blocking if result.change not in ("regressed", "changed")]
    title = "New failures" if all(result.change == "new" for result in failures) else "Failures"
    listed_by = listed_by or ("--json" if each else "--verbose")
    for words, own in (("Regressions", regressions), (title, failures), ("Changed", changed)):
        items = result_items(own, most, each=each, listed_by=listed_by, report=report)
        topic: Topic = "changed" if own is changed else "broke"
        yield from counted_section(words, len(own), items, topic=topic)
    items = shift_items(shifted, most, accept_command(report), listed_by, room)
    yield from counted_section("Behaviour changed", len(shifted), items, topic="changed")
    yield from _lines("Broad drift", list(map(drift_line, report.drift)), most, "broke")
    unconfirmed = [result for result in report.unjudged if result.is_unconfirmed]
    items = unconfirmed_items(unconfirmed, most)
    yield from counted_section("Left unconfirmed", len(unconfirmed), items, topic="doubt")
    unjudged = [result for result in report.unjudged if not result.is_unconfirmed]
    items = problem_items(unjudged, most, run_command(report))
    yield from counted_section("Not judged", len(unjudged), items, topic="doubt")
    yield from lapse_sections(report, most)


def _let_through(report: Report) -> list[Result]:
    return [r for r in report.results if not (r.blocks(report.fail_on) or r.is_unconfirmed)]


def weakened_sections(report: Report, most: int) -> list[Section]:
    lines = [[*prose(w.what), " at ", Code(place(w.file, w.line))] for w in report.weakened]
    return listing("For review: this pull request changes what is checked", lines, most)


def provider_sections(report: Report, most: int) -> Iterator[Section]:
    yield from _lines("The model changed", model_lines(report), most)
    breakers = [
        Item(_breaker_line(own), [first_lines([[named(r)] for r in own], most, "--json")])
        for own in _breakers(report.results)
    ]
    if breakers:
        yield Section(["Silent breakers"], [Items(breakers[:most], len(breakers[most:]))])
    for title, lines in _notices(report).items():
        yield from _lines(title, lines, most)


def _notices(report: Report) -> dict[str, list[Line]]:
    """By their titles. Every format tells these, in a line or in a section."""
    shrunk = ((result, result.shrunk) for result in report.results if result.shrunk)
    doubts: list[Line] = [[named(r), " ", *line] for r, line in doubt_lines(report.results)]
    return {
        "Per sample, after the edit to the request": edit_cost_lines(report.results),
        "Changed, and fails nothing": told_lines(report.results),
        "May have changed, but the samples are too few to tell": doubts,
        "Recordings that shrank": [
            [named(result), f" now has {counted(now, 'sample')}, and had {before}"]
            for result, (before, now) in shrunk
        ],
    }


def _asides(report: Report, room: int) -> dict[str, list[Line]]:
    """As `_notices`, of what matters less. `room` is for the evidence of each."""
    results = report.results
    return {
        "Fixed": [[named(r), f" {counts_of(r)}"] for r in results if r.change == "fixed"],
        "Found by checks that are newer than the baseline, and let through for now": [
            [Code(finding.check), " in ", named(r), ": ", Code(clip(finding.evidence, room))]
            for r in results
            for finding in r.advisories
        ],
        "Guesses, which fail only if they rise against a baseline": [
            [
                *(Code(guess.check), f" in {r.guessed.get(guess.check, 1)} of {r.samples} at "),
                *(Code(title_of(r)), ": ", Code(clip(guess.evidence, room))),
            ]
            for r in _let_through(report)
            for guess in r.guesses
        ],
        "No case uses these cassettes, so delete or move them": [
            [Code(name)] for name in report.unused_cassettes
        ],
    }


def lesser_sections(report: Report, most: int) -> Iterator[Section]:
    """What is let through."""
    through = grouped(_let_through(report), lambda r: r.change)
    suspects, known = through.get("suspect", []), through.get("known", [])
    title = "Suspect: below the baseline, but within the noise"
    for words, own in ((title, suspects), ("Known failures", known)):
        items = result_items(own, most, advice=False, each=True)
        yield from counted_section(words, len(own), items, folded=True)
    for title, lines in _asides(report, 200).items():
        yield from listing(title, lines, most, folded=True)
    yield from _lines("Warnings", [prose(warning) for warning in report.warnings], most)


def table_sections(report: Report, most: int) -> Iterator[Section]:
    suites = list(grouped(report.results, lambda result: result.suite).items())
    if (every := len(suites)) > most:
        suites = [pair for pair in suites if any(r.status != "pass" for r in pair[1])][:most]
        yield Section(["Suites with no table here"], [Items([], every - len(suites))], folded=True)
    for suite, results in suites:
        kind = results[0].kind
        is_suite = results[0].details.is_of_suite
        title: Line = (
            [Code(suite), f" ({kind})" * (kind != suite)] if is_suite else [Code(results[0].file)]
        )
        yield Section(title, view_of(results).tables(results, most), folded=is_suite)
    yield from usage_sections(report)


def closing_lines(report: Report, today: date | None = None, verbose: bool = False) -> list[Line]:
    """What the run cannot tell, and the command to run next."""
    lines: list[Line] = []
    if recorded := report.recorded():
        # Recordings that were made since the baseline can show one too.
        shows_one = model_lines(report) or any(result.has_shifted for result in report.results)
        sentence = "." if shows_one else ". Only a live mode can see a model change."
        lines.append([*replayed_line(report.results), _age(recorded[0], today), sentence])
    lines += _borrowed_lines(report)
    if report.selection:
        lines.append(selection_line(report.selection))
    if report.shard:
        part = f"Shard {report.shard.index} of {report.shard.count}."
        lines.append(
            prose(f"{part} `invary merge` gives the whole run's verdict, broad drift included.")
        )
    steps = next_steps(report, next(iter(worst_first(report.blocking)), None))
    return lines + [prose(step) for step in (steps if verbose else steps[:1])]


def _borrowed_lines(report: Report) -> Iterator[Line]:
    if borrowed := [result for result in report.results if result.borrowed]:
        gave = f", gave the first sample of {counted(len(borrowed), 'result')}."
        yield ["Your own recorder's cassettes, such as ", Code(borrowed[0].borrowed[0]), gave]
    if stale := [result for result in borrowed if result.is_stale]:
        yield [
            f"In {counted(len(stale), 'result')}, a reply was recorded for another request than ",
            *("the test now makes, as in ", Code(stale[0].borrowed[0])),
            *prose(f". To record those anew: `{command_like(report, 'run')} --mode missing`"),
        ]


def notices(report: Report) -> list[str]:
    """As plain text, for an entry point that does not print the report."""
    selection = [plain(selection_line(report.selection))] if report.selection else []
    told = (plain(_named(title, own)) for title, own in _notices(report).items() if own)
    return [*report.warnings, *selection, *told, *map(plain, _borrowed_lines(report))]


def selection_line(selection: Selection) -> Line:
    names: list[Line] = [[Code(clip(name))] for name in selection.left_out[:_MOST_NAMED]]
    more = len(selection.left_out) - len(names)
    return [
        f"This selection leaves out {counted(selection.of - selection.results, 'result')} with a "
        "baseline, so it cannot judge broad drift over the whole project. Not run: ",
        *joined(names),
        f" and {more:,} more." if more else ".",
    ]


def _age(day: str, today: date | None) -> str:
    try:
        days = (today - date.fromisoformat(day)).days if today else 0
    except ValueError:
        return ""
    return f", up to {counted(days, 'day')} old" if days > 0 else ""


def _lines(title: str, lines: list[Line], most: int, topic: Topic | None = None) -> list[Section]:
    return [Section([title], [first_items(lines, most)], topic=topic)] if lines else []


def drift_line(drift: Drift) -> Line:
    now, before = (with_interval(c.passed, c.samples) for c in (drift.now, drift.before))
    where = " in its steady results" if drift.steady_only else ""
    return [
        Code(drift.provider),
        f" passed {now} of samples{where}, was {before}. The fall is spread over "
        f"{counted(drift.results, 'result')}, and is too large for noise (p = {drift.chance:.1g}).",
        *([f" It began about the night of {drift.since}."] if drift.since else []),
        *([" ", *changes_line(drift.changes)] if drift.changes else []),
    ]


def _breakers(results: Sequence[Result]) -> Iterable[list[Result]]:
    return grouped((r for r in results if r.silent_breaker), lambda r: r.provider).values()


def _breaker_line(results: Sequence[Result]) -> Line:
    return [
        Code(results[0].provider),
        " answers without an error, and fails ",
        Code(clip(shown_names(check for result in results for check in result.failed))),
        f" in {counted(len(results), 'result')} that most providers pass",
    ]


def model_lines(report: Report, untold: bool = False) -> list[Line]:
    """`untold` leaves out what the first failure's own account says."""
    told = [r for r in worst_first(report.blocking)[:1] if untold and r.contrast]
    news = (
        served
        for served in report.served
        if not any(
            r.provider == served.provider and {*served.models} <= {*served.models_before, *r.models}
            for r in told
        )
    )
    lines: list[Line] = list({tuple(line): None for s in news if (line := served_change(s, s))})
    lines += [
        [Code(swap.provider), " answers like another model: ", Code(swap.evidence)]
        for swap in report.swaps
    ]
    return lines + [
        (
            named(r),
            " answers ",
            Code(r.answer or "nothing"),
            ", was ",
            Code(r.former_answer),
        )
        for r in report.results
        if r.former_answer is not None and (r.variant == "base" or r.status == "pass")
        if not (untold and r.blocks(report.fail_on))
    ]


def note_lines(report: Report, most_lines: int | None = None) -> list[Line]:
    """Past `most_lines` the last ones share a line, so that none is lost."""
    results = report.results
    suspects = (r for r in _let_through(report) if r.change == "suspect")
    lists: dict[str, Sequence[Line]] = {
        "The model changed": model_lines(report, untold=True),
        **_notices(report),
        "Suspect, below the baseline but within the noise": [_suspect(r) for r in suspects],
        "Passed, and not compared with the baseline's rate, since the conditions differ": [
            [Code(title_of(r))] for r in results if not r.details.is_comparable and not r.findings
        ],
        "Silent breaker": list(map(_breaker_line, _breakers(results))),
        **_asides(report, 100),
    }
    lines = [_named(title, listed) for title, listed in lists.items() if listed]
    lines += [["Warning: ", *prose(warning)] for warning in report.warnings[:_MOST_WARNINGS]]
    if (more := len(report.warnings) - _MOST_WARNINGS) > 0:
        lines[-1] = [*lines[-1], *prose(f" `--verbose` lists {counted(more, 'more warning')}.")]
    if most_lines is not None and len(lines) > most_lines:
        lines[most_lines - 1 :] = [joined(lines[most_lines - 1 :], " ")]
    return lines


def _named(title: str, listed: Sequence[Line]) -> Line:
    more = and_more(len(listed) - _MOST_NAMED, lead="; ")
    return [f"{title}: ", *joined(listed[:_MOST_NAMED], "; "), *more, "."]


def _suspect(result: Result) -> Line:
    line: Line = [Code(title_of(result)), f" passed {result.counts}, was {result.before}"]
    contrast = result.contrast
    is_new_reply = contrast and contrast.reply is not None and not contrast.is_accepted_sample
    own = next((each for each in result.findings if is_about_code(each.check)), None)
    if own and not is_new_reply:
        return [*line, ", and its own code may be flaky: ", Code(clip(own.evidence, 200))]
    for cause in result.causes[:1]:
        check, evidence = Code(shown_name(cause.check)), Code(clip(cause.evidence, 120))
        line = [*line, ", and fails ", check, ": ", evidence]
    return line
