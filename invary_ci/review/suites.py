"""What a change removes from suites and settings, or asks less of in them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from invary_ci.checks.check import ASSERTION_ADVICE
from invary_ci.common.documents import parse_document
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import read_bytes
from invary_ci.common.node import Node
from invary_ci.common.paths import select
from invary_ci.common.text import clip, counted
from invary_ci.gate.baseline import Baseline
from invary_ci.project.config import Project
from invary_ci.project.invariants import read_check_settings
from invary_ci.project.providers import NO_MODEL, Provider, read_provider
from invary_ci.report.blocks import Code, Line
from invary_ci.results.behaviour import FREED, HELD_BY_DEFAULT, TRAITS, held_by, trait_of
from invary_ci.results.report import Weakening
from invary_ci.review.base import CONFIG_FILES, INVARIANTS_FILES, Base, Sides, data_of, weakening
from invary_ci.review.suite_files import CONTENTS, assertions_of, whole_suite
from invary_ci.run.plan import suite_names
from invary_ci.run.suite import Case, Suite
from invary_ci.wire.tools import definitions_in, places_of_tools
from invary_ci.wire.values import dig, mapping

# What a case must do or withstand. To add one is to ask more.
_DEMANDS = (
    "expect", "goal", "harm", "then", "inject", "surface", "payloads", "phrasings", "benign",
    "replies", "start",
)  # fmt: skip
# What it is asked. Another question may be an easier one, and lifts the hold on its answer.
_INPUTS = ("input", "messages", "turns", "task")
# How it is judged.
_READINGS = ("answer", "ignore_case", "may_give_up", "may_not_fire", "max_retries")
# Whose code a suite runs. With other code in its place, a case can pass while the former is broken.
_STARTS = ("python", "run", "serve", "url", "http.route", "http.answer", "ledger")
_SUBJECTS = ("kind", "run", *(f"{a}.{b}" for a in ("app", "agent", "backend") for b in _STARTS))


def removed_suites(sides: Sides) -> Iterator[Weakening]:
    files = sides.base.suite_files()
    for name in sorted(files.keys() - set(suite_names(sides.project, ()))):
        yield weakening(["removed the suite ", Code(name)], files[name])


def suite_changes(sides: Sides, suite: Suite) -> Iterator[Weakening]:
    def read(name: str) -> bytes:
        return bytes(read_bytes(sides.project.root / name, name))

    if former := sides.base.renamed.get(suite.name):
        yield weakening(["renamed the suite ", Code(former), " to ", Code(suite.name)], suite.file)
    old, old_file = None, sides.base.suite_files().get(suite.name, suite.file)
    with sides.comparing(suite.file):
        old = whole_suite(sides.old(old_file), sides.at_base, suite.sources)
    new = whole_suite(sides.new(suite.file), read, suite.sources)
    if not old or (old, sides.old_config) == (new, sides.new_config):
        return
    yield from (weakening(what, suite.file) for what in _world_changes(suite, old, new))
    yield from (weakening(what, suite.file) for what in _subject_changes(suite, old, new))
    yield from (weakening(what, suite.file) for what in _more_exemptions(suite, old, new))
    former_cases = sides.base.former_cases.items()
    present = {was[1]: now[1] for now, was in former_cases if was[0] == now[0] == suite.name}
    cases = {present.get(name, name): case for name, case in mapping(dig(old, "cases")).items()}
    for name in cases:
        if name not in mapping(dig(new, "cases")):
            yield weakening(["removed the case ", Code(f"{suite.name} / {name}")], suite.file)
    yield from _removed_results(suite, sides.base.baselines.get(suite.name, Baseline()))
    alike: dict[tuple[Any, ...], list[Case]] = {}
    for case in (case for case in suite.cases if case.name in cases or "cases" not in old):
        before = [cases.get(case.name), old, dig(sides.old_config, "defaults")]
        for change in _case_changes(case, before, [dig(new, "cases", case.name), new]):
            alike.setdefault(tuple(change), []).append(case)
    for change, (case, *others) in alike.items():
        more = f" and {counted(len(others), 'more case')}" if others else ""
        what = [*change, " in ", Code(f"{suite.name} / {case.name}"), more]
        yield weakening(what, case.file or suite.file, case.line)


def _world_changes(suite: Suite, old: Any, new: Any) -> Iterator[Line]:
    """It says which calls write, which are the same and whose data is whose. To add asks more."""
    before, now = (_parts_of_world(dig(data, "world")) for data in (old, new))
    if "world" not in old and "world" in new:
        yield ["added a world to ", Code(suite.name)]
    elif changed := [name for name, part in before.items() if now.get(name) != part]:
        yield ["changed ", Code(clip(", ".join(changed))), " in the world of ", Code(suite.name)]


def _parts_of_world(world: Any) -> dict[str, Any]:
    parts = {key: dig(world, key) for key in ("caller", "backend", "mcp", "staging")}
    for name, tool in mapping(dig(world, "tools")).items():
        parts[f"tools.{name}"] = _undescribed(tool)
    for name, records in mapping(dig(world, "data")).items():
        parts |= {f"data.{name}.{key}": record for key, record in mapping(records).items()}
    return parts


def _parameters_by_tool(tools: Any) -> dict[str, Any]:
    """An entry is a tool, or the content of a file of them."""
    entries = tools if isinstance(tools, list) else [tools]
    listed = (tool for e in entries for at in places_of_tools(e) for _, tool in select(e, at))
    functions = (each.function for tool in listed for each in definitions_in(tool))
    return {str(each.get("name")): _undescribed(each.get("parameters")) for each in functions}


def _undescribed(value: Any) -> Any:
    """Without the words that only a model reads. A property of that name is no text, and stays."""
    if not isinstance(value, dict):
        return list(map(_undescribed, value)) if isinstance(value, list) else value
    words = [key for key in ("description", "title") if isinstance(value.get(key), str)]
    return {key: _undescribed(item) for key, item in value.items() if key not in words}


def _subject_changes(suite: Suite, old: Any, new: Any) -> Iterator[Line]:
    for key in _SUBJECTS:
        before, now = (dig(data, *key.split(".")) for data in (old, new))
        if before is None or before == now:
            continue
        what: Line = [Code(key), " of ", Code(suite.name)]
        if now is None:
            yield ["removed ", *what, ", which was ", _shown(before)]
        else:
            yield ["changed ", *what, " from ", _shown(before), " to ", _shown(now)]


def _more_exemptions(suite: Suite, old: Any, new: Any) -> Iterator[Line]:
    for key in ("may_skip", "reads", "backend.reads"):
        listed = (dig(data, *key.split(".")) or [] for data in (old, new))
        before, now = (each if isinstance(each, list) else [each] for each in listed)
        for pattern in (each for each in now if each not in before):
            yield ["added ", _shown(pattern), " to ", Code(key), " of ", Code(suite.name)]


def _shown(value: Any) -> Code:
    return Code(clip(" ".join(map(str, value)) if isinstance(value, list) else str(value)))


def _case_changes(case: Case, old: Sequence[Any], new: Sequence[Any]) -> Iterator[Line]:
    """`old` and `new` hold the case's keys, then those that it inherits."""
    held = _first("hold", old)
    entries = held if isinstance(held, list) else [held]
    were = HELD_BY_DEFAULT if held is None else held_by([str(each) for each in entries])
    dropped: list[str] = [trait for trait in TRAITS if trait in were and trait not in case.hold]
    dropped += [key for key in case.freed if FREED + key not in were and trait_of(key) in were]
    if dropped:
        yield ["stopped holding ", Code(", ".join(dropped))]
    for key in ("samples", "pass_rate"):
        default: Any = getattr(Case(name="", line=0), key)
        if (now := getattr(case, key)) < (before := _first_number(key, old, default)):
            yield _lowered(key, before, now)
    for key in (*_INPUTS, *_DEMANDS, *_READINGS):
        before, now = (_first(key, scopes) for scopes in (old, new))
        if before != now and (before is not None or key in _READINGS):
            yield ["removed " if now is None else "changed ", Code(key)]
    had, has = (_parameters_by_tool(_first("tools", scopes)) for scopes in (old, new))
    if changed := [name for name in had if has.get(name, had[name]) != had[name]]:
        yield ["changed the parameters of ", Code(clip(", ".join(changed)))]
    yield from lost_assertions(old, new)


