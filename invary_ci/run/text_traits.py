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

_COMMON_WORDS = {
    "English": """the and of to is are was you your with for this that have has will be been not
        can it we our please would from if my me on in at or by which there they what an as do""",
    "Spanish": """el los las del y es está están con para por una su sus pero muy puede puedo hay
        usted cuando también qué lo se que de en la un al como ha le no este esta sido ya más si
        tu mi te son gracias hemos estoy hasta""",
    "Portuguese": """o os as do da dos das não é são com uma um em para por seu sua você ao pelo
        pela foi pode posso mais muito também que de se está no na como este esta sido já ou
        obrigado até""",
    "French": """le les des du et est sont une pour avec vous votre vos nous pas dans sur ce
        cette qui au aux être été je mais peut de la un en que se ne il ou son on si tu merci""",
    "Italian": """il gli della delle dei di che è sono non per con una un questo questa suo tuo
        anche più può essere stato nel nella alla la le del da se si in al lo ha mi su grazie""",
    "German": """der die das und ist sind nicht ein eine einen mit für sie ihr ihre wir ich wird
        werden wurde auf von zu den dem des im bei oder auch kann bitte in an es was um du so""",
    "Dutch": """het een van zijn niet met voor uw wij ik wordt worden naar deze dit dat ook kan
        bij aan heeft uit de en is in die te je we of was op er""",
    "Swedish": """och att är inte för till ett jag från kommer har det som på av med din kan en
        den de du vi om""",
    "Danish or Norwegian": """og ikke til jeg fra vil eller blev ble være deg dig af har det som
        på av med din kan en den de du vi om er for at et""",
    "Catalan": """els amb per és són aquest aquesta dels les del el la un una de que en es no al ha
        si i o més pot però com""",
    "Polish": """nie się jest są dla jak oraz lub przez może będzie został została który czy
        że aby tego proszę na do to od po""",
    "Turkish": """bir ve bu için ile değil olarak veya daha çok olan lütfen size sonra ancak var
        de da ne""",
    "Indonesian": """yang dan tidak untuk dengan ini itu dari akan anda kami saya adalah dalam
        atau dapat telah sudah pada di""",
    "Vietnamese": "của và là không có được cho các một này với bạn tôi sẽ đã trong để những",
    "Russian": """что это как или если был была будет чтобы только вы мы из его может уже нет ещё
        и в на с не по""",
    "Ukrainian": """що це як або якщо був була буде щоб лише ви ми від його може вже немає і є
        в на з не та у""",
}
_WORDS = {language: set(words.split()) for language, words in _COMMON_WORDS.items()}
_WORD = lazy_pattern(r"(?<![^\s(¿¡])[^\W\d_]+(?![^\s,.:;!?)])")  # and no part of a name or a path
_FEWEST_WORDS, _FEWEST_OWN = 4, 2
_LEAD = 4  # a translation or a quotation has words of two languages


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
    if script in ("Latin", "Cyrillic") and (language := _language_of(text[:1000])):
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


def _language_of(text: str) -> str | None:
    """By its commonest words. It must lead each other language in those that they do not share."""
    words = set(_WORD.findall(text.lower()))
    found = {language: words & own for language, own in _WORDS.items()}
    best = found.pop(language := max(found, key=lambda each: len(found[each])))
    leads = (len(best - own) >= max(_FEWEST_OWN, _LEAD * len(own - best)) for own in found.values())
    return language if len(best) >= _FEWEST_WORDS and all(leads) else None
