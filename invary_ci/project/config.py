"""A user's project: its root, invary.yaml and invariants.yaml."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from invary_ci.checks.invariants import CheckSettings
from invary_ci.common.documents import load_document
from invary_ci.common.errors import InvaryError, suggest
from invary_ci.common.names import check_names
from invary_ci.common.node import Node
from invary_ci.project.invariants import read_check_settings
from invary_ci.project.providers import NO_MODEL, PRESETS, PROVIDER, Provider, read_provider
from invary_ci.project.shapes import (
    NULL,
    TEXT,
    about,
    either,
    explained,
    fields,
    named,
    number,
    one_or_more,
    record,
    settings,
    whole,
)
from invary_ci.results.behaviour import FREED, TRAITS, freed_key, held_by
from invary_ci.wire.formats import FORMATS

MOST_SAMPLES = 1000
PROVIDER_NAMES = about(
    "The providers to run on: presets, or names from invary.yaml. Default: all in invary.yaml.",
    one_or_more(TEXT),
)
_TRAIT = explained(
    TRAITS,
    requests="The model calls, and the writes to hosts or a backend, that your code always made.",
    refusal="Whether the reply declines.",
    script="Its writing system, such as Latin or Han, and its language.",
    calls="The tools called, how often, and their short arguments, with names and types.",
    answer="A short answer, or the keys, types and short values of JSON.",
    format="Whether it has a code fence, a list, headings, bold or a table, or is bare JSON.",
    length="Its characters.",
    tokens="Its output tokens, with reasoning.",
    cost="The cost, and the input tokens.",
    cache="The input tokens that were read from the provider's cache.",
    latency="The time that the model's replies take.",
)
SAMPLING = {
    "samples": about(
        "How often each variant is tried. Default 3, or 10 for the first recording of a contract "
        "or of tests.",
        whole(1, MOST_SAMPLES),
    ),
    "pass_rate": about("The share of samples that must pass. Default 1.", number(0.01, 1)),
    "hold": about(
        "The traits that must stay as accepted. Default: all but cost, cache and latency. "
        "An entry such as `not calls refund $.reason` or `not answer $.title` frees one part.",
        one_or_more(either(_TRAIT, {"type": "string", "pattern": f"^{FREED}"})),
    ),
}
_DEFAULTS = record({"providers": PROVIDER_NAMES, **SAMPLING})
CONFIG_FILE = record(
    {
        "providers": about("Your providers, by name.", either(named(either(PROVIDER, NULL)), NULL)),
        "defaults": about("Settings for the suites that do not have their own.", _DEFAULTS),
        "false_alarm_rate": about(
            "The highest chance that noise alone fails a run. Default 0.05.", number(0.0001, 0.5)
        ),
        "max_samples": about(
            "The most samples to take in confirming that one result got worse. Default 40.",
            whole(2, 200),
        ),
    }
)


class Project(Struct, frozen=True):
    root: Path
    providers: dict[str, Provider] = field(default_factory=dict)
    default_providers: Node | None = None
    default_sampling: dict[str, Any] = field(default_factory=dict)
    check_settings: CheckSettings = field(default_factory=CheckSettings)
    false_alarm_rate: float = 0.05
    max_samples: int = 40

    def providers_named(self, names: Node | None, suite: Node) -> tuple[Provider, ...]:
        names = names or self.default_providers
        chosen = {} if names else self.providers
        for node in names.items() if names else ():
            if node.text() in chosen:
                raise node.error(f"`{node.text()}` is listed twice", "Remove one of them.")
            chosen[node.text()] = self.provider(node)
        if not chosen:
            remedy = f"Add `providers:`, with any of {', '.join(PRESETS)} or those of invary.yaml."
            raise (names or suite).error("the suite names no provider", remedy)
        return tuple(chosen.values())

    def provider(self, node: Node) -> Provider:
        name = node.text()
        if name in self.providers:
            return self.providers[name]
        if name not in PRESETS:
            remedy = suggest(name, {**self.providers, **PRESETS}) + " Or add it to invary.yaml."
            raise node.error(f"unknown provider `{name}`", remedy)
        return read_provider(name, Node("", node.file, node.line, plain=True))

    def reachable(self, tested: Provider) -> list[Provider]:
        """All that a program's calls may go to, with the one under test first."""
        if tested is NO_MODEL:
            return [tested]
        named = {tested.name: tested}
        named |= {name: each for name, each in self.providers.items() if name not in named}
        return [*named.values(), *_preset_hosts(named)]


def _preset_hosts(taken: Collection[str]) -> Iterator[Provider]:
    """They have no model, since only a program's own requests go to them."""
    for name, preset in PRESETS.items():
        for at, (region, base_url) in enumerate(preset.urls.items()):
            own = f"{name}/{region}" if at or name in taken else name
            url = FORMATS[preset.wire].url(base_url, "-")
            if not at or base_url != next(iter(preset.urls.values())):
                yield Provider(own, url, "", name, preset.key_variables, wire=preset.wire)


def sampling_in(given: dict[str, Node]) -> dict[str, Any]:
    """Those keys of `SAMPLING` that are given, as a case takes them."""
    found = settings(given, _DEFAULTS)
    if "hold" in given:
        found["hold"] = held_by([_hold_entry(each) for each in given["hold"].items()])
    return found


def _hold_entry(node: Node) -> str:
    if not (isinstance(node.value, str) and node.value.startswith(FREED)):
        return node.choice(TRAITS)
    if not freed_key(node.value):
        remedy = "Write it like `not calls refund $.reason`, or `not answer $.title`."
        raise node.mismatch("a trait, a tool or a field after `not`", remedy)
    return node.value


def find_root(start: Path) -> Path:
    """The nearest folder with invary.yaml or suites/, within the repository; else `start`."""
    for folder in (start, *start.parents):
        if _optional_file(folder, "invary") or (folder / "suites").is_dir():
            return folder
        if (folder / ".git").exists():
            break
    return start


def load_project(root: Path) -> Project:
    if not root.is_dir():
        raise InvaryError("is no folder", "Check the path.", str(root))
    files = (_optional_file(root, stem) for stem in ("invary", "invariants"))
    document, invariants = (load_document(path, path.name) if path else None for path in files)
    given = fields(document, CONFIG_FILE) if document and not document.is_null else {}
    listed = given.get("providers")
    providers = listed.entries() if listed and not listed.is_null else {}
    check_names(providers, "provider")
    defaults = fields(given["defaults"], _DEFAULTS) if "defaults" in given else {}
    return Project(
        root=root,
        providers={name: read_provider(name, node) for name, node in providers.items()},
        default_providers=defaults.get("providers"),
        default_sampling=sampling_in(defaults),
        check_settings=read_check_settings(invariants),
        **settings(given, CONFIG_FILE),
    )


def _optional_file(folder: Path, stem: str) -> Path | None:
    return next((p for p in (folder / f"{stem}.yaml", folder / f"{stem}.yml") if p.exists()), None)
