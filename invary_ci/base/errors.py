"""The one exception: Invary could not do its job, and says how to go on."""

from collections.abc import Iterable
from difflib import get_close_matches


class InvaryError(Exception):
    def __init__(
        self, cause: str, remedy: str = "", file: str | None = None, line: int | None = None
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.file = file
        self.line = line

    def __str__(self) -> str:
        where = f"{place(self.file, self.line)}: " if self.file else ""
        return f"{where}{self.cause}" + (f"\n{self.remedy}" if self.remedy else "")


def place(file: str, line: int | None) -> str:
    return f"{file}:{line}" if line else file


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {name.casefold(): name for name in known}
    close = get_close_matches(word.casefold()[:200], by_folded, n=1, cutoff=cutoff)
    return by_folded[close[0]] if close else None


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not one of `known`."""
    names = list(known)
    if close := nearest(word, names):
        return f"Did you mean `{close}`?"
    if not names:
        return "Remove it."
    return "Use one of: " + ", ".join(names[:20]) + (", …" if len(names) > 20 else ".")


class Refused(InvaryError):
    """A forge gave no answer, or not the one that was asked for."""

    def __init__(self, cause: str, remedy: str, status: int = 0) -> None:
        super().__init__(cause, remedy)
        self.status = status
