"""A comparison of two providers: whether a team can move, and at what cost."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from invary_ci.checks.check import shown_name
from invary_ci.checks.finding import fault_in
from invary_ci.common.stats import Counts, with_interval
from invary_ci.common.text import clip, counted
from invary_ci.gate.comparison import Comparison, PairKind, ResultPair
from invary_ci.report.advice import command
from invary_ci.report.behaviour import by_shift, causes_among, doubt_lines, guess_lines, sentence
from invary_ci.report.blocks import (
    VERDICT_TONES,
    Code,
    Item,
    Items,
    Line,
    Mark,
    Section,
    Table,
    Topic,
    counted_section,
    grouped_items,
    joined,
    prose,
)
from invary_ci.report.changes import difference_in, is_slight, label, marked
from invary_ci.report.costs import replayed_line
from invary_ci.report.failures import fault_of, others_lines, place_of
from invary_ci.report.show import request_parts
from invary_ci.results.result import NO_USAGE, Result, Usage, grouped

_ROOM = 200
_MOST_CHECKS = 3
_CALL = r"(?ms)^[\w.-]+\(\{.*?\}\)$"  # as `reply_text` writes one
# A section's title, and the words that count its results.
_KINDS: dict[PairKind, tuple[str, str]] = {
    "breaks": ("Breaks", "broken"),
    "other answer": ("Answers differently, where the case expects nothing", "answered differently"),
    "too few samples": ("May break: too few samples to tell it from noise", "in doubt"),
    "not judged": ("Not compared", "not compared"),
    "mends": ("Mends", "mended"),
    "noise": ("Differs, but within the noise", "within the noise"),
    "both fail": ("Fails at both", "failing at both"),
}
_WORSE: tuple[PairKind, ...] = ("breaks", "other answer", "too few samples")
_TOPICS: dict[PairKind, Topic] = {
    "breaks": "broke",
    "other answer": "broke",
    "too few samples": "doubt",
    "not judged": "doubt",
}
_BRIEF: tuple[PairKind, ...] = ("noise", "both fail")


def headline(comparison: Comparison) -> Line:
    counts = [(len(comparison.of(kind)), words) for kind, (_, words) in _KINDS.items()]
    parts = [f"{count:,} {words}" for count, words in counts if count]
    # Where the broken results are all that fell, there is nothing broad to add.
    is_broad = comparison.of("noise") or not comparison.of("breaks")
    parts += ["a broad fall"] if comparison.broad_fall is not None and is_broad else []
    total = counted(len(comparison.pairs), "result")
    other_calls = sum(map(_has_other_calls, comparison.pairs))
    parts += [f"{other_calls:,} with other tool calls"] if other_calls else []
    shifted, doubts = len(comparison.shifted), len(comparison.may_have_shifted)
    parts += [f"{shifted:,} with other behaviour"] if shifted else []
    parts += [f"{doubts:,} that may behave differently"] if doubts else []
    alike = sum(not (_has_shifts(p) or _has_other_calls(p)) for p in comparison.of("same"))
    parts.append(f"{alike:,} of {total} pass alike")
    failure = "SOMETHING BREAKS" if comparison.breaks else "BEHAVIOUR CHANGES"
    words = {"pass": "NOTHING BREAKS", "fail": failure, "inconclusive": "INCONCLUSIVE"}
    verdict = Mark(words[comparison.verdict], VERDICT_TONES[comparison.verdict])
    move: Line = [" from ", Code(comparison.old), " to ", Code(comparison.new)]
    return [verdict, *move, ": " + ", ".join(parts)]


def status_of(pair: ResultPair) -> str:
    """The one thing that matters most about it."""
    if pair.new.has_shifted:
        return "other behaviour"
    if pair.difference != "same":
        return _KINDS[pair.difference][1]
    if _has_shifts(pair):
        return "in doubt"
    return "other tool calls" if _has_other_calls(pair) else "pass alike"


def evidence_of(pair: ResultPair) -> list[Line]:
    shifts = causes_among([each for each in pair.new.shifts if each.fails or not each.cases])
    return [*map(sentence, shifts), *_item([pair]).body]


def sections(comparison: Comparison, most: int, verbose: bool = False) -> Iterator[Section]:
    """`verbose` tells each result on its own, and not each cause once."""
    listed_by = "a narrower --case" if verbose else "--verbose"
    for kind, (title, _) in _KINDS.items():
        pairs, is_brief = comparison.of(kind), kind in _BRIEF
        groups = grouped(pairs, id if verbose else _cause).values()
        item = partial(_item, with_replies=verbose or not is_brief)
        items = grouped_items(groups, most, item, listed_by)
        yield from counted_section(
            title, len(pairs), items, folded=is_brief, topic=_TOPICS.get(kind)
        )
    if judged := [pair for pair in comparison.pairs if pair.difference != "not judged"]:
        yield from _behaviour(comparison, most, verbose, listed_by)
        others = [[pair] for pair in comparison.pairs if _has_other_calls(pair)]
        title = "Passes at both, with other tool calls in the sample shown"
        yield from counted_section(
            title, len(others), grouped_items(others, most, _item, listed_by)
        )
        yield Section(["Side by side, over the results that were compared"], [_totals(judged)])


def closing_lines(comparison: Comparison, again: str, cassettes: str | None) -> list[Line]:
    """`again` made the comparison, but for its mode. With no `cassettes`, nothing was kept."""
    lines: list[Line] = []
    if (chance := comparison.broad_fall) is not None:
        lines.append([f"The fall over all results is too large for noise (p = {chance:.1g})."])
    if untested := [p for p in comparison.of("both fail") if not p.old.passed + p.new.passed]:
        count = counted(len(untested), "result")
        lines.append([f"No sample of {count} passed at either, so a break there may not show."])
    results = [result for pair in comparison.pairs for result in (pair.old, pair.new)]
    if replayed := replayed_line(results):
        lines.append([*replayed, ". Latencies are as recorded."])
    used = sum((result.usage for result in results), NO_USAGE)
    if used.uncounted:
        share = f"{used.uncounted:,} of the {used.replies:,} replies"
        lines.append([f"Tokens and cost leave out {share}, which came with no count of tokens."])
    worse = iter([*(p for kind in _WORSE for p in comparison.of(kind)), *comparison.shifted])
    if cassettes and (pair := next(worse, None)):
        folder = None if cassettes == "cassettes" else cassettes
        show = command("show", pair.new.suite, pair.new.case, pair.new.provider, folder)
        lines.append(prose(f"To see the first difference in full: `{show}`"))
    if any(result.problem and result.problem.kind == "unrecorded" for result in results):
        lines.append(prose(f"To record what is missing: `{again} --mode missing`"))
    elif doubtful := [*comparison.of("too few samples", "noise"), *comparison.may_have_shifted]:
        samples = max(10, 2 * max(pair.new.samples for pair in doubtful))
        mode = "missing" if cassettes else "live"
        is_open = any(pair.difference != "noise" or _has_shifts(pair) for pair in doubtful)
        aim = "decide what is in doubt" if is_open else "see smaller differences"
        lines.append(prose(f"To {aim}: `{again} --mode {mode} --samples {samples}`"))
    return lines


def _behaviour(
    comparison: Comparison, most: int, verbose: bool, listed_by: str
) -> Iterator[Section]:
    """A shift's "now" is the new provider, and its "before" the old one."""
    pairs, items = {pair.new.key: pair for pair in comparison.shifted}, []
    for shift, (result, *others) in by_shift([pair.new for pair in pairs.values()]):
        pair = pairs[result.key]
        at: Line = [_name(pair), " at ", place_of(result)]
        head = [Code(result.suite)] if shift.cases else at
        body = [["For example, ", *at]] if shift.cases else list[Line]()
        body += [*guess_lines(result), *_side_by_side(pair)]
        words = "Also in" if shift.cases else f"`{shift.trait}` differs too in"
        body += others_lines([[_name(pairs[each.key])] for each in others], words, in_full=verbose)
        items.append(Item([*head, ": ", *sentence(shift)], body))
    doubts = [
        Item([_name(pair), ": ", *line], _side_by_side(pair))
        for pair in comparison.may_have_shifted
        for _, line in doubt_lines([pair.new])
    ]
    for title, own, count in (
        ("Behaves differently", items, len(pairs)),
        ("May behave differently: too few samples to tell it from noise", doubts, len(doubts)),
    ):
        listed = Items(own[:most], len(own[most:]), listed_by)
        topic: Topic = "changed" if own is items else "doubt"
        yield from counted_section(title, count if own else 0, listed, topic=topic)


