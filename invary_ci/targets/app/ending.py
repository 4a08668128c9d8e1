"""How one sample of the user's code ended, and that in words: its failure, or a problem."""

import os
import re
import signal
from pathlib import Path
from typing import Any

from msgspec import Struct

from invary_ci.checks.finding import Flaw
from invary_ci.common.errors import Problem, place
from invary_ci.common.files import MEGABYTE, is_inside, relative_name
from invary_ci.common.text import clip
from invary_ci.run.process import MOST_OUTPUT_BYTES, Limit
from invary_ci.targets.app.spec import App
from invary_ci.trace import Conduct

_MISSING_PACKAGE = (
    r"No module named '?(\w+)(?:'|$)"
    r"|Cannot find package '([^']+)'|Cannot find module '([^'./][^']*)'"
)
_PYTHON_FRAME = r'File "([^"]+)", line (\d+)'
_NODE_FRAME = r"^\s+at (?:.*\()?(?:file://)?(/[^:\n]+):(\d+):\d+"
_ERROR_LINE = r"^(?:[\w.]*(?:Error|Exception)\b|panic:).*"
_PARTICULARS = r""""[^"]*"?|'[^']*'?|\d+"""  # quotations and numbers differ within one error
_IN_CONTAINER = (
    "The container action has none of your project's programs or packages. Install them in an "
    "earlier step, and add `/composite` before the `@` in `uses:`, to run in the job's environment."
)


class Raised(Struct, frozen=True):
    """An exception, as a worker describes it."""

    type: str
    message: str
    places: tuple[tuple[str, int], ...] = ()  # the project's own files and lines, innermost last
    turn: int | None = None
    phase: str | None = None  # a test's `setup` or `teardown`
    at_import: bool = False
    bases: tuple[str, ...] = ()  # of its type, where the project defines that
    is_not_found: bool = False  # what the suite names is not there
    missing_package: str | None = None


class Ending(Struct, frozen=True, kw_only=True):
    output: str = ""  # what the function returned, or the command printed
    outlines: dict[str, Any] = {}  # of a service's replies
    beside: dict[str, Any] = {}  # their statuses and other values
    conduct: Conduct | None = None
    error: Raised | None = None
    skipped: str | None = None  # a test's reason
    is_expected_to_fail: bool = False
    tests: "dict[str, Ending]" = {}  # of a round, where a JUnit file tells of each
    # The rest is what Invary saw from outside.
    exit_code: int | None = None  # set where the process ended before its work was done
    limit: Limit | None = None  # that it was stopped at
    flaw: Flaw | None = None  # of a service, whose runner has put it in words
    stderr: str = ""
    printed: str = ""  # the end of its stdout, where that is not its answer
    telling_lines: tuple[str, ...] = ()  # in which a command says what failed
    left_running: tuple[str, ...] = ()
    problem: Problem | None = None  # it could not be run


def setup_problem(ending: Ending, app: App) -> Problem | None:
    error = ending.error
    if ending.problem:
        return ending.problem
    if error and error.is_not_found:
        return app.not_found(error.message, last_words(ending.stderr) if error.at_import else "")
    if error and error.missing_package:
        where = f", which {place(*error.places[-1])} imports" if error.places else ""
        cause = f"`{app.interpreter}` has no package `{error.missing_package}`{where}"
        return not_installed(cause, "Install it, or set `app.interpreter` to the project's Python.")
    if app.command and ending.exit_code and (found := re.search(_MISSING_PACKAGE, ending.stderr)):
        cause = f"`{app.command[0]}` finds no package `{found[found.lastindex or 0]}`"
        return not_installed(cause, "Install the application's packages.")
    return None


def not_installed(cause: str, remedy: str) -> Problem:
    in_container = bool(os.environ.get("INVARY_IN_CONTAINER"))
    return Problem("unjudgeable", cause, _IN_CONTAINER if in_container else remedy)


