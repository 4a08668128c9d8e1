"""Gitea. Its API neither takes commits from a job's token nor guards a tip, so git pushes them."""

import base64
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from itertools import count, islice
from typing import Any
from urllib.parse import quote

from invary_ci.common.errors import InvaryError
from invary_ci.common.text import clip
from invary_ci.forges.api import Api
from invary_ci.forges.event import PullRequest
from invary_ci.forges.forge import BranchMoved, Commit, NewCommit
from invary_ci.wire.values import dig, loads

_BRIEFLY = {"stat": "false", "verification": "false", "files": "false"}


class Gitea:
    may_not_open_pulls = (
        "Can't read pulls",
        "Gitea does not let a job's token open it. Give `github-token` a user's token.",
    )

    def __init__(self, api: Api, token: str) -> None:
        self.api, self._event, self._token = api, api.event, token

    def commit(self, sha: str) -> Commit:
        return _commit(self.api.get(f"git/commits/{sha}", **_BRIEFLY))

    def tip(self, branch: str) -> str | None:
        # `branches/NAME` goes by a table that is brought up to date some time after a push.
        ref = f"refs/heads/{branch}"
        listed = self.api.find(f"git/{quote(ref)}") or []  # every ref that begins so
        found = (each for each in listed if dig(each, "ref") == ref)
        return next((str(dig(each, "object", "sha")) for each in found), None)

    def merge_base(self, base: str, head: str) -> str | None:
        """The event's `merge_base` can date from before the push, and `compare` gives none."""
        own = [_commit(each) for each in self._commits(head, but=base)]
        shared = {parent for commit in own for parent in commit.parents} - {c.sha for c in own}
        newest = None if own else head
        for sha in sorted(shared):  # several, where the base was merged into the branch
            if newest is None or not list(islice(self._commits(newest, but=sha), 1)):
                newest = sha
        return newest

    def read(self, commit: str, path: str) -> bytes:
        return self.api.raw(f"raw/{quote(path)}", ref=commit)

    def tree(self, commit: str) -> str:
        return commit

    def blobs(self, tree: str) -> Iterator[tuple[str, str]]:
        listed = 0
        for page in count(1):
            found = self.api.get(f"git/trees/{tree}", recursive="true", page=str(page))
            entries = dig(found, "tree") or ()
            yield from ((each["path"], each["sha"]) for each in entries if each["type"] == "blob")
            listed += len(entries)
            if not entries or listed >= found["total_count"]:
                return

    def archive(self, commit: str) -> bytes:
        return self.api.raw(f"archive/{commit}.tar.gz")

    def pulls(self, branch: str, base: str, state: str) -> list[Any]:
        return list(self.api.pages("pulls", state=state))

    def labelled_commit(self, pull: PullRequest, label: str) -> str | None:
        head = labelled = None
        for each in self.api.pages(f"issues/{pull.number}/timeline"):
            if each["type"] == "pull_push":
                head = (dig(loads(each["body"]), "commit_ids") or [None])[-1]
            elif each["type"] == "label" and str(dig(each, "label", "name")).casefold() == label:
                labelled = head
        return labelled

    def push(self, branch: str, commit: NewCommit, tip: str | None) -> str:
        # The runner may know the server by another address than its users do.
        url = f"{self._event.api_url.removesuffix('/api/v1')}/{self._event.repository}.git"
        try:
            return push_with_git(url, self._token, branch, commit, tip)
        except InvaryError:
            if self.tip(branch) != tip:
                raise BranchMoved(branch) from None
            raise

    def check_name(self, job: str) -> str:
        return f"{self._event.workflow_name} / {job} ({self._event.name})"

    def pull_url(self, number: int) -> str:
        return f"{self._event.repository_url}/pulls/{number}"

    def run_url(self) -> str:
        return f"{self._event.repository_url}/actions/runs/{self._event.run_number}"

    def _commits(self, tip: str, but: str) -> Any:
        return self.api.pages("commits", sha=tip, **{"not": but}, **_BRIEFLY)


def _commit(found: Any) -> Commit:
    parents = tuple(str(dig(parent, "sha")) for parent in dig(found, "parents") or ())
    return Commit(str(dig(found, "sha")), str(dig(found, "commit", "message")), parents)


_SECONDS = 600
_COMMITTER = "Invary <invary@noreply.invalid>"


def push_with_git(url: str, token: str, branch: str, commit: NewCommit, tip: str | None) -> str:
    """The server takes the commit only while the branch is at `tip`."""
    credentials = base64.b64encode(f"invary:{token}".encode()).decode()
    environment = {
        **os.environ,
        "GIT_TERMINAL_PROMPT": "0",
        # On the command line, other processes could read it.
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"http.{url}.extraHeader",
        "GIT_CONFIG_VALUE_0": f"Authorization: Basic {credentials}",
    }
    with tempfile.TemporaryDirectory(prefix="invary-push-") as folder:

        def git(*words: str, given: bytes = b"") -> str:
            return _run(words, {**environment, "GIT_DIR": folder}, given)

        git("init", "--bare", "--quiet")
        if commit.start:
            git("fetch", "--quiet", "--depth=1", url, commit.start)
        git("fast-import", "--quiet", given=_commit_stream(commit))
        ref = f"refs/heads/{branch}"
        git("push", "--quiet", f"--force-with-lease={ref}:{tip or ''}", url, f"refs/made:{ref}")
        return git("rev-parse", "refs/made")


def _commit_stream(commit: NewCommit) -> bytes:
    parts = [f"commit refs/made\ncommitter {_COMMITTER} {int(time.time())} +0000\n".encode()]
    parts += [_data(commit.message), f"from {commit.start}\n".encode() if commit.start else b""]
    for path, text in sorted(commit.files.items()):
        quoted = b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
        parts += [b'M 100644 inline "%s"\n' % quoted, _data(text)]
    return b"".join(parts)


def _data(text: str) -> bytes:
    data = text.encode("utf-8", "backslashreplace")  # as `write_text` stores it
    return b"data %d\n%s\n" % (len(data), data)


def _run(words: tuple[str, ...], environment: Mapping[str, str], given: bytes) -> str:
    try:
        ran = subprocess.run(
            ["git", *words], env=environment, input=given, capture_output=True, timeout=_SECONDS
        )
    except OSError as error:
        raise InvaryError(f"git cannot be run: {error.strerror}", "Install git.") from None
    except subprocess.TimeoutExpired:
        cause = f"`git {words[0]}` did not end in {_SECONDS} seconds"
        raise InvaryError(cause, "Run the job again later.") from None
    if ran.returncode:
        said = clip(" ".join(ran.stderr.decode(errors="replace").split()), 300)
        remedy = "Check that `github-token` may write, and that the branch is not protected."
        raise InvaryError(f"`git {words[0]}` failed: {said}", remedy)
    return ran.stdout.decode().strip()
