"""A URL as recordings are matched by it."""

import re
from functools import lru_cache

_LOOPBACK_PORT = re.compile(r"^(https?://(?:localhost|127\.\d+\.\d+\.\d+|\[::1\])):\d+")


@lru_cache(maxsize=256)
def matched_url(url: str) -> str:
    """A local server's port changes from run to run."""
    return _LOOPBACK_PORT.sub(r"\1", url)
