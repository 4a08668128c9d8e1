"""The ways in which a worker runs.

`fork` loads the user's code once and forks each sample. `spawn` starts a command for each sample.
For tests, what is called a sample here is a whole round.
`once` is that command for Python code: it loads the code, runs one sample, and ends.
`answer` makes a command of a function: it reads one input, and prints what the function returns.
`call` does the same with an input in JSON, which may hold keyword arguments.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .errors import described
from .forking import Snapshot
from .functions import load_function
from .supervisor import Supervisor, leave

Sample = Callable[[Any], "dict[str, Any]"]  # from its input to its result


def main(mode: str, shared: str) -> None:
    folder, root = Path(shared), os.getcwd()
    if mode == "spawn":
        Supervisor(folder).spawn_samples()
    sys.path[:0] = [root]
    if os.path.isdir("src"):
        sys.path.append(os.path.join(root, "src"))
    if mode in ("answer", "call"):
        _answer(shared, str if mode == "answer" else json.loads)
    settings = json.loads((folder / "settings.json").read_bytes())
    supervisor = Supervisor(folder) if mode == "fork" else None
    snapshot = Snapshot()
    if supervisor:
        supervisor.wait_until_asked()  # since the code may read the trusted roots as it is loaded

    def loaded(sample: Sample, found: dict[str, Any]) -> None:
        def run() -> dict[str, Any]:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # only a command reads its input there
            return sample(json.loads((folder / "input").read_bytes()))

        if supervisor:
            supervisor.fork_samples(run, snapshot, found)
        (folder / "loaded").touch()
        leave(folder, run)

    try:
        if "pytest" in settings:
            from .tests import load_tests

            load_tests(settings["pytest"], folder, loaded)
        else:
            loaded(load_function(settings["function"]), {})
    except BaseException as error:
        failure = {"error": {**described(error), "at_import": True}}
        if supervisor:
            supervisor.say(failure)
        leave(folder, lambda: failure)


def _answer(function: str, parsed: Callable[[str], Any]) -> NoReturn:
    answers = os.dup(1)
    os.dup2(2, 1)  # what the code prints is its log
    noted = os.environ.pop("INVARY_RESULT", os.devnull)
    try:
        result = load_function(function)([parsed(sys.stdin.read())])
    except Exception as raised:
        result = {"error": {**described(raised), "at_import": True}}
    if error := result.get("error"):
        Path(noted).write_text(json.dumps(result))
        for file, line in error["places"]:
            print(f'  File "{file}", line {line}', file=sys.stderr)
        sys.exit(f"{error['type']}: {error['message']}")
    with open(answers, "w", encoding="utf-8") as stream:
        stream.write(result["output"])
    sys.exit()
