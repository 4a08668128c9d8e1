"""OpenAI chat completions: whole bodies, messages and calls."""

from collections import Counter
from typing import Any

from msgspec.structs import replace

from invary_ci.base.problem import Problem
from invary_ci.base.text import clip, quoted
from invary_ci.wire.problems import classify, error_in, gave_up, problem
from invary_ci.wire.reply import (
    ARGUMENT_ALIASES,
    CONTEXT_FULL,
    CUT_FOR_A_LOOP,
    Choice,
    Reply,
    ToolCall,
    is_malformed_call,
)
from invary_ci.wire.values import as_text, count, dig, json_type, loads, mapping, sequence, string

REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details")
_CUT_OFF = ("length", "max_tokens", "max_output_tokens", *CONTEXT_FULL, *CUT_FOR_A_LOOP)
_OTHER_OUTPUT = ("audio", "images", "executed_tools")
_FILTERED = ("content_filter", "sensitive")
_SERVER_GAVE_UP = ("insufficient_system_resource", "network_error", "error", "abort")


def has_choices(body: dict[str, Any]) -> bool:
    return "choices" in body


def read_completion(body: dict[str, Any]) -> Reply:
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
        **token_counts(usage),
    )


def token_counts(usage: dict[str, Any]) -> dict[str, Any]:
    """As the fields of a `Reply`."""
    given, made = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
    return {
        "input_tokens": given,
        "output_tokens": made,
        "reasoning_tokens": count(dig(usage, "completion_tokens_details", "reasoning_tokens")),
        "uncounted_tokens": max(0, count(usage.get("total_tokens")) - given - made),
    }


def finish_reason_of(choice: dict[str, Any]) -> Any:
    """OpenRouter turns a malformed call into `error` or `stop`, and keeps the reason beside it."""
    native = choice.get("native_finish_reason")
    return native if native and is_malformed_call(native) else choice.get("finish_reason")


def read_wrapped(body: dict[str, Any]) -> Reply | None:
    """A completion that a gateway put inside an object of its own, where no client finds it."""
    for key, inner in body.items():
        if isinstance(inner, dict) and "choices" in inner:
            reply = read_completion(inner)
            defect = f"`choices` is not at the top level: the completion is inside {quoted(key)}"
            return replace(reply, choices=tuple(with_defects(c, [defect]) for c in reply.choices))
    return None


def read_part(saved: dict[str, Any]) -> Reply | None:
    """A choice, an assistant message or a call, saved apart from its response."""
    if isinstance(saved.get("message"), dict) and is_assistant(saved["message"]):
        return Reply((read_message(saved["message"], saved.get("finish_reason"), bare=True),))
    if is_assistant(saved):
        return Reply((read_message(saved, bare=True),))
    return Reply((read_message({"tool_calls": [saved]}, bare=True),)) if _is_call(saved) else None


def is_assistant(message: dict[str, Any]) -> bool:
    if "role" in message:
        return bool(message["role"] == "assistant")
    return bool(message.get("tool_calls") or message.get("function_call"))


def _is_call(saved: dict[str, Any]) -> bool:
    function = mapping(saved.get("function")) or saved
    if "arguments" in function:
        return "role" not in saved
    # With no id, a name and `parameters` are a tool's definition, given as the trace by mistake.
    renamed = [key for key in ARGUMENT_ALIASES if key in function]
    is_definition = "description" in function or "properties" in mapping(function.get("parameters"))
    return "name" in function and not is_definition and bool(renamed or "function" in saved)


def read_error(status: int, error: dict[str, Any], preset: str | None) -> Reply:
    if error.get("code") != "tool_use_failed":
        return Reply(problem=classify(status, error, preset))
    # Groq validates calls itself and withholds a bad one: the model's failure, not an outage.
    generation = string(error.get("failed_generation"))
    withheld = mapping(loads(generation))
    call = read_call(withheld, bare=True)[0] if "name" in withheld else None
    words = clip(string(error.get("message")) or "tool_use_failed", 200)
    return Reply(choices=(Choice(rejection=words, rejected_call=call),))


def finish_problem(choice: dict[str, Any]) -> Problem | None:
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


