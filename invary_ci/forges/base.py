"""The base as the forge has it, so that a shallow checkout with no credentials will do."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache, cached_property
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from invary_ci.common.errors import InvaryError, Refused
from invary_ci.common.git import is_blob
from invary_ci.forges.api import unless_absent
from invary_ci.forges.forge import Forge
from invary_ci.forges.workspace import Workspace
from invary_ci.review.base import Base, read_following_moves
from invary_ci.wire.values import dig

_LONGEST_LISTING = 1000  # GitHub leaves out the rest, and does not say so
_NO_BASE = (
    "Check GITHUB_SHA and the payload. On your own machine there is no pull request, so use "
    "`act push` or `invary run --base`."
)


def base_on_forge(forge: Forge, workspace: Workspace) -> Base:
    try:
        files = _ForgeCommit(forge, workspace, _base_commit(forge, workspace))
        return read_following_moves(files, workspace.project)
    except InvaryError as error:
        detail = f"{error.file} {error.cause}" if error.file else error.cause
        needs = " Reading it takes `contents: read`." if isinstance(error, Refused) else ""
        cause = f"the base branch cannot be read, so nothing was compared: {detail}"
        raise InvaryError(cause, error.remedy + needs) from None


def _base_commit(forge: Forge, workspace: Workspace) -> str:
    event, pull = forge.api.event, forge.api.event.pull_request
    if event.name == "merge_group":
        found = dig(event.payload, "merge_group", "base_sha")
    elif not pull or not pull.head or not pull.base:
        found = None
    elif pull.head in (event.sha, workspace.checked_out()):
        # The branch itself was checked out, and lacks what the base has gained since it began.
        found = forge.merge_base(pull.base, pull.head)
    elif event.name == "pull_request_target":
        found = pull.base
    else:
        # The first parent of any other commit may be the pull request's own work.
        parents = forge.commit(event.sha).parents
        if parents[1:] == (pull.head,):
            return parents[0]
        found = forge.merge_base(pull.base, event.sha)
    if not found:
        raise InvaryError("the event names no base commit", _NO_BASE)
    # Or else a commit that is not there would pass for one with no baseline.
    return forge.commit(str(found)).sha


def blobs_at(
    forge: Forge, workspace: Workspace, base: Base, commit: str, names: Iterable[str]
) -> dict[str, str | None]:
    """The content's id of each cassette at a commit of the base branch, wherever that has it."""
    files = _ForgeCommit(forge, workspace, commit)
    if base.moved_from is not None:
        files = files.at(base.moved_from)
    files.listing(".", whole=False)
    return {name: files.blob(base.cassette_for(name)) for name in names}


def _contents(forge: Forge, commit: str, path: str, whole: bool) -> list[Any]:
    listed = forge.api.find("contents/" + ("" if path == "." else quote(path)), ref=commit) or []
    if not isinstance(listed, list):
        raise InvaryError("is a link or a file", "Make it a folder.", path)
    if whole and len(listed) >= _LONGEST_LISTING:
        cause = f"has more entries than the {_LONGEST_LISTING:,} that GitHub lists"
        raise InvaryError(cause, "Split the folder.", path)
    return listed


def _blobs(forge: Forge, commit: str, folder: str, tree: str) -> dict[str, str]:
    """Folder by folder where trees are not served, as by a gateway that lets few paths through."""
    with unless_absent():
        return dict(forge.blobs(tree))
    return dict(_walk(forge, commit, folder))


def _walk(forge: Forge, commit: str, folder: str) -> Iterator[tuple[str, str]]:
    for entry in _contents(forge, commit, folder, whole=True):
        name = entry["name"]
        if entry["type"] == "dir":
            below = _walk(forge, commit, f"{folder}/{name}".removeprefix("./"))
            yield from ((f"{name}/{path}", blob) for path, blob in below)
        else:
            yield name, entry["sha"]


class _ForgeCommit:
    def __init__(self, forge: Forge, workspace: Workspace, commit: str) -> None:
        self._forge, self._workspace, self.commit = forge, workspace, commit
        self._blobs: dict[str, str | None] = {}
        self._trees: dict[str, str] = {}  # the folders that were listed, and not yet looked into
        self._paths_at = cache(lambda sha: frozenset(_blobs(forge, sha, ".", forge.tree(sha))))

    def listing(self, folder: str, whole: bool) -> tuple[list[str], list[str]]:
        listed = _contents(self._forge, self.commit, self._workspace.in_repository(folder), whole)
        entries = {f"{folder}/{entry['name']}".removeprefix("./"): entry for entry in listed}
        blobs = {name: e.get("sha") for name, e in entries.items() if e["type"] != "dir"}
        self._blobs |= blobs
        self._trees |= {name: e["sha"] for name, e in entries.items() if name not in blobs}
        return list(blobs), [name for name in entries if name not in blobs]

    def read(self, name: str) -> bytes:
        """A listed file that the pull request leaves alone costs no request."""
        path, blob = self._workspace.project / name, self._blobs.get(name)
        if blob and path.is_file() and is_blob(blob, data := path.read_bytes()):
            return data
        return self._forge.read(self.commit, self._workspace.in_repository(name))

    def blob(self, name: str) -> str | None:
        """One request tells of all the files below a folder of the project's root."""
        top = name.partition("/")[0]
        if tree := self._trees.pop(top, None):
            below = _blobs(self._forge, self.commit, self._workspace.in_repository(top), tree)
            self._blobs |= {f"{top}/{path}": blob for path, blob in below.items()}
        return self._blobs.get(name)

    def paths(self) -> frozenset[str]:
        return self._paths_at(self.commit)

    @cached_property
    def deleted(self) -> Collection[str]:
        # The checkout may be sparse, so only the forge can tell that a file is gone.
        absent = {p for p in self.paths() if not (self._workspace.repository / p).exists()}
        event = self._forge.api.event
        # Under `pull_request_target`, the job's own commit is the base's.
        pull = event.pull_request if event.name == "pull_request_target" else None
        return absent and absent - self._paths_at(pull.head if pull else event.sha)

    def at(self, path: str) -> "_ForgeCommit":
        former = replace(self._workspace, project=self._workspace.repository / path)
        return _ForgeCommit(self._forge, former, self.commit)
