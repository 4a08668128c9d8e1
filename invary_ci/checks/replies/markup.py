"""Control tokens and think tags that a server left in a text, and whether they surely leaked.

Patterns stay text, so that `re` compiles each on its first use: most replies need none.
"""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from invary_ci.wire.request import Request

_REACH = 200
_INTRODUCES_AN_EXAMPLE = (
    r"(?i)\b(?:examples?\b(?![.@/-]\w)|e\.g\.|for instance|syntax\b|looks? (?:\w+ )?like\b"
    r"|would (?:be|send|write|emit|call|use|make)\b|(?:is|are) (?:called|invoked|written)\b"
    r"|you (?:can|could|would) (?:call|invoke)\b)|例如|示例|比如|举例|语法|格式如下"
)
_QUOTES = ('""', "''", "“”", "‘’", "«»", "「」", "『』", "**", "()", "（）")
_GOES_ON_TO_NAME_IT = r" (?:is|and|tags?|tokens?|marks|opens)\b|\s?(?:标签|标记|[。，、])"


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


def is_mentioned(text: str, start: int, end: int, replaces_a_word: bool = False) -> bool:
    """Whether the markup here is quoted, or is a word of a sentence."""
    before, after = text[max(0, start - 2) : start], text[end : end + 12]
    if before[-1:] + after[:1] in _QUOTES or re.match(_GOES_ON_TO_NAME_IT, after):
        return True
    goes_on = re.match(r" [^\WA-Z\d]|[.,;:?!](?:\s|\Z)", after)
    return bool(re.fullmatch(r"[\w,:] ", before) and goes_on) and not replaces_a_word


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


class Found(Struct, frozen=True):
    what: str
    at: int
    code: str
    is_guess: bool = False


_CONTROL_TOKEN = (
    r"</?[|｜][\w▁.:/\"-]{1,48}[|｜]>|<\|[a-z_]{3,24}>|<[a-z_]{3,24}\|>"
    r"|<(?:(?:start|end)_of_(?:turn|image)|[be]os|pad|unk|[es]op|(?:unused|ctrl|SPECIAL_)\d{1,4})>"
    r"|<0x[0-9A-F]{2}>|\[(?:/?INST|/?TOOL_(?:CALLS|RESULTS)|gMASK|PAD\d{1,6}|EOS)\]|\[e~\[|\]~!?b[\[\]]"
    r"|</s>|\A\s*<s>|</tool_call>|</?tool_response>"
    r"|◁/?think▷|\[/?THINK\]|assistant(?:final|analysis|commentary)"
    r"|</?｜DSML｜\w{0,24}>?|\bto=functions\.[\w-]{1,128}"
)
# Each token and tag holds one of these, and looking for them is far quicker.
_MARKUP_SIGNS = (
    *("<", "◁", "INST]", "TOOL_", "MASK]", "[PAD", "EOS]", "THINK]", "~"),
    *("assistant", "to=functions."),
)
# OpenAI's models cite between private-use characters, which some gateways strip.
_CITATION = r"\ue200[a-z_]{3,20}\ue202|(?:file)?citeturn\d+[a-z]+\d+"
# These are markup too, and are stray only where their other half is absent.
_PAIRS = {"</s>": "<s>", "<s>": "</s>", "</tool_call>": "<tool_call>"}
_THINK_TAG = r"</?(?:[a-z]{1,12}[:_])?(?:think(?:ing|_never_used_\w{1,40})?|thought)>"
# Templates wrap an answer or an argument in these, and so does ordinary XML.
_WRAPPER_END = r"</(answer|response|parameter|arg_value|invoke|function)>"
# People write these too, as placeholders, in grammars and in XML.
_WORDS = r"\[(?:INST|EOS|THINK)\]|<(?:[be]os|pad|unk|[es]op)>|</(?:s|answer|response|function)>"
# These take the place of a word, so that standing in a sentence does not excuse them.
_FILLERS = ("<unk", "<pad", "<unused", "<0x", "[PAD", "<ctrl", "<SPECIAL")
_FORBIDS = r"(?i)\b(?:never|not|no|avoid|without)\b|n['’]t\b|不要|不得|不能|禁止|[勿别]"
# "Token" alone is not enough: most that a support desk speaks of are for logging in.
_ABOUT_TOKENS = (
    r"(?i)(?<![a-z_])(?:special|control|stop|end|[be]os|eot|pad|unk)[ _-]tokens?\b"
    r"|end[ -]of[ -](?:turn|text|sequence)|tokeni[sz]er|(?:chat|prompt) (?:template|format)"
    r"|(?:结束|停止|终止)(?:符|标记)|特殊 ?(?:标记|token)|分词器|(?:对话|聊天)模板"
)
_MOST_MATCHES = 200


def is_asked(request: Request | None, text: str) -> bool:
    return request is not None and text in request.text


