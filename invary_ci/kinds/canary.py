"""`kind: canary`: reading a case, and making a variant of each edit of its text."""

from collections.abc import Iterator

from msgspec.structs import replace

from invary_ci.checks.replies.answers import NO_CALL, AnswerRule, canonical
from invary_ci.checks.replies.expectation import ExpectedCall
from invary_ci.checks.replies.expected_calls import ExpectedCalls
from invary_ci.common.node import Node
from invary_ci.kinds.canary_answers import BASE, CanaryCase
from invary_ci.project.invariants import read_path
from invary_ci.project.prompts import (
    CASE_KEYS,
    EXPECTED_CALLS,
    SHARED_KEYS,
    declared_tool,
    read_expected_calls,
)
from invary_ci.project.reading import SuiteFile, case_shape, suite_shape
from invary_ci.project.references import TEXT_OR_FILE
from invary_ci.project.shapes import (
    ANYTHING,
    BOOLEAN,
    TEXT,
    about,
    either,
    fields,
    named,
    record,
    words,
)
from invary_ci.project.tools import Tools
from invary_ci.project.variants import (
    MAX_EDITED_LENGTH,
    PROTECT,
    REORDER,
    VARY,
    EditableText,
    InputEdit,
    edited_texts,
    protected_spans,
    read_pattern,
    read_protected,
    read_variations,
    show_edit,
)
from invary_ci.report.canary import CanaryDetails
from invary_ci.run.suite import Kind, Suite, Variant
from invary_ci.targets.inputs import EXPECT, TextInput, read_expectation
from invary_ci.targets.table import shapes_for_targets, target_of

_DEFAULT_VARIATIONS = [InputEdit("case"), InputEdit("whitespace"), InputEdit("punctuation")]
_PART = record(
    {
        "regex": about(
            "Compare this pattern's first group that matches, or else its whole match.", TEXT
        ),
        "json": about("Compare the value at this path of a JSON reply.", TEXT),
    }
)
_KEYS = {
    **SHARED_KEYS,
    "stream": about("Whether replies are streamed.", BOOLEAN),
    "vary": VARY,
    "protect": PROTECT,
    "answer": about(
        "The part of a reply to compare: `text`, `call`, or `tool` for the tools' names. "
        "Default: `text`, or `call` if there are tools.",
        either(words("text", "call", "tool"), _PART),
    ),
    "ignore_case": about("Compare answers without regard to letter case.", BOOLEAN),
}
_CASE = case_shape(
    {
        **_KEYS,
        **CASE_KEYS,
        "expect": about(
            "The right answer. Default: the one that the unedited input gets.",
            either(EXPECTED_CALLS, ANYTHING),
        ),
        "variants": about("Your own wordings of the input, by name.", named(TEXT_OR_FILE)),
    }
)
_SHAPE = suite_shape("canary", _KEYS, _CASE)
_OF_CODE = {"edit": about("Which argument to edit, if several are text.", TEXT)}
_EXPECT_OF_CODE = about(
    "The right answer. Default: the one that the unedited input gets.", either(EXPECT, ANYTHING)
)


def _read(file: SuiteFile) -> Suite:
    target, shared_spans = target_of(file), read_protected(file.given.get("protect"))
    cases, texts, warnings = [], [], []
    for node, own, common in file.cases():
        given, base = file.given | own, target.canary_input(node, own)
        own_spans = read_protected(own.get("protect"))
        _refuse_idle(own_spans, [base.text])
        spans = [
            span for item in shared_spans + own_spans for span in protected_spans(item, base.text)
        ]
        rule, expect = _answer_rule(given, base.tools), None
        if "expect" in own:
            expect, base = _expectation(own["expect"], rule, base)
        edited = list(_edited(file, node, given, base, EditableText(base.text, tuple(spans))))
        if len(edited) == 1 and expect is None and common.get("samples") == 1:
            warnings.append(
                f"`{node.key}` in `{node.file}` has nothing to compare its one answer with. "
                "Add `expect`, a variant, or more `samples`."
            )
        variants = tuple(Variant.of(name, each) for name, each, _ in edited)
        edits = {name: edit for name, _, edit in edited}
        cases.append(
            CanaryCase(
                **common, variants=variants, edits=edits, base=base, rule=rule, expect=expect
            )
        )
        texts.append(base.text)
    _refuse_idle(shared_spans, texts)
    return Suite.of(file, target, cases, warnings=warnings)


