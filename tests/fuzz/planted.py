"""A constructed provider that copies each target faithfully, and defects to plant in it.

It knows only what is in a request, and the generator knows nothing of it.
"""

import json
import re
from dataclasses import dataclass

from support.endpoint import error
from wire.formats import Call, respond, results_in, tools_of, user_text


@dataclass
class Turn:
    """What the provider is about to answer. A defect changes it, or gives a response of its own."""

    seen: object
    calls: list
    text: str = ""

    @property
    def streamed(self):
        return bool(self.seen.body.get("stream"))

    @property
    def schemas(self):
        return json.dumps(list(tools_of(self.seen).values()))

    def change(self, changed):
        """`changed` takes each value, its schema as declared, and whether that is optional."""
        for call in self.calls:
            schema = tools_of(self.seen).get(call.name) or {}
            value = _walk(json.loads(call.arguments), schema, False, changed, top=True)
            call.arguments = json.dumps(value, ensure_ascii=False)

    def strings(self, changed):
        self.change(lambda value, *_: changed(value) if isinstance(value, str) else value)


def _walk(value, schema, optional, changed, top=False):
    if isinstance(value, dict):
        properties, required = schema.get("properties", {}), schema.get("required", [])
        value = {
            key: _walk(item, properties.get(key, {}), key in properties.keys() - required, changed)
            for key, item in value.items()
        }
    elif isinstance(value, list):
        value = [_walk(item, schema.get("items", {}), False, changed) for item in value]
    return value if top else changed(value, schema, optional)


def provider(*defects):
    def answer(seen):
        asked = re.findall(r"the tool (\S+) with .*\n(.*)", user_text(seen))
        turn = Turn(seen, [Call(name, arguments) for name, arguments in asked])
        if "response_format" in seen.body or seen.body.keys() & {"text", "output_config"}:
            turn.text = user_text(seen).partition("\n")[2]
        own = [defect(turn) for defect in defects]
        return next(filter(None, own), None) or respond(seen, turn.calls, turn.text)

    return answer


def digits_become_a_number(turn):
    turn.strings(lambda text: int(text) if re.fullmatch("0[0-9]+", text) else text)


def backslash_is_lost(turn):
    turn.strings(lambda text: text.replace("\\", ""))


def null_becomes_text(turn):
    turn.change(lambda value, *_: "null" if value is None else value)


def integer_goes_through_a_float(turn):
    turn.change(lambda value, *_: int(float(value)) if type(value) is int else value)


def array_in_an_optional_object_becomes_text(turn):
    def changed(value, schema, optional):
        if not (optional and isinstance(value, dict)):
            return value
        return {k: json.dumps(v) if isinstance(v, list) else v for k, v in value.items()}

    turn.change(changed)


def streamed_chinese_is_garbled(turn):
    if turn.streamed:
        turn.strings(lambda text: re.sub("[一-鿿]", "\ufffd", text))


def long_text_is_cut(turn):
    turn.strings(lambda text: text[:1000])


def newline_is_not_escaped(turn):
    for call in turn.calls:
        call.arguments = re.sub(r"(?<!\\)\\n", "\n", call.arguments)


def parallel_calls_share_an_id(turn):
    for call in turn.calls[1:]:
        call.id = turn.calls[0].id


def call_with_a_ref_stays_text(turn):
    if '"$ref"' in turn.schemas and turn.calls:
        call, turn.calls = turn.calls[0], []
        turn.text = (
            f'<tool_call>{{"name": "{call.name}", "arguments": {call.arguments}}}</tool_call>'
        )


# Each with the feature that its smallest case must be blamed on, and the check that fails.
TEN = {
    digits_become_a_number: (["numeric-strings"], "arg_types"),
    backslash_is_lost: (["backslashes"], "expected_call"),
    null_becomes_text: (["nulls"], "expected_call"),
    integer_goes_through_a_float: (["large-integers"], "expected_call"),
    array_in_an_optional_object_becomes_text: (
        ["optional-fields", "nested-objects", "arrays"],
        "arg_types",
    ),
    streamed_chinese_is_garbled: (["chinese", "streaming"], "expected_call"),
    long_text_is_cut: (["long-strings"], "expected_call"),
    parallel_calls_share_an_id: (["parallel-calls"], "call_envelope"),
    call_with_a_ref_stays_text: (["refs"], "no_leaked_call"),
    newline_is_not_escaped: (["newlines"], "valid_json"),
}


def rejects_its_own_turn(turn):
    return error(400, message="reasoning_content is missing") if results_in(turn.seen) else None


def refuses_unions(turn):
    return error(400, message="anyOf is not supported") if '"anyOf"' in turn.schemas else None


def crashes_on_emoji(turn):
    return error(500, message="crashed") if re.search("[🙂🚀]", user_text(turn.seen)) else None
