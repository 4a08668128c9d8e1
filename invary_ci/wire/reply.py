"""What a provider said, in no wire format's own terms."""

from dataclasses import dataclass, field
from typing import Any

from invary_ci.base.problem import Problem


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str | None
    name: str | None  # None only in a trace that holds nothing but arguments
    arguments: str | None  # raw text, never repaired; None when the field was absent


@dataclass(frozen=True, slots=True)
class Choice:
    text: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    cut_off: bool = False
    envelope_defects: tuple[str, ...] = ()  # breaches of the wire format, in words
    rejection: str = ""  # the provider's own words on a call that it withheld as invalid
    rejected_call: ToolCall | None = None
    # The turn as its own format spells it, to be sent back in a tool loop. No check reads it.
    echo: tuple[dict[str, Any], ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Reply:
    choices: tuple[Choice, ...] = ()
    model: str | None = None
    fingerprint: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    problem: Problem | None = None
    wire: str = "chat"  # the name of the format that it came in

    @property
    def calls(self) -> list[ToolCall]:
        return [call for choice in self.choices for call in choice.calls]
