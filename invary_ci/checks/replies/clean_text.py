"""`clean_text`: what a tokenizer, a template or a decoder left in a reply."""

import re
from collections import Counter
from collections.abc import Iterator

from invary_ci.base.text import clip, excerpt, quoted
from invary_ci.checks.finding import Flaw, Span
from invary_ci.checks.replies.characters import damaged_characters
from invary_ci.checks.replies.contract import (
    CheckedReply,
    CheckedResponse,
    reply_check,
    response_check,
)
from invary_ci.checks.replies.markup import Found, is_asked, stray_markup
from invary_ci.checks.replies.repetition import LOOP_ADVICE, SHORTEST_LOOP, runaway_loop
from invary_ci.wire.reply import Choice
from invary_ci.wire.request import Request
from invary_ci.wire.values import loads, strings_in

_SHORTEST_COPY = 80  # characters: a short answer may well be all that a model thought
_MOST_EQUAL_CALLS = 15  # a few may be meant, as in rolling dice
ADVICE_BY_CODE = {
    "token": (
        "The server lets a token of its chat template through. Check its template, its stop "
        "tokens and `skip_special_tokens`, or tell the provider."
    ),
    "wrapper": (
        "The server's reasoning or tool parser took away only the opening tag. Update the server, "
        "check that its parsers are those for this model, or tell the provider."
    ),
    "citation": (
        "The model cites in a notation that only its maker's own app draws. Ask for Markdown "
        "links in the prompt, and strip these markers in your code."
    ),
    "think": (
        "The model's reasoning reaches the user. Switch on the server's reasoning parser for this "
        "model, or switch thinking off in `params`."
    ),
    "decoding": (
        "A character was split or decoded wrongly on its way, most often between two chunks of a "
        "stream. Tell the provider, or fix the gateway."
    ),
    "stray": (
        "The model sampled a stray token. Lower `temperature` or `top_p`, or try a host that "
        "quantises the model less."
    ),
    "nul": (
        "The model or the server wrote a NUL, often for an accented letter, and many databases "
        "refuse it. Tell the provider, and check for it in your code."
    ),
    "loop": LOOP_ADVICE,
}


@reply_check(
    "Check the server's chat template and tokenizer, or tell the provider.",
    when=lambda reply: not reply.response.invalid_bytes,
)
def clean_text(reply: CheckedReply) -> Iterator[Flaw]:
    """The markup of a leaked call is for `no_leaked_call` to tell of."""
    choice, request = reply.choice, reply.request
    places = [("the text", choice.text)]
    for call in choice.calls:
        raw = call.arguments or ""
        if _may_be_unclean(raw):
            texts = strings_in(value) if (value := loads(raw)) is not None else [raw]
            where = f"the arguments of {call.name or 'a call'}"[:80]
            # Half of a surrogate pair is for `valid_json` to tell of.
            places += [(where, text.encode(errors="replace").decode()) for text in texts]
    if choice.text and (leak := _reasoning_in_text(choice, request)):
        yield _flaw(leak, "think", Span.of(choice.text.lstrip()))
        del places[0]
    if len(choice.calls) > _MOST_EQUAL_CALLS and (loop := _loop_of_calls(choice, request)):
        yield _flaw(loop, "loop")
    for where, text in places:
        if not _may_be_unclean(text):
            continue
        is_text = where == "the text"
        strings = _json_strings(text) if is_text else None
        read = strings or text
        found = (
            None
            if is_text and reply.has_leaked_call
            else stray_markup(read, request, choice.cut_off)
        )
        found = found or damaged_characters(read, request)
        if found and strings:
            where, text = "the strings of the JSON", strings
        if found := found or _loop(text, request, choice.cut_off):
            what, at, code = found
            evidence = f"{what} in {where} (character {at + 1}): {excerpt(text, at)}"
            yield _flaw(evidence, code, Span.at(text, at))


@response_check.also("clean_text")
def _invalid_bytes(whole: CheckedResponse) -> Iterator[Flaw]:
    if whole.response.invalid_bytes and not whole.response.problem:
        yield _flaw(f"the body is not valid UTF-8: {whole.response.invalid_bytes}", "decoding")


def _flaw(evidence: str, code: str, span: Span | None = None) -> Flaw:
    return Flaw(evidence, code, span, advice=ADVICE_BY_CODE[code])


def _reasoning_in_text(choice: Choice, request: Request | None) -> str | None:
    """A server that gives the reasoning apart must not leave it in the text as well."""
    reasoning, text = choice.reasoning.strip(), choice.text.lstrip()
    if not reasoning:
        return None
    if (
        len(reasoning) >= _SHORTEST_COPY
        and text.startswith(reasoning)
        and text.strip() != reasoning
    ):
        return f"the text begins with a copy of the reasoning: {excerpt(text, 0, 80)}"
    if text.startswith(("<think>", "<thinking>")) and not is_asked(request, "<think"):
        return (
            f"the text holds a think block, though the reasoning came apart: {excerpt(text, 0, 80)}"
        )
    return None


def _loop_of_calls(choice: Choice, request: Request | None) -> str | None:
    counted = Counter(f"{call.name}({call.arguments})" for call in choice.calls)
    ((call, times),) = counted.most_common(1)
    if times <= _MOST_EQUAL_CALLS or (
        request and re.search(rf"(?<!\d){times}(?!\d)", request.text)
    ):
        return None
    return f"a loop of the same call, {times:,} times: {clip(call, 100)}"


def _may_be_unclean(text: str) -> bool:
    if len(text) >= SHORTEST_LOOP or not text.isascii():
        return True
    if "assistant" in text or "to=f" in text or "citeturn" in text:
        return True
    return "<" in text or "[" in text or "\0" in text or "\\u" in text


def _json_strings(text: str) -> str | None:
    """What a parser makes of a JSON reply, where escapes or quotes could hide a fault."""
    if ("\\u" not in text and "<" not in text) or not text.lstrip().startswith(("{", "[")):
        return None
    value = loads(text)
    # Half of a surrogate pair is for `structured_output` to tell of.
    return None if value is None else "\n".join(strings_in(value)).encode(errors="replace").decode()


def _loop(text: str, request: Request | None, cut_off: bool) -> Found | None:
    loop = runaway_loop(text, cut_off)
    if loop is None or (request and loop.is_asked_for(request.text)):
        return None
    return f"a loop of {quoted(loop.unit, 60)}, {loop.repeats:,} times,", loop.start, "loop"