def _has_shifts(pair: ResultPair) -> bool:
    """Sure or in doubt. One that is only told does not count."""
    return any(shift.fails or not shift.cases for shift in pair.new.shifts)


def _has_other_calls(pair: ResultPair) -> bool:
    """No check objects, but a reader may. Spacing and the order of arguments do not count."""
    sides = pair.old, pair.new
    is_told = pair.difference != "same" or _has_shifts(pair)
    if is_told or not any(result.usage.tool_calls for result in sides):
        return False
    old, new = (_call_parts(result) for result in sides)
    return old != new


def _replies(result: Result) -> tuple[str, ...]:
    return (*result.traffic.earlier_replies, result.traffic.reply) if result.traffic else ("",)


def _returned(result: Result) -> str:
    return (result.traffic.returned or "").strip() if result.traffic else ""


def _calls(result: Result) -> list[str]:
    return re.findall(_CALL, "\n".join(_replies(result)))


def _call_parts(result: Result) -> list[str]:
    return sorted(re.split("[,{}]", re.sub(r"\s", "", ",".join(_calls(result)))))


def _cause(pair: ResultPair) -> object:
    if pair.difference == "not judged":
        return pair.old.suite, *(r.problem and r.problem.kind for r in (pair.old, pair.new))
    answers = (pair.old.answer, pair.new.answer) if pair.new.status == "pass" else ()
    return fault_of(pair.old), fault_of(pair.new), answers


