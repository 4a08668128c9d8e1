"""Assertions on what a sample used, and on whether it ran to its end."""

from invary_ci.base.problem import NotJudged
from invary_ci.base.text import counted, quoted
from invary_ci.checks.assertions.assertion import Test
from invary_ci.checks.assertions.sample import Sample
from invary_ci.checks.finding import TOKEN_LIMIT, Flaw, Span

PRICES_REMEDY = "Give the provider `prices` in invary.yaml, or use `max_output_tokens`."


def max_output_tokens(most: int) -> Test:
    def test(sample: Sample) -> Flaw | None:
        if sample.output_tokens is None:
            raise _no_usage()
        if sample.output_tokens <= most:
            return None
        return Flaw(
            f"expected at most {counted(most, 'output token')}, got {sample.output_tokens:,}"
        )

    return test


def max_cost(most: float) -> Test:
    def test(sample: Sample) -> Flaw | None:
        if sample.input_tokens is None or sample.output_tokens is None:
            raise _no_usage()
        if sample.cost is None:
            raise NotJudged("the provider has no prices", PRICES_REMEDY)
        if sample.cost <= most:
            return None
        tokens = f"{sample.input_tokens:,} input and {sample.output_tokens:,} output tokens"
        return Flaw(
            f"expected a cost of at most {_amount(most)}, got {_amount(sample.cost)} for {tokens}"
        )

    return test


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
