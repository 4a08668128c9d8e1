"""Spreading work that only computes over the machine's cores."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_PART = 500  # items: about what a fork costs, several times over
_MOST_PROCESSES = 8
_inherited: list[Any] = []


def on_all_cores(
    work: Callable[[Sequence[Item]], list[Value]], items: Sequence[Item]
) -> list[Value]:
    """The same as `work(items)`. Forks inherit the work, since compiled schemas do not pickle."""
    starts = range(0, len(items), _PART)
    # A fork is safe only on Linux, and only while no other thread can hold a lock.
    if sys.platform != "linux" or threading.active_count() > 1 or len(starts) < 4:
        return work(items)
    processes = min(len(os.sched_getaffinity(0)), len(starts), _MOST_PROCESSES)
    if processes < 2:
        return work(items)
    from concurrent.futures import ProcessPoolExecutor  # these load all of multiprocessing
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(processes, get_context("fork"), _adopt, (work, items))
    try:
        return [value for part in pool.map(_work_on_part, starts) for value in part]
    finally:
        pool.shutdown(cancel_futures=True)


def _adopt(*work_and_items: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    gc.freeze()  # or a fork's first collection would copy every page
    _inherited[:] = work_and_items


def _work_on_part(start: int) -> Any:
    work, items = _inherited
    return work(items[start : start + _PART])
