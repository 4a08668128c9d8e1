"""The probes themselves: valid, broad, and made from the user's tools where there are some."""

import json
from itertools import islice

import pytest
from fuzz import planted
from jsonschema import Draft202012Validator
from wire.formats import tools_of

from invary_ci.common.documents import parse_document
from invary_ci.fuzz import targets
from invary_ci.fuzz.features import BASIC, FEATURES, features_of
from invary_ci.fuzz.generated import generated_probes
from invary_ci.fuzz.own_tools import ToolSet, own_probes
from invary_ci.fuzz.probe import record
from invary_ci.fuzz.reductions import reductions, without
from invary_ci.fuzz.sampling import is_valid
from invary_ci.project.writing import yaml_text

TEXT = {"type": "string"}
ORDER = {
    "name": "place_order",
    "description": "Places an order.",
    "parameters": {
        "type": "object",
        "additionalProperties": False,
        "required": ["customer", "lines", "priority"],
        "properties": {
            "customer": {"$ref": "#/$defs/Customer"},
            "priority": {"enum": ["LOW", "HIGH"]},
            "lines": {
                "type": "array",
                "minItems": 1,
                "items": record(
                    {
                        "price": {"type": "number", "exclusiveMinimum": 0, "multipleOf": 0.25},
                        "count": {"type": "integer", "minimum": 1, "maximum": 9},
                    }
                ),
            },
            "due": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]},
            "place": {"type": "array", "prefixItems": [{"type": "number"}] * 2, "items": False},
            "tags": {"type": "object", "additionalProperties": {"type": "boolean"}},
        },
        "$defs": {
            "Customer": record(
                {"full_name": TEXT | {"minLength": 1}, "parent": {"$ref": "#/$defs/Customer"}},
                optional=("parent",),
            )
        },
    },
}
SKU = {"name": "find", "parameters": record({"sku": TEXT | {"pattern": "^[A-Z]{3}-[0-9]{4}$"}})}


def first(probes, further):
    return [probes.control, *probes.opening, *islice(probes.further, further)]


def assert_valid(probes):
    for probe in probes:
        schemas = {tool["name"]: tool.get("parameters", {}) for tool in probe.tools}
        for call in probe.calls:
            Draft202012Validator(schemas[call["name"]]).validate(call["arguments"])


@pytest.mark.parametrize("seed", range(3))
def test_generated_targets_are_valid_and_every_feature_comes_plain_and_streamed(seed):
    probes = generated_probes(seed)
    assert_valid(first(probes, 40))
    for stream in (False, True):
        seen = {f for probe in probes.opening if probe.stream == stream for f in features_of(probe)}
        assert seen | {BASIC, "streaming"} == set(FEATURES)


def test_every_probe_comes_back_from_yaml_as_it_went_and_its_prompt_holds_its_target():
    for probe in generated_probes(0).opening[:80]:
        assert json.dumps(parse_document(yaml_text(probe.case), "f.yaml").data()) == probe.key
        assert json.loads(probe.case["input"].split("\n")[-1]) == probe.calls[-1]["arguments"]


def test_reducing_leaves_the_probe_as_it_was():
    own = own_probes([ToolSet([ORDER], {})], 0)[0]
    for probe in [*islice(generated_probes(0).further, 6), *own.opening[:4]]:
        before = json.dumps([probe.tools, probe.calls])
        assert list(reductions(probe))
        assert json.dumps([probe.tools, probe.calls]) == before


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/a", "$defs": {"a": record({"b": TEXT, "c": {"$ref": "#"}}, ("c",))}},
        record({"a": TEXT, "b": {"$ref": "#/properties/a"}, "c": True}),
        record({"a": {"$ref": "#/$defs/L%5Bx%5D"}, "b": TEXT}) | {"$defs": {"L[x]": TEXT}},
        {"oneOf": [record({"kind": {"const": tag}, tag: TEXT}) for tag in "ab"]},
        record({"a": {"type": "number", "minimum": -1.7e308, "maximum": 1.7e308}}),
        record({"a": {"type": "number", "minimum": 0.01, "maximum": 0.02}}),
    ],
)
def test_an_awkward_schema_gets_a_target_and_shrinks_to_one_property(schema):
    probe = own_probes([ToolSet([{"name": "t", "parameters": schema}], {})], 0)[0].opening[0]
    assert_valid([probe])
    trail = [probe]
    while smaller := [p for _, p in reductions(trail[-1]) if p not in trail and is_valid(p)]:
        trail.append(smaller[0])
        assert_valid(filter(None, [without(trail[-1], frozenset({"refs"}))]))
    assert len(trail[-1].calls[0]["arguments"]) <= 1


