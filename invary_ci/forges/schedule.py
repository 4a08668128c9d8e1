"""`mode: refresh`: silence, a pull request with what changed, or an issue for a regression."""

import hashlib
from pathlib import Path

from invary_ci.base.errors import InvaryError
from invary_ci.forges.annotations import Annotation
from invary_ci.forges.posts import MAX_POST_BYTES
from invary_ci.forges.refresh_pull import RefreshPull
from invary_ci.forges.step import Step, StepResult, listing
from invary_ci.operations.refresh import Refresh, refresh
from invary_ci.report.blocks import Code, Line, Section, plain

_ISSUE_TITLE = "Invary: a provider's behaviour has regressed"
_ISSUE_OPENING = (
    "A new recording fails where the baseline passed. No cassette or baseline was changed. "
    "Each refresh updates this issue, and the first that passes closes it."
)
_PULL_OPENING = (
    "The providers behave differently from the recordings, and nothing regressed. Merging stores "
    "the new behaviour as the baseline. A later refresh may rewrite this branch."
)
_NEEDS_ISSUES = "Issues take `issues: write`."
_NEEDS_PULLS = "Pull requests take `contents: write` and `pull-requests: write`."


def run_refresh(step: Step) -> StepResult:
    project, suites = step.load()
    if step.event.is_proposal or not step.event.ref.startswith("refs/heads/"):
        cause = f"`mode: refresh` proposes changes to a branch, and `{step.event.ref}` is none"
        raise InvaryError(cause, "Run it on `schedule` or `workflow_dispatch`.")
    if step.workspace.checked_out() not in ("", step.event.sha):
        cause = f"the checkout is not the commit of `{step.event.ref}` that started the job"
        raise InvaryError(cause, "Drop `ref:` from actions/checkout, or dispatch on that branch.")
    refreshed = refresh(project, suites, step.options(), step.progress)
    digest = _digest(refreshed, project.root)
    refreshed.write(project.root)
    files: list[Line] = [[Code(step.workspace.in_repository(n))] for n in sorted(refreshed.files)]

    def sections(most: int) -> list[Section]:
        changes = listing("What changed", refreshed.changes, most)
        return changes + listing("Files", files, most, folded=True)

    step_result = StepResult(report=step.secrets.redact(refreshed.report), sections=sections)
    if step_result.report.verdict == "fail":
        with step.attempting("error", "Invary could not report the regression", _NEEDS_ISSUES):
            text = f"{_ISSUE_OPENING}\n\n{step.markdown(step_result, MAX_POST_BYTES)}"
            _tell(step, "issue", step.posts.raise_issue(_ISSUE_TITLE, text))
    elif (
        step_result.report.verdict == "pass"
    ):  # an outage shows neither a regression nor a recovery
        with step.attempting("warning", "Invary could not look after its issue", _NEEDS_ISSUES):
            step.posts.close_issue()
        _propose(step, refreshed, digest, step_result)
    return step_result


def _propose(step: Step, refreshed: Refresh, digest: str, step_result: StepResult) -> None:
    pull = RefreshPull(step.posts)
    if not refreshed.files:
        with step.attempting("warning", "Invary could not look for its pull request", _NEEDS_PULLS):
            pull.withdraw()
        return
    files = {step.workspace.in_repository(name): text for name, text in refreshed.files.items()}
    account = f"{_PULL_OPENING}\n\n{step.markdown(step_result, MAX_POST_BYTES)}"
    with step.attempting("error", "Invary could not propose the new recordings", _NEEDS_PULLS):
        _tell(step, "pull-request", pull.propose(files, digest, account))


def _tell(step: Step, output: str, number: int) -> None:
    step.outputs[output] = str(number)
    path = "issues" if output == "issue" else "pull"
    link = f"{step.event.repository_url}/{path}/{number}"
    step.remarks.append(Annotation("notice", f"Invary's {output.replace('-', ' ')}", link))


def _digest(refreshed: Refresh, root: Path) -> str:
    """Of what changed, and of the files that it changed from."""
    digest = hashlib.sha256(ascii(sorted(map(plain, refreshed.changes))).encode())
    for name in sorted(refreshed.files):
        digest.update(ascii(name).encode())
        digest.update((root / name).read_bytes() if (root / name).exists() else b"")
    return digest.hexdigest()[:16]
