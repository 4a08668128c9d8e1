"""`invary history`: what happened, and the figures of the latest nights."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from invary_ci.checks.check import shown_names
from invary_ci.common.stats import Counts
from invary_ci.common.text import clip, counted
from invary_ci.nights.events import HistoryEvent
from invary_ci.nights.format import Row
from invary_ci.nights.history import History
from invary_ci.report.advice import command
from invary_ci.report.behaviour import causes_among, sentence
from invary_ci.report.blocks import Code, Item, Items, Line, Mark, Section, Table, prose
from invary_ci.report.costs import cost_text
from invary_ci.report.failures import fall_lines, next_line
from invary_ci.results.result import NO_USAGE, ResultKey, grouped, title_of_key


class Figures(Struct, frozen=True, gc=False):
    night: str
    counts: Counts
    latency_ms: float  # of a mean reply
    tokens: int
    cost: float | None


def by_provider(history: History) -> dict[str, list[Figures]]:
    """The rate is of screening samples, since the gate takes more only of what fails.

    Tokens and cost are what was spent on the cases, in every run of the night.
    """
    spent = grouped(
        ((name, run.night, s.usage) for run in history.runs for name, s in run.served.items()),
        lambda each: each[:2],
    )
    figures: dict[str, list[Figures]] = {}
    for provider, keys in grouped(history.rows, lambda key: key[3]).items():
        rows = (row for key in keys for row in history.rows[key])
        for night, own in sorted(grouped(rows, lambda row: row.night).items()):
            screened = [row.rare.screening or row for row in own]
            counts = Counts(sum(s.passed for s in screened), sum(s.samples for s in screened))
            usage = sum((each[2] for each in spent.get((provider, night), ())), NO_USAGE)
            latency = sum(row.latency_ms for row in own) / len(own)
            tokens = usage.input_tokens + usage.output_tokens
            figures.setdefault(provider, []).append(
                Figures(night, counts, latency, tokens, usage.whole_cost)
            )
    return figures


def of_result(rows: Sequence[Row]) -> list[Figures]:
    figures = []
    for row in rows:
        sent, got = row.input_tokens * row.samples, row.output_tokens * row.samples
        cost = None if row.cost is None else row.cost * row.samples / 1e6
        counts = Counts(row.passed, row.samples)
        figures.append(Figures(row.night, counts, row.latency_ms, sent + got, cost))
    return figures


CONDITIONAL = " after an edit to what is asked of it. If that is undone, the fall is named again."
_MOST_EVENTS, _MOST_RESULTS, _MOST_SHIFTS = 30, 10, 5
_LISTED_BY = "a narrower --case"
_MARKED = ("accepted", "swap", "fall", "drift", "changed")


def headline(history: History, events: Sequence[HistoryEvent]) -> Line:
    nights = sorted({run.night for run in history.runs})
    named = Counter("change" if event.shifts else "fall" for event in events if event.is_open)
    listed = " and ".join(counted(times, what) for what, times in named.items())
    state = f"{listed} still named" if named else "No open fall or change"
    span = f"{counted(len(nights), 'night')}, {nights[0]} to {nights[-1]}"
    return [
        Mark(state, "bad" if named else "good"),
        f": {counted(len(history.rows), 'result')} over {span}",
    ]


def event_sections(events: Sequence[HistoryEvent], most: int = _MOST_EVENTS) -> Iterator[Section]:
    if standing := [event for event in events if event.is_open]:
        named = [_item([event]) for event in standing]
        named[0] = Item(named[0].head, [*named[0].body, next_line(_advice(standing[0]))])
        title = "Still named, with what fell first on top"
        listed = Items(named[:most], len(named[most:]), _LISTED_BY)
        yield Section([title], [listed], topic="broke")
    # One `accept` or one edit reaches many results, and is told once.
    alike = grouped(
        events,
        lambda e: (
            e.night,
            e.kind,
            e.provider,
            e.fall and e.key,
            bool(e.key),
            e.is_conditional,
            e.suite,
            e.text,
            tuple(each.key for each in e.shifts),
        ),
    )
    if items := [_item(own, briefly=own[0].is_open) for own in alike.values()]:
        title = "What happened" + " of late" * (len(items) > most)
        yield Section([title], [Items(items[-most:], len(items[:-most]), _LISTED_BY)])


def _advice(event: HistoryEvent) -> str:
    suite, case = event.key[:2] if event.key else (event.suite, None)
    run, accept, show = (
        command(verb, suite, case, event.provider) for verb in ("run", "accept", "show")
    )
    look = f"To see what it does now: `{show} --mode live`. " if case else ""
    reason = ' --reason "…"' * (event.kind != "changed")
    return (
        f"{look}Undo what changed then, or pin the model. "
        f"If it is meant: `{run} --mode record && {accept}{reason}`"
    )


def figure_sections(
    history: History, events: Sequence[HistoryEvent], nights: int
) -> Iterator[Section]:
    for provider, figures in by_provider(history).items():
        own = [event for event in events if event.provider == provider]
        yield Section([Code(provider)], [figure_table(figures[-nights:], own)])
    keys = worst_first(history, events)
    if len(keys) > _MOST_RESULTS:  # too many for a table each, unless they fell
        fell = {event.key for event in events if event.is_open}
        keys = [key for key in keys if key in fell][:_MOST_RESULTS]
    for key in keys:
        figures = of_result(history.rows[key][-nights:])
        own = [event for event in events if event.key == key]
        yield Section([Code(title_of_key(key))], [figure_table(figures, own)])


def closing_lines(history: History) -> list[Line]:
    more = prose("`--html FILE` draws every result, and `--case GLOB` narrows these tables.")
    return [more] if len(history.rows) > _MOST_RESULTS else []


def worst_first(history: History, events: Sequence[HistoryEvent]) -> list[ResultKey]:
    falls = sorted((e for e in events if e.fall or e.shifts), key=lambda event: not event.is_open)
    rates = {
        key: sum(row.passed for row in rows) / sum(row.samples for row in rows)
        for key, rows in history.rows.items()
    }
    ranked = [event.key for event in falls if event.key] + sorted(rates, key=rates.__getitem__)
    return list(dict.fromkeys(ranked))


def figure_table(figures: Sequence[Figures], events: Sequence[HistoryEvent]) -> Table:
    marks = grouped((e for e in events if e.kind in _MARKED), lambda event: event.night)
    is_priced = any(each.cost is not None for each in figures)
    rows = []
    for each in figures:
        cells = [each.night, passed_text(each.counts), f"{each.latency_ms:,.0f} ms"]
        cells += [f"{each.tokens:,}", *[cost_text(each.cost)] * is_priced]
        cells.append(", ".join(dict.fromkeys(event.kind for event in marks.get(each.night, ()))))
        rows.append([[cell] for cell in cells])
    return Table(["night", "passed", "mean reply", "tokens", *["cost"] * is_priced, "events"], rows)


def passed_text(counts: Counts) -> str:
    return f"{counts} ({100 * counts.passed // counts.samples}%)" if counts.samples else "–"


def subject_of(event: HistoryEvent) -> str:
    if event.key:
        return title_of_key(event.key)
    return f"{event.suite} @ {event.provider}" if event.suite else event.provider


def _item(alike: Sequence[HistoryEvent], briefly: bool = False) -> Item:
    event = alike[0]
    subject: Line = [Code(subject_of(event), result=event.key)]
    if len(alike) > 1:
        subject = [*subject, f" and {counted(len(alike) - 1, 'other result')}"]
    said: dict[str, Line] = {
        "accepted": [" went by a newly accepted baseline"],
        "edited": [" had another request, which began a new series"],
        "served": [" first served ", Code(clip(event.text))],
        "swap": [" served another model, as the watch found: ", Code(clip(event.text, 600))],
        "fall": [" fell, and was named on ", Code(event.fall.named if event.fall else "")],
        "drift": [" began a broad drift"],
        "changed": [" changed its behaviour"],
        "recovered": [" recovered" if event.key else " no longer drifted"],
    }
    if event.shifts:
        said["recovered"] = [" was no longer named as changed"]
    if event.is_conditional:
        said["recovered"] = [" recovered", CONDITIONAL]
    if event.last_run and not briefly:
        last = f"; last {'judged' if event.is_open else 'named'} on {event.last_run}"
        said["fall"] = [*said["fall"], last]
    body = fall_lines(event.fall) if event.fall and not briefly else []
    if event.failed and not briefly:
        body.append(["What failed: ", Code(clip(shown_names(event.failed), 200))])
    if event.kind == "accepted" and event.text:
        body = [["accepted because: ", Code(clip(event.text, 300))]]
    if event.kind == "changed" and not briefly:
        body = list(map(sentence, causes_among(event.shifts)[:_MOST_SHIFTS]))
    return Item([Mark(event.night, "strong"), " ", *subject, *said[event.kind]], body)
