"""How the recordings in a working tree differ from those of a commit."""

from typing import Literal

from msgspec import Struct

from invary_ci.results.contrast import Edit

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
