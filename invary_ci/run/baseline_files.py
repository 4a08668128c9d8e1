"""A project's baselines on disk."""

from contextlib import AbstractContextManager
from pathlib import Path

from invary_ci.base.files import MAX_TRAFFIC_BYTES, locked, read_text, write_text
from invary_ci.gate.baseline import FOLDER, Baseline, baseline_name, parse_baseline

_WAIT_SECONDS = 600


def load_baseline(root: Path, suite: str) -> Baseline | None:
    name = baseline_name(suite)
    if not (root / name).exists():
        return None
    return parse_baseline(read_text(root / name, name, MAX_TRAFFIC_BYTES), name)


def suites_with_a_baseline(root: Path) -> list[str]:
    return sorted(p.stem for p in (root / FOLDER).glob("*.json") if not p.name.startswith("."))


def local_folder(root: Path) -> Path:
    """For what is never committed."""
    if not (root / ".invary" / ".gitignore").exists():
        write_text(root / ".invary" / ".gitignore", "*\n")
    return root / ".invary"


def baselines_locked(root: Path) -> AbstractContextManager[None]:
    """Two commands that each read, change and write a baseline would lose each other's entries."""
    return locked(local_folder(root) / "baselines.lock", _WAIT_SECONDS)
