"""Finding a runaway loop in a text, in linear time."""

import re

from msgspec import Struct

from invary_ci.common.walks import strings_in
from invary_ci.wire.values import loads

SHORTEST_LOOP = 160  # characters
_LONGEST_UNIT = 2000
_SAMPLE = 48  # characters, whose next occurrence gives the length of the unit
_LONGEST_PADDING = 1000  # characters
_ASKS_TO_REPEAT = r"(?i)\brepeat|\b(?:times|copies)\b|重复|重複|遍|繰り返"
_ROW = r"\|.*\||</t[dr]>|\S[,;\t]\S*[,;\t]\S"
_NUMBER = re.compile(r"\d+")
_LONGEST_SEARCH = 500_000  # characters, at the end of a text, for a loop with a counter
_RECORD = rf'{_ROW}|":'  # those of a table or of JSON may rightly differ in numbers alone
_FEWEST_LETTERS = 12  # more than the label of a list's item has
_DATA = r"\b(?:null|true|false|None|True|False|NaN)\b|</?\w+>|&nbsp;|\\[nrt]"

LOOP_ADVICE = (
    "The model fell into a loop. Use the sampling settings that its maker advises, and check the "
    "server's version and quantisation. A higher token limit only makes the loop longer."
)


class Loop(Struct, frozen=True):
    unit: str
    start: int
    repeats: int

    def is_asked_for(self, request: str) -> bool:
        if self.unit * min(self.repeats, 1 + 40 // len(self.unit), 8) * 2 in request:
            return True
        words = re.findall(r"\w+", self.unit.casefold()) or self.unit.split()
        folded = request.casefold()
        count = rf"(?<!\d)(?:{self.repeats}|{self.repeats + 1})(?!\d)"
        is_counted = bool(re.search(count, request.replace(",", "")))
        if is_counted and len(self.unit) == 1:  # a request names one character: "2,000 zeros"
            return True
        is_asked = is_counted or bool(re.search(_ASKS_TO_REPEAT, request))
        return is_asked and bool(words) and words[-1] in folded

    def has_the_words_of(self, request: str) -> bool:
        # The unit may begin within a word, so its first and last are left out.
        words, folded = re.findall(r"\w+", self.unit.casefold() * 3), request.casefold()
        is_wording = len(self.unit) > 1 and bool(words)
        return is_wording and all(word in folded for word in words[1:-1] or [self.unit])

    @property
    def length(self) -> int:
        return len(self.unit) * self.repeats


def runaway_loop(text: str, cut_off: bool) -> Loop | None:
    """One that ran until the reply was cut off, or else words that fill half of the text."""
    if len(text) < SHORTEST_LOOP:
        return None
    if text[-_LONGEST_PADDING:].isspace() and len(text) > _LONGEST_PADDING:
        loop = _loop_at(text, len(text) - _SAMPLE)
        if loop and loop.length >= _LONGEST_PADDING:
            return loop
    if cut_off and (loop := _loop_at(text, len(text) - _SAMPLE)):
        reaches_end = loop.start + (loop.repeats + 1) * len(loop.unit) > len(text)
        if reaches_end and loop.repeats >= (4 if len(loop.unit) >= 40 else 10):
            return loop
    loop = _loop_at(text, len(text) // 2)
    if loop is None or loop.repeats < _fewest_repeats(loop.unit):
        return None
    # Rules, padding, and rows of zeros or nulls repeat by their nature.
    inner = re.sub(_DATA, "", loop.unit * (3 + 40 // len(loop.unit)))[8:-8]
    letters = set(filter(str.isalpha, inner))
    is_words = len(letters) > 1 or not "".join(letters).isascii()
    if is_words and loop.length >= len(text) / 2:
        return None if _is_data(text, loop) else loop
    # A model whose numbers have overflowed gives only one token, most often "!".
    # Open brackets are for the checks on JSON to tell of.
    is_all = len(loop.unit) == 1 and loop.length == len(text) and loop.unit not in "[{"
    return loop if is_all and (loop.unit == "!" or len(text) >= _LONGEST_PADDING) else None


def counting_loop(text: str, cut_off: bool) -> Loop | None:
    """One of words whose rounds differ only in their numbers, which its unit has as `#`."""
    end = text[-_LONGEST_SEARCH:]
    if not _NUMBER.search(end) or not (loop := runaway_loop(_NUMBER.sub("#", end), cut_off)):
        return None
    letters = re.findall(r"[^\W\d_]", loop.unit)
    if len(letters) < _FEWEST_LETTERS or re.search(_RECORD, loop.unit * 2):
        return None
    start = loop.start
    for number in _NUMBER.finditer(end):
        start += (len(number[0]) - 1) * (number.start() < start)
    return Loop(loop.unit, len(text) - len(end) + start, loop.repeats)


def _fewest_repeats(unit: str) -> int:
    if len(unit) >= 30:
        return 10
    is_sentence = len(unit) >= 8 and re.search(r"[.!?]\s|[。！？]", unit * 2)
    return 15 if is_sentence else 25


def _is_data(text: str, loop: Loop) -> bool:
    """Equal rows of a table, or equal items of JSON that the model went on to close."""
    if ("\n" in loop.unit or "</tr>" in loop.unit) and re.search(_ROW, loop.unit * 2):
        return True
    start = re.search(r"[\[{]", text)
    end = max(text.rfind("]"), text.rfind("}")) + 1
    if start is None or start.start() > loop.start + len(loop.unit) or end < loop.length:
        return False
    value = loads(text[start.start() : end])
    return value is not None and not any(len(each) > loop.length / 2 for each in strings_in(value))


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
