"""Finding an id that a service has issued, whatever its shape, in other text."""

import re

SHORTEST_ID = 4  # a shorter value is in many a text by chance
_AS_AN_ID = (
    r"(?<=(?i:(?:\b|_)id|receipt|reference)[\\\"']{0,4}\s?[:=]?\s?[\\\"']{0,4}|[a-z]Id\\?\": ?|#)"
)


def pattern_for(value: str) -> str:
    """For the `regex` library. A short value counts only after a word such as `id`."""
    own = re.escape(value)
    if len(value) < SHORTEST_ID:
        return rf"{_AS_AN_ID}(?<![0-9]){own}(?![A-Za-z0-9]|\.[0-9])"
    return rf"(?<![A-Za-z0-9]){own}(?![A-Za-z0-9])"
