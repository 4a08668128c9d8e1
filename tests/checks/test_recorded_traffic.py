"""`check` against reported faults, and against real providers' responses."""

import json

import pytest
from support.project import REPOSITORY

from invary_ci.calls.captures.reading import read_capture
from invary_ci.checks.invariants import CheckSettings
from invary_ci.common.documents import load_document
from invary_ci.operations.check import check_captured

REPORTS = sorted(path.parent for path in REPOSITORY.glob("tests/data/reports/*/about.json"))
# It gives the name twice and no finish reason: test_official_sdks.py shows the SDK lose the call.
LOST_BY_THE_SDK = "novita-kimi-repeated-id-and-name"


def check(trace, schema=None):
    tools = load_document(schema, schema.name) if schema else None
    return check_captured(read_capture(trace, trace.name), trace.name, tools, CheckSettings())


@pytest.mark.parametrize("folder", REPORTS, ids=lambda folder: folder.name)
def test_a_reported_fault_gets_its_verdict(folder):
    report = check(next(folder.glob("trace.*")), folder / "schema.json")
    assert report.verdict == json.loads((folder / "about.json").read_text())["should"]


def test_real_responses_give_the_calls_that_the_vendors_sdks_read(shared_data, tmp_path):
    index = json.loads((shared_data / "recordings/index.json").read_text())
    chat = [entry for entry in index if entry["wire"] == "openai-chat"]
    assert len(chat) >= 76
    for entry in chat:
        folder = shared_data / "recordings" / entry["folder"]
        request = folder / "request.json"
        sent = json.loads(request.read_text()) if request.exists() else {}
        tools, schema = sent.get("tools") or sent.get("functions"), tmp_path / "tools.json"
        schema.write_text(json.dumps(tools))
        (result,) = check(folder / entry["trace"], schema if tools else None).results
        due = entry["tool_calls"]
        got = [(call.id or "", call.name, call.arguments) for call in result.tool_calls]
        assert got == [(c["id"] or "", c["name"], c["arguments_raw"]) for c in due], folder
        broken = any(not c["valid_json"] or c["schema_errors"] or c["id"] == "" for c in due)
        withheld = "tool_use_failed" in (folder / entry["trace"]).read_text()
        broken |= LOST_BY_THE_SDK in folder.name and bool(due)
        assert (result.status == "fail") == bool(broken or withheld), (folder, result.findings)
        if (entry["http_status"] != 200 or entry["error_in_stream"]) and not withheld:
            assert result.status == "inconclusive", folder


def test_other_peoples_cassettes_are_judged_by_their_own_tools(shared_data):
    cassettes = sorted(shared_data.glob("recordings/**/*.cassette.yaml"))
    assert cassettes
    for cassette in cassettes:
        report = check(cassette)
        called = any(result.tool_calls for result in report.results)
        assert called != cassette.name.endswith("-text.cassette.yaml"), cassette
        due = "fail" if LOST_BY_THE_SDK in cassette.name else "pass"
        assert report.verdict == due, (cassette, [r.findings for r in report.results])


def test_real_traffic_fails_only_where_it_has_a_fault(shared_data):
    failed = {
        (path.stem, result.line): list(result.failed)
        for path in shared_data.glob("traffic/*.jsonl")
        for result in check(path).results
        if result.status == "fail" or (path.stem == "false-alarms" and result.status != "pass")
    }
    assert failed == {
        ("openllmetry", 43): ["clean_text"],  # <|im_end|> in the text
        ("openllmetry", 44): ["clean_text"],
        ("openllmetry", 83): ["structured_output"],  # a refusal
        ("pydantic-ai", 362): ["not_empty"],  # the limit ran out in the reasoning
        ("pydantic-ai", 587): ["client_protocol"],  # a call with an empty finish_reason
        ("pydantic-ai", 590): ["client_protocol"],
    }
