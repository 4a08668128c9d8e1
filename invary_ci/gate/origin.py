"""How a sample came to be taken."""

from typing import Literal

from msgspec import Struct

# Screening samples are taken before any is looked at. Confirming ones follow a doubtful screening,
# and former ones are of the request that the baseline was accepted with.
Source = Literal["screen", "confirm", "former"]


class Origin(Struct, frozen=True):
    """A cassette stores it, so that a replay decides alike."""

    source: Source = "screen"
    run: int = 1  # counted in each cassette
    share: float | None = None  # of `false_alarm_rate`, allotted to its result by that run