def read_message(message: dict[str, Any], finish_reason: Any = None, bare: bool = False) -> Choice:
    """`bare` is for a message saved apart from its response, where SDKs may have reshaped it."""
    defects: list[str] = []
    listed = message.get("tool_calls") or []
    if not isinstance(listed, list):
        defects.append(f"`tool_calls`: expected array, got {json_type(listed)}")
        listed = [listed] if isinstance(listed, dict) else []
    # A custom tool takes free text, which no check on arguments applies to.
    read = [
        read_call(raw, bare)
        for raw in listed
        if "custom" not in mapping(raw) or raw.get("function")
    ]
    other_output = len(read) < len(listed) or any(map(message.get, _OTHER_OUTPUT))
    defects += id_defects([call for call, _ in read], bare)
    if not listed and mapping(message.get("function_call")).get("name"):
        read = [read_call(message["function_call"], bare, legacy=True)]
    defects += [defect for _, call_defects in read for defect in call_defects]
    if finish_reason in ("tool_calls", "function_call") and not (read or listed or defects):
        defects.append(f"finish_reason is {finish_reason}, but the reply holds no call")
    return Choice(
        text=text_of(message.get("content")) or string(message.get("refusal")),
        reasoning=reasoning_of(message),
        calls=tuple(call for call, _ in read),
        cut_off=string(finish_reason).lower() in _CUT_OFF,
        envelope_defects=tuple(defects),
        finish_reason=None if bare and not finish_reason else as_text(finish_reason or ""),
        refused=bool(message.get("refusal")) and not message.get("content"),
        other_output=other_output,
        echo=(_echo(message, listed),),
    )


def _echo(message: dict[str, Any], calls: list[Any]) -> dict[str, Any]:
    """What a client sends back. Gemini's `extra_content` holds a signature that it demands."""
    reasoning = {key: message[key] for key in REASONING_KEYS if message.get(key) is not None}
    sent = [
        {"id": call.get("id"), "type": "function"}
        | {key: call[key] for key in ("function", "extra_content") if call.get(key)}
        for call in map(mapping, calls)
    ]
    return {"role": "assistant", "content": message.get("content"), **reasoning, "tool_calls": sent}


def read_call(raw: Any, bare: bool, legacy: bool = False) -> tuple[ToolCall, list[str]]:
    defects = []
    function = mapping(raw).get("function")
    if not isinstance(function, dict):
        function = mapping(raw)
        if not (bare or legacy):
            defects.append(f"a call has no `function` object: {quoted(raw)}")
    name = function.get("name")
    prefix = f"{clip(string(name), 60) or 'a call'}: "
    field = next((key for key in ("arguments", *ARGUMENT_ALIASES) if key in function), None)
    arguments = function[field] if field else None
    if field is None:
        defects.append(f"{prefix}`arguments` is absent")
    elif field != "arguments":
        defects.append(f"{prefix}`arguments` is renamed to `{field}`")
    elif not isinstance(arguments, str) and (not bare or arguments is None):
        defects.append(f"{prefix}`arguments` must be a string, got {json_type(arguments)}")
    call_id = mapping(raw).get("id")
    if not isinstance(call_id, str | None):
        defects.append(f"{prefix}the id must be a string, got {json_type(call_id)}")
    call = ToolCall(
        id=None if call_id is None else as_text(call_id),
        name=None if name is None and bare else as_text(name or ""),
        arguments=None if arguments is None else as_text(arguments),
    )
    return call, defects


def id_defects(calls: list[ToolCall], bare: bool = False) -> list[str]:
    defects = [
        f"{clip(call.name or 'a call', 60)}: the id is {'absent' if call.id is None else 'empty'}"
        for call in calls
        if not (call.id or "").strip() and not (bare and call.id is None)
    ]
    if len(calls) > 1:
        uses = Counter(call.id for call in calls if call.id)
        defects += [f"{n} calls share the id {quoted(id_)}" for id_, n in uses.items() if n > 1]
    return defects


def with_defects(choice: Choice, defects: list[str]) -> Choice:
    return (
        replace(choice, envelope_defects=(*defects, *choice.envelope_defects))
        if defects
        else choice
    )


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(string(part) or string(mapping(part).get("text")) for part in content)
    return "" if content is None else as_text(content)


def reasoning_of(message: dict[str, Any]) -> str:
    return string(message.get("reasoning_content")) or string(message.get("reasoning"))
