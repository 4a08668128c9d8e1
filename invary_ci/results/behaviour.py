"""Traits: what a result's samples did that no check asks about, and how that has shifted.

A key names a trait and then a part of it, as in `format fence` or `calls track $.parcel`.
"""

from collections.abc import Collection
from math import log1p
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from invary_ci.common.paths import JsonPath, parse_path, show_path
from invary_ci.common.records import Count, Record, digest
from invary_ci.results.contrast import Contrast

# A cause stands before its effects.
Trait = Literal[
    "requests", "refusal", "script", "calls", "answer", "format", "length", "tokens",
    "cost", "cache", "latency",
]  # fmt: skip
TRAITS: tuple[Trait, ...] = get_args(Trait)
ONLY_TOLD = frozenset({"cost", "cache", "latency"})  # unless `hold` lists them
HELD_BY_DEFAULT = frozenset(TRAITS) - ONLY_TOLD
# A check's guess about prose is compared like a trait, whatever `hold` says. Its part is the check.
GUESS = "guess"
# So is what fails in code that was accepted as failing. With no part, it is how many tests fail.
FAILURE = "failure"
ERROR = "error"  # and so is one of a service that no reply shows. Its part is the type.
SAYING = "failure saying"  # before an error's message, which other replies may rightly change
AT = "failure at "  # before the statement at which a test fails
PAST = "failure past "  # before the marks of the test's statements above that
LOCAL = "…"  # in such a message, for a word that depends on the machine or the run
ALWAYS_HELD = frozenset({GUESS, FAILURE, ERROR})
MARKED = ("refusal", "script", "format", GUESS)  # what a reply either has or lacks
OF_THE_TEXT = ("answer", "refusal", "script", "format", "length")
LANGUAGE = "script in"  # before its name
ALIKE = "answer alike"  # all the cases of a suite get one reply
FREED = "not "  # in `hold`, before the key of a part that may vary
COST_UNIT = 1e-6  # in which it is stored, so that it has a logarithm like the other sizes

# A whole number is read back as one, or to accept one result would rewrite the lines of all.
_Amount = Annotated[int, Meta(ge=0, le=10**15)] | Annotated[float, Meta(ge=0, le=1e15)]
_Times = Annotated[str, Meta(pattern=r"^[1-9][0-9]{0,8}\Z")]


def trait_of(key: str) -> str:
    return key.partition(" ")[0]


def family_of(key: str) -> str:
    """Its trait, except that a language rivals only other languages, and no script."""
    return LANGUAGE if key.startswith(LANGUAGE) else trait_of(key)


def say_the_same(key: str, other: str) -> bool:
    """Whether both are one error's message. Either may have a local value for a plain word."""
    ours, theirs = key.split(), other.split()
    if not (key.startswith(SAYING) and other.startswith(SAYING) and len(ours) == len(theirs)):
        return False
    return all(a == b or LOCAL in (a, b) for a, b in zip(ours, theirs, strict=True))


def mark_of(statement: str) -> str:
    return digest(statement)[:6]


def answer_key(path: JsonPath) -> str:
    return f"answer {_place(path)}"


def _place(path: JsonPath) -> str:
    """The items of a list share one."""
    return show_path([step if isinstance(step, str) else ... for step in path])


def freed_key(entry: str) -> str | None:
    """Of an entry in `hold`, such as `not calls refund $.reason`. None if it is no such entry."""
    name, dollar, path = entry.removeprefix(FREED).partition("$")
    try:
        place = [_place(parse_path(dollar + path))] if dollar else []
    except ValueError:
        return None
    match name.split() if entry.startswith(FREED) else []:
        case ["calls", *tool] if len(tool) == 1 or "".join(tool[1:2]).startswith("/"):  # a route
            return " ".join(["calls", *tool, *place])
        case ["answer"]:
            return " ".join(["answer", *place])
        case [trait] if trait in TRAITS and not place:
            return trait
    return None


def held_by(entries: Collection[str]) -> frozenset[str]:
    """The traits of a `hold` and what it frees. One that only frees keeps the default's rest."""
    freed = {key for key in map(freed_key, entries) if key}
    traits = {each for each in entries if each in TRAITS} or (HELD_BY_DEFAULT if freed else set())
    return frozenset(traits - freed) | {FREED + key for key in freed if key not in TRAITS}


class Held(Struct, frozen=True):
    """What a case holds its model to."""

    traits: frozenset[str] = HELD_BY_DEFAULT
    left: tuple[str, ...] = ()  # the keys that a rule judges, each with all that is below it

    def covers(self, key: str) -> bool:
        return trait_of(key) in self.traits and not any(
            key.startswith(each) and key[len(each) : len(each) + 1] in " .[" for each in self.left
        )


class Size(Struct, frozen=True, array_like=True):
    typical: _Amount  # the geometric mean
    spread: _Amount  # the standard deviation of the logarithms
    samples: Count


class Prose(Struct, frozen=True, array_like=True):
    digest: str
    samples: Count


