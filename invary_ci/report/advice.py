"""What to do next, for each check and for a whole run."""

import glob
import re
import shlex
from collections.abc import Sequence

from invary_ci.checks.check import check_named, is_about_code, is_promise
from invary_ci.checks.finding import TOKEN_LIMIT
from invary_ci.report.canary import CanaryDetails
from invary_ci.results.behaviour import HELD_BY_DEFAULT, TRAITS
from invary_ci.results.report import Report
from invary_ci.results.result import Result

KEPT_ASIDE = ".invary/refresh"  # where a refresh leaves a recording that did not pass
_NOT_THE_MODEL = "This reply passed before, so look for a change in your code or in the suite."
_THE_PROVIDER = "Unless you changed the suite or your code, the provider now answers differently."
_MEND = {
    "error": (
        "Mend the service there, since work may be lost. If it handles this and loses nothing, "
        "log it as a warning."
    ),
    "held stream": (
        "Users now wait for the whole answer. Look for code that gathers the pieces, or for a "
        "middleware that buffers or compresses them."
    ),
}


def has_accepted_reply(result: Result) -> bool:
    """Whether all that the model said in the failing sample has passed before."""
    contrast = result.contrast
    return (
        result.change == "regressed"
        and contrast is not None
        and contrast.request == "same"
        and contrast.is_accepted_sample
        and result.before is not None
        and result.before.passed == result.before.samples
        and not any(check_named(finding.check).reads_envelope for finding in result.causes)
    )


def advice_for(result: Result, report: Report | None = None) -> str:
    """About the change that caused it, its first cause, and each assertion that it failed."""
    if result.has_shifted:
        accept = accept_command(report) if report else command("accept", result.suite)
        if result.change == "changed":
            return shift_advice([result], accept)
        return f'Mend the code or the prompt. If it is meant: `{accept} --reason "…"`.'
    if result.change == "changed":
        accept = command("accept", result.suite)
        if result.returned and result.returned.misconduct:
            return f"{_MEND[result.returned.misconduct]} If it is meant: `{accept}`."
        advice = f"Look for a change in your code. If it is meant: `{accept}`."
        if result.returned and result.returned.is_outline:
            return f"The service's clients may rely on what it sent before. {advice}"
        if result.returned and result.returned.lost:  # no pattern excuses what is not there
            return advice
        return f"{advice} If the value depends on the machine, list it under `volatile`."
    first = _about_the_check(result)
    if has_accepted_reply(result):
        # The usual advice is about the prompt or the reply, and neither has changed.
        for cause in result.causes[:1]:
            if _is_assertion(cause.check):
                first = f"If the assertion is new, {_continued(first)}"
            elif is_about_code(cause.check):
                first = cause.advice or ""
        return f"{_NOT_THE_MODEL} {first}".strip()
    asserted = (check for check in result.failed if _is_assertion(check))
    more = [a for a in dict.fromkeys(check_named(c).advice for c in asserted) if a not in first]
    change, way_back = _about_the_change(result)
    if way_back and any(is_promise(cause.check) for cause in result.causes[:1]):
        # Their advice begins with a diagnosis, which is no alternative to anything.
        return " ".join([*filter(None, [change, first]), f"Or {_continued(way_back)}", *more])
    if way_back and first:
        first = f"Or adapt: {_continued(first)}"
    return " ".join(filter(None, [change, way_back, first, *more]))


def shift_advice(results: Sequence[Result], accept: str) -> str:
    ways = " or ".join(dict.fromkeys(filter(None, map(_way_back, results))))
    return (
        f"If this will do, `{accept}` takes it, and needs no reason. If not, "
        f"{ways or 'undo the edit or pin the model'}.{_how_to_hold_less(results)}"
    )


def _how_to_hold_less(results: Sequence[Result]) -> str:
    """For the first suite. A trait that another explains would still fail, so it goes too."""
    own = [result for result in results if result.suite == results[0].suite]
    moved = {shift.trait for result in own for shift in result.shifts if shift.fails}
    if not (names := [f"`{trait}`" for trait in TRAITS if trait in moved]):
        return ""
    held = {t for r in own for t in (r.compared.held if r.compared else HELD_BY_DEFAULT)}
    kept = ", ".join(trait for trait in TRAITS if trait in held - moved)
    listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    advice = f" To let {listed} vary in `{own[0].suite}`, set `hold: [{kept}]` on it or on a case."
    fields = (s.key for result in own for s in result.shifts if s.fails and " $." in s.key)
    if (field := next(fields, None)) and re.fullmatch(r"[\w $.-]+", field):
        advice += f" To free one field alone, add `not {field}` to `hold`."
    return advice


def _way_back(result: Result) -> str | None:
    if any(each.samples and not each.samples_before for each in result.shifts):  # the same replies
        return "look for a change in your code"
    if not (result.contrast and result.contrast.request):
        return None
    is_same = result.contrast.request == "same"
    return "pin the model that you accepted" if is_same else "rework the edit"


