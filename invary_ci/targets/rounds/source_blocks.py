"""The source of a test in JavaScript or Go, told by its indentation, since no parser is at hand."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from invary_ci.common.caching import lazy_pattern
from invary_ci.common.files import MAX_DOCUMENT_BYTES, folders_of, skimmed_text
from invary_ci.common.records import digest

_TERM = "|".join([*(rf"{q}(?:\\.|[^\\{q}\n])*{q}" for q in "\"'`"), r"[A-Za-z_$][\w$.\[\]]*"])
_FIRST_ARGUMENT = rf"\(\s*((?:{_TERM})(?:\s*\+\s*(?:{_TERM}))*)\s*,"
_NAME = lazy_pattern(rf"^func \w+|{_FIRST_ARGUMENT}")
_TITLE = lazy_pattern(rf"\b(?:it|test|specify|describe|suite)(?:\.\w+)?{_FIRST_ARGUMENT}")
_COMPUTED = "\0"  # in a title, for a part that is no fixed text
_SCRIPT_WITH_TESTS = lazy_pattern(r"(?:test|spec).*\.[cm]?[jt]s$")
_TOKEN = lazy_pattern(
    r"""(?P<comment>//.*|/\*[\s\S]*?\*/)|(["'])(?:\\.|(?!\2)[^\\\n])*\2|`[^`]*`|[\w$]+|\\?\S"""
)
_ASSERTS = lazy_pattern(
    r"(?:await )?(?:(?:expect|assert) [.(]|require \. [A-Z]|t \. (?:Error|Fatal))"
)


def lines_at(path: Path) -> list[str]:
    return skimmed_text(path, MAX_DOCUMENT_BYTES).split("\n")


def scripts_with_tests(root: Path) -> list[Path]:
    found = []
    for folder, files in folders_of(root):
        below = os.path.relpath(folder, root)
        found += [Path(folder, f) for f in files if _SCRIPT_WITH_TESTS.search(f"{below}/{f}")]
    return found


def titles_in(lines: Sequence[str]) -> dict[str, list[int]]:
    """Of JavaScript's tests and their groups, with the lines at which they begin."""
    found: dict[str, list[int]] = {}
    for number, text in enumerate(lines, 1):
        for each in _TITLE.finditer(text):
            found.setdefault("".join(map(_text_of, re.findall(_TERM, each[1]))), []).append(number)
    return found


def _text_of(term: str) -> str:
    if term[0] not in "\"'`":
        return _COMPUTED
    text = re.sub(r"\$\{.*?\}", _COMPUTED, term) if term[0] == "`" else term
    return re.sub(r"\\(.)", r"\1", text[1:-1])


def lines_titled(titles: Mapping[str, Sequence[int]], name: str) -> dict[int, str]:
    """Each with the parts of the name that its code computes, which tell apart a loop's tests."""
    if name in titles:
        return dict.fromkeys(titles[name], "")
    found: dict[int, str] = {}
    for title in (each for each in titles if _COMPUTED in each and each.strip(f"{_COMPUTED} ")):
        if parts := re.fullmatch("(.*)".join(map(re.escape, title.split(_COMPUTED))), name):
            found |= dict.fromkeys(titles[title], " ".join(parts.groups()))
    return found


def block_at(lines: Sequence[str], line: int) -> str:
    """The statement that begins at that line, up to its closing bracket."""
    first, *rest = lines[line - 1 :] or [""]
    depth = _depth(first)

    def belongs(text: str) -> bool:
        is_closing = _depth(text) == depth and text.lstrip()[:1] in ")]}`"
        return _depth(text) > depth or is_closing or not text.strip()

    return "\n".join([first.lstrip(), *takewhile(belongs, rest)])


def block_digest(lines: Sequence[str], line: int, row: object) -> str:
    """Its name and layout do not count. `row` tells apart the tests that one statement defines."""
    nameless = "".join(_NAME.sub("", block_at(lines, line), count=1).split())
    return digest(nameless, row) if nameless else ""


def assertions_in(source: str) -> Iterator[tuple[str, str]]:
    """Each with what is chained to it: spelled so that no formatter changes it, and as it is."""
    tokens = [each for each in _TOKEN.finditer(source) if not each["comment"]]
    words, start = [each[0] for each in tokens], 0
    while start < len(words):
        end = start + 1
        if _ASSERTS.match(" ".join(words[start : start + 4])):
            end = _chain_end(words, end + (words[start] == "await"))
            spelled = re.sub(r"""["'`\\(),;]""", "", "".join(words[start:end]))
            yield spelled, " ".join(source[tokens[start].start() : tokens[end - 1].end()].split())
        start = end


def _chain_end(words: Sequence[str], start: int) -> int:
    depth = 0
    for at in range(start, len(words)):
        if not depth and words[at] not in ".(" and words[at - 1] != ".":
            return at
        depth += (words[at] == "(") - (words[at] == ")")
    return len(words)


def _depth(text: str) -> int:
    return len(text) - len(text.lstrip())
