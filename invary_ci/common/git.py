"""Files as a git commit has them. Every path is counted from the folder that was given."""

import hashlib
import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from invary_ci.common.errors import InvaryError
from invary_ci.common.files import MAX_TRAFFIC_BYTES, MEGABYTE, decode
from invary_ci.common.text import clip


def repository_of(project: Path) -> Path:
    """Its top folder, or the project itself where there is none."""
    return next((f for f in (project, *project.parents) if os.path.exists(f / ".git")), project)


class Repository:
    """Close it when done: one git process serves all its reads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._reader: subprocess.Popen[bytes] | None = None
        # A partial clone would otherwise fetch what it lacks, and a replay opens no connection.
        self._environment = {**os.environ, "GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0"}

    def commit(self, ref: str) -> str:
        """The id of the commit that a branch, a tag or any other git name stands for."""
        self._git("rev-parse", "--git-dir")
        if found := self._asked("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}"):
            return found
        remedy = "Name a branch, a tag or a commit. In a shallow clone, fetch it first."
        raise InvaryError(f"git has no commit `{clip(ref)}`", remedy)

    def merge_base(self, *commits: str) -> str | None:
        """None where this clone has no commit that they share."""
        return self._asked("merge-base", *commits)

    def heads(self) -> list[str]:
        """HEAD, and what is being merged into it, if a merge is not committed yet."""
        heads = [self.commit("HEAD")]
        with suppress(InvaryError):
            heads.append(self.commit("MERGE_HEAD"))
        return heads

    def refs_named(self, name: str) -> dict[str, str]:
        """By its full name, the commit of each tag and branch that `name` may stand for."""
        meant = [f"refs/{kind}/{name}" for kind in ("remotes", "heads", "tags")]
        listed = self._git("for-each-ref", "--format=%(refname)", *meant).split("\n")
        return {ref: self.commit(ref) for ref in meant if ref in listed}

    def branch_of(self, ref: str) -> str | None:
        """The name of a local or a remote branch, without the remote's. None for anything else."""
        full = self._asked("rev-parse", "--symbolic-full-name", "--verify", "--end-of-options", ref)
        found = re.fullmatch(r"refs/(?:heads|remotes/[^/]+)/(.+)", full or "")
        return found[1] if found else None

    def remotes_with(self, commit: str) -> list[str]:
        """The URLs of those that had the commit when they were last fetched, `origin` first."""
        refs = self._git(
            "for-each-ref", "--format=%(refname)", f"--contains={commit}", "refs/remotes"
        )
        names = sorted(self._git("remote").split(), key=lambda name: name != "origin")
        having = (name for name in names if f"refs/remotes/{name}/" in refs)
        return [self._git("remote", "get-url", "--", name).strip() for name in having]

    def has_uncommitted_changes(self) -> bool:
        """In files that git tracks."""
        return bool(self._git("--no-optional-locks", "status", "--porcelain", "-uno"))

    def place(self) -> tuple[Path, str]:
        """The repository's top, and this folder as git names it from there."""
        flags = "--show-toplevel", "--show-prefix"
        top, folder = (self._git("rev-parse", flag).removesuffix("\n") for flag in flags)
        return Path(top), folder.removesuffix("/") or "."

    def deleted_since(self, commit: str) -> set[str]:
        """Files that a sparse checkout leaves out are not among them."""
        listing = "diff-index", "--relative", "--name-only", "--diff-filter=D", "-z"
        return set(self._git(*listing, commit, "--").split("\0")) - {""}

    def is_shallow(self) -> bool:
        return self._git("rev-parse", "--is-shallow-repository").strip() == "true"

    def files(self, commit: str, *folders: str) -> dict[str, str]:
        """By path, the id of each file's content. With no folder, all of them."""
        rows = filter(None, self._git("ls-tree", "-r", "-z", commit, "--", *folders).split("\0"))
        split = (row.partition("\t") for row in rows)
        return {path: about.split()[2] for about, _, path in split if about.split()[1] == "blob"}

    def files_with(self, word: str) -> list[str]:
        """Of those that git tracks. No command line shows the word, which may be a secret."""
        with suppress(InvaryError), self._start("grep", "-IwFlz", "-f", "-") as process:
            return os.fsdecode(process.communicate(os.fsencode(word))[0]).split("\0")[:-1]
        return []

    def commits_that_changed(self, path: str, most: int) -> Sequence[str]:
        """The newest first."""
        return self._git("rev-list", f"--max-count={most}", "HEAD", "--", path).split()

    def read(self, commit: str, path: str, limit: int = MAX_TRAFFIC_BYTES) -> bytes | None:
        """None if the commit has no such file."""
        if "\n" in path:
            return None
        reader = self._reader = self._reader or self._start("cat-file", "--batch")
        assert reader.stdin and reader.stdout
        try:
            reader.stdin.write(os.fsencode(f"{commit}:./{path}\n"))
            reader.stdin.flush()
            header = reader.stdout.readline().split()
        except OSError:
            header = []
        if not header:
            self.close()
            raise InvaryError("cannot be read from git", "Check the repository.", path)
        if not header[-1].isdigit():
            return None
        if int(header[-1]) > limit:
            self.close()
            cause = f"is larger than the limit of {limit // MEGABYTE} MB at {commit[:12]}"
            raise InvaryError(cause, "Compare with another commit.", path)
        content = reader.stdout.read(int(header[-1]) + 1)[:-1]
        return content if header[1] == b"blob" else None

    def read_text(self, commit: str, path: str, limit: int = MAX_TRAFFIC_BYTES) -> str | None:
        content = self.read(commit, path, limit)
        return None if content is None else decode(content, f"{path} at {commit[:12]}")

    def close(self) -> None:
        if reader := self._reader:
            self._reader = None
            with suppress(OSError), reader:
                reader.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _asked(self, *words: str) -> str | None:
        """For a question to which git may have no answer."""
        with suppress(InvaryError):
            return self._git(*words).strip()
        return None

    def _git(self, *words: str) -> str:
        with self._start(*words, errors=subprocess.PIPE) as process:
            out, errors = process.communicate()
        if process.returncode:
            said = errors.decode(errors="replace").strip().partition("\n")[0]
            remedy = "Run it in a git repository that has the project."
            raise InvaryError(f"git says: {clip(said.removeprefix('fatal: '), 200)}", remedy)
        return os.fsdecode(out)

    def _start(self, *words: str, errors: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                ["git", "--literal-pathspecs", *words],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        except OSError as error:
            raise InvaryError(f"git cannot be run: {error.strerror}", "Install git.") from None


def is_blob(blob: str, data: bytes) -> bool:
    """Whether git has this id for this content."""
    stored = b"blob %d\0%s" % (len(data), data)
    algorithm = "sha1" if len(blob) == 40 else "sha256"
    return hashlib.new(algorithm, stored, usedforsecurity=False).hexdigest() == blob
