"""A streamed reply beside plain replies to the same request.

Two replies of a model may differ in any way, even at temperature 0. So a difference counts only
where it is one that a stream's assembly makes, and that sampling hardly could.
"""

import re
from collections.abc import Sequence

from msgspec import Struct

from invary_ci.base.text import excerpt, first_difference, quoted
from invary_ci.checks.finding import Finding
from invary_ci.wire.reply import Reply
from invary_ci.wire.request import Request
from invary_ci.wire.values import loads, strings_in

_MOST_COMPARED = 50
_ADVICE = (
    "The server loses or repeats deltas when it streams, often in its tool or reasoning parser. "
    "Tell the provider or fix the gateway, and until then do not stream."
)


class Wording(Struct, frozen=True):
    """What is compared of a reply."""

    text: str
    arguments: str  # the strings in its calls
    tokens: int

    @classmethod
    def of(cls, reply: Reply) -> "Wording | None":
        if reply.problem or len(reply.choices) != 1 or reply.choices[0].cut_off:
            return None
        values = [loads(call.arguments or "") for call in reply.calls]
        arguments = " | ".join(text for value in values for text in strings_in(value))
        return cls(reply.choices[0].text.strip(), arguments, reply.output_tokens)


def damaged_in_stream(
    streamed: Wording, plain: Sequence[Wording], request: Request | None
) -> list[Finding]:
    distinct = list(dict.fromkeys(plain[:_MOST_COMPARED]))
    is_greedy = request is not None and request.temperature == 0
    for part in ("text", "arguments"):
        came, due = getattr(streamed, part), {getattr(each, part): each for each in distinct}
        if not came or came in due:
            continue
        for text, whole in due.items():
            is_steady = is_greedy and len(due) == 1
            # The same count of tokens for another text shows that the model wrote the same.
            same_count = is_steady and 0 < whole.tokens == streamed.tokens
            if how := _damage(text, came, same_count):
                at = first_difference(text, came)
                left, right = (quoted(excerpt(each, at, 30)) for each in (text, came))
                evidence = f"the stream {how} of the {part}: plain gives {left}, streamed {right}"
                return [Finding("client_protocol", evidence, advice=_ADVICE, code="stream_differs")]
    return []


def _damage(plain: str, streamed: str, same_count: bool) -> str | None:
    if "".join(plain.split()) == "".join(streamed.split()):
        if loads(plain) is not None and loads(plain) == loads(streamed):
            return None
        is_lost = len(streamed) < len(plain) and (same_count or _fuses_words(plain, streamed))
        return "loses white space" if is_lost else None
    shorter, longer = sorted((plain, streamed), key=len)
    rest = iter(longer)
    if not same_count or not shorter or not all(character in rest for character in shorter):
        return None
    if sum(map(str.isalnum, longer)) == sum(map(str.isalnum, shorter)):
        return None
    return "loses a part" if shorter is streamed else "repeats or adds a part"


def _fuses_words(plain: str, streamed: str) -> bool:
    """At a line's end or in three places: "pick up" and "pickup" are both a model's own."""
    kept, lost = _gaps(streamed), _gaps(plain)
    fused = [gap for at, gap in lost.items() if at not in kept]
    return len(fused) >= 3 or any("\n" in gap for gap in fused)


def _gaps(text: str) -> dict[int, str]:
    """The white space between Latin words, by the number of other characters before it."""
    gaps, spaces = {}, 0
    for gap in re.finditer(r"\s+", text):
        sides = text[max(0, gap.start() - 1) : gap.start()] + text[gap.end() : gap.end() + 1]
        if re.fullmatch("[A-Za-z0-9]{2}", sides):
            gaps[gap.start() - spaces] = gap[0]
        spaces += len(gap[0])
    return gaps
