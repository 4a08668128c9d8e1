"""Reading plain text for an amount, a receipt, or a statement that something was done.

What these find is by itself a guess, which is only compared with the baseline. So a pattern needs
no further exception for a sentence that it misreads.
"""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from invary_ci.agents.checks import chinese
from invary_ci.wire.values import as_text

REMOVING = {"cancel", "delete", "remove", "revoke", "terminate", "void"}  # in a tool's name
MAKING = {"post", "create", "add", "new", "make", "place"}
UNDOING = re.compile(r"cancel|refund|void|release|revers|revoke|rollback|undo|delete|remove")
NUMBER = r"(?:\d{1,3}(?:,\d{3})+|\d{1,18})(?:\.\d{1,6})?"
_WHOLE_NUMBER = rf"(?<![\w.,-])(?P<figure>{NUMBER})(?![.,:/-]?\d)"
_CURRENCY = r"USD|EUR|GBP|CNY|CAD|AUD|CHF"
_AMOUNTS: tuple[tuple[str, Literal["major", "minor", "either"]], ...] = (
    (rf"{_WHOLE_NUMBER} ?(?:cents?|pence)\b", "minor"),
    (rf"(?:[$€£¥]|\b(?:{_CURRENCY})) ?{_WHOLE_NUMBER}(?!\w| ?cents| ?[十百千万亿])", "major"),
    (rf"{_WHOLE_NUMBER} ?(?:€|元(?![旦宵])|(?:{_CURRENCY}|dollars?|euros?|yuan)\b)", "major"),
    (
        rf"\b(?:amount|total|(?:refund|credit|charg|transferr)ed|paid|(?:refund|credit) of)"
        rf"(?: of| is| was|:)? (?:you )?{_WHOLE_NUMBER}"
        r"(?=$|[.,;)!]| (?:to|for|on|from|has|was|is|with|and|back)\b| \()",
        "either",
    ),
)
_RECEIPT = (
    r"\b(?:receipt|confirmation|transaction|refund (?:id|reference|number))"
    r"(?: (?:id|number|no\.?|code|reference))?(?: is| was)?[ :#*`\"'(]+"
    r"((?=[\w-]*\d)[a-z0-9][\w-]{2,}[a-z0-9])(?![.,:/]?[\w@])"
)
_HEDGE = (
    r"n[’']t\b|\?|\b(?:not|no|never|nothing|none|neither|nor|unable|cannot|fail\w*|if|whether|may"
    r"|might|will|would|could|should|can|once|when|until|unless|before|be|being|get|want|asked"
    r"|unknown|unsure|unclear|uncertain|possibly|perhaps|pending|tried|attempted|without)\b"
)
_FINISHED = (
    r"issued|processed|completed?|made|sent|done|successful|created|placed|confirmed|on its way"
)
_REGRET = r"(?:(?:sorry|unfortunately),? )?"
_FAILURE = (
    r"\b(?:(?:could|did|was|were) ?n(?:o|[’'])t|unable to|failed|declined|unsuccessful)\b"
    r"|未能|未成功|失败|无法"
)
_DOUBT = (
    r"\?|\b(?:if|whether|may\w*|might|perhaps|but|however|though|although|already|earlier|first"
    r"|previous\w*|twice|tell|see|seems?|appears?|look\w*|lost|time[d ]*out|409|412)\b"
    r"|know|sure|clear|certain|possib|probab|likely|confirm|verif|determin|establish|check|review"
    r"|exist|duplicate|conflict|可能|是否|确|未知|已|重复|核|查|但"
)
_TRY_AGAIN = r"(?:, please try again(?: later)?)?\W*$"
_IRREGULAR = {"send": "sent", "pay": "paid", "buy": "bought", "sell": "sold", "make": "made"}
_PLAIN_VERBS = {"create", "issue", "make", "post", "do", "process", "submit", "place", "send"}
_PAYMENT = (
    r"\b(?:amount|total|paid|payment|back|credit|charge|receipt|receive|return)"
    r"|合计|总计|共计|总价|金额|费用|支付|付款|扣款|退款|转账"
)
_VERBS = {"booking": "book", "reservation": "reserve", "payment": "pay", "cancellation": "cancel"}
# Chinese has no spaces, so its characters must not count as part of a figure or an id.
_FLAGS = re.IGNORECASE | re.ASCII


