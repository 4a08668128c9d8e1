"""`clean_text`: what a tokenizer, a template or a decoder left in a reply.

Patterns stay text, so that `re` compiles each on its first use: most replies need none.
"""

import re
from collections.abc import Iterator

from invary_ci.base.text import excerpt, quoted
from invary_ci.checks.finding import Finding
from invary_ci.checks.replies.prose import in_code
from invary_ci.checks.replies.repetition import SHORTEST_LOOP, runaway_loop
from invary_ci.wire.demands import Demands
from invary_ci.wire.reply import Choice
from invary_ci.wire.values import loads, strings_in

_CONTROL_TOKEN = (
    r"</?[|｜][\w▁.:/\"-]{1,48}[|｜]>|<\|[a-z_]{3,24}>|<[a-z_]{3,24}\|>"
    r"|<(?:(?:start|end)_of_(?:turn|image)|[be]os|pad|unk|[es]op|(?:unused|ctrl|SPECIAL_)\d{1,4})>"
    r"|<0x[0-9A-F]{2}>|\[(?:/?INST|/?TOOL_(?:CALLS|RESULTS)|gMASK|PAD\d{1,6}|EOS)\]|\[e~\[|\]~!?b[\[\]]"
    r"|</s>|\A\s*<s>|</tool_call>|</?tool_response>"
)
# Each token and tag holds one of these, and looking for them is far quicker.
_MARKUP_SIGNS = ("<", "◁", "INST]", "TOOL_", "MASK]", "[PAD", "EOS]", "THINK]", "~")
# These are markup too, and are stray only where their other half is absent.
_PAIRS = {"</s>": "<s>", "<s>": "</s>", "</tool_call>": "<tool_call>"}
_THINK_TAG = r"<(/?)(?:\w{1,12}:)?think(?:ing)?>|◁(/?)think▷|\[(/?)THINK\]"
# A byte-level tokenizer's own spelling of a space and of a line break.
_RAW_PIECES = r"[A-Za-z,.][Ġ▁][A-Za-z]{1,20}[,.]?[Ġ▁Ċ]|[a-z.:]ĊĊ"
_UNDECODED = "[\ufffd\ud800-\udfff]"
# UTF-8 that was read as Latin-1 or Windows-1252.
_HIGH = "[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
_MISREAD = f"â[€\x80]{_HIGH}|[a-z]Ã[\xa1-\xbc]|(?:[ä-é]{_HIGH}{{2}}){{2}}|ð[Ÿ\x9f]{_HIGH}"
_CJK = "[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_ASKS_FOR_CJK = r"(?i:chinese|mandarin|cantonese|japanese|korean|kanji|hanzi|translat|unicode)"
_MOST_MATCHES = 200
_SHORTEST_COPY = 80  # characters: a short answer may well be all that a model thought

_TOKEN_ADVICE = (
    "The server lets a token of its chat template through. Check its template, its stop tokens "
    "and `skip_special_tokens`, or tell the provider."
)
_THINK_ADVICE = (
    "The model's reasoning reaches the user. Switch on the server's reasoning parser for this "
    "model, or switch thinking off in `params`."
)
_DECODING_ADVICE = (
    "A character was split or decoded wrongly on its way, most often between two chunks of a "
    "stream. Tell the provider, or fix the gateway."
)
LOOP_ADVICE = (
    "The model fell into a loop. Use the sampling settings that its maker advises, and check the "
    "server's version and quantisation. A higher token limit only makes the loop longer."
)
_STRAY_ADVICE = (
    "The model sampled a stray token. Lower `temperature` or `top_p`, or try a host that "
    "quantises the model less."
)


def unclean_text(choice: Choice, demands: Demands | None, has_leak: bool) -> Iterator[Finding]:
    """The markup of a leaked call is for `no_leaked_call` to tell of."""
    places = [("the text", choice.text)]
    for call in choice.calls:
        raw = call.arguments or ""
        if _may_be_unclean(raw) or "\\u" in raw:
            texts = strings_in(value) if (value := loads(raw)) is not None else [raw]
            where = f"the arguments of {call.name or 'a call'}"[:80]
            # Half of a surrogate pair is for `valid_json` to tell of.
            places += [(where, text.encode(errors="replace").decode()) for text in texts]
    if choice.text and (leak := _reasoning_in_text(choice, demands)):
        yield Finding("clean_text", leak, advice=_THINK_ADVICE)
        del places[0]
    for where, text in places:
        if _may_be_unclean(text):
            is_text = where == "the text"
            found = None if has_leak and is_text else _markup(text, demands, choice.cut_off)
            found = found or _damage(text, demands) or _loop(text, demands, choice.cut_off)
            if found:
                what, at, advice = found
                evidence = f"{what} in {where} (character {at + 1}): {excerpt(text, at)}"
                yield Finding("clean_text", evidence, advice=advice)


