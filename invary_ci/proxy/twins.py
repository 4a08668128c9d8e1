"""Identical requests that were sent at once. Which of them gets which reply is chance."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import Any, Self

from msgspec import Struct

from invary_ci.calls.cassette import Interaction, SampleKey
from invary_ci.calls.recorder import Exchange
from invary_ci.common.caching import lazy_pattern
from invary_ci.common.clock_readings import Clock, readings_in
from invary_ci.common.holes import HOLE, Place
from invary_ci.common.paths import with_value_at
from invary_ci.common.redaction import escaped_spellings
from invary_ci.common.text import replaced
from invary_ci.common.volatile import whole_word
from invary_ci.common.walks import strings_in
from invary_ci.proxy.matching import pairs
from invary_ci.results.contrast import reply_text
from invary_ci.results.result import grouped

# A hole is one word, and so is each character of Chinese.
_WORD = lazy_pattern(r"<[\w-]+>|\[redacted[^\]]*\]|[\u2e80-\U0003ffff]|[^\W\u2e80-\U0003ffff]+")
_PIECE = re.compile(r"\w+|\W")
_MOST_TRIES = 200


class Twins(Struct, frozen=True):
    """Those of one sample whose replies differ."""

    sample: SampleKey  # as the cassette has it
    texts: Sequence[str]  # of the replies
    words: frozenset[str]

    @classmethod
    def among(cls, exchanges: Sequence[Exchange]) -> Self | None:
        calls = [(e.interaction, e) for e in exchanges if e.interaction and e.interaction.at_once]
        alike = grouped(calls, lambda own: HOLE.sub("", own[0].request.decode("latin-1")))
        said = ([reply_text(each.reply) for _, each in own] for own in alike.values())
        if not (texts := [text for own in said if len(set(own)) > 1 for text in own]):
            return None
        spelt = " ".join(each for text in texts for each in escaped_spellings(text))
        words = frozenset(_WORD.findall(spelt.casefold()))
        return cls(calls[0][0].slot.sample_key, [text.strip() for text in texts], words)

    @property
    def tries(self) -> int:
        """So many orders all miss the one reply that code picked once in 50,000 runs, or less."""
        return min(4 * len(self.texts) ** 2, _MOST_TRIES)

    def quoted_in(self, value: Any) -> list[str]:
        """The whole replies in a JSON value, in its order."""
        whole = "|".join(map(whole_word, sorted(self.texts, key=len, reverse=True)))
        return [each for text in strings_in(value) for each in re.findall(whole, text)]

    def moved(self, old: Any, new: Any) -> set[str]:
        """The replies that `new` has in none of the places where `old` has them."""
        places = list(zip(self.quoted_in(old), self.quoted_in(new), strict=False))
        return {was for was, _ in places} - {was for was, now in places if was == now}

    def said(self, text: str) -> bool:
        return self.words.issuperset(_WORD.findall(text.casefold()))

    def words_in(self, text: str) -> Counter[str]:
        return Counter(each for each in _WORD.findall(text.casefold()) if each in self.words)

    def rearranged(self, old: Any, new: Any) -> Any:
        """`new`, with what it has of the replies in the order of `old`. None if it has other parts
        of them, or has them in that order already. Both are JSON values.
        """
        edited, gone, come = new, Counter[str](), Counter[str]()
        for pair in pairs(old, new, "host"):
            was, now = str(pair.old), str(pair.new)
            if not pair.is_of_texts or pair.path[-1:] == (pair.old,) != (pair.key,):  # or of keys
                continue
            theirs, ours = [was[a:b] for a, b in self._stretches(was)], self._stretches(now)
            if len(theirs) != len(ours):
                continue
            gone.update(piece for each in theirs for piece in _PIECE.findall(each))
            come.update(piece for a, b in ours for piece in _PIECE.findall(now[a:b]))
            text = replaced(now, ((*at, each) for at, each in zip(ours, theirs, strict=True)))
            if text != now:
                with suppress(KeyError):  # below a key that is a hole
                    edited = with_value_at(edited, pair.path, pair.old if text == was else text)
        return edited if edited is not new and gone == come else None

    def _stretches(self, text: str) -> list[Place]:
        """All that stands between two words of the code's own, if a reply has any of it."""
        times = (at for at in readings_in(text) if Clock().shows(text[slice(*at)]))
        masked = replaced(text, ((a, b, "_" * (b - a)) for a, b in times))
        own = [m.span() for m in _WORD.finditer(masked) if m[0].casefold() not in self.words]
        between = zip([0, *(b for _, b in own)], [*(a for a, _ in own), len(text)], strict=True)
        return [(start, end) for start, end in between if _WORD.search(text, start, end)]


def in_other_order(calls: list[Interaction], order: int, variant: str) -> list[Interaction]:
    """Each order but 0 shuffles the variant's calls that were made at once."""
    if not order:
        return calls
    places = [at for at, each in enumerate(calls) if each.at_once and each.slot.variant == variant]
    moved = dict(zip(places, Random(order).sample(places, len(places)), strict=True))
    return [calls[moved.get(at, at)] for at in range(len(calls))]
