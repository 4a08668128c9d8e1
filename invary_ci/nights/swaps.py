"""Whether tonight's probes were answered by the same model as those of the nights before.

Each signal is held to the endpoint's own jitter: how far an earlier round lies from the other
nights' rounds.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean, median

from invary_ci.common.stats import chance_of_at_least
from invary_ci.nights.format import ProbeReading, Round, Watched
from invary_ci.results.details import Swap

LEARNING_NIGHTS = 3
ROUNDS_FOR_A_SWAP = 3  # that must all differ, in one signal
_MOST_NIGHTS = 30
# The latest nights are left out, or a swap that one night missed would be jitter by the next.
_UNSETTLED_NIGHTS = 2
_JITTERS, _LEAST_SHIFT, _NO_TOKEN_IN_COMMON = 3, 0.02, 5.0  # a factor, and two log-probabilities
_UNLIKELY = 0.001
_MOSTLY_NEW = 0.5  # answers that are new as often as this follow no pattern

_Measure = Callable[[Round, Sequence[Round]], float]


class ReferenceRounds:
    """The rounds of one endpoint's present model."""

    def __init__(self, watched: Mapping[str, Watched], probes: str) -> None:
        nights: list[Watched] = []
        for night in watched.values():
            nights = [] if night.swap else nights
            nights += [night] if night.probes == probes and night.rounds else []
        self.nights = len(nights)
        settled = nights[: max(LEARNING_NIGHTS, len(nights) - _UNSETTLED_NIGHTS)]
        self._by_night = [night.rounds for night in settled[-_MOST_NIGHTS:]]
        self._rounds = [each for rounds in self._by_night for each in rounds]

    @property
    def is_learning(self) -> bool:
        return self.nights < LEARNING_NIGHTS

    def needs_more(self, rounds: Sequence[Round]) -> bool:
        if self.is_learning:
            return len(rounds) < 2
        return not rounds or (len(rounds) < ROUNDS_FOR_A_SWAP and bool(self._in_all(rounds)))

    def swap(self, provider: str, rounds: Sequence[Round]) -> Swap | None:
        if self.is_learning or len(rounds) < ROUNDS_FOR_A_SWAP:
            return None
        found = self._in_all(rounds)
        return Swap(provider, next(iter(found)), "; ".join(found.values())) if found else None

    def signals(self, now: Round) -> list[str]:
        """Those that this round and the earlier ones both give."""
        given = ["prompt_tokens"] if any(_token_pairs(now, self._rounds)) else []
        if _has_logprobs(now) and sum(any(map(_has_logprobs, r)) for r in self._by_night) > 1:
            return [*given, "logprobs"]
        has_answers = any(_answer_pairs(now, self._rounds))
        return given + ["answers"] * (has_answers and self._usual_news() < _MOSTLY_NEW)

    def _in_all(self, rounds: Sequence[Round]) -> dict[str, str]:
        first, *others = (dict(self._differences(each)) for each in rounds)
        return {name: words for name, words in first.items() if all(name in o for o in others)}

    def _differences(self, now: Round) -> Iterator[tuple[str, str]]:
        tests = {"prompt_tokens": self._tokens, "logprobs": self._shift, "answers": self._answers}
        return ((name, words) for name in self.signals(now) if (words := tests[name](now)))

    def _tokens(self, now: Round) -> str | None:
        """A count that has always varied, as with a date in the template, shows nothing."""
        pairs = list(_token_pairs(now, self._rounds))
        moved = [(count, seen) for count, seen in pairs if count not in seen]
        if not moved:
            return None
        count, seen = moved[0]
        was = " or ".join(map(str, sorted(seen)))
        return (
            f"{len(moved)} of {len(pairs)} fixed requests have another count of prompt tokens, "
            f"such as {count} where it was {was}"
        )

    def _shift(self, now: Round) -> str | None:
        apart = sorted(self._each_against_the_rest(_shift, _has_logprobs))
        jitter = apart[(len(apart) - 1) - len(apart) // 10]  # one odd round must not blind it
        if (shift := _shift(now, self._rounds)) <= max(_JITTERS * jitter, _LEAST_SHIFT):
            return None
        return (
            f"the first token's log-probabilities moved by {shift:.2f}, and vary by {jitter:.2f} "
            "from night to night"
        )

    def _answers(self, now: Round) -> str | None:
        news = [answer not in seen for answer, seen in _answer_pairs(now, self._rounds)]
        asked, new, usual = len(news), sum(news), self._usual_news()
        if chance_of_at_least(new, asked, usual) > _UNLIKELY:
            return None
        return (
            f"{new} of {asked} open questions have an answer that they never had, where "
            f"{usual * asked:.1f} would be usual"
        )

    def _usual_news(self) -> float:
        """The share of answers that are new, and never quite 0."""
        new = sum(self._each_against_the_rest(_new_answers))
        asked = sum(bool(reading.answer) for each in self._rounds for reading in each)
        return (new + 1) / (asked + 2)

    def _each_against_the_rest(
        self, measure: _Measure, counts: Callable[[Round], bool] = bool
    ) -> Iterator[float]:
        for at, own in enumerate(self._by_night):
            rest = [each for n, rounds in enumerate(self._by_night) if n != at for each in rounds]
            yield from (measure(each, rest) for each in own if counts(each))


def _by_probe(
    now: Round, earlier: Sequence[Round]
) -> Iterator[tuple[ProbeReading, list[ProbeReading]]]:
    for at, reading in enumerate(now):
        yield reading, [each[at] for each in earlier if at < len(each)]


def _token_pairs(now: Round, earlier: Sequence[Round]) -> Iterator[tuple[int, set[int]]]:
    for reading, others in _by_probe(now, earlier):
        seen = {other.prompt_tokens for other in others} - {0}
        if reading.prompt_tokens and 1 <= len(seen) <= 2:  # two servers may share one name
            yield reading.prompt_tokens, seen


def _answer_pairs(now: Round, earlier: Sequence[Round]) -> Iterator[tuple[str, set[str]]]:
    for reading, others in _by_probe(now, earlier):
        if reading.answer and (seen := {other.answer for other in others} - {""}):
            yield reading.answer, seen


def _new_answers(now: Round, earlier: Sequence[Round]) -> float:
    return sum(answer not in seen for answer, seen in _answer_pairs(now, earlier))


def _has_logprobs(readings: Round) -> bool:
    return sum(bool(reading.logprobs) for reading in readings) * 2 > len(readings)


def _shift(now: Round, earlier: Sequence[Round]) -> float:
    """For the median probe, how far it lies from the nearest of its earlier readings."""
    nearest = [
        min(distances)
        for reading, others in _by_probe(now, earlier)
        if reading.logprobs
        and (distances := [_distance(reading, other) for other in others if other.logprobs])
    ]
    return median(nearest) if nearest else 0.0


def _distance(one: ProbeReading, other: ProbeReading) -> float:
    common = one.logprobs.keys() & other.logprobs.keys()
    gaps = [abs(one.logprobs[token] - other.logprobs[token]) for token in common]
    return fmean(gaps) if gaps else _NO_TOKEN_IN_COMMON
