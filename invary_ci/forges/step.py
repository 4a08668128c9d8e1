"""One step of a workflow job: what it was given, and what it has to tell."""

import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TypeVar

from msgspec import Struct

from invary_ci.common.errors import InvaryError, Refused
from invary_ci.common.redaction import Redactor
from invary_ci.common.secret_rules import is_secret_name, secrets_in
from invary_ci.forges.annotations import Annotation, Level, of_error
from invary_ci.forges.event import WorkflowEvent
from invary_ci.forges.inputs import Inputs
from invary_ci.forges.posts import Posts
from invary_ci.forges.workspace import Workspace
from invary_ci.kinds.loader import load_suites
from invary_ci.operations.destinations import files_of
from invary_ci.project.config import Project, load_project
from invary_ci.report.blocks import Section
from invary_ci.report.markdown import render_markdown
from invary_ci.review.change import Review
from invary_ci.run.job import Options
from invary_ci.run.loop import Progress
from invary_ci.run.plan import collected
from invary_ci.run.suite import Suite

Value = TypeVar("Value")

_RUNNERS_OWN = re.compile(r"INPUT_|ACTIONS_|GITHUB_(?:OUTPUT|ENV|PATH|STATE|STEP_SUMMARY)$")


def withdraw_runner_variables(environ: MutableMapping[str, str]) -> None:
    """Neither an agent nor a suite's `api_key_env` may reach the job's tokens or its outputs."""
    for name, value in list(environ.items()):
        # A secret that the job lacks arrives as empty text, which code would take for a value.
        if _RUNNERS_OWN.match(name) or not (value or name.startswith("GIT_CONFIG_")):
            del environ[name]


class JobSecrets:
    """The job's own. They are also kept out of what no sample wrote, such as an error."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ, self._redactor = environ, Redactor()
        for name in filter(is_secret_name, environ):
            for _, secret in secrets_in(name, environ[name], is_named_so=True):
                self._redactor.add(secret)

    def add_keys_of(self, project: Project, suites: Iterable[Suite]) -> None:
        tested = {each.name: each for suite in suites for each in suite.providers}
        for provider in (each for own in tested.values() for each in project.reachable(own)):
            names = provider.secret_variables
            self._redactor.add_unnamed(self._environ.get(name, "") for name in names)

    def redact(self, value: Value) -> Value:
        """A copy of text, or of a record or a collection, with no secret in it."""
        return self._redactor.redact_in(value)


_USE_PULL_REQUEST = "Use the `pull_request` event, which gives a fork's code no secret."


class Step(Struct, kw_only=True):
    inputs: Inputs
    event: WorkflowEvent
    workspace: Workspace
    posts: Posts
    secrets: JobSecrets
    progress: Progress | None = None
    remarks: list[Annotation] = []  # on the step, not on its results
    outputs: dict[str, str] = {}

    def load(self) -> tuple[Project, list[Suite]]:
        project = load_project(self.workspace.project)
        suites = load_suites(project, self.inputs.suites)
        self.secrets.add_keys_of(project, suites)
        self.workspace.claim(self.inputs.reports, self.inputs.merge, files_of(project, suites))
        if self.event.lends_secrets_to_forks and not self.inputs.merge:
            self._refuse_what_a_fork_could_abuse(suites)
        # Under such an event, a job that merges shards must not run a fork's code either.
        return project, suites if self.event.lends_secrets_to_forks else collected(project, suites)

    def options(self) -> Options:
        inputs = self.inputs
        return Options(
            mode="record" if inputs.mode == "refresh" else inputs.mode,
            providers=inputs.providers,
            max_calls=inputs.max_calls,
            shard=inputs.shard,
            fail_on=inputs.fail_on,
            keep_traffic="html" in inputs.reports,
        )

    def markdown(self, review: Review, max_bytes: int) -> str:
        def sections(most: int) -> list[Section]:
            return self.secrets.redact(list(review.sections(most)))

        return render_markdown(review.report, datetime.now(UTC).date(), max_bytes, sections)

    @contextmanager
    def attempting(self, level: Level, title: str, permissions: str = "") -> Iterator[None]:
        """For work on the forge whose failure must not cost the verdict."""
        try:
            yield
        except InvaryError as error:
            if isinstance(error, Refused) and error.status in (403, 404):
                error.remedy = f"{permissions} {error.remedy}".strip()
            self.remarks.append(of_error(level, title, error))

    def _refuse_what_a_fork_could_abuse(self, suites: Sequence[Suite]) -> None:
        because = f"under `{self.event.name}`, where a fork's files meet this repository's secrets"
        if self.inputs.mode != "replay":
            raise InvaryError(f"`mode: {self.inputs.mode}` is refused {because}", _USE_PULL_REQUEST)
        for suite in suites:
            if suite.runs_code:
                remedy = f"{_USE_PULL_REQUEST} Or leave it out of `suites`."
                has_checker = any(a.key == "python" for c in suite.cases for a in c.assertions)
                what = "a `python` assertion" if has_checker else "an agent"
                what = "the project's own code" if suite.target.is_application else what
                cause = f"runs {what}, which is refused {because}"
                raise InvaryError(cause, remedy, suite.file)
