"""What GitHub and Gitea do in different ways. The rest of their APIs is the same."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from msgspec import Struct

from invary_ci.common.errors import InvaryError
from invary_ci.forges.api import Api
from invary_ci.forges.event import PullRequest


class Commit(Struct, frozen=True):
    sha: str
    message: str
    parents: tuple[str, ...]


class NewCommit(Struct, frozen=True):
    files: Mapping[str, str]
    message: str
    parent: str | None
    merge: Commit | None = None  # a test merge of `parent` into its base, which it takes in

    @property
    def start(self) -> str | None:
        """The commit that has all its other files."""
        return self.merge.sha if self.merge else self.parent


class BranchMoved(InvaryError):
    def __init__(self, branch: str) -> None:
        cause = f"`{branch}` got a newer push while the job ran, so nothing was pushed"
        super().__init__(cause, "Run the job on the branch's newest commit.")


class Forge(Protocol):
    """Paths are counted from the top of the repository."""

    api: Api
    may_not_open_pulls: tuple[str, str]  # words of that refusal, and what to do about it

    def commit(self, sha: str) -> Commit: ...

    def tip(self, branch: str) -> str | None:
        """None where there is no such branch."""

    def merge_base(self, base: str, head: str) -> str | None: ...

    def read(self, commit: str, path: str) -> bytes: ...

    def tree(self, commit: str) -> str:
        """What `blobs` knows the commit's top folder by."""

    def blobs(self, tree: str) -> Iterator[tuple[str, str]]:
        """The path and the content's id of every file below a folder."""

    def archive(self, commit: str) -> bytes:
        """A gzipped tar file, with everything in one top folder."""

    def pulls(self, branch: str, base: str, state: str) -> list[Any]:
        """At least those from `branch` to `base`. The `state` of a merged one is `closed`."""

    def labelled_commit(self, pull: PullRequest, label: str) -> str | None:
        """Its head when the label, which is in lower case, was last added. None if unknown."""

    def push(self, branch: str, commit: NewCommit, tip: str | None) -> str:
        """Makes the commit, and moves the branch to it if that is still at `tip`."""

    def check_name(self, job: str) -> str:
        """The name by which a branch's protection requires the job of this name."""

    def pull_url(self, number: int) -> str: ...

    def run_url(self) -> str: ...
