"""Finding a project's files, reading UTF-8 text, and writing files whole or not at all."""

import codecs
import errno
import math
import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from invary_ci.common.errors import InvaryError

MEGABYTE = 1024 * 1024
MAX_DOCUMENT_BYTES = 16 * MEGABYTE
MAX_TRAFFIC_BYTES = 256 * MEGABYTE
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NOT_SEARCHED = {"cassettes", "node_modules", "site-packages", "__pycache__"}
_MAKE_ROOM = (
    "The disk is full. Make room, and run the same command again. A recording goes on from where "
    "it stopped."
)
_SAVE_AS_UTF8 = (
    "Save it as UTF-8 (in Excel, as CSV UTF-8), with no NUL in it. To convert the UTF-16 that "
    "PowerShell's > writes: `iconv -f UTF-16 -t UTF-8`. From GBK: `iconv -f GB18030 -t UTF-8`."
)


def folders_of(
    root: Path, deepest: float = math.inf, but: Collection[str] = ()
) -> Iterator[tuple[str, list[str]]]:
    """A project's own folders in order, each with the names of its files. Those that are hidden or
    recorded are left out, and so is what is installed in an environment.
    """
    for folder, folders, files in os.walk(root):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        is_last = is_environment or len(Path(folder).parts) - len(root.parts) >= deepest
        others = {*_NOT_SEARCHED, *but, *["baselines"] * ("suites" in folders)}
        folders[:] = sorted(n for n in folders if not (is_last or n in others or n[0] == "."))
        yield folder, sorted(files)


def skimmed(path: str | Path, limit: int = MEGABYTE) -> bytes:
    """For a file that is only searched. Nothing if it is missing, unreadable or large, or a pipe,
    which some password managers put in place of a file, and which would wait for a person.
    """
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= limit:
            with open(path, "rb") as stream:
                return stream.read()
    return b""


def skimmed_text(path: str | Path, limit: int = MEGABYTE) -> str:
    """With LF line ends."""
    data = skimmed(path, limit)
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return _with_lf(data.decode("utf-16" if is_wide else "utf-8-sig", "replace"))


def read_text(path: str | Path, name: str, limit: int = MAX_DOCUMENT_BYTES) -> str:
    """The file's text with LF line ends. `name` is what errors call the file."""
    return decode(read_bytes(path, name, limit), name)


def read_bytes(path: str | Path, name: str, limit: int = MAX_DOCUMENT_BYTES) -> bytearray:
    try:
        with open(path, "rb", buffering=0) as stream:
            # In steps, because a single read allocates the whole limit.
            data = bytearray()
            while len(data) <= limit and (block := stream.read(64 * 1024)):
                data += block
    except OSError as error:
        raise InvaryError(f"cannot be read: {error.strerror}", "Check the path.", name) from None
    if len(data) > limit:
        cause = f"is larger than the limit of {limit // MEGABYTE} MB"
        raise InvaryError(cause, "Split it into smaller files.", name)
    return data


def decode(data: bytes | bytearray, name: str) -> str:
    try:
        text = data.decode().lstrip("\ufeff")
        fault = data.find(0)  # no text has a NUL, and UTF-16 may be valid UTF-8 in all else
    except UnicodeDecodeError as error:
        fault = error.start
    if fault >= 0:
        line = len(data[: fault + 1].splitlines())
        cause = f"is not UTF-8 text: it has the byte 0x{data[fault]:02X}"
        raise InvaryError(cause, _SAVE_AS_UTF8, name, line)
    return _with_lf(text)


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 through a rename, so that a reader or a kill never meets half a file."""
    # A lone surrogate becomes \udXXX, which is also how JSON spells it.
    data = text.encode("utf-8", "backslashreplace")
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        if (
            path.exists() and not path.is_file()
        ):  # such as /dev/stdout, which a rename would replace
            path.write_bytes(data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            os.replace(draft, path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
    except OSError as error:
        raise unwritable(path, error) from None


def unwritable(path: Path, error: OSError) -> InvaryError:
    return InvaryError(f"cannot be written: {error.strerror}", remedy_for(error), str(path))


def remedy_for(error: OSError) -> str:
    return _MAKE_ROOM if error.errno in NO_ROOM else "Check the path and its permissions."


def local_folder(root: Path) -> Path:
    """For what is never committed."""
    if not (root / ".invary" / ".gitignore").exists():
        write_text(root / ".invary" / ".gitignore", "*\n")
    return root / ".invary"


@contextmanager
def locked(path: Path, wait_seconds: float) -> Iterator[None]:
    """SQLite's lock works on every system, and a process that dies gives it up."""
    with ExitStack() as stack:
        try:
            lock = sqlite3.connect(path, timeout=wait_seconds, isolation_level=None)
            stack.enter_context(closing(lock))
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise
            remedy = "Check its permissions, and whether the disk is full."
            raise InvaryError(f"cannot be locked: {error}", remedy, str(path)) from None
        yield


def is_inside(path: Path, root: Path) -> bool:
    """Whether the path stays under `root` once links are followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


def relative_name(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()