def _refuse_idle(protected: list[Node], texts: list[str]) -> None:
    for node in protected:
        if not node.is_mapping and not any(node.text() in text for text in texts):
            remedy = "Spell it exactly as the input does."
            raise node.error(f"`protect` names `{node.text()}`, which is in no input", remedy)


def _edited(
    file: SuiteFile, case: Node, given: dict[str, Node], base: TextInput, text: EditableText
) -> Iterator[tuple[str, TextInput, tuple[str | None, str]]]:
    """Each variant's name, its input, and what a report shows of that before and after the edit."""
    yield BASE, base, (None, show_edit(text.value, text.value)[1])
    variations = read_variations(given["vary"]) if "vary" in given else _DEFAULT_VARIATIONS
    if len(text.value) > MAX_EDITED_LENGTH and any(each.kind != REORDER for each in variations):
        cause = (
            f"`{case.key}` has more than the {MAX_EDITED_LENGTH:,} characters that can be edited"
        )
        raise case.error(cause, "Move the long part to `system` or an earlier message.")
    edited = dict(edited_texts(text, variations))
    for name, node in given["variants"].entries().items() if "variants" in given else ():
        if name == BASE or name in edited:
            raise node.error(f"`{name}` is the name of a generated variant", "Choose another.")
        edited[name] = file.text(node)
    for name, content in edited.items():
        if content != text.value:
            yield name, base.with_text(content), show_edit(text.value, content)
    if InputEdit(REORDER) in variations:
        if base.tools is None:
            cause = "`order` reorders tools, and with `app` your code lists those"
            raise given["vary"].error(cause, "Remove it.")
        if not base.tools.definitions:
            raise given["vary"].error("`order` reorders tools, and there are none", "Add `tools:`.")
        for what, reordered in base.with_tools_reordered():
            yield f"{REORDER}:{what}", reordered, (None, f"{what} in reverse order")


def _answer_rule(given: dict[str, Node], tools: Tools | None) -> AnswerRule:
    node = given.get("answer")
    ignore_case = "ignore_case" in given and given["ignore_case"].boolean()
    rule = AnswerRule("call" if tools and tools.definitions else "text", ignore_case=ignore_case)
    if node is None:
        return rule
    if not node.is_mapping:
        rule = replace(rule, source=node.choice(("text", "call", "tool")))
        if rule.source != "text" and tools and not tools.definitions:
            raise node.error(f"`answer: {rule.source}` needs tools", "Add `tools:`.")
        return rule
    part = fields(node, _PART)
    if len(part) != 1:
        raise node.error("`answer` needs `regex` or `json`", "Give exactly one of them.")
    if "regex" in part:
        return replace(rule, source="regex", pattern=read_pattern(part["regex"]))
    return replace(rule, source="json", path=read_path(part["json"]))


def _expectation(
    node: Node, rule: AnswerRule, base: TextInput
) -> tuple[str | tuple[ExpectedCall, ...], TextInput]:
    """Where the user's code lists the tools, its input is held to the calls of the whole sample."""
    is_text = isinstance(node.value, str)
    if rule.source not in ("call", "tool"):
        as_json = rule.source == "json" and not is_text
        return rule.comparable(canonical(node.data()) if as_json else node.text()), base
    if is_text and (node.is_null or node.text() == NO_CALL):
        expected = ExpectedCalls(is_closed=True)
    elif is_text:
        name = declared_tool(node, base.tools) if base.tools else node.text()
        expected = ExpectedCalls((ExpectedCall(name, {}),))
    elif base.tools:
        return read_expected_calls(node, base.tools), base
    else:
        expected = read_expectation(node)
    return expected.ordered, base if base.tools else replace(base, expected_calls=expected)


CANARY = Kind(
    name="canary",
    shapes=lambda: shapes_for_targets("canary", _SHAPE, _OF_CODE, _EXPECT_OF_CODE),
    read=_read,
    details=lambda stored: CanaryDetails,
)