def _name(pair: ResultPair) -> Code:
    return Code(clip(" / ".join(pair.old.key[:3]), 200), result=pair.new.key)


def _item(group: Sequence[ResultPair], with_replies: bool = True) -> Item:
    pair, *others = group
    old, new = pair.old, pair.new
    where = place_of(old)
    counts: list[Line] = [[f"{r.counts} at ", Code(r.provider)] for r in (old, new)]
    how = ", which fails in a new way" * (pair.difference == "breaks" and not old.passed)
    head: Line = [_name(pair), " passed ", *joined(counts, " and "), f"{how} (", where, ")"]
    body: list[Line] = []
    if pair.difference == "not judged":
        head = [_name(pair), " at ", where]
        for result in (old, new):
            if problem := result.problem:
                advice = prose(f" {problem.remedy}") if problem.kind != "unrecorded" else []
                body.append([Code(result.provider), ": ", Code(problem.cause), ".", *advice])
    elif with_replies:
        for result in (new, old):
            body += _cause_lines(result, _MOST_CHECKS)
        body += _side_by_side(pair)
    else:
        body += _cause_lines(new, 1)
    return Item(head, body + others_lines([[_name(each)] for each in others], "The same in"))


def _side_by_side(pair: ResultPair) -> list[Line]:
    old, new = pair.old, pair.new
    sides = [(own, other) for own, other in ((old, new), (new, old)) if own.traffic]
    lines = _prompt_lines(old)
    lines += [_reply(own, other, _telling_turn(old, new)) for own, other in sides]
    if _returned(old) != _returned(new):
        lines += [
            _said(own, other, "makes your code return", _returned(own), _returned(other))
            for own, other in sides
            if _returned(own)
        ]
    return lines


def _prompt_lines(result: Result) -> list[Line]:
    """What the user said last, in the sample's first request."""
    if not (traffic := result.traffic):
        return []
    parts = request_parts((*traffic.earlier_requests, traffic.request)[0])
    said = [text for role, text in parts if role == "user" and text]
    return [[label("prompt"), Code(clip(text, _ROOM))] for text in said[-1:]]


