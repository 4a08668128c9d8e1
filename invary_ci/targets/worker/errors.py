"""An exception as plain values, with the line of the user's own code that it came from."""

from __future__ import annotations

import os
import sys
from typing import Any

_ROOT = os.path.realpath(os.getcwd())
_OURS = os.path.dirname(os.path.realpath(__file__))
_LONGEST = 2000


class NotFound(Exception):
    """What the suite names is not there, which is no failure of the application's."""


def project_file(path: str) -> str | None:
    """Its name from the project's root, unless it is installed there or lies elsewhere."""
    real = os.path.realpath(os.path.join(_ROOT, path))
    parts = real[len(_ROOT) :].strip(os.sep).split(os.sep)
    is_installed = "site-packages" in parts or "dist-packages" in parts or real.startswith(_OURS)
    if is_installed or not real.startswith(os.path.join(_ROOT, "")) or not os.path.isfile(real):
        return None
    return "/".join(parts)


def described(error: BaseException) -> dict[str, Any]:
    while type(error).__name__.endswith("ExceptionGroup") and getattr(error, "exceptions", None):
        error = getattr(error, "exceptions")[0]  # noqa: B009
    frames, step = [], error.__traceback__
    while step:
        frames.append((step.tb_frame.f_code.co_filename, step.tb_lineno))
        step = step.tb_next
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 1))
        message = error.msg
    named = [(project_file(file), line) for file, line in frames[-200:]]
    return {
        "type": type(error).__name__,
        "bases": _bases(type(error)),
        "message": message[:_LONGEST].encode(errors="replace").decode(),
        "places": [place for place in named if place[0]],
        "is_not_found": isinstance(error, NotFound),
        "missing_package": _missing_package(error),
    }


def _bases(kind: type) -> list[str]:
    """Of a class of the project's own, as far as the first that is not."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if not (file and project_file(file)):
        return []
    return [name for base in kind.__bases__ for name in (base.__name__, *_bases(base))]


def _missing_package(error: BaseException) -> str | None:
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    # A missing part of a package that is there is a mistake in the code, and not in the setup.
    return name if name and "." not in name else None
