"""What the user has written down. A value that stands there does not vary by itself."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from invary_ci.base.files import MEGABYTE

_CODE = (
    *(".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".tsx", ".go", ".java", ".kt", ".rb", ".rs"),
    *(".php", ".cs", ".sh", ".j2", ".jinja", ".jinja2", ".prompt", ".prompty", ".tmpl", ".hbs"),
)
_DATA = (".txt", ".md", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".env", ".json", ".csv", ".sql")
_NOT_WRITTEN = {
    *("cassettes", "baselines", "invary-reports", "node_modules", "site-packages", "__pycache__"),
    *("package-lock.json", "pnpm-lock.yaml"),
}
# Each new id is searched for in all of it, which takes some milliseconds at this size.
_MOST_BYTES, _MOST_FILE_BYTES, _MOST_FOLDERS = 16 * MEGABYTE, MEGABYTE, 5000
_STARTED = time.time()


class Constants:
    def __init__(self, fixed_text: str, root: Path) -> None:
        self.fixed_text, self._root = fixed_text, root
        self._known: dict[str, bool] = {}

    def __contains__(self, value: str) -> bool:
        if value not in self._known:
            self._known[value] = value in self.fixed_text or (
                value.encode(errors="replace") in _project_text(self._root)
            )
        return self._known[value]


@lru_cache(maxsize=1)
def _project_text(root: Path) -> bytes:
    """Code comes first, in case there is not room for all."""
    texts, room = [], _MOST_BYTES
    for path in sorted(_files(root), key=lambda path: not path.endswith(_CODE)):
        with suppress(OSError):
            about = os.stat(path)
            # What the program has written in this run may hold the very ids in question.
            is_output = _STARTED <= about.st_mtime <= time.time()
            if 0 < about.st_size <= min(room, _MOST_FILE_BYTES) and not is_output:
                texts.append(Path(path).read_bytes())
                room -= about.st_size
    return b"\n".join(texts)


def _files(root: Path) -> Iterator[str]:
    for _, (folder, folders, files) in zip(range(_MOST_FOLDERS), os.walk(root), strict=False):
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = sorted(filter(_is_written, folders))
        named = (name for name in sorted(files) if name.endswith(_CODE + _DATA))
        yield from (os.path.join(folder, name) for name in named if _is_written(name))


def _is_written(name: str) -> bool:
    return name not in _NOT_WRITTEN and (name == ".env" or not name.startswith("."))
