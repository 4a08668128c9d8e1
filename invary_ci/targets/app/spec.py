"""`app:`: the user's code, and how it is run."""

import re
import sys
from pathlib import Path
from typing import Any

import msgspec

from invary_ci.common.errors import Problem
from invary_ci.common.node import Node
from invary_ci.project.config import Project
from invary_ci.project.program import (
    COMMAND,
    ENV,
    NETWORK_KEYS,
    Program,
    read_command,
    read_program,
)
from invary_ci.project.shapes import TEXT, Shape, about, fields, number, record, settings, whole
from invary_ci.targets.service.spec import HTTP, Http, read_http

START_SCRIPT = str(Path(__file__).parents[1] / "worker" / "start.py")
FUNCTION = r"(?:[^\0]+\.py|\w+(?:\.\w+)*):\w+(?:\.\w+)*"
PROCESS_KEYS = {
    "interpreter": about(
        "The project's Python, as a path or as a list such as `[poetry, run, python]`. "
        "Default: `python` on PATH.",
        COMMAND,
    ),
    "env": ENV,
    "timeout": about(
        "Seconds for one sample, not counting waits for the model. Default 60.", number(0.1, 86400)
    ),
    "reset": about("A command that runs before each sample, to put local state back.", COMMAND),
    "workers": about(
        "The most samples to run at once. Tests run one session at a time unless you raise it.",
        whole(1, 256),
    ),
    **NETWORK_KEYS,
}
APP = about(
    "Your own code, which writes the requests.",
    record(
        {
            "python": about("The function to call, as MODULE:FUNCTION or FILE.py:FUNCTION.", TEXT),
            "run": about(
                "A command that reads its input on stdin, and prints its answer.", COMMAND
            ),
            "serve": about("A command that starts a service on $PORT.", COMMAND),
            "http": HTTP,
            **PROCESS_KEYS,
        }
    ),
)


class App(Program, frozen=True, kw_only=True):
    """It has a `function` or a `command`."""

    function: str | None = None
    interpreter: str = "python"
    wrapper: tuple[str, ...] = ()  # the words before it, such as `poetry run`
    reset: tuple[str, ...] | None = None
    workers: int | None = None

    @property
    def python(self) -> tuple[str, ...]:
        return *self.wrapper, self.interpreter

    @property
    def as_command(self) -> tuple[str, ...]:
        """It reads one input on stdin, and prints the answer."""
        return self.command or (*self.python, START_SCRIPT, "answer", self.function or "")

    @property
    def runs_alone(self) -> bool:
        """`reset` puts one state back."""
        return bool(self.reset) or self.workers == 1

    def not_found(self, cause: str, said: str) -> Problem:
        """What its suite names is not there. `said` are its last words, if it ended on import."""
        return Problem("unjudgeable", cause, "Correct `app.python`.")


class TestsApp(App, frozen=True, kw_only=True):
    """With no `command`, it is pytest in the Python worker."""

    runner: str  # its key in a suite

    @property
    def runs_alone(self) -> bool:
        """Tests are seldom written to run beside each other."""
        return super().runs_alone or not self.workers

    def not_found(self, cause: str, said: str) -> Problem:
        remedy = f"Correct `{self.runner}`, or the test's ids."
        return Problem("unjudgeable", f"{cause}: {said}" if said else cause, remedy)


class ServiceApp(App, frozen=True, kw_only=True):
    """Its `command` starts it."""

    http: Http

    @property
    def as_command(self) -> tuple[str, ...]:
        module, http = "invary_ci.targets.service.once", msgspec.json.encode(self.http).decode()
        return (sys.executable, "-P", "-m", module, http, *self.command)


def read_app(node: Node, project: Project) -> App:
    if not node.is_mapping:
        raise node.mismatch("a mapping", 'Write `app: {python: "MODULE:FUNCTION"}`.')
    given = fields(node, APP)
    if len(ways := given.keys() & {"python", "run", "serve"}) != 1:
        raise node.error("`app` needs `python` or `run`, or `serve`", "Give exactly one.")
    if "interpreter" in given and (way := ways.pop()) != "python":
        remedy = f"Remove it, and make it the first word of `{way}`."
        raise given["interpreter"].error(f"`interpreter` has no effect beside `{way}`", remedy)
    if ("serve" in given) != ("http" in given):
        remedy = 'Write `serve: [npm, start]` and `http: {route: POST /chat, body: "{input}"}`.'
        raise node.error("`serve` and `http` go together", remedy)
    if "serve" in given:
        found = process_settings(given | {"run": given["serve"]}, APP, project)
        if "PORT" in (variables := {*found["values"], *found["passed"]}):
            raise given["env"].at(["PORT"]).error("`PORT` is set by Invary", "Remove it.")
        return ServiceApp(http=read_http(given["http"], variables), **found)
    if "run" in given:
        return App(**process_settings(given, APP, project))
    if not re.fullmatch(FUNCTION, function := given["python"].text()):
        raise given["python"].mismatch("MODULE:FUNCTION", 'Write it as "support.triage:classify".')
    return App(function=function, **process_settings(given, APP, project))


def process_settings(given: dict[str, Node], shape: Shape, project: Project) -> dict[str, Any]:
    found = read_program(given, shape, project)
    found["workers"] = settings(given, shape).get("workers")
    if "interpreter" in given:
        words = [item.text() for item in given["interpreter"].items()] or [""]
        found["wrapper"], found["interpreter"] = tuple(words[:-1]), words[-1]
        if not all(words) or "\0" in "".join(words):
            raise given["interpreter"].mismatch("a program", "Write .venv/bin/python.")
    if "reset" in given:
        found["reset"] = read_command(given["reset"])
        if (found["workers"] or 1) > 1:
            cause = "with `reset`, samples run one at a time"
            raise given["workers"].error(cause, "Remove `workers`.")
    return found
