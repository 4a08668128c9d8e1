"""The input `commit`: record what a pull request lacks, and push the cassettes to its branch."""

import hashlib
import json
from collections.abc import Iterator
from functools import cache, cached_property

from msgspec.structs import replace

from invary_ci.calls.modes import Mode
from invary_ci.common.errors import InvaryError
from invary_ci.common.text import counted, first_of
from invary_ci.forges.base import blobs_at
from invary_ci.forges.event import PullRequest
from invary_ci.forges.forge import Commit, NewCommit
from invary_ci.forges.step import Step
from invary_ci.project.providers import NO_MODEL
from invary_ci.report.blocks import Code, Line, Paragraph, Section, listing, prose
from invary_ci.results.report import Report
from invary_ci.review.base import Base
from invary_ci.review.change import Review
from invary_ci.review.suites import redirected_providers
from invary_ci.run.loop import run_plan
from invary_ci.run.plan import Plan
from invary_ci.wire.values import dig

_TITLE = "Record what Invary's cassettes lacked"
_TRAILER = "Invary-Recorded: "  # in a commit's message, before the key of the job that made it
_MOST_JOBS = 50  # whose commits can follow one push
_STATES = ("success", "failure", "error")  # by exit code
_BY_HAND = "run `invary run --mode missing` with the keys, and push `cassettes/`."
_FORK = (
    "A fork's pull request gets no key. A maintainer who has read the change can push it to a "
    f"branch of this repository and open a pull request from there, or can {_BY_HAND}"
)
_OWN_COMMIT = (
    "This job made the newest recordings, and records only once for each push. Push again to "
    f"let it go on, or {_BY_HAND}"
)
_OUTDATED = "The branch has a newer commit, whose own job records what it lacks."
_MERGE_FIRST = "Merge `{}` into this branch, and push. That job records what is then missing."
_WAITING = (
    "On github.com, the workflows of that commit wait until someone approves them, unless "
    "`github-token` is an app's token. Invary has given it this verdict as a status."
)


class PullRecorder:
    def __init__(self, step: Step, pull: PullRequest, base: Base, plan: Plan) -> None:
        self._step, self._pull, self._plan = step, pull, plan
        self._forge, self._trailer = step.posts.forge, _TRAILER + step.posts.key
        self._is_fork = pull.origin != step.event.repository
        self._head_trailers = [] if self._is_fork else list(self._recording_commits())
        self._tasks = {f"{plan.cassettes_name}/{task.cassette}": task for task in plan.tasks}
        self._base_branch = _BaseBranch(step, pull, base, list(self._tasks))
        self._obstacle = self._find_obstacle(base) or self._foreseen_conflict()
        self._changed: list[str] = []
        self._merge: Commit | None = None

    def run(self) -> Report:
        before = {} if self._obstacle else self._digests()
        plan = _in_mode(self._plan, "replay" if self._obstacle else "missing")
        report = run_plan(plan, self._step.progress)
        if not self._obstacle:
            self._changed = [
                name for name, now in self._digests().items() if now != before.get(name)
            ]
        return report

    def publish(self, judged: Review) -> Review:
        """Recordings that fail are pushed too, so that their author can replay or accept them."""
        added, head = [], self._pull.head if self._head_trailers else None
        if self._changed:
            head = None
            title = "Invary could not push its recordings"
            with self._step.attempting("error", title, "Pushing takes `contents: write`."):
                head = self._push()
            added = self._account(head)
        elif self._obstacle and judged.report.lacks_recordings:
            added = [Section(["Nothing was recorded"], [Paragraph(prose(self._obstacle))])]
        if head:
            self._give_verdict(head, judged.report)
        return replace(
            judged,
            sections=lambda most: [*added, *self._files(most), *judged.sections(most)],
            needs_review=judged.needs_review or bool(added),
        )

    def _find_obstacle(self, base: Base) -> str | None:
        if self._is_fork:
            return _FORK
        if any(self._trailer in message for message in self._head_trailers):
            return _OWN_COMMIT
        project, tasks = self._plan.project, self._plan.tasks
        called = [task.provider for task in tasks]
        if any(task.suite.target.runs_code and task.provider != NO_MODEL for task in tasks):
            called += project.providers.values()  # its code may call any of them
        if names := redirected_providers(base, called):
            listed = ", ".join(f"`{name}`" for name in names)
            return (
                f"The base branch does not have the URL, key variable and headers that this one "
                f"gives {listed}, so no key was sent. Merge that change first, or {_BY_HAND}"
            )
        return _OUTDATED if self._forge.tip(self._pull.branch) != self._pull.head else None

    def _foreseen_conflict(self) -> str | None:
        """Before any call is paid for."""
        tasks = [self._tasks[name] for name in self._base_branch.changed_since_checkout()]
        replay = _in_mode(replace(self._plan, tasks=tasks), "replay")
        if not (tasks and run_plan(replay).lacks_recordings):
            return None
        branch = self._pull.base_branch
        cause = f"`{branch}` has newer cassettes, with which a recording here would conflict."
        return f"{cause} {_MERGE_FIRST.format(branch)}"

    def _recording_commits(self) -> Iterator[str]:
        """The messages of those since a person last pushed. Other jobs may have made some."""
        sha = self._pull.head
        for _ in range(_MOST_JOBS):
            commit = self._forge.commit(sha)
            if _TRAILER not in commit.message or not commit.parents:
                return
            yield commit.message
            sha = commit.parents[0]
        yield self._trailer

    def _digests(self) -> dict[str, bytes]:
        """Of the planned cases' cassettes, and so of nothing else that the branch's code wrote."""
        root = self._plan.project.root
        paths = {name: self._plan.cassettes / task.cassette for name, task in self._tasks.items()}
        return {
            name: hashlib.sha256(path.read_bytes()).digest()
            for name, path in paths.items()
            if path.is_file() and path.resolve() == root / name
        }

    def _push(self) -> str:
        step, files = self._step, {}
        for name in self._changed:
            text = (self._plan.project.root / name).read_bytes().decode(errors="replace")
            if step.secrets.redact(text) != text:
                remedy = "Keep that value out of the requests, or out of the job's environment."
                raise InvaryError("holds one of the job's secrets", remedy, name)
            files[step.workspace.in_repository(name)] = text
        head, base = self._pull.head, self._pull.base_branch
        if newer := [n for n in self._base_branch.changed_since_checkout() if n in self._changed]:
            cause = f"`{base}` has a newer {first_of(newer, 3)}, with which this one would conflict"
            raise InvaryError(cause, _MERGE_FIRST.format(base))
        self._merge = self._base_branch.merge_needed_for(self._changed)
        title = f"Merge {base}, and {_TITLE[0].lower()}{_TITLE[1:]}" if self._merge else _TITLE
        commit = NewCommit(files, f"{title}\n\n{self._trailer}", head, self._merge)
        return self._forge.push(self._pull.branch, commit, head)

    def _account(self, head: str | None) -> list[Section]:
        recorded = f"This job recorded {counted(len(self._changed), 'cassette')}"
        texts = [f"{recorded}, and could not push. Its log says why."]
        if head:
            merged = f" That merges `{self._pull.base_branch}`, which had changed some of them too."
            pushed = f"{recorded}, and pushed `{head[:7]}`.{merged if self._merge else ''}"
            texts = [f"{pushed} Run `git pull` before you go on."]
            texts += [] if self._step.event.is_on_gitea else [_WAITING]
        return [Section(["Recorded"], [Paragraph(prose(text)) for text in texts])]

    def _files(self, most: int) -> list[Section]:
        lines: list[Line] = [[Code(name)] for name in self._changed]
        return listing("Cassettes", lines, most, folded=True)

    def _give_verdict(self, head: str, report: Report) -> None:
        """A push with the job's token starts no job by itself, and a later label must count too."""
        name = self._forge.check_name(self._job_name())
        title = "Invary could not give the new commit its verdict"
        with self._step.attempting("error", title, "That takes `statuses: write`."):
            self._forge.api.send(
                "POST",
                f"statuses/{head}",
                state=_STATES[report.exit_code],
                context=name,
                description=f"Invary's verdict: {report.verdict}",
                target_url=self._forge.run_url(),
            )

    def _job_name(self) -> str:
        """Only the forge knows a job's `name:`, and the workflow that called its own."""
        event, api = self._step.event, self._forge.api
        by_id = job_name(event.job, self._step.inputs.job_key)
        title = f"Invary could not read the job's name, and calls its status `{by_id}`"
        with self._step.attempting("warning", title, "That takes `actions: read`."):
            jobs = api.pages(f"actions/runs/{event.run_id}/jobs", within="jobs")
            running = [job for job in jobs if dig(job, "status") == "in_progress"]
            own = [job for job in running if dig(job, "runner_name") == event.runner] or running
            if len(own) != 1:
                remedy = "Give each runner a name of its own."
                raise InvaryError(f"{len(own)} running jobs could be this one", remedy)
            return str(own[0]["name"])
        return by_id


