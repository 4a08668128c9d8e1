"""What failed in a sample, in words that outlast an edit and hold on another machine.

They are only compared with the baseline, so that a known failure hides no other.
"""

import re
import socket
from collections.abc import Callable, Collection, Iterator

from invary_ci.common.caching import lazy_pattern
from invary_ci.common.clock_readings import readings_and_weekdays_in
from invary_ci.common.text import clip
from invary_ci.gate.baseline import Entry
from invary_ci.results.behaviour import FAILURE, LOCAL, SAYING
from invary_ci.targets.app.ending import Ending, Raised, how_it_ended, last_words

_MOST_LINES, _LONGEST_LINE = 200, 1000
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ERROR = lazy_pattern(r"(?:E +| *)(?:\w+\.)*((?:[A-Z]\w*)?(?:Error|Exception)|panic)(?=:| \[|$)")
_TOTAL = lazy_pattern(
    r"(?i)(?<![\w:.])(\d{1,4}) (?:tests? )?(?:fail\w*|errors?)\b(?![=:])"
    r"|(?<!expected )\b(?:fail(?:ed|ures)|errors)[=:] *(\d{1,4})\b"
)
_FAILED = lazy_pattern(
    r"(?!\s*(?:[✓✔√]|ok\b|PASS))(?:.*\bFAIL(?:ED|URE)?\b|ERROR(?:: \S+ \(| \S+\.py)"
    r"|\s*(?:not ok\b|[✕✖✗✘×●] (?!Console$))| {2,}\d+\) |\W*(?i:fail(?:ed|ure)?)\b|.*\bfailed\W*$)"
)
# A whole path, a duration or a share, a hash and a number differ from run to run.
_OF_THE_RUN = lazy_pattern(
    r"(?<![\w.])/\S+|[(\[] *\d[\d.]* ?(?:[mµ]?s|%)[)\]]"
    r"|\b[0-9a-f-]{8,}\b|(?<![\w\[])\d[\w.:,-]*\)?"
)
_WORD = lazy_pattern(r"[\u2e80-\uffef]+|[^\s\u2e80-\uffef]+")  # Chinese has no spaces
_LOCAL_WORD = lazy_pattern(rf"{LOCAL}|\d|\[redacted|<\w+>")
# A message after a test's id, and a quotation.
_OF_THE_REPLY = lazy_pattern(r"""(?<!\d) - .*|(?<!\w)(?:"[^"]*"?|'[^']*'?)""")


def telling_lines(printed: str) -> tuple[str, ...]:
    """Of all that a command printed. They stay whole, so that a secret in one can be redacted."""
    lines = (line for line in _COLOUR.sub("", printed).splitlines() if len(line) <= _LONGEST_LINE)
    own = [
        each for each in lines if _ERROR.match(each) or _TOTAL.search(each) or _FAILED.match(each)
    ]
    return tuple(own[-_MOST_LINES:])


def _lasting_words(message: str, settings: Collection[str]) -> Iterator[str]:
    """Any other leaves a mark in its place, so that two machines' messages line up."""
    for start, end in reversed(readings_and_weekdays_in(message)):
        message = message[:start] + LOCAL + message[end:]
    for value in sorted({*settings, socket.gethostname()} - {""}, key=len, reverse=True):
        if value in message:
            message = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", _WORD.sub(LOCAL, value), message)
    for word in _WORD.findall(message):
        yield LOCAL if _LOCAL_WORD.search(word) or _OF_THE_RUN.search(word) else word


def known_type(error: Raised, entry: Entry | None) -> str:
    """To give a known error a class of its own is no other failure."""
    known = entry.traits.counts if entry else {}
    names = (error.type, *error.bases)
    return next((name for name in names if f"{FAILURE} {name}" in known), error.type)


def failures_in(
    ending: Ending,
    portable: Callable[[str], str] = str,
    settings: Collection[str] = (),
    entry: Entry | None = None,
) -> dict[str, int]:
    """Of one that failed, as traits: each error and each failed test, and how many tests failed."""

    def key(kind: str, text: str) -> str:
        return clip(" ".join([kind, *_OF_THE_RUN.sub("", portable(text)).split()]), 200)

    def of_error(name: str, said: str) -> dict[str, int]:
        said = " ".join(_lasting_words(portable(said), settings))
        return {f"{FAILURE} {name}": 1, key(SAYING, said): 1}

    if ending.flaw:
        return {" ".join([FAILURE, *ending.flaw.code.split(":")[:2]]): 1}
    if ending.limit:
        return {f"{FAILURE} its limit on {ending.limit}": 1}
    if error := ending.error:
        name = known_type(error, entry)
        return of_error(name, f"{name}: {error.message}")
    found: dict[str, int] = {}
    for line in ending.telling_lines:
        if raised := _ERROR.match(line):
            found |= of_error(raised[1], line[raised.start(1) :])
        elif totals := _TOTAL.findall(line):
            if total := sum(int(before or after) for before, after in totals):
                found[FAILURE] = max(found.get(FAILURE, 0), total)
        else:
            found.setdefault(key(FAILURE, _OF_THE_REPLY.sub("", line)), 1)
    # Some runners exit with the number of their failures, which falls when one is mended.
    if (code := ending.exit_code or 0) < 0 or not found:
        found |= of_error(how_it_ended(code), last_words(ending.stderr))
    return found
