"""What is still of use in a cassette that a merge or a hand has changed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from invary_ci.calls.cassette import Cassette
from invary_ci.calls.cassette_file import (
    FORMAT_VERSION,
    parse_cassette,
    read_cassette,
    write_cassette,
)
from invary_ci.common.documents import conflict_sides
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import MAX_TRAFFIC_BYTES, read_text
from invary_ci.common.git import Repository

EDITED = "is not as it was recorded, since it was edited by hand or by a merge"
_OURS, _THEIRS = ":2", ":3"  # git's names for the sides of a merge that is not yet resolved
_AS_WRITTEN = re.compile(rb'"invary": %d,\s*"digest": "\w' % FORMAT_VERSION)


def unedited(cassette: Cassette) -> Cassette:
    calls = [each for each in cassette.interactions if each.edited != "unaccepted"]
    return replace(cassette, interactions=calls, state="salvaged")


def joined(sides: Sequence[Cassette]) -> Cassette:
    if len(sides) == 1:
        return sides[0]
    every = (call for side in sides for call in side.interactions)
    calls = {(call.identity, hash(call.request)): call for call in every}
    former = {name: each for side in sides for name, each in side.former_requests.items()}
    return Cassette(list(calls.values()), former, state="salvaged")


def sides_of_conflict(path: Path, name: str) -> list[Cassette]:
    """Ours, and then theirs. Between the markers each has some lines of the other, so there only
    its digest can show that a call is whole.
    """
    texts = conflict_sides(read_text(path, name, MAX_TRAFFIC_BYTES))
    with closing(Repository(path.parent)) as git, suppress(InvaryError):
        # If the markers were committed, the parents of that commit have the sides.
        parents = [(f"{c}^1", f"{c}^2") for c in git.commits_that_changed(path.name, 1)]
        for sides in [(_OURS, _THEIRS), *parents]:
            if all(whole := [git.read_text(side, path.name) for side in sides]):
                return list(map(unedited, _readable(whole, name)))
    return [unedited(side) for side in _readable(texts, name) if side.state != "unknown"]


def accept_edits(path: Path, name: str) -> None:
    """The calls stay marked, for the reviewer, until they are recorded again."""
    cassette = read_cassette(path, name)
    calls = [replace(c, edited="accepted") if c.edited else c for c in cassette.interactions]
    write_cassette(path, replace(cassette, interactions=calls))


def without_digest(data: bytes | bytearray, name: str) -> Cassette | None:
    """The cassette, if it is one that cannot show an edit by hand. Most need not be parsed."""
    texts = () if _AS_WRITTEN.search(data) else [data.decode(errors="replace").lstrip("\ufeff")]
    return next((each for each in _readable(texts, name) if each.state == "unknown"), None)


def _readable(texts: Iterable[str | None], name: str) -> Iterator[Cassette]:
    for text in texts:
        with suppress(InvaryError):
            yield parse_cassette(text or "", name)
