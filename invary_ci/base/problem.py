"""Why something could not be judged."""

from typing import Literal

from msgspec import Struct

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


class Problem(Struct, frozen=True):
    """Why something could not be judged. It is never the model's failure, and never a pass."""

    kind: ProblemKind
    cause: str
    remedy: str = ""


class NotJudged(Exception):
    """Ends one sample with a `Problem`, while the rest of the run goes on."""

    def __init__(self, cause: str, remedy: str, kind: ProblemKind = "unjudgeable") -> None:
        super().__init__(cause)
        self.problem = Problem(kind, cause, remedy)
