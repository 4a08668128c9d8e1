"""OpenAI chat completions. Suites are written in its terms, so its requests need little work."""

from collections.abc import Mapping, Sequence
from typing import Any

from invary_ci.wire.chat import replies, streams
from invary_ci.wire.chat.replies import REASONING_KEYS
from invary_ci.wire.common_keys import read_request
from invary_ci.wire.request import Prompt, encoded
from invary_ci.wire.values import Json
from invary_ci.wire.wire_format import WireFormat


def _request(model: str, prompt: Prompt, params: Mapping[str, Any]) -> bytes:
    """Recordings match on exact bytes, so the order of keys is part of the cassette format."""
    messages = list(prompt.messages)
    for turn in prompt.turns:
        messages += turn.echo
        messages += [{"role": "tool", "tool_call_id": i, "content": r} for i, r in turn.results]
    body: Json = {"model": model, "messages": messages}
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
    write_request=_request,
    is_request=lambda body: False,  # it gets those that no other format claims
    read_request=read_request,
    is_body=replies.has_choices,
    read_body=replies.read_completion,
    is_event=replies.has_choices,
    read_events=streams.read_events,
    write_body=replies.write_body,
    write_events=replies.write_events,
    # LlamaIndex and LiteLLM read the second.
    base_url_variables={"OPENAI_BASE_URL": "/v1", "OPENAI_API_BASE": "/v1"},
    key_variable="OPENAI_API_KEY",
    result_key="tool_call_id",
    options=("include_usage", "n", "logprobs"),
    token_limits=("max_tokens", "max_completion_tokens"),
    chat_form=dict,
    loses_in_chat_form=lambda body: False,
    read_part=replies.read_part,
    call_reasons=("tool_calls", "function_call"),
    forced_call_reason="stop",
    needs_first_line=streams.needs_first_line,
    echo_without_reasoning=_without_reasoning,
    echo_with_reasoning=_with_reasoning,
    draft_parts=replies.draft_parts,
)
