"""How one sample of the user's code ended."""

from msgspec import Struct

from invary_ci.base.problem import Problem
from invary_ci.targets.process import Limit


class Raised(Struct, frozen=True):
    """An exception, as a worker describes it."""

    type: str
    message: str
    places: tuple[tuple[str, int], ...] = ()  # the project's own files and lines, innermost last
    turn: int | None = None
    phase: str | None = None  # a test's `setup` or `teardown`
    at_import: bool = False
    is_not_found: bool = False  # what the suite names is not there
    missing_package: str | None = None


class Ending(Struct, frozen=True, kw_only=True):
    output: str = ""  # what the function returned, or the command printed
    error: Raised | None = None
    skipped: str | None = None  # a test's reason
    is_expected_to_fail: bool = False
    # The rest is what Invary saw from outside.
    exit_code: int | None = None  # set where the process ended before its work was done
    limit: Limit | None = None  # that it was stopped at
    stderr: str = ""
    left_running: tuple[str, ...] = ()
    problem: Problem | None = None  # it could not be run
