"""What failed in a sample, in words that outlast an edit, another reply and another machine.

They are only compared with the baseline, so that a known failure hides no other.
"""

import re
from collections import Counter

from invary_ci.common.caching import lazy_pattern
from invary_ci.common.text import clip
from invary_ci.targets.app.ending import Ending, how_it_ended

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
# A message after a test's id, a quotation, a whole path, a number and a hash all come and go.
_PARTICULARS = lazy_pattern(
    r"""(?<!\d) - .*|(?<!\w)(?:"[^"]*"?|'[^']*'?)|(?<![\w.])/\S+|[(\[]\d[\d.]* ?[mµ]?s[)\]]"""
    r"|(?<![\w\[])\d[\w.:,-]*\)?|\b[0-9a-f-]{8,}\b"
)


def telling_lines(printed: str) -> tuple[str, ...]:
    """Of all that a command printed. They stay whole, so that a secret in one can be redacted."""
    lines = (line for line in _COLOUR.sub("", printed).splitlines() if len(line) <= _LONGEST_LINE)
    own = [
        each for each in lines if _ERROR.match(each) or _TOTAL.search(each) or _FAILED.match(each)
    ]
    return tuple(own[-_MOST_LINES:])


def failures_in(ending: Ending) -> dict[str, int]:
    """Of one that failed: each error's type and each failed test, and under "" how many failed."""
    if ending.flaw:
        return {" ".join(ending.flaw.code.split(":")[:2]): 1}
    if ending.limit:
        return {f"its limit on {ending.limit}": 1}
    if ending.error:
        return {ending.error.type: 1}
    found = Counter[str]()
    for line in ending.telling_lines:
        if error := _ERROR.match(line):
            found[error[1]] = 1
        elif totals := _TOTAL.findall(line):
            found[""] = max(found[""], sum(int(before or after) for before, after in totals))
        elif words := _PARTICULARS.sub("", line).split():
            found[clip(" ".join(words), 200)] = 1
    # Some runners exit with the number of their failures, which falls when one is mended.
    if (code := ending.exit_code or 0) < 0 or not +found:
        found[how_it_ended(code)] = 1
    return +found
