"""What a service does apart from its replies, as preload/background.* note it."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from invary_ci.common.errors import place
from invary_ci.run.process import size_of

SOON_SECONDS = 5  # a timer up to this is always waited for
_TASK_SECONDS = 10  # after which a thread or a task is taken for a worker that never ends


class Note(Struct):
    """Of an error, or of the beginning or the end of a timer, a thread or a task."""

    error: str = ""  # its type
    message: str = ""
    begun: str = ""
    ended: str = ""
    seconds: float | None = None  # of a timer
    file: str = ""
    line: int = 0
    function: str = ""
    at: float = 0  # when it was read

    @property
    def where(self) -> str:
        return f" at {place(self.file, self.line)}" * bool(self.file)

    @property
    def name(self) -> str:
        """Of its work, which most edits leave as it is."""
        how_long = "" if self.seconds is None else f", {self.seconds:.1f} s"
        return f"{self.function} in {self.file}{how_long}"


class Background:
    def __init__(self, path: Path, longest: float) -> None:
        """No timer over `longest` seconds is waited for."""
        self.path, self._longest = path, longest
        self.errors: dict[tuple[str, str], Note] = {}  # by their type and place
        self.has_had_work = False
        self._pending: dict[str, Note] = {}
        self._routine: set[object] = set()  # the timers and errors that it has with no request
        self._read_bytes = 0

    def read(self) -> None:
        if size_of(self.path) <= self._read_bytes:
            return
        with self.path.open("rb") as notes:
            notes.seek(self._read_bytes)
            *lines, _ = notes.read().split(b"\n")
        for line in lines:
            self._read_bytes += len(line) + 1
            with suppress(ValueError):  # half a character, in an error's message
                self._take(msgspec.json.decode(line, type=Note))

    def _take(self, note: Note) -> None:
        note.at = time.monotonic()
        if note.error:
            if (key := (note.error, note.where)) not in self._routine:
                self.errors.setdefault(key, note)
        elif note.ended:
            self._pending.pop(note.ended, None)
        elif note.name not in self._routine:
            self._pending[note.begun] = note

    def has_started(self) -> None:
        """What it has begun by now is no sample's."""
        self.read()
        self._routine |= {each.name for each in self._pending.values() if each.seconds}
        self._routine |= self.errors.keys()
        self.forget()

    def forget(self) -> None:
        self.read()
        self._pending.clear()
        self.errors.clear()

    def take_errors(self) -> list[Note]:
        self.read()
        errors, self.errors = list(self.errors.values()), {}
        return errors

    def begun_since(self, moment: float) -> list[Note]:
        """And not yet ended."""
        self.read()
        return [each for each in self._pending.values() if each.at >= moment]

    def awaited(self, asked: float, last_call: float, but: Collection[str]) -> bool:
        """Whether work that was begun since a sample was `asked` is still worth waiting for."""
        for each in self.begun_since(asked):
            is_in_reach = (each.seconds or 0) <= self._longest and not self.is_overdue(each)
            # A loop sets timers without end.
            if is_in_reach and each.name not in but and each.at < last_call + SOON_SECONDS:
                self.has_had_work = True
                return True
        return False

    def is_overdue(self, work: Note) -> bool:
        return time.monotonic() - work.at > (work.seconds + 1 if work.seconds else _TASK_SECONDS)
