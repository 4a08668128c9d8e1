"""`invary action`: from its variables to its exit code, and all that it tells the runner."""

import os
from collections.abc import Mapping, Sequence

import click

from invary_ci.cli import output, reports
from invary_ci.cli.output import progress
from invary_ci.common.errors import COULD_NOT_JUDGE, InvaryError
from invary_ci.forges import annotations, publish
from invary_ci.forges.api import Api
from invary_ci.forges.event import read_event
from invary_ci.forges.gitea import Gitea
from invary_ci.forges.github import GitHub
from invary_ci.forges.inputs import REPORTS, named_files, read_inputs
from invary_ci.forges.posts import Posts, job_key
from invary_ci.forges.publish import MAX_SUMMARY_BYTES, add_summary, set_outputs
from invary_ci.forges.refresh import run_refresh
from invary_ci.forges.step import JobSecrets, Step, withdraw_runner_variables
from invary_ci.forges.suites import run_gate
from invary_ci.forges.workspace import find_workspace, handing_over, trust_checkout

_MOST_LOGGED = 40
_UNTIL_JUDGED = {
    "verdict": "inconclusive",
    "regressions": "0",
    **dict.fromkeys([*REPORTS, "pull-request", "issue"], ""),
}


@click.command("action")
def command() -> int:
    """The GitHub Action's entry point. It reads the runner's INPUT_* and GITHUB_* variables.

    \b
    Example:
      INPUT_SUITES=weather INPUT_JUNIT=junit.xml invary action
    """
    environ = dict(os.environ)
    withdraw_runner_variables(os.environ)
    secrets, step = JobSecrets(environ), None
    try:
        event, (directory, destinations, merged) = read_event(environ), named_files(environ)
        workspace = find_workspace(event.workspace, directory)
        workspace.claim(destinations, merged)
        trust_checkout(workspace, os.environ)
        inputs = read_inputs(environ)
        api = Api(event, inputs.token)
        forge = Gitea(api, inputs.token) if event.is_on_gitea else GitHub(api)
        posts = Posts(forge, job_key(event, inputs))
        step = Step(inputs=inputs, event=event, workspace=workspace, posts=posts, secrets=secrets)
        with handing_over(workspace.top):
            return _judge(step, environ)
    except InvaryError as error:
        return _give_up(error, step, secrets, environ)
    finally:
        set_outputs(environ, _UNTIL_JUDGED | (step.outputs if step else {}))
        if step:
            step.posts.api.close()


def _judge(step: Step, environ: Mapping[str, str]) -> int:
    inputs, workspace = step.inputs, step.workspace
    destinations = {name: workspace.destination(path) for name, path in inputs.reports.items()}
    with progress() as step.progress:
        review = (run_refresh if inputs.mode == "refresh" else run_gate)(step)
    report = review.report = step.secrets.redact(review.report)
    output.show(step.secrets.redact(list(review.sections(_MOST_LOGGED))))
    root = None if inputs.merge else workspace.project
    occasion = reports.occasion_of(root, step.event.repository, step.event.sha)
    exit_code = reports.deliver(report, destinations, occasion=occasion)
    step.outputs |= {
        "verdict": report.verdict,
        "regressions": str(sum(result.change == "regressed" for result in report.results)),
        **{name: workspace.for_later_steps(p) for name, p in destinations.items() if p.is_file()},
    }
    add_summary(environ, step.markdown(review, MAX_SUMMARY_BYTES))
    publish.comment_on_result(step, review)
    on_results = annotations.of_report(report) if inputs.annotations else ()
    _annotate([*step.remarks, *on_results], step, step.secrets)
    unpublished = any(remark.level == "error" for remark in step.remarks)
    return exit_code or (COULD_NOT_JUDGE if unpublished else 0)


def _give_up(
    error: InvaryError, step: Step | None, secrets: JobSecrets, environ: Mapping[str, str]
) -> int:
    error = InvaryError(*secrets.redact((error.cause, error.remedy)), error.file, error.line)
    output.say(f"error: {error}", error=True)
    markdown = publish.error_markdown(error)
    add_summary(environ, markdown)
    if step:
        publish.comment(step, markdown)
    remark = annotations.of_error("error", "Invary could not run", error)
    _annotate([remark, *(step.remarks if step else ())], step, secrets)
    return COULD_NOT_JUDGE


def _annotate(
    listed: Sequence[annotations.Annotation], step: Step | None, secrets: JobSecrets
) -> None:
    workspace = step.workspace if step else None
    output.write(annotations.commands(secrets.redact(listed), workspace), verbatim=True)
