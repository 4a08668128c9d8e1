"""`structured_output`: the text against the format that the request asked for."""

from collections.abc import Iterator
from typing import Any

from invary_ci.base.text import clip, excerpt, quoted
from invary_ci.checks.finding import Finding
from invary_ci.checks.replies.arguments import violations_in
from invary_ci.checks.replies.markup import THINK_ADVICE
from invary_ci.checks.replies.strict_json import INVISIBLE_KINDS, THINK_BLOCK, NotJson, parse_json
from invary_ci.checks.schema import BrokenSchema, Schema, compile_schema
from invary_ci.wire.reply import Choice
from invary_ci.wire.request import Request
from invary_ci.wire.values import json_type

_MOST_VIOLATIONS = 20
_REFUSAL_ADVICE = (
    "The model declined, and a refusal follows no schema. Reword the case, and handle `refusal` "
    "in your code before you parse."
)
_CUT_ADVICE = "The JSON did not fit. Raise the token limit, or ask for less."
_INVISIBLE_ADVICE = (
    "A JSON parser rejects this invisible character. Strip it in your code, and tell the provider."
)
_GUIDED_ADVICE = "The server does not enforce `guided_json`. Give the schema in `response_format`."
_STRICT_ADVICE = (
    "The request demands the schema strictly, and the server does not enforce it. Tell the "
    "provider, spell the schema out in the prompt, and validate the reply in your code."
)
_SCHEMA_ADVICE = (
    "The server takes the schema and does not enforce it. Set `strict: true` if it has that, "
    "spell the schema out in the prompt, and validate the reply in your code."
)


def unstructured(choice: Choice, request: Request, fallback: Schema | None) -> Iterator[Finding]:
    """`fallback` holds where the request asks for JSON and gives no schema."""
    if choice.refused:
        evidence = f"a refusal came in place of the JSON: {quoted(choice.text, 160)}"
        yield Finding("structured_output", evidence, advice=_REFUSAL_ADVICE)
        return
    text = choice.text if choice.last_text is None else choice.last_text
    value = parse_json(text, choice.cut_off)
    if isinstance(value, NotJson) and request.prefill:
        value = parse_json(request.prefill + text, choice.cut_off)
    if isinstance(value, NotJson):
        is_cut = choice.cut_off and value.evidence.startswith("cut off")
        evidence = value.evidence
        if evidence.startswith("expecting value (character 1)"):
            evidence = f"it begins with prose: {excerpt(text, 0, 100)}"
        advice = _GUIDED_ADVICE if request.is_guided else None
        if evidence.startswith(THINK_BLOCK):
            advice = THINK_ADVICE
        if evidence.startswith(INVISIBLE_KINDS):
            advice = _INVISIBLE_ADVICE
        evidence = f"the text is not strict JSON: {evidence}"
        yield Finding("structured_output", evidence, advice=_CUT_ADVICE if is_cut else advice)
    elif request.output_schema is None and not isinstance(value, dict):
        evidence = f"expected object, got {json_type(value)}: {clip(text, 80)}"
        yield Finding("structured_output", evidence)
    else:
        yield from _against_schema(value, request, fallback)


def _against_schema(value: Any, request: Request, schema: Schema | None) -> Iterator[Finding]:
    try:
        if request.output_schema is not None:
            schema = compile_schema(request.output_schema, typos=False)
        violations = violations_in(schema, value, drift=False) if schema else []
        if schema and not violations and schema.errors(value):  # `unevaluatedProperties`
            violations = violations_in(schema, value)
    except BrokenSchema as error:
        evidence = f"the request's schema is broken: {error.cause}"
        yield Finding("structured_output", evidence, state="inconclusive", advice=error.remedy)
    except (TimeoutError, RecursionError):
        evidence = "the schema or a pattern took too long, or the value is nested too deeply"
        yield Finding("structured_output", evidence, state="inconclusive")
    else:
        advice = _STRICT_ADVICE if request.is_strict else _SCHEMA_ADVICE
        for violation in violations[:_MOST_VIOLATIONS]:
            yield Finding("structured_output", str(violation), advice=advice)
