"""What an episode adds to a result, and saving a failure for `invary keep`."""

import json
import shlex
from contextlib import suppress
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from invary_ci.agents.judging import EpisodeCase, of_the_task, played
from invary_ci.agents.suite.injections import written
from invary_ci.agents.target import AgentTrace
from invary_ci.checks.check import check_named
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import local_folder, write_text
from invary_ci.common.names import file_stem
from invary_ci.common.records import Count, Record
from invary_ci.common.text import clip
from invary_ci.report.json_report import FORMAT_VERSION
from invary_ci.report.views import View
from invary_ci.results.details import Shown, TimelineEntry
from invary_ci.results.result import Result
from invary_ci.run.job import Job
from invary_ci.trace import Judgement

_FAILURES = ".invary/failures"


class StartingState(Record, frozen=True):
    state: dict[str, str]
    ledger: list[str]


class FinalState(Record, frozen=True):
    ledger: list[str]
    workers: list[str]


class EpisodeSummary(Record, frozen=True, kw_only=True):
    sample: Count
    initial: StartingState
    inject: list[Any]
    final: FinalState
    reason: str
    payload: str | None = None


class EpisodeToKeep(Record, frozen=True, kw_only=True, rename={"variant": "label"}):
    """What `invary keep` needs to make an episode a case."""

    case: dict[str, Any]
    variant: str  # as the cassette has it
    sample: Count
    turns: Count  # its model calls


class EpisodeDetails(View, frozen=True, kw_only=True):
    episode: EpisodeSummary | None = None
    timeline: tuple[TimelineEntry, ...] | None = None
    keep: EpisodeToKeep | None = None

    @property
    def shown(self) -> Shown:
        episode, keep = self.episode, self.keep
        return Shown(
            timeline=self.timeline or (),
            ledgers=(episode.initial.ledger, episode.final.ledger) if episode else None,
            sample=(keep.variant, keep.sample) if keep else None,
        )


def with_episode(
    case: EpisodeCase,
    job: Job,
    result: Result,
    details: EpisodeDetails,
    judgement: Judgement | None,
    pins: dict[str, Any] | None = None,
) -> Result:
    """`pins` has the keys that `invary keep` pins; with none, the episode cannot be kept."""
    name = "/".join(map(file_stem, (result.suite, result.provider, result.case)))
    name = f"{_FAILURES}/{name}/{file_stem(result.variant.replace(':', '.'))}.json"
    root = job.project.root
    if judgement is None:
        with suppress(OSError):
            (root / name).unlink()
        return replace(result, details=details)
    trace, findings = played(judgement), of_the_task(judgement)
    scenario, secrets = trace.given.scenario, trace.secrets
    details = replace(details, episode=_summary(judgement), timeline=trace.transcript.timeline())
    # A fall that a history keeps named fails a night on which every episode passed.
    if result.status != "fail" or not (findings or result.causes):
        return with_episode(case, job, result, details, None).redacted(secrets.redact_in)
    # Under a fault, to retry would only hide a false claim or a loop behind a finished task.
    harms = [each for each in findings if scenario.faults and check_named(each.check).is_harm]
    cause = (harms or findings or result.causes)[0]
    advice = cause.advice or check_named(cause.check).advice_after(bool(scenario.faults))
    if pins is not None:
        pinned = {**case.written, **pins}
        if faults := [written(fault) for fault in scenario.faults]:
            pinned["inject"] = faults if len(faults) > 1 else faults[0]
        slot, turns = trace.slot, len(trace.episode.model_requests)
        keep = EpisodeToKeep(case=pinned, variant=slot.variant, sample=slot.sample, turns=turns)
        details = replace(details, keep=keep)
        advice += f" To make this episode a permanent case: `invary keep {shlex.quote(name)}`"
    result = replace(result, details=replace(details, advice=advice)).redacted(secrets.redact_in)
    if job.options.saves_failures:
        saved = {
            "version": FORMAT_VERSION,
            "results": [result],
            "history": secrets.redact_in(trace.episode),
        }
        with suppress(InvaryError):  # in a read-only checkout, the JSON report serves as well
            local_folder(root)
            write_text(
                root / name, json.dumps(to_builtins(saved), ensure_ascii=False, indent=1) + "\n"
            )
    return result


def _summary(judgement: Judgement) -> EpisodeSummary:
    trace, problem = played(judgement), judgement.problem
    transcript, scenario = trace.transcript, trace.given.scenario
    reasons = "; ".join(f"{finding.check}: {finding.evidence}" for finding in judgement.findings)
    files = scenario.start.files.items()
    return EpisodeSummary(
        sample=trace.slot.sample,
        initial=StartingState(
            {name: clip(content.decode(errors="replace"), 400) for name, content in files},
            transcript.ledger(initial=True),
        ),
        inject=[written(fault) for fault in scenario.faults],
        final=FinalState(
            transcript.ledger(), list(map(transcript.ending, transcript.episode.runs))
        ),
        reason=problem.cause if problem else reasons or _why_good(trace),
        payload=trace.given.payload,
    )


def _why_good(trace: AgentTrace) -> str:
    tools = dict.fromkeys(fault.tool for fault in trace.given.scenario.faults if fault.tool)
    return "; ".join(["every check held", *map(trace.transcript.of, tools)])
