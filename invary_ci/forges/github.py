"""GitHub and Enterprise Server. Commits are made through the API, which signs them."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote

from invary_ci.common.errors import Refused
from invary_ci.common.files import MEGABYTE
from invary_ci.forges.api import Api
from invary_ci.forges.event import PullRequest
from invary_ci.forges.forge import BranchMoved, Commit, NewCommit
from invary_ci.wire.values import dig

_ENTRIES_A_REQUEST = 100
_CHARACTERS_A_REQUEST = 4 * MEGABYTE


class GitHub:
    may_not_open_pulls = (
        "not permitted to create",
        'Turn on "Allow GitHub Actions to create and approve pull requests" under Settings > '
        "Actions > General, or give `github-token` an app's token.",
    )

    def __init__(self, api: Api) -> None:
        self.api, self._event = api, api.event

    def commit(self, sha: str) -> Commit:
        found = self.api.get(f"git/commits/{sha}")
        parents = tuple(str(dig(parent, "sha")) for parent in dig(found, "parents") or ())
        return Commit(sha, str(dig(found, "message")), parents)

    def tip(self, branch: str) -> str | None:
        sha = dig(self.api.find(f"git/ref/heads/{quote(branch)}"), "object", "sha")
        return str(sha) if sha else None

    def merge_base(self, base: str, head: str) -> str | None:
        comparison = self.api.get(f"compare/{base}...{head}", per_page="1")
        sha = dig(comparison, "merge_base_commit", "sha")
        return str(sha) if sha else None

    def read(self, commit: str, path: str) -> bytes:
        return self.api.raw(f"contents/{quote(path)}", ref=commit)

    def tree(self, commit: str) -> str:
        return str(self.api.get(f"git/commits/{commit}")["tree"]["sha"])

    def blobs(self, tree: str, prefix: str = "") -> Iterator[tuple[str, str]]:
        found = self.api.get(f"git/trees/{tree}", recursive="1")
        if is_cut := dig(found, "truncated"):  # it has no pages, so each folder is asked for
            found = self.api.get(f"git/trees/{tree}")
        for entry in found["tree"]:
            if entry["type"] == "blob":
                yield prefix + entry["path"], entry["sha"]
            elif entry["type"] == "tree" and is_cut:
                yield from self.blobs(entry["sha"], f"{prefix}{entry['path']}/")

    def archive(self, commit: str) -> bytes:
        return self.api.raw(f"tarball/{commit}")

    def pulls(self, branch: str, base: str, state: str) -> list[Any]:
        head = f"{self._event.repository.partition('/')[0]}:{branch}"
        return list(self.api.pages("pulls", state=state, head=head, base=base))

    def labelled_commit(self, pull: PullRequest, label: str) -> str | None:
        """By GitHub's own times of the pushes, since a commit's date is its author's to choose."""
        times = [
            datetime.fromisoformat(each["created_at"])
            for each in self.api.pages(f"issues/{pull.number}/events")
            if each["event"] == "labeled" and str(dig(each, "label", "name")).casefold() == label
        ]
        if not times:
            return None
        activity = f"{self._event.api_url}/repos/{pull.origin}/activity"
        for push in self.api.pages(activity, ref=f"refs/heads/{pull.branch}"):  # newest first
            if datetime.fromisoformat(push["timestamp"]) < max(times):
                return str(push["after"])
        return None

    def push(self, branch: str, commit: NewCommit, tip: str | None) -> str:
        api, parent, merge = self.api, commit.parent, commit.merge
        tree = self.tree(commit.start) if commit.start else None
        for entries in _batches(commit.files):
            on = {"base_tree": tree} if tree else {}
            tree = api.send("POST", "git/trees", tree=entries, **on)["sha"]
        parents = [parent, merge.parents[0]] if merge else [parent] if parent else []
        # With no author given, GitHub signs the commit.
        made = api.send("POST", "git/commits", message=commit.message, tree=tree, parents=parents)
        sha = str(made["sha"])
        # The API takes no expected tip, and a branch that was moved back could be fast-forwarded.
        if self.tip(branch) != tip:
            raise BranchMoved(branch)
        try:
            if tip is None:
                api.send("POST", "git/refs", ref=f"refs/heads/{branch}", sha=sha)
            else:
                api.send("PATCH", f"git/refs/heads/{quote(branch)}", sha=sha, force=tip != parent)
        except Refused as refusal:
            if refusal.status in (409, 422) and self.tip(branch) != tip:
                raise BranchMoved(branch) from None
            raise
        return sha

    def check_name(self, job: str) -> str:
        return job

    def pull_url(self, number: int) -> str:
        return f"{self._event.repository_url}/pull/{number}"

    def run_url(self) -> str:
        return f"{self._event.repository_url}/actions/runs/{self._event.run_id}"


def _batches(files: Mapping[str, str]) -> Iterator[list[dict[str, str]]]:
    batch: list[dict[str, str]] = []
    size = 0
    for path, text in sorted(files.items()):
        if batch and (len(batch) == _ENTRIES_A_REQUEST or size + len(text) > _CHARACTERS_A_REQUEST):
            yield batch
            batch, size = [], 0
        content = text.encode("utf-8", "backslashreplace").decode()  # as `write_text` stores it
        batch.append({"path": path, "mode": "100644", "type": "blob", "content": content})
        size += len(text)
    yield batch