def test_targets_for_a_users_tool_are_valid_and_reach_its_parts():
    probes, without_target, in_part = own_probes([ToolSet([ORDER], {})], 0)
    listed = first(probes, 30)
    assert (without_target, in_part) == ([], [])
    assert_valid(listed)
    seen = {feature for probe in listed for feature in features_of(probe)}
    assert seen >= {"nulls", "omitted-fields", "chinese", "numeric-strings", "parallel-calls"}
    assert {key for probe in listed[1:] for key in probe.calls[0]["arguments"]} == set(
        ORDER["parameters"]["properties"]
    )


def test_hypothesis_finds_a_match_of_a_pattern_and_leaves_no_folder(tmp_path, monkeypatch):
    pytest.importorskip("hypothesis_jsonschema")
    monkeypatch.chdir(tmp_path)
    probes, without_target, _ = own_probes([ToolSet([SKU], {})], 0)
    assert without_target == []
    assert probes.opening[0].calls[0]["arguments"] == {"sku": "AAA-0000"}
    assert list(tmp_path.iterdir()) == []


def test_without_the_extra_such_a_tool_is_named_and_the_others_are_probed(monkeypatch):
    monkeypatch.setattr(targets, "can_ask_hypothesis", lambda: False)
    probes, without_target, _ = own_probes([ToolSet([SKU, ORDER], {})], 0)
    assert without_target == ["find"]
    assert {probe.calls[0]["name"] for probe in probes.opening} == {"place_order"}


def test_a_defect_in_a_suites_own_tool_is_shrunk_and_replays(project, endpoint):
    server = endpoint(planted.provider(planted.digits_become_a_number, planted.null_becomes_text))
    project.providers(p=server)
    project.contract(name="shop", tools=[ORDER], params={"temperature": 0}, tool_choice="required")
    rule = {"tool": "place_order", "path": "lines[*].count", "schema": {"maximum": 0}}
    project.write("invariants.yaml", {"invariants": {"none_at_all": rule}})
    ran = project.reported("fuzz", "shop", "--max-calls", 200)
    causes = ran.report["providers"][0]["causes"]
    assert sorted(cause["features"] for cause in causes) == [["nulls"], ["numeric-strings"]]
    assert "from place_order" in ran.out
    assert any(tools_of(seen).get("place_order") == ORDER["parameters"] for seen in server.seen)
    assert all(s.body["temperature"] == 0 and "tool_choice" not in s.body for s in server.seen)
    replayed = project.run("fuzz-p")
    for cause in causes:
        assert len(cause["case"]["tools"][0]["parameters"]["properties"]) == 1
        assert replayed.causes(case=cause["saved"]["case"]) == {cause["check"]}


def test_a_tool_that_no_value_fits_is_no_pass(project, endpoint):
    project.providers(p=endpoint(planted.provider()))
    project.write("t.json", record({"n": {"type": "integer", "minimum": 2, "maximum": 1}}))
    ran = project.invary("fuzz", "--tools", "t.json")
    assert ran.code == 2
    assert "no valid arguments were found" in ran.out


def test_a_refusal_is_blamed_on_the_keyword_and_not_on_what_stood_around_it(project, endpoint):
    project.providers(p=endpoint(planted.provider(planted.refuses_unions)))
    project.write("t.json", [ORDER])
    ran = project.reported("fuzz", "--tools", "t.json", "--max-calls", 80)
    (cause,) = ran.report["providers"][0]["causes"]
    assert (ran.code, cause["kind"], cause["features"]) == (0, "unsupported", ["unions"])
