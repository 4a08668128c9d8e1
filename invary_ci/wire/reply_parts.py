"""What the readers of all formats share: calls, their defects, token counts, and errors."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from invary_ci.common.text import clip, quoted
from invary_ci.wire.problems import classify
from invary_ci.wire.reply import ARGUMENT_ALIASES, Choice, Reply, ToolCall
from invary_ci.wire.values import (
    Json,
    as_text,
    count,
    dig,
    json_type,
    loads,
    mapping,
    sequence,
    string,
)

_WITHHELD = ("invalid sequence as part of ToolUse", "error parsing tool call")
# OpenAI's and Kimi's, DeepSeek's, and those of gateways in front of Claude.
_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")


def read_call(
    call_id: Any,
    function: Json,
    bare: bool = False,
    key: str = "arguments",
    as_object: bool = False,
) -> tuple[ToolCall, list[str]]:
    """With its defects. `bare`: it was saved apart, and an SDK may have reshaped it."""
    defects, name = [], function.get("name")
    field = next((each for each in (key, "arguments", *ARGUMENT_ALIASES) if each in function), None)
    arguments = function[field] if field else None
    if as_object:  # anything else that is no object is for `valid_json` to tell of
        is_wrong = isinstance(arguments, str) and isinstance(loads(arguments), dict)
    else:
        is_wrong = not (bare or isinstance(arguments, str))
    if field is None:
        defects.append(f"`{key}` is absent")
    elif field != key:
        defects.append(f"`{key}` is renamed to `{field}`")
    elif is_wrong or arguments is None:
        due = "an object" if as_object else "a string"
        defects.append(f"`{key}` must be {due}, got {json_type(arguments)}")
    if not isinstance(call_id, str | None):
        defects.append(f"the id must be a string, got {json_type(call_id)}")
    call = ToolCall(
        id=None if call_id is None else as_text(call_id),
        name=None if name is None and bare else as_text(name or ""),
        arguments=None if arguments is None else as_text(arguments),
    )
    return call, [f"{clip(string(name), 60) or 'a call'}: {defect}" for defect in defects]


def read_listed_call(
    call_id: Any, raw: Any, bare: bool = False, as_object: bool = False
) -> tuple[ToolCall, list[str]]:
    """An item of `tool_calls`, which holds its name and its arguments under `function`."""
    if isinstance(function := dig(raw, "function"), dict):
        return read_call(call_id, function, bare, as_object=as_object)
    call, defects = read_call(call_id, mapping(raw), bare, as_object=as_object)
    return call, defects if bare else [f"a call has no `function` object: {quoted(raw)}", *defects]


def calls_and_defects(
    read: Sequence[tuple[ToolCall, list[str]]], bare: bool = False
) -> tuple[tuple[ToolCall, ...], tuple[str, ...]]:
    calls = tuple(call for call, _ in read)
    defects = [
        f"{clip(call.name or 'a call', 60)}: the id is {'absent' if call.id is None else 'empty'}"
        for call in calls
        if not (call.id or "").strip() and not (bare and call.id is None)
    ]
    if len(calls) > 1:
        uses = Counter(call.id for call in calls if call.id)
        defects += [f"{n} calls share the id {quoted(id_)}" for id_, n in uses.items() if n > 1]
    return calls, (*defects, *(each for _, own in read for each in own))


def with_defects(reply: Reply, defects: Sequence[str]) -> Reply:
    if not defects:
        return reply
    choices = (replace(c, envelope_defects=(*defects, *c.envelope_defects)) for c in reply.choices)
    return replace(reply, choices=tuple(choices))


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(string(part) or string(mapping(part).get("text")) for part in content)
    return "" if content is None else as_text(content)


def top_logprobs(listed: Any, key: str = "logprob") -> tuple[tuple[str, float], ...]:
    return tuple(
        (string(top.get("token")), float(value))
        for top in map(mapping, sequence(listed))
        if isinstance(value := top.get(key), int | float) and abs(value) < 1e30
    )


def token_counts(
    usage: Json, input_key: str = "prompt_tokens", output_key: str = "completion_tokens"
) -> Json:
    """Of OpenAI's two formats, as each vendor spells them, and as the fields of a `Reply`."""
    given, made = count(usage.get(input_key)), count(usage.get(output_key))
    of_input, of_output = usage.get(f"{input_key}_details"), usage.get(f"{output_key}_details")
    read, written = _tokens(usage, of_input, _CACHE_READS), _tokens(usage, of_input, _CACHE_WRITES)
    total = count(usage.get("total_tokens"))
    if read + written > given:  # such a gateway counts them apart, as Anthropic does
        given += read + written
    uncounted = max(0, total - given - made) if given else 0
    return {
        "input_tokens": given,
        "output_tokens": made,
        "reasoning_tokens": _tokens(usage, of_output, ("reasoning_tokens",)),
        "uncounted_tokens": uncounted,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
    }


def _tokens(usage: Json, details: object, names: tuple[str, ...]) -> int:
    most = 0
    for place in (usage, details) if isinstance(details, dict) else (usage,):
        for name in names:
            most = max(most, count(place[name])) if name in place else most
    return most


def is_assistant(message: Json) -> bool:
    if "role" in message:
        return bool(message["role"] == "assistant")
    return bool(message.get("tool_calls") or message.get("function_call"))


def read_error(status: int, error: Json, preset: str | None) -> Reply:
    is_invalid = any(words in string(error.get("message")) for words in _WITHHELD)
    if error.get("code") != "tool_use_failed" and not is_invalid:
        return Reply(problem=classify(status, error, preset))
    # Groq, Bedrock and Ollama withhold a bad call: the model's failure, not an outage.
    generation = string(error.get("failed_generation"))
    withheld = mapping(loads(generation))
    call = read_call(withheld.get("id"), withheld, bare=True)[0] if "name" in withheld else None
    words = clip(string(error.get("message")) or "tool_use_failed", 200)
    return Reply(choices=(Choice(rejection=words, rejected_call=call),))
