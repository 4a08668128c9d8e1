"""Why Invary could not do its job, or could not judge one sample, and how to go on."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

COULD_NOT_JUDGE = 2
EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": COULD_NOT_JUDGE}  # by verdict


class InvaryError(Exception):
    """Raised if Invary cannot do its job. It has `cause`, `remedy`, `file` and `line`."""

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


def refuse_code_on_windows() -> None:
    """There, an event loop can watch either sockets or child processes, and the proxy needs both.
    Nor is there a process group, by which to end all that a sample has started.
    """
    if sys.platform == "win32":
        raise InvaryError(
            "Invary cannot run your application, tests or agent on Windows, where it could not "
            "stop all that they start",
            "Use WSL, Linux or macOS. Suites that only send prompts do run here: name them, as in "
            "`invary run SUITE`.",
        )


class Conflicted(InvaryError):
    """A file holds the markers of a merge conflict."""


class Refused(InvaryError):
    """A forge gave no answer, or not the one that was asked for."""

    def __init__(self, cause: str, remedy: str, status: int = 0, said: str = "") -> None:
        super().__init__(cause, remedy)
        self.status, self.said = status, said  # the forge's own


ProblemKind = Literal[
    "throttled",
    "outage",
    "ended_early",
    "balance",
    "key",
    "model",
    "refused",
    "filtered",
    "unreadable",
    "deadline",
    "too_large",
    "redirect",
    "budget",
    "unrecorded",
    "unjudgeable",
    "undecided",
]


class Problem(Struct, frozen=True, omit_defaults=True):
    """Why something could not be judged. It is never the model's failure, and never a pass."""

    kind: ProblemKind
    cause: str
    remedy: str
    # `edited`: the request differs from its recording. `rejected`: the provider refused the
    # request, for no reason of its length.
    # `unconfirmed`: its run had failed, and took no more samples.
    code: Literal["", "edited", "rejected", "unconfirmed"] = ""
    detail: str = ""  # of a missing recording: what cases that lack one for one reason share
    flags: str = ""  # of `invary run`, where those are the whole remedy
    aside: str = ""  # how the remedy ends, after its command

    def after(self, words: str) -> "Problem":
        return replace(self, cause=words + self.cause, code="")


class NotJudged(Exception):
    """Ends one sample with a `Problem`, while the rest of the run goes on."""

    def __init__(self, cause: str, remedy: str, kind: ProblemKind = "unjudgeable") -> None:
        super().__init__(cause)
        self.problem = Problem(kind, cause, remedy)

    @classmethod
    def of(cls, problem: Problem) -> "NotJudged":
        error = cls(problem.cause, problem.remedy)
        error.problem = problem
        return error
