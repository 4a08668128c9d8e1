"""Real SDKs and frameworks, in an interpreter that has no Invary: `make test-frameworks`."""

import os
import shutil
from pathlib import Path

import pytest
from support.application import edit, evidence
from support.endpoint import Raw, calls, completion, says

INSTALLED = Path(os.environ["INVARY_FRAMEWORKS"]).resolve()
PYTHON = {"interpreter": str(INSTALLED / "venv/bin/python")}
INTERCEPT = {"intercept": "https://llm.example.test/v1"}
CASE = {"input": "Weather in Tokyo?", "assert": [{"contains": "It is sunny."}]}
WITH_TOOL = CASE | {"expect": {"call": "get_weather", "args": {"location": "Tokyo"}, "count": 1}}


def contract(case, **app):
    return {"kind": "contract", "app": app, "cases": {"tokyo": case}}


TWO_MODELS = {**PYTHON, "model": "own"}
SUITES = {
    "openai": (contract(CASE, python="with_openai:main", **TWO_MODELS), 2),
    "spelled-url": (contract(CASE, python="with_spelled_url:main", **INTERCEPT, **PYTHON), 1),
    "anthropic": (contract(CASE, python="with_anthropic:main", **PYTHON), 1),
    "langgraph": (contract(WITH_TOOL, python="with_langgraph:main", **PYTHON), 2),
    "pydantic-ai": (contract(WITH_TOOL, python="with_pydantic_ai:main", **PYTHON), 2),
    "pytest-asyncio": ({"kind": "tests", "pytest": "with_pytest_asyncio.py", "app": TWO_MODELS}, 2),
    "node": (contract(CASE, run=["node", "with_node.mjs"]), 1),
}


def model(seen):
    if seen.path.endswith("/messages"):
        content = [{"type": "text", "text": "It is sunny."}]
        usage = {"input_tokens": 9, "output_tokens": 4}
        head = {"id": "constructed", "type": "message", "role": "assistant", "model": "m"}
        return Raw({**head, "content": content, "stop_reason": "end_turn", "usage": usage})
    must_call = "tools" in seen.body and seen.body["messages"][-1]["role"] == "user"
    message = calls({"location": "Tokyo"}) if must_call else says("It is sunny.")
    if seen.body.get("stream"):
        return message
    whole = completion(message) | {"object": "chat.completion", "created": 1}
    return Raw(whole | {"usage": whole["usage"] | {"total_tokens": 110}})


@pytest.mark.parametrize("name", SUITES)
def test_it_records_and_replays_from_forks(project, endpoint, name):
    (suite, model_calls), server = SUITES[name], endpoint(model)
    shutil.copytree(Path(__file__).with_name("frameworks"), project.root, dirs_exist_ok=True)
    (project.root / "node_modules").symlink_to(INSTALLED / "node_modules")
    project.providers({"wire": "messages"} if name == "anthropic" else {}, p=server)
    project.write("suites/app.yaml", suite)
    recorded = project.run("--mode", "record")
    assert (recorded.code, recorded.report["warnings"]) == (0, []), recorded.text
    server.stop()
    replayed = project.run()
    assert (replayed.code, replayed.report["calls"]["replayed"]) == (0, 3 * model_calls)
    if name == "node":
        edit(project, "with_node.mjs", "message.content", "message.text")
        assert "at with_node.mjs:6: TypeError" in evidence(project.run().result())
