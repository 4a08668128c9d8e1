"""All that differs from one wire format to another."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from invary_ci.wire.reply import Reply
from invary_ci.wire.request import Prompt, Request

Json = dict[str, Any]


class WireFormat(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # the value of a provider's `wire`
    path: str  # of the endpoint, after the base URL
    version_path: str = ""  # goes before `path` where the base URL names no version
    headers: Callable[[str], dict[str, str]] = lambda key: {}  # beside the bearer token
    write: Callable[[str, Prompt, Mapping[str, Any]], bytes]  # from a model, a prompt and params
    is_request: Callable[[Mapping[str, Any]], bool]  # where the body alone shows that
    read_request: Callable[[Mapping[str, Any]], Request]
    options: tuple[str, ...] = ()  # which of `include_usage`, `n` and `logprobs` it has
    token_limits: tuple[str, ...] = ("max_tokens",)  # the params that may limit a reply
    least_token_limit: int = 1

    # What clients go by to run a reply's calls. With no `call_reasons`, they look at the calls.
    finish_key: str = "finish_reason"
    call_reasons: tuple[str, ...] = ()
    forced_call_reason: str | None = None  # will do too, where the request forced the call

    # A reply is read by its own shape, whichever format it was asked for in.
    is_body: Callable[[Json], bool]
    read_body: Callable[[Json], Reply]
    is_event: Callable[[Json], bool]
    read_stream: Callable[[Sequence[str], str | None], Reply]  # from events' data and a preset
    last_events: tuple[str, ...] = ()  # the types of event that end a stream
    read_part: Callable[[Json], Reply | None] = lambda saved: None  # such as a logged message
    arguments_are_objects: bool = False  # and not text, so parsing must keep their repeated keys

    # The model's own turn, as a tool loop sends it back.
    echo_without_reasoning: Callable[[Sequence[Json]], list[Json]]
    echo_with_reasoning: Callable[[Sequence[Json]], list[Json]] = list
