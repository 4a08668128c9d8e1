"""A request as it is stored: with names in place of the values that vary by themselves."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

from msgspec import Struct

from invary_ci.common.clock_readings import Clock
from invary_ci.common.files import MEGABYTE
from invary_ci.common.volatile import (
    SHORTEST_ID,
    Span,
    SpanKind,
    reading_spans,
    shaped_spans,
    with_local_names,
    with_names,
)
from invary_ci.wire.comparing import MODEL_KEY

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
_ENCODED_FILE = re.compile(r"[A-Za-z0-9+/=_-]{200,}")  # such as an image, which is no id
_SMALLEST_TIME = 10**9


class Constants:
    """What the user has written down. A value that stands there does not vary by itself."""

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


class Named(Struct):
    document: Any
    values: dict[str, str]  # as `Interaction` has them
    written: list[str]
    times: dict[str, str]


class Names:
    """Those of one sample. An id keeps its name, so a repeated and a fresh one stay distinct."""

    def __init__(
        self,
        constants: Constants,
        local: dict[str, str],
        patterns: Sequence[str] = (),
        clock: Callable[[], Clock] = Clock,
    ) -> None:
        """`local` gives names to paths and URLs."""
        self.constants, self.local, self.clock = constants, local, clock
        self.patterns: Callable[[], Sequence[str]] = lambda: patterns  # a backend adds its ids
        self._spans: dict[tuple[str, int], list[Span]] = {}  # a conversation repeats its texts
        self.ids: dict[str, str] = {}  # the name of each value
        self.redact: Callable[[str], str] = lambda text: text

    def prepared(self, text: str) -> str:
        return with_local_names(self.redact(text), self.local)

    def spans(self, text: str) -> list[Span]:
        """All that might vary, in a prepared text. Raises TimeoutError."""
        patterns = self.patterns()
        key = text, len(patterns)
        if key not in self._spans:
            self._spans[key] = shaped_spans(text, patterns) + reading_spans(text)
        return self._spans[key]

    def named(self, document: Any) -> Named:
        named = Named(None, {}, [], {})
        named.document = self._walk(document, named, self.clock())
        return named

    def in_report(self, text: str) -> str:
        """Ids are numbered afresh, since the order in which they came is chance."""
        alone = Names(self.constants, self.local, self.patterns(), self.clock)
        alone.redact = self.redact
        return str(alone.named(text).document)

    def _walk(self, value: Any, named: Named, clock: Clock) -> Any:
        if isinstance(value, dict):
            return {
                self.redact(key): item if key == MODEL_KEY else self._walk(item, named, clock)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._walk(item, named, clock) for item in value]
        if isinstance(value, str):
            return self._text(self.prepared(value), named, clock)
        if isinstance(value, int | float) and value >= _SMALLEST_TIME:
            text = self._text(str(value), named, clock)
            return value if text == str(value) else text
        return value

    def _text(self, text: str, named: Named, clock: Clock) -> str:
        files = [match.span() for match in _ENCODED_FILE.finditer(text)]
        varying = [
            Span(start, end, kind)
            for start, end, shape in self.spans(text)
            if shape == "declared" or not any(a <= start < b for a, b in files)
            if (kind := self._varies_as(text[start:end], shape, clock))
        ]
        return with_names(text, varying, lambda value, kind: self._name(value, kind, named))

    def _varies_as(self, value: str, shape: SpanKind, clock: Clock) -> SpanKind | None:
        if shape == "declared":
            is_fixed = len(value) >= SHORTEST_ID and value in self.constants.fixed_text
            return None if is_fixed else "id"
        if shape == "time" or value.isdigit():
            return "id" if value in self.ids else "time" if clock.shows(value) else None
        return None if value in self.constants else "id"

    def _name(self, value: str, kind: SpanKind, named: Named) -> str:
        if kind == "time":  # all get one name: whether two readings are equal is itself chance
            name = f"time-{len(named.times) + 1}"
            named.times[name] = named.values[name] = value
            named.written += [name] * (value in self.constants)
            return "<time>"
        if value not in self.ids:
            taken = set(self.ids.values())
            self.ids[value] = next(name for n in count(1) if (name := f"id-{n}") not in taken)
        named.values[self.ids[value]] = id_digest(value)
        return f"<{self.ids[value]}>"


def id_digest(value: str) -> str:
    return hashlib.sha256(value.encode(errors="replace")).hexdigest()[:8]
