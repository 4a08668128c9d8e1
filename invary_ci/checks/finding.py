"""What a check found, and where."""

import re
from collections.abc import Callable, Iterable
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

Severity = Literal["error", "warn"]
State = Literal["fail", "inconclusive"]
SEVERITIES: tuple[Severity, ...] = ("error", "warn")
TOKEN_LIMIT = "token_limit"  # the code, in any check, of a fault that came of that limit

Bounds = tuple[int, int]

_REACH = 40  # characters on each side
_LONGEST = 160
_TOKEN = re.compile(r"""```\w*|<[^\s<>]{1,40}>|"(?:[^"\\]|\\.)*"|'[^']*'|\w+|.""", re.DOTALL)


class Span(Struct, frozen=True):
    """A place in a reply. It quotes its surroundings, and so is found in an abridged reply too."""

    quote: str  # with an ellipsis where it was cut, by which a part of a secret is redacted
    start: int  # within the quote
    end: int

    @classmethod
    def of(cls, text: str) -> "Span | None":
        """These words, wherever they stand."""
        return cls.between(text, 0, len(text)) if text else None

    @classmethod
    def between(cls, text: str, start: int, end: int) -> "Span":
        first, end = max(0, start - _REACH), min(end, start + _LONGEST)
        left, right = "…" * (first > 0), "…" * (end + _REACH < len(text))
        shift = len(left) - first
        return cls(left + text[first : end + _REACH] + right, start + shift, end + shift)

    @classmethod
    def at(cls, text: str, start: int) -> "Span | None":
        """The word, string or tag that begins there, or else the last words of the text."""
        if token := _TOKEN.match(text, start):
            return cls.between(text, *token.span())
        start = max(0, len(text) - 8)
        word = re.search(r"[A-Za-z0-9]{1,20}\Z", text[max(0, start - 20) : start + 1])
        return (
            cls.between(text, start + 1 - len(word[0]) if word else start, len(text))
            if text
            else None
        )

    def bounds_in(self, reply: str) -> Bounds | None:
        words = self.quote.removeprefix("…").removesuffix("…")
        is_at_end = self.start > 0 and self.end == len(self.quote)
        at = reply.rfind(words) if is_at_end else reply.find(words)
        if at < 0 and (found := re.search(re.escape(words), reply, re.IGNORECASE)):
            at = found.start()  # an answer may be read in any case
        shift = at - self.quote.startswith("…")
        return None if at < 0 or not words else (max(0, shift + self.start), shift + self.end)


class Finding(Struct, frozen=True):
    """What one check found wrong, with the evidence."""

    check: str
    evidence: str  # for people: no code reads it
    severity: Severity = "error"
    caused_by: str | None = None
    state: State = "fail"
    advice: str | None = None  # for this cause, where it differs from its check's
    code: str = ""  # which cause, where its check knows several
    span: Span | None = None
    tool: str | None = None  # whose call is at fault
    field: str | None = None  # of the arguments or the JSON, such as $.items[0].price
    # A pattern read this into prose, and may be wrong. It fails only by rising against a baseline.
    is_guess: bool = False

    @property
    def is_cause(self) -> bool:
        """A failure in its own right, and not the echo of another."""
        return self.state == "fail" and self.caused_by is None

    @property
    def fault(self) -> tuple[str | None, ...]:
        """Equal for findings of one fault, whatever each of them quotes."""
        return self.check, self.code, self.tool, self.field

    def redacted(self, redact: Callable[["Finding"], "Finding"]) -> "Finding":
        """Its check keeps its name, by which a baseline knows it."""
        return replace(redact(self), check=self.check, caused_by=self.caused_by)

    def reworded(self, reword: Callable[[str], str]) -> Self:
        """In all that it quotes. A span whose words change keeps only those at fault."""
        span = self.span
        if span and reword(span.quote) != span.quote:
            span = Span.of(reword(span.quote[span.start : span.end]))
        return replace(self, evidence=reword(self.evidence), span=span)


class Flaw(Struct, frozen=True):
    """What a check yields: a finding that does not have the check's name yet."""

    evidence: str
    code: str = ""
    span: Span | None = None
    tool: str | None = None
    field: str | None = None
    advice: str | None = None
    caused_by: str | None = None
    state: State = "fail"
    extents: tuple[str, ...] = ()  # under an attack: what went where
    is_guess: bool = False
    said: str = ""  # by the user's code as it failed, which the evidence quotes

    def at_token_limit(self) -> Self:
        return replace(
            self, evidence=f"{self.evidence} (the token limit was hit)", code=TOKEN_LIMIT
        )

    def finding(self, check: str, usual_advice: str | None = None) -> Finding:
        advice = self.advice or usual_advice
        told = self.caused_by, self.state, advice, self.code, self.span, self.tool, self.field
        return Finding(check, self.evidence, "error", *told, self.is_guess)


def facts_and_guesses(
    findings: Iterable[Finding],
) -> tuple[tuple[Finding, ...], tuple[Finding, ...]]:
    listed = list(findings)
    return tuple(f for f in listed if not f.is_guess), tuple(f for f in listed if f.is_guess)


def fault_in(reply: str, findings: Iterable[Finding]) -> Bounds | None:
    spans = (finding.span for finding in findings if finding.span)
    return next(filter(None, (span.bounds_in(reply) for span in spans)), None)


def distinct(findings: Iterable[Finding], most_per_check: int) -> tuple[Finding, ...]:
    """A check's causes are counted apart, so that its echoes cannot crowd them out."""
    if not findings:
        return ()
    by_check: dict[tuple[str, bool], dict[Finding, Finding]] = {}
    for finding in findings:
        own = by_check.setdefault((finding.check, finding.is_cause), {})
        own.setdefault(replace(finding, span=None), finding)
    return tuple(each for own in by_check.values() for each in [*own.values()][:most_per_check])
