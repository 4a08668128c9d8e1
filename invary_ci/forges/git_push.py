"""One commit, pushed from a repository of its own: the checkout's hooks never see the token."""

import base64
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping

from invary_ci.base.errors import InvaryError
from invary_ci.base.text import clip

_SECONDS = 600
_COMMITTER = "Invary <invary@noreply.invalid>"


def push_with_git(
    url: str,
    token: str,
    branch: str,
    files: Mapping[str, str],
    message: str,
    parent: str | None,
    tip: str | None,
) -> str:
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
        if parent:
            git("fetch", "--quiet", "--depth=1", url, parent)
        git("fast-import", "--quiet", given=_commit_stream(files, message, parent))
        ref = f"refs/heads/{branch}"
        git("push", "--quiet", f"--force-with-lease={ref}:{tip or ''}", url, f"refs/made:{ref}")
        return git("rev-parse", "refs/made")


def _commit_stream(files: Mapping[str, str], message: str, parent: str | None) -> bytes:
    parts = [f"commit refs/made\ncommitter {_COMMITTER} {int(time.time())} +0000\n".encode()]
    parts += [_data(message), f"from {parent}\n".encode() if parent else b""]
    for path, text in sorted(files.items()):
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
