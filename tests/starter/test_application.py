"""`invary init` in a repository that already calls a model."""

import pytest
import yaml
from support.application import CLIENT, SHOP, shop_model

from invary_ci.kinds.loader import load_suites
from invary_ci.project.config import load_project
from invary_ci.starter.application import find_application, suite_text
from invary_ci.starter.workflows import setup_steps

KIMI = """
import os
from openai import OpenAI

client = OpenAI(base_url="https://api.moonshot.cn/v1", api_key=os.environ["MOONSHOT_API_KEY"])
REGION, PAY = os.environ["SHOP_REGION"], os.environ["PAYMENTS_API_KEY"]

def ask(prompt):
    return client.chat.completions.create(model="kimi-own", messages=[])
"""
ROUTES = """
from .llm import ask

def unrelated(text): ...
def needs_an_object(db: Session, text: str):
    return ask(text)
async def classify(text: str, *, limit: int, verbose=False):
    return ask(text)
"""


@pytest.fixture
def shop(project):
    for name, text in {"__init__": "", "llm": KIMI, "routes": ROUTES, "broken": "def ("}.items():
        project.write(f"src/shop/{name}.py", text)
    project.write(".venv/bin/python", "")
    project.write("env2/pyvenv.cfg", "")
    project.write("env2/lib/test_theirs.py", "import openai")
    project.write("tests/test_mocked.py", "from unittest.mock import patch\nimport shop.llm")
    project.write("tests/test_unrelated.py", "import json")
    return project


def test_it_finds_the_outermost_function_and_the_provider_that_the_code_calls(shop):
    found = find_application(shop.root)
    assert found.provider == ("kimi", {"model": "kimi-own", "region": "cn"})
    text = suite_text(found, dict([found.provider]))
    assert yaml.safe_load(text) == {
        "kind": "contract",
        "app": {
            "python": "src/shop/routes.py:classify",
            "interpreter": ".venv/bin/python",
            "env": {"PAYMENTS_API_KEY": "not-a-real-key", "SHOP_REGION": {"env": "SHOP_REGION"}},
        },
        "cases": {"first": {"input": {"text": "Hello", "limit": 1}}},
    }
    shop.write("invary.yaml", {"providers": {"deepseek": {}}})
    shop.write("suites/app.yaml", suite_text(found, {"deepseek": {}}))
    network = load_suites(load_project(shop.root))[0].target.app.network
    assert (network.model, network.intercept) == ("provider", ("https://api.moonshot.cn/v1",))


def test_it_prefers_tests_that_reach_the_model_and_installs_what_they_need(shop):
    shop.write("tests/test_routes.py", "from shop import routes")
    shop.write("tests/live/conftest.py", "from shop.llm import client")
    shop.write("tests/live/test_fixture.py", "def test(client): ...")
    found = find_application(shop.root)
    assert found.entry.tests == ("tests/live/test_fixture.py", "tests/test_routes.py")
    assert setup_steps(shop.root, ".") is None
    shop.write("suites/tests.yaml", suite_text(found, {}))
    shop.write("pyproject.toml", "[project]\noptional-dependencies = {test = []}")
    step = yaml.safe_load(setup_steps(shop.root, "api"))[1]
    assert step["run"] == "python -m venv .venv\n.venv/bin/pip install -e '.[test]' pytest\n"
    assert step["working-directory"] == "api"


def test_it_finds_a_script_for_node_and_nothing_in_other_code(project):
    project.write("tool.py", "import subprocess\ndef main(x):\n    subprocess.run(x)")
    assert find_application(project.root) is None
    project.write("bot.mjs", 'import OpenAI from "openai";\nawait text(process.stdin);')
    found = find_application(project.root)
    assert (found.entry.app, found.provider[0]) == ({"run": ["node", "bot.mjs"]}, "openai")


def test_three_commands_make_a_gate_that_runs_in_the_jobs_own_environment(project, endpoint):
    project.write("client.py", CLIENT)
    project.write("shop.py", SHOP)
    project.write("requirements.txt", "")
    url = endpoint(shop_model).url
    ran = project.invary("init", "--workflows", "--base-url", url, "--model", "m")
    assert "a model call in shop:handle" in ran.out
    assert project.record_and_accept().result()["status"] == "pass"
    for path in project.root.glob(".github/workflows/*"):
        (job,) = yaml.safe_load(path.read_text())["jobs"].values()
        assert "pip install -r requirements.txt" in job["steps"][-2]["run"]
        assert job["steps"][-1]["uses"] == "invary/action/composite@v1"


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ('timeout=int("5"), api_key=os.environ["LLM_KEY"]', "LLM_KEY"),
        ('api_key=os.getenv("LLM_API_KEY")', "LLM_API_KEY"),
        ("api_key=key", None),
    ],
)
def test_the_providers_key_is_the_one_that_the_client_is_given(project, argument, expected):
    source = f"""
import os
from openai import OpenAI
client = OpenAI(base_url="https://llm.example.test/v1", {argument})
billing = Billing(api_key=os.environ["BILLING_API_KEY"])
key = os.environ["LLM_API_KEY"]

def answer(text):
    return client.chat.completions.create(model="m", messages=[text])
"""
    project.write("bot.py", source)
    assert find_application(project.root).provider[1].get("api_key_env") == expected