def accept_command(report: Report) -> str:
    record = f"{command_like(report, 'run')} --mode record && " * _is_live(report)
    return record + command_like(report, "accept")


def _is_assertion(check: str) -> bool:
    return check_named(check).family == "assertion"


def _continued(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def _about_the_change(result: Result) -> tuple[str, str]:
    """Whose change it was, where no other line says so, and how to take it back."""
    contrast = result.contrast
    if result.change != "regressed" or contrast is None:
        return "", ""
    if result.blame == "edit":
        return "", "Undo or rework the edit."
    is_new_model = contrast.models_before and set(result.models) - set(contrast.models_before)
    if is_new_model and (contrast.request == "same" or result.blame == "provider"):
        return "", "Pin the model that you accepted, if the provider still has it."
    if result.blame == "provider":
        return "Undoing the edit will not help.", ""
    if contrast.edits:
        return "", "Try without the edit."
    is_new_reply = contrast.reply_before is not None and not contrast.is_accepted_sample
    if contrast.request == "same" and is_new_reply and not result.details.shown.timeline:
        return _THE_PROVIDER, "Pin a dated model, if it offers one."
    return "", ""


def _about_the_check(result: Result) -> str:
    """A kind of suite may know better, and says so in its details."""
    if result.details.advice:
        return result.details.advice
    cause = next((f for f in result.causes if f.state == "fail"), None)
    if cause is None:
        return result.problem.remedy if result.problem else ""
    is_flip = isinstance(result.details, CanaryDetails) and result.details.flip
    if is_flip and not _is_assertion(cause.check):
        return check_named("same_answer").advice
    if cause.advice:
        return cause.advice
    if cause.code == TOKEN_LIMIT:
        return "The reply hit the token limit. Raise `max_tokens`, or ask for less."
    return check_named(cause.caused_by or cause.check).advice


def command(
    verb: str,
    suite: str,
    case: str | None = None,
    provider: str | None = None,
    cassettes: str | None = None,
) -> str:
    words = [suite] if suite else []
    words += ["--case", _as_pattern(case)] if case else []
    words += ["--provider", provider] if provider else []
    return spelled(verb, words, cassettes)


def _as_pattern(case: str) -> str:
    """The brackets of a test's parameters need no escape, since a whole name is taken as such."""
    return glob.escape(case) if "*" in case or "?" in case else case


def command_like(report: Report, verb: str, cassettes: str | None = None) -> str:
    """For the cases and the cassettes that the report is of."""
    return spelled(verb, report.chosen_by, cassettes or report.cassettes)


def run_command(report: Report) -> str:
    """On the project's own cassettes, it would replay what a refresh has just outdated."""
    return command_like(report, "run", KEPT_ASIDE if report.mode == "refresh" else None)


def spelled(verb: str, words: Sequence[str], cassettes: str | None = None) -> str:
    line = shlex.join(["invary", verb, *words, *(["--cassettes", cassettes] if cassettes else [])])
    # A backtick would end the code span that holds the command.
    return line.replace("`", "'$'\\x60''")


def show_command(report: Report, result: Result, with_variant: bool) -> str:
    words = [result.suite, "--case", _as_pattern(result.case), "--provider", result.provider]
    if with_variant:
        words += ["--variant", glob.escape(result.variant)]
    return spelled("show", words, report.cassettes) + " --mode live" * _is_live(report)


def next_steps(report: Report, first: Result | None) -> list[str]:
    """The most useful first. `first` is the failure that the report begins with."""
    steps, run = [], run_command(report)
    if first and report.mode != "check":
        variants = {r.variant for r in report.results if r.key[:2] == first.key[:2]}
        show = show_command(report, first, with_variant=len(variants) > 1)
        anew = ", with new calls to the provider" * _is_live(report)
        steps.append(f"To see the first failure in full{anew}: `{show}`")
        steps += filter(None, [accept_step(report)])
    elif report.drift:
        steps.append(f"To find the results that fell: `{run} --mode record --samples 10`")
    if report.lacks_recordings:
        steps.append(f"To record what is missing: `{run} --mode missing`")
    elif report.verdict == "pass" and report.mode in ("record", "missing", "replay"):
        unstored = any(
            r.change in ("fixed", "new", None) or r.former_answer for r in report.results
        )
        accept = command_like(report, "accept")
        steps += [f"To store these results as the baseline: `{accept}`"] if unstored else []
    return steps


def accept_step(report: Report) -> str | None:
    blocking = report.blocking
    # `accept` refuses while a result has no sample at all.
    if not all(result.samples for result in report.results) or not any(
        result.change in ("regressed", "new", None) and not result.reason for result in blocking
    ):
        return None
    reason = ' --reason "…"' if any(result.change for result in blocking) else ""
    return f"To let these through as known failures: `{accept_command(report)}{reason}`"


def _is_live(report: Report) -> bool:
    """A refresh names its cassettes only where the reader has them."""
    return report.mode == "live" or (report.mode == "refresh" and not report.cassettes)