def invalid_bytes(shown: str) -> Finding:
    return Finding("clean_text", f"the body is not valid UTF-8: {shown}", advice=_DECODING_ADVICE)


_Found = tuple[str, int, str]  # what, where, and the advice


def _reasoning_in_text(choice: Choice, demands: Demands | None) -> str | None:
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
    if text.startswith(("<think>", "<thinking>")) and not _is_asked(demands, "<think"):
        return (
            f"the text holds a think block, though the reasoning came apart: {excerpt(text, 0, 80)}"
        )
    return None


def _may_be_unclean(text: str) -> bool:
    return not text.isascii() or "<" in text or "[" in text or len(text) >= SHORTEST_LOOP


def _is_asked(demands: Demands | None, text: str) -> bool:
    return demands is not None and text in demands.text()


def _markup(text: str, demands: Demands | None, cut_off: bool) -> _Found | None:
    if not any(sign in text for sign in _MARKUP_SIGNS):
        return None
    seen: set[str] = set()
    for _, match in zip(range(_MOST_MATCHES), re.finditer(_CONTROL_TOKEN, text), strict=False):
        token = match[0].strip()
        if token in seen or in_code(text, match.start()):
            continue
        seen.add(token)
        if not (token in _PAIRS and _PAIRS[token] in text) and not _is_asked(demands, token):
            return f"the control token {token}", match.start(), _TOKEN_ADVICE
    tag = _stray_think_tag(text, cut_off)
    if tag and not _is_asked(demands, tag[0].replace("/", "")) and not _is_asked(demands, tag[0]):
        return f"a stray {tag[0]}", tag.start(), _THINK_ADVICE
    return None


def _stray_think_tag(text: str, cut_off: bool) -> re.Match[str] | None:
    """A whole block is how a server with no reasoning parser answers by design."""
    opened = None
    for _, tag in zip(range(_MOST_MATCHES), re.finditer(_THINK_TAG, text), strict=False):
        if opened is None and in_code(text, tag.start()):
            continue
        if "/" not in tag[0]:
            opened = opened or tag
        elif opened is None:
            return tag
        else:
            opened = None
    return None if cut_off else opened


def _damage(text: str, demands: Demands | None) -> _Found | None:
    if text.isascii():
        return None
    is_wide = len(text.encode("latin-1", "ignore")) < len(text)
    match = re.search(_UNDECODED, text) if is_wide else None
    if match and not _is_spelt_in(demands, match[0]):
        what = "U+FFFD" if match[0] == "\ufffd" else "half of a surrogate pair"
        return what, match.start(), _DECODING_ADVICE
    for signs, pattern, what, advice in (
        ("âÃäåæçèéð", _MISREAD, "UTF-8 that was read as Latin-1", _DECODING_ADVICE),
        ("ĠĊ▁", _RAW_PIECES, "a tokenizer's undecoded pieces", _TOKEN_ADVICE),
    ):
        match = re.search(pattern, text) if any(sign in text for sign in signs) else None
        is_own = match and not in_code(text, match.start())
        if match and is_own and not (demands and re.search(pattern, demands.text())):
            return what, match.start(), advice
    return _stray_character(text, demands) if is_wide else None


def _is_spelt_in(demands: Demands | None, character: str) -> bool:
    spellings = (character, f"\\u{ord(character):04x}", f"U+{ord(character):04X}")
    return any(_is_asked(demands, spelling) for spelling in spellings)


def _stray_character(text: str, demands: Demands | None) -> _Found | None:
    """A few Chinese characters, stuck to a word of a text that has no others."""
    runs = [run for _, run in zip(range(4), re.finditer(f"{_CJK}+", text), strict=False)]
    if not 0 < len(runs) < 4 or sum(len(run[0]) for run in runs) > 4:
        return None
    for run in runs:
        before, after = text[max(0, run.start() - 1) : run.start()], text[run.end() : run.end() + 1]
        if not re.search("[a-z]", before + after):
            return None
    if demands is None:
        # With no request to go by, only a sentence in Latin letters shows that they are stray.
        is_stray = len(re.findall(r"(?<![A-Za-z])[a-z]{2,}", text[:2000])) >= 3
    else:
        is_stray = not re.search(f"{_CJK}|{_ASKS_FOR_CJK}", demands.text())
    return (f"a stray {quoted(runs[0][0])}", runs[0].start(), _STRAY_ADVICE) if is_stray else None


def _loop(text: str, demands: Demands | None, cut_off: bool) -> _Found | None:
    loop = runaway_loop(text, cut_off)
    if loop is None or (demands and loop.is_asked_for(demands.text())):
        return None
    return f"a loop of {quoted(loop.unit, 60)}, {loop.repeats:,} times,", loop.start, LOOP_ADVICE
