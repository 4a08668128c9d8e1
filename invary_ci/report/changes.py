"""What changed for a result, in words: its request, its served model, and its reply."""

import json
import re
from collections.abc import Sequence
from itertools import groupby

from invary_ci.checks.finding import Bounds, fault_in
from invary_ci.common.paths import changed_stretches
from invary_ci.common.text import clip, common_ends, counted
from invary_ci.report.advice import has_accepted_reply
from invary_ci.report.blocks import Code, Inline, Line, Mark
from invary_ci.results.contrast import Contrast, Edit, OtherValue
from invary_ci.results.report import ServedModel, newly_served
from invary_ci.results.result import Result

_JSON_STRING = re.compile(r'(?:[{\[]|":)\s*"')
_ESCAPE = re.compile(r"\\\\|(?:\\u[dD][89abAB][0-9a-fA-F]{2})?\\u[0-9a-fA-F]{4}")


def difference_in(reply: str, other: str) -> Bounds | None:
    """The words between the start and the end that the two share."""
    own, others = (re.findall(r"\w+|\W", text, re.ASCII) for text in (reply, other))
    head, tail = common_ends(own, others)
    start, end = len("".join(own[:head])), len("".join(own[: len(own) - tail]))
    return (start, end) if start < end else None


def is_slight(difference: Bounds | None, text: str) -> bool:
    """A mark on most of a reply points at nothing."""
    return difference is not None and 2 * (difference[1] - difference[0]) <= len(text)


def readable(text: str) -> str:
    """With the characters that JSON's escapes stand for. In prose, an escape stays."""
    return _unescaped(text) if "\\u" in text and _JSON_STRING.search(text) else text


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        meant: str = json.loads(f'"{escape[0]}"')
        return meant if meant.isprintable() and not meant.isascii() else escape[0]

    return _ESCAPE.sub(character, text)


def around(text: str, bounds: Bounds | None, room: int) -> str:
    return "".join(_parts(text, bounds, room))


def excerpt_of(text: str, bounds: Bounds | None, room: int) -> Code:
    """As `marked`, with no mark."""
    return Code("".join(span.text for span in marked(text, bounds, room)))


def marked(text: str, bounds: Bounds | None, room: int, raw: bool = False) -> list[Code]:
    """About `room` characters of the text, with the fault among them."""
    if not raw and (shown := readable(text)) != text:
        start, end = (len(_unescaped(text[:at])) for at in bounds or (0, 0))
        text, bounds = shown, (start, end)
    left, fault, right = _parts(text, bounds, room)
    return [span for span in (Code(left), Code(fault, "fault"), Code(right)) if span.text]


def edit_spans(edit: Edit, room: int) -> list[Code]:
    edit = edit.with_spaces_outside()
    removed, added = (around(text, None, room) for text in (edit.removed, edit.added))
    spans = Code(edit.left), Code(removed, "removed"), Code(added, "added"), Code(edit.right)
    return [span for span in spans if span.text]


