import pytest
from support.application import edit

from invary_ci.kinds.loader import load_suites
from invary_ci.project.config import load_project
from invary_ci.results.report import Report
from invary_ci.review.base import Base
from invary_ci.review.weakening import find_weakenings


@pytest.mark.parametrize(
    ("now", "said"),
    [
        ({"app": {"python": "app:route", "timeout": 5}}, []),
        ({"app": {"python": "old:f"}}, ["changed app.python of weather from app:route to old:f"]),
        ({"app": {"run": ["echo", "a"]}}, ["removed app.python of weather, which was app:route"]),
        ({"app": {"python": "app:route"}, "cases": {"c": {"input": "x", "description": "a"}}}, []),
        (
            {"app": {"python": "app:route"}, "cases": {"c": {"input": "y"}}},
            ["changed input in weather / c"],
        ),
        ({}, ["removed app.python of weather, which was app:route"]),
    ],
)
def test_a_suite_that_runs_other_code_or_another_input_is_listed(project, now, said):
    name = "suites/weather.yaml"
    suite = {"kind": "contract", "providers": ["kimi"], "cases": {"c": {"input": "x"}}}
    project.write(name, suite | {"app": {"python": "app:route"}})
    base = Base({}, {name: project.read(name)}, {}.__getitem__)
    project.write(name, suite | now)
    loaded = load_project(project.root)
    found = find_weakenings(
        base, loaded, load_suites(loaded), {}, Report(mode="replay", results=())
    )
    assert [each.what.replace("`", "") for each in found] == said


def test_another_service_or_route_is_listed(project):
    def suite(command, route):
        app = {"serve": [command], "http": {"route": route, "body": "{input}"}}
        return {
            "kind": "contract",
            "providers": ["kimi"],
            "app": app,
            "cases": {"c": {"input": "x"}},
        }

    name = "suites/chat.yaml"
    project.write(name, suite("./shop", "POST /chat"))
    base = Base({}, {name: project.read(name)}, {}.__getitem__)
    project.write(name, suite("./stub", "POST /echo"))
    loaded, report = load_project(project.root), Report(mode="replay", results=())
    assert [
        each.what for each in find_weakenings(base, loaded, load_suites(loaded), {}, report)
    ] == [
        "changed `app.serve` of `chat` from `./shop` to `./stub`",
        "changed `app.http.route` of `chat` from `POST /chat` to `POST /echo`",
    ]


WORLD = """
data: {orders: {A1: {total: 5}}}
tools:
  refund:
    description: Refunds
    parameters: {type: object, properties: {order: {type: string}}}
    writes: {identity: order, risk: irreversible}
"""
FILES = {
    "agent.yaml": "{kind: faults, providers: [kimi], agent: {run: [a]}, world: in/world.yaml,"
    " task: {file: in/task.txt},"
    " cases: {c: {inject: {tool: refund, at: after_commit, do: error}}}}",
    "in/world.yaml": WORLD,
    "in/lax.yaml": WORLD.replace("irreversible", "low"),
    "in/task.txt": "Refund A1",
    "chat.yaml": "{kind: contract, providers: [kimi], tools: {file: in/tool.json},"
    " system: {file: in/system.txt}, cases: {c: {messages: {file: in/chat.yaml}}}}",
    "in/tool.json": '{"name": "f", "parameters": {"type": "object", "description": "Of f",'
    ' "properties": {"title": {"type": "string"}}}}',
    "in/system.txt": "Be brief",
    "in/chat.yaml": "[{role: user, content: {file: in/question.json}}]",
    "in/question.json": "{Where is it?",
}


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("in/world.yaml", "irreversible", "low", "changed tools.refund in the world of agent"),
        ("in/world.yaml", "5", "6", "changed data.orders.A1 in the world of agent"),
        ("agent.yaml", "world.yaml", "lax.yaml", "changed tools.refund in the world of agent"),
        ("in/world.yaml", "Refunds", "Pays back  # why", None),
        ("in/world.yaml", "{A1:", "{B2: {total: 1}, A1:", None),
        ("in/task.txt", "Refund", "Find", "changed task in agent / c"),
        ("in/question.json", "Where", "What", "changed messages in chat / c"),
        ("in/tool.json", '{"type": "string"}', "{}", "changed the parameters of f in chat / c"),
        ("in/tool.json", "Of f", "For f", None),
        ("in/system.txt", "brief", "kind", None),
    ],
)
def test_the_files_of_a_suite_are_compared_as_its_keys_are(project, file, old, new, said):
    for name, text in FILES.items():
        project.write(f"suites/{name}", text)
    suites = {name: project.read(name) for name in ("suites/agent.yaml", "suites/chat.yaml")}
    base = Base({}, suites, project.snapshot("suites").__getitem__)
    edit(project, f"suites/{file}", old, new)
    loaded, report = load_project(project.root), Report(mode="replay", results=())
    found = find_weakenings(base, loaded, load_suites(loaded), {}, report)
    assert [each.what.replace("`", "") for each in found] == [said] * bool(said)
