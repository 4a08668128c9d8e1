"""What an assertion looks at, whether a model, an agent or an application produced it."""

from typing import Any

from msgspec import Struct

from invary_ci.wire.values import loads, mapping


class SampleCall(Struct, frozen=True):
    """A call of a tool. Its `arguments` are the parsed `raw_arguments`."""

    name: str
    raw_arguments: str

    @property
    def arguments(self) -> dict[str, Any]:
        """A new copy each time. It is empty where the arguments are no JSON object."""
        return mapping(loads(self.raw_arguments))


class Sample(Struct, frozen=True, kw_only=True):
    """One try of a case. The counts cover all its model calls, and are None where unknown."""

    text: str = ""
    calls: tuple[SampleCall, ...] = ()
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    cut_off: bool = False
    broke_off: bool = False  # a stream ended mid-sentence, and gave no reason
    case: str = ""
    variant: str = ""
    provider: str = ""