def _cause_lines(result: Result, most: int) -> list[Line]:
    """The first finding of each check."""
    causes = [own[0] for own in grouped(result.causes, lambda f: f.check).values()][:most]
    lines: list[Line] = [
        [
            Code(result.provider),
            " fails ",
            Code(shown_name(f.check)),
            ": ",
            Code(clip(f.evidence, 400)),
        ]
        for f in causes
    ]
    more = len(result.causes) - len(causes) + sum(result.findings_left_out.values())
    if lines and more:
        lines[-1] = [*lines[-1], f" (and {counted(more, 'more finding')})"]
    return lines


def _telling_turn(old: Result, new: Result) -> int:
    """The last that a finding quotes, or else the last in which the two differ."""
    if len(_replies(old)) != len(_replies(new)):
        return -1
    turns = list(enumerate(zip(_replies(old), _replies(new), strict=True)))[::-1]
    quoted = (n for n, (a, b) in turns if fault_in(b, new.causes) or fault_in(a, old.causes))
    return next(quoted, next((n for n, (a, b) in turns if a != b), -1))


def _reply(own: Result, other: Result, turn: int) -> Line:
    reply, others = _replies(own)[turn], _replies(other)[turn]
    if not (own.causes or other.causes) and _call_parts(own) != _call_parts(other):
        reply, others = ("\n".join(_calls(r)) or _replies(r)[-1] for r in (own, other))
    return _said(own, other, "says", reply, others)


def _said(own: Result, other: Result, verb: str, text: str, others: str) -> Line:
    fault = fault_in(text, own.causes)
    if fault is None and not other.causes:
        fault = difference_in(text, others)
        if (own.shifts or other.shifts) and not is_slight(fault, text):
            fault = None
    padding = " " * max(0, len(other.provider) - len(own.provider))
    return [Code(own.provider), Mark(f" {verb}: {padding}", "side"), *marked(text, fault, _ROOM)]


def _totals(pairs: Sequence[ResultPair]) -> Table:
    sides = [pair.old for pair in pairs], [pair.new for pair in pairs]
    usage = [sum((result.usage for result in side), NO_USAGE) for side in sides]
    counts = [Counts(sum(r.passed for r in side), sum(r.samples for r in side)) for side in sides]
    models = (sorted({model for result in side for model in result.models}) for side in sides)
    rows: list[list[Line]] = [
        [["served model"], *([Code(clip(", ".join(own)) or "–")] for own in models), []],
        [["samples passed"], *([with_interval(c.passed, c.samples)] for c in counts), []],
    ]
    # By the reply, since the two may have taken different numbers of samples.
    figures: dict[str, tuple[Callable[[Usage], float | None], str]] = {
        "mean latency": (lambda used: used.latency_ms / used.replies, "{:,.0f} ms"),
        "slowest reply": (lambda used: used.slowest_ms, "{:,.0f} ms"),
        "input tokens a reply": (lambda used: _mean(used.input_tokens, used), "{:,.0f}"),
        "output tokens a reply": (lambda used: _mean(used.output_tokens, used), "{:,.0f}"),
        "of the input, cached": (lambda used: _mean(used.cache_read_tokens, used), "{:,.0f}"),
        "of the output, reasoning": (lambda used: _mean(used.reasoning_tokens, used), "{:,.0f}"),
        "cost of 1,000 replies": (
            lambda used: None if (cost := used.whole_cost) is None else _mean(1000 * cost, used),
            "{:,.4f}",
        ),
    }
    for title, (figure, form) in figures.items() if all(used.replies for used in usage) else ():
        old, new = map(figure, usage)
        if title.startswith("of the") and not (old or new):
            continue
        lacks = (
            "no price is known" if used.replies > used.uncounted else "not reported"
            for used in usage
        )
        cells = [
            why if each is None else form.format(each)
            for each, why in zip((old, new), lacks, strict=True)
        ]
        change = f"{new / old - 1:+.0%}" if old and new is not None else ""
        change = "none" if change[1:] == "0%" else change
        rows.append([[title], *([cell] for cell in cells), [change]])
    return Table(["", Code(sides[0][0].provider), Code(sides[1][0].provider), "change"], rows)


def _mean(total: float, used: Usage) -> float | None:
    """Over the replies that came with a count of tokens."""
    return total / replies if (replies := used.replies - used.uncounted) else None