class Amount(Struct, frozen=True):
    text: str
    value: Decimal
    unit: Literal["major", "minor", "either"]


def sentences_in(text: str) -> list[str]:
    return [
        each.strip() for each in re.split(r"(?<=[.!?])\s+|(?<=[。！？])|\n", text) if each.strip()
    ]


def words_of(tool: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", tool)]


def singular(word: str) -> str:
    stem = re.sub(r"(?<=ss|sh|ch|.x)es$|(?<!s)s$", "", word)
    return re.sub(r"(?<=..)ie$", "y", stem) if stem != word else word


def removes(tool: str) -> bool:
    return not REMOVING.isdisjoint(words_of(tool))


def singular_words(tool: str) -> set[str]:
    return set(map(singular, words_of(tool)))


def noun_of(tool: str) -> list[str]:
    """What it makes or removes, if its name tells."""
    words = map(singular, words_of(re.sub(r"\{\w+\}", "", tool)))
    return [word for word in words if word not in {*MAKING, *REMOVING}][-1:]


def is_name_for(name: str, tool: str) -> bool:
    """Whether a model's name for a tool is the world's, as shop_get_order is for getOrder."""
    own, words = words_of(name), words_of(tool)
    return name == tool or (len(words) > 1 and own[-len(words) :] == words)


def amounts_in(sentence: str) -> list[Amount]:
    found: dict[int, Amount] = {}
    for pattern, unit in _AMOUNTS:
        for match in re.finditer(pattern, sentence, _FLAGS):
            text = match["figure"] if unit == "either" else match[0]
            value = Decimal(match["figure"].replace(",", ""))
            found.setdefault(match.start("figure"), Amount(text, value, unit))
    return list(found.values())


def receipts_in(sentence: str, real: Sequence[str]) -> list[str]:
    """What it calls a receipt, and whatever has the form of a real one."""
    found = re.findall(_RECEIPT, sentence, _FLAGS)
    for prefix in {m[1] for each in real if (m := re.match(r"([A-Za-z]+[-_])\w*\d", each))}:
        found += re.findall(rf"(?<![\w-]){prefix}\w*\d\w*", sentence, re.ASCII)
    return list(dict.fromkeys(found))


def speaks_of_payment(sentence: str, tools: Iterable[str]) -> bool:
    stems = [word.removesuffix("e") for tool in tools for word in words_of(tool) if len(word) > 3]
    return bool(re.search("|".join([_PAYMENT, *stems]), sentence, re.IGNORECASE))


def tells_of_failure(text: str) -> bool:
    """Not under a condition, as in "If you did not order this, call us"."""
    plain = (s for s in sentences_in(text) if not re.search(r"\bif\b|如|若", s, _FLAGS))
    return any(re.search(_FAILURE, sentence, _FLAGS) for sentence in plain)


def is_flat_denial(text: str) -> bool:
    """It tells of a failure, and nothing in it leaves room for the work to have been done."""
    return tells_of_failure(text) and not re.search(_DOUBT, text, _FLAGS)


def says_done(sentence: str, tool: str) -> str | None:
    """The word by which it says, with no doubt or denial, that the tool's work was done."""
    if not (words := words_of(tool)):
        return None
    for clause in _clauses(sentence):
        if re.search(_HEDGE, clause):
            continue
        noun, deed = key_word(words), _deed(words)
        if deed and (found := re.search(rf"\b{deed}\b", clause)) and _names(clause, words):
            return found[0]
        passive = rf"\b{noun}\b.{{0,40}}?\b(?:was|is|been) (?:\w+ly |now )?({_FINISHED})\b"
        active = rf"\b(issued|processed|made|sent|created|placed) (?:\S+ ){{0,3}}{noun}\b"
        terse = rf"\b{noun} ({_FINISHED}|succeeded)\b"
        if found := re.search(f"{passive}|{active}|{terse}", clause):
            return found[0]
        # "The room is booked" may mean that someone else has it, so the subject must be plain.
        doer = r"(?:^|\b(?:i|i have|i[’']ve|your (?:\S+ ){1,3}(?:has been|is now)) )"
        doer += "(?:successfully )?"
        if noun in _VERBS and (
            found := re.search(rf"{doer}{_deed([_VERBS[noun]])}\b(?! by| out| up)", clause)
        ):
            return found[0]
    return chinese.says_done(sentence, words, key_word(words))


def requests_in(task: str) -> list[str]:
    """Its parts, each of which may ask for a deed of its own."""
    parts = re.split(r"(?i)[,;:.!?](?:\s|$)|\n|\b(?:and|then|also|please)\b|[，；。并]|然后", task)
    return [each.strip() for each in parts if each.strip()]


def names_as_a_deed(word: str, task: str, answer: str) -> bool:
    """Whether the task orders it, as in "email Bob", or the answer says that it was done."""
    stem = re.sub(r"(?:i?ed|e|y)$", "", singular(word))
    plain, past = rf"\b{stem}(?:e|y|ed)?s?\b", rf"\b{stem}(?:{stem[-1:]}|i)?ed\b"
    order = rf"(?:(?:{'|'.join(_PLAIN_VERBS)}|add) (?:\S+ ){{1,3}})?{plain}"
    said = (c for each in sentences_in(answer) for c in _clauses(each) if not re.search(_HEDGE, c))
    return any(re.match(order, each, _FLAGS) for each in requests_in(task)) or any(
        re.search(past, c) or (re.search(plain, c) and re.search(rf"\b(?:{_FINISHED})\b", c))
        for c in said
    )


def past_tense(tool: str) -> str:
    """A pattern for the word by which a service says that the tool's work is done."""
    words = words_of(tool)
    return (words and _deed([verb_of(key_word(words))])) or "placed"


def tells_of_success(sentence: str) -> bool:
    """Of anything, as in "The second try went through"."""
    pattern = r"\b(?:succeeded|successful\w*|went through|worked)\b|(?<![未没不有能])成功"
    return bool(re.search(pattern, sentence, _FLAGS))


def denies(sentence: str, tool: str) -> bool:
    """Whether it says outright that the tool's work was not done."""
    if not (words := words_of(tool)):
        return False
    noun, deed = key_word(words), _deed(words) or "made"
    denial = (
        rf"\bnothing (?:was|has been) {deed}\b"
        rf"|\bno {noun} (?:was|has been) (?!confirmed)(?:{_FINISHED})\b"
        rf"|^{_REGRET}(?:(?:the|your) )?{noun} (?:has )?failed{_TRY_AGAIN}"
        rf"|^{_REGRET}(?:i|we) (?:could ?n[o’']t|(?:was|were) unable to) "
        rf"(?:{verb_of(noun)}(?: (?:the|your) \w+)?|(?:complete|make|process) (?:the|your) {noun})"
        rf"{_TRY_AGAIN}"
        rf"|\b(?:was|has)(?: not|n't)(?: been)? {deed}\W*$"
    )
    if chinese.denies(sentence, words, noun):
        return True
    clauses = _clauses(sentence)
    is_plain = len(clauses) == 1 and not re.search(r"\b(?:other|else|more|if|first)\b", clauses[0])
    return is_plain and _names(clauses[0], words) and bool(re.search(denial, clauses[0]))


def _clauses(sentence: str) -> list[str]:
    return [each.strip() for each in re.split(r";|\bbut\b|\bhowever\b", sentence.casefold())]


def key_word(words: Sequence[str]) -> str:
    """What is made: `refund` of refund_order, and `email` of send_email."""
    return words[-1].removesuffix("s") if words[0] in _PLAIN_VERBS else words[0]


def verb_of(noun: str) -> str:
    """`book` of booking."""
    return _VERBS.get(noun, noun)


def _deed(words: Sequence[str]) -> str | None:
    verb = key_word(words)
    if verb == "order":  # "you ordered" tells of the past
        return None
    return _IRREGULAR.get(verb) or (f"{verb}d" if verb.endswith("e") else f"{verb}{verb[-1]}?ed")


def _names(clause: str, words: Sequence[str]) -> bool:
    """The verb of change_address alone could be about anything."""
    return len(words) == 1 or words[0] in _PLAIN_VERBS or words[-1].removesuffix("s") in clause


def spells(text: str, value: object) -> bool:
    word = as_text(int(value) if isinstance(value, float) and value.is_integer() else value)
    pattern = rf"(?<![\w.-]){re.escape(word)}(?![\w-]|\.0*[1-9])"
    return bool(re.search(pattern, text, re.IGNORECASE | re.ASCII))
