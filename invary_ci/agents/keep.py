"""Turning a saved failure into a case of its suite."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.agents.faults import FAULTS
from invary_ci.agents.judging import EpisodeCase
from invary_ci.agents.report.episodes import EpisodeDetails, EpisodeToKeep
from invary_ci.agents.suite.attacks import ATTACKS
from invary_ci.agents.suite.scenario import CONTROL
from invary_ci.calls.cassette import Cassette, Interaction, Slot, cassette_name
from invary_ci.calls.cassette_file import read_cassette, write_cassette
from invary_ci.checks.check import shown_names
from invary_ci.common.documents import load_document, parse_document, parse_json
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import MAX_TRAFFIC_BYTES, read_text, relative_name
from invary_ci.common.records import check_version
from invary_ci.gate.evidence import Origin
from invary_ci.project.config import Project
from invary_ci.project.discovery import suite_named
from invary_ci.project.providers import NO_MODEL
from invary_ci.project.writing import with_cases, write_suite, yaml_text
from invary_ci.report.failures import title_of
from invary_ci.report.json_report import FORMAT_VERSION, read_results
from invary_ci.results.result import Result
from invary_ci.run.suite import Suite
from invary_ci.wire.values import mapping

_REMEDY = "Give a file of .invary/failures/, or the report that `invary run --json` wrote."
_MOST_LISTED = 10
_KINDS = {each.name: each for each in (FAULTS, ATTACKS)}
_DETAILS = {name: each.details for name, each in _KINDS.items()}


class Kept(Struct, frozen=True):
    suite: Suite
    case: str
    text: str
    needs_recording: bool
    lists_usual_cases: bool  # which the suite had left unsaid


def keep(project: Project, saved: Path, only: dict[str, str | None], name: str | None) -> Kept:
    """`only` holds globs for a result's case, variant and provider."""
    result, pin = _chosen(saved, only)
    kind, path = _KINDS[result.kind], suite_named(project.root, result.suite)
    suite = kind.suite(project, path, load_document(path, relative_name(path, project.root)))
    taken = {case.name.casefold() for case in suite.cases}
    if name and name.casefold() in taken:
        raise InvaryError(f"has a case `{name}` already", "Choose another --name.", suite.file)
    usual = re.sub(r"[^\w]+", "-", f"{result.case} {pin.variant}").strip("-")[:80]
    name = name or next(
        each for n in range(1, 10**6) if (each := usual + f"-{n}" * (n > 1)).casefold() not in taken
    )
    has_model = NO_MODEL not in suite.providers
    checks = shown_names(result.failed)
    case = {**pin.case, "description": f"Kept from `{result.case}`, where it failed {checks}."}
    case = {"description": case.pop("description"), **case, **({"samples": 1} if has_model else {})}
    text = yaml_text({name: case})
    before = read_text(path, suite.file)
    had_no_cases = "cases" not in parse_document(before, suite.file).entries()
    if had_no_cases:  # or it would lose those
        implied = {
            c.name: c.written for c in suite.cases if isinstance(c, EpisodeCase) and c.written
        }
        before = f"{before.rstrip()}\n{yaml_text({'cases': implied})}"
    edited = with_cases(before, suite.file, text)
    revised = kind.suite(project, path, parse_document(edited, suite.file))
    (added,) = (each for each in revised.cases if each.name == name)
    assert isinstance(added, EpisodeCase)
    calls = _calls_of(project, result, pin, added) if has_model else []
    if calls:
        cassette = cassette_name(suite.name, result.provider, name)
        write_cassette(project.root / "cassettes" / cassette, Cassette(calls))
    write_suite(path, edited)
    return Kept(
        suite, name, text, has_model and (not calls or len(suite.providers) > 1), had_no_cases
    )


def _chosen(saved: Path, only: dict[str, str | None]) -> tuple[Result, EpisodeToKeep]:
    name = str(saved)
    data = mapping(parse_json(read_text(saved, name, MAX_TRAFFIC_BYTES), name, _REMEDY))
    check_version(data.get("version"), FORMAT_VERSION, "report", name, _REMEDY)
    details = ((result, result.details) for result in read_results(data, name, _REMEDY, _DETAILS))
    found = [(r, own.keep) for r, own in details if isinstance(own, EpisodeDetails) and own.keep]
    for key, glob in only.items():
        if glob:
            values = ((pair, getattr(pair[0], key)) for pair in found)
            found = [pair for pair, value in values if value == glob or fnmatchcase(value, glob)]
    if not found:
        cause = "holds no such failure" if any(only.values()) else "holds no failure to keep"
        raise InvaryError(
            cause,
            "Only a result that fails a check can be kept. The baseline holds the rest.",
            name,
        )
    if len(found) > 1:
        titles = "\n".join(f"  {title_of(result)}" for result, _ in found[:_MOST_LISTED])
        remedy = f"Choose one with --case, --variant or --provider:\n{titles}"
        raise InvaryError(f"holds {len(found)} failures", remedy, name)
    return found[0]


def _calls_of(
    project: Project, result: Result, pin: EpisodeToKeep, case: EpisodeCase
) -> Sequence[Interaction]:
    """The failing episode's model calls, so that the new case replays with no key."""
    name = f"cassettes/{cassette_name(result.suite, result.provider, result.case)}"
    if not result.usage.replies or not (project.root / name).exists():
        return []
    recorded = read_cassette(project.root / name, name).interactions
    kept = [each for each in recorded if (each.slot.variant, each.slot.sample) == (CONTROL, 0)]
    same_sample = [each for each in recorded if each.slot.sample == pin.sample]
    for turn in range(pin.turns):
        at_turn = [each for each in same_sample if each.slot.turn == turn]
        own = [each for each in at_turn if each.slot.variant == pin.variant]
        kept += [replace(each, slot=Slot(case.first_recorded_name, 0, turn)) for each in own]
        # `--mode missing` lets an episode replay another's call, if the request is the same.
        kept += [] if own else [replace(e, slot=Slot(e.slot.variant, 0, turn)) for e in at_turn]
    # They become one screening, whichever runs recorded them.
    origin = Origin()
    return list({(each.slot, each.request): replace(each, origin=origin) for each in kept}.values())
