"""Regular expressions that cannot hang a run."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

import regex

from invary_ci.checks.effort import spend

# A search that takes longer raises TimeoutError, and its check is inconclusive.
TIME_LIMIT = 1.0
# Compiling writes a repeat out as often as it must match, and has no time limit of its own.
MAX_SIZE = 50_000
_FOLDED_SET_SIZE = 200  # under full case folding, a set gains a branch for each of ß, ﬁ and so on
_CACHE_BYTES = 64_000_000
_PARTS = ("subpattern", "yes_item", "no_item", "items", "branches")

_TOKEN = (
    r"(?s)\\c[A-Za-z]|\\k<\w+>|\\u\{[0-9A-Fa-f]{1,6}\}|\(\?[^\\\[$]|\\.|\[(?:\\.|[^\]\\])*\]|\$"
)
# Python reads `[]a]` and `[^]a]` as one set, and people write them so.
_EMPTY_SETS = {"[]": "(?!)", "[^]": "(?s:.)"}
_NOT_ECMASCRIPT = r"\\[aAeGhNQRXzZ]|\(\?[^:=!<]"
_ASCII_CLASSES = {r"\d": "0-9", r"\w": "A-Za-z0-9_"}


class BrokenPattern(Exception):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.cause, self.remedy = cause, remedy


def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """For every pattern that a user gives. Raises BrokenPattern."""
    try:
        if len(pattern) > MAX_SIZE or _size(_parsed(pattern)) > MAX_SIZE:
            raise _too_large()
        return regex.compile(pattern, cache_pattern=False)
    except RecursionError:
        raise BrokenPattern("is nested too deeply", "Flatten it.") from None
    except (regex.error, ValueError, OverflowError, KeyError) as error:
        raise BrokenPattern(f"is no regular expression: {error}", "Mend the pattern.") from None


def _too_large() -> BrokenPattern:
    cause = f"is past the limit of {MAX_SIZE:,} parts, once its repeats are written out"
    return BrokenPattern(cause, "Use smaller counts, and nest fewer repeats.")


def _parsed(pattern: str) -> Any:
    """By the library's own parser: another would misread its flags, sets and comments."""
    core, flags = import_module("regex._regex_core"), 0
    while True:
        source = core.Source(pattern)
        info = core.Info(flags, source.char_type, {})
        info.guess_encoding = regex.UNICODE
        source.ignore_space = bool(info.flags & regex.VERBOSE)
        if hasattr(source, "use_unicode_space"):
            source.use_unicode_space(bool(info.flags & regex.VERSION1))
        try:
            parsed = core._parse_pattern(source, info)
            if not source.at_end():
                raise regex.error("unbalanced parenthesis", pattern, source.pos)
            return parsed
        except core._UnscopedFlagSet:
            flags = info.global_flags


def _size(node: Any) -> int:
    if isinstance(node, list | tuple):
        return sum(map(_size, node))
    if type(node).__name__.startswith(("Set", "Range")):
        return _FOLDED_SET_SIZE if node.case_flags & regex.FULLCASE else 1
    inner = sum(_size(part) for name in _PARTS if (part := getattr(node, name, None)) is not None)
    counts = getattr(node, "min_count", 0), getattr(node, "max_count", 0)
    return 1 + inner * (1 if counts == (1, 1) else int(counts[0]) + 1)


class _Compiled(dict[str, "regex.Pattern[str]"]):
    """A cache that is bounded in bytes, as one pattern can take megabytes."""

    size = 0

    def __missing__(self, pattern: str) -> regex.Pattern[str]:
        if self.size > _CACHE_BYTES:
            self.clear()
            self.size = 0
        self[pattern] = compiled = _from_ecmascript(pattern)
        self.size += sys.getsizeof(compiled)
        return compiled


_compiled = _Compiled()


def schema_pattern(pattern: str) -> regex.Pattern[str]:
    """Raises BrokenPattern."""
    return _compiled[pattern]


def _from_ecmascript(pattern: str) -> regex.Pattern[str]:
    """JSON Schema patterns are ECMAScript: \\d and \\w are ASCII, and $ is the very end."""
    try:
        return compile_pattern(_translated(pattern, {}))
    except BrokenPattern:
        if not regex.search(r"\[\^?\]", pattern):
            raise
        return compile_pattern(_translated(pattern, _EMPTY_SETS))


def is_ecmascript(pattern: str) -> bool:
    """It is only parsed, which is cheap. Raises TimeoutError for a text that is too long."""
    try:
        translated = _translated(pattern, _EMPTY_SETS)
        tokens = regex.findall(_TOKEN, pattern, timeout=TIME_LIMIT)
        if any(regex.fullmatch(_NOT_ECMASCRIPT, token) for token in tokens):
            return False
        _parsed(translated)
    except BrokenPattern:
        raise TimeoutError from None
    except (regex.error, ValueError, OverflowError, KeyError):
        return False
    return True


def _translated(pattern: str, special: dict[str, str]) -> str:
    if len(pattern) > MAX_SIZE:
        raise _too_large()
    try:
        return regex.sub(
            _TOKEN, lambda m: special.get(m[0]) or _translate(m[0]), pattern, timeout=TIME_LIMIT
        )
    except TimeoutError:
        raise _too_large() from None


def _translate(token: str) -> str:
    if token == "$":
        return r"\Z"
    if len(token) > 2 and token.startswith("\\"):
        if token[1] == "k":
            return f"(?P={token[3:-1]})"
        return rf"\U{ord(token[2]) % 32 if token[1] == 'c' else int(token[3:-1], 16):08x}"
    if token.startswith("["):
        return regex.sub(r"\\.", lambda escape: _ASCII_CLASSES.get(escape[0], escape[0]), token)
    if members := _ASCII_CLASSES.get(token.lower()):
        return f"[{members}]" if token.islower() else f"[^{members}]"
    return token


def matches(pattern: str, text: str) -> bool:
    spend()
    try:
        return schema_pattern(pattern).search(text, timeout=TIME_LIMIT) is not None
    except MemoryError:  # a pattern that calls itself without end
        raise TimeoutError from None
