"""Telling what a text says from what it only shows."""

import re

_REACH = 200
_INTRODUCES_AN_EXAMPLE = (
    r"(?i)\b(?:examples?\b(?![.@/-]\w)|e\.g\.|for instance|syntax\b|looks? (?:\w+ )?like\b"
    r"|would (?:be|send|write|emit|call|use|make)\b|(?:is|are) (?:called|invoked|written)\b"
    r"|you (?:can|could|would) (?:call|invoke)\b)|例如|示例|比如|举例|语法|格式如下"
)
_QUOTES = ('""', "''", "“”", "‘’", "«»", "「」", "『』", "**", "()", "（）")
_NAMES_MARKUP = (
    r"(?i)\b(?:token|tag|marker|delimiter|placeholder)s?\b|标记|标签|令牌|(?:结束|分隔|停止|终止)符"
)
_SENTENCE_END = r"[.!?]\s|[。！？\n]"
_OPENS_A_SENTENCE = r" (?:is|and|tags?|marks|opens) |\s?(?:是|标签|和)"


def in_code(text: str, at: int, cut_off: bool = True) -> bool:
    """Only in a reply that was cut off may a fence or a backtick stay open."""
    line_start = text.rfind("\n", 0, at) + 1
    if text.count("```", 0, at) % 2:
        return cut_off or text.find("```", at) >= 0
    if "~~~" in text and len(re.findall(r"(?m)^ *~~~+\w* *$", text[:at])) % 2:
        return cut_off or text.find("~~~", at) >= 0
    if text.count("`", line_start, at) % 2:
        return cut_off or text.find("`", at) >= 0
    return False


def in_indented_code(text: str, at: int) -> bool:
    start = text.rfind("\n\n", 0, at)
    lines = text[start + 2 : at].lstrip("\n").split("\n")
    return start >= 0 and all(line.startswith(("    ", "\t")) for line in lines)


def is_mentioned(text: str, start: int, end: int, needs_name: bool = False) -> bool:
    """Whether the markup here is quoted, or is a word of a sentence.

    With `needs_name`, the sentence must also call it a token or the like.
    """
    before, after = text[max(0, start - _REACH) : start], text[end : end + _REACH]
    if before[-1:] + after[:1] in _QUOTES:
        return True
    follows_word = bool(re.search(r"[\w,:] \Z", before))
    if follows_word and not needs_name and re.match(r" [a-z]|[.,;:?!](?:\s|\Z)", after):
        return True
    sentence = re.split(_SENTENCE_END, before)[-1] + " " + re.split(_SENTENCE_END, after)[0]
    if not re.search(_NAMES_MARKUP, sentence):
        return False
    if follows_word or (before[-1:].isalpha() and re.match("[。，、]", after)):
        return True
    return not before[-1:].isalnum() and bool(re.match(_OPENS_A_SENTENCE, after))


def is_example(text: str, at: int) -> bool:
    """Whether code stands here, and the words before it call it an example."""
    before = text[max(0, at - _REACH) : at]
    is_code = in_code(text, at) or in_indented_code(text, at)
    return is_code and bool(re.search(_INTRODUCES_AN_EXAMPLE, before))


def without_thoughts(text: str) -> str:
    """The text after a leading think block, where a server leaves one in it."""
    if not text.lstrip().startswith("<think>"):
        return text
    _, closed, answer = text.partition("</think>")
    at = text.index("<think>")
    return text if not closed and is_mentioned(text, at, at + len("<think>")) else answer
