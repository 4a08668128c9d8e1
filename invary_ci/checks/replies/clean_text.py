"""`clean_text`: what a tokenizer, a template or a decoder left in a reply."""

import re
from collections import Counter
from collections.abc import Iterator

from invary_ci.checks.finding import Flaw, Span
from invary_ci.checks.replies.contract import CheckedReply, reply_check
from invary_ci.checks.replies.markup import Found, in_code, is_asked, stray_markup
from invary_ci.checks.replies.repetition import (
    LOOP_ADVICE,
    SHORTEST_LOOP,
    counting_loop,
    runaway_loop,
)
from invary_ci.common.text import clip, excerpt, quoted
from invary_ci.common.walks import strings_in
from invary_ci.wire.reply import Choice
from invary_ci.wire.request import Request
from invary_ci.wire.values import loads

# A byte-level tokenizer's own spelling of a space and of a line break.
_RAW_PIECES = r"[A-Za-z,.][Ġ▁][A-Za-z]{1,20}[,.]?[Ġ▁Ċ]|[a-z.:]ĊĊ"
_UNDECODED = "[\ufffd\ud800-\udfff]"
# UTF-8 that was read as Latin-1 or Windows-1252.
_HIGH = "[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
_MISREAD = f"â[€\x80]{_HIGH}|[a-z]Ã[\xa1-\xbc]|(?:[ä-é]{_HIGH}{{2}}){{2}}|ð[Ÿ\x9f]{_HIGH}"
_CJK = "[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
# What the commonest Chinese characters and U+FFFD begin with, when UTF-8 is read as GBK.
_GBK_SIGNS = "锟斤拷|[锛銆鐨鏄涓浣鎴鍦鍙鎮璇]"
_CHINESE_IN_UTF8 = rb"(?:[\xe3-\xe9\xef][\x80-\xbf]{2}){4}"
_NAMES_NUL = (
    r"(?i)\x00|\\(?:0|x00|u0000)|U\+0000|(?-i:\bNUL\b)"
    r"|null[- ](?:byte|char|termin)|binary (?:file|data)"
)
_ABOUT_ENCODINGS = (
    r"(?i)garbl|mojibake|乱码|亂碼|文字化け|replacement char|UTF-?8|encoding|Latin-1|charset|编码"
)
_MOST_EXAMPLES = 12
_BYTES_BELOW_CJK = bytes(range(0xE3))  # in UTF-8


def _damaged_characters(text: str, request: Request | None, is_prose: bool) -> Iterator[Found]:
    is_nul = "\0" in text and len(text) > 1  # alone, it may be a separator that was asked for
    if is_nul and not (request and re.search(_NAMES_NUL, request.text)):
        yield Found("a NUL character", text.index("\0"), "nul")
    if text.isascii():
        return
    # From U+3000 on. Curly quotes and dashes, which most English has, are below it.
    is_wide = bool(text.encode(errors="surrogatepass").translate(None, _BYTES_BELOW_CJK))
    match = re.search(_UNDECODED, text) if is_wide else None
    if match and not _is_spelt_in(request, match[0]):
        if match[0] == "\ufffd":
            yield Found("U+FFFD", match.start(), "decoding", _may_be_example(text, match))
        else:
            yield Found("half of a surrogate pair", match.start(), "decoding")
    for may_have, pattern, what, code in (
        (_has_any(text, "âÃäåæçèéð"), _MISREAD, "UTF-8 that was read as Latin-1", "decoding"),
        (_has_any(text, "ĠĊ▁"), _RAW_PIECES, "a tokenizer's undecoded pieces", "token"),
        (is_wide and _is_read_as_gbk(text), _GBK_SIGNS, "UTF-8 that was read as GBK", "decoding"),
    ):
        match = re.search(pattern, text) if may_have else None
        is_own = match and not (request and re.search(pattern, request.text))
        if match and is_own and not in_code(text, match.start()):
            yield Found(what, match.start(), code, _may_be_example(text, match))
    if is_wide and (stray := _stray_word(text, request)):
        # A name may be written so, but one character amid the words of an argument is none.
        is_amid_words = len(re.findall(r"(?<![A-Za-z])[a-z]{2,}", text[:2000])) >= 3
        is_guess = is_prose or len(stray[0]) > 1 or not is_amid_words
        yield Found(f"a stray {quoted(stray[0])}", stray.start(), "stray", is_guess)


def _has_any(text: str, characters: str) -> bool:
    return any(each in text for each in characters)


