"""Ollama: a prompt as its request, and its request in chat-completions form."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from invary_ci.wire import chat_form, common_keys
from invary_ci.wire.chat_form import STORED, NoChatForm, chat_call, present
from invary_ci.wire.reply_parts import text_of
from invary_ci.wire.request import SYSTEM_ROLES, Prompt, Request, encoded, name_in, unwrapped
from invary_ci.wire.values import Json, dig, mapping, sequence, string

_SAME = ("temperature", "top_p", "top_k", "stop", "seed", "presence_penalty", "frequency_penalty")
NAMES = {"max_tokens": "num_predict", "max_completion_tokens": "num_predict"}
NAMES |= {name: name for name in _SAME}
_TALK = ("messages", "tools", "prompt", "system", "images", "context")
_OWN_KEYS = ("options", "format", "think", "keep_alive")
_KEYS = {*_TALK, *_OWN_KEYS, "model", "stream", "logprobs", "top_logprobs"}
_KEYS |= {"suffix", "template", "raw", "truncate", "shift", "width", "height", "steps"}
_IMAGE_TYPES = {"/9j/": "image/jpeg", "UklG": "image/webp"}  # by how their base64 begins


def is_request(body: Mapping[str, Any]) -> bool:
    """Its own keys are also sent to its chat-completions endpoint, which ignores them."""
    return "stream" in body and body.keys() <= _KEYS and any(key in body for key in _OWN_KEYS)


def write_request(model: str, prompt: Prompt, params: Mapping[str, Any]) -> bytes:
    messages = list(map(_message, chat_form.with_result_names(prompt.messages)))
    for turn in prompt.turns:
        messages += turn.echo
        calls = (call for each in turn.echo for call in sequence(each.get("tool_calls")))
        for call, (call_id, result) in zip(calls, turn.results, strict=False):
            named = {"name": name_in(call), "tool_call_id": call_id or None}
            messages.append(_message({"role": "tool", "content": result, **named}))
    asked, own = common_keys.read_request(params), chat_form.nested(params, "options", NAMES)
    effort = own.get("reasoning_effort")
    body = {
        "model": model,
        "messages": messages,
        "tools": prompt.tools or None,
        "stream": prompt.stream,
        "format": asked.output_schema or ("json" if asked.json_output else None),
        "think": False if effort == "none" else effort,
    }
    said = ("response_format", "reasoning_effort", "tool_choice", "parallel_tool_calls")
    return encoded(body, own | dict.fromkeys(said))


def _message(message: Json) -> Json:
    parts = chat_form.parts_of(message)
    urls = (string(dig(part, "image_url", "url")) for part in parts if "image_url" in part)
    calls = [
        present({"id": call.get("id"), "function": {"name": name, "arguments": arguments}})
        for call, name, arguments in chat_form.calls_of(message)
    ]
    own = {
        "role": "system" if message["role"] in SYSTEM_ROLES else message["role"],
        "content": text_of(parts),
        "thinking": message.get("reasoning_content"),
        "images": [chat_form.DATA_URL.sub(r"\2", url) for url in urls] or None,
        "tool_calls": calls or None,
        "tool_name": message.get("name") if message["role"] == "tool" else None,
        "tool_call_id": message.get("tool_call_id"),
    }
    return present(own)


def without_reasoning(echo: Sequence[Json]) -> list[Json]:
    return [present(message | {"thinking": None}) for message in echo]


def read_request(body: Mapping[str, Any]) -> Request:
    return chat_form.read_view(
        _view(body),
        body,
        _TALK,
        token_limit_key=NAMES["max_tokens"],
        thinking_off="think" if body.get("think") is False else "",
        is_partial=bool(body.get("context")),
    )


def in_chat_form(body: Json) -> Json:
    if body.get("context"):
        raise NoChatForm(STORED)
    if any(map(body.get, ("raw", "template", "suffix"))):
        raise NoChatForm("it goes around the model's chat template")
    return chat_form.as_case(_view(body) | {"keep_alive": None})


def loses_detail(body: Json) -> bool:
    """A case goes to /api/chat, and holds no reasoning."""
    return "prompt" in body or any(dig(each, "thinking") for each in sequence(body.get("messages")))


def chat_params(params: Mapping[str, Any]) -> Json:
    """With Ollama's own settings under the names of chat completions."""
    own = chat_form.flattened(params, "options", NAMES)
    shape = own.pop("format", None)
    return own | ({"response_format": chat_form.json_format(shape)} if shape else {})


def _view(body: Mapping[str, Any]) -> Json:
    messages = chat_form.with_ids(list(map(_chat_message, _conversation(body))))
    tools = [{"type": "function", **mapping(tool)} for tool in sequence(body.get("tools"))]
    params = chat_params({key: value for key, value in body.items() if key not in _TALK})
    return params | {"messages": messages, "tools": tools}


def _conversation(body: Mapping[str, Any]) -> Iterator[Json]:
    yield from map(mapping, sequence(body.get("messages")))
    if body.get("system"):
        yield {"role": "system", "content": body["system"]}
    if body.get("prompt"):
        yield {"role": "user", "content": body["prompt"], "images": body.get("images")}


def _chat_message(message: Json) -> Json:
    own: Json = {"role": string(message.get("role")), "content": text_of(message.get("content"))}
    if images := list(map(string, sequence(message.get("images")))):
        shown = (chat_form.image_part(_IMAGE_TYPES.get(i[:4], "image/png"), i) for i in images)
        own["content"] = [*chat_form.parts_of(own), *shown]
    if calls := sequence(message.get("tool_calls")):
        own["tool_calls"] = [
            chat_call(dig(call, "id"), name_in(call), dig(unwrapped(call), "arguments"))
            for call in calls
        ]
    if own["role"] == "tool":
        own |= {"name": message.get("tool_name"), "tool_call_id": message.get("tool_call_id")}
    return own
