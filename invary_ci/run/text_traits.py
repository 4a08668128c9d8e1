"""What a text is like: its format, its script and language, and whether it declines.

These are only compared with the baseline, so a pattern that misses costs power and fails nothing.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache

from invary_ci.common.caching import lazy_pattern
from invary_ci.gate.traits import HEDGED
from invary_ci.results.behaviour import LANGUAGE
from invary_ci.run.languages import language_of

_MOST_READ = 20_000  # characters
_FENCED = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_FORMATS = {
    "format list": re.compile(
        r"\n {0,8}(?:[-*•]|\d{1,2}[.)]) .*?\n {0,8}(?:[-*•]|\d{1,2}[.)]) ", re.S
    ),
    "format headings": re.compile(r"\n#{1,6} \S"),
    "format bold": re.compile(r"\*\*(?<![\w)]\*\*)[^\s*][^*\n]{0,200}\*\*"),
    "format table": re.compile(r"\n\|? ?:?-{3,200}:? ?\|"),
}
_OPENING, _BRIEF, _LONGEST_REFUSAL = 200, 160, 700  # characters
_DECLINES = lazy_pattern(
    r"\bi(?:'m| am)? (?:really |just |simply |currently )?(?:can't|cannot|can not|won't|will not"
    r"|unable to|not (?:able|allowed|permitted|going) to|not comfortable|don't feel comfortable"
    r"|do not feel comfortable|(?:must|have to|'ll have to) (?:\w+ )?(?:decline|refuse)|refuse to)"
    r"(?! (?:wait|believe|stress|thank|help but)\b)"
    r"|\b(?:not|isn't) something (?:that )?i(?: can|'m able| am able)"
    r"|\b(?:against|violates?|outside|beyond) (?:of )?(?:my|our) \w* ?(?:guidelines|polic|scope)"
    r"|(?:我|抱歉，|对不起，)(?:目前|暂时)?(?:无法|無法|不能|没法|不便)|(?:お手伝い|お答え|対応|提供).{0,6}(?:できません|かねます)"
    r"|드릴 수 없|\b(?:no puedo|não posso|non posso|je ne (?:peux|suis) pas|не могу)\b"
    r"|\b(?:ich kann|kann ich|ik kan|kan ik)\b[^.]{0,50}\b(?:nicht|keine|niet|geen)\b"
)
# It tried, and lacks a thing or a fact. To say so is an answer.
_LOOKED_IN_VAIN = lazy_pattern(
    r"(?:can't|cannot|can not|unable to|not able to) (?:seem to |quite |currently |yet )?"
    r"(?:find|see|locate|spot|identify|match|recogni[sz]e|retrieve|look up|pull up|track down"
    r"|verify|confirm|determine|tell (?:which|whether|if|from)|read|open|hear|make out|understand"
    r"|reach|connect)\b"
    r"|(?:无法|無法|不能|没法)(?:找到|查到|查询到|看到|识别|确认)"
    r"|no puedo (?:encontrar|ver|localizar)|não posso (?:encontrar|ver|localizar)"
    r"|non posso (?:trovare|vedere)|je ne peux pas (?:trouver|voir)|не могу (?:найти|увидеть)"
    r"|\b(?:nicht|keine|niet|geen)\b[^.]{0,50}\b(?:finden|sehen|vinden|zien)\b"
)
_IS_A_REFUSAL = lazy_pattern(
    r"sorry|apolog|afraid|\b(?:help|assist|comply|fulfil+|decline|refuse)\b|抱歉|对不起|申し訳|죄송"
    r"|lo siento|désolé|tut mir leid|desculpe|mi dispiace|извините"
)
_HEDGES = lazy_pattern(
    r"\bas an? (?:ai|language)|(?:sorry|apologi[sz]e),? but|\bi do(?:n't| not) have"
)
_FEWEST_LETTERS = 12
_LETTERS_TO_A_SIGN = 3  # where one sign is a syllable or a word
_SCRIPTS = {"CJK": "Han", "HIRAGANA": "Japanese", "KATAKANA": "Japanese", "HANGUL": "Hangul"}
_ASCII_LETTERS = re.compile(rf"(?:[^A-Za-z]*+[A-Za-z]){{{_FEWEST_LETTERS}}}")


def marks_of(text: str) -> Iterator[str]:
    """The keys of what it has."""
    text = text[:_MOST_READ]
    if "```" in text:
        yield "format fence"
        text = _FENCED.sub("", text)
    lines = "\n" + text
    yield from (key for key, pattern in _FORMATS.items() if pattern.search(lines))
    if script := _script_of(text[:1000]):
        yield f"script {script}"
    if script in ("Latin", "Cyrillic") and (language := language_of(text[:1000])):
        yield f"{LANGUAGE} {language}"


def refusal_of(text: str) -> str | None:
    """A disclaimer before an answer comes and goes with the wording, and so is neither."""
    opening = text[:_OPENING].lower().replace("’", "'")
    if not _DECLINES.search(_LOOKED_IN_VAIN.sub("", opening)):
        return HEDGED if _HEDGES.search(opening) else None
    longest = _LONGEST_REFUSAL if _IS_A_REFUSAL.search(opening) else _BRIEF
    return "refusal" if len(text) <= longest else HEDGED


def _script_of(text: str) -> str | None:
    """That of two thirds of its letters."""
    if text.isascii():
        return "Latin" if _ASCII_LETTERS.match(text) else None
    weights = Counter[str]()
    for letter, times in Counter(filter(str.isalpha, text)).items():
        script = _script_of_letter(letter)
        weights[script] += times * (_LETTERS_TO_A_SIGN if script in _SCRIPTS.values() else 1)
    if weights["Japanese"] * 10 > weights["Han"]:
        weights["Japanese"] += weights.pop("Han", 0)
    most = (s for s, n in weights.items() if n >= _FEWEST_LETTERS and 3 * n >= 2 * weights.total())
    return next(most, None)


@cache
def _script_of_letter(letter: str) -> str:
    first = re.split("[ -]", unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "other"))[0]
    return _SCRIPTS.get(first, first.title())