def _is_read_as_gbk(text: str) -> bool:
    if (match := re.search(_GBK_SIGNS, text)) is None:
        return False
    around = text[max(0, match.start() - 40) : match.start() + 40]
    return len(match[0]) > 1 or bool(re.search(_CHINESE_IN_UTF8, around.encode("gbk", "ignore")))


def _may_be_example(text: str, match: re.Match[str]) -> bool:
    """An answer about garbled text shows a little of it."""
    is_about = re.search(_ABOUT_ENCODINGS, text)
    return bool(is_about) and len(match.re.findall(text)) <= _MOST_EXAMPLES


def _is_spelt_in(request: Request | None, character: str) -> bool:
    spellings = (character, f"\\u{ord(character):04x}", f"U+{ord(character):04X}")
    return any(is_asked(request, spelling) for spelling in spellings)


def _stray_word(text: str, request: Request | None) -> re.Match[str] | None:
    """A few Chinese characters, stuck to a word of a text that has no others."""
    runs = [run for _, run in zip(range(4), re.finditer(f"{_CJK}+", text), strict=False)]
    if not 0 < len(runs) < 4 or sum(len(run[0]) for run in runs) > 4:
        return None
    for run in runs:
        before, after = text[max(0, run.start() - 1) : run.start()], text[run.end() : run.end() + 1]
        if not re.search("[a-z]", before + after):
            return None
    return None if request and re.search(_CJK, request.text) else runs[0]


_SHORTEST_COPY = 80  # characters: a short answer may well be all that a model thought
_MOST_EQUAL_CALLS = 15  # a few may be meant, as in rolling dice
ADVICE_BY_CODE = {
    "token": "The server lets a token of its chat template through. Check its template, its stop "
    "tokens and `skip_special_tokens`, or tell the provider.",
    "wrapper": "The server's reasoning or tool parser took away only the opening tag. Update the "
    "server, check that its parsers are those for this model, or tell the provider.",
    "citation": "The model cites in a notation that only its maker's own app draws. Ask for "
    "Markdown links in the prompt, and strip these markers in your code.",
    "think": "The model's reasoning reaches the user. Switch on the server's reasoning parser for "
    "this model, or switch thinking off in `params`.",
    "decoding": "A character was split or decoded wrongly on its way, most often between two "
    "chunks of a stream. Tell the provider, or fix the gateway.",
    "stray": "The model sampled a stray token. Lower `temperature` or `top_p`, or try a host that "
    "quantises the model less.",
    "nul": "The model or the server wrote a NUL, often for an accented letter, and many databases "
    "refuse it. Tell the provider, and check for it in your code.",
    "loop": LOOP_ADVICE,
}


@reply_check(
    "Check the server's chat template and tokenizer, or tell the provider.",
    when=lambda reply: not (reply.response.invalid_bytes and reply.response.problem),
    advice_by_code=ADVICE_BY_CODE,
)
def clean_text(reply: CheckedReply) -> Iterator[Flaw]:
    """Text and arguments hold no control token, stray tag, damaged characters or runaway loop.

    It finds these, unless the request holds them too:
    - A control token such as `<|im_end|>`, unless it is shown as code, quoted, bold or a word of a
      sentence. A fence that the reply never closes excuses nothing, unless it was cut off.
    - A raw citation marker such as `citeturn0search0`.
    - `</think>` or `</answer>` that nothing opened. A whole think block passes, since some servers
      send it by design, unless the reasoning also came apart.
    - U+FFFD, invalid UTF-8, UTF-8 that was read as Latin-1 or GBK, and a NUL.
    - A few Chinese, Japanese or Korean characters that are stuck to a Latin word.
    - A fragment that runs until the reply is cut off, or that fills half of the text and repeats 25
      times (a sentence 15, a long one 10); 1,000 blanks at the end; one character 1,000 times; and
      one call more than 15 times. Rules, and equal rows of a finished table or of JSON, pass.

    These are only guesses: a token that is also a word, such as `[INST]`, unless it follows the
    last sentence or is in angle brackets and stuck to a word; a token in an answer about tokens;
    one that ends the reply and that the request names without forbidding it; a few damaged
    characters in an answer about encodings; a stray word in prose; a loop of the request's own
    words that the model ends by itself; and a loop whose rounds differ in their numbers.

    To spare sound replies, it lets pass a token between two stray backticks, and control characters
    other than NUL. The markup of a leaked call is for `no_leaked_call` to tell of.
    """
    if invalid := reply.response.invalid_bytes:
        yield Flaw(f"the body is not valid UTF-8: {invalid}", "decoding")
        return
    choice, request = reply.choice, reply.request
    places = [("the text", choice.text)]
    for call in choice.calls:
        raw = call.arguments or ""
        if _may_be_unclean(raw):
            texts = strings_in(value) if (value := loads(raw)) is not None else [raw]
            where = f"the arguments of {call.name or 'a call'}"[:80]
            # Half of a surrogate pair is for `valid_json` to tell of.
            places += [(where, text.encode(errors="replace").decode()) for text in texts]
    if choice.text and (leak := _reasoning_in_text(choice, request)):
        yield Flaw(leak, "think", Span.of(choice.text.lstrip()))
        del places[0]
    if len(choice.calls) > _MOST_EQUAL_CALLS and (loop := _loop_of_calls(choice, request)):
        yield Flaw(loop, "loop")
    for where, text in places:
        if not _may_be_unclean(text):
            continue
        is_text = where == "the text"
        strings = _json_strings(text) if is_text else None
        read = strings or text
        has_call = is_text and reply.has_leaked_call
        inner = "the strings of the JSON" if strings else where
        found = [
            *(() if has_call else stray_markup(read, request, choice.cut_off)),
            *_damaged_characters(read, request, is_prose=is_text),
        ]
        placed = [(each, inner, read) for each in found]
        placed += [(each, where, text) for each in _loops(text, request, choice.cut_off)]
        if placed:  # a guess must not stand in the way of a fact
            yield _flaw_at(*min(placed, key=lambda each: each[0].is_guess))


