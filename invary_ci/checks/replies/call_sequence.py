"""Whether all the replies of one sample hold the expected calls, in order and in number."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from invary_ci.base.errors import nearest
from invary_ci.base.text import clip, counted
from invary_ci.checks.replies.expectation import (
    ExpectedCall,
    MadeCall,
    satisfies,
    unmet_expectation,
)
from invary_ci.checks.replies.strict_json import parse_arguments
from invary_ci.wire.reply import Choice


class ExpectedCalls(Struct, frozen=True):
    ordered: tuple[ExpectedCall, ...] = ()
    counts: tuple[tuple[ExpectedCall, int], ...] = ()  # exactly so many; 0 forbids the call
    is_closed: bool = False  # no call may be made but those of `ordered`


def unmet_sequence(expected: ExpectedCalls, replies: Sequence[Choice]) -> Iterator[str]:
    """The calls of one reply are made at once, and so have no order."""
    by_reply = [_made(choice) for choice in replies]
    calls = [call for own in by_reply for call in own]
    came = clip(", then ".join(" + ".join(str(c.name) for c in own) for own in by_reply if own))
    miscounted = []
    for wanted, count in expected.counts:
        # A call whose arguments cannot be read may be the very one that is forbidden.
        unread = sum(not count and c.name == wanted.name and c.arguments is None for c in calls)
        made = unread or sum(satisfies(call, wanted) for call in calls)
        if made != count and (made or not count):
            miscounted.append(wanted)
            number = counted(count, "call") if count else "no call"
            yield f"expected {number} of {wanted}, got {made}"
    if expected.is_closed and len(calls) > len(expected.ordered):
        total = len(expected.ordered)
        yield f"expected {f'exactly {total}' if total else 'no call'}, got {came}"
    rest = [wanted for wanted in expected.ordered if wanted not in miscounted]
    if not rest:
        return
    related = [call for call in calls if any(call.name == wanted.name for wanted in rest)]
    text = replies[-1].text if replies else ""
    misses = [m for m in unmet_expectation(rest, related or calls, text) if not m.unwanted]
    yield from dict.fromkeys(miss.evidence for miss in misses)
    if not misses and not _is_in_order(rest, by_reply):
        yield f"expected {clip(', then '.join(map(str, rest)), 300)}, got {came}"


def undeclared_tool(expected: ExpectedCalls, declared: Collection[str]) -> tuple[str, str] | None:
    """A forbidden tool whose name is a slip for a declared one, and so could never be called."""
    for wanted, count in expected.counts:
        is_idle = not count and wanted.name not in declared
        if is_idle and (meant := nearest(wanted.name, declared, cutoff=0.9)):
            return wanted.name, meant
    return None


def _is_in_order(wanted: Sequence[ExpectedCall], by_reply: Sequence[Sequence[MadeCall]]) -> bool:
    """Each reply meets as many of the next expected calls as it can."""
    met = 0
    for calls in by_reply:
        start = met
        while met < len(wanted) and all(
            miss.unwanted for miss in unmet_expectation(wanted[start : met + 1], calls, "")
        ):
            met += 1
    return met == len(wanted)


def _made(choice: Choice) -> list[MadeCall]:
    parsed = ((call.name, parse_arguments(call.arguments or "{}")) for call in choice.calls)
    return [MadeCall(name, value if isinstance(value, dict) else None) for name, value in parsed]
