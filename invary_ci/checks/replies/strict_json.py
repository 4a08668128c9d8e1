"""Parsing strict JSON. Where a text is not that, name the likely slip."""

import json
import math
import re
from collections import Counter
from typing import Any

from msgspec import Struct

from invary_ci.base.text import clip, excerpt, quoted
from invary_ci.wire.values import json_type, loads

INVISIBLE = "\0\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\u2800\u3164\ufeff"
INVISIBLE_KINDS = _BOM, _ODD_SPACE = "a byte order mark", "a space that JSON does not allow"
THINK_BLOCK = "a think block before the JSON"
_SURROGATE = re.compile(r"[\ud800-\udfff]|\\u[dD][89a-fA-F]")
_UNFINISHED_TOKEN = re.compile(r"t(ru?)?|f(a(ls?)?)?|n(ul?)?|-|\.|[eE][-+]?|\\?u[0-9a-fA-F]{0,4}")


class InvalidJson(ValueError):
    pass


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InvalidJson(f"duplicate key {quoted(repeated)}")
    return value


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise InvalidJson(f"{clip(text, 30)} is not a finite JSON number")
    return value


_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite
)


def parse_strictly(text: str, cut_off: bool = False) -> Any:
    """Any JSON value. Raises InvalidJson, with the evidence."""
    try:
        value = _DECODER.decode(text)
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
        return value
    except json.JSONDecodeError as error:
        evidence = _diagnose(text, error, cut_off)
    except InvalidJson as error:
        evidence = f"{error}: {clip(text, 80)}"
    except UnicodeEncodeError:
        evidence = f"half of a surrogate pair, which UTF-8 cannot hold: {clip(text, 80)}"
    except RecursionError:
        evidence = f"nested too deeply to parse: {clip(text, 40)}"
    except ValueError:
        evidence = f"a number too long to parse: {clip(text, 40)}"
    raise InvalidJson(evidence)


class NotJson(Struct, frozen=True):
    evidence: str


def parse_json(text: str, cut_off: bool = False) -> Any:
    """The value, or a `NotJson`."""
    try:
        value = _DECODER.decode(text)
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        return NotJson(_diagnose(text, error, cut_off))
    except InvalidJson as error:
        return NotJson(f"{error}: {clip(text, 80)}")
    except UnicodeEncodeError:
        return NotJson(f"half of a surrogate pair, which UTF-8 cannot hold: {clip(text, 80)}")
    except RecursionError:
        return NotJson(f"nested too deeply to parse: {clip(text, 40)}")
    except ValueError:
        return NotJson(f"a number too long to parse: {clip(text, 40)}")
    return value


def parse_arguments(text: str, cut_off: bool = False) -> dict[str, Any] | str:
    """The object, or the evidence that the text is not one."""
    if not text.strip():
        return (
            "cut off by the token limit before any arguments"
            if cut_off
            else "the arguments are empty"
        )
    value = parse_json(text, cut_off)
    if isinstance(value, NotJson):
        return value.evidence
    if isinstance(value, dict):
        return value
    if isinstance(value, str) and isinstance(loads(value), dict | str):
        return f"encoded twice, a string that holds JSON: {clip(text, 80)}"
    return f"expected object, got {json_type(value)}: {clip(text, 80)}"


def _diagnose(text: str, error: json.JSONDecodeError, cut_off: bool) -> str:
    by_limit = " by the token limit" if cut_off else ""
    if not text.strip():
        return "it is empty"
    rest, at = text[error.pos :].strip(), error.pos
    here = text[at : at + 1]
    if here > "\x7f" and (here.isspace() or here in INVISIBLE):
        kind = f"{_BOM if ord(here) == 0xFEFF else _ODD_SPACE}, U+{ord(here):04X}"
    elif rest.startswith(("<think>", "<thinking>")) and not text[:at].strip():
        kind = THINK_BLOCK
    elif error.msg == "Extra data":
        kind = (
            "two objects joined" if rest.lstrip(", \n").startswith("{") else "text after the JSON"
        )
    elif not rest or error.msg.startswith("Unterminated") or _UNFINISHED_TOKEN.fullmatch(rest):
        kind, at = f"cut off{by_limit}", len(text)
    elif rest.startswith("'"):
        kind = "single quotes"
    elif rest.startswith('\\"'):
        kind = "encoded twice, with escaped quotes"
    elif rest.startswith("```"):
        kind = "wrapped in a Markdown fence"
    elif rest.startswith(("True", "False", "None")):
        kind = "Python literal"
    elif rest[0] in "“”‘’：，":
        kind = "full-width or curly punctuation"
    elif re.match(r",\s*[}\]]", text[len(text[: at + 1].rstrip("}]").rstrip()) - 1 :]):
        # Python 3.13 points at the comma, and older versions at the bracket.
        kind, at = "trailing comma", text.rfind(",", 0, at + 1)
    elif error.msg.startswith("Invalid control"):
        kind = "a raw line break or control character in a string"
    else:
        kind = error.msg[0].lower() + error.msg[1:]
    return f"{kind} (character {at + 1}): {excerpt(text, at)}"
