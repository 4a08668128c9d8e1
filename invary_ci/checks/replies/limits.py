"""The checks on a reply's extent: it keeps to its request's limits, and is whole and not empty."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from invary_ci.checks.finding import Finding, Flaw, Span
from invary_ci.checks.replies.contract import CheckedReply, reply_check
from invary_ci.checks.replies.markup import without_thoughts
from invary_ci.checks.replies.repetition import LOOP_ADVICE
from invary_ci.checks.replies.strict_json import INVISIBLE
from invary_ci.common.text import clip, counted, excerpt, quoted
from invary_ci.wire.formats import FORMATS
from invary_ci.wire.reply import CONTEXT_FULL, CUT_FOR_A_LOOP, Reply, is_malformed_call
from invary_ci.wire.request import Request

# Servers count a few tokens differently, and some leave reasoning out of their count.
_TOKENS_OVER, _TOKENS_SHORT = 2, 200

_ADVICE_BY_CODE = {
    "parallel": "The server ignores `parallel_tool_calls: false`. Answer every call in your code, "
    "or run only the first and drop the others from the history.",
    "thinking": "The reasoning still costs time and tokens. Servers differ in the switch that "
    "they read, such as `thinking`, `enable_thinking` or `reasoning_effort`, and some models "
    "always reason. Put this provider's own switch in its `params`.",
    "stop": "The server does not apply `stop`. Cut the text there in your code.",
    "usage": "The server ignores `include_usage`, so a count of its cost reads zero. Count tokens "
    "yourself, or do not stream.",
    "choices": "The server ignores `n`. Send one request for each choice.",
    "logprobs": "The server ignores `logprobs`, so code that scores a reply by them finds none. "
    "Use a model and a host that give them.",
    "context": "The prompt and the reply together filled the model's context. Shorten the "
    "conversation, or give the server a larger context.",
    "lower_limit": "The server has a lower limit of its own, or its context is full. Raise that "
    "limit, or ask for less.",
    "broke_off": "A gateway probably closed a stream that had broken. Check its timeouts, and "
    "retry in your code where a stream gives no finish reason.",
    "loop": LOOP_ADVICE,
    "dropped_call": "The model wrote a call that the server could not parse, and the server "
    "dropped it. Simplify the tool's schema, and retry on this finish reason in your code.",
    "only_reasoning": "The answer stayed in the reasoning. Check the server's reasoning parser, "
    "or switch thinking off in `params`.",
}
_MISREAD_ADVICE = (
    "Thinking is off, and the server's reasoning parser took the answer for reasoning. Update the "
    "server, or run it without that parser."
)
_SPENT_ADVICE = "The token limit ran out before the answer began. Raise it, or lower the reasoning."
_NAMES_BLANKS = (
    r"(?i)blank|(?:empty|new)[ -]?lines?|line[ -]?(?:break|feed)|\b(?:white ?)?spaces?\b|\btabs?\b"
    r"|\\n|空[行白格]|换行"
)


def _sets_a_limit(reply: CheckedReply) -> bool:
    if not (request := reply.request):
        return False
    limits = (request.token_limit, request.stop, request.one_call, request.usage)
    return any((*limits, request.choices > 1, request.logprobs, request.thinking_off))


@reply_check(
    "The server ignores a setting of the request. Enforce it in your code.",
    when=_sets_a_limit,
    advice_by_code=_ADVICE_BY_CODE,
)
def request_honoured(reply: CheckedReply) -> Iterator[Flaw]:
    """The provider obeys the request's settings, such as its token limit and `stop`.

    The others are `parallel_tool_calls: false`, `n`, `logprobs`, a switch that turns reasoning off,
    and `include_usage` where the user's own `params` ask for it. `n` and `logprobs` are checked in
    chat completions, and a reply that calls a tool needs no `logprobs`.

    Providers count a few tokens differently, so a reply may be two over its limit, and one that was
    cut off may be twice as long. Reasoning does not count against `max_tokens`, and does count
    against the newer limits.

    The switches are `enable_thinking: false`, `thinking: {type: disabled}`, `reasoning_effort:
    none`, `reasoning` with `effort: none` or `enabled: false`, and `enable_thinking` or `thinking`
    in `chat_template_kwargs`. If two disagree, the provider is held to neither.
    """
    choice, request = reply.choice, reply.request
    assert request is not None
    if request.one_call and len(choice.calls) > 1:
        names = clip(", ".join(call.name or "a call" for call in choice.calls))
        evidence = f"the request allows one call at a time, and {len(choice.calls)} came: {names}"
        yield Flaw(evidence, "parallel")
    # With no answer beside it, the reasoning is the answer in the wrong place.
    if request.thinking_off and choice.reasoning.strip() and (choice.text.strip() or choice.calls):
        thought = quoted(choice.reasoning.strip(), 80)
        evidence = f"`{request.thinking_off}` switches reasoning off, and some came: {thought}"
        yield Flaw(evidence, "thinking")
    text = without_thoughts(choice.text) if request.stop else ""
    for stop in request.stop:
        at = text.find(stop)
        is_kept = request.keeps_stop and at + len(stop) == len(text)
        if at >= 0 and not is_kept:
            evidence = f"the text holds the stop sequence {quoted(stop)}: {excerpt(text, at)}"
            yield Flaw(evidence, "stop", Span.between(text, at, at + len(stop)))
            break
    yield from _ignored_by_the_response(reply.response, request)


def _ignored_by_the_response(reply: Reply, request: Request) -> Iterator[Flaw]:
    wire = FORMATS[reply.wire]
    is_due = (
        request.usage and reply.streamed and "include_usage" in wire.options and not reply.problem
    )
    if is_due and not (reply.input_tokens or reply.output_tokens):
        evidence = "`include_usage` is true, and no chunk of the stream counts any token"
        yield Flaw(evidence, "usage")
    # A choice that was saved apart from its response names no model.
    is_whole = reply.model and not reply.problem
    if is_whole and "n" in wire.options and len(reply.choices) < request.choices:
        evidence = f"`n` is {request.choices}, and {counted(len(reply.choices), 'choice')} came"
        yield Flaw(evidence, "choices")
    # OpenAI itself gives none for a call.
    is_text = request.logprobs and all(choice.text and not choice.calls for choice in reply.choices)
    if is_whole and is_text and "logprobs" in wire.options and not reply.has_logprobs:
        evidence = "`logprobs` is true, and the reply holds none"
        yield Flaw(evidence, "logprobs")
    limit, key = request.token_limit, request.token_limit_key
    # A server that runs tools itself applies the limit to each of its turns.
    if limit is None or any(choice.other_output for choice in reply.choices):
        return
    allowed = (limit + _TOKENS_OVER) * max(request.choices, len(reply.choices))
    if any(choice.cut_off for choice in reply.choices):
        allowed = 2 * allowed + 32  # it did stop at a limit, which may be this one
    if (fewest := _fewest_tokens(reply, key)) > allowed:
        other = "max_completion_tokens" if key == "max_tokens" else "max_tokens"
        advice = f"The server ignores `{key}`, so nothing bounds the cost of a reply."
        advice += f" Send `{other}` to this provider." if len(wire.token_limits) > 1 else ""
        came = f"{'' if fewest == reply.output_tokens else 'at least '}{fewest:,} tokens"
        evidence = f"`{key}` is {limit:,}, and the reply has {came}"
        yield Flaw(evidence, "overlong", advice=advice)


def _fewest_tokens(reply: Reply, key: str) -> int:
    """That count against the limit. At several providers `max_tokens` leaves reasoning free."""
    spent = reply.output_tokens
    if key == "max_tokens":
        has_reasoned = any(c.reasoning or "</think>" in c.text for c in reply.choices)
        is_known = reply.reasoning_tokens or not has_reasoned
        spent = spent - reply.reasoning_tokens if is_known else 0
    if spent > 0:
        return spent
    # Hardly any token holds more than two words.
    return sum(len(without_thoughts(choice.text).split()) for choice in reply.choices) // 2


@reply_check(
    "A default limit cut the reply off. Set `max_tokens` in the request, high enough for "
    "the reasoning and the answer.",
    when=lambda reply: reply.request or _cut(reply),
    advice_by_code=_ADVICE_BY_CODE,
    echoes=("clean_text:loop",),
)
def complete_reply(reply: CheckedReply) -> list[Flaw]:
    """No limit but the request's own cuts the reply off, and its stream does not break off.

    A cut is not the request's own if it set no limit, if the context was full, if the server
    stopped a loop, or if the reply ended below half of the limit and more than 200 tokens short of
    it. Invary's default `max_tokens` for the Messages format is no limit of the user's. A saved
    reply that comes without its request is taken to have asked for its cut.

    A stream has broken off if it stops mid-sentence, with no finish reason and no final count of
    tokens. A missing finish reason alone passes, because some providers never send one.
    """
    return [cut] if (cut := _cut(reply)) else []


def _cut(checked: CheckedReply) -> Flaw | None:
    reply, choice, request = checked.response, checked.choice, checked.request
    if reply.problem:  # of a stream that ended early, only what did arrive is judged
        return None
    if not choice.cut_off:
        if not reply.broke_off(choice):
            return None
        end = quoted(excerpt(choice.text, len(choice.text), 60))
        evidence = f"the stream ends mid-sentence, with no finish reason and no usage, at {end}"
        return Flaw(evidence, "broke_off", Span.at(choice.text, len(choice.text)))
    spent = reply.billed_output_tokens
    reason = (choice.finish_reason or "").lower()
    if reason in CONTEXT_FULL:
        code, why = "context", "the model's context is full"
    elif reason in CUT_FOR_A_LOOP:
        code, why = "loop", "the server saw the model repeat itself"
    elif request is None or request.is_partial:
        return None
    elif request.token_limit is None:
        code, why = "default_limit", "the request set no limit"
    elif 0 < spent < min(request.token_limit / 2, request.token_limit - _TOKENS_SHORT):
        code, why = "lower_limit", f"`{request.token_limit_key}` allows {request.token_limit:,}"
    else:
        return None
    last = (choice.calls[-1].arguments if choice.calls else choice.text or choice.reasoning) or ""
    after = f" after {spent:,} tokens" if spent else ""
    end = f", at {quoted(excerpt(last, len(last), 60))}" if last else ""
    evidence = f"cut off with {quoted(choice.finish_reason)}{after}{end}: {why}"
    return Flaw(evidence, code, Span.at(last, len(last)))


@reply_check(
    "Retry an empty reply in your code. If it keeps coming, check the server's chat template.",
    advice_by_code=_ADVICE_BY_CODE,
    echoes=("complete_reply",),
)
def not_empty(reply: CheckedReply) -> list[Flaw]:
    """The reply holds text or a call, and not only reasoning.

    Audio, an image or the work of a tool that the provider runs counts as an answer, and invisible
    characters do not. It also fails if the provider says that it dropped a malformed call. White
    space alone is only a guess where the request speaks of blanks or line breaks.

    A refusal is a text like any other. The Messages format also gives `stop_reason: refusal` where
    a filter cuts an answer short, so such a reply is judged only if it declines in whole sentences
    of English or Chinese.
    """
    if not reply.owes_text:
        return []
    choice, request = reply.choice, reply.request
    reason = quoted(choice.finish_reason)
    if is_malformed_call(choice.finish_reason):
        evidence = f"the provider dropped the call, with the finish reason {reason}"
        return [Flaw(evidence, "dropped_call")]
    if choice.other_output or _is_visible(without_thoughts(choice.text)):
        return []
    thoughts, advice = choice.reasoning.strip(), None
    thoughts = thoughts or (choice.text.strip() if _is_visible(choice.text) else "")
    evidence = "the reply holds no text and no call"
    if thoughts:
        evidence += f", only reasoning that ends {quoted(thoughts[-80:], 120)}"
        advice = _MISREAD_ADVICE if request and request.thinking_off else None
    elif choice.text.strip():
        codes = " ".join(f"U+{ord(each):04X}" for each in choice.text.strip()[:5])
        evidence += f", only invisible characters: {codes}"
    elif choice.text:
        evidence += f", only white space: {quoted(choice.text, 40)}"
    if choice.finish_reason:
        evidence += f" (it ended with {reason})"
    advice = _SPENT_ADVICE if choice.cut_off else advice
    code = "only_reasoning" if thoughts else "empty"
    is_guess = choice.text.isspace() and not thoughts and _may_ask_for_blanks(request)
    span = Span.at(thoughts, len(thoughts))
    return [Flaw(evidence, code, span, advice=advice, is_guess=is_guess)]


def _may_ask_for_blanks(request: Request | None) -> bool:
    said = [*request.system_prompts, *(m.text for m in request.messages[-1:])] if request else []
    return any(re.search(_NAMES_BLANKS, each) for each in said)


def _is_visible(text: str) -> bool:
    text = text.strip()
    return bool(text) and (text[0] not in INVISIBLE or bool("".join(text.split()).strip(INVISIBLE)))


def told_by(check: str, findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    """Where that check has failed on an empty reply, `not_empty` is its echo."""
    empty = next((f for f in findings if f.check == "not_empty" and f.code != "dropped_call"), None)
    other = next((f for f in findings if f.check == check), None)
    if empty is None or other is None:
        return findings
    changed = {empty: replace(empty, caused_by=check), other: replace(other, advice=empty.advice)}
    return tuple(changed.get(finding, finding) for finding in findings)
