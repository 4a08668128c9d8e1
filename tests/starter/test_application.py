"""`invary init` in a repository that already calls a model."""

import pytest
import yaml
from support.application import CLIENT, SHOP, shop_model

from invary_ci.starter.drafts import from_source
from invary_ci.starter.sources import read_sources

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


def draft(project):
    return from_source(project.root, {}, is_named=False)


def test_it_finds_the_outermost_function_and_guesses_no_provider(shop):
    ran = shop.invary("init")
    assert (
        "invary init -- src/shop/routes.py:classify" in ran.out and "--mode record" not in ran.out
    )
    assert not (shop.root / "invary.yaml").exists() and not (shop.root / "suites").exists()
    shop.write("invary.yaml", {"providers": {"glm": {}}})
    assert "--mode record" in shop.invary("init").out
    text = shop.read("suites/app.yaml")
    assert yaml.safe_load(text) == {
        "kind": "contract",
        "app": {
            "python": "src/shop/routes.py:classify",
            "interpreter": ".venv/bin/python",
            "env": {
                "MOONSHOT_API_KEY": "not-a-real-key",
                "PAYMENTS_API_KEY": "not-a-real-key",
                "SHOP_REGION": {"env": "SHOP_REGION"},
            },
        },
        "cases": {"first": {"input": {"text": "Hello", "limit": 1}}},
    }


def test_it_prefers_tests_that_reach_the_model(shop):
    shop.write("tests/test_routes.py", "from shop import routes")
    shop.write("tests/live/conftest.py", "from shop.llm import client")
    shop.write("tests/live/test_fixture.py", "def test(client): ...")
    suite = yaml.safe_load(draft(shop).suites["suites/tests.yaml"])
    assert suite["pytest"] == ["tests/live/test_fixture.py", "tests/test_routes.py"]


def test_it_finds_a_script_for_node_and_nothing_in_other_code(project):
    project.write("tool.py", "import subprocess\ndef main(x):\n    subprocess.run(x)")
    ran = project.invary("init")
    assert "found  no code that calls a model" in ran.out and "invary init -- COMMAND" in ran.out
    assert [path.name for path in project.root.iterdir()] == ["tool.py"]
    project.write("bot.mjs", 'import OpenAI from "openai";\nawait text(process.stdin);')
    assert yaml.safe_load(draft(project).suites["suites/app.yaml"])["app"]["run"] == [
        "node",
        "bot.mjs",
    ]


def test_three_commands_make_a_gate_that_runs_in_the_jobs_own_environment(project, endpoint):
    project.write("client.py", CLIENT)
    project.write("shop.py", SHOP)
    project.write("requirements.txt", "")
    url = endpoint(shop_model).url
    ran = project.invary("init", "--action=acme/invary@v1", "--base-url", url, "--model", "m")
    assert "a model call in shop:handle" in ran.out
    assert project.record_and_accept().result()["status"] == "pass"
    for path in project.root.glob(".github/workflows/*"):
        (job,) = yaml.safe_load(path.read_text())["jobs"].values()
        assert "pip install -r requirements.txt" in job["steps"][-2]["run"]
        assert job["steps"][-1]["uses"] == "acme/invary/composite@v1"


@pytest.mark.parametrize(
    "name", ["tests/helpers.py", "app/tests.py", "conftest.py", "unit_tests/a.py", "app/testers.py"]
)
def test_what_serves_the_tests_is_not_the_application(project, name):
    project.write(name, KIMI)
    assert (draft(project).suites is None) == (name != "app/testers.py")


def test_typescript_gives_its_variables_and_is_left_to_watching(project):
    project.write("src/config/index.ts", "const { TIER, PAY_TOKEN } = process.env;")
    project.write("src/llm.ts", 'import { generateText } from "ai";\nimport "./config";')
    project.write("src/llm.test.ts", 'import "ai";\nprocess.stdin;')
    assert read_sources(project.root)[-1].variables == ("TIER", "PAY_TOKEN")
    ran = project.invary("init", "--workflows")
    assert "src/llm.ts" in ran.out and "invary init --workflows -- COMMAND" in ran.out


def test_the_fields_of_pydantics_settings_are_variables(project):
    fields = (
        "class S(BaseSettings):\n    tier: str\n    model_config = Config(env_prefix='shop_')\n"
    )
    project.write("settings.py", f"{fields}class Other:\n    size: int\n")
    assert read_sources(project.root)[0].variables == ("SHOP_TIER",)