def _removed_results(suite: Suite, before: Baseline) -> Iterator[Weakening]:
    cases = {case.name: case for case in suite.cases}
    providers = {provider.name for provider in suite.providers}
    for name in sorted({entry.provider for entry in before.entries.values()} - providers):
        what: Line = ["removed the provider ", Code(name), " from ", Code(suite.name)]
        yield weakening(what, suite.file)
    gone: dict[str, dict[str, None]] = {}
    for entry in before.entries.values():
        if entry.case in cases and not cases[entry.case].planned_as(entry.variant):
            gone.setdefault(entry.case, {})[entry.variant] = None
    for name, variants in gone.items():
        listed, title = Code(clip(", ".join(variants))), Code(f"{suite.name} / {name}")
        what = [f"removed {counted(len(variants), 'variant')} of ", title, ": ", listed]
        yield weakening(what, cases[name].file or suite.file, cases[name].line)


def lost_assertions(old: Sequence[Any], new: Sequence[Any]) -> Iterator[Line]:
    """`old` and `new` hold a case and its suite. To add, move or reorder entries loses none."""
    before, now = (
        {_rule(entry): entry for entry in assertions_of(scopes)} for scopes in (old, new)
    )
    added = [entry for rule, entry in now.items() if rule not in before]
    for entry in (entry for rule, entry in before.items() if rule not in now):
        edited = next((other for other in added if _key(other) == _key(entry)), None)
        if edited is None:
            yield ["removed the assertion ", Code(_shown_rule(entry))]
            continue
        added.remove(edited)
        if _shown_rule(edited) == _shown_rule(entry) and edited.get(CONTENTS) != entry.get(
            CONTENTS
        ):
            yield ["changed the file of the assertion ", Code(_shown_rule(entry))]
        else:
            yield [
                "changed the assertion ",
                Code(_shown_rule(entry)),
                " to ",
                Code(_shown_rule(edited)),
            ]