def failure_of(ending: Ending, app: App, root: Path) -> Flaw | None:
    """Its code is the same for each sample that ends in the same way, at the same place.

    It has advice where its check's own, which is about a line of code, does not fit.
    """
    if ending.flaw:
        return ending.flaw
    if ending.limit:
        return stopped_at(ending.limit, app)
    if ending.error:
        return _raised(ending.error)
    if ending.exit_code is None:
        return None
    how = how_it_ended(ending.exit_code) + ("" if app.command else " before it returned")
    where, said = place_in(ending.stderr, root), last_words(ending.stderr)
    advice = "Make the code return or raise, where it now ends its process."
    if ending.exit_code < 0:
        advice = "Look for a crash in native code, or for a lack of memory."
    elif app.command:
        advice = "Mend the command, or make it handle this reply. It must end with exit code 0."
    evidence = f"it {how}" + (f" at {where}" if where else "") + (f": {said}" if said else "")
    code = f"exit:{where or re.sub(_PARTICULARS, '', said)}"
    return Flaw(evidence, code, advice=advice, said=said)


def stopped_at(limit: Limit, app: App) -> Flaw:
    if limit == "time":
        why = f"at its `timeout` of {app.timeout:g} s"
        advice = (
            "Look for a loop or a wait that does not end. If it is only slow, raise `app.timeout`."
        )
    elif limit == "output":
        why = f"for more than {MOST_OUTPUT_BYTES // MEGABYTE} MB of output"
        advice = "Look for a loop that prints, or make the code print less."
    else:
        why = f"at its `max_calls` of {app.network.max_calls:,}"
        advice = "Give the code's loop an end. If it needs so many calls, raise `app.max_calls`."
    return Flaw(f"it was stopped {why}", limit, advice=advice)


def how_it_ended(exit_code: int) -> str:
    if -exit_code in signal.valid_signals():
        return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"ended with exit code {exit_code}"


def last_words(stderr: str) -> str:
    errors = re.findall(_ERROR_LINE, stderr, re.MULTILINE | re.IGNORECASE)
    return clip((errors or stderr.strip().splitlines() or [""])[-1].strip(), 300)


def _raised(error: Raised) -> Flaw:
    when = f"in turn {error.turn}, " if error.turn else ""
    advice = None if error.places else "Run the code by hand to see where this is raised."
    if error.at_import:
        when = "on import, "
        advice = "Mend the import. If it needs a variable, list that in `app.env`."
    elif error.phase:
        when = f"in {error.phase}, "
        advice = "Mend the fixture. The tests get only the variables of `app.env`."
    named = [error.type, *(place(*each) for each in error.places[-1:])]
    words = " ".join(_explained(_without_diff(error.message)).split())
    message = clip(re.sub(r" at 0x[0-9a-f]{6,}", "", words), 400)
    evidence = when + " at ".join(named) + (f": {message}" if message else "")
    return Flaw(evidence, ":".join(named), advice=advice, said=message)


def _explained(message: str) -> str:
    """On one line, pytest's `+ where` reads as a sum, and which function a name is adds nothing."""
    message = re.sub(
        r"\n +\+ +(?:where|and) +<function \S+ at 0x\w+> = [\w.]+(?=\n|$)", "", message
    )
    message = re.sub(r"<function (\S+) at 0x\w+>(?=\()", r"\1", message)
    return re.sub(r"\n +\+ +(where|and) ", r", \1 ", message)


def _without_diff(message: str) -> str:
    """pytest's is unreadable on one line, and adds nothing unless it has shortened the values."""
    first = message.partition("\n")[0]
    signs = "-+?" if first.startswith("assert ") and "..." not in first else "?"
    return re.sub(rf"\n +(?:[{signs}] (?! +(?:where|and) ).*|Full diff:)", "", message)


def place_in(stderr: str, root: Path) -> str | None:
    """The innermost line of the project's own in a trace of Python's or of Node's."""
    frames = re.findall(_PYTHON_FRAME, stderr)[::-1] + re.findall(_NODE_FRAME, stderr, re.MULTILINE)
    for file, line in frames:
        is_own = not re.search(r"site-packages|node_modules|[<\0]", file)
        if is_own and is_inside(root / file, root):
            return place(relative_name(root / file, root), int(line))
    return None
