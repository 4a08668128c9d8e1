"""How a request differs from its recording, and the `volatile` line that would let it match."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Callee, Interaction
from invary_ci.calls.mismatch import Mismatch, explain_miss
from invary_ci.common.clock_readings import readings_in
from invary_ci.common.holes import HOLE, Fit, Place, variations
from invary_ci.common.names import matched_url
from invary_ci.common.text import clip, quoted, replaced
from invary_ci.proxy.bodies import bytes_of, document_of
from invary_ci.proxy.matcher import Matcher
from invary_ci.proxy.matching import Discrepancy, Pair, compared, has_shape_of, pairs
from invary_ci.proxy.naming import Names, Scalar, mapped
from invary_ci.wire.formats import format_at
from invary_ci.wire.request import Message
from invary_ci.wire.values import leaves, mapping, string

_CONTEXT = 24  # characters
_MOST_PATTERNS, _LONGEST_ERROR = 5, 300
_ERROR = re.compile("error|exception|invalid|failed", re.IGNORECASE)
_NUMBER = r"\d+(?:\.\d+)*"
_NAMED = re.compile(r"<[\w-]+>|\[redacted[^\]]*\]")


class Beside(Struct, frozen=True):
    """A request that is laid beside a recording."""

    shown: Any  # with the recording's holes, where its words fill them
    others: list[Discrepancy]

    @property
    def distance(self) -> tuple[int, int]:
        return sum(not each.pair.is_of_texts for each in self.others), len(self.others)


def _beside(stored: Any, asked: Any, target: Callee, names: Names) -> Beside:
    holes: dict[str, dict[Place, str]] = {}
    fit, others = Fit(values=names.values), []
    for pair in pairs(stored, asked, target):
        old, new = str(pair.old), str(pair.new)
        if not pair.is_of_texts:
            others.append(Discrepancy.of_shape(pair))
            continue
        for each in (Discrepancy(pair, found) for found in variations(old, new)):
            if "<id-" in each.old and fit.text(each.old, each.new):
                holes.setdefault(new, {})[each.variation.second] = each.old
                continue
            others.append(each)
            if HOLE.fullmatch(each.old) and each.is_hole and not HOLE.search(each.new):
                names.values |= fit.values
                holes.setdefault(new, {})[each.variation.second] = f"<{names.name_of(each.new)}>"

    def as_recorded(_: str, value: Scalar) -> Scalar:
        edits = sorted((*place, hole) for place, hole in holes.get(str(value), {}).items())
        return replaced(str(value), edits) if edits else value

    return Beside(mapped(asked, as_recorded), others)


def nearest_recording(
    matcher: Matcher, left: Sequence[Interaction], asked: Interaction
) -> tuple[Interaction, Beside]:
    now = compared(asked.url, document_of(asked.request))
    alike = [each for each in left if has_shape_of(matcher.document(each), now, each.target)]
    at_turn = [each for each in left if each.slot.turn == asked.slot.turn]
    besides = (
        (each, _beside(matcher.document(each), now, each.target, matcher.names.copy()))
        for each in alike or at_turn or left
    )
    return min(besides, key=lambda found: found[1].distance)


def why_missed(
    matcher: Matcher, left: Sequence[Interaction], asked: Interaction, tested: str
) -> Mismatch:
    """`tested` is the name of the suite's provider."""
    # A recording may hold in clear what is a secret here.
    left = [replace(each, sent=matcher.secrets.redact_body(each.request)) for each in left]
    nearest, laid = nearest_recording(matcher, left, asked)
    shown, others = laid.shown, laid.others
    was, now = nearest.provider or tested, asked.provider or tested
    if was != now and not others:
        return Mismatch(f"the call went to `{was}`, and now goes to `{now}`")
    url = asked.url if shown["url"] == matched_url(asked.url) else shown["url"]
    found = explain_miss([nearest], replace(asked, url=url, sent=bytes_of(shown["body"])))
    if asked.target != "chat" and not found.names_url:
        found = Mismatch(f"in {asked.method} {clip(url, 200)}, {found.why}")
    is_of_model = asked.target == "chat" and any(each.pair.path == ("url",) for each in others)
    may_vary = _is_one_word(others) and not is_of_model
    if may_vary and (line := volatile_line(others, matcher.names.volatile)):
        advice = f"add this under `{matcher.program.key}`: `{line}`"
        return replace(found, aside=f". If that word differs in each run, {advice}")
    return found