class _BaseBranch:
    """Which cassettes it has changed. Two recordings of one case never merge."""

    def __init__(self, step: Step, pull: PullRequest, base: Base, names: list[str]) -> None:
        self._step, self._pull, self._base = step, pull, base
        forge = self._forge = step.posts.forge
        self._blobs = cache(lambda commit: blobs_at(forge, step.workspace, base, commit, names))

    def changed_since_checkout(self) -> list[str]:
        tip = self._forge.tip(self._pull.base_branch)
        return self._changed(self._base.commit if self._test_merge else self._branch_point, tip)

    def merge_needed_for(self, names: list[str]) -> Commit | None:
        """The checkout, if these cassettes were recorded over the base's own changes to them."""
        changed = self._changed(self._branch_point, self._base.commit) if self._test_merge else ()
        return None if set(changed).isdisjoint(names) else self._test_merge

    @cached_property
    def _test_merge(self) -> Commit | None:
        if self._pull.head in (self._step.event.sha, self._step.workspace.checked_out()):
            return None
        commit = self._forge.commit(self._step.event.sha)
        return commit if commit.parents == (self._base.commit, self._pull.head) else None

    @cached_property
    def _branch_point(self) -> str | None:
        return self._forge.merge_base(self._base.commit, self._pull.head)

    def _changed(self, old: str | None, new: str | None) -> list[str]:
        if not old or not new or old == new:
            return []
        return [name for name, blob in self._blobs(old).items() if blob != self._blobs(new)[name]]


def _in_mode(plan: Plan, mode: Mode) -> Plan:
    return replace(plan, options=replace(plan.options, mode=mode))


def job_name(job: str, key: str) -> str:
    """Of a job with no `name:`. It has its matrix values, so that no job speaks for another."""
    try:
        matrix = json.loads(key)
    except ValueError:
        matrix = None
    if isinstance(matrix, dict):
        key = ", ".join(v if isinstance(v, str) else json.dumps(v) for v in matrix.values())
    return f"{job} ({key})" if key else job
