"""What changed for a result, in words: its request, its served model, and its reply."""

from collections.abc import Sequence

from invary_ci.base.text import clip, counted
from invary_ci.checks.finding import fault_in
from invary_ci.report.advice import has_accepted_reply
from invary_ci.report.blocks import Code, Line, Mark, Span
from invary_ci.report.marking import around, difference_in, edit_spans, marked
from invary_ci.results.contrast import Contrast, Edit
from invary_ci.results.result import Result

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


def served_change(result: Result, contrast: Contrast) -> Line:
    for words, now, before in (
        (" now serves ", result.models, contrast.models_before),
        (" has the new fingerprint ", result.fingerprints, contrast.fingerprints_before),
    ):
        if before and (new := [name for name in now if name not in before]):
            return [Code(result.provider), words, _names(new), ", was ", _names(before)]
    return []


def reply_lines(result: Result, contrast: Contrast, room: int) -> list[Line]:
    now, before = contrast.reply, contrast.reply_before
    if now is None:
        return []
    fault, lines = fault_in(now, result.causes), list[Line]()
    turn = f" (turn {contrast.turn + 1} of {contrast.turns})" if contrast.turns > 1 else ""
    if before == now or has_accepted_reply(result):
        every = " in every turn" * (contrast.is_accepted_sample and contrast.turns > 1)
        lines.append([label("before"), f"the same reply{every}"])
        if has_accepted_reply(result):  # a mark would lay the fault on the model
            return [*lines, [label("now"), Code(around(now, fault, room)), Mark(turn, "quiet")]]
    elif before is not None:
        shown = "".join(span.text for span in marked(before, difference_in(before, now), room))
        source = _SOURCES.get(contrast.before_from or "", "")
        lines.append([label("before"), Code(shown), Mark(source, "quiet")])
        fault = fault or (
            None if contrast.before_from == "baseline" else difference_in(now, before)
        )
    name = label("reply" if before is None else "now")
    return [*lines, [name, *marked(now, fault, room), Mark(turn, "quiet")]]


def label(word: str) -> Span:
    """Of one width, so that a reply stands right under the one before it."""
    return Mark(f"{word}:".ljust(8) + " ", "quiet")


def _names(names: Sequence[str]) -> Code:
    return Code(clip(", ".join(names)))
