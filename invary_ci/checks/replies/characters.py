"""Characters that a decoder damaged, or that a model sampled by mistake."""

import re

from invary_ci.base.text import quoted
from invary_ci.checks.replies.markup import Found, is_asked
from invary_ci.checks.replies.prose import in_code
from invary_ci.wire.request import Request

# A byte-level tokenizer's own spelling of a space and of a line break.
_RAW_PIECES = r"[A-Za-z,.][Ġ▁][A-Za-z]{1,20}[,.]?[Ġ▁Ċ]|[a-z.:]ĊĊ"
_UNDECODED = "[\ufffd\ud800-\udfff]"
# UTF-8 that was read as Latin-1 or Windows-1252.
_HIGH = "[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
_MISREAD = f"â[€\x80]{_HIGH}|[a-z]Ã[\xa1-\xbc]|(?:[ä-é]{_HIGH}{{2}}){{2}}|ð[Ÿ\x9f]{_HIGH}"
_CJK = "[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_ASKS_FOR_CJK = r"(?i:chinese|mandarin|cantonese|japanese|korean|kanji|hanzi|translat|unicode)"
# What the commonest Chinese characters and U+FFFD begin with, when UTF-8 is read as GBK.
_GBK_SIGNS = "锟斤拷|[锛銆鐨鏄涓浣鎴鍦鍙鎮璇]"
_CHINESE_IN_UTF8 = rb"(?:[\xe3-\xe9\xef][\x80-\xbf]{2}){4}"
_NAMES_NUL = (
    r"(?i)\x00|\\(?:0|x00|u0000)|U\+0000|(?-i:\bNUL\b)"
    r"|null[- ](?:byte|char|termin)|binary (?:file|data)"
)
_GARBLED = (
    r"(?i)garbl|mojibake|乱码|亂碼|文字化け|replacement char"
    r"|(?:strange|weird|odd|wrong|broken) (?:characters|symbols)"
)
_ENCODING = r"(?i)UTF-?8|encoding|Latin-1|charset|编码"
_SHOWS = (
    r"(?i)\b(?:(?:shows?|appears?)(?: up)? as|you see|instead of|turns into)\b"
    r"|显示[为成]|看到|变成"
)
_MOST_EXAMPLES = 12
_BYTES_BELOW_CJK = bytes(range(0xE3))  # in UTF-8


def damaged_characters(text: str, request: Request | None) -> Found | None:
    is_nul = "\0" in text and len(text) > 1  # alone, it may be a separator that was asked for
    if is_nul and not (request and re.search(_NAMES_NUL, request.text)):
        return "a NUL character", text.index("\0"), "nul"
    if text.isascii():
        return None
    # From U+3000 on. Curly quotes and dashes, which most English has, are below it.
    is_wide = bool(text.encode(errors="surrogatepass").translate(None, _BYTES_BELOW_CJK))
    match = re.search(_UNDECODED, text) if is_wide else None
    if match and not _is_spelt_in(request, match[0]):
        if match[0] != "\ufffd":
            return "half of a surrogate pair", match.start(), "decoding"
        if not _shows_examples(text, _UNDECODED, request):
            return "U+FFFD", match.start(), "decoding"
    for signs, pattern, what, code in (
        ("âÃäåæçèéð", _MISREAD, "UTF-8 that was read as Latin-1", "decoding"),
        ("ĠĊ▁", _RAW_PIECES, "a tokenizer's undecoded pieces", "token"),
    ):
        match = re.search(pattern, text) if any(sign in text for sign in signs) else None
        is_own = match and not (request and re.search(pattern, request.text))
        if match and is_own and not _is_example(text, match, request):
            return what, match.start(), code
    return (_read_as_gbk(text, request) or _stray_character(text, request)) if is_wide else None


def _read_as_gbk(text: str, request: Request | None) -> Found | None:
    match = re.search(_GBK_SIGNS, text)
    if match is None or is_asked(request, match[0]) or _is_example(text, match, request):
        return None
    around = text[max(0, match.start() - 40) : match.start() + 40]
    if len(match[0]) > 1 or re.search(_CHINESE_IN_UTF8, around.encode("gbk", "ignore")):
        return "UTF-8 that was read as GBK", match.start(), "decoding"
    return None


def _is_example(text: str, match: re.Match[str], request: Request | None) -> bool:
    return in_code(text, match.start()) or _shows_examples(text, match.re.pattern, request)


def _shows_examples(text: str, pattern: str, request: Request | None) -> bool:
    """An answer about garbled text shows a little of it."""
    is_about = (
        re.search(_GARBLED, text)
        or (re.search(_ENCODING, text) and re.search(_SHOWS, text))
        or (request and re.search(_GARBLED, request.text) and re.search(_ENCODING, text))
    )
    return bool(is_about) and len(re.findall(pattern, text)) <= _MOST_EXAMPLES


def _is_spelt_in(request: Request | None, character: str) -> bool:
    spellings = (character, f"\\u{ord(character):04x}", f"U+{ord(character):04X}")
    return any(is_asked(request, spelling) for spelling in spellings)


def _stray_character(text: str, request: Request | None) -> Found | None:
    """A few Chinese characters, stuck to a word of a text that has no others."""
    runs = [run for _, run in zip(range(4), re.finditer(f"{_CJK}+", text), strict=False)]
    if not 0 < len(runs) < 4 or sum(len(run[0]) for run in runs) > 4:
        return None
    for run in runs:
        before, after = text[max(0, run.start() - 1) : run.start()], text[run.end() : run.end() + 1]
        if not re.search("[a-z]", before + after):
            return None
    if request is None:
        # With no request to go by, only a sentence in Latin letters shows that they are stray.
        is_stray = len(re.findall(r"(?<![A-Za-z])[a-z]{2,}", text[:2000])) >= 3
    else:
        is_stray = not re.search(f"{_CJK}|{_ASKS_FOR_CJK}", request.text)
    return (f"a stray {quoted(runs[0][0])}", runs[0].start(), "stray") if is_stray else None
