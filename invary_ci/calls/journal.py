"""Replies as they arrive, so that a run that is killed, or finds the disk full, has lost none.

Each cassette has a journal of its own, with a call on each line. It is deleted once a run has come
to its end and has saved that cassette.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from invary_ci.calls.cassette import Interaction, time_stamp
from invary_ci.calls.cassette_file import read_cassette
from invary_ci.calls.packing import Packer, Unpacker
from invary_ci.calls.stored_call import StoredCall, encoded, read_call, stored_call
from invary_ci.common.errors import InvaryError, Problem
from invary_ci.common.files import MEGABYTE, NO_ROOM, local_folder, unwritable
from invary_ci.common.records import digest, read_record
from invary_ci.wire.values import loads

FOLDER = ".invary/journal"
# How long a reply may count as new. It is less than a day, so that each night asks for itself.
_LIFE = timedelta(hours=12)
_RESERVE_BYTES = MEGABYTE // 2


RESUMED = (
    "Some replies are those of an interrupted run, and were not paid for again. After an "
    f"interruption, delete `{FOLDER}` to start afresh."
)


class Journals:
    """Those of one run."""

    def __init__(self, root: Path, occasion: str) -> None:
        """A run goes on only from one with the same `occasion`."""
        self.root, self._occasion = root, occasion
        self.error: InvaryError | None = None  # of a file not written; nothing more is paid for
        self.spent: list[Path] = []  # those whose cassettes are saved
        self._reserve: Path | None = None

    def problem(self) -> Problem | None:
        """Why no reply could be kept."""
        return Problem("unjudgeable", self.error.cause, self.error.remedy) if self.error else None

    def make_room(self) -> Problem | None:
        """Before a call is paid for. The reserve is for those on their way as the disk fills up."""
        if self._reserve is None:
            self._reserve = self.root / FOLDER / "reserve"
            with suppress(InvaryError):
                local_folder(self.root)
            self._write(self._reserve, bytes(_RESERVE_BYTES), "wb")
        return self.problem()

    def path_of(self, cassette: str) -> Path:
        return self.root / FOLDER / f"{digest(self._occasion, cassette)}.jsonl"

    def add(self, path: Path, line: bytes) -> None:
        self.make_room()
        if not self._write(path, line):  # which has given up the reserve
            self._write(path, line)

    def release(self) -> None:
        forget([self._reserve] if self._reserve else ())

    def _write(self, path: Path, data: bytes, mode: str = "ab") -> bool:
        """With no leave to write here, a recording into another folder does without a journal."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open(mode) as stream:
                stream.write(data)
        except OSError as error:
            if error.errno in NO_ROOM:
                self.error = self.error or unwritable(self.root / FOLDER, error)
                self.release()
            return False
        return True


class Journal:
    def __init__(self, run: Journals, cassette: str, baseline: Path | None) -> None:
        """`cassette` is the name in the project. `baseline` is given where the run must have new
        replies, and no recorded ones will do.
        """
        self._cassette = run.root / "cassettes" / cassette
        self.run, self.path, self._baseline = run, run.path_of(cassette), baseline
        self._packer = Packer()
        self._is_stale = False
        self.added_bytes = 0

    def read(self) -> list[Interaction]:
        """Of two lines for one call, the later counts."""
        calls = list({(c.slot, c.is_former): c for c in self._calls()}.values())
        times = [call.recorded_at for call in calls]
        self._is_stale = not calls or self._is_overtaken(max(times)) or self._is_too_old(min(times))
        return [] if self._is_stale else calls

    def add(self, call: Interaction) -> None:
        if self._is_stale:
            self._is_stale = False
            forget([self.path])
        # A line begins with its break, since a kill may have left half of the one before.
        line = b"\n" + encoded(stored_call(call, self._packer))
        self.added_bytes += len(line)
        self.run.add(self.path, line)

    def _is_overtaken(self, ended: str) -> bool:
        """Whether the case was recorded again since."""
        with suppress(InvaryError):
            recorded = read_cassette(self._cassette, self._cassette.name).interactions
            return any(each.recorded_at > ended for each in recorded)
        return False

    def _is_too_old(self, began: str) -> bool:
        """To count as new. Replies from before the last `accept` may be the accepted ones."""
        if self._baseline is None:
            return False
        with suppress(OSError):
            # A CI's cache keeps a file's mtime, which is then before that of the whole checkout.
            own = self.path.stat()
            if self._baseline.stat().st_mtime > max(own.st_mtime, own.st_ctime):
                return True
        return began < time_stamp(datetime.now(UTC) - _LIFE)

    def _calls(self) -> Iterator[Interaction]:
        unpacker = Unpacker()
        with suppress(OSError), self.path.open("rb") as lines:
            for line in lines:
                with suppress(InvaryError):
                    parsed = loads(line.decode(errors="replace"))
                    call = read_call(read_record(StoredCall, parsed, "", ""), parsed, unpacker)
                    if call and not call.edited:
                        yield call


def forget(journals: Iterable[Path]) -> None:
    for path in journals:
        with suppress(OSError):
            path.unlink()
