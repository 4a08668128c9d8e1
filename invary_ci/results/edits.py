"""How two texts differ by the word, and two requests by the value."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from invary_ci.common.caching import lazy_pattern
from invary_ci.common.paths import ABSENT, Difference, changed_stretches, differences
from invary_ci.common.text import clip
from invary_ci.results.contrast import Edit
from invary_ci.wire.comparing import is_fresh, label_of, plain_message, without_conversation
from invary_ci.wire.values import loads

# Chinese and Japanese have no spaces, so each of their characters is a word.
_UNSPACED = "\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
_LETTERS = rf'[^\s{_UNSPACED}.,:;!?()\[\]{{}}"]+'
# Punctuation is a word of its own, except inside one, as in 12.50.
_WORD = lazy_pattern(rf"\s*(?:{_LETTERS}(?:[.,:]{_LETTERS})*|\S)|\s+")
_HOLE = re.compile(rb"<id-\d+>")
_TOKEN = re.compile(rb"[a-zA-Z]+|(?<!<id-)\d+|[\xc0-\xff][\x80-\xbf]+")
_SENTENCE_ENDS = tuple(".!?。！？")
# In a reply's text: a tool that it calls, or a value in JSON that is a flag or a few words.
_CHOICE = re.compile(
    r'(?m)^[\w.-]++\((?=[{)])|(?<=":)\s*+(?:true|false|"[^"\s]*+(?: [^"\s]++){0,2}")'
)
_WORDS_OF_A_LABEL = 3
_CONTEXT = 30  # characters on each side


@lru_cache(maxsize=32)  # a prompt that was edited is in every case's request
def word_edits(old: str, new: str) -> tuple[Edit, ...]:
    before, after = _WORD.findall(old), _WORD.findall(new)
    spans: list[tuple[int, int, int, int]] = []
    for start, end, new_start, new_end in changed_stretches(before, after):
        if spans and start - spans[-1][1] <= 1:  # one shared word does not part two edits
            start, _, new_start, _ = spans.pop()
        spans.append((start, end, new_start, new_end))
    edits = []
    for number, span in enumerate(spans):
        shared = span[0] - (spans[number - 1][1] if number else 0)
        back = _back_to_a_sentence(before, after, span, shared)
        start, end, new_start, new_end = (at - back for at in span)
        left = _context(after[max(0, new_start - _CONTEXT - 1) : new_start][::-1])[::-1]
        removed, added = "".join(before[start:end]), "".join(after[new_start:new_end])
        right = _context(after[new_end : new_end + _CONTEXT + 1])
        edit = Edit(left="".join(left), removed=removed, added=added, right="".join(right))
        edits.append(_narrowed(edit))
    return tuple(edits)


def _back_to_a_sentence(
    before: Sequence[str], after: Sequence[str], span: tuple[int, int, int, int], shared: int
) -> int:
    """A sentence that was put in or taken out may begin as the next does. Counts those words."""
    if span[0] < span[1] and span[2] < span[3]:
        return 0
    words, (start, end) = (before, span[:2]) if span[0] < span[1] else (after, span[2:])
    for back in range(shared + 1):
        if back and words[start - back] != words[end - back]:
            break
        if words[end - back - 1].endswith(_SENTENCE_ENDS) or words[start - back][0] == "\n":
            return back
    return 0


def _narrowed(edit: Edit) -> Edit:
    """A word has the space before it, so the two sides may share a space, or a word without one."""
    left, removed, added, right = edit.left, edit.removed, edit.added, edit.right
    if re.match(r" \S", removed) and re.match(r" \S", added):
        left, removed, added = f"{left} ", removed[1:], added[1:]
    shorter, longer = sorted((removed, added), key=len)
    if shorter.strip() and longer.endswith(shorter) and longer[-len(shorter) - 1].isspace():
        removed, added = removed.removesuffix(shorter), added.removesuffix(shorter)
        right = shorter + right
    return Edit(left=left, removed=removed, added=added, right=right)


def request_edits(old: bytes, new: bytes, standing_only: bool = False) -> list[Edit]:
    """`standing_only` leaves out the conversation, which differs once an earlier reply does."""
    if old == new:
        return []
    texts = [body.decode(errors="replace") for body in (old, new)]
    before, after = (loads(text) for text in texts)
    if not isinstance(before, dict) or not isinstance(after, dict):
        return [] if standing_only else [replace(e, where="body") for e in word_edits(*texts)]
    if standing_only:
        before, after = without_conversation(before), without_conversation(after)
    try:
        return [edit for each in differences(before, after) for edit in _edits(each)]
    except RecursionError:
        return [replace(edit, where="body") for edit in word_edits(*texts)]


def conversation_edits(
    old: Sequence[tuple[bytes, str]], new: Sequence[tuple[bytes, str]]
) -> list[Edit]:
    """Of two samples, each turn's request and reply. What a reply brought about is no edit.

    After other wording, that is the conversation. After another choice, such as a handoff, it is
    all that follows.
    """
    found: dict[tuple[str, str], Edit] = {}
    diverged, partners = False, paired([each for each, _ in old], [each for each, _ in new])
    is_reordered = list(partners.values()) != sorted(partners.values())
    for turn, partner in partners.items():
        before, after, earlier = old[partner], new[turn], set(found)
        # Holes are numbered as their calls arrive.
        bodies = [_HOLE.sub(b"<id>", b) if is_reordered else b for b in (before[0], after[0])]
        for edit in request_edits(bodies[0], bodies[1], standing_only=diverged):
            if (edit.removed, edit.added) not in earlier:  # a later turn repeats the earlier ones
                where = f"turn {turn + 1}: {edit.where}" if turn else edit.where
                found.setdefault((edit.removed, edit.added), replace(edit, where=where))
        if _choices_in(before[1]) != _choices_in(after[1]):
            break
        diverged |= before[1] != after[1]
    return list(found.values())


def _choices_in(said: str) -> list[str]:
    """What code may branch on."""
    is_label = len(_WORD.findall(said.strip(" \n.!。"))) <= _WORDS_OF_A_LABEL
    return sorted(map(str.strip, _CHOICE.findall(said))) or [said] * is_label


def paired(old: Sequence[bytes], new: Sequence[bytes]) -> dict[int, int]:
    """For the new requests in order, the old one that is most like each. Parallel calls arrive in
    any order, and a call that is left out moves up all that follow it.
    """
    partners = {at: at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a == b}
    before, after = (
        {at: set(_TOKEN.findall(body)) for at, body in enumerate(own) if at not in partners}
        for own in (old, new)
    )
    nearest = sorted(
        (old[was] != new[at], len(words ^ others), abs(at - was), at, was)
        for at, words in after.items()
        for was, others in before.items()
    )
    for *_, at, was in nearest:
        if at not in partners and before.pop(was, None) is not None:
            partners[at] = was
    return dict(sorted(partners.items()))


def shortened(edit: Edit, limit: int) -> Edit:
    return replace(edit, removed=clip(edit.removed, limit), added=clip(edit.added, limit))


def _context(words: Sequence[str]) -> list[str]:
    kept: list[str] = []
    for word in words:
        if sum(map(len, kept)) + len(word) > _CONTEXT:
            return [*kept, "…"]
        kept.append(word)
    return kept


def _edits(difference: Difference) -> list[Edit]:
    old, new, where = difference.old, difference.new, _where(difference)
    if _is_in_fresh_id(difference):
        return []
    if difference.is_of_order:
        order = Edit(where=f"order of {where}", removed=", ".join(old), added=", ".join(new))
        return [order] if where.endswith("properties") else []
    if isinstance(old, str) and isinstance(new, str):
        return [replace(edit, where=where) for edit in word_edits(old, new)]
    step = difference.path[-1]
    if isinstance(step, int) and ABSENT in (old, new):
        label = _label(difference.parents[-1], step)
        return [Edit(where=where, removed=_item_text(old, label), added=_item_text(new, label))]
    return [Edit(where=where, removed=_json(old), added=_json(new))]


def _where(difference: Difference) -> str:
    steps = (
        f"[{_label(parent, step)}]" if isinstance(step, int) else f".{clip(step, 40)}"
        for step, parent in zip(difference.path, difference.parents, strict=True)
    )
    return "".join(steps).lstrip(".")


def _is_in_fresh_id(difference: Difference) -> bool:
    """An id that only one side has is an edit all the same."""
    path = difference.path
    shared = path[:-1] if ABSENT in (difference.old, difference.new) else path
    return is_fresh(shared)


def _item_text(item: Any, label: str) -> str:
    """A message that is only text is shown as that, with its role unless the label has it."""
    if message := plain_message(item):
        role, text = message
        return text if role == label else f"{role}: {text}"
    return _json(item)


def _label(items: Sequence[Any], index: int) -> str:
    """A message goes by its role and a tool by its name, unless another has it too."""
    names = list(map(label_of, items))
    own = names[index]
    return clip(own, 40) if own and names.count(own) == 1 else str(index)


def _json(value: Any) -> str:
    return "" if value is ABSENT else json.dumps(value, ensure_ascii=False)
