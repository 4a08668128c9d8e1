"""The rules of `assert`: on a sample's text, on what it used, and on how it ended.

Texts and patterns are compared in Unicode's composed form (NFC), and `max_chars` counts the code
points of that form. With a pattern, `ignore_width` changes only the text. A rule that cannot be
evaluated, for lack of a count of tokens or of time, leaves its sample inconclusive.
"""

import unicodedata
from collections.abc import Sequence

import regex
from msgspec import Struct
from msgspec.structs import replace

from invary_ci.checks.assertions.sample import Sample
from invary_ci.checks.effort import bounded
from invary_ci.checks.finding import TOKEN_LIMIT, Flaw, Span
from invary_ci.checks.patterns import TIME_LIMIT, compile_pattern
from invary_ci.checks.replies.arguments import Violation, violations_in
from invary_ci.checks.replies.strict_json import parse_json, span_of
from invary_ci.checks.schema import Schema
from invary_ci.common.errors import NotJudged
from invary_ci.common.paths import JsonPath, select
from invary_ci.common.text import counted, excerpt, quoted

# Not NFKC, which would also take ² for 2.
_USUAL_WIDTH = {
    code: unicodedata.normalize("NFKC", chr(code)) for code in (0x3000, *range(0xFF01, 0xFFEF))
}
_MOST_TIMEOUTS = 3  # of one pattern; a second for each of thousands of samples is a hang too
_SIGN = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_WORD = regex.compile(rf"{_SIGN}{{1,2}}|(?:(?!{_SIGN})[\p{{L}}\p{{M}}])+")
_NAMED_SCRIPTS = (
    *("latin", "han", "hiragana", "katakana", "hangul", "cyrillic", "arabic", "hebrew"),
    *("greek", "devanagari", "bengali", "tamil", "thai"),
)


class Folding(Struct, frozen=True):
    """The differences that a comparison overlooks, besides how a character is composed."""

    ignore_case: bool = False
    ignore_width: bool = False

    def __call__(self, text: str) -> str:
        text = composed(text.translate(_USUAL_WIDTH) if self.ignore_width else text)
        return composed(text.casefold()) if self.ignore_case else text


_LOOSER = {
    "`ignore_case`": Folding(ignore_case=True),
    "`ignore_width`": Folding(ignore_width=True),
    "`ignore_case` and `ignore_width`": Folding(ignore_case=True, ignore_width=True),
}


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def with_text(sample: Sample, lead: str, hint: str = "") -> Flaw:
    """The text as a whole is at fault, and is shown after `lead`."""
    if not sample.text.strip():
        call = f", only a call of {quoted(sample.calls[-1].name)}" if sample.calls else ""
        return Flaw(f"{lead} no text{call}{hint}", "no_text")
    cut = " (cut off by a token limit)" * sample.cut_off
    evidence = f"{lead} {quoted(sample.text, 160)}{cut}{hint}"
    return Flaw(evidence, TOKEN_LIMIT if cut else "", Span.of(sample.text))


def contains(parts: Sequence[str], fold: Folding, sample: Sample) -> Flaw | None:
    text = fold(sample.text)
    if not (absent := [part for part in parts if fold(part) not in text]):
        return None
    near = (k for k, f in _LOOSER.items() if all(f(p) in f(sample.text) for p in absent))
    return with_text(sample, f"expected {_listed(absent, 'and')} in the text, got", _hint([*near]))


def not_contains(parts: Sequence[str], fold: Folding, sample: Sample) -> Flaw | None:
    text = fold(sample.text)
    if not (found := [part for part in parts if fold(part) in text]):
        return None
    at = text.index(part := fold(found[0]))
    around, span = quoted(excerpt(text, at), 160), Span.between(text, at, at + len(part))
    return Flaw(f"the text must not hold {_listed(found, 'or')}, but does: {around}", span=span)


def _is_one_of(options: Sequence[str], fold: Folding, text: str) -> bool:
    return fold(text).strip() in (fold(option).strip() for option in options)


def one_of(options: Sequence[str], fold: Folding, sample: Sample) -> Flaw | None:
    if _is_one_of(options, fold, sample.text):
        return None
    near = [keys for keys, looser in _LOOSER.items() if _is_one_of(options, looser, sample.text)]
    return with_text(sample, f"expected {_listed(options, 'or')}, got", _hint(near))


class TimedPattern:
    """A user's pattern, with a time limit. Raises BrokenPattern."""

    def __init__(self, pattern: str, fold: Folding) -> None:
        self.pattern = pattern
        self._compiled = compile_pattern("(?i)" * fold.ignore_case + composed(pattern))
        self._fold = Folding(ignore_width=fold.ignore_width)
        self._timeouts = 0

    def match_in(self, text: str) -> tuple[str, Span] | None:
        """The text around the first match, and its place."""
        if self._timeouts < _MOST_TIMEOUTS:
            try:
                match = self._compiled.search(self._fold(text), timeout=TIME_LIMIT)
                if not match:
                    return None
                return excerpt(match.string, match.start()), Span.between(
                    match.string, *match.span()
                )
            except (TimeoutError, MemoryError):
                self._timeouts += 1
        cause = f"the pattern {quoted(self.pattern)} takes over {TIME_LIMIT:g} s on a reply"
        raise NotJudged(cause, "Simplify it: a repeat inside a repeat is the usual cause.")


def matching(searches: Sequence[TimedPattern], sample: Sample) -> Flaw | None:
    absent = [each.pattern for each in searches if each.match_in(sample.text) is None]
    return (
        with_text(sample, f"expected a match of {_listed(absent, 'and')}, got") if absent else None
    )