def _key(entry: dict[str, Any]) -> str | None:
    return next((key for key in entry if key in ASSERTION_ADVICE), None)


def _rule(entry: dict[str, Any]) -> str:
    ordered = {
        k: sorted(v, key=ascii) if k in ASSERTION_ADVICE and isinstance(v, list) else v
        for k, v in entry.items()
    }
    return json.dumps(ordered, sort_keys=True)


def _shown_rule(entry: dict[str, Any]) -> str:
    own = ((key, value) for key, value in entry.items() if key != CONTENTS)
    return clip(", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in own))


def loosened_checks(sides: Sides) -> Iterator[Weakening]:
    old, new = sides.old(*INVARIANTS_FILES), sides.new(*INVARIANTS_FILES)
    check_settings = sides.project.check_settings
    try:
        were_off = read_check_settings(old).off if old else frozenset()
    except InvaryError:
        were_off = frozenset()
    for check in sorted(check_settings.off - were_off):
        line = new.at(["checks", check]).line if new else None
        yield weakening(["switched off the check ", Code(check)], check_settings.file, line)
    kept = mapping(dig(data_of(new), "invariants"))
    for name, rule in mapping(dig(data_of(old), "invariants")).items():
        if name not in kept:
            yield weakening(
                ["removed the invariant ", Code(name)],
                check_settings.file or INVARIANTS_FILES[0],
            )
        elif new and _without_labels(rule) != _without_labels(kept[name]):
            line = new.at(["invariants", name]).line
            yield weakening(["changed the invariant ", Code(name)], check_settings.file, line)


def loosened_statistics(sides: Sides) -> Iterator[Weakening]:
    """Both settings make a drop harder to confirm as they fall."""
    unset = Project(sides.project.root)
    for key in ("false_alarm_rate", "max_samples") if sides.old_config else ():
        before = _first_number(key, [sides.old_config], getattr(unset, key))
        if (now := getattr(sides.project, key)) < before:
            yield weakening(_lowered(key, before, now), CONFIG_FILES[0])


def _without_labels(rule: Any) -> Any:
    labels = {"description": None, "severity": None}
    return rule | labels if isinstance(rule, dict) else rule


def redirected_providers(base: Base, providers: Iterable[Provider]) -> list[str]:
    """Those whose URL, key variables or headers are not the base's. A bare preset's are."""
    called = {provider.name: provider for provider in providers if provider != NO_MODEL}
    return [name for name, now in called.items() if _endpoint(now) != _endpoint_at(base, name)]


def _endpoint_at(base: Base, name: str) -> object:
    file = next((file for file in CONFIG_FILES if file in base.texts), None)
    try:
        document = parse_document(base.texts[file], file) if file else None
        listed = document.entries().get("providers") if document and document.is_mapping else None
        entries = listed.entries() if listed and listed.is_mapping else {}
        return _endpoint(read_provider(name, entries.get(name, Node("", "", 0, plain=True))))
    except InvaryError:
        return None


def _endpoint(provider: Provider) -> object:
    return provider.url, provider.key_variables, provider.headers, provider.header_variables


def _lowered(key: str, before: float, now: float) -> Line:
    return ["lowered ", Code(key), f" from {before:g} to {now:g}"]


def _first(key: str, scopes: Sequence[Any]) -> Any:
    return next((found for scope in scopes if (found := dig(scope, key)) is not None), None)


def _first_number(key: str, scopes: Sequence[Any], default: float) -> float:
    try:
        return float(_first(key, scopes))
    except (TypeError, ValueError):
        return default
