"""A redacted value is a hole in a recording. A replay fills it with what this run has there."""

import re
from collections.abc import Iterable, Iterator, Mapping

from invary_ci.common.redaction import MARK, escaped_spellings
from invary_ci.common.volatile import with_local_names
from invary_ci.proxy.program_secrets import ProgramSecrets

# What else may differ between a recording and a request, and so cannot show where a hole is.
_OTHER_HOLE = re.compile(r"<[\w-]+>")
_WORD = re.compile(r'[^\s"]{0,4096}')
_CONTEXT = 100  # characters on each side of a hole


class Filling:
    """Of one recorded request. It only proposes: the result must still equal this run's."""

    def __init__(self, secrets: ProgramSecrets, local: Mapping[str, str]) -> None:
        """`local` has the names of this machine's paths."""
        self._secrets, self._local = secrets, local
        self.fillers: dict[str, str] = {}  # by the hole's name

    def filled(self, old: str, new: str) -> str:
        pieces, at = MARK.split(old), 0
        for n in range(1, len(pieces), 2):
            name = pieces[n] or ""
            before, after = _OTHER_HOLE.split(pieces[n - 1]), _OTHER_HOLE.split(pieces[n + 1])
            is_last = n + 2 == len(pieces) and len(after) == 1
            is_end = is_last and len(after[0]) <= _CONTEXT
            ending = re.compile(re.escape(after[0][:_CONTEXT]) + r"\Z" * is_end)
            fitting = (
                (start, filler)
                for start in _places_after(before, new, at)
                for filler in self._candidates(name, new, start)
                if new.startswith(filler, start) and ending.match(new, start + len(filler))
            )
            if (found := next(fitting, None)) is None:
                return old
            start, filler = found
            pieces[n], at = with_local_names(filler, self._local), start + len(filler)
            if name:
                self.fillers[name] = filler
        return "".join(pieces)

    def _candidates(self, name: str, text: str, start: int) -> Iterator[str]:
        """A variable that the program gets has one value. Any word may stand for another secret."""
        if values := self._secrets.passed_as(name):
            yield from (each for value in values for each in escaped_spellings(value))
            return
        yield from self._secrets.possible_at(text, start)
        if name:  # a bare mark may be the program's own text, which nothing else may replace
            word = _WORD.match(text, start)
            assert word is not None
            yield from (word[0][:length] for length in range(len(word[0]) + 1))


def _places_after(constants: list[str], text: str, at: int) -> Iterable[int]:
    if len(constants) == 1:
        return [at + len(constants[0])] if text.startswith(constants[0], at) else []
    behind = re.compile(f"(?<={re.escape(constants[-1][-_CONTEXT:])})")
    return (match.start() for match in behind.finditer(text, at + len(constants[-1])))
