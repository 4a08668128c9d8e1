"""Telling what a text says from what it only shows."""

import re

_REACH = 200
_INTRODUCES_AN_EXAMPLE = (
    r"(?i)\b(?:examples?\b(?![.@/-]\w)|e\.g\.|for instance|syntax\b|looks? (?:\w+ )?like\b"
    r"|would (?:be|send|write|emit|call|use|make)\b|(?:is|are) (?:called|invoked|written)\b"
    r"|you (?:can|could|would) (?:call|invoke)\b)|例如|示例|比如|举例|语法|格式如下"
)


def in_code(text: str, at: int) -> bool:
    line_start = text.rfind("\n", 0, at) + 1
    return bool(text.count("```", 0, at) % 2 or text.count("`", line_start, at) % 2)


def is_example(text: str, at: int) -> bool:
    """Whether code stands here, and the words before it call it an example."""
    before = text[max(0, at - _REACH) : at]
    return in_code(text, at) and bool(re.search(_INTRODUCES_AN_EXAMPLE, before))


def without_thoughts(text: str) -> str:
    """The text after a leading think block, where a server leaves one in it."""
    if not text.lstrip().startswith("<think>"):
        return text
    return text.partition("</think>")[2]
