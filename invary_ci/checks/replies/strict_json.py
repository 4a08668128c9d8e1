"""Parsing strict JSON. Where a text is not that, name the likely slip."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import Any

from invary_ci.checks.finding import TOKEN_LIMIT, Flaw, Span
from invary_ci.common.paths import JsonPath
from invary_ci.common.text import clip, excerpt, quoted
from invary_ci.wire.values import json_type, loads

INVISIBLE = "\0\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\u2800\u3164\ufeff"
_SURROGATE = re.compile(r"[\ud800-\udfff]|\\u[dD][89a-fA-F]")
_UNFINISHED_TOKEN = re.compile(r"t(ru?)?|f(a(ls?)?)?|n(ul?)?|-|\.|[eE][-+]?|\\?u[0-9a-fA-F]{0,4}")


class _NotStrict(ValueError):
    pass


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise _NotStrict(f"duplicate key {quoted(repeated)}")
    return value


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise _NotStrict(f"{clip(text, 30)} is not a finite JSON number")
    return value


_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite
)


def parse_json(text: str, cut_off: bool = False) -> Any:
    """The value, or a `Flaw`."""
    try:
        value = _DECODER.decode(text)
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        return _diagnose(text, error, cut_off)
    except _NotStrict as error:
        return whole_text(str(error), "not_strict", text)
    except UnicodeEncodeError:
        return whole_text("half of a surrogate pair, which UTF-8 cannot hold", "surrogate", text)
    except RecursionError:
        return whole_text("nested too deeply to parse", "too_deep", text, 40)
    except ValueError:
        return whole_text("a number too long to parse", "long_number", text, 40)
    return value


def parse_arguments(text: str, cut_off: bool = False) -> dict[str, Any] | Flaw:
    if not text.strip() and cut_off:
        return Flaw("cut off by the token limit before any arguments", TOKEN_LIMIT)
    if not text.strip():
        return Flaw("the arguments are empty", "empty")
    value = parse_json(text, cut_off)
    if isinstance(value, dict | Flaw):
        return value
    if isinstance(value, str) and isinstance(loads(value), dict | str):
        return whole_text("encoded twice, a string that holds JSON", "encoded_twice", text)
    return whole_text(f"expected object, got {json_type(value)}", "no_object", text)


def whole_text(fault: str, code: str, text: str, shown: int = 80) -> Flaw:
    return Flaw(f"{fault}: {clip(text, shown)}", code, Span.of(text))


def span_of(text: str, path: JsonPath) -> Span | None:
    """The member or the item at the path, in a text that is JSON."""
    found, at = None, len(text) - len(text.lstrip())
    for step in path:
        if not (found := next((part for name, *part in _parts(text, at) if name == step), None)):
            return None
        at = found[1]
    return Span.between(text, found[0], found[2]) if found else None


def _parts(text: str, at: int) -> Iterator[tuple[str | int, int, int, int]]:
    """Of the object or the array there: each name, its start, and its value's start and end."""
    opening = text[at : at + 1]
    for index in count() if opening in ("{", "[") else ():
        start = at = _after_marks(text, at + (index == 0))
        if text[at] in "}]":
            return
        name = index
        if opening == "{":
            name, at = _DECODER.raw_decode(text, at)
        value_at = _after_marks(text, at)
        at = _DECODER.raw_decode(text, value_at)[1]
        yield name, start, value_at, at


def _after_marks(text: str, at: int) -> int:
    while text[at] in " \t\r\n,:":
        at += 1
    return at


def _diagnose(text: str, error: json.JSONDecodeError, cut_off: bool) -> Flaw:
    by_limit = " by the token limit" if cut_off else ""
    if not text.strip():
        return Flaw("it is empty", "empty")
    rest, at = text[error.pos :].strip(), error.pos
    here = text[at : at + 1]
    if here > "\x7f" and (here.isspace() or here in INVISIBLE):
        what = "a byte order mark" if here == "\ufeff" else "a space that JSON does not allow"
        code, kind = "invisible", f"{what}, U+{ord(here):04X}"
    elif rest.startswith(("<think>", "<thinking>")) and not text[:at].strip():
        code, kind = "think", "a think block before the JSON"
    elif error.msg == "Extra data":
        is_joined = rest.lstrip(", \n").startswith("{")
        code, kind = (
            ("joined", "two objects joined") if is_joined else ("text_after", "text after the JSON")
        )
    elif not rest or error.msg.startswith("Unterminated") or _UNFINISHED_TOKEN.fullmatch(rest):
        code, kind, at = TOKEN_LIMIT if cut_off else "cut_off", f"cut off{by_limit}", len(text)
    elif rest.startswith("'"):
        code, kind = "single_quotes", "single quotes"
    elif rest.startswith('\\"'):
        code, kind = "encoded_twice", "encoded twice, with escaped quotes"
    elif rest.startswith("```"):
        code, kind = "fence", "wrapped in a Markdown fence"
    elif rest.startswith(("True", "False", "None")):
        code, kind = "python", "Python literal"
    elif rest[0] in "“”‘’：，":
        code, kind = "punctuation", "full-width or curly punctuation"
    elif re.match(r",\s*[}\]]", text[len(text[: at + 1].rstrip("}]").rstrip()) - 1 :]):
        # Python 3.13 points at the comma, and older versions at the bracket.
        code, kind, at = "trailing_comma", "trailing comma", text.rfind(",", 0, at + 1)
    elif error.msg.startswith("Invalid control"):
        code, kind = "control", "a raw line break or control character in a string"
    else:
        code = "prose" if at == 0 else "syntax"
        kind = error.msg[0].lower() + error.msg[1:]
    return Flaw(f"{kind} (character {at + 1}): {excerpt(text, at)}", code, Span.at(text, at))
