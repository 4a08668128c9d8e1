"""The variables that a process of the user's gets."""

import mmap
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from invary_ci.common.names import file_stem
from invary_ci.common.redaction import SHORTEST_SECRET
from invary_ci.project.program import Program
from invary_ci.project.providers import PRESETS
from invary_ci.proxy.routes import DUMMY_KEY

AnyProgram = TypeVar("AnyProgram", bound=Program)

# Much cheaper than parsing a suite's cassettes. Within a body, the quotes would be escaped.
_CALLED = re.compile(rb'"provider": ?"([a-z]+)["/]')
_INHERITED = (
    *("PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "LD_LIBRARY_PATH"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "NODE_PATH", "JAVA_HOME"),
)
_DEFAULTS = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8", "NO_PROXY": "127.0.0.1"}


def environment(program: Program, also_inherited: Iterable[str] = ()) -> dict[str, str]:
    """A variable that holds a withheld key is left out, whatever its name."""
    sources = {name: name for name in (*_INHERITED, *also_inherited)} | program.passed
    found = {name: os.environ[source] for name, source in sources.items() if source in os.environ}
    # Ours comes last, so that `python` is found where the user has none.
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    passed = {name: found[name] for name, own in program.passed.items() if os.environ.get(own)}
    defaulted = {name: passed.get(name, value) for name, value in program.values.items()}
    merged = _DEFAULTS | found | {"PATH": path} | defaulted
    keys = [os.environ.get(name, "").strip() for name in program.withheld]
    keys = [key for key in keys if len(key) >= SHORTEST_SECRET]
    return {name: value for name, value in merged.items() if not any(k in value for k in keys)}


def preset_keys(suite: str, folders: Iterable[Path], is_replay: bool) -> dict[str, str]:
    """A dummy for each preset that the suite's cassettes have calls to, or whose key a recording
    has. Not for all: much code picks its provider, or skips a test, by which keys are set.
    """
    called: set[bytes] = set()
    for path in {path for at in folders for path in (at / file_stem(suite)).glob("*/*.json")}:
        with suppress(OSError, ValueError), path.open("rb") as file:
            called.update(_CALLED.findall(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    return {
        variable: DUMMY_KEY
        for name, preset in PRESETS.items()
        for variable in preset.key_variables * bool(preset.urls)
        if name.encode() in called
        or (not is_replay and any(map(os.environ.get, preset.key_variables)))
    }


def with_keys(program: AnyProgram, keys: Mapping[str, str]) -> AnyProgram:
    """What its `env` gives stays."""
    new = {name: value for name, value in keys.items() if name not in program.passed}
    return replace(program, values=new | program.values) if new else program
