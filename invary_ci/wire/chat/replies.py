"""Chat completions: whole replies, read and written."""

from collections.abc import Iterator
from typing import Any

from invary_ci.common.errors import Problem
from invary_ci.common.text import quoted
from invary_ci.wire.draft import Draft, in_fragments
from invary_ci.wire.problems import classify, error_in, gave_up, problem
from invary_ci.wire.reply import (
    ARGUMENT_ALIASES,
    CONTEXT_FULL,
    CUT_FOR_A_LOOP,
    Choice,
    Reply,
    is_malformed_call,
)
from invary_ci.wire.reply_parts import (
    calls_and_defects,
    is_assistant,
    read_call,
    read_listed_call,
    text_of,
    token_counts,
    top_logprobs,
    with_defects,
)
from invary_ci.wire.sse import DONE
from invary_ci.wire.values import Json, as_text, dig, json_type, mapping, sequence, string

REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details")
_CUT_OFF = ("length", "max_tokens", "max_output_tokens", *CONTEXT_FULL, *CUT_FOR_A_LOOP)
_OTHER_OUTPUT = ("audio", "images", "executed_tools")
_OF_A_CALL = ("id", "call_id", "index", "type", "name")
_FILTERED = ("content_filter", "sensitive")
_SERVER_GAVE_UP = ("insufficient_system_resource", "network_error", "error", "abort")


def has_choices(body: Json) -> bool:
    return "choices" in body


def read_completion(body: Json) -> Reply:
    raw_choices = [mapping(choice) for choice in sequence(body.get("choices"))]
    if not raw_choices or not all(isinstance(raw.get("message"), dict) for raw in raw_choices):
        failed = next(filter(None, map(finish_problem, raw_choices)), None)
        return Reply(problem=failed or problem("unreadable", "the reply holds no message"))
    usage = mapping(body.get("usage"))
    return Reply(
        choices=tuple(read_message(raw["message"], finish_reason_of(raw)) for raw in raw_choices),
        model=string(body.get("model")) or None,
        fingerprint=string(body.get("system_fingerprint")) or None,
        problem=next(filter(None, map(finish_problem, raw_choices)), None),
        has_logprobs=bool(raw_choices[0].get("logprobs")),
        first_logprobs=_first_logprobs(raw_choices[0]),
        **token_counts(usage),
    )


def finish_reason_of(choice: Json) -> Any:
    """OpenRouter turns a malformed call into `error` or `stop`, and keeps the reason beside it."""
    native = choice.get("native_finish_reason")
    return native if native and is_malformed_call(native) else choice.get("finish_reason")


def read_wrapped(body: Json) -> Reply | None:
    """A completion that a gateway put inside an object of its own, where no client finds it."""
    for key, inner in body.items():
        if isinstance(inner, dict) and "choices" in inner:
            reply = read_completion(inner)
            defect = f"`choices` is not at the top level: the completion is inside {quoted(key)}"
            return with_defects(reply, [defect])
    return None


def read_part(saved: Json) -> Reply | None:
    """A choice, an assistant message or a call, saved apart from its response."""
    if isinstance(saved.get("message"), dict) and is_assistant(saved["message"]):
        return Reply((read_message(saved["message"], saved.get("finish_reason"), bare=True),))
    if is_assistant(saved):
        return Reply((read_message(saved, bare=True),))
    return Reply((read_message({"tool_calls": [saved]}, bare=True),)) if _is_call(saved) else None


def _is_call(saved: Json) -> bool:
    function = mapping(saved.get("function")) or saved
    if "arguments" in function:
        return "role" not in saved
    # With no id, a name and `parameters` are a tool's definition, given as the reply by mistake.
    renamed = [key for key in ARGUMENT_ALIASES if key in function]
    is_definition = "description" in function or "properties" in mapping(function.get("parameters"))
    # A tracer's row has a `name` and an `input` too, among much that no call has.
    is_row = "output" in saved or len(saved.keys() - {*_OF_A_CALL, *renamed}) > 2
    is_named = "name" in function and not is_definition
    return is_named and bool("function" in saved or (renamed and not is_row))


def finish_problem(choice: Json) -> Problem | None:
    reason = finish_reason_of(choice)
    if is_malformed_call(reason):
        return None
    if error := error_in({"error": choice.get("error")}):
        return classify(200, error)
    if string(reason).partition(":")[0] in _FILTERED:  # Gemini adds the filter's name
        return problem("filtered", f"the reply was stopped with finish_reason {reason}")
    if reason in _SERVER_GAVE_UP:
        return gave_up(f"the provider gave up with finish_reason {reason}")
    return None


