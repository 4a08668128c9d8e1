"""Where the user's code runs: its variables, its programs, and what to do when one is missing."""

import os
import shutil
from pathlib import Path

from invary_ci.agents.sandbox.process import agent_environment
from invary_ci.agents.suite.agent import Agent, key_variables
from invary_ci.base.problem import NotJudged, Problem
from invary_ci.suite.apps.app import App
from invary_ci.suite.config import Project

_IN_CONTAINER = (
    "The container action has none of your project's programs or packages. Install them in an "
    "earlier step, and use `invary/action/composite@v1`, which runs in the job's own environment."
)


def variables_of(app: App, project: Project) -> dict[str, str]:
    """Those that an agent gets. A fixed hash seed keeps the order of a set in a prompt the same."""
    values = {"PYTHONHASHSEED": "0", **app.values}
    keys = key_variables(project) | {"GITHUB_TOKEN", "GH_TOKEN"}
    return agent_environment(Agent((), values, app.passed, key_variables=keys))


def program_path(word: str, key: str, root: Path, path: str) -> str:
    """Raises NotJudged. A link is not followed, since a virtual environment's Python is one."""
    if found := shutil.which(str(root / word) if "/" in word else word, path=path):
        return os.path.abspath(found)
    problem = not_installed(f"there is no program `{word}`", f"Install it, or correct `app.{key}`.")
    raise NotJudged(problem.cause, problem.remedy)


def not_installed(cause: str, remedy: str) -> Problem:
    in_container = bool(os.environ.get("INVARY_IN_CONTAINER"))
    return Problem("unjudgeable", cause, _IN_CONTAINER if in_container else remedy)
