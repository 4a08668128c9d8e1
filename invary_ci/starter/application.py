"""The suite for an application, from its source or from what it was seen to do."""

import json
import math
import os
import re
import shutil
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec import Struct

from invary_ci.project.program import OTHER_HOSTS, HostRule, Network, Program
from invary_ci.project.writing import yaml_text
from invary_ci.run.environment import environment
from invary_ci.starter.runners import node_keys
from invary_ci.starter.sightings import SeenRunner, WatchedCommand

INPUT = "Hello"
MANY_TESTS = 30  # from which a first recording of ten samples each would cost too much
_TEST_RUNNER = re.compile(r"vitest|jest|gotestsum|mocha|ava|unittest|rspec|--test|test(?::\w+)?")
_SECONDS, _CALLS = Program().timeout, Network().max_calls
_HINTS = """\
    # expect: {call: TOOL, args: {NAME: VALUE}}  # a call that the model must make
    # assert: [{contains: TEXT}]  # what your code must return
"""


class EntryPoint(Struct, frozen=True):
    """The keys with which a suite starts the code."""

    app: dict[str, Any] = {}
    runner: dict[str, Any] = {}  # those of a suite of tests
    input: Any = INPUT
    is_test_run: bool = False  # of a runner that tells of no single test, and so is one case


def runs_tests(command: Sequence[str]) -> bool:
    """Unless its runner is known, or writes JUnit, its whole run is one case."""
    return any(_TEST_RUNNER.fullmatch(Path(word).stem) for word in command[:3])


def suite_of(
    entry: EntryPoint, app: Mapping[str, Any], more: Mapping[str, Any] = {}
) -> dict[str, str]:
    """Its text by its path. `app` and `more` are further keys, of the application and the suite."""
    own = {key: value for key, value in {**entry.app, **app}.items() if value}
    keys = {"kind": "tests" if entry.runner else "contract", **entry.runner, **more}
    text = yaml_text(keys | {"app": own} if own else keys)
    if entry.runner:
        return {"suites/tests.yaml": text}
    given = f"input: {json.dumps(entry.input, ensure_ascii=False)}"
    if entry.is_test_run:
        return {"suites/tests.yaml": f"{text}cases:\n  all:\n    {given}  # the tests ignore it\n"}
    case = f"first:\n    {given}  # put an input of your users' here\n{_HINTS}"
    return {"suites/app.yaml": f"{text}cases:\n  {case}"}


def tests_entry(
    root: Path, seen: WatchedCommand, session: SeenRunner, command: Sequence[str]
) -> EntryPoint:
    """Only the tests that called a model, each by the widest name that takes in no other."""
    calling = seen.calling_tests
    if session.runner != "pytest":
        return EntryPoint(runner=node_keys(root, session, calling))
    others = {scope for test in {*seen.tests} - calling for scope in _scopes(test)}
    for path in session.paths:  # what the user left out may be anything
        file, mark, rest = path.partition("::")
        others |= set(_scopes(f"{os.path.relpath(root / file, root)}::{rest}")[:-1] if mark else ())
    widest = (next(s for s in _scopes(test) if s not in others) for test in calling)
    runner = {"pytest": [*session.options, *sorted(set(widest))]}
    python = _interpreter(root, session.interpreter)
    # Poetry and its like keep an environment at a path that no other machine has.
    if python and os.path.isabs(python) and tuple(command[1:2]) == ("run",):
        wrapper = takewhile(
            lambda word: not Path(word).name.startswith(("python", "pytest")), command
        )
        if len(words := tuple(wrapper)) < len(command):
            return EntryPoint({"interpreter": [*words, "python"]}, runner)
    return EntryPoint({"interpreter": python}, runner)


def _scopes(test: str) -> list[str]:
    """Its file, its classes, its function, and itself."""
    parts = test.partition("[")[0].split("::")
    return list(
        dict.fromkeys([*("::".join(parts[:end]) for end in range(1, len(parts) + 1)), test])
    )


def _interpreter(root: Path, used: str) -> str | None:
    """None where a run would find that one by itself."""
    if Path(used).is_relative_to(root):
        own = Path(used).with_name("python")  # by which the workflows know an environment
        return (own if own.exists() else Path(used)).relative_to(root).as_posix()
    usual = shutil.which("python", path=environment(Program())["PATH"])
    is_usual = usual and Path(usual).parent == Path(used).parent and os.path.samefile(usual, used)
    return None if is_usual else used


def portable(root: Path, command: Sequence[str]) -> tuple[str, ...]:
    """With no path of this machine to a file of the project."""
    return tuple(f"./{w[len(f'{root}/') :]}" if w.startswith(f"{root}/") else w for w in command)


def hosts_of(seen: WatchedCommand, tests: Collection[str] | None) -> dict[str, HostRule]:
    """Those that the suite's `tests` called. One that a team's cassettes hold stays with them."""
    providers = {call.address for call in seen.model_calls}
    found: dict[str, HostRule] = {}
    for each in seen.requests:
        address = each.address
        if address in providers or (tests is not None and each.test not in {"", *tests}):
            continue
        name = address.host if address.port in (80, 443) else address.host_and_port
        if not each.is_in_cassette and re.fullmatch(r"[\w.-]+(?::\d+)?", name):
            # No recording can hold what is called while the tests are collected.
            is_early = tests is not None and not each.test and each.host_rule == "record"
            rule = "pass" if is_early else each.host_rule
            found[name] = "record" if "record" in (rule, found.get(name)) else rule
    if has_unseen_calls(seen):
        found[OTHER_HOSTS] = "record"
    return dict(sorted(found.items()))


def has_unseen_calls(seen: WatchedCommand) -> bool:
    """Whether a model's replies may lead the code further than the constructed ones did."""
    constructed = {call.test for call in seen.model_calls if not call.is_in_cassette}
    if seen.session:
        return bool(seen.uncalled_tools or constructed & seen.unfinished.keys())
    has_failed = seen.served.has_failed if seen.served and seen.stopped_by else seen.exit_code
    return bool(seen.uncalled_tools or has_failed)


def limits_of(seen: WatchedCommand) -> dict[str, int]:
    """Where a default would leave too little room."""
    calls = max(Counter(each.test for each in seen.requests).values(), default=0)
    seconds = 0 if seen.stopped_by else seen.longest_seconds
    wanted = {"timeout": (math.ceil(4 * seconds), _SECONDS), "max_calls": (2 * calls, _CALLS)}
    return {key: value for key, (value, default) in wanted.items() if value > default}
