"""Input that would take all the memory or time is refused, and what is merely large is not."""

import base64
import gc
import gzip
import json
import resource
import subprocess
import zlib

import pytest
from jsonschema import Draft202012Validator
from support.endpoint import Raw, calls, completion
from support.project import INVARY, REPOSITORY, clean_environment

from invary_ci import run_suites
from invary_ci.calls.cassette import Cassette
from invary_ci.calls.compression import Decompressor, TooLarge, Undecodable
from invary_ci.checks.patterns import BrokenPattern, compile_pattern
from invary_ci.checks.replies.arguments import declared_at, violations_in
from invary_ci.checks.schema import BrokenSchema, compile_schema
from invary_ci.common import documents
from invary_ci.common.errors import InvaryError
from invary_ci.project.case_files import read_case_file

BOMB = "((a{1000}){1000}){1000}"
CANARY = {"kind": "canary", "providers": ["kimi"], "cases": {"a": {"input": "hi"}}}


def capped(project, *words):
    """What the command says as it exits with 2, given 1.5 GB and 15 s of a processor."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (15, 15))

    done = subprocess.run(
        [INVARY, *words],
        cwd=project.root,
        env=clean_environment(),
        preexec_fn=cap,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def doubling(levels, keyword="allOf", wrap=lambda ref: ref):
    parts = {"d0": {"type": "object"}}
    for n in range(1, levels + 1):
        parts[f"d{n}"] = {keyword: [wrap({"$ref": f"#/$defs/d{n - 1}"})] * 2}
    return {"$defs": parts, "$ref": f"#/$defs/d{levels}"}


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf"])
def test_references_that_multiply(keyword):
    with pytest.raises(BrokenSchema, match="parts apply to one value"):
        compile_schema(doubling(30, keyword))
    assert compile_schema(doubling(6, keyword)).errors([])


def test_references_that_multiply_with_the_depth_of_the_value():
    schema = compile_schema(doubling(30, wrap=lambda ref: {"properties": {"a": ref}}))
    with pytest.raises(TimeoutError):
        violations_in(schema, json.loads('{"a":' * 30 + "{}" + "}" * 30))
    assert [v.check for v in violations_in(schema, {"a": {"b": 1}})] == ["no_schema_drift"]
    assert declared_at(schema, ("a",) * 29) is None


def test_a_large_value_is_judged():
    item = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}}
    schema = compile_schema({"properties": {"a": {"items": item, "uniqueItems": True}}})
    (violation,) = violations_in(schema, {"a": [{"n": n % 29_999} for n in range(30_000)]})
    assert "no repeated item" in violation.detail


def test_a_long_enum_of_an_old_draft():
    schema = {"$schema": "http://json-schema.org/draft-04/schema#", "enum": [*range(50_000), "a"]}
    assert not compile_schema(schema).errors("a")


def test_many_large_patterns():
    with pytest.raises(BrokenSchema, match="too large together"):
        compile_schema({"anyOf": [{"pattern": f"a{{40000}}{n}"} for n in range(50)]})
    assert compile_schema({"anyOf": [{"pattern": "a{40000}"}] * 50})


def test_a_huge_schema():
    with pytest.raises(BrokenSchema, match="limit of 10,000 parts"):
        compile_schema({"anyOf": [{}] * 10_001})


@pytest.mark.parametrize(
    "schema",
    [
        {"uniqueItems": True},
        {"unevaluatedProperties": False, "patternProperties": {"^a": {}}},
        {
            "unevaluatedProperties": {"type": "string"},
            "anyOf": [{"properties": {"a": {"const": 1}}}, {}],
        },
        {
            "unevaluatedProperties": False,
            "$ref": "#/$defs/a",
            "$defs": {"a": {"properties": {"a": {}}}},
        },
        {
            "unevaluatedProperties": False,
            "if": {"properties": {"a": {"const": 1}}},
            "then": {"properties": {"b": {}}},
        },
    ],
)
def test_the_bounded_keywords_agree_with_jsonschemas(schema):
    values = [[1, True], [1, 1.0], [[0], [False]], [{"a": 1, "b": 2}, {"b": 2, "a": 1}], [{}, []]]
    values += [{}, {"a": 1}, {"a": 2}, {"a": 1, "b": 2}, {"a": 2, "b": "x"}, {"b": "x"}]
    ours, theirs = compile_schema(schema), Draft202012Validator(schema)
    assert [not ours.errors(v) for v in values] == [theirs.is_valid(v) for v in values]


@pytest.mark.parametrize(
    "pattern",
    [
        BOMB,
        "(?x)((a{1000}) {1000}) # [\n {1000}",
        "(" * 30 + "a" + ")+" * 30,
        "(?=a{999999999})",
        "(" * 5000,
        "a" * 60_000,
    ],
    ids=range(6),
)
def test_a_pattern_that_is_too_large(pattern):
    with pytest.raises(BrokenPattern, match=r"limit of|too deeply"):
        compile_pattern(pattern)


def test_a_pattern_that_only_looks_large():
    assert compile_pattern("((a{0,1000}){0,1000}){0,1000}").fullmatch("aa")
    assert compile_pattern(r"[((a{1000}){1000}){1000}]\w{1000}b{1000}")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("suites/s.yaml", CANARY | {"answer": {"regex": BOMB}}),
        ("suites/s.yaml", CANARY | {"protect": [{"regex": BOMB}]}),
        (
            "suites/s.yaml",
            CANARY | {"tools": [{"name": "f", "parameters": {"patternProperties": {BOMB: {}}}}]},
        ),
        ("invariants.yaml", {"invariants": {"i": {"path": "a", "schema": {"pattern": BOMB}}}}),
    ],
)
def test_wherever_a_pattern_is_given(project, name, content):
    project.write(name, content)
    assert "past the limit of 50,000 parts" in capped(project, "validate")


def test_a_suite_of_scalars(project):
    project.write("suites/s.yaml", b"kind: canary\nvary: [" + b"a," * 7_000_000 + b"]")
    assert "suites/s.yaml:2: holds more than the limit of 1,000,000" in capped(project, "validate")


@pytest.mark.parametrize("key", ["vary", "protect"])
def test_a_long_list_of_edits(project, key):
    project.write("suites/s.yaml", json.dumps(CANARY | {key: ["case"] * 1001}))
    assert f"`{key}` lists more than the limit" in capped(project, "validate")


def test_one_long_scalar(project):
    project.write("suites/s.yaml", json.dumps(CANARY).replace("hi", "a" * 14_000_000))
    assert "characters that can be edited" in capped(project, "validate")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.jsonl", '{"id":1}\n' * 200_001),
        ("c.csv", "input\n" + "\n" * 300_000),
        ("c.csv", "name,input\n" + "," * 3_000_000),
    ],
    ids=["lines", "rows", "cells"],
)
def test_a_file_of_cases(name, text):
    with pytest.raises(InvaryError, match="more than the limit"):
        read_case_file(text.encode(), name, ["input"])


def cassette(body):
    response = {"status_code": 200, "body": {"base64_string": base64.b64encode(body).decode()}}
    return json.dumps({"interactions": [{"request": {}, "response": response}]}).encode()


@pytest.mark.parametrize(
    "trace",
    [
        lambda: b"{}\n" * 33_000_000,
        lambda: b"[" + b"{}," * 33_000_000 + b"{}]",
        lambda: b"data: {}\n\n" * 9_900_000,
        lambda: cassette(gzip.compress(b"[" + b"{}," * 33_000_000 + b"{}]", 1)),
    ],
    ids=["lines", "list", "stream", "zipped"],
)
def test_a_trace_of_nothing(project, trace):
    path = project.write("t.json", trace())
    assert "t.json: holds more than the limit" in capped(project, "check", "--trace", "t.json")
    path.unlink()


def test_brackets_in_strings_are_not_counted():
    value = ['{"a":[' * 2_000_000, {}]
    assert documents.parse_json(json.dumps(value), "c.json") == value


def test_a_reply_that_is_gzipped_twice(project, endpoint):
    stream = zlib.compressobj(wbits=31)
    start, megabyte = (
        stream.compress(bytes(1 << 20)) + stream.flush(zlib.Z_FULL_FLUSH) for _ in range(2)
    )
    bodies = {
        "huge": start + megabyte * 4000,
        "fine": gzip.compress(json.dumps(completion(calls({"location": "Tokyo"}))).encode()),
    }
    twice = {"content-encoding": "gzip, gzip"}
    project.providers(p=endpoint(lambda s: Raw(gzip.compress(bodies[s.text]), headers=twice)))
    project.contract({name: {"input": name} for name in bodies}, samples=1)
    assert "the reply is larger than" in capped(project, "run", "--mode", "live", "--json", "r")
    statuses = {r["case"]: r["status"] for r in json.loads(project.read("r"))["results"]}
    assert statuses == {"huge": "inconclusive", "fine": "pass"}


@pytest.mark.parametrize("wbits", [31, 15, -15])
def test_compression_is_undone_however_it_arrives(wbits):
    text = b"weather " * 100_000
    packed = zlib.compress(text, wbits=wbits)
    for size in (1, len(packed)):
        reader = Decompressor("deflate", len(text))
        blocks = (packed[at : at + size] for at in range(0, len(packed), size))
        assert b"".join(out for block in blocks for out in reader.feed(block)) == text
    with pytest.raises(TooLarge):
        list(Decompressor("deflate", len(text) - 1).feed(packed))


@pytest.mark.parametrize("encoding", ["compress", "gzip, compress", "gzip," * 9])
def test_compression_that_cannot_be_bounded(encoding):
    with pytest.raises(Undecodable):
        Decompressor(encoding, 100)


@pytest.mark.parametrize("suite", ["weather", "triage"])
def test_a_judged_cassette_is_freed_with_no_collection(suite):
    """The command seldom collects, so a cycle would keep every reply of a run in memory."""

    def held():
        return sum(isinstance(each, Cassette) for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = held()
        assert run_suites(suite, root=REPOSITORY).results
        assert held() == before
    finally:
        gc.enable()
