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
    unwanted: bool = False  # a call was made that should not have been


def calls_in(choice: Choice) -> list[MadeCall]:
    parsed = ((call, parse_arguments(call.arguments or "{}")) for call in choice.calls)
    return [
        MadeCall(call.name, value if isinstance(value, dict) else None, call.arguments or "")
        for call, value in parsed
    ]


def unmet_choice(demand: ToolChoice, calls: Sequence[MadeCall], text: str) -> Iterator[Miss]:
    if demand.required and not calls:
        wanted = f" of {' or '.join(sorted(demand.allowed))}" if demand.allowed else ""
        yield Miss(
            f"tool_choice demands a call{wanted}, got {_came(calls, text)}",
            "demanded",
            Span.of(text.strip()),
        )
    for call in calls:
        if demand.allowed is not None and call.name not in demand.allowed:
            if demand.allowed and call.name is None:
                continue
            allowed = " or ".join(sorted(demand.allowed)) or "no call"
            yield Miss(
                f"tool_choice allows {allowed}, got {_came([call], text)}",
                "not_allowed",
                Span.of(call.name or ""),
                call.name,
                unwanted=True,
            )


def unmet_expectation(
    expected: Sequence[ExpectedCall], calls: Sequence[MadeCall], text: str
) -> Iterator[Miss]:
    """Each expected call needs a call of its own, in any order. None expected: none may be made."""
    if not expected and calls:
        yield Miss(
            f"expected no call, got {_came(calls, text)}",
            "unexpected",
            Span.of(calls[0].name or ""),
            calls[0].name,
            unwanted=True,
        )
    owners: dict[int, int] = {}

    def fits(wanted: int, made: int) -> bool:
        return satisfies(calls[made], expected[wanted])

    unmet = [expected[at] for at in unpaired(len(expected), len(calls), fits, owners)]
    if len(calls) > len(expected) and any(want.exact for want in expected):
        more = f"got {len(calls)}: {_came(calls, text)}"
        yield Miss(
            f"expected exactly {counted(len(expected), 'call')}, {more}", "too_many", unwanted=True
        )
    for want in unmet:
        spare = [i for i, call in enumerate(calls) if call.name == want.name and i not in owners]
        if want.exact and spare:  # so that one damaged call is not held against two targets
            owners[spare[0]] = expected.index(want)
        if not spare:
            code, came = ("other_call", calls[0].name or "") if calls else ("no_call", text.strip())
            yield Miss(
                f"expected a call of {want}, got {_came(calls, text)}",
                code,
                Span.of(came),
                want.name,
            )
        elif calls[spare[0]].arguments is None:
            yield Miss(
                f"{want.name}: the arguments could not be read",
                "unread",
                tool=want.name,
                call=spare[0],
            )
        else:
            for each in _unmet_arguments(calls[spare[0]], want):
                path = each.path
                evidence = f"{want.name} {show_path(path)}: {_contrast(each.old, each.new)}"
                span = span_of(calls[spare[0]].text, path)
                yield Miss(
                    evidence, "argument", span, want.name, show_path(path), call=spare[0], path=path
                )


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
