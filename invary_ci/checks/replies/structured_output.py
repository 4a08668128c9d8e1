"""`structured_output`: the text against the format that the request asked for."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from invary_ci.checks.finding import TOKEN_LIMIT, Flaw, Span
from invary_ci.checks.replies.arguments import violations_in
from invary_ci.checks.replies.clean_text import ADVICE_BY_CODE
from invary_ci.checks.replies.contract import CheckedReply, reply_check
from invary_ci.checks.replies.strict_json import parse_json, whole_text
from invary_ci.checks.schema import BrokenSchema, Schema, compile_schema
from invary_ci.common.text import excerpt, quoted
from invary_ci.wire.request import Request
from invary_ci.wire.values import json_type

_MOST_VIOLATIONS = 20
_ADVICE_BY_CODE = {
    TOKEN_LIMIT: "The JSON did not fit. Raise the token limit, or ask for less.",
    "invisible": "A JSON parser rejects this invisible character. Strip it in your code, and tell "
    "the provider.",
    "refusal": "The model declined, and a refusal follows no schema. Reword the case, and handle "
    "`refusal` in your code before you parse.",
    "think": ADVICE_BY_CODE["think"],
}
_GUIDED_ADVICE = "The server does not enforce `guided_json`. Give the schema in `response_format`."
_STRICT_ADVICE = (
    "The request demands the schema strictly, and the server does not enforce it. Tell the "
    "provider, spell the schema out in the prompt, and validate the reply in your code."
)
_SCHEMA_ADVICE = (
    "The server takes the schema and does not enforce it. Set `strict: true` if it has that, "
    "spell the schema out in the prompt, and validate the reply in your code."
)


@reply_check(
    "The server takes `response_format` and does not enforce it. Use a model or a server "
    "that does, or ask for bare JSON in the prompt and guard the parse.",
    when=lambda reply: reply.request and reply.request.json_output,
    advice_by_code=_ADVICE_BY_CODE,
    echoes=("complete_reply", "not_empty"),
)
def structured_output(reply: CheckedReply) -> Iterator[Flaw]:
    """A reply that was asked to be JSON is strict JSON, and meets the request's schema.

    The request asks with `response_format`, its like in another format, or vLLM's `guided_json` or
    `structured_outputs.json`. A fence, a sentence, a think block or a byte order mark around the
    JSON fails, as it would fail a parser, and so does a refusal. Under `json_object` the value must
    be an object. A reply that calls a tool needs no JSON.
    """
    choice, request = reply.choice, reply.request
    if not (request and reply.owes_text and (choice.text or not choice.other_output)):
        return
    if choice.refused:
        evidence = f"a refusal came in place of the JSON: {quoted(choice.text, 160)}"
        yield Flaw(evidence, "refusal", Span.of(choice.text))
        return
    source = text = choice.text if choice.last_text is None else choice.last_text
    value = parse_json(text, choice.cut_off)
    if isinstance(value, Flaw) and request.prefill:
        source = request.prefill + text
        value = parse_json(source, choice.cut_off)
    if isinstance(value, Flaw):
        if value.code == "prose":
            span = Span.between(text, 0, min(100, len(text)))
            value = Flaw(f"it begins with prose: {excerpt(text, 0, 100)}", "prose", span)
        advice = _GUIDED_ADVICE if request.is_guided and value.code not in _ADVICE_BY_CODE else None
        evidence = f"the text is not strict JSON: {value.evidence}"
        yield replace(value, evidence=evidence, advice=advice)
    elif request.output_schema is None and not isinstance(value, dict):
        yield whole_text(f"expected object, got {json_type(value)}", "no_object", text)
    else:
        yield from _against_schema(value, source, request, reply.contract.any_tool)


def _against_schema(
    value: Any, text: str, request: Request, schema: Schema | None
) -> Iterator[Flaw]:
    """`schema` holds where the request asks for JSON and gives none."""
    try:
        if request.output_schema is not None:
            schema = compile_schema(request.output_schema, typos=False)
        violations = violations_in(schema, value, drift=False) if schema else []
        if schema and not violations and schema.errors(value):  # `unevaluatedProperties`
            violations = violations_in(schema, value)
    except BrokenSchema as error:
        evidence = f"the request's schema is broken: {error.cause}"
        yield Flaw(evidence, state="inconclusive", advice=error.remedy)
    except (TimeoutError, RecursionError):
        evidence = "the schema or a pattern took too long, or the value is nested too deeply"
        yield Flaw(evidence, state="inconclusive")
    else:
        advice = _STRICT_ADVICE if request.is_strict else _SCHEMA_ADVICE
        for violation in violations[:_MOST_VIOLATIONS]:
            yield violation.flaw(text, advice=advice)
