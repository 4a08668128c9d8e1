"""What it takes for a fork to behave as a new process would.

It still differs in that all forks start from the values that the import computed, and that none
runs `atexit` handlers.
"""

from __future__ import annotations

import contextlib
import gc
import glob
import os
import random
import stat
import sys
import threading
from pathlib import Path
from typing import Any


def children() -> list[int]:
    """Those of this process. Only Linux tells."""
    if sys.platform != "linux":
        return []
    try:
        listed: list[bytes] = []
        for thread in os.listdir("/proc/self/task"):
            with open(f"/proc/self/task/{thread}/children", "rb", buffering=0) as own:
                listed += own.read().split()
        return list(map(int, listed))
    except OSError:  # not every kernel has those lists, and asking of each process is slower
        every = map(int, filter(str.isdigit, os.listdir("/proc")))
        return [pid for pid in every if _has_child(os.P_PID, pid)]


def _has_child(kind: int, pid: int) -> bool:
    try:
        os.waitid(kind, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class Libraries:
    """The modules that are none of the user's, and so may be imported before a fork."""

    def __init__(self) -> None:
        standard = os.path.dirname(os.__file__)
        installed = [os.path.abspath(each) for each in sys.path if each.endswith("-packages")]
        self._folders = tuple(os.path.join(each, "") for each in (standard, *installed))
        self._own = {name for folder in installed for name in _installed_by_path(folder)}

    def __contains__(self, module: str) -> bool:
        is_installed = file_of(module).startswith(self._folders)
        return is_installed and module.partition(".")[0] not in self._own


def file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""


def _installed_by_path(folder: str) -> set[str]:
    """A package that came from a folder or a URL, and not from an index, may be the user's own."""
    names = set()
    for mark in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "direct_url.json")):
        with contextlib.suppress(OSError, ValueError):
            rows = Path(mark).with_name("RECORD").read_text("utf-8").splitlines()
            names |= {row.partition("/")[0].partition(".")[0] for row in rows}
    return names


class Snapshot:
    """Made before the user's code is loaded."""

    def __init__(self) -> None:
        self._open = {(status.st_dev, status.st_ino) for _, status in _open_files()}
        self._inherited: set[tuple[int, int]] = set()  # numbers and inodes
        self._offsets: dict[int, int] = {}
        self._is_seeded = False
        self._modules = 0
        seed = random.seed

        def noting_seed(a: Any = None, version: int = 2) -> None:
            self._is_seeded = a is not None
            seed(a, version)

        random.seed = noting_seed

    def obstacle(self) -> str | None:
        """Why the loaded code cannot be forked: a fork would lose this, or share it."""
        if sys.platform != "linux":
            return "forking is safe only on Linux"
        if threading.active_count() > 1:
            return "it starts a thread when it is imported"
        if children():
            return "it starts a process when it is imported"
        import fcntl

        for number, status in _open_files():
            self._inherited.add((number, status.st_ino))
            if (status.st_dev, status.st_ino) in self._open or stat.S_ISCHR(status.st_mode):
                continue
            access = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE
            if not stat.S_ISREG(status.st_mode) or access == os.O_RDWR:
                return "it opens a connection or a database when it is imported"
            if access == os.O_RDONLY:
                self._offsets.setdefault(number, os.lseek(number, 0, os.SEEK_CUR))
        return None

    def fork(self) -> int:
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            if platform := sys.modules.get("platform"):
                with contextlib.suppress(Exception):
                    platform.processor()  # an SDK asks for it, and it starts a process each time
            gc.freeze()  # or a fork's first collection would copy every page
        state = random.getstate() if self._is_seeded else None
        if pid := os.fork():
            return pid
        if state:  # Python seeds each fork anew
            random.setstate(state)
        _seed_numpy_anew()
        return 0

    def rewind(self) -> None:
        """All forks share the position in a file that the import has left open."""
        for number, offset in self._offsets.items():
            os.lseek(number, offset, os.SEEK_SET)

    def let_go(self) -> bool:
        """Closes a fork's files, unless it holds something that only its end would release.

        That is a thread, a process, or a file whose lock a mapping may keep.
        """
        if len(os.listdir("/proc/self/task")) > 1 or _has_child(os.P_ALL, 0):
            return False
        files = _open_files()
        for number, status in files:
            is_inherited = number <= 2 or (number, status.st_ino) in self._inherited
            if stat.S_ISREG(status.st_mode) and not is_inherited:
                return False
        for number, _ in files:
            os.close(number)
        return True


def _seed_numpy_anew() -> None:
    """Unless the user's code has seeded it, which leaves it with no seed sequence of its own."""
    with contextlib.suppress(KeyError, AttributeError):
        module = sys.modules["numpy.random"]
        if module.get_bit_generator().seed_seq is not None:
            module.seed()


def _open_files() -> list[tuple[int, os.stat_result]]:
    found = []
    for name in os.listdir("/proc/self/fd") if os.path.isdir("/proc/self/fd") else ():
        with contextlib.suppress(OSError):
            found.append((int(name), os.fstat(int(name))))
    return found
