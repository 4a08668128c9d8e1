"""A reply around its fault or its difference from another, with that place marked."""

import re

from invary_ci.checks.finding import Bounds
from invary_ci.report.blocks import Code
from invary_ci.results.contrast import Edit


def difference_in(reply: str, other: str) -> Bounds | None:
    """The words between the start and the end that the two share."""
    own, others = (re.findall(r"\w+|\W", text, re.ASCII) for text in (reply, other))
    shorter = min(len(own), len(others))
    head = next((n for n in range(shorter) if own[n] != others[n]), shorter)
    tail = next((n for n in range(shorter - head) if own[-1 - n] != others[-1 - n]), shorter - head)
    start, end = len("".join(own[:head])), len("".join(own[: len(own) - tail]))
    return (start, end) if start < end else None


def around(text: str, bounds: Bounds | None, room: int) -> str:
    return "".join(_parts(text, bounds, room))


def marked(text: str, bounds: Bounds | None, room: int) -> list[Code]:
    """About `room` characters of the text, with the fault among them."""
    left, fault, right = _parts(text, bounds, room)
    return [span for span in (Code(left), Code(fault, "fault"), Code(right)) if span.text]


def edit_spans(edit: Edit, room: int) -> list[Code]:
    edit = edit.with_spaces_outside()
    removed, added = (around(text, None, room) for text in (edit.removed, edit.added))
    spans = Code(edit.left), Code(removed, "removed"), Code(added, "added"), Code(edit.right)
    return [span for span in spans if span.text]


def _parts(text: str, bounds: Bounds | None, room: int) -> tuple[str, str, str]:
    start, end = bounds or (0, 0)
    first = max(0, min(start - room // 3, len(text) - room))
    last = first + room
    left = ("…" if first else "") + text[first:start]
    cut = "…" if last < len(text) else ""
    return left, text[start : min(end, last)], text[end:last] + cut
