"""The checks that hold any reply to what its own request asked for, with tools or without."""

from collections.abc import Iterator

from msgspec.structs import replace

from invary_ci.base.text import quoted
from invary_ci.checks.finding import Finding
from invary_ci.checks.replies.clean_text import invalid_bytes, unclean_text
from invary_ci.checks.replies.client_protocol import lost_calls, unreadable_by_clients
from invary_ci.checks.replies.limits import ignored_by_choice, ignored_by_reply, incomplete
from invary_ci.checks.replies.prose import without_thoughts
from invary_ci.checks.replies.repetition import LOOP_ADVICE
from invary_ci.checks.replies.strict_json import INVISIBLE
from invary_ci.checks.schema import Schema
from invary_ci.wire.reply import Choice, Reply, is_malformed_call
from invary_ci.wire.request import Request

_EMPTY = "the reply holds no text and no call"
_MALFORMED_ADVICE = (
    "The model wrote a call that the server could not parse, and the server dropped it. Simplify "
    "the tool's schema, and retry on this finish reason in your code."
)
_REASONING_ADVICE = (
    "The answer stayed in the reasoning. Check the server's reasoning parser, or switch thinking "
    "off in `params`."
)
_MISREAD_ADVICE = (
    "Thinking is off, and the server's reasoning parser took the answer for reasoning. Update the "
    "server, or run it without that parser."
)
_SPENT_ADVICE = "The token limit ran out before the answer began. Raise it, or lower the reasoning."


def applying(request: Request | None) -> Iterator[str]:
    """The checks that have something to look at."""
    yield from ("not_empty", "clean_text", "client_protocol")
    if request:
        yield "complete_reply"
        if request.json_output:
            yield "structured_output"
        limits = (request.token_limit, request.stop, request.one_call, request.usage)
        if any(limits) or request.choices > 1 or request.logprobs or request.thinking_off:
            yield "request_honoured"


def broken_by_reply(reply: Reply, request: Request | None) -> list[Finding]:
    findings = list(unreadable_by_clients(reply, request))
    if reply.invalid_bytes and not reply.problem:
        findings.append(invalid_bytes(reply.invalid_bytes))
    return [*findings, *ignored_by_reply(reply, request)] if request else findings


def broken_by_choice(
    reply: Reply,
    choice: Choice,
    request: Request | None,
    *,
    is_forced: bool = False,
    has_leak: bool = False,
    schema: Schema | None = None,
) -> list[Finding]:
    """`is_forced`: the request demands a call. `schema` is for JSON that it gives none for."""
    findings = [] if reply.invalid_bytes else list(unclean_text(choice, request, has_leak))
    if choice.calls:
        findings += lost_calls(reply, choice, request, is_forced)
    if request:
        findings += ignored_by_choice(choice, request)
    if reply.problem:  # of a stream that ended early, only what did arrive is judged
        return findings
    cause = None
    if cut := incomplete(reply, choice, request):
        is_loop = any(finding.advice == LOOP_ADVICE for finding in findings)
        findings.append(replace(cut, caused_by="clean_text") if is_loop else cut)
        cause = "complete_reply"
    if choice.calls or choice.rejection or choice.envelope_defects or has_leak:
        return findings
    if empty := _empty(choice, request):
        findings.append(replace(empty, caused_by=cause))
        cause = cause or "not_empty"
    if request and request.json_output and (choice.text or not choice.other_output):
        from invary_ci.checks.replies.structured_output import unstructured

        findings += [replace(f, caused_by=cause) for f in unstructured(choice, request, schema)]
    return findings


def told_by(check: str, findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    """Where that check has failed on an empty reply, `not_empty` is its echo."""
    empty = next((f for f in findings if f.evidence.startswith(_EMPTY)), None)
    other = next((f for f in findings if f.check == check), None)
    if empty is None or other is None:
        return findings
    changed = {empty: replace(empty, caused_by=check), other: replace(other, advice=empty.advice)}
    return tuple(changed.get(finding, finding) for finding in findings)


def _is_visible(text: str) -> bool:
    text = text.strip()
    return bool(text) and (text[0] not in INVISIBLE or bool("".join(text.split()).strip(INVISIBLE)))


def _empty(choice: Choice, request: Request | None) -> Finding | None:
    reason = quoted(choice.finish_reason)
    if is_malformed_call(choice.finish_reason):
        evidence = f"the provider dropped the call, with the finish reason {reason}"
        return Finding("not_empty", evidence, advice=_MALFORMED_ADVICE)
    if choice.other_output or _is_visible(without_thoughts(choice.text)):
        return None
    thoughts, advice = choice.reasoning.strip(), None
    thoughts = thoughts or (choice.text.strip() if _is_visible(choice.text) else "")
    evidence = _EMPTY
    if thoughts:
        evidence += f", only reasoning that ends {quoted(thoughts[-80:], 120)}"
        advice = _MISREAD_ADVICE if request and request.thinking_off else _REASONING_ADVICE
    elif choice.text.strip():
        codes = " ".join(f"U+{ord(each):04X}" for each in choice.text.strip()[:5])
        evidence += f", only invisible characters: {codes}"
    elif choice.text:
        evidence += f", only white space: {quoted(choice.text, 40)}"
    if choice.finish_reason:
        evidence += f" (it ended with {reason})"
    return Finding("not_empty", evidence, advice=_SPENT_ADVICE if choice.cut_off else advice)
