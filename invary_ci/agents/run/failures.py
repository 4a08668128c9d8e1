"""Putting an episode into its result, and saving a failure for `invary keep`."""

import json
import shlex
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from invary_ci.agents.run.episodes import EpisodeKind, Trial
from invary_ci.agents.suite.injections import written
from invary_ci.base.errors import InvaryError
from invary_ci.base.files import write_text
from invary_ci.base.names import file_stem
from invary_ci.base.text import clip
from invary_ci.checks.check import check_named
from invary_ci.proxy.program_secrets import ProgramSecrets
from invary_ci.report.json_report import FORMAT_VERSION
from invary_ci.results.details import (
    EpisodeDetails,
    EpisodeSummary,
    EpisodeToKeep,
    FinalState,
    StartingState,
    TimelineEntry,
)
from invary_ci.results.result import Result
from invary_ci.run.baseline_files import local_folder

FAILURES = ".invary/failures"


def with_episode(
    kind: EpisodeKind[Any],
    result: Result,
    details: EpisodeDetails,
    trial: Trial | None,
    case: dict[str, Any] | None = None,
    payload: str | None = None,
) -> Result:
    """`case` has the keys that `invary keep` pins; with none, the episode cannot be kept."""
    name = "/".join(map(file_stem, (result.suite, result.provider, result.case)))
    name = f"{FAILURES}/{name}/{file_stem(result.variant.replace(':', '.'))}.json"
    root = kind.job.plan.project.root
    secrets = ProgramSecrets(trial.scenario.agent.passed if trial else {})
    if trial:
        timeline = tuple(TimelineEntry(**entry) for entry in trial.transcript.timeline())
        details = replace(details, episode=_summary(trial, payload), timeline=timeline)
    # A fall that a history keeps named fails a night on which every episode passed.
    if trial is None or result.status != "fail" or not (trial.findings or result.causes):
        with suppress(OSError):
            (root / name).unlink()
        return secrets.redact_in(replace(result, details=details))
    episode, had_fault = trial.transcript.episode, bool(trial.scenario.faults)
    # Under a fault, to retry would only hide a false claim or a loop behind a finished task.
    harms = [each for each in trial.findings if had_fault and check_named(each.check).is_harm]
    cause = (harms or trial.findings or result.causes)[0]
    advice = cause.advice or check_named(cause.check).advice_after(had_fault)
    if case is not None:
        pinned = {**kind.case.written, **case}
        if faults := [written(fault) for fault in trial.scenario.faults]:
            pinned["inject"] = faults if len(faults) > 1 else faults[0]
        turns = len(episode.model_requests)
        keep = EpisodeToKeep(case=pinned, variant=trial.variant, sample=trial.sample, turns=turns)
        details = replace(details, keep=keep)
        advice += f" To make this episode a permanent case: `invary keep {shlex.quote(name)}`"
    result = secrets.redact_in(replace(result, details=replace(details, advice=advice)))
    if kind.job.plan.options.on_episode:  # a trial for a draft, whose case is in no file
        return result
    saved = msgspec.to_builtins(
        {"version": FORMAT_VERSION, "results": [result], "history": secrets.redact_in(episode)}
    )
    with suppress(InvaryError):  # in a read-only checkout, the JSON report serves as well
        local_folder(root)
        write_text(root / name, json.dumps(saved, ensure_ascii=False, indent=1) + "\n")
    return result


def _summary(trial: Trial, payload: str | None) -> EpisodeSummary:
    transcript, scenario = trial.transcript, trial.scenario
    reasons = "; ".join(f"{finding.check}: {finding.evidence}" for finding in trial.all_findings)
    files = scenario.start.files.items()
    return EpisodeSummary(
        sample=trial.sample,
        initial=StartingState(
            {name: clip(content.decode(errors="replace"), 400) for name, content in files},
            transcript.ledger(initial=True),
        ),
        inject=[written(fault) for fault in scenario.faults],
        final=FinalState(
            transcript.ledger(), list(map(transcript.ending, transcript.episode.runs))
        ),
        reason=trial.problem.cause if trial.problem else reasons or _why_good(trial),
        payload=payload,
    )


def _why_good(trial: Trial) -> str:
    tools = dict.fromkeys(fault.tool for fault in trial.scenario.faults if fault.tool)
    return "; ".join(["every check held", *map(trial.transcript.of, tools)])
