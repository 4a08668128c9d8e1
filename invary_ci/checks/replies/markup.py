"""Control tokens and think tags that a server left in a text, and that the text does not discuss.

Patterns stay text, so that `re` compiles each on its first use: most replies need none.
"""

import re
from itertools import islice

from invary_ci.wire.request import Request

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


Found = tuple[str, int, str]  # what, where, and the code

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
_NAMES_CITATIONS = r"(?i)\ue200|u\+?e200|citeturn"
# These are markup too, and are stray only where their other half is absent.
_PAIRS = {"</s>": "<s>", "<s>": "</s>", "</tool_call>": "<tool_call>"}
_THINK_TAG = r"</?(?:[a-z]{1,12}[:_])?(?:think(?:ing|_never_used_\w{1,40})?|thought)>"
# Templates wrap an answer or an argument in these, and so does ordinary XML.
_WRAPPER_END = r"</(answer|response|parameter|arg_value|invoke|function)>"
# These take the place of a word, so that standing in a sentence does not excuse them.
_FILLERS = ("<unk", "<pad", "<unused", "<0x", "[PAD", "<ctrl", "<SPECIAL")
_ASKS_FOR_IT = (
    r"(?i)\b(?:end|finish|append|add|close|conclude|terminate|keep|preserve|translate|output|write"
    r"|emit|say)\b|结尾|结束|末尾|保留|翻译|输出"
)
_FORBIDS = r"(?i)\b(?:never|not|no|avoid|without)\b|n['’]t\b|不要|不得|不能|禁止|[勿别]"
# "Token" alone is not enough: most that a support desk speaks of are for logging in.
_ABOUT_TOKENS = (
    r"(?i)(?<![a-z_])(?:special|control|stop|end|[be]os|eot|pad|unk)[ _-]tokens?\b"
    r"|end[ -]of[ -](?:turn|text|sequence)|tokeni[sz]er|(?:chat|prompt) (?:template|format)"
    r"|(?:结束|停止|终止)(?:符|标记)|特殊 ?(?:标记|token)|分词器|(?:对话|聊天)模板"
)
# What stands before and after a token that is a cell, an item, a key's value or a Chinese word.
_PLACES_OF_A_NAME = (
    (r"(?:[|:：,、=] ?|_token\n|(?:\A|\n) *(?:[-*•]|\d+\.) )\Z", r"[\s,.:;，。、：；（]|\Z"),
    (r"[\u4e00-\u9fff] ?\Z", r" ?[\u4e00-\u9fff，。、；（]"),
)
_MOST_MATCHES = 200


def is_asked(request: Request | None, text: str) -> bool:
    return request is not None and text in request.text


def stray_markup(text: str, request: Request | None, cut_off: bool) -> Found | None:
    if ("\ue200" in text or "citeturn" in text) and (cited := _citation(text, request, cut_off)):
        return "a raw citation marker", cited.start(), "citation"
    if not any(sign in text for sign in _MARKUP_SIGNS):
        return None
    matches = list(islice(re.finditer(_CONTROL_TOKEN, text), _MOST_MATCHES))
    asked = request.text if request and matches else ""
    is_about_tokens = matches and re.search(_ABOUT_TOKENS, f"{text}\n{asked}")
    for match in matches:
        token = match[0].strip()
        if (token in _PAIRS and _PAIRS[token] in text) or _is_shown(text, match, cut_off):
            continue
        if is_about_tokens and _is_named(text, match):
            continue
        # A template that is written out has several tokens, and a leaked stop token is alone.
        if len(matches) == 1 and _trails(text, match):
            is_excused = _is_ending_asked_for(asked, text, match)
        else:
            is_excused = token in asked or in_indented_code(text, match.start())
        if not is_excused:
            return f"the control token {token}", match.start(), "token"
    tag = _stray_think_tag(text, cut_off)
    if tag and not is_asked(request, tag[0].replace("/", "")) and not is_asked(request, tag[0]):
        return f"a stray {tag[0]}", tag.start(), "think"
    if end := _unopened_wrapper(text, request, cut_off):
        return f"a stray {end[0]}", end.start(), "wrapper"
    return None


def _citation(text: str, request: Request | None, cut_off: bool) -> re.Match[str] | None:
    """A request may teach the model this notation, for code that draws it."""
    if request and re.search(_NAMES_CITATIONS, request.text):
        return None
    match = re.search(_CITATION, text)
    is_shown = match and (
        in_code(text, match.start(), cut_off) or is_mentioned(text, *match.span(), needs_name=True)
    )
    return None if is_shown else match


def _unopened_wrapper(text: str, request: Request | None, cut_off: bool) -> re.Match[str] | None:
    """A request may open the tag for the model, or hold the XML that the model edits."""
    for end in islice(re.finditer(_WRAPPER_END, text), _MOST_MATCHES):
        start = f"<{end[1]}"
        is_opened = text.find(start, 0, end.start()) >= 0 or is_asked(request, start)
        is_shown = in_code(text, end.start(), cut_off) or _is_discussed(text, end)
        if not (is_opened or is_shown or is_asked(request, end[0])):
            return end
    return None


def _is_shown(text: str, match: re.Match[str], cut_off: bool) -> bool:
    needs_name = match[0].startswith(_FILLERS)
    return in_code(text, match.start(), cut_off) or is_mentioned(text, *match.span(), needs_name)


def _is_named(text: str, match: re.Match[str]) -> bool:
    """Whether the token stands as it would in an answer that lists tokens, and not as code."""
    start, end = match.span()
    before, after = text[max(0, start - 16) : start], text[end : end + 2]
    return any(re.search(a, before) and re.match(b, after) for a, b in _PLACES_OF_A_NAME)


def _trails(text: str, match: re.Match[str]) -> bool:
    """Whether the token comes after the reply's last words, and is not the last of them."""
    if text[match.end() :].strip():
        return False
    before = text[max(0, match.start() - 8) : match.start()]
    return bool(before) and not re.search(r"(?:[\w:] |[是为：]|:\s+)\Z", before)


def _is_ending_asked_for(asked: str, text: str, match: re.Match[str]) -> bool:
    token = match[0].strip()
    if text[max(0, match.start() - 12) : match.end()] in asked:
        return True
    sentences = re.split(r"[.!?;,]\s|[。！？；，\n]", asked) if token in asked else []
    naming = (sentence.replace(token, " ") for sentence in sentences if token in sentence)
    return any(re.search(_ASKS_FOR_IT, each) and not re.search(_FORBIDS, each) for each in naming)


def _stray_think_tag(text: str, cut_off: bool) -> re.Match[str] | None:
    """A whole block is how a server with no reasoning parser answers by design."""
    opened = None
    for tag in islice(re.finditer(_THINK_TAG, text), _MOST_MATCHES):
        if opened is None and in_code(text, tag.start(), cut_off):
            continue
        if "/" not in tag[0]:
            opened = opened or tag
        elif opened is None and not _is_discussed(text, tag):
            return tag
        else:
            opened = None
    return None if cut_off or opened is None or _is_discussed(text, opened) else opened


def _is_discussed(text: str, tag: re.Match[str]) -> bool:
    return is_mentioned(text, *tag.span()) or in_indented_code(text, tag.start())
