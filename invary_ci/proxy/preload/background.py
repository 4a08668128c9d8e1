"""Tells Invary what a service's own code leaves for later, and which errors no reply shows.

sitecustomize.py loads this in a service. targets/service/background.py reads the notes.
"""

from __future__ import annotations

import functools
import itertools
import json
import os
import sys
import time
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator

_NOTES, _ROOT = os.environ["INVARY_NOTES"], os.environ["INVARY_ROOT"] + os.sep
_SHORTEST_SECONDS = 0.1
_ERROR_LEVEL = 40
_numbers = itertools.count()


def _note(**said: Any) -> None:
    with suppress(OSError), open(_NOTES, "ab", buffering=0) as notes:
        notes.write(json.dumps(said).encode() + b"\n")


def _place(code: Any, line: int) -> dict[str, Any] | None:
    """None outside the project's own code."""
    file = os.path.abspath(code.co_filename)
    if not file.startswith(_ROOT) or "-packages" in file or "<" in file:
        return None
    return {"file": file[len(_ROOT) :], "line": line, "function": code.co_name}


def _caller() -> dict[str, Any] | None:
    frame = sys._getframe(1).f_back
    return frame and _place(frame.f_code, frame.f_lineno)


def _begin(place: dict[str, Any] | None, seconds: Any = None) -> Callable[..., None]:
    """Returns what notes its end. Only a timer has `seconds`."""
    is_timer = isinstance(seconds, (int, float))
    if not place or (is_timer and not seconds >= _SHORTEST_SECONDS):
        return lambda *_: None
    work = f"{os.getpid()}.{next(_numbers)}"
    _note(begun=work, seconds=min(seconds, 1e9) if is_timer else None, **place)
    return lambda *_: _note(ended=work)


@contextmanager
def _pending(place: dict[str, Any] | None, seconds: Any = None) -> Iterator[None]:
    end = _begin(place, seconds)
    try:
        yield
    finally:
        end()


def _note_error(error: Any) -> None:
    while type(error).__name__.endswith("ExceptionGroup"):
        error = error.exceptions[0]
    if not isinstance(error, Exception):
        return
    place, trace = None, error.__traceback__
    while trace:
        place, trace = _place(trace.tb_frame.f_code, trace.tb_lineno) or place, trace.tb_next
    # A library's trouble with the network is its own. A task with wrong arguments has no line.
    if place or (type(error).__module__ == "builtins" and not isinstance(error, OSError)):
        with suppress(Exception):
            _note(error=type(error).__name__, message=str(error)[:20_000], **(place or {}))


def _noting(function: Any, error_in: Callable[..., Any]) -> Any:
    @functools.wraps(function)
    def noted(*arguments: Any, **options: Any) -> Any:
        _note_error(error_in(*arguments))
        return function(*arguments, **options)

    return noted


class _Sleep:
    """No function, since one that a class keeps would become a method."""

    def __init__(self) -> None:
        functools.update_wrapper(self, time.sleep)
        self._sleep = time.sleep

    def __call__(self, seconds: float) -> None:
        with _pending(_caller(), seconds):
            self._sleep(seconds)

    def __reduce__(self) -> str:
        return "sleep"


def _with_future(start: Any, watch: Callable[[Any], None] = lambda future: None) -> Any:
    @functools.wraps(start)
    def started(*arguments: Any, **options: Any) -> Any:
        future = start(*arguments, **options)
        if place := _caller():
            watch(future)
            future.add_done_callback(_begin(place))
        return future

    return started


def _asyncio(module: Any) -> None:
    sleep, loop = module.sleep, module.BaseEventLoop
    later = loop.call_later

    @functools.wraps(sleep)
    async def noted_sleep(delay: float, *arguments: Any, **options: Any) -> Any:
        with _pending(_caller(), delay):
            return await sleep(delay, *arguments, **options)

    def call_later(self: Any, delay: float, *arguments: Any, **options: Any) -> Any:
        if place := _caller():
            later(self, delay, _begin(place, delay))
        return later(self, delay, *arguments, **options)

    module.sleep, loop.call_later = noted_sleep, call_later
    module.create_task = _with_future(module.create_task)
    module.ensure_future = _with_future(module.ensure_future)
    loop.create_task = _with_future(loop.create_task)
    loop.run_in_executor = _with_future(loop.run_in_executor)


def _threading(module: Any) -> None:
    start = module.Thread.start

    @functools.wraps(start)
    def noted_start(self: Any) -> None:
        if place := _caller():
            run, end = self.run, _begin(place, getattr(self, "interval", None))

            def noted_run() -> None:
                try:
                    run()
                finally:
                    end()

            self.run = noted_run
        start(self)

    module.Thread.start = noted_start
    module.excepthook = _noting(module.excepthook, lambda told: told.exc_value)


def _thread_pool(module: Any) -> None:
    """Unlike asyncio, a pool is silent about an error that nobody asks for."""

    class Watched(module._base.Future):  # type: ignore[misc]
        is_asked = False

        def result(self, timeout: float | None = None) -> Any:
            self.is_asked = True
            return super().result(timeout)

        def exception(self, timeout: float | None = None) -> Any:
            self.is_asked = True
            return super().exception(timeout)

        def __del__(self) -> None:
            _note_error(None if self.is_asked else self._exception)

    pool = module.ThreadPoolExecutor
    pool.submit = _with_future(pool.submit, lambda future: setattr(future, "__class__", Watched))


def _starlette(module: Any) -> None:
    call = module.BackgroundTask.__call__

    async def __call__(self: Any) -> None:
        code = getattr(self.func, "__code__", None)
        with _pending((code and _place(code, code.co_firstlineno)) or {"function": "a task"}):
            await call(self)

    module.BackgroundTask.__call__ = __call__


def _logging(module: Any) -> None:
    def error_in(_: Any, record: Any = None) -> Any:
        is_told = record and record.levelno >= _ERROR_LEVEL and isinstance(record.exc_info, tuple)
        return record.exc_info[1] if is_told else None

    module.Logger.handle = _noting(module.Logger.handle, error_in)


def _traceback(module: Any) -> None:
    """socketserver and multiprocessing tell of an uncaught error in this way."""
    module.print_exc = _noting(module.print_exc, lambda *_: sys.exc_info()[1])


time.sleep = _Sleep()  # type: ignore[assignment]
sys.excepthook = _noting(sys.excepthook, lambda kind, error, trace: error)
PATCHES = {
    "asyncio": _asyncio,
    "threading": _threading,
    "concurrent.futures.thread": _thread_pool,
    "starlette.background": _starlette,
    "logging": _logging,
    "traceback": _traceback,
}