def read_message(message: Json, finish_reason: Any = None, bare: bool = False) -> Choice:
    """`bare` is for a message saved apart from its response, where SDKs may have reshaped it."""
    defects: list[str] = []
    listed = message.get("tool_calls") or []
    if not isinstance(listed, list):
        defects.append(f"`tool_calls`: expected array, got {json_type(listed)}")
        listed = [listed] if isinstance(listed, dict) else []
    # A custom tool takes free text, which no check on arguments applies to.
    read = [
        read_listed_call(dig(raw, "id"), raw, bare)
        for raw in listed
        if "custom" not in mapping(raw) or raw.get("function")
    ]
    other_output = len(read) < len(listed) or any(map(message.get, _OTHER_OUTPUT))
    if not listed and (legacy := mapping(message.get("function_call"))).get("name"):
        read = [read_call(legacy.get("id") or None, legacy, bare)]
    calls, call_defects = calls_and_defects(read, bare or not listed)  # a legacy call has no id
    defects += call_defects
    if finish_reason in ("tool_calls", "function_call") and not (read or listed or defects):
        defects.append(f"finish_reason is {finish_reason}, but the reply holds no call")
    return Choice(
        text=text_of(message.get("content")) or string(message.get("refusal")),
        reasoning=reasoning_of(message),
        calls=calls,
        cut_off=string(finish_reason).lower() in _CUT_OFF,
        envelope_defects=tuple(defects),
        finish_reason=None if bare and not finish_reason else as_text(finish_reason or ""),
        refused=bool(message.get("refusal")) and not message.get("content"),
        other_output=other_output,
        echo=(_echo(message, listed),),
    )


def _echo(message: Json, calls: list[Any]) -> Json:
    """What a client sends back. Gemini's `extra_content` holds a signature that it demands."""
    reasoning = {key: message[key] for key in REASONING_KEYS if message.get(key) is not None}
    sent = [
        {"id": call.get("id"), "type": "function"}
        | {key: call[key] for key in ("function", "extra_content") if call.get(key)}
        for call in map(mapping, calls)
    ]
    return {"role": "assistant", "content": message.get("content"), **reasoning, "tool_calls": sent}


def reasoning_of(message: Json) -> str:
    return string(message.get("reasoning_content")) or string(message.get("reasoning"))


def _first_logprobs(choice: Json) -> tuple[tuple[str, float], ...]:
    tokens = sequence(dig(choice, "logprobs", "content"))
    return top_logprobs(dig(tokens[0], "top_logprobs")) if tokens else ()


def draft_parts(choice: Choice) -> list[Json]:
    message = choice.echo[0] if choice.echo else {}
    calls = sequence(message.pop("tool_calls", None))
    return [message, *({**call, **mapping(call.get("function")), "type": "call"} for call in calls)]


def write_body(draft: Draft) -> Json:
    calls = [_written_call(call, call.get("arguments")) for call in draft.call_parts]
    message = _said(draft) | ({"tool_calls": calls} if calls else {})
    return _envelope(draft, "chat.completion", {"message": message}, ended=True)


def write_events(draft: Draft, ended: bool) -> Iterator[Any]:
    said = _said(draft)
    reasoning = {key: said.pop(key) for key in REASONING_KEYS if key in said}
    deltas = [{"role": "assistant", **reasoning}, said] if reasoning else [said]
    for index, call in enumerate(draft.call_parts):
        more = [{"function": {"arguments": f}} for f in in_fragments(string(call.get("arguments")))]
        deltas += [
            {"tool_calls": [{"index": index, **d}]} for d in (_written_call(call, ""), *more)
        ]
    for delta in deltas:
        yield _envelope(draft, "chat.completion.chunk", {"delta": delta}, ended=False)
    if ended:
        yield _envelope(draft, "chat.completion.chunk", {"delta": {}}, ended=True)
        yield DONE


def _said(draft: Draft) -> Json:
    said = next((dict(part) for part in draft.parts if part.get("type") != "call"), {})
    content = said.pop("text", None if draft.call_parts else "")
    return {"role": "assistant", "content": content, **said}


def _written_call(call: Json, arguments: Any) -> Json:
    kept = {key: value for key, value in call.items() if key not in ("name", "arguments")}
    return kept | {
        "type": "function",
        "function": {"name": call.get("name"), "arguments": arguments},
    }


def _envelope(draft: Draft, kind: str, choice: Json, ended: bool) -> Json:
    whole = {"id": "chatcmpl-invary", "object": kind, "created": 1, "model": draft.model}
    reason = {"limit": "length", "filter": "content_filter"}.get(draft.stop)
    reason = reason or ("tool_calls" if draft.call_parts else "stop")
    usage = {
        "prompt_tokens": draft.input_tokens,
        "completion_tokens": draft.output_tokens,
        "total_tokens": draft.input_tokens + draft.output_tokens,
    }
    choices = [{"index": 0, **choice, "finish_reason": reason if ended else None}]
    return whole | {"choices": choices} | ({"usage": usage} if ended else {})
