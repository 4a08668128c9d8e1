"""The base as git has it: the commit where HEAD's history leaves that of another."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from invary_ci.common.errors import InvaryError
from invary_ci.common.git import Repository
from invary_ci.common.text import clip
from invary_ci.review.base import Base, read_following_moves

_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


@contextmanager
def base_in_git(root: Path, ref: str) -> Iterator[Base]:
    top, folder = Repository(root).place()
    with Repository(top) as repository:
        commit = _merge_base(repository, ref)
        warnings = tuple(own_branch_warnings(repository, ref, commit))
        try:
            base = read_following_moves(_GitCommit(repository, commit, folder), root)
        except InvaryError as error:
            detail = f"{error.file} {error.cause}" if error.file else error.cause
            cause = f"the base {commit[:12]} cannot be read, so nothing was compared: {detail}"
            raise InvaryError(cause, error.remedy) from None
        yield replace(base, warnings=warnings)


def _merge_base(repository: Repository, ref: str) -> str:
    if not ref.strip():
        remedy = "Name a branch or a commit. If a CI variable gives it, that variable is not set."
        raise InvaryError("`--base` is empty, so nothing was compared", remedy)
    heads, is_shallow = repository.heads(), repository.is_shallow()
    named = repository.refs_named(ref)
    if len(set(named.values())) > 1:
        cause = f"`{clip(ref)}` stands for {len(named)} refs that differ, so nothing was compared"
        raise InvaryError(cause, f"Name one in full: {' or '.join(f'`{n}`' for n in named)}.")
    fetch = f"`{_fetch_command(ref, is_shallow)}`"
    try:
        tip = repository.commit(ref)
    except InvaryError:
        cause = f"git has no commit `{clip(ref)}`, so nothing was compared"
        remedy = f"Check the name, or fetch it: {fetch}"
        if repository.refs_named(f"origin/{ref}"):
            remedy = f"This clone has it as `origin/{ref}`, so name that."
        raise InvaryError(cause, remedy) from None
    if found := repository.merge_base(tip, *heads):
        return found
    if is_shallow:
        cause = f"this shallow clone lacks the commit where HEAD leaves `{clip(ref)}`"
        raise InvaryError(f"{cause}, so nothing was compared", f"Fetch it: {fetch}")
    cause = f"HEAD and `{clip(ref)}` share no commit, so nothing was compared"
    raise InvaryError(cause, "Name the branch that this change is to be merged into.")


def _fetch_command(ref: str, is_shallow: bool) -> str:
    """A clone of one branch stores another under its name only where the command says so."""
    name = clip(re.split(r"[~^]", ref)[0])
    branch = name.removeprefix("refs/remotes/").removeprefix("origin/")
    wanted = [f"{branch}:refs/remotes/origin/{branch}" if branch != name else f"{name}:{name}"]
    if _COMMIT_ID.fullmatch(name):
        wanted = [name]
    words = ["git", "fetch", *["--unshallow"] * is_shallow, "origin"]
    return shlex.join(words if name in ("HEAD", "@", "") else [*words, *wanted])


class _GitCommit:
    def __init__(self, repository: Repository, commit: str, root: str) -> None:
        self._repository, self.commit, self._root = repository, commit, root
        self._paths = {
            path.removeprefix(f"{root}/"): blob
            for path, blob in repository.files(commit, root).items()
        }

    def listing(self, folder: str, whole: bool) -> tuple[list[str], list[str]]:
        if folder in self._paths:
            raise InvaryError("is a link or a file", "Make it a folder.", folder)
        prefix = "" if folder == "." else f"{folder}/"
        below = [p.removeprefix(prefix).partition("/") for p in self._paths if p.startswith(prefix)]
        folders = dict.fromkeys(prefix + name for name, slash, _ in below if slash)
        return [prefix + name for name, slash, _ in below if not slash], list(folders)

    def read(self, name: str) -> bytes:
        data = self._repository.read(self.commit, posixpath.normpath(f"{self._root}/{name}"))
        if data is None:
            remedy = "If this is a partial clone, clone again without `--filter`."
            raise InvaryError("is not in git at that commit", remedy, name)
        return data

    def blob(self, name: str) -> str | None:
        return self._paths.get(name)

    def paths(self) -> Collection[str]:
        return self._repository.files(self.commit)

    @cached_property
    def deleted(self) -> Collection[str]:
        return self._repository.deleted_since(self.commit)

    def at(self, path: str) -> "_GitCommit":
        return _GitCommit(self._repository, self.commit, path)


# `origin/HEAD` is no guide: in a clone of a working copy, it is whatever was checked out there.
_DEFAULT_BRANCHES = ("main", "master")
_REMEDY = "Name the branch that this change is to be merged into, as in `--base origin/main`."


def own_branch_warnings(repository: Repository, ref: str, merge_base: str) -> Iterator[str]:
    """It is an error where nothing at all would be compared, except on the default branch.

    There, one script may serve pushes and pull requests alike, and no review is left to pass.
    """
    name, branch = f"`{clip(ref)}`", repository.branch_of(ref)
    is_default = branch in _DEFAULT_BRANCHES and ref not in ("HEAD", "@")
    if repository.heads() != [merge_base]:
        if branch and branch == repository.branch_of("HEAD") and not is_default:
            yield (
                f"The base {name} is an earlier state of this same branch, so what the branch "
                f"accepted until then is not reviewed. {_REMEDY}"
            )
    elif repository.has_uncommitted_changes():
        yield (
            f"The base {name} has every commit of HEAD, so only uncommitted changes are reviewed."
        )
    elif is_default:
        yield f"The base {name} has every commit of HEAD, so there is no change to review."
    else:
        cause = f"the base {name} has every commit of HEAD, which would be compared with itself"
        raise InvaryError(cause, f"{_REMEDY} With no such branch, leave `--base` out.")
