"""The input `history`: a branch that holds nothing but the nights."""

import io
import tarfile
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from invary_ci.common.errors import InvaryError
from invary_ci.forges.forge import BranchMoved, NewCommit
from invary_ci.forges.step import Step

_MARK = "INVARY-HISTORY.md"
_ABOUT = (
    "Invary's nightly refresh keeps its history on this branch, which is never to be merged.\n"
    "To see it, check the branch out and run `invary history --history history`.\n"
)
_TRIES = 5


class HistoryBranch:
    def __init__(self, step: Step) -> None:
        self._forge, self._branch = step.posts.forge, step.inputs.history
        self._prefix = step.workspace.in_repository("history")  # projects can share the branch
        self._tip: str | None = None

    @contextmanager
    def downloaded(self) -> Iterator[Path]:
        """A history that cannot be read is an error: going on without it would forget a fall."""
        with tempfile.TemporaryDirectory(prefix="invary-history-") as name:
            folder = Path(name, "history")
            folder.mkdir()
            self._tip = self._forge.tip(self._branch)
            if self._tip:
                self._unpack(self._forge.archive(self._tip), folder)
            yield folder

    def add(self, files: Mapping[str, str], night: str) -> None:
        """A run only adds files of its own, so it can follow whatever another job pushed."""
        placed = {f"{self._prefix}/{name}": text for name, text in files.items()}
        for tries_left in reversed(range(_TRIES if files else 0)):
            added = placed if self._tip else {**placed, _MARK: _ABOUT}
            commit = NewCommit(added, f"Add {night}", self._tip)
            try:
                self._forge.push(self._branch, commit, self._tip)
                return
            except BranchMoved:
                if not tries_left:
                    raise
                self._tip = self._forge.tip(self._branch)

    def _unpack(self, archive: bytes, folder: Path) -> None:
        is_history = False
        try:
            with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
                for member in tar:
                    path = PurePosixPath(*PurePosixPath(member.name).parts[1:])
                    is_history |= str(path) == _MARK
                    is_ours = path.is_relative_to(self._prefix) and ".." not in path.parts
                    if is_ours and member.isfile() and (stream := tar.extractfile(member)):
                        target = folder / path.relative_to(self._prefix)
                        target.parent.mkdir(parents=True, exist_ok=True)
                        target.write_bytes(stream.read())
        except (tarfile.TarError, EOFError, zlib.error) as error:
            cause = f"the archive of the branch `{self._branch}` is damaged: {error}"
            raise InvaryError(cause, "Run the job again.") from None
        if not is_history:
            cause = f"`history` names the branch `{self._branch}`, which has no `{_MARK}`"
            raise InvaryError(cause, "Name a branch that does not exist yet: the job makes it.")
