"""Doing several things at once: waiting in an event loop, and computing on all cores."""

import asyncio
import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

_PART = 500  # items: about what a fork costs, several times over
_MOST_PROCESSES = 8
_inherited: list[Any] = []
_left_open: list[asyncio.Runner] = []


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


async def at_once(work: Iterable[Awaitable[Value]]) -> list[Value]:
    """If one fails, the others end first, and their processes with them."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


def in_own_loop(work: Coroutine[None, None, Value], leaves_open: bool = False) -> Value:
    """A notebook or an async test has an event loop running, and a run needs one of its own.

    The next call goes on in a loop that this one `leaves_open`, with the tasks that are in it.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    if threading.current_thread() is not threading.main_thread():
        return asyncio.run(work)
    runner = _left_open.pop() if _left_open else asyncio.Runner(loop_factory=asyncio.new_event_loop)
    if not leaves_open:
        with runner:
            return runner.run(work)
    _left_open.append(runner)
    return runner.run(work)


@atexit.register
def _close_loop() -> None:
    while _left_open:
        _left_open.pop().close()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_left_open.clear)