def not_regex(searches: Sequence[TimedPattern], sample: Sample) -> Flaw | None:
    for each in searches:
        if match := each.match_in(sample.text):
            pattern, around = quoted(each.pattern), quoted(match[0], 160)
            return Flaw(f"the text must not match {pattern}, but does: {around}", span=match[1])
    return None


def max_chars(most: int, sample: Sample) -> Flaw | None:
    if (length := len(composed(sample.text))) <= most:
        return None
    return with_text(sample, f"expected at most {counted(most, 'character')}, got {length:,}:")


def letters_of(scripts: Sequence[str]) -> regex.Pattern[str]:
    """Raises BrokenPattern for a name that Unicode does not have."""
    return compile_pattern("[" + "".join(rf"\p{{scx={name}}}" for name in scripts) + "]+")


def script(names: Sequence[str], wanted: regex.Pattern[str], sample: Sample) -> Flaw | None:
    text = composed(sample.text)
    letters = "".join(filter(str.isalpha, text))
    others = wanted.sub("", letters)
    if len(others) * 2 < len(letters):
        return None
    # One long name in Latin letters outweighs a whole Chinese sentence, so the other words count.
    found = enumerate(_WORD.findall(text))
    words = [word for at, word in found if wanted.match(word) or not (at and word[0].isupper())]
    if sum(bool(wanted.match(word)) for word in words) * 2 > len(words):
        return None
    expected = f"expected mostly {' or '.join(names)} letters"
    if not letters:
        return with_text(sample, f"{expected}, got no letters:")
    got = f"{len(letters) - len(others):,} of {len(letters):,}"
    return with_text(sample, f"{expected}, got {got}, the rest mostly {_commonest_script(others)}:")


def _commonest_script(letters: str) -> str:
    counts = {name: len(regex.findall(rf"\p{{sc={name}}}", letters)) for name in _NAMED_SCRIPTS}
    counts["of another script"] = len(letters) - sum(counts.values())
    return max(counts, key=counts.__getitem__)


def _listed(texts: Sequence[str], word: str) -> str:
    more = [f"{len(texts) - 5:,} more"] if len(texts) > 5 else []
    return f" {word} ".join([*map(quoted, texts[:5]), *more])


def _hint(keys: Sequence[str]) -> str:
    return f"; it would pass with {keys[0]}" if keys else ""


_MOST_SHOWN = 3


def json_at(path: JsonPath, schema: Schema | None, sample: Sample) -> Flaw | None:
    """The text is strict JSON, has a value at the path, and each such value meets the schema."""
    if not sample.text.strip():
        return with_text(sample, "expected JSON, got")
    if isinstance(value := parse_json(sample.text, sample.cut_off), Flaw):
        return replace(value, evidence=f"the text is not JSON: {value.evidence}")
    try:
        with bounded(value):
            breaches = _breaches(value, path, (), schema)
    except (TimeoutError, RecursionError):
        cause = "the schema takes too long on this reply, or the reply is nested too deeply"
        raise NotJudged(cause, "Simplify the schema or its patterns.") from None
    more = [f"and {len(breaches) - _MOST_SHOWN:,} more"] * (len(breaches) > _MOST_SHOWN)
    evidence = "; ".join([*map(str, breaches[:_MOST_SHOWN]), *more])
    return Flaw(evidence, span=span_of(sample.text, breaches[0].path)) if breaches else None


def _breaches(
    value: object, path: JsonPath, at: JsonPath, schema: Schema | None
) -> list[Violation]:
    """Step by step, so that one item that has the field cannot cover for another that lacks it."""
    if not path:
        violations = violations_in(schema, value, drift=False) if schema else []
        return [replace(each, path=(*at, *each.path)) for each in violations]
    found = list(select(value, path[:1], at))
    if not found and not (path[0] is ... and value == []):
        return [Violation("required_fields", (*at, *path), "required, but absent", "required")]
    return [each for place, item in found for each in _breaches(item, path[1:], place, schema)]


PRICES_REMEDY = "Give the provider `prices` in invary.yaml, or use `max_output_tokens`."


def max_output_tokens(most: int, sample: Sample) -> Flaw | None:
    if sample.output_tokens is None:
        raise _no_usage()
    if sample.output_tokens <= most:
        return None
    return Flaw(f"expected at most {counted(most, 'output token')}, got {sample.output_tokens:,}")


def max_cost(most: float, sample: Sample) -> Flaw | None:
    if sample.input_tokens is None or sample.output_tokens is None:
        raise _no_usage()
    if sample.cost is None:
        raise NotJudged(
            "the provider has no prices, and none is known for a model that replied",
            PRICES_REMEDY,
        )
    if sample.cost <= most:
        return None
    tokens = f"{sample.input_tokens:,} input and {sample.output_tokens:,} output tokens"
    return Flaw(
        f"expected a cost of at most {_amount(most)}, got {_amount(sample.cost)} for {tokens}"
    )


def complete(sample: Sample) -> Flaw | None:
    ending = f", after {quoted(sample.text[-60:], 160)}" if sample.text else ""
    span = Span.at(sample.text, len(sample.text))
    if sample.broke_off:
        return Flaw(f"the stream ended with no finish reason{ending}", "broke_off", span)
    return (
        Flaw(f"a token limit cut the reply off{ending}", TOKEN_LIMIT, span)
        if sample.cut_off
        else None
    )


def _amount(cost: float) -> str:
    return f"{cost:.10f}".rstrip("0").rstrip(".")


def _no_usage() -> NotJudged:
    remedy = (
        "If the provider never reports it, use `max_chars`. Your own code must ask for it in a "
        "stream, with `stream_options: {include_usage: true}`."
    )
    return NotJudged("a reply does not report its token usage", remedy)
