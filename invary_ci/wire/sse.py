"""Server-sent events."""

import re
from collections.abc import Iterator

DONE = "[DONE]"
_STREAM_START = re.compile(r"\s*(?:(?:data|event|id|retry):|:)")


def is_stream(text: str) -> bool:
    return bool(_STREAM_START.match(text))


def payloads(text: str) -> Iterator[str]:
    """Each event's data. Comments, such as keep-alives, are passed over."""
    lines: list[str] = []
    # Not splitlines(): that also splits on U+2028 and U+0085, which JSON strings may hold raw.
    for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n"):
        if line.startswith("data:"):
            data = line[5:].strip(" \t")
            # Logs often lose the blank line between events.
            if lines and data.startswith(("{", DONE)) and lines[-1].endswith(("}", DONE)):
                yield "\n".join(lines)
                lines = []
            if data:
                lines.append(data)
        elif lines and not line.strip():
            yield "\n".join(lines)
            lines = []
    if lines:
        yield "\n".join(lines)
