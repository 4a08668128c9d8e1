"""Which presets with no entry have a dummy in their key variables.

Not all: much code picks its provider, or skips a test, by which keys are set.
"""

import mmap
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from invary_ci.common.names import file_stem
from invary_ci.project.program import Program
from invary_ci.project.providers import PRESETS
from invary_ci.proxy.routes import DUMMY_KEY

AnyProgram = TypeVar("AnyProgram", bound=Program)

# Much cheaper than parsing a suite's cassettes. Within a body, the quotes would be escaped.
_CALLED = re.compile(rb'"provider": ?"([a-z]+)["/]')


def preset_keys(suite: str, folders: Iterable[Path], is_replay: bool) -> dict[str, str]:
    """Those that the suite's cassettes have calls to, and those whose key a recording has."""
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
