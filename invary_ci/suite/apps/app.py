"""`app:`: the user's code, and how it is run."""

import re
from typing import Any

from msgspec import Struct

from invary_ci.agents.suite.agent import read_command, read_values
from invary_ci.base.node import Node
from invary_ci.suite.apps.keys import APP
from invary_ci.suite.config import Project
from invary_ci.suite.network import Network, read_network
from invary_ci.suite.shapes import Shape, fields, settings

_FUNCTION = r"(?:[^\0]+\.py|\w+(?:\.\w+)*):\w+(?:\.\w+)*"
_SET_BY_INVARY = r"(?:OPENAI|ANTHROPIC)_(?:BASE_URL|API_KEY)"


class App(Struct, frozen=True, kw_only=True):
    """It has one of `function`, `command` and `pytest`."""

    function: str | None = None
    command: tuple[str, ...] | None = None
    pytest: tuple[str, ...] | None = None  # its arguments
    interpreter: str = "python"
    values: dict[str, str] = {}
    passed: dict[str, str] = {}  # our variables, by the application's names
    timeout: float = 60
    reset: tuple[str, ...] | None = None
    workers: int | None = None
    network: Network = Network()

    @property
    def runs_alone(self) -> bool:
        """Tests are seldom written to run beside each other, and `reset` puts one state back."""
        return bool(self.reset) or (self.workers or int(self.pytest is not None)) == 1


def read_app(node: Node, project: Project) -> App:
    if not node.is_mapping:
        raise node.mismatch("a mapping", 'Write `app: {python: "MODULE:FUNCTION"}`.')
    given = fields(node, APP)
    if ("python" in given) == ("run" in given):
        raise node.error("`app` needs `python` or `run`", "Give exactly one.")
    if "run" in given:
        if "interpreter" in given:
            remedy = "Remove it, and make it the first word of `run`."
            raise given["interpreter"].error("`interpreter` has no effect beside `run`", remedy)
        return App(command=read_command(given["run"]), **process_settings(given, APP, project))
    if not re.fullmatch(_FUNCTION, function := given["python"].text()):
        raise given["python"].mismatch("MODULE:FUNCTION", 'Write it as "support.triage:classify".')
    return App(function=function, **process_settings(given, APP, project))


def process_settings(given: dict[str, Node], shape: Shape, project: Project) -> dict[str, Any]:
    values, passed = read_values(given.get("env"), project)
    for name in (*values, *passed):
        if re.fullmatch(_SET_BY_INVARY, name):
            raise given["env"].at([name]).error(f"`{name}` is set by Invary", "Remove it.")
    found = {k: v for k, v in settings(given, shape).items() if k in ("timeout", "workers")}
    if "interpreter" in given:
        found["interpreter"] = given["interpreter"].text()
        if not found["interpreter"] or "\0" in found["interpreter"]:
            raise given["interpreter"].mismatch("a program", "Write .venv/bin/python.")
    if "reset" in given:
        found["reset"] = read_command(given["reset"])
        if found.get("workers", 1) > 1:
            cause = "with `reset`, samples run one at a time"
            raise given["workers"].error(cause, "Remove `workers`.")
    return {**found, "values": values, "passed": passed, "network": read_network(given)}
