"""Which files under suites/ are suites."""

import os
import re
from pathlib import Path

from invary_ci.common.documents import parse_document
from invary_ci.common.errors import InvaryError, nearest, suggest
from invary_ci.common.files import MAX_DOCUMENT_BYTES

KIND_NAMES = ("contract", "canary", "faults", "attacks", "tests")
_ANY_KIND = "|".join(KIND_NAMES)
_KNOWN_KIND = re.compile(
    rf"""^\{{? ?["']?kind["']? *[:：][ \t]*["']?(?:{_ANY_KIND})["']?[ \t]*(?:[,#\r]|$)""",
    re.MULTILINE,
)


def has_suite_suffix(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml")) and not name.startswith(".")


def yaml_files(folder: Path) -> list[Path]:
    listed = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in listed if has_suite_suffix(path.name) and not path.is_dir()]


def suite_files(folder: Path) -> list[Path]:
    """Every YAML file of the folder itself, and those of its subfolders that say they are suites.

    Subfolders also hold worlds, tools and whatever else the suites refer to.
    """
    found = yaml_files(folder)
    for parent, folders, files in os.walk(folder, onerror=_refuse_unlisted):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(files) if has_suite_suffix(name))
        found += [p for p in paths if p.parent != folder and p.is_file() and is_suite(_start(p))]
    return found


def is_suite(data: bytes) -> bool:
    """A broken suite counts as one, so that loading it says what is wrong."""
    # Whatever its encoding, its keys are ASCII. UTF-16 only puts NULs between their letters.
    text = data.replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff")
    if _KNOWN_KIND.search(text):
        return True
    if "kind" not in text or "cases" not in text:
        return False
    try:
        given = parse_document(text, "suite.yaml").entries()
        kind = given["kind"].text() if "kind" in given else ""
    except InvaryError:
        return all(re.search(rf"^{key} *[:：]", text, re.MULTILINE) for key in ("kind", "cases"))
    return kind in KIND_NAMES or ("cases" in given and bool(nearest(kind, KIND_NAMES, cutoff=0.8)))


def _start(path: Path) -> bytes:
    with open(path, "rb") as stream:
        return stream.read(min(path.stat().st_size, MAX_DOCUMENT_BYTES))


def _refuse_unlisted(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        remedy = "It may hold suites. Check its permissions."
        raise InvaryError(f"cannot be read: {error.strerror}", remedy, error.filename)


def suite_named(root: Path, name: str) -> Path:
    every = {path.stem: path for path in suite_files(root / "suites")}
    if name not in every:
        raise InvaryError(f"there is no suite `{name}`", suggest(name, every))
    return every[name]
