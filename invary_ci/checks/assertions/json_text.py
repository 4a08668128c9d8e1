"""Assertions on a text that must be JSON."""

from msgspec.structs import replace

from invary_ci.base.paths import JsonPath, select, show_path
from invary_ci.base.problem import NotJudged
from invary_ci.checks.assertions.assertion import Test
from invary_ci.checks.assertions.sample import Sample
from invary_ci.checks.assertions.text import shown
from invary_ci.checks.effort import bounded
from invary_ci.checks.replies.arguments import violations_in
from invary_ci.checks.replies.strict_json import InvalidJson, parse_strictly
from invary_ci.checks.schema import Schema

_MOST_SHOWN = 3


def json_at(path: JsonPath, schema: Schema | None) -> Test:
    """The text is strict JSON, has a value at the path, and each such value meets the schema."""

    def test(sample: Sample) -> str | None:
        if not sample.text.strip():
            return f"expected JSON, got {shown(sample)}"
        try:
            value = parse_strictly(sample.text, sample.cut_off)
        except InvalidJson as error:
            return f"the text is not JSON: {error}"
        try:
            with bounded(value):
                breaches = _breaches(value, path, (), schema)
        except (TimeoutError, RecursionError):
            cause = "the schema takes too long on this reply, or the reply is nested too deeply"
            raise NotJudged(cause, "Simplify the schema or its patterns.") from None
        more = [f"and {len(breaches) - _MOST_SHOWN:,} more"] * (len(breaches) > _MOST_SHOWN)
        return "; ".join([*breaches[:_MOST_SHOWN], *more]) or None

    return test


def _breaches(value: object, path: JsonPath, at: JsonPath, schema: Schema | None) -> list[str]:
    """Step by step, so that one item that has the field cannot cover for another that lacks it."""
    if not path:
        violations = violations_in(schema, value, drift=False) if schema else []
        return [str(replace(each, path=(*at, *each.path))) for each in violations]
    found = list(select(value, path[:1], at))
    if not found and not (path[0] is ... and value == []):
        return [f"{show_path((*at, *path))}: required, but absent"]
    return [each for place, item in found for each in _breaches(item, path[1:], place, schema)]
