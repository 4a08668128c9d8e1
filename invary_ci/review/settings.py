"""What a change does to invary.yaml and invariants.yaml: what it loosens, and where keys go."""

from collections.abc import Iterable, Iterator
from typing import Any

from invary_ci.base.documents import parse_document
from invary_ci.base.errors import InvaryError
from invary_ci.base.node import Node
from invary_ci.report.blocks import Code
from invary_ci.results.report import Weakening
from invary_ci.review.base import CONFIG_FILES, INVARIANTS_FILES, Base
from invary_ci.review.sides import Sides, data_of, first_number, lowered, weakening
from invary_ci.suite.config import Project
from invary_ci.suite.invariants import read_check_settings
from invary_ci.suite.providers import NO_MODEL, Provider, read_provider
from invary_ci.wire.values import dig, mapping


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
        before = first_number(key, [sides.old_config], getattr(unset, key))
        if (now := getattr(sides.project, key)) < before:
            yield weakening(lowered(key, before, now), CONFIG_FILES[0])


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
