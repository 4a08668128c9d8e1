"""What to do next, for each check and for a whole run."""

import glob
import shlex
from collections.abc import Sequence

from invary_ci.checks.table import ASSERTION_PREFIX, check_named
from invary_ci.results.details import CanaryDetails
from invary_ci.results.report import Report
from invary_ci.results.result import Result


def advice_for(result: Result) -> str:
    """For its first cause, and for each assertion that it failed."""
    first = _first_advice(result)
    asserted = (check for check in result.failed if check.startswith(ASSERTION_PREFIX))
    more = dict.fromkeys(check_named(check).advice for check in asserted)
    return " ".join([first, *(advice for advice in more if advice not in first)])


def _first_advice(result: Result) -> str:
    """A kind of suite may know better, and says so in its details."""
    if result.details.advice:
        return result.details.advice
    cause = next((f for f in result.causes if f.state == "fail"), None)
    if cause is None:
        return result.problem.remedy if result.problem else ""
    is_flip = isinstance(result.details, CanaryDetails) and result.details.flip
    if is_flip and not cause.check.startswith(ASSERTION_PREFIX):
        return check_named("same_answer").advice
    return check_named(cause.caused_by or cause.check).advice


def command(
    verb: str,
    suite: str,
    case: str | None = None,
    provider: str | None = None,
    cassettes: str | None = None,
) -> str:
    words = [suite]
    words += ["--case", glob.escape(case)] if case else []
    words += ["--provider", provider] if provider else []
    return _spelled(verb, words, cassettes)


def command_like(report: Report, verb: str, cassettes: str | None = None) -> str:
    """For the cases and the cassettes that the report is of."""
    return _spelled(verb, report.chosen_by, cassettes or report.cassettes)


def _spelled(verb: str, words: Sequence[str], cassettes: str | None) -> str:
    spelled = shlex.join(
        ["invary", verb, *words, *(["--cassettes", cassettes] if cassettes else [])]
    )
    # A backtick would end the code span that holds the command.
    return spelled.replace("`", "'$'\\x60''")


def next_steps(report: Report) -> list[str]:
    steps = []
    blocking, run, accept = (
        report.blocking,
        command_like(report, "run"),
        command_like(report, "accept"),
    )
    if blocking and report.mode != "check":
        first = blocking[0]
        mode = " --mode live" if report.mode in ("live", "refresh") else ""
        again = command("run", first.suite, first.case, first.provider, report.cassettes) + mode
        steps.append(f"To see the first failure again: `{again}`")
        record = f"{run} --mode record && " if mode else ""
        # `accept` refuses while a result has no sample at all.
        if all(result.samples for result in report.results) and any(
            result.change in ("regressed", "new", None) and not result.reason for result in blocking
        ):
            reason = ' --reason "…"' if any(result.change for result in blocking) else ""
            steps.append(f"To let these through as known failures: `{record}{accept}{reason}`")
    elif report.drift:
        steps.append(f"To find the results that fell: `{run} --mode record --samples 10`")
    if any(result.problem and result.problem.kind == "unrecorded" for result in report.results):
        steps.append(f"To record what is missing: `{run} --mode missing`")
    elif report.verdict == "pass" and report.mode in ("record", "missing", "replay"):
        unstored = any(
            r.change in ("fixed", "new", None) or r.former_answer for r in report.results
        )
        steps += [f"To store these results as the baseline: `{accept}`"] if unstored else []
    return steps
