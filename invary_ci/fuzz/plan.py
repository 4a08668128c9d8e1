"""From the command's arguments to what is searched at each provider."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from invary_ci.common.documents import load_document
from invary_ci.common.errors import InvaryError, Problem
from invary_ci.common.names import chosen_names
from invary_ci.common.node import Node, node_of
from invary_ci.fuzz.flips import Canary
from invary_ci.fuzz.generated import Probes, generated_probes
from invary_ci.fuzz.own_tools import ToolSet, own_probes
from invary_ci.fuzz.probe import TOOL_NAME
from invary_ci.fuzz.targets import can_ask_hypothesis
from invary_ci.kinds.canary_answers import CanaryCase
from invary_ci.kinds.contract import ContractCase
from invary_ci.kinds.loader import kind_of, load_suites
from invary_ci.project.config import Project
from invary_ci.project.discovery import suite_files
from invary_ci.project.providers import PRESETS, Provider
from invary_ci.project.reading import SuiteFile
from invary_ci.project.tools import Tools, read_schema, read_schema_file
from invary_ci.run.suite import Case, Suite
from invary_ci.targets.prompt import Conversation
from invary_ci.wire.values import dig, mapping

CALLS_PER_PROVIDER = 300


class FuzzOptions(Struct, frozen=True, kw_only=True):
    suites: tuple[str, ...] = ()
    tools: tuple[Path, ...] = ()
    providers: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    seed: int = 0
    samples: int = 3
    max_calls: int | None = None
    concurrency: int | None = None
    save: bool = True


class Work(Struct):
    """For one provider."""

    provider: Provider
    budget: int = 0
    probes: Probes | None = None
    canaries: list[Canary] = []
    gaps: list[Problem] = []  # what cannot be probed
    notes: list[str] = []


def plan_searches(project: Project, options: FuzzOptions) -> list[Work]:
    if options.cases and not options.suites:
        raise InvaryError("--case chooses among a suite's cases", "Name the suite as well.")
    suites = load_suites(project, options.suites) if options.suites else []
    asked_for = [project.provider(Node(name, "", 1)) for name in dict.fromkeys(options.providers)]
    work: dict[str, Work] = {}
    tool_sets: dict[str, list[ToolSet]] = {}
    for suite, cases in _selected(suites, options.cases):
        sets = [s for case in cases if isinstance(case, ContractCase) for s in _tool_sets(case)]
        canaries = _canaries(project, suite, cases)
        if not (sets or canaries) and len(suites) == 1:
            remedy = "Name a suite that has one, or none, for probes with Invary's own schemas."
            raise InvaryError("has no tool and no reply schema to probe", remedy, suite.file)
        for provider in (asked_for or suite.providers) if sets or canaries else ():
            work.setdefault(provider.name, Work(provider)).canaries += canaries
            tool_sets.setdefault(provider.name, []).extend(sets)
    if options.tools or not suites:
        sets = [_read_tools(path) for path in options.tools]
        for provider in asked_for or _every_provider(project):
            own = work.setdefault(provider.name, Work(provider))
            tool_sets.setdefault(provider.name, []).extend(sets)
            own.probes = None if sets else generated_probes(options.seed)
    total = CALLS_PER_PROVIDER * len(work) if options.max_calls is None else options.max_calls
    for number, (name, own) in enumerate(work.items()):
        own.budget = total // len(work) + (number < total % len(work))
        if tool_sets[name]:
            _add_own_probes(own, tool_sets[name], options.seed)
    return list(work.values())


def _selected(suites: list[Suite], patterns: Sequence[str]) -> list[tuple[Suite, list[Case]]]:
    usable = [suite for suite in suites if not suite.target.runs_code]
    if suites and not usable:
        cause = f"is a {suites[0].kind} suite, and only contract and canary suites can be fuzzed"
        if suites[0].target.is_application:
            cause = "runs your own code, and only requests that Invary writes can be fuzzed"
        raise InvaryError(cause, "Name another suite, or none.", suites[0].file)
    chosen = chosen_names(patterns, (c.name for suite in usable for c in suite.cases), "case")
    selected = [(suite, [c for c in suite.cases if c.name in chosen]) for suite in usable]
    return [(suite, cases) for suite, cases in selected if cases]


def _canaries(project: Project, suite: Suite, cases: list[Case]) -> list[Canary]:
    path = project.root / suite.file
    document = load_document(path, suite.file)
    file = SuiteFile(project, path, document, kind_of(document).shape_of(document))
    own = {common["name"]: given for _, given, common in file.cases()}
    return [Canary(path, c, file.given, own[c.name]) for c in cases if isinstance(c, CanaryCase)]


def _every_provider(project: Project) -> list[Provider]:
    if project.default_providers or project.providers:
        return list(project.providers_named(None, Node("", "invary.yaml", 1)))
    suites = load_suites(project) if suite_files(project.root / "suites") else []
    providers = {provider.name: provider for suite in suites for provider in suite.providers}
    if not providers:
        remedy = f"Give --provider with one of {', '.join(PRESETS)}, or add yours to invary.yaml."
        raise InvaryError("there is no provider to probe", remedy)
    return list(providers.values())


def _tool_sets(case: ContractCase) -> list[ToolSet]:
    given = case.variants[0].given
    assert isinstance(given, Conversation)
    # Each probe says for itself what may be called, how many at once, and in what format.
    own = ("tool_choice", "parallel_tool_calls", "response_format")
    params = {key: value for key, value in given.params.items() if key not in own}
    tools = [tool["function"] for tool in given.prompt.tools]
    sets = [ToolSet(tools, params)] if tools else []
    output = mapping(dig(given.params, "response_format", "json_schema"))
    if schema := mapping(output.get("schema")):
        read_schema(node_of(schema, case.file or case.name, case.line))
        strict = {"strict": True} if output.get("strict") else {}
        stand_in = {"name": output.get("name") or TOOL_NAME, "parameters": schema, **strict}
        sets.append(ToolSet([stand_in], params, is_output=True))
    return sets


def _read_tools(path: Path) -> ToolSet:
    document = load_document(path, path.as_posix())
    found = read_schema_file(document)
    if not isinstance(found, Tools):
        return ToolSet([{"name": TOOL_NAME, "parameters": document.data()}], {})
    if not found.definitions:
        raise document.error("holds no tool with a name", "Give {name: …, parameters: SCHEMA}.")
    return ToolSet([tool["function"] for tool in found.definitions], {})


def _add_own_probes(work: Work, sets: list[ToolSet], seed: int) -> None:
    work.probes, without_target, in_part = own_probes(sets, seed)
    remedy = "Give the schema `examples` that are valid."
    if not can_ask_hypothesis():
        remedy = "Install `invary-ci[fuzz]`, which finds more, or give the schema `examples`."
    work.gaps += [
        Problem("unjudgeable", f"no valid arguments were found for the tool {name}", remedy)
        for name in without_target
    ]
    work.notes += [
        f"A part of `{name}` got no valid value, and is not probed. {remedy}" for name in in_part
    ]
