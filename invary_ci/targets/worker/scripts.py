"""Running a Python command in a fork that has its libraries imported already.

The user's own code is never loaded here. It runs from its first line in each fork, so what it reads
or makes on import, such as a variable, a client or a random key, is that process's own.

Invary writes `settings.json` and then one byte: `i` to import, and any other to fork.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import io
import json
import os
import runpy
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, NoReturn

from .forking import Libraries, Snapshot, file_of
from .supervisor import Supervisor

_PATCH_OTHERS = {"gevent", "eventlet"}  # so they must be imported first, and by the user's code
_MAIN_ALIAS = "__mp_main__"  # importing multiprocessing gives `__main__` this second name


class _Imports:
    """As a finder, it notes each import of a fork, with the variables that it was made under."""

    def __init__(self) -> None:
        self._libraries = Libraries()
        self._ours = {*sys.modules, _MAIN_ALIAS}
        self._noted: dict[str, dict[str, str]] = {}
        self._variables: dict[str, str] = {}

    def load(self, libraries: dict[str, dict[str, str]]) -> None:
        """Code often loads a `.env` file first, and a library may read that as it is imported."""
        before: dict[str, str | None] = {}
        for name, variables in libraries.items():
            for key, value in variables.items():
                if os.environ.get(key) != value:
                    before.setdefault(key, os.environ.get(key))
                    os.environ[key] = value
            with contextlib.suppress(Exception):
                importlib.import_module(name)
        for key, former in before.items():
            os.environ.pop(key, None) if former is None else os.environ.update({key: former})

    def obstacle(self, folder: str) -> str | None:
        """`folder` is where the command would look first for a module."""
        if not os.access(f"/proc/{os.getppid()}/fd", os.R_OK):
            return "a fork could not open Invary's pipes"
        for name in sys.modules.keys() - self._ours:
            if file_of(name) and not (name in self._libraries or name.startswith("invary_worker.")):
                return f"a library imports `{name}`"
        files = os.listdir(folder) if os.path.isdir(folder) else []
        hidden = {each[:-3] for each in files if each.endswith(".py")} - {"__main__"}
        return next((f"it has its own `{name}`" for name in hidden & sys.modules.keys()), None)

    def watch(self) -> None:
        self._variables = dict(os.environ)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self._noted.setdefault(name, dict(os.environ.items() - self._variables.items()))

    def of_libraries(self, own_values: list[str]) -> dict[str, dict[str, str]]:
        """Without those that may have read one of this process's `own_values`."""
        return {
            name: variables
            for name, variables in list(self._noted.items())
            if name in self._libraries
            and not any(own in value for value in variables.values() for own in own_values)
            and _PATCH_OTHERS.isdisjoint(sys.modules)
        }


class Scripts(Supervisor):
    def serve(self) -> NoReturn:
        snapshot, imports = Snapshot(), _Imports()
        while True:
            asked = self.wait_until_asked()
            settings = json.loads((self._folder / "settings.json").read_bytes())
            if asked == b"i":
                imports.load(settings["libraries"])
                self.say({"obstacle": snapshot.obstacle() or imports.obstacle(settings["path"])})
            elif pid := snapshot.fork():
                self._await_sample(pid)
            else:
                snapshot.rewind()
                self._run(settings, imports)

    def _run(self, settings: dict[str, Any], imports: _Imports) -> NoReturn:
        code, pid = 1, os.getpid()
        try:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._become_sample()
            os.environ.update(settings["variables"])
            sys.path[:0] = filter(None, [settings["path"]])
            imports.watch()
            code = _as_main(settings["arguments"])
            if os.getpid() == pid:  # the code may have forked
                found = imports.of_libraries(list(settings["variables"].values()))
                (self._folder / "libraries.json").write_text(json.dumps(found))
        finally:
            os._exit(code)


def _as_main(arguments: list[str]) -> int:
    """All that the interpreter would do with these, to its end. Gives the exit code."""
    code: Any = 0
    main = sys.modules["__main__"] = type(sys)("__main__")
    if _MAIN_ALIAS in sys.modules:
        sys.modules[_MAIN_ALIAS] = main
    try:
        if arguments[0] == "-m":
            sys.argv = ["-m", *arguments[2:]]
            runpy._run_module_as_main(arguments[1])  # type: ignore[attr-defined]
        else:
            sys.argv, file = arguments, os.path.abspath(arguments[0])
            main.__file__ = file
            exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))
    except SystemExit as leaving:
        code = leaving.code or 0
    except BaseException as error:
        frames = error.__traceback__
        traceback.print_exception(type(error), error, frames and frames.tb_next)
        code = 1
    if not isinstance(code, int):
        print(code, file=sys.stderr)
        code = 1
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for each in (*gc.get_objects(), sys.stdout, sys.stderr):
        # A thread may still be reading stdin, and so hold its lock.
        if issubclass(type(each), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(OSError, ValueError):
                if each.writable():
                    each.flush()
    return int(code) & 0xFF


def main(_: str, shared: str) -> None:
    Scripts(Path(shared)).serve()
