import asyncio
import inspect
import json

import pytest
from support.endpoint import calls, completion, events
from support.project import REPOSITORY, WEATHER_TOOL

import invary_ci
from invary_ci import InvaryError, check_response, run_suites

GOOD, BAD = {"location": "Tokyo"}, {"location": 7}


def test_the_public_surface():
    assert all(getattr(invary_ci, name) for name in invary_ci.__all__)
    assert not hasattr(invary_ci, "Options")
    assert list(inspect.signature(check_response).parameters) == [
        "response",
        "tools",
        "request",
        "invariants",
    ]
    assert list(inspect.signature(run_suites).parameters) == [
        *(
            "suites",
            "root",
            "mode",
            "providers",
            "cases",
            "samples",
            "concurrency",
            "max_calls",
            "fail_on",
        )
    ]
    assert (REPOSITORY / "invary_ci/py.typed").exists()


@pytest.mark.parametrize(("arguments", "checks"), [(GOOD, []), (BAD, ["arg_types"])])
def test_responses_of_the_openai_sdk(endpoint, monkeypatch, arguments, checks):
    import openai

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with openai.OpenAI(base_url=endpoint(lambda _: calls(arguments)).url, api_key="none") as client:
        request = {
            "model": "m",
            "messages": [{"role": "user", "content": "?"}],
            "tools": [WEATHER_TOOL],
        }
        whole = client.chat.completions.create(**request)
        stream = client.chat.completions.create(**request, stream=True)
        message = whole.choices[0].message
        for response in (whole, message, message.tool_calls, message.tool_calls[0], stream):
            checked = check_response(response, [WEATHER_TOOL])
            assert ([finding.check for finding in checked.findings], bool(checked)) == (
                checks,
                not checks,
            )


def test_dicts_text_paths_and_invariants():
    whole, schema = completion(calls(GOOD)), REPOSITORY / "examples/tool-schema.json"
    assert check_response(whole, schema)
    assert check_response(json.dumps(whole), WEATHER_TOOL)
    assert check_response("".join(events(whole)[:-2]), schema).status == "inconclusive"
    rules = {"invariants": {"home": {"path": "location", "schema": {"const": "Oslo"}}}}
    assert 'expected "Oslo", got "Tokyo"' in str(check_response(whole, schema, invariants=rules))
    for response, tools in (({"hello": 1}, schema), (whole, []), (None, schema), ([], schema)):
        with pytest.raises(InvaryError):
            check_response(response, tools)


def test_running_suites_even_inside_an_event_loop(project, endpoint, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    project.providers(p=endpoint(lambda _: calls(BAD)))
    project.contract()

    async def record():
        return run_suites("weather", root=project.root, mode="record")

    assert asyncio.run(record()).exit_code == 1
    report = run_suites(root=project.root, providers="p")
    assert (bool(report), report.verdict, report.results[0].findings[0].check) == (
        False,
        "fail",
        "arg_types",
    )
    assert json.loads(report.render("json")) == project.run().report
    assert "$.location" in str(report)
    with pytest.raises(InvaryError, match="Did you mean `replay`"):
        run_suites(root=project.root, mode="repaly")