def _parts(text: str, bounds: Bounds | None, room: int) -> tuple[str, str, str]:
    start, end = bounds or (0, 0)
    first = max(0, min(start - room // 3, len(text) - room))
    last = first + room
    left = ("…" if first else "") + text[first:start]
    cut = "…" if last < len(text) else ""
    return left, text[start : min(end, last)], text[end:last] + cut


_MOST_EDITS = 3
_REQUESTS = {
    "same": "unchanged",
    "edited": "edited; the accepted one is in no cassette or commit at hand",
    "rerouted": "the same body, sent to another URL or with other headers",
}
_SOURCES = {
    "git": " (from git)",
    "former request": " (the accepted request, sent again)",
    "baseline": " (the accepted answer; its reply is in no cassette or commit at hand)",
}


def request_lines(result: Result, contrast: Contrast, room: int) -> list[Line]:
    lines = edit_lines(contrast.edits, contrast.edits_left_out, room, _MOST_EDITS)
    if contrast.request and not lines:
        lines = [[label("request"), _REQUESTS[contrast.request]]]
    if served := served_change(result, contrast):
        lines.append([label("model"), *served])
    elif contrast.request == "same" and result.models and contrast.models_before:
        lines[0] = [*lines[0], ", and the served model is still ", _names(result.models)]
    return lines


def edit_lines(edits: Sequence[Edit], left_out: int, room: int, most: int) -> list[Line]:
    lines: list[Line] = [
        [label("request"), Code(edit.where), ": ", *edit_spans(edit, room // 2)]
        for edit in edits[:most]
    ]
    if more := left_out + len(edits) - len(lines):
        lines.append([label("request"), f"and {counted(more, 'more edit')}"])
    return lines


def served_change(now: Result | ServedModel, before: Contrast | ServedModel) -> Line:
    for words, names, old in (
        (" now serves ", now.models, before.models_before),
        (" has the new fingerprint ", now.fingerprints, before.fingerprints_before),
    ):
        parts: list[list[Inline]] = [
            ["; ", Code(provider), words, _names(new), ", was ", _names(was)]
            for provider, new, was in newly_served(now.provider, names, old)
        ]
        if parts:
            return [each for part in parts for each in part][1:]
    return []


def reply_lines(result: Result, contrast: Contrast, room: int) -> list[Line]:
    now, before = contrast.reply, contrast.reply_before
    if now is None:
        return []
    fault, lines = fault_in(now, result.causes), list[Line]()
    turn = f" (model call {contrast.turn + 1} of {contrast.turns})" * (contrast.turns > 1)
    if before == now or has_accepted_reply(result):
        every = " to every call" * (contrast.is_accepted_sample and contrast.turns > 1)
        lines.append([label("before"), f"the same reply{every}"])
        if has_accepted_reply(result):  # a mark would lay the fault on the model
            return [*lines, [label("now"), excerpt_of(now, fault, room), Mark(turn, "quiet")]]
    elif before is not None:
        shown = excerpt_of(before, difference_in(before, now), room)
        source = _SOURCES.get(contrast.before_from or "", "")
        difference = None if contrast.before_from == "baseline" else difference_in(now, before)
        if result.has_shifted and not is_slight(difference, now):
            shown, difference = excerpt_of(before, None, room), None
        lines.append([label("before"), shown, Mark(source, "quiet")])
        fault = fault or difference
    name = label("reply" if before is None else "now")
    return [*lines, [name, *marked(now, fault, room), Mark(turn, "quiet")]]


def input_lines(base: str | None, edit: str) -> list[Line]:
    """A canary's edit, under the same part of the input that it was made to."""
    if base is None:
        return [[Mark("edit: ", "quiet"), Code(edit)]]
    was, now = differing(base, edit)
    return [[Mark("base: ", "quiet"), *was], [Mark("edit: ", "quiet"), *now]]


def differing(old: str, new: str) -> tuple[list[Code], list[Code]]:
    """Both, with a mark on each character that the other lacks."""
    changed: tuple[set[int], set[int]] = set(), set()
    # Where only the case differs, an alignment would pair letters of different words.
    if len(old) == len(new) and old.casefold() == new.casefold():
        places = {at for at in range(len(old)) if old[at] != new[at]}
        changed = places, places
    else:
        for start, end, new_start, new_end in changed_stretches(old, new):
            if old[end:] == new[new_end:] == "…" and (start == end or new_start == new_end):
                continue  # one was only cut later than the other
            changed[0].update(range(start, end))
            changed[1].update(range(new_start, new_end))

    def spans(text: str, places: set[int]) -> list[Code]:
        runs = groupby(range(len(text)), places.__contains__)
        return [
            Code("".join(text[at] for at in run), "differs" if is_other else None)
            for is_other, run in runs
        ]

    return spans(old, changed[0]), spans(new, changed[1])


def value_line(value: OtherValue) -> Line:
    if value.lost:
        verb = " no longer fills " if value.is_outline else " has lost "
        return [Code(value.where) if value.where else "it", verb, Code(value.lost)]
    where: Line = [Code(value.where), " is "] if value.where else []
    return [*where, Code(value.now), ", was ", Code(value.before)]


def label(word: str) -> Inline:
    """Of one width, so that a reply stands right under the one before it."""
    is_reply = word in ("before", "now", "reply")
    return Mark(f"{word}:".ljust(8) + " ", "side" if is_reply else "quiet")


def _names(names: Sequence[str]) -> Code:
    return Code(clip(", ".join(names)))