class Moments(Struct, frozen=True):
    mean: float
    variance: float
    samples: int


class Traits(Record, frozen=True, kw_only=True):
    """Of several samples, as a baseline stores them."""

    samples: Count
    only: tuple[str, ...] = ()  # the traits that were read, where not all were
    failed: tuple[str, ...] = ()  # by each of them. Any other failure is its check's business
    counts: dict[str, dict[_Times, Count]] = {}  # the samples that had it so many times
    values: dict[str, str] = {}  # that never varied, or else their types
    varied: dict[str, dict[str, Count]] = {}  # the samples that had each of the commonest values
    sizes: dict[str, Size] = {}
    prose: Prose | None = None  # the model's commonest reply, where that is no short answer
    replies: str = ""  # where the user's code runs, a digest of what its providers replied
    said: str = ""  # where that code writes to a host, digests of what its model always said

    def has_read(self, trait: str) -> bool:
        return not self.only or trait in self.only

    def family(self, key: str) -> list[str]:
        return [each for each in self.counts if family_of(each) == family_of(key)]

    def holds_failure(self, key: str) -> bool:
        """Whether more of it is worse. A test may be edited, and may get further than it did."""
        if not key.startswith(AT):
            return not key.startswith(PAST) and bool(self.family(key))
        passed = [each.split() for each in self.counts if each.startswith(PAST)]
        return bool(passed) and all(mark_of(key.removeprefix(AT)) in each for each in passed)

    def is_like(self, other: "Traits") -> bool:
        """Whether both are of the same traits, and of samples that ended in the same way."""
        return (self.only, self.failed) == (other.only, other.failed)

    def held_part(self, held: Held) -> "Traits":
        """What the tests across a suite need."""
        return replace(
            self,
            counts={
                k: n for k, n in self.counts.items() if held.covers(k) or trait_of(k) in MARKED
            },
            values={key: value for key, value in self.values.items() if held.covers(key)},
            varied={key: values for key, values in self.varied.items() if held.covers(key)},
            prose=self.prose if held.covers(ALIKE) else None,
            replies="",
            said="",
        )

    def times(self, key: str) -> list[int]:
        """In each sample, in rising order."""
        own = [int(n) for n, samples in self.counts.get(key, {}).items() for _ in range(samples)]
        return [0] * (self.samples - len(own)) + sorted(own)

    def moments(self, key: str) -> Moments | None:
        """Of a size's logarithm, or of whether a sample has what is counted."""
        if size := self.sizes.get(key):
            return Moments(log1p(size.typical), size.spread**2, size.samples)
        trait, among = trait_of(key), self.samples
        if trait == "script":  # a text with few letters has none
            among = sum(map(self._having, self.family(key)))
        if not (among and trait in MARKED):
            return None
        share = self._having(key) / among
        return Moments(share, share * (1 - share), among)

    def _having(self, key: str) -> int:
        return sum(self.counts.get(key, {}).values())


NO_TRAITS = Traits(samples=0, only=(GUESS,))


class Shift(Record, frozen=True, kw_only=True):
    """A trait that is no longer what it was: a value, a typical size, or how many."""

    key: str
    before: str | int | float
    now: str | int | float
    fails: bool
    # Of a habit: the samples that show it of how many, and likewise of the baseline's.
    samples: tuple[Count, Count] | None = None
    samples_before: tuple[Count, Count] | None = None
    cases: tuple[Count, Count] | None = None  # across a suite: those that moved, of how many
    accepted: bool = False  # by the change under review
    # The day or night that first showed it. Later runs hear of it, also while it is only suspected.
    since: str = ""

    @property
    def trait(self) -> str:
        return trait_of(self.key)

    @property
    def part(self) -> str:
        return self.key.partition(" ")[2]

    @property
    def is_regression(self) -> bool:
        return self.fails and self.trait == "requests"


class Compared(Record, frozen=True, kw_only=True):
    """A result's part in the tests across its suite, which a shard hands on to `merge`."""

    before: Traits
    now: Traits
    held: tuple[str, ...]
    example: Contrast | None = None
    share: Annotated[float, Meta(ge=0, le=1)] = 0.0  # of `false_alarm_rate`, for its whole suite
    day: str = ""  # of its replies, or their night
    standing: tuple[Shift, ...] = ()  # across its suite, as an earlier run left them

    @classmethod
    def of(cls, before: Traits, now: Traits, held: Held, share: float) -> "Compared":
        traits = tuple(filter(held.covers, (*TRAITS, GUESS)))
        return cls(before=before.held_part(held), now=now.held_part(held), held=traits, share=share)

    def move(self, key: str) -> float | None:
        before, now = self.before.moments(key), self.now.moments(key)
        return now.mean - before.mean if before and now else None


def in_order_of_cause(key: str) -> tuple[int, str]:
    trait = trait_of(key)
    return TRAITS.index(trait) if trait in TRAITS else len(TRAITS), key
