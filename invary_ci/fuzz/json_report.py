"""What a search found, as JSON."""

import json
from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from invary_ci.base.problem import Problem
from invary_ci.fuzz.execute import ProviderResult
from invary_ci.fuzz.features import FEATURES
from invary_ci.fuzz.flips import Flips
from invary_ci.fuzz.report import standing, verdict_of
from invary_ci.fuzz.survey import Cause, Saved, Survey

FORMAT_VERSION = 1


def as_json(results: Sequence[ProviderResult], seed: int) -> str:
    report = {
        "version": FORMAT_VERSION,
        "verdict": verdict_of(results),
        "seed": seed,
        "providers": [_result_data(result) for result in results],
    }
    return json.dumps(report, ensure_ascii=False, indent=1) + "\n"


def _result_data(result: ProviderResult) -> dict[str, Any]:
    provider, survey = result.work.provider, result.survey or Survey()
    features = {}
    for feature in FEATURES if result.survey else ():
        state, others = standing(survey, feature)
        features[feature] = {"state": state, "with": others, "passed": survey.passed[feature]}
    problems = (result.problem, *result.work.gaps, *(problem for _, problem in survey.unjudged))
    return {
        "provider": provider.name,
        "model": provider.model,
        "wire": provider.wire,
        "calls": result.calls,
        "probes": survey.probes,
        "features": features,
        "causes": [_cause_data(cause) for cause in survey.causes],
        "unsteady": [{"evidence": s.evidence, "case": s.probe.case} for s in survey.unsteady],
        "unconfirmed": [{"evidence": s.evidence, "case": s.probe.case} for s in survey.unconfirmed],
        "canaries": [_flips_data(flips) for flips in result.flips],
        "problems": [asdict(problem) for problem in dict.fromkeys(problems) if problem],
    }


def _cause_data(cause: Cause) -> dict[str, Any]:
    return {
        "kind": cause.kind,
        "features": cause.features,
        "check": cause.check,
        "evidence": cause.evidence,
        "probes": cause.probes,
        "smallest": cause.is_smallest,
        "case": cause.probe.case,
        "saved": _optional(cause.saved),
    }


def _flips_data(flips: Flips) -> dict[str, Any]:
    return {
        "suite": flips.canary.path.stem,
        "case": flips.canary.case.name,
        "answer": flips.reference,
        "edits_tried": flips.tried,
        "unsteady": flips.unsteady,
        "flips": [
            {"edit": f.edit, "input": f.text, "answer": f.answer, "smallest": f.is_smallest}
            for f in flips.found
        ],
        "saved": _optional(flips.saved),
        "problem": _optional(flips.problem),
    }


def _optional(value: Saved | Problem | None) -> dict[str, Any] | None:
    return asdict(value) if value else None
