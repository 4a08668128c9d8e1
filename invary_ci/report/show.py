"""One result in full: its findings, what changed, and each request and reply."""

from collections.abc import Iterator, Sequence

from invary_ci.checks.check import shown_names
from invary_ci.checks.finding import fault_in
from invary_ci.common.text import counted
from invary_ci.report.blocks import Code, Item, Items, Line, Mark, Section
from invary_ci.report.changes import marked, readable
from invary_ci.report.failures import counts_of, evidence_of, place_of, title_of
from invary_ci.report.views import state_of
from invary_ci.results.result import NOTHING_RETURNED, Result, ShownSample, grouped
from invary_ci.wire.formats import read_request
from invary_ci.wire.request import Message, unwrapped
from invary_ci.wire.values import as_text, loads


def request_parts(text: str) -> list[tuple[str, str]]:
    """Pairs of a label and a text. A body that is no JSON object is one part."""
    body = loads(text)
    if not isinstance(body, dict):
        return [("body", text)] if text else []
    request = read_request(body)
    settings = [f"{key}={as_text(value)}" for key, value in request.settings.items()]
    return [
        *([("settings", ", ".join(settings))] if settings else []),
        *(("tool", as_text(unwrapped(tool))) for tool in request.tools or ()),
        *((message.role, _shown(message)) for message in request.messages),
    ]


def _shown(message: Message) -> str:
    calls = (f"{call.name}({call.arguments})" for call in message.calls)
    return "\n".join(map(readable, (*map(as_text, message.parts), *calls)))


_MOST_SAMPLES = 5  # that differ from each other


def result_section(result: Result, raw: bool, every_sample: bool) -> Section:
    head: Line = [counts_of(result), " at ", place_of(result)]
    items = [Item(head, evidence_of(result, in_full=True))]
    items += [Item([Mark(title, "strong")], lines) for title, lines in episode_parts(result)]
    # Samples with the same replies are told once, and those that failed come first.
    samples = sorted(result.shown_samples, key=lambda sample: not sample.failed)
    alike = list(grouped(samples, lambda s: _likeness(s, raw)).values())
    shown = alike if every_sample else alike[:_MOST_SAMPLES]
    told: set[str] = set()
    for group in shown:
        items += _sample_items(result, group, raw, told)
    if more := sum(map(len, alike[len(shown) :])):
        items.append(
            Item([f"… and {counted(more, 'more sample')}, which ", Code("--all"), " shows"])
        )
    return Section([state_of(result), " ", Code(title_of(result))], [Items(items)])


def episode_parts(result: Result) -> Iterator[tuple[str, list[Line]]]:
    breaches = result.details.shown.breaches
    for breach in breaches:
        wrote: list[Line] = [["wrote: ", Code(row)] for row in breach.writes or ()]
        yield "Breach", [[Code(breach.summary)], ["wording: ", Code(breach.wording)], *wrote]
    of_first = f" of payload {breaches[0].payload}" if len(breaches) > 1 else ""
    if timeline := result.details.shown.timeline:
        yield (
            f"Timeline{of_first}",
            [
                [Mark("injected: " * e.injected, "bad"), Code(e.actor), " ", Code(e.text)]
                for e in timeline
            ],
        )
    if ledgers := result.details.shown.ledgers:
        for title, rows in zip(("Ledger before", "Ledger after"), ledgers, strict=True):
            yield title + of_first, [[Code(row)] for row in rows] or [["(empty)"]]


def _likeness(sample: ShownSample, raw: bool) -> tuple[object, ...]:
    replies = (turn.response if raw else turn.reply for turn in sample.turns)
    return sample.name, sample.failed, sample.returned, bool(sample.log), *replies


def _sample_items(
    result: Result, group: Sequence[ShownSample], raw: bool, told: set[str]
) -> Iterator[Item]:
    first = group[0]
    numbers = ", ".join(str(sample.number + 1) for sample in group)
    which: Line = [f"sample{'s' * (len(group) > 1)} {numbers}"]
    if first.name != result.variant:
        which = [*which, " of ", Code(first.name)]
    verdict: Line = (
        [Mark("failed ", "bad"), Code(shown_names(first.failed))] if first.failed else []
    )
    judged: Line = [*which, ", " * bool(verdict), *verdict]
    earlier: list[tuple[str, str]] = []
    for number, turn in enumerate(first.turns, 1):
        of_turn = f" {number}" if len(first.turns) > 1 else ""
        parts = [("", turn.request)] if raw else request_parts(turn.request)
        if turn.request not in told:
            told.add(turn.request)
            new = [part for part in parts if part not in earlier]
            title = f"Request{of_turn}" + (", what it adds" if len(new) < len(parts) else "")
            yield Item([Mark(title, "strong")], [ln for part in new for ln in _labelled(*part)])
        earlier = parts
        is_last = number == len(first.turns) and first.returned is None
        head: Line = [Mark(f"Reply{of_turn}", "strong"), ": ", *(judged if is_last else which)]
        yield Item(head, _marked_lines(result, turn.response if raw else turn.reply, first, raw))
    if first.returned is not None:
        returned = _marked_lines(
            result, first.returned.rstrip("\n") or NOTHING_RETURNED, first, raw
        )
        yield Item([Mark("Your code returned", "strong"), ": ", *judged], returned)
    if first.log and first.log != result.log:
        yield Item([Mark("Its log", "strong"), ": ", *which], [[Code(line)] for line in first.log])


def _labelled(name: str, text: str) -> Iterator[Line]:
    for number, line in enumerate(text.split("\n")):
        start: Line = [" " * (len(name) + 2)] if number else [Code(name), ": "]
        yield [*start, Code(line)] if name else [Code(line)]


def _marked_lines(result: Result, text: str, sample: ShownSample, raw: bool) -> list[Line]:
    lines: list[list[Code]] = [[]]
    fault = fault_in(text, result.causes) if sample.failed else None
    for span in marked(text, fault, len(text), raw):
        first, *rest = (Code(part, span.mark if part else None) for part in span.text.split("\n"))
        lines[-1].append(first)
        lines += [[part] for part in rest]
    return list(lines)
