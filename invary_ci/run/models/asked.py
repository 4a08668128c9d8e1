"""What contract and canary cases share: a request that Invary writes."""

from collections.abc import Sequence
from typing import Any

from invary_ci.base.records import digest
from invary_ci.checks.replies.answers import canonical
from invary_ci.checks.replies.expectation import ExpectedCall


def input_digest(messages: Sequence[dict[str, Any]]) -> str:
    own = [message for message in messages if message["role"] not in ("system", "developer")]
    return digest(canonical(own))


def spelled(expect: str | Sequence[ExpectedCall] | None) -> object:
    """As plain values, for a digest."""
    if expect is None or isinstance(expect, str):
        return expect
    return [(call.name, canonical(call.arguments), call.exact) for call in expect]
