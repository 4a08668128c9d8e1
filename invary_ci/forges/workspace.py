"""The checkout: where the project lies in it, and who owns what is written there."""

import glob
import os
import stat
import sys
import time
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from invary_ci.common.errors import InvaryError
from invary_ci.common.files import is_inside, relative_name
from invary_ci.operations.destinations import claim_destinations

_CLOCK_SLACK = 2  # seconds; file systems keep coarser time than the clock does


class Workspace(Struct, frozen=True):
    top: Path
    repository: Path  # below `top` where actions/checkout was given a `path`
    project: Path

    def in_repository(self, name: str) -> str:
        """A path of the project, as GitHub names it."""
        return relative_name(self.project / name, self.repository)

    def for_later_steps(self, path: Path) -> str:
        """They run outside the container, where the workspace has another path."""
        return relative_name(path, self.top) if is_inside(path, self.top) else str(path)

    def destination(self, name: str) -> Path:
        # A pull request could make the reports' folder a link to anywhere.
        if not Path(name).is_absolute() and not is_inside(self.project / name, self.top):
            raise InvaryError(f"`{name}` leads out of the workspace", "Name a path inside it.")
        return self.project / name

    def claim(
        self, reports: Mapping[str, str], merged: Sequence[str], inputs: Sequence[Path] = ()
    ) -> None:
        """Refuses to write a report over what is needed, and removes earlier reports."""
        shards = [self.project / name for pattern in merged for name in self._glob(pattern)]
        destinations = {name: self.destination(path) for name, path in reports.items()}
        claim_destinations(destinations, self.project, [*shards, *inputs])

    def _glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, root_dir=self.project, recursive=True)

    def matching(self, patterns: Sequence[str]) -> list[Path]:
        found: list[str] = []
        for pattern in patterns:
            if not (names := self._glob(pattern)):
                remedy = "Download the shards' JSON reports in an earlier step."
                raise InvaryError(f"no file matches `{pattern}` of `merge`", remedy)
            found += sorted(names)
        return [self.project / name for name in dict.fromkeys(found)]

    def checked_out(self) -> str:
        """The commit, where HEAD is detached or its branch has a file of its own."""
        git = self.repository / ".git"
        with suppress(OSError, ValueError):
            head = (git / "HEAD").read_text("utf-8").strip()
            branch = head.removeprefix("ref: ")
            return head if branch == head else (git / branch).read_text("utf-8").strip()
        return ""


def find_workspace(top: Path, working_directory: str) -> Workspace:
    project = (top / working_directory).resolve()
    if not project.is_relative_to(top) or not project.is_dir():
        cause = f"`working-directory` is `{working_directory}`, which is no folder of the workspace"
        raise InvaryError(cause, "Check the path, and that actions/checkout runs first.")
    folders = (folder for folder in (project, *project.parents) if folder.is_relative_to(top))
    return Workspace(top, next((f for f in folders if (f / ".git").exists()), top), project)


def trust_checkout(workspace: Workspace, environ: MutableMapping[str, str]) -> None:
    """In a container, git runs as root, and refuses a repository that is the runner's user's."""
    count = environ.get("GIT_CONFIG_COUNT", "")
    number = int(count) if count.isdecimal() else 0
    environ[f"GIT_CONFIG_KEY_{number}"] = "safe.directory"
    environ[f"GIT_CONFIG_VALUE_{number}"] = workspace.repository.as_posix()
    environ["GIT_CONFIG_COUNT"] = str(number + 1)


@contextmanager
def handing_over(top: Path) -> Iterator[None]:
    """A container runs as root, and root's files would break the runner's next checkout."""
    started = time.time() - _CLOCK_SLACK
    try:
        yield
    finally:
        if sys.platform != "win32" and os.geteuid() == 0 and top.is_dir():
            owner = top.stat()
            for path in _written_by_root(top, started) if owner.st_uid else ():
                with suppress(OSError):
                    os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


def _written_by_root(top: Path, since: float) -> Iterator[Path]:
    """Looks everywhere, because an agent writes where it likes."""
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for name in (*folders, *files):
            with suppress(OSError):
                about = os.lstat(path := Path(folder, name))
                # A hard link may be a second name of a file outside the workspace.
                shared = about.st_nlink > 1 and not stat.S_ISDIR(about.st_mode)
                if about.st_uid == 0 and about.st_ctime >= since and not shared:
                    yield path
