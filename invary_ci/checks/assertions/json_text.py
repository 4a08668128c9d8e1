"""Assertions on a text that must be JSON."""

from msgspec.structs import replace

from invary_ci.base.paths import JsonPath, select
from invary_ci.base.problem import NotJudged
from invary_ci.checks.assertions.assertion import Test
from invary_ci.checks.assertions.sample import Sample
from invary_ci.checks.assertions.text import with_text
from invary_ci.checks.effort import bounded
from invary_ci.checks.finding import Flaw
from invary_ci.checks.replies.arguments import Violation, violations_in
from invary_ci.checks.replies.strict_json import parse_json, span_of
from invary_ci.checks.schema import Schema

_MOST_SHOWN = 3


def json_at(path: JsonPath, schema: Schema | None) -> Test:
    """The text is strict JSON, has a value at the path, and each such value meets the schema."""

    def test(sample: Sample) -> Flaw | None:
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

    return test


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
