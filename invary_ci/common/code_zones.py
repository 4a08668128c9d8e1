"""Whether a project's code may begin its day at another hour than its machine or UTC does."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from invary_ci.common.files import MEGABYTE

_NOT_SEARCHED = ("cassettes", "baselines", "node_modules", "__pycache__")
_MOST_FILES = 2000
# A zone by its name, its API or its offset, or else sums with hours, as in a cut-off at noon.
_OWN_DAY = re.compile(
    rb"(?:Africa|America|Asia|Atlantic|Australia|Etc|Europe|Indian|Pacific|US)/[A-Z]|\bTZ\b"
    rb"|(?i:zone_?(?:info|id|offset)|time_?zone\W{0,2}[(=:]|pytz|gettz|\.tz\b|location\("
    rb"|\.\w*hours?\b|hours?(?:['\"]| ?[=:])|3600|36e5|60 ?\* ?60)|[+-]\d\d:[03]0"
)


@cache
def may_have_own_day(root: Path) -> bool:
    """In doubt it may, since that only leaves more dates open."""
    try:
        return any(
            number >= _MOST_FILES or _OWN_DAY.search(_text_of(path))
            for number, path in enumerate(_files_in(root))
        )
    except OSError:
        return True


def _files_in(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        is_own = "pyvenv.cfg" not in files
        folders[:] = [n for n in folders if is_own and n not in _NOT_SEARCHED and n[0] != "."]
        yield from (Path(folder, name) for name in files if is_own and not name.endswith(".md"))


def _text_of(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() and path.stat().st_size <= MEGABYTE else b""
