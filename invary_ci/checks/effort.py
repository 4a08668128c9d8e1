"""A bound on the work of applying a schema to one value."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import Any

from invary_ci.common.walks import values_in

# Counted in steps, so that a verdict is the same on every machine. A step is about one keyword.
_STEPS, _STEPS_PER_VALUE, _MOST_STEPS = 100_000, 100, 1_000_000
_SECONDS = 10  # for patterns, each of which may take just under its own limit


class _Effort:
    def __init__(self, value: Any) -> None:
        self.value = value
        self.spent = 0
        self.allowed = _STEPS
        self.deadline = time.monotonic() + _SECONDS


_current: ContextVar[_Effort | None] = ContextVar("effort", default=None)


@contextmanager
def bounded(value: Any) -> Iterator[None]:
    """Inside another such block, the outer bound holds."""
    token = _current.set(_current.get() or _Effort(value))
    try:
        yield
    finally:
        _current.reset(token)


def spend(steps: int = 1) -> None:
    """Raises TimeoutError past the bound."""
    if (effort := _current.get()) is None:
        return
    effort.spent += steps
    if effort.spent > effort.allowed == _STEPS:  # few get so far, and need the value measured
        size = len(list(islice(values_in(effort.value), _MOST_STEPS // _STEPS_PER_VALUE)))
        effort.allowed = min(_MOST_STEPS, _STEPS + _STEPS_PER_VALUE * size)
    if effort.spent > effort.allowed or time.monotonic() > effort.deadline:
        raise TimeoutError
