"""What to do next, for each check and for a whole run."""

import glob
import shlex

from invary_ci.checks.table import check_named
from invary_ci.results.details import CanaryDetails
from invary_ci.results.report import Report
from invary_ci.results.result import Result


def advice_for(result: Result) -> str:
    """A kind of suite may know better, and says so in its details."""
    if result.details.advice:
        return result.details.advice
    cause = next((f for f in result.causes if f.state == "fail"), None)
    if cause is None:
        return result.problem.remedy if result.problem else ""
    if isinstance(result.details, CanaryDetails) and result.details.flip:
        return check_named("same_answer").advice
    return check_named(cause.caused_by or cause.check).advice


def command(verb: str, suite: str, case: str | None = None, provider: str | None = None) -> str:
    words = ["invary", verb, suite]
    words += ["--case", glob.escape(case)] if case else []
    words += ["--provider", provider] if provider else []
    # A backtick would end the code span that holds the command.
    return shlex.join(words).replace("`", "'$'\\x60''")


def next_steps(report: Report) -> list[str]:
    steps = []
    blocking = report.blocking
    if blocking and report.mode != "check":
        first = blocking[0]
        mode = " --mode live" if report.mode in ("live", "refresh") else ""
        again = command("run", first.suite, first.case, first.provider) + mode
        steps.append(f"To see the first failure again: `{again}`")
        record = "invary run --mode record && " if mode else ""
        if any(
            result.change in ("regressed", "new", None) and not result.reason for result in blocking
        ):
            reason = ' --reason "…"' if any(result.change for result in blocking) else ""
            steps.append(f"To let these through as known failures: `{record}invary accept{reason}`")
    elif report.drift:
        steps.append("To find the results that fell: `invary run --mode record --samples 10`")
    if any(result.problem and result.problem.kind == "unrecorded" for result in report.results):
        steps.append("To record what is missing: `invary run --mode missing`")
    elif report.verdict == "pass" and report.mode in ("record", "missing", "replay"):
        unstored = any(result.change in ("fixed", "new", None) for result in report.results)
        steps += ["To store these results as the baseline: `invary accept`"] if unstored else []
    return steps
