"""Then and now: a failure beside what was accepted, and recordings beside those of a commit."""

import re
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.records import Count, Record
from invary_ci.wire.reply import Reply

# The sizes that are told of an edited request, and their names there.
OF_AN_EDIT = {"cost input": "input", "tokens": "output", "cost": "cost", "latency": "latency"}
NOTHING_SAID = "(no text and no call)"
WORD_DIFF_BRACKETS = {"removed": ("[-", "-]"), "added": ("{+", "+}")}  # git's


class Edit(Record, frozen=True, kw_only=True):
    """One run of changed words, between the words that stayed."""

    where: str = ""  # in the request, such as `messages[system].content`
    left: str = ""
    removed: str = ""
    added: str = ""
    right: str = ""

    def with_spaces_outside(self) -> "Edit":
        """A space that came or went with some words is not marked with them."""
        words = re.fullmatch(r"( ?)(\S(?:.*\S)?)( ?)", self.removed + self.added, re.DOTALL)
        if not words or (self.removed and self.added):
            return self
        return replace(
            self,
            left=self.left + words[1],
            removed=self.removed and words[2],
            added=self.added and words[2],
            right=words[3] + self.right,
        )


class OtherValue(Record, frozen=True, kw_only=True):
    """What the user's code returns on the recorded replies, where it returned something else."""

    where: str = ""  # in a JSON value
    before: str
    now: str
    samples: Count
    accepted: bool = False  # since the base
    is_outline: bool = False  # the fields and types of a service's reply differ, not its answer
    # What a service does apart from its replies. `now` has the error in words.
    misconduct: Literal["error", "held stream"] | None = None
    lost: str = ""  # the fields that it no longer fills


class Contrast(Record, frozen=True, kw_only=True):
    # `rerouted`: the body is the same, and the URL or a header is not. None: it is not known.
    request: Literal["same", "edited", "rerouted"] | None = None
    edits: tuple[Edit, ...] = ()
    edits_left_out: Count = 0
    models_before: tuple[str, ...] = ()
    fingerprints_before: tuple[str, ...] = ()
    # The replies are of this turn, counted from 0, and are cut to the part around the fault.
    turn: Count = 0
    turns: Count = 1
    reply: str | None = None
    reply_before: str | None = None
    is_accepted_sample: bool = False  # every turn's reply is that of one accepted sample
    unmade: tuple[str, ...] = ()  # the first words of recorded calls that the code no longer makes
    before_from: Literal["cassette", "git", "former request", "baseline"] | None = None


def reply_text(reply: Reply, body: bytes = b"") -> str:
    """What a model said and called, whatever the wire format, and with no id or time."""
    if reply.problem and reply.problem.kind == "unreadable" and body:  # a call that is no chat
        return body.decode(errors="replace")
    if reply.problem:
        return f"(error) {reply.problem.cause}"
    choices = []
    for choice in reply.choices:
        parts = [choice.text] if choice.text else []
        parts += [f"{call.name or ''}({call.arguments or ''})" for call in choice.calls]
        if not parts and (choice.rejection or choice.reasoning):
            label = "(call withheld)" if choice.rejection else "(reasoning only)"
            parts = [f"{label} {choice.rejection or choice.reasoning}"]
        choices.append("\n".join(parts) or NOTHING_SAID)
    return "\n\n".join(choices) or NOTHING_SAID


Replies = tuple[tuple[str, int], ...]  # each text, and the samples that gave it


class RecordingChange(Struct, frozen=True, kw_only=True):
    """Of one variant in one cassette."""

    name: str
    state: Literal["changed", "added", "removed"]
    edits: tuple[Edit, ...] = ()
    models: tuple[tuple[str, ...], tuple[str, ...]] | None = None  # before and now, if they differ
    samples: tuple[int, int] = (0, 0)
    # The commonest first. Both are empty if the same replies came in the same shares.
    replies_before: Replies = ()
    replies: Replies = ()


class RecordingChanges(Struct, frozen=True, kw_only=True):
    ref: str
    changes: tuple[RecordingChange, ...]
    alike: int  # cassettes that were rewritten, and have the same requests and replies
    untouched: int
    unreadable: tuple[str, ...] = ()  # each one's error
