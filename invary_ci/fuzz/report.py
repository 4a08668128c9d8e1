"""What a search would send, and what it found, for people and as JSON."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from msgspec.structs import asdict

from invary_ci.common.errors import Problem
from invary_ci.common.text import clip, counted, quoted
from invary_ci.fuzz.execute import ProviderResult
from invary_ci.fuzz.features import COMMONPLACE, FEATURES, blamed, features_of
from invary_ci.fuzz.flips import Flips, applied
from invary_ci.fuzz.plan import Work
from invary_ci.fuzz.probe import TOOL_NAME, Probe
from invary_ci.fuzz.search import Cause, StrayFailure, Survey
from invary_ci.report.advice import command
from invary_ci.report.blocks import (
    VERDICT_TONES,
    Code,
    Item,
    Items,
    Line,
    Mark,
    Section,
    Table,
    Tone,
    prose,
)
from invary_ci.results.result import Status

_KINDS = ("broken", "error", "unsupported")  # the gravest first
_TONES: dict[str, Tone] = {"ok": "good", "broken": "bad", "error": "bad", "not tried": "quiet"}
_MOST_SIGHTINGS = 5
_ERROR_REMEDY = "The provider fails on this request and not on a simple one. Tell the provider."


def verdict_of(results: Sequence[ProviderResult]) -> Status:
    if any(result.has_findings for result in results):
        return "fail"
    return "inconclusive" if any(result.has_gaps for result in results) else "pass"


def standing(survey: Survey, feature: str) -> tuple[str, list[str]]:
    """What the provider can be trusted with, and the features that it takes as well to fail."""
    causes = [cause for cause in survey.causes if feature in cause.features]
    if causes:
        worst = min(causes, key=lambda cause: (len(cause.features) > 1, _KINDS.index(cause.kind)))
        alike = [cause for cause in causes if cause.kind == worst.kind]
        others = [" and ".join(f for f in cause.features if f != feature) for cause in alike]
        return worst.kind, list(dict.fromkeys(others)) if all(others) else []
    for state, seen in (("unconfirmed", survey.unconfirmed), ("unsteady", survey.unsteady)):
        # Only where the probe leaves little doubt as to the feature.
        named = (set(blamed(features_of(sighting.probe))) - COMMONPLACE for sighting in seen)
        if any(feature in features and len(features) <= 2 for features in named):
            return state, []
    if survey.passed[feature]:
        return "ok", []
    return "not judged" if feature in survey.tried else "not tried", []


def sections(results: Sequence[ProviderResult]) -> list[Section]:
    listed = {
        "Unsupported: the provider refuses the request": [
            _cause(r, c) for r in results for c in r.survey.causes_of("unsupported")
        ],
        "Guesses about the wording, which fail nothing": [
            item for result in results for item in _guesses(result)
        ],
        "Failed, but not every time": [
            item for r in results for item in _sightings(r, r.survey.unsteady, "")
        ],
        "Not judged": [item for result in results for item in _gaps(result)],
        "Broken": [_cause(r, c) for r in results for c in r.survey.causes_of("broken")],
        "Flips": [item for r in results for flips in r.flips for item in _flips(r, flips)],
    }
    return [
        *_feature_table(results),
        *_canary_table(results),
        *(Section([title], [Items(items)]) for title, items in listed.items() if items),
    ]


def closing_lines(results: Sequence[ProviderResult], seed: int) -> list[Line]:
    lines: list[Line] = [prose(n) for n in dict.fromkeys(n for r in results for n in r.work.notes)]
    for result in results:
        if result.survey.unsent and not result.problem:
            unsent = counted(result.survey.unsent, "probe")
            lines.append([_name(result), f": the budget left {unsent} unsent. Raise --max-calls."])
    if any(any(c.saved for c in r.survey.causes) or any(f.saved for f in r.flips) for r in results):
        lines.append(prose("To let the saved cases through as known failures: `invary accept`"))
    broken = sum(len(result.survey.causes_of("broken")) for result in results)
    flipped = sum(len(flips.found) for result in results for flips in result.flips)
    found = [counted(n, noun) for n, noun in ((broken, "defect"), (flipped, "flip")) if n]
    calls = counted(sum(result.calls for result in results), "call")
    verdict = verdict_of(results)
    summary = f" {' and '.join(found) or 'no defect'} found in {calls}, with --seed {seed}"
    return [*lines, [Mark(f"{verdict.upper()}:", VERDICT_TONES[verdict]), summary]]


def _name(result: ProviderResult) -> Code:
    return Code(result.work.provider.name)


def _feature_table(results: Sequence[ProviderResult]) -> Iterator[Section]:
    surveys = [(_name(r), r.survey) for r in results if r.survey.probes]
    rows = [
        [[feature], *(_cell(survey, feature) for _, survey in surveys)]
        for feature in FEATURES
        if any(feature in survey.tried or survey.unsent for _, survey in surveys)
    ]
    if rows:
        title = "Features, with the number of probes that passed"
        yield Section([title], [Table(["feature", *(name for name, _ in surveys)], rows)])


def _cell(survey: Survey, feature: str) -> Line:
    state, others = standing(survey, feature)
    if others:
        more = f", or {len(others) - 2} more" if len(others) > 2 else ""
        return [Mark(state, "warn"), f" with {', or '.join(others[:2])}{more}"]
    count = f" {survey.passed[feature]}" if state in ("ok", "unsteady") else ""
    return [Mark(state, _TONES.get(state, "warn")), count]


def _canary_table(results: Sequence[ProviderResult]) -> Iterator[Section]:
    rows: list[list[Line]] = [
        [
            [Code(f"{flips.canary.path.stem}/{flips.canary.case.name}")],
            [_name(result)],
            [f"{flips.tried} of {flips.planned}"],
            [Mark(str(len(flips.found)), "bad" if flips.found else "good") if flips.tried else ""],
            [str(flips.unsteady)],
        ]
        for result in results
        for flips in result.flips
    ]
    if rows:
        header = ["case", "provider", "edits tried", "flips", "not repeated"]
        yield Section(["Canaries"], [Table(header, rows)])


def _cause(result: ProviderResult, cause: Cause) -> Item:
    head: Line = [_name(result), ": ", Mark(" + ".join(cause.features), "strong")]
    origin: Line = [", from ", Code(cause.origin)] if cause.origin != TOOL_NAME else []
    body: list[Line] = [
        [f"{cause.check}: " if cause.check else "", Code(cause.evidence)],
        *_shown(cause.probe),
    ]
    if not cause.is_smallest:
        body.append(["A smaller case may fail too: shrinking was cut short."])
    if cause.kind == "error":
        body.append([_ERROR_REMEDY])
    return Item([*head, f" ({counted(cause.probes, 'probe')}", *origin, ")"], body + _saved(cause))


def _shown(probe: Probe) -> Iterator[Line]:
    for tool in probe.tools:
        if tool["name"] == probe.calls[0]["name"]:
            yield ["schema: ", Code(quoted(tool.get("parameters"), 400))]
    for call in probe.calls:
        yield ["target: ", Code(quoted(call["arguments"], 200))]


def _saved(finding: Cause | Flips) -> list[Line]:
    saved = finding.saved
    if saved is None:
        return []
    suite = saved.suite if saved.file == f"suites/{saved.suite}.yaml" else saved.file
    return [["saved in ", Code(saved.file), ": ", Code(command("run", suite, saved.case))]]


def _flips(result: ProviderResult, flips: Flips) -> Iterator[Item]:
    for flip in flips.found:
        now = "no answer" if flip.answer is None else Code(flip.answer)
        body: list[Line] = [
            ["the answer goes from ", Code(flips.reference or ""), " to ", now],
            ["input: ", Code(clip(flip.text, 200))],
            *([] if flip.is_smallest else [["A smaller edit may do: shrinking was cut short."]]),
        ]
        case = Code(f"{flips.canary.path.stem}/{flips.canary.case.name}")
        yield Item([_name(result), ", ", case, ": ", Code(flip.edit)], body + _saved(flips))


def _sightings(result: ProviderResult, seen: list[StrayFailure], note: str) -> Iterator[Item]:
    for sighting in seen[:_MOST_SIGHTINGS]:
        features = ", ".join(blamed(features_of(sighting.probe)))
        yield Item([_name(result), f": {features}{note}"], [[Code(sighting.evidence)]])
    if len(seen) > _MOST_SIGHTINGS:
        yield Item([_name(result), f": and {len(seen) - _MOST_SIGHTINGS} more; --json has all"])


def _guesses(result: ProviderResult) -> Iterator[Item]:
    for check, seen in result.survey.guesses.items():
        head: Line = [_name(result), ": ", Code(check), f" in {counted(len(seen), 'probe')}"]
        yield Item(head, [[Code(seen[0].evidence)]])


def _gaps(result: ProviderResult) -> Iterator[Item]:
    def item(where: str, problem: Problem) -> Item:
        body = [prose(problem.remedy)] if problem.remedy else []
        return Item([_name(result), f"{where}: ", Code(problem.cause)], body)

    survey = result.survey
    for problem in filter(None, (result.problem, *result.work.gaps)):
        yield item("", problem)
    for flips in result.flips:
        if flips.problem and flips.problem != result.problem:
            yield item(f", {flips.canary.path.stem}/{flips.canary.case.name}", flips.problem)
    for problem, probes in islice(survey.unjudged.items(), _MOST_SIGHTINGS):
        yield item(f", {counted(probes, 'probe')}", problem)
    yield from (_cause(result, cause) for cause in survey.causes_of("error"))
    yield from _sightings(result, survey.unconfirmed, " failed, and no call was left to confirm it")


FORMAT_VERSION = 1


def as_json(results: Sequence[ProviderResult], seed: int) -> str:
    return _json(verdict=verdict_of(results), seed=seed, providers=list(map(_result_data, results)))


def _json(**report: Any) -> str:
    whole = {"version": FORMAT_VERSION, **report}
    return json.dumps(whole, ensure_ascii=False, indent=1, default=asdict) + "\n"


def _result_data(result: ProviderResult) -> dict[str, Any]:
    provider, survey = result.work.provider, result.survey
    features = {}
    for feature in FEATURES if result.work.probes else ():
        state, others = standing(survey, feature)
        features[feature] = {"state": state, "with": others, "passed": survey.passed[feature]}
    problems = (result.problem, *result.work.gaps, *survey.unjudged)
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
        "guesses": [
            {"check": check, "evidence": s.evidence, "case": s.probe.case}
            for check, seen in survey.guesses.items()
            for s in seen
        ],
        "canaries": [_flips_data(flips) for flips in result.flips],
        "problems": list(filter(None, dict.fromkeys(problems))),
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
        "saved": cause.saved,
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
        "saved": flips.saved,
        "problem": flips.problem,
    }


def forecast(plan: list[Work], seed: int) -> tuple[list[Section], list[Line]]:
    rows: list[list[Line]] = [
        [
            [Code(work.provider.name)],
            [f"{1 + len(work.probes.opening) if work.probes else 0:,}"],
            [f"{sum(len(canary.edits(seed)) for canary in work.canaries):,}"],
            [f"{work.budget:,}"],
        ]
        for work in plan
    ]
    table = Table(["provider", "feature probes", "canary edits", "calls, at most"], rows)
    gaps = [f"{gap.cause}. {gap.remedy}" for work in plan for gap in work.gaps]
    notes = dict.fromkeys([*gaps, *(note for work in plan for note in work.notes)])
    most = counted(sum(work.budget for work in plan), "call")
    last = f"At most {most} would be sent, shrinking and retries included. None was."
    return [Section(["Dry run"], [table])], [*map(prose, notes), [last]]


def forecast_json(plan: list[Work], seed: int) -> str:
    """The probes and edits in their order, as far as the budget could reach."""
    providers = []
    for work in plan:
        own = work.probes
        probes = chain([own.control], own.opening, own.further) if own else ()
        edits = (applied(c.text, edit.changes) for c in work.canaries for edit in c.edits(seed))
        providers.append(
            {
                "provider": work.provider.name,
                "max_calls": work.budget,
                "probes": [probe.case for probe in islice(probes, work.budget)],
                "edits": list(edits),
            }
        )
    return _json(dry_run=True, seed=seed, providers=providers)
