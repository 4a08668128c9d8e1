"""What the readers of all streams share.

A `ClientFault` is what Invary can read in a stream, and an official SDK cannot. Each format's rules
are held to its SDK's own behaviour in tests/checks/test_official_sdks.py.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.text import quoted
from invary_ci.wire.problems import problem
from invary_ci.wire.reply import ClientFault, Reply
from invary_ci.wire.reply_parts import with_defects
from invary_ci.wire.values import Json, as_text, joined

DONE_EVENT: Json = {}  # this very object stands for [DONE]
_FEWEST_DELTAS = 4
_FEWEST_CHARACTERS = 6  # distinct ones: laughter and ruled lines have fewer


def concluded(
    reply: Reply, defects: Iterable[str], faults: Iterable[ClientFault], lacking: str | None
) -> Reply:
    """With what only its stream shows. `lacking` should have ended the stream, and never came."""
    early = problem("ended_early", f"the stream ended with no {lacking}") if lacking else None
    reply = with_defects(reply, list(dict.fromkeys(defects)))
    return replace(reply, problem=early or reply.problem, client_faults=tuple(faults))


class Block(Struct):
    start: Json
    kind: str = ""  # where blocks of several kinds may have one index
    fragments: dict[str, list[str]] = {}

    def text(self, key: str) -> str:
        return joined(self.fragments.get(key, []))


class Blocks(Struct):
    """The content blocks of Messages and of Converse, whose deltas name them by an index."""

    listed: list[Block] = []
    defects: list[str] = []
    latest: dict[tuple[int, str], Block] = {}

    def begin(self, index: int, start: Json, kind: str = "") -> Block:
        if (index, kind) in self.latest:
            self.defects.append(f"two blocks share the stream index {index}")
        self.latest[index, kind] = block = Block(start, kind)
        self.listed.append(block)
        return block

    def add(self, index: int, delta: Json, start: Json | None, kind: str = "") -> None:
        """`start` begins the block if nothing has. A call's block has none that could."""
        if (block := self.latest.get((index, kind))) is None:
            if start is None:
                self.defects.append(f"a delta is for block {index}, which never began")
                return
            block = self.begin(index, start, kind)
        for key, fragment in delta.items():
            if fragment is not None:
                block.fragments.setdefault(key, []).append(as_text(fragment))

    def inputs(self, key: str, is_cut: bool) -> dict[int, str]:
        """The raw arguments of its calls, by position. The last may have had some to come."""
        found = {at: raw for at, each in enumerate(self.listed) if (raw := each.text(key))}
        if is_cut and self.listed and not self.listed[-1].start.get("input"):
            found.setdefault(len(self.listed) - 1, "")
        return found

    def repeats(self) -> Iterator[ClientFault]:
        for block in (each for each in self.listed if each.kind in ("", "text")):
            yield from repeated_text(block.fragments.get("text", ()))


def repeated_text(deltas: Sequence[str]) -> Iterator[ClientFault]:
    """`deltas` are those of one choice or block, in order.

    A model may repeat itself too, so only their own boundaries count as evidence.
    """
    parts = list(filter(None, deltas))
    if len(parts) < _FEWEST_DELTAS:
        return
    if parts[-1].startswith(parts[0]) and len(set(parts[-1])) >= _FEWEST_CHARACTERS:
        if parts[-1] == "".join(parts[:-1]):
            evidence = f"the last delta repeats the whole text: {quoted(parts[-1], 120)}"
            yield ClientFault("repeat", evidence)
        elif _is_cumulative(parts):
            yield ClientFault("repeat", f"each delta holds all the text so far: {_first(parts)}")
    if parts[0] == parts[1] and _is_doubled(parts):
        yield ClientFault("repeat", f"each delta comes twice: {_first(parts)}")


def _is_cumulative(parts: list[str]) -> bool:
    is_growing = all(later.startswith(earlier) for earlier, later in pairwise(parts))
    return is_growing and len(set(parts)) >= _FEWEST_DELTAS


def _is_doubled(parts: list[str]) -> bool:
    # Chinese doubles its characters, as in 开开心心, but not the spaces and stops between them.
    once = parts[::2]
    return once == parts[1::2] and len(set(once)) >= _FEWEST_DELTAS and not "".join(once).isalnum()


def _first(parts: list[str]) -> str:
    return quoted(parts[:_FEWEST_DELTAS], 160)
