"""The project as the base branch has it. It is read through the API, so any checkout will do."""

import hashlib
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from invary_ci.base.errors import InvaryError
from invary_ci.base.files import decode
from invary_ci.forges.api import Api
from invary_ci.forges.workspace import Workspace
from invary_ci.gate.baseline import FOLDER, parse_baseline
from invary_ci.review.base import CONFIG_FILES, INVARIANTS_FILES, Base
from invary_ci.suite.discovery import has_suite_suffix, is_suite
from invary_ci.wire.values import dig

_LONGEST_LISTING = 1000  # GitHub leaves out the rest, and does not say so


def read_base(api: Api, workspace: Workspace) -> Base:
    try:
        commit = _base_commit(api, workspace)
        files = _Files(api, workspace, commit)
        stored = files.texts(FOLDER, lambda name: name.endswith(".json"))
        texts = files.texts(".", lambda name: name in CONFIG_FILES + INVARIANTS_FILES)
        texts |= files.suites("suites")
        baselines = {
            name.removeprefix(f"{FOLDER}/").removesuffix(".json"): parse_baseline(text, name)
            for name, text in stored.items()
        }
    except InvaryError as error:
        detail = f"{error.file} {error.cause}" if error.file else error.cause
        needs = "" if error.file else " Reading it takes `contents: read`."
        cause = f"the base branch cannot be read, so nothing was compared: {detail}"
        raise InvaryError(cause, error.remedy + needs) from None
    return Base(baselines, texts, files.data)


def _base_commit(api: Api, workspace: Workspace) -> str:
    event, pull = api.event, api.event.pull_request
    if pull and pull.head != event.sha and pull.head and workspace.checked_out() == pull.head:
        # The branch itself was checked out, and lacks what the base has gained since it began.
        comparison = api.get(f"compare/{pull.base}...{pull.head}", per_page="1")
        found = dig(comparison, "merge_base_commit", "sha")
    elif pull and event.name == "pull_request_target":
        found = pull.base
    elif event.name == "merge_group":
        found = dig(event.payload, "merge_group", "base_sha")
    else:
        parents = dig(api.get(f"git/commits/{event.sha}"), "parents")
        return _named(dig(parents[0], "sha") if parents else None)
    # Or else a commit that is not there would pass for one with no baseline.
    api.get(f"git/commits/{_named(found)}")
    return _named(found)


def _named(commit: Any) -> str:
    if not commit:
        raise InvaryError("the event names no base commit", "Check GITHUB_SHA and the payload.")
    return str(commit)


@dataclass(frozen=True, slots=True)
class _Files:
    api: Api
    workspace: Workspace
    commit: str

    def texts(self, folder: str, wanted: Callable[[str], bool]) -> dict[str, str]:
        files, _ = self._listing(folder)
        return {
            name: self.text(name, blob)
            for name, blob in files.items()
            if wanted(posixpath.basename(name))
        }

    def suites(self, folder: str, is_top: bool = True) -> dict[str, str]:
        # A subfolder may hold any number of other files, which must not stop the review.
        files, folders = self._listing(folder, whole=is_top)
        texts = {}
        for name in filter(has_suite_suffix, files):
            data = self.data(name, files[name])
            if is_top or is_suite(data):
                texts[name] = decode(data, name)
        for name in folders:
            texts |= self.suites(name, is_top=False)
        return texts

    def text(self, name: str, blob: str | None = None) -> str:
        return decode(self.data(name, blob), name)

    def _listing(self, folder: str, whole: bool = True) -> tuple[dict[str, str | None], list[str]]:
        """The files with their blobs' ids, and the subfolders. Hidden ones are left out."""
        listing = self.api.find(self._address(folder), ref=self.commit) or []
        if not isinstance(listing, list):
            raise InvaryError("is a link or a file", "Make it a folder.", folder)
        if whole and len(listing) >= _LONGEST_LISTING:
            cause = f"has more entries than the {_LONGEST_LISTING:,} that GitHub lists"
            raise InvaryError(cause, "Split the project.", folder)
        entries = {
            f"{folder}/{entry['name']}".removeprefix("./"): entry
            for entry in listing
            if entry["name"][0] != "."
        }
        files = {name: e.get("sha") for name, e in entries.items() if e["type"] != "dir"}
        return files, [name for name in entries if name not in files]

    def data(self, name: str, blob: str | None = None) -> bytes:
        """A listed file that the pull request leaves alone costs no request."""
        path = self.workspace.project / name
        if blob and path.is_file() and _blob_id(data := path.read_bytes()) == blob:
            return data
        return self.api.raw(self._address(name), ref=self.commit)

    def _address(self, name: str) -> str:
        path = self.workspace.in_repository(name)
        return "contents/" + ("" if path == "." else quote(path))


def _blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest()
