"""The one pull request that carries a refresh's new recordings, made without git."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from invary_ci.base.errors import InvaryError, Refused
from invary_ci.base.files import MEGABYTE
from invary_ci.forges.posts import Posts
from invary_ci.wire.values import dig

_TITLE = "Refresh Invary's recordings"
_TRAILER = "Invary-Refresh: "  # in a commit's message, before the digest of what it changes
_ENTRIES_A_REQUEST = 100
_CHARACTERS_A_REQUEST = 4 * MEGABYTE
_SETTING = (
    'Turn on "Allow GitHub Actions to create and approve pull requests" under Settings > Actions > '
    "General, or give `github-token` an app's token."
)


class RefreshPull:
    def __init__(self, posts: Posts) -> None:
        self._posts, self._api, self._event = posts, posts.api, posts.api.event
        self._base = self._event.ref.removeprefix("refs/heads/")
        self._branch = f"invary/refresh-{posts.key}"

    def propose(self, files: Mapping[str, str], digest: str, account: str) -> int:
        """`files` go by their paths in the repository. Equal digests mean an equal change."""
        pull, message = self._open_pull(), self._last_message()
        body = self._posts.signed(account)
        if pull and message is not None:
            if _TRAILER not in message:
                cause = f"pull request {pull['number']} has someone's own commits, and was left"
                raise InvaryError(cause, "Merge or close it. The next refresh opens a new one.")
            # Every recording has new ids and dates, which are not worth a notification.
            if _TRAILER + digest in message:
                return int(pull["number"])
        commit = self._commit(files, f"{_TITLE}\n\n{_TRAILER}{digest}")
        if message is None:
            self._api.send("POST", "git/refs", ref=f"refs/heads/{self._branch}", sha=commit)
        else:
            self._api.send("PATCH", f"git/refs/heads/{self._branch}", sha=commit, force=True)
        if pull:
            self._api.send("PATCH", f"pulls/{pull['number']}", body=body)
        return int((pull or self._open(body))["number"])

    def withdraw(self) -> int | None:
        """Closes a pull request whose change did not last."""
        pull = self._open_pull()
        if not pull or _TRAILER not in (self._last_message() or ""):
            return None
        body = self._posts.signed(
            f"The providers behave as `{self._base}` has them recorded again."
        )
        self._api.send("PATCH", f"pulls/{pull['number']}", state="closed", body=body)
        return int(pull["number"])

    def _open_pull(self) -> Any:
        head = f"{self._event.repository.partition('/')[0]}:{self._branch}"
        return next(self._api.pages("pulls", state="open", head=head, base=self._base), None)

    def _last_message(self) -> str | None:
        """None where there is no branch."""
        tip = dig(self._api.find(f"git/ref/heads/{self._branch}"), "object", "sha")
        return str(dig(self._api.get(f"git/commits/{tip}"), "message")) if tip else None

    def _commit(self, files: Mapping[str, str], message: str) -> str:
        parent = self._event.sha
        tree = self._api.get(f"git/commits/{parent}")["tree"]["sha"]
        for entries in _batches(files):
            tree = self._api.send("POST", "git/trees", base_tree=tree, tree=entries)["sha"]
        # With no author given, GitHub signs the commit.
        made = self._api.send("POST", "git/commits", message=message, tree=tree, parents=[parent])
        return str(made["sha"])

    def _open(self, body: str) -> Any:
        try:
            return self._api.send(
                "POST", "pulls", title=_TITLE, head=self._branch, base=self._base, body=body
            )
        except Refused as refusal:
            link = f"{self._event.repository_url}/compare/{quote(self._base)}...{self._branch}"
            by_hand = f"The branch is pushed, so you can open the pull request: {link}?expand=1"
            if "not permitted to create" in refusal.cause:
                raise InvaryError(refusal.cause, f"{_SETTING} {by_hand}") from None
            raise Refused(refusal.cause, f"{refusal.remedy} {by_hand}", refusal.status) from None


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
