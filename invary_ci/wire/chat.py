"""OpenAI chat completions: the format, and a prompt as its request."""

from collections.abc import Mapping, Sequence
from typing import Any

from invary_ci.wire import chat_reply, chat_stream
from invary_ci.wire.chat_reply import REASONING_KEYS
from invary_ci.wire.common_keys import read_request
from invary_ci.wire.request import Prompt, encoded
from invary_ci.wire.wire_format import Json, WireFormat


def _request(model: str, prompt: Prompt, params: Mapping[str, Any]) -> bytes:
    """Recordings match on exact bytes, so the order of keys is part of the cassette format."""
    messages = list(prompt.messages)
    for turn in prompt.turns:
        messages += turn.echo
        messages += [{"role": "tool", "tool_call_id": i, "content": r} for i, r in turn.results]
    body: dict[str, Any] = {"model": model, "messages": messages}
    if prompt.tools:
        body["tools"] = prompt.tools
    if prompt.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return encoded(body, params)


def _without_reasoning(echo: Sequence[Json]) -> list[Json]:
    return [{k: v for k, v in item.items() if k not in REASONING_KEYS} for item in echo]


def _with_reasoning(echo: Sequence[Json]) -> list[Json]:
    return [item | {"reasoning_content": item.get("reasoning_content", "")} for item in echo]


FORMAT = WireFormat(
    name="chat",
    path="/chat/completions",
    write=_request,
    is_request=lambda body: False,  # it gets those that no other format claims
    read_request=read_request,
    options=("include_usage", "n", "logprobs"),
    token_limits=("max_tokens", "max_completion_tokens"),
    call_reasons=("tool_calls", "function_call"),
    forced_call_reason="stop",
    is_body=chat_reply.has_choices,
    read_body=chat_reply.read_completion,
    is_event=chat_reply.has_choices,
    read_stream=chat_stream.read_stream,
    read_part=chat_reply.read_part,
    echo_without_reasoning=_without_reasoning,
    echo_with_reasoning=_with_reasoning,
)