def stray_markup(text: str, request: Request | None, cut_off: bool) -> Iterator[Found]:
    if "\ue200" in text or "citeturn" in text:
        yield from _citations(text, request, cut_off)
    if any(sign in text for sign in _MARKUP_SIGNS):
        yield from _control_tokens(text, request, cut_off)
        yield from _think_tags(text, request, cut_off)
        yield from _unopened_wrappers(text, request, cut_off)


def _outside_code(pattern: str, text: str, cut_off: bool) -> list[re.Match[str]]:
    matches = islice(re.finditer(pattern, text), _MOST_MATCHES)
    return [match for match in matches if not in_code(text, match.start(), cut_off)]


def _citations(text: str, request: Request | None, cut_off: bool) -> Iterator[Found]:
    """A request may teach the model this notation, for code that draws it."""
    if not (request and re.search(r"(?i)\ue200|u\+?e200|citeturn", request.text)):
        for match in _outside_code(_CITATION, text, cut_off):
            is_guess = "\ue200" not in match[0] and is_mentioned(text, *match.span())
            yield Found("a raw citation marker", match.start(), "citation", is_guess)


def _control_tokens(text: str, request: Request | None, cut_off: bool) -> Iterator[Found]:
    if not (matches := _outside_code(_CONTROL_TOKEN, text, cut_off)):
        return
    asked = request.text if request else ""
    is_about_tokens = bool(re.search(_ABOUT_TOKENS, f"{text}\n{asked}"))
    for match in matches:
        token, trails = match[0].strip(), _trails(text, match)
        # A template that is written out has several tokens, and a leaked stop token is alone.
        is_stop = trails and len(matches) == 1
        is_copy = not is_stop and (token in asked or in_indented_code(text, match.start()))
        is_named = is_mentioned(text, *match.span(), replaces_a_word=token.startswith(_FILLERS))
        if is_copy or is_named or (token in _PAIRS and _PAIRS[token] in text):
            continue
        is_guess = (
            _may_be_prose(text, match)
            or (is_about_tokens and not trails)
            or (token in asked and not _is_forbidden(token, asked))
        )
        yield Found(f"the control token {token}", match.start(), "token", is_guess)


def _may_be_prose(text: str, match: re.Match[str]) -> bool:
    """A token that is also a word has surely leaked only where no writer would put it."""
    if not re.fullmatch(_WORDS, match[0]) or match[0] * 3 in text:
        return False
    before = text[max(0, match.start() - 8) : match.start()]
    ends_the_reply = _trails(text, match) and re.search(r"(?:[.!?。！？}\n]\W*|[^\W_])\Z", before)
    is_stuck = match[0].startswith("<") and re.search(r"(?:[^\W_]|[.!?。！？])\Z", before)
    return not (ends_the_reply or is_stuck or match[0] == text.strip())


def _trails(text: str, match: re.Match[str]) -> bool:
    """Whether the token comes after the reply's last words, and is not the last of them."""
    if text[match.end() :].strip():
        return False
    before = text[max(0, match.start() - 8) : match.start()]
    return bool(before) and not re.search(r"(?:[\w:] |[是为：]|:\s+|_token\n)\Z", before)


def _is_forbidden(token: str, asked: str) -> bool:
    sentences = re.split(r"[.!?;,]\s|[。！？；，\n]", asked)
    return all(re.search(_FORBIDS, each) for each in sentences if token in each)


def _think_tags(text: str, request: Request | None, cut_off: bool) -> Iterator[Found]:
    """A whole block is how a server with no reasoning parser answers by design."""
    opened, lone = None, []
    for tag in islice(re.finditer(_THINK_TAG, text), _MOST_MATCHES):
        if opened is None and in_code(text, tag.start(), cut_off):
            continue
        if "/" not in tag[0]:
            opened = opened or tag
        elif opened is None:
            lone.append(tag)
        else:
            opened = None
    for tag in [*lone, opened] if opened and not cut_off else lone:
        if not is_asked(request, tag[0].replace("/", "")) and not is_asked(request, tag[0]):
            yield from _stray_tag(text, tag, "think")


def _unopened_wrappers(text: str, request: Request | None, cut_off: bool) -> Iterator[Found]:
    """A request may open the tag for the model, or hold the XML that the model edits."""
    for end in _outside_code(_WRAPPER_END, text, cut_off):
        start = f"<{end[1]}"
        is_opened = text.find(start, 0, end.start()) >= 0 or is_asked(request, start)
        if not (is_opened or is_asked(request, end[0])):
            yield from _stray_tag(text, end, "wrapper")


def _stray_tag(text: str, tag: re.Match[str], code: str) -> Iterator[Found]:
    if not (is_mentioned(text, *tag.span()) or in_indented_code(text, tag.start())):
        yield Found(f"a stray {tag[0]}", tag.start(), code, _may_be_prose(text, tag))
