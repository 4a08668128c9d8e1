"""Doing once, before a fork, what libraries would otherwise do again in each.

An SDK puts off imports, type hints and validators until its first call. A sample says which of
those it needed, and the worker makes them itself. No value of a sample's comes back: it can only
name a library's modules, and types that the worker has already.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import json
import mmap
import os
import re
import sys
import types
import typing
from array import array
from collections.abc import Iterator
from pathlib import Path
from select import select  # before a test can mock it
from typing import Any

from .forking import Libraries

_CACHE = type(functools.cache(len))
_HINTS = (type(typing.IO[str]), types.GenericAlias, getattr(types, "UnionType", types.GenericAlias))
_TYPES = (type, *_HINTS)
_COPY_NOW = 23  # MADV_POPULATE_WRITE, which Linux before 5.14 refuses
# Linux's calls. The second takes many runs of pages at once, and that advice since 6.13.
_PIDFD_OPEN, _PROCESS_MADVISE = 434, 440
_RUNS_AT_ONCE = 128
_OWN_PAGES = re.compile(rb"\x81{1,16}")  # in the page map: present, and no other process's
_PRIVATE_MAPPING = re.compile(rb"(?m)^(\w+)-(\w+) rw-p")
_LARGEST_MAPPING = 2**30


class Warmer:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "lesson.json"
        self._libraries = Libraries()
        self._known: dict[int, Any] = {}  # types and caches, whose ids are the same in a fork
        self._done: set[str] = set()
        # The address and size of each run that a sample wrote to. Reading an array copies no page.
        self._pages = array("Q")
        self._libc: Any = None
        with contextlib.suppress(Exception):
            import ctypes

            libc = ctypes.PyDLL(None)
            libc.madvise.argtypes = [ctypes.c_void_p] * 3
            libc.syscall.argtypes = [ctypes.c_void_p] * 6
            self._libc = libc
        self._forks = 0  # since the last lesson that changed this process
        self._survey()

    def count_fork(self) -> None:
        self._forks += 1

    def copy_pages(self, until_readable: int) -> None:
        """In a fork that waits. Its first write to a page copies that page, which is the larger
        part of a short sample's time. Copying ahead changes no byte.
        """
        if not self._libc or self._looks_closely:
            return
        libc, step = self._libc, 2 * _RUNS_AT_ONCE
        ourselves = libc.syscall(_PIDFD_OPEN, os.getpid(), 0, 0, 0, 0)
        with contextlib.suppress(ValueError):  # `select` takes no high number
            for at in range(0, len(self._pages), step):
                if select([until_readable], [], [], 0)[0]:
                    break
                runs = self._pages[at : at + step]
                vector = runs.buffer_info()[0], len(runs) // 2
                if libc.syscall(_PROCESS_MADVISE, ourselves, *vector, _COPY_NOW, 0) < 0:
                    for address, size in zip(runs[::2], runs[1::2]):
                        libc.madvise(address, size, _COPY_NOW)
        if ourselves >= 0:
            os.close(ourselves)

    def teach(self) -> None:
        """In a fork, after its sample."""
        lesson: dict[str, Any] = {}
        with contextlib.suppress(Exception):
            if self._looks_closely:
                lesson["pages"] = [each for run in self._written_pages() for each in run]
            has_news = self._looks_closely or len(sys.modules) != len(self._modules)
            if has_news and self._setup == _setup():  # a library may depend on it
                late = [name for name in list(sys.modules) if name not in self._modules]
                lesson["modules"] = [name for name in late if name in self._libraries]
                lesson["calls"] = list(self._calls()) if self._looks_closely else []
        if any(lesson.values()):
            self._file.write_text(json.dumps(lesson))

    def learn(self) -> bool:
        """From the last sample. Whether that has changed this process."""
        if not self._file.exists():
            return False
        lesson = {}
        with contextlib.suppress(ValueError):
            lesson = json.loads(self._file.read_bytes())
        self._file.unlink()
        self._pages = array("Q", lesson.get("pages", ())) or self._pages
        steps = [*lesson.get("modules", ()), *lesson.get("calls", ())]
        steps = [each for each in steps if repr(each) not in self._done]
        for step in steps:
            self._done.add(repr(step))
            with contextlib.suppress(Exception):
                importlib.import_module(step) if isinstance(step, str) else self._call(*step)
        if steps:
            self._forks = 0
            self._survey()
        return bool(steps)

    @property
    def _looks_closely(self) -> bool:
        """That costs as much as a sample. Later cases may take other ways through a library."""
        return self._forks in (1, 16, 256)

    def _survey(self) -> None:
        kinds = (_CACHE, *_TYPES)
        # By `type`, since `isinstance` would wake a lazy proxy.
        self._known.update((id(o), o) for o in gc.get_objects() if issubclass(type(o), kinds))
        self._deferred = list(filter(_is_deferred, self._known.values()))
        self._modules, self._setup = set(sys.modules), _setup()
        gc.freeze()  # so the next survey sees only what is new

    def _call(self, number: int, arguments: list[int], flags: dict[str, bool]) -> None:
        known = self._known[number]
        if type(known) is _CACHE:
            known(*(self._known[each] for each in arguments), **flags)
        else:
            known.model_rebuild()

    def _calls(self) -> Iterator[list[Any]]:
        """Of cached functions from types to types. Any other may have read a file or the clock."""
        for model in self._deferred:
            if not _is_deferred(model) and self._is_library_type(model):
                yield [id(model), [], {}]
        for cache in self._known.values():
            for arguments, flags in _cached_calls(cache) if type(cache) is _CACHE else ():
                if (
                    arguments
                    and all(id(each) in self._known for each in arguments)
                    and all(isinstance(each, bool) for each in flags.values())
                    and cache.__module__ in self._libraries
                    and all(map(self._is_library_type, arguments))
                    and _is_of_types(cache(*arguments, **flags))
                ):
                    yield [id(cache), list(map(id, arguments)), flags]

    def _is_library_type(self, value: Any) -> bool:
        """Whether it has no part of the user's, nor one that was made at run time."""
        if issubclass(type(value), _HINTS):
            parts = typing.get_origin(value), *typing.get_args(value)
            return all(map(self._is_library_type, parts))
        kind = value if issubclass(type(value), type) else type(value)
        if kind.__module__ == "builtins":
            return True
        return (
            kind.__module__ in self._libraries
            and vars(sys.modules[kind.__module__]).get(kind.__name__) is kind
        )

    def _written_pages(self) -> Iterator[tuple[int, int]]:
        """Of the mappings that the worker has too, and shares with no file or process."""
        with open(f"/proc/{os.getppid()}/maps", "rb") as maps:
            private = _PRIVATE_MAPPING.findall(maps.read())
        with open("/proc/self/pagemap", "rb", buffering=0) as states:
            for first, last in private:
                start, size = int(first, 16), min(int(last, 16) - int(first, 16), _LARGEST_MAPPING)
                count, at = size // mmap.PAGESIZE, start // mmap.PAGESIZE
                for run in _OWN_PAGES.finditer(os.pread(states.fileno(), 8 * count, 8 * at)[7::8]):
                    yield start + run.start() * mmap.PAGESIZE, len(run[0]) * mmap.PAGESIZE


def _setup() -> object:
    return dict(os.environ), list(sys.path)


def _cached_calls(cache: Any) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    """CPython's key is the arguments, and then after a mark each keyword and its value."""
    if cache.cache_info().currsize and not cache.cache_parameters()["typed"]:
        tables = [o for o in gc.get_referents(cache) if type(o) is dict and o is not vars(cache)]
        for key in [each for each in tables[-1] if type(each) is tuple]:
            mark = next((at for at, each in enumerate(key) if type(each) is object), len(key))
            yield key[:mark], dict(zip(key[mark + 1 :: 2], key[mark + 2 :: 2]))


def _is_deferred(value: Any) -> bool:
    """Whether it is a pydantic model that has put off building its validator."""
    own = vars(value) if issubclass(type(value), type) else {}
    is_built = own.get("__pydantic_complete__", True)
    return not is_built and bool(own.get("model_config", {}).get("defer_build"))


def _is_of_types(value: Any) -> bool:
    if type(value) in (dict, tuple, list, frozenset):
        return bool(value) and all(
            map(_is_of_types, value.values() if type(value) is dict else value)
        )
    kind = type(value)
    return issubclass(kind, _TYPES) or kind.__module__ in ("typing", "pydantic.type_adapter")