def one_call_more(asked: Interaction, program: str) -> Mismatch:
    """Code that cannot parse a reply, or run its tool, often tells the model and asks again."""
    what = "call of the model" if asked.target == "chat" else f"{asked.method} {asked.url}"
    why = f"the {program} made one {what} more than was recorded"
    wire = format_at(urlsplit(asked.url).path)
    messages = wire.read_request(mapping(document_of(asked.request))).messages if wire else ()
    values = (each for message in messages[1:][-1:] for each in leaves(list(message.parts)))
    if told := next(filter(_ERROR.search, map(string, values)), ""):
        told = clip(" ".join(told.split()), _LONGEST_ERROR)
        aside = ". But first see whether the code now fails on a recorded reply"
        return Mismatch(f'{why}, which tells the model "{told}"', aside=aside)
    words = opening_words(messages)
    return Mismatch(why + f", which says {words}" * bool(words))


def opening_words(messages: Sequence[Message]) -> str:
    """By which to find a call in the code: those of its first message, and of its last."""
    texts = [" ".join(each.text.split()) for each in messages if each.text.strip()]
    return " … ".join(quoted(clip(each, 70)) for each in texts[:1] + texts[1:][-1:])


def _is_one_word(found: Sequence[Discrepancy]) -> bool:
    """It may stand in several places, and a number's fraction is part of it."""
    if any(each.variation.kind == "more" or HOLE.search(each.old) for each in found):
        return False
    return len({str(each.pair.old)[slice(*_whole(each))] for each in found}) == 1


def volatile_line(found: Iterable[Discrepancy], declared: Sequence[str]) -> str:
    """Empty if no pattern can cover them."""
    by_text: dict[tuple[str | int, ...], list[Discrepancy]] = {}
    for each in found:
        if not each.pair.is_of_texts:
            return ""
        by_text.setdefault(each.pair.path, []).append(each)
    patterns = dict.fromkeys(each for own in by_text.values() for each in _patterns(own))
    if not 0 < len(patterns) <= _MOST_PATTERNS:
        return ""
    return "volatile: " + json.dumps(list(dict.fromkeys(declared) | patterns), ensure_ascii=False)


def _patterns(found: Sequence[Discrepancy]) -> Iterable[str]:
    """For the differences of one text."""
    pair = found[0].pair
    text, places = str(pair.old), {_whole(each): each for each in found}
    varying = [m.span() for m in _NAMED.finditer(text)] + list(readings_in(text))
    varying += [each.first for each in variations(text, str(pair.new))] + list(places)
    if any(each.variation.kind == "more" for each in found):
        # Two runs may share words by chance, so it is all from a label to the end of the line.
        start, end = min(places)[0], max(end for _, end in places)
        label = re.search(r"[:：] ?(?=[^:：\n]*\Z)", text[:start])
        place = label.end() if label else start, (text + "\n").index("\n", end)
        yield _in_context(pair, place, r"[\s\S]+?", varying)
        return
    for place, each in places.items():
        both = each.old + each.new
        word = "[A-Za-z0-9_+/=-]+" if re.search("[+/=]", both) else "[A-Za-z0-9_-]+"
        own = _NUMBER if each.variation.kind == "number" else word if both.isascii() else r"\w+"
        yield _in_context(pair, place, r".+?" if each.variation.kind == "time" else own, varying)


def _in_context(pair: Pair, place: Place, own: str, varying: Sequence[Place]) -> str:
    text, (start, end) = str(pair.old), place
    if pair.key and (place == (0, len(text)) or not isinstance(pair.old, str)):
        return f"{_escaped(pair.key)}: " + (r"[\s\S]+" if own.endswith("?") else ".+")
    first = max([start - _CONTEXT, 0, *(b for _, b in varying if b <= start)])
    last = min([end + _CONTEXT, *(a for a, _ in varying if a >= end)])
    before, after = text[first:start], text[end:last]
    if first == start - _CONTEXT:
        before = re.sub(r"^\S*\s(?=.*\w)", "", before)
    behind = f"(?<={_escaped(before)})" if before else "^" * (start == 0)
    ahead = f"(?={_escaped(after)})" if after else "$" * (end == len(text))
    is_plain = re.search(r"\w", before) and not own.endswith("?")
    return behind + own + ("" if is_plain else ahead)


def _whole(discrepancy: Discrepancy) -> Place:
    start, end = discrepancy.variation.first
    if discrepancy.variation.kind == "number":
        numbers = (each.span() for each in re.finditer(_NUMBER, str(discrepancy.pair.old)))
        return next(((a, b) for a, b in numbers if a < end and start < b), (start, end))
    return start, end


def _escaped(text: str) -> str:
    return re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", text).replace("`", r"\x60")
