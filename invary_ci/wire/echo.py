"""A model's own turn, as it is sent back with the results of its calls."""

from collections.abc import Sequence
from typing import Any, Literal

from invary_ci.wire.formats import FORMATS

# "always": an empty `reasoning_content` too, for providers that refuse a call without the key.
Reasoning = Literal["as_received", "always", "never"]
REASONING_MODES: tuple[Reasoning, ...] = ("as_received", "always", "never")


def echoed(echo: Sequence[dict[str, Any]], wire: str, mode: Reasoning) -> list[dict[str, Any]]:
    if mode == "always":
        return FORMATS[wire].echo_with_reasoning(echo)
    return FORMATS[wire].echo_without_reasoning(echo) if mode == "never" else list(echo)