def _flaw_at(found: Found, where: str, text: str) -> Flaw:
    evidence = f"{found.what} in {where} (character {found.at + 1}): {excerpt(text, found.at)}"
    return Flaw(evidence, found.code, Span.at(text, found.at), is_guess=found.is_guess)


def _reasoning_in_text(choice: Choice, request: Request | None) -> str | None:
    """A server that gives the reasoning apart must not leave it in the text as well."""
    reasoning, text = choice.reasoning.strip(), choice.text.lstrip()
    if not reasoning:
        return None
    if (
        len(reasoning) >= _SHORTEST_COPY
        and text.startswith(reasoning)
        and text.strip() != reasoning
    ):
        return f"the text begins with a copy of the reasoning: {excerpt(text, 0, 80)}"
    if text.startswith(("<think>", "<thinking>")) and not is_asked(request, "<think"):
        return (
            f"the text holds a think block, though the reasoning came apart: {excerpt(text, 0, 80)}"
        )
    return None


def _loop_of_calls(choice: Choice, request: Request | None) -> str | None:
    counted = Counter(f"{call.name}({call.arguments})" for call in choice.calls)
    ((call, times),) = counted.most_common(1)
    if times <= _MOST_EQUAL_CALLS or (
        request and re.search(rf"(?<!\d){times}(?!\d)", request.text)
    ):
        return None
    return f"a loop of the same call, {times:,} times: {clip(call, 100)}"


def _may_be_unclean(text: str) -> bool:
    if len(text) >= SHORTEST_LOOP or not text.isascii():
        return True
    if "assistant" in text or "to=f" in text or "citeturn" in text:
        return True
    return "<" in text or "[" in text or "\0" in text or "\\u" in text


def _json_strings(text: str) -> str | None:
    """What a parser makes of a JSON reply, where escapes or quotes could hide a fault."""
    if ("\\u" not in text and "<" not in text) or not text.lstrip().startswith(("{", "[")):
        return None
    value = loads(text)
    # Half of a surrogate pair is for `structured_output` to tell of.
    return None if value is None else "\n".join(strings_in(value)).encode(errors="replace").decode()


def _loops(text: str, request: Request | None, cut_off: bool) -> Iterator[Found]:
    """A model that ends by itself may have been asked to repeat the request's words."""
    loop, asked = runaway_loop(text, cut_off), request.text if request else ""
    if loop and not loop.is_asked_for(asked):
        what = f"a loop of {quoted(loop.unit, 60)}, {loop.repeats:,} times,"
        yield Found(what, loop.start, "loop", not cut_off and loop.has_the_words_of(asked))
    elif not loop and (loop := counting_loop(text, cut_off)):  # a sound list can look the same
        what = f"a loop of {quoted(loop.unit, 60)}, {loop.repeats:,} times with other numbers,"
        yield Found(what, loop.start, "loop", True)
