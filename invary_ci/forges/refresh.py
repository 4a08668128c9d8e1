"""`mode: refresh`: silence, a pull request with what changed, or an issue for a regression."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import quote

from invary_ci.common.errors import InvaryError, Refused
from invary_ci.forges.annotations import Annotation
from invary_ci.forges.forge import NewCommit
from invary_ci.forges.history_branch import HistoryBranch
from invary_ci.forges.posts import MAX_POST_BYTES, Posts
from invary_ci.forges.step import Step
from invary_ci.operations.refresh import Refresh, refresh
from invary_ci.report.blocks import Code, Line, Section, listing, plain
from invary_ci.report.markdown import render_section
from invary_ci.review.change import Review
from invary_ci.wire.values import dig

_REGRESSION = (
    "Invary: a provider's behaviour has regressed",
    "A new recording fails where the baseline passed. No cassette or baseline was changed. "
    "Each refresh updates this issue, and the first that passes closes it.",
)
_CHANGE = (
    "Invary: a provider's behaviour has changed",
    "New replies differ from the accepted ones by more than chance explains. No cassette or "
    "baseline was changed. Each refresh updates this issue, and the first that passes closes it.",
)
_SWAP = (
    "Invary: a provider has changed its model",
    "Another model answers under the same name, which alone fails nothing. "
    "The next refresh that passes closes this issue.",
)
_SWAPPED = "Another model under the same name"
_MOST_SWAPS = 20
_PULL_OPENING = (
    "The providers behave differently from the recordings, and nothing regressed. Merging stores "
    "the new behaviour as the baseline. A later refresh may rewrite this branch."
)
_NEEDS_ISSUES = "Issues take `issues: write`."
_NEEDS_BRANCH = "The history takes `contents: write`."
_NEEDS_PULLS = "Pull requests take `contents: write` and `pull-requests: write`."


def run_refresh(step: Step) -> Review:
    project, suites = step.load()
    if step.event.is_proposal or not step.event.ref.startswith("refs/heads/"):
        cause = f"`mode: refresh` proposes changes to a branch, and `{step.event.ref}` is none"
        raise InvaryError(cause, "Run it on `schedule` or `workflow_dispatch`.")
    if step.workspace.checked_out() not in ("", step.event.sha):
        cause = f"the checkout is not the commit of `{step.event.ref}` that started the job"
        raise InvaryError(cause, "Drop `ref:` from actions/checkout, or dispatch on that branch.")
    branch = HistoryBranch(step) if step.inputs.history else None
    with branch.downloaded() if branch else nullcontext() as history:
        refreshed = refresh(project, suites, step.options(), step.progress, history)
        digest = _digest(refreshed, project.root)
        refreshed.write(project.root)
    files: list[Line] = [[Code(step.workspace.in_repository(n))] for n in sorted(refreshed.files)]

    def sections(most: int) -> list[Section]:
        changes = listing("What changed", refreshed.changes, most)
        return changes + listing("Files", files, most, folded=True)

    review = Review(report=step.secrets.redact(refreshed.report), sections=sections)
    keep_issue(step, review)
    if branch:
        with step.attempting("error", "Invary could not keep tonight's history", _NEEDS_BRANCH):
            branch.add(step.secrets.redact(refreshed.history_files), refreshed.report.night or "")
    if review.report.verdict == "pass":
        _propose(step, refreshed, digest, review)
    return review


def keep_issue(step: Step, review: Review) -> None:
    """An outage shows neither a regression nor a recovery."""
    report, posts = review.report, step.posts
    if report.verdict != "fail" and not report.swaps:
        if report.verdict == "pass":
            with step.attempting("warning", "Invary could not look after its issue", _NEEDS_ISSUES):
                posts.close_issue()
        return
    title, opening = _REGRESSION if report.verdict == "fail" else _SWAP
    if not report.drift and {result.change for result in report.blocking} == {"changed"}:
        title, opening = _CHANGE
    with step.attempting("error", "Invary could not report what it found", _NEEDS_ISSUES):
        text = f"{opening}\n\n{step.markdown(review, MAX_POST_BYTES)}"
        number = posts.raise_issue(title, text, rewrite=report.verdict != "inconclusive")
        _tell(step, "issue", number)
        if report.swaps:  # reported only once, and tomorrow's refresh rewrites the description
            lines: list[Line] = [[Code(s.provider), ": ", Code(s.evidence)] for s in report.swaps]
            (section,) = listing(f"{_SWAPPED}, on {report.night}", lines, _MOST_SWAPS)
            posts.add_comment_once(number, render_section(section))


def _propose(step: Step, refreshed: Refresh, digest: str, review: Review) -> None:
    pull = RefreshPull(step.posts)
    if not refreshed.files:
        with step.attempting("warning", "Invary could not look for its pull request", _NEEDS_PULLS):
            pull.withdraw()
        return
    files = {step.workspace.in_repository(name): text for name, text in refreshed.files.items()}
    account = f"{_PULL_OPENING}\n\n{step.markdown(review, MAX_POST_BYTES)}"
    with step.attempting("error", "Invary could not propose the new recordings", _NEEDS_PULLS):
        _tell(step, "pull-request", pull.propose(files, digest, account))


def _tell(step: Step, output: str, number: int) -> None:
    step.outputs[output] = str(number)
    link = step.posts.forge.pull_url(number)
    if output == "issue":
        link = f"{step.event.repository_url}/issues/{number}"
    step.remarks.append(Annotation("notice", f"Invary's {output.replace('-', ' ')}", link))


def _digest(refreshed: Refresh, root: Path) -> str:
    """Of what changed, and of the files that it changed from."""
    digest = hashlib.sha256(ascii(sorted(map(plain, refreshed.changes))).encode())
    for name in sorted(refreshed.files):
        digest.update(ascii(name).encode())
        digest.update((root / name).read_bytes() if (root / name).exists() else b"")
    return digest.hexdigest()[:16]


_TITLE = "Refresh Invary's recordings"
_TRAILER = "Invary-Refresh: "  # in a commit's message, before the digest of what it changes


class RefreshPull:
    def __init__(self, posts: Posts) -> None:
        self._posts, self._forge = posts, posts.forge
        self._api, self._event = posts.api, posts.api.event
        self._base = self._event.ref.removeprefix("refs/heads/")
        self._branch = f"invary/refresh-{posts.key}"

    def propose(self, files: Mapping[str, str], digest: str, account: str) -> int:
        """`files` go by their paths in the repository. Equal digests mean an equal change."""
        pull, tip = self._open_pull(), self._forge.tip(self._branch)
        body = self._posts.signed(account)
        if tip:
            message = self._forge.commit(tip).message
            if _TRAILER not in message:
                self._refuse_to_lose(tip, pull)
            # Every recording has new ids and dates, which are not worth a notification.
            if pull and _TRAILER + digest in message:
                return int(pull["number"])
        message = f"{_TITLE}\n\n{_TRAILER}{digest}"
        self._forge.push(self._branch, NewCommit(files, message, self._event.sha), tip)
        if pull and self._posts.is_own(pull):
            self._api.send("PATCH", f"pulls/{pull['number']}", body=body)
        elif pull:  # a person opened it from our branch, and the description is theirs
            self._posts.comment(pull["number"], account)
        return int((pull or self._open(body))["number"])

    def withdraw(self) -> None:
        """Closes a pull request whose change did not last."""
        pull = self._open_pull()
        tip = self._forge.tip(self._branch) if pull and self._posts.is_own(pull) else None
        if not tip or _TRAILER not in self._forge.commit(tip).message:
            return
        body = self._posts.signed(
            f"The providers behave as `{self._base}` has them recorded again."
        )
        self._api.send("PATCH", f"pulls/{pull['number']}", state="closed", body=body)

    def _refuse_to_lose(self, tip: str, pull: Any) -> None:
        """Someone's own commits may be overwritten only once a closed pull request keeps them."""
        if pull:
            cause = f"pull request {pull['number']} has someone's own commits, and was left"
            raise InvaryError(cause, "Merge or close it. The next refresh opens a new one.")
        if all(dig(closed, "head", "sha") != tip for closed in self._pulls("closed")):
            cause = f"the branch `{self._branch}` has someone's own commits, and was left"
            raise InvaryError(cause, "Keep what you need of them, and delete the branch.")

    def _open_pull(self) -> Any:
        return next(self._pulls("open"), None)

    def _pulls(self, state: str) -> Iterator[Any]:
        """A forge may ignore a filter, and a fork may have a branch of the same name."""
        wanted = self._event.repository, self._branch, self._base
        for pull in self._forge.pulls(self._branch, self._base, state):
            origin = dig(pull, "head", "repo", "full_name")
            if (origin, dig(pull, "head", "ref"), dig(pull, "base", "ref")) == wanted:
                yield pull

    def _open(self, body: str) -> Any:
        try:
            return self._api.send(
                "POST", "pulls", title=_TITLE, head=self._branch, base=self._base, body=body
            )
        except Refused as refusal:
            link = f"{self._event.repository_url}/compare/{quote(self._base)}...{self._branch}"
            by_hand = f"The branch is pushed, so you can open the pull request: {link}?expand=1"
            words, remedy = self._forge.may_not_open_pulls
            if words in refusal.said:
                raise InvaryError(refusal.cause, f"{remedy} {by_hand}") from None
            raise Refused(refusal.cause, f"{refusal.remedy} {by_hand}", refusal.status) from None
