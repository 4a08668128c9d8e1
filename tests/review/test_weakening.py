import pytest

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
