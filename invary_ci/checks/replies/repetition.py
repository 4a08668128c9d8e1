"""Finding a runaway loop in a text, in linear time."""

import re

from msgspec import Struct

SHORTEST_LOOP = 160  # characters
_LONGEST_UNIT = 2000
_SAMPLE = 48  # characters, whose next occurrence gives the length of the unit
_ASKS_TO_REPEAT = (
    r"(?i)\brepeat|\d\s*(?:times|copies|x\b)|(?:hundred|thousand|ty) times|重复|\d\s*[遍次]"
)
_DATA = r"\b(?:null|true|false|None|True|False|NaN)\b|</?\w+>|&nbsp;|\\[nrt]"


class Loop(Struct, frozen=True):
    unit: str
    start: int
    repeats: int

    def is_asked_for(self, request: str) -> bool:
        if self.unit * min(self.repeats, 1 + 40 // len(self.unit), 8) * 2 in request:
            return True
        words = re.findall(r"\w+", self.unit.casefold()) or self.unit.split()
        folded = request.casefold()
        return bool(words and re.search(_ASKS_TO_REPEAT, request)) and words[-1] in folded


def runaway_loop(text: str, cut_off: bool) -> Loop | None:
    """One that ran until the reply was cut off, or else words that fill half of the text."""
    if len(text) < SHORTEST_LOOP:
        return None
    if cut_off and (loop := _loop_at(text, len(text) - _SAMPLE)):
        reaches_end = loop.start + (loop.repeats + 1) * len(loop.unit) > len(text)
        if reaches_end and loop.repeats >= (4 if len(loop.unit) >= 40 else 10):
            return loop
    loop = _loop_at(text, len(text) // 2)
    if loop is None or loop.repeats < (10 if len(loop.unit) >= 30 else 25):
        return None
    # Rules, padding, and rows of zeros or nulls repeat by their nature.
    inner = re.sub(_DATA, "", loop.unit * (3 + 40 // len(loop.unit)))[8:-8]
    letters = set(filter(str.isalpha, inner))
    is_words = len(letters) > 1 or not "".join(letters).isascii()
    fills = len(loop.unit) * loop.repeats / len(text)
    # A model whose numbers have overflowed gives only its first token, most often "!".
    return loop if (is_words and fills >= 0.5) or (fills == 1 and loop.unit == "!") else None


def _loop_at(text: str, at: int) -> Loop | None:
    """The repetition that covers the position, if there is one."""
    sample = text[at : at + _SAMPLE]
    earlier = text.rfind(sample, max(0, at - _LONGEST_UNIT), at + len(sample) - 1)
    if earlier < 0:
        return None
    size, start, end = at - earlier, earlier, at
    while start and text[start - 1] == text[start - 1 + size]:
        start -= 1
    while end < len(text) and text[end] == text[end - size]:
        end += 1
    if end - start < SHORTEST_LOOP:
        return None
    return Loop(text[start : start + size], start, (end - start) // size)
