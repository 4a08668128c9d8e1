"""What contract and canary cases share: a request that Invary writes."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs
from msgspec.structs import replace

from invary_ci.base.records import digest
from invary_ci.checks.replies.answers import canonical
from invary_ci.checks.replies.contract import Contract
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.checks.schema import Schema
from invary_ci.suite.providers import Provider
from invary_ci.suite.request_contract import contract_of, contract_with
from invary_ci.wire.formats import DEFAULT_FORMAT, request_in
from invary_ci.wire.request import Prompt


def input_digest(messages: Sequence[dict[str, Any]]) -> str:
    own = [message for message in messages if message["role"] not in ("system", "developer")]
    return digest(canonical(own))


def spelled(expect: str | Sequence[ExpectedCall] | None) -> object:
    """As plain values, for a digest."""
    if expect is None or isinstance(expect, str):
        return expect
    return [(call.name, canonical(call.arguments), call.exact) for call in expect]


def contract_for(
    provider: Provider, prompt: Prompt, params: Mapping[str, Any], tools: Mapping[str, Schema]
) -> Contract:
    """What the user asked for, without Invary's own `include_usage` and default token limit."""
    body = {"messages": prompt.messages, "tools": prompt.tools, "stream": prompt.stream}
    if prompt.turns:
        body["results"] = [result for turn in prompt.turns for _, result in turn.results]
    return contract_with(tools, DEFAULT_FORMAT.read_request(body | provider.merged(params)))


def former_contract(request: bytes, present: Contract) -> Contract:
    """It is held to its own tools and limits, which the edit may have changed."""
    former = contract_of(request_in(request))
    usage = bool(present.request and present.request.usage)
    asked = former.request and structs.replace(former.request, usage=former.request.usage and usage)
    return replace(former, expect=present.expect, request=asked)
