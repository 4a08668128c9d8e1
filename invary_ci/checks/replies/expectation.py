"""Whether the calls are those that the case expects and the request allows."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from invary_ci.checks.finding import Flaw, Span
from invary_ci.checks.replies.strict_json import parse_arguments, span_of
from invary_ci.common.paths import ABSENT, Differ, Difference, JsonPath, show_path, unpaired
from invary_ci.common.text import clip, counted, excerpt, first_difference, quoted
from invary_ci.wire.reply import Choice
from invary_ci.wire.request import ToolChoice
from invary_ci.wire.values import as_text


class ExpectedCall(Struct, frozen=True):
    name: str
    arguments: dict[str, Any]
    exact: bool = False  # otherwise the call may hold more, and other calls may come with it

    def __str__(self) -> str:
        return f"{self.name}({quoted(self.arguments, 200) if self.arguments else ''})"


class MadeCall(Struct, frozen=True):
    name: str | None
    arguments: dict[str, Any] | None  # None where they do not parse
    text: str = ""  # of the arguments


class Miss(Flaw, frozen=True):
    call: int | None = None  # the call that came nearest
    path: JsonPath = ()

    @property
    def unwanted(self) -> bool:
        """A call was made that should not have been."""
        return self.code in ("not_allowed", "unexpected", "too_many")


def calls_in(choice: Choice) -> list[MadeCall]:
    parsed = ((call, parse_arguments(call.arguments or "{}")) for call in choice.calls)
    return [
        MadeCall(call.name, value if isinstance(value, dict) else None, call.arguments or "")
        for call, value in parsed
    ]


def unmet_choice(demand: ToolChoice, calls: Sequence[MadeCall], text: str) -> Iterator[Miss]:
    allowed = " or ".join(sorted(demand.allowed or ()))
    if demand.required and not calls:
        wanted = f" of {allowed}" if allowed else ""
        yield _instead(f"tool_choice demands a call{wanted}", "demanded", calls, text)
    for call in calls if demand.allowed is not None else ():
        if call.name not in (demand.allowed or ()) and not (allowed and call.name is None):
            wanted = f"tool_choice allows {allowed or 'no call'}"
            yield _instead(wanted, "not_allowed", [call], text, call.name)


def unmet_expectation(
    expected: Sequence[ExpectedCall], calls: Sequence[MadeCall], text: str
) -> Iterator[Miss]:
    """Each expected call needs a call of its own, in any order. None expected: none may be made."""
    if not expected and calls:
        yield _instead("expected no call", "unexpected", calls, text, calls[0].name)
    owners: dict[int, int] = {}

    def fits(wanted: int, made: int) -> bool:
        return satisfies(calls[made], expected[wanted])

    unmet = [expected[at] for at in unpaired(len(expected), len(calls), fits, owners)]
    if len(calls) > len(expected) and any(want.exact for want in expected):
        more = f"got {len(calls)}: {_came(calls, text)}"
        yield Miss(f"expected exactly {counted(len(expected), 'call')}, {more}", "too_many")
    for want in unmet:
        spare = [i for i, call in enumerate(calls) if call.name == want.name and i not in owners]
        if not spare:
            code = "other_call" if calls else "no_call"
            yield _instead(f"expected a call of {want}", code, calls, text, want.name)
            continue
        if want.exact:  # so that one damaged call is not held against two targets
            owners[spare[0]] = expected.index(want)
        yield from _argument_misses(calls[spare[0]], spare[0], want)


def _instead(
    wanted: str, code: str, calls: Sequence[MadeCall], text: str, tool: str | None = None
) -> Miss:
    """It points at what came: the first call, or else the text."""
    span = Span.of(calls[0].name or "" if calls else text.strip())
    return Miss(f"{wanted}, got {_came(calls, text)}", code, span, tool)


def _argument_misses(call: MadeCall, at: int, want: ExpectedCall) -> Iterator[Miss]:
    if call.arguments is None:
        evidence = f"{want.name}: the arguments could not be read"
        yield Miss(evidence, "unread", tool=want.name, call=at)
        return
    for each in _unmet_arguments(call, want):
        field, span = show_path(each.path), span_of(call.text, each.path)
        evidence = f"{want.name} {field}: {_contrast(each.old, each.new)}"
        yield Miss(evidence, "argument", span, want.name, field, call=at, path=each.path)


def satisfies(call: MadeCall, want: ExpectedCall) -> bool:
    if call.name != want.name:
        return False
    if not want.arguments and not want.exact:
        return True
    return not any(_unmet_arguments(call, want))


def _unmet_arguments(call: MadeCall, want: ExpectedCall) -> Iterator[Difference]:
    found = Differ().differences(want.arguments, call.arguments)
    return (each for each in found if want.exact or each.old is not ABSENT)


def _contrast(wanted: Any, came: Any) -> str:
    """Long values are shown where they part, since both may begin alike."""
    if came is ABSENT:
        return f"expected {quoted(wanted)}, but it is absent"
    if wanted is ABSENT:
        return f"expected it to be absent, got {quoted(came)}"
    if quoted(wanted) != quoted(came):
        return f"expected {quoted(wanted)}, got {quoted(came)}"
    left, right = as_text(wanted), as_text(came)
    at = first_difference(left, right)
    return (
        f"expected {len(left):,} characters, got {len(right):,}; at character {at + 1:,} "
        f"expected {quoted(excerpt(left, at, 20))}, got {quoted(excerpt(right, at, 20))}"
    )


def _came(calls: Sequence[MadeCall], text: str) -> str:
    if calls:
        return clip(", ".join(call.name or "a call" for call in calls))
    return (
        f"no call, and the text {quoted(text.strip())}" if text.strip() else "no call and no text"
    )
