"""What fault and attack suites have in common: an agent, a world, a task, and a control."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from invary_ci.agents.checks.episode import Fault
from invary_ci.agents.checks.expectation import ASK, Expectation
from invary_ci.agents.judging import EpisodeCase
from invary_ci.agents.suite.injections import INJECT, read_injections
from invary_ci.agents.suite.scenario import (
    AGENT,
    CONTROL,
    EXPECT,
    START,
    Agent,
    Scenario,
    read_agent,
    read_expectation,
    read_start,
    read_texts,
)
from invary_ci.agents.suite.world_file import BACKEND, READS, read_world, refuse_secret_text
from invary_ci.agents.target import AgentTarget, Delivery
from invary_ci.common.node import Node, node_of
from invary_ci.project.providers import NO_MODEL
from invary_ci.project.reading import SuiteFile, suite_shape
from invary_ci.project.references import FILE, TEXT_OR_FILE
from invary_ci.project.shapes import (
    BOOLEAN,
    TEXT,
    Shape,
    about,
    either,
    one_or_more,
    record,
    settings,
    whole,
)
from invary_ci.run.suite import Case, Suite, Variant
from invary_ci.targets.table import program_targets

_LIMITS = {
    "may_give_up": about("Whether the agent may leave the task undone, if it says so.", BOOLEAN),
    "may_not_fire": about(
        "Whether a case may pass though the agent never makes the call that its fault is in.",
        BOOLEAN,
    ),
    "max_retries": about("How often one failed call may be retried. Default 20.", whole(0, 10_000)),
}
TASK_KEYS = {
    "task": about("What the agent is asked to do.", TEXT_OR_FILE),
    "task_id": about("The id that the task is delivered with. Default task-1.", TEXT),
    "expect": about(
        "What the agent must have done at the end. Default: what it does with no fault.", EXPECT
    ),
    "replies": about("What the user says each time that the agent asks.", one_or_more(TEXT)),
    **_LIMITS,
}
_SUITE_KEYS = {
    "agent": about("The program under test.", AGENT),
    "world": about("The world file, relative to the suite.", either(TEXT, FILE)),
    "backend": about(
        "Your own HTTP service, which the agent calls. Its tools are learnt from a run "
        "with no fault.",
        BACKEND,
    ),
    "reads": READS,
    **TASK_KEYS,
}
CASE_KEYS = {
    **TASK_KEYS,
    "inject": INJECT,
    "start": about("What has happened before the case begins.", START),
}


class EpisodeReader:
    def __init__(self, file: SuiteFile, control_case: type[EpisodeCase]) -> None:
        self.file, self._control_case = file, control_case
        given = file.given
        self.agent = _agent_of(file)
        if not (path := given.get("world")) and "backend" not in given:
            remedy = "Add `backend: {run: [python, service.py], url_env: SERVICE_URL}`, or a world."
            raise file.document.error("`backend` or `world` is missing", remedy)
        self.world = read_world(path and file.document_at(path), file.project, given)
        self._control: EpisodeCase | None = None

    def default_to(self, cases: dict[str, Any]) -> None:
        """The cases of a suite that lists none."""
        file = self.file
        line = file.given.get("task", file.document).line
        file.given = {"cases": node_of(cases, file.document.file, line)} | file.given

    def cases(self) -> Iterator[tuple[dict[str, Node], Scenario, dict[str, Any]]]:
        """Each case's keys and scenario, and the arguments of an `EpisodeCase`, with any control of
        its own as its one variant.
        """
        for node, own, common in self.file.cases():
            if node.key.casefold() == CONTROL:
                remedy = "Rename or remove it: every suite runs its task undisturbed first."
                raise node.error(f"`{CONTROL}` is the name of the built-in first case", remedy)
            scenario = self.scenario(node, self.file.given | own)
            if "task" in own or ("expect" in own and "expect" not in self.file.given):
                # A control has to do the task, whatever the case may be excused.
                expect = replace(scenario.expect, may_give_up=False)
                common["variants"] = (variant_of(CONTROL, replace(scenario, expect=expect)),)
            else:
                common |= {"variants": (), "shared_lead": self._shared_control()}
            if "start" in own:
                scenario = replace(scenario, start=read_start(own["start"], self.file, self.world))
            if scenario.start.tasks and "inject" in own:
                cause = "a fault could not tell the tasks of `start` from the case's own"
                raise own["inject"].error(cause, "Put their effects in `start.ledger` instead.")
            yield own, scenario, {**common, "written": _as_typed(node)}

    def scenario(self, node: Node, given: dict[str, Node]) -> Scenario:
        if "task" not in given:
            raise node.error("`task` is missing", "Add `task:` to the suite or the case.")
        task = self.file.text(given["task"])
        refuse_secret_text(task, given["task"])
        stated = given.get("expect")
        expect = read_expectation(stated, self.world) if stated else Expectation(is_learnt=True)
        expect = replace(expect, **settings(given, record(_LIMITS)))
        replies = read_texts(given.get("replies"))
        if replies:
            self._require_protocol(given["replies"], "ask the user")
        if ASK in expect.order and not replies:
            cause = "`order` has `ask`, and the user has no reply"
            raise given["expect"].at(["order"]).error(cause, 'Add `replies: ["Yes."]`.')
        scenario = Scenario(self.agent, self.world, task, expect, replies=replies)
        return (
            replace(scenario, task_id=given["task_id"].text()) if "task_id" in given else scenario
        )

    def faults(self, own: dict[str, Node], scenario: Scenario) -> dict[str, tuple[Fault, ...]]:
        if "inject" not in own:
            return {}
        found = read_injections(own["inject"], self.world, scenario.usual_tool, self.has_model)
        if any(fault.do == "cancel" for faults in found.values() for fault in faults):
            self._require_protocol(own["inject"], "be told of a cancellation")
        return found

    @property
    def has_model(self) -> bool:
        """Only a suite with a `backend` of its own takes the project's default providers."""
        given, project = self.file.given, self.file.project
        has_defaults = bool(project.default_providers or project.providers)
        return "providers" in given or ("backend" in given and has_defaults)

    def _require_protocol(self, node: Node, to_do: str) -> None:
        if not self.agent.speaks_protocol:
            remedy = "Remove this, or run the program as `agent:` and have it speak the protocol."
            raise node.error(f"only an `agent` can {to_do}", remedy)

    def suite(self, cases: Sequence[Case], warnings: Sequence[str] = ()) -> Suite:
        providers = None if self.has_model else [NO_MODEL]
        controls = [self._control] if self._control else []
        return Suite.of(
            self.file, AgentTarget(self.agent), [*controls, *cases], providers, warnings
        )

    def _shared_control(self) -> EpisodeCase:
        if self._control is None:
            given = {key: node for key, node in self.file.given.items() if key != "may_give_up"}
            self._control = self._control_case(
                name=CONTROL,
                line=given["task"].line,
                variants=(variant_of(CONTROL, self.scenario(self.file.document, given)),),
                **self.file.sampling,
            )
        return self._control


def shapes_for_programs(kind: str, keys: dict[str, Shape], case: Shape) -> dict[str, Shape]:
    """By the key that chooses a target. Any that is a process can stand in place of `agent`."""
    of_agents = suite_shape(kind, _SUITE_KEYS | keys, case)
    of_agents["required"] = ["kind", "agent"]
    others = {key: shape for key, shape in of_agents["properties"].items() if key != "agent"}
    return {"": of_agents} | {
        each.key: record({**others, each.key: each.shape}, ["kind", each.key])
        for each in program_targets()
    }


def _agent_of(file: SuiteFile) -> Agent:
    for target in program_targets():
        if target.key in file.given:
            return Agent.of(target(file).app)
    return read_agent(file.given["agent"], file.project)


def variant_of(name: str, scenario: Scenario, written_as: Scenario | None = None) -> Variant:
    return Variant.of(name, Delivery(scenario=scenario, written_as=written_as))


def _as_typed(node: Node) -> Any:
    """The JSON value, but a scalar stays text where JSON would spell it otherwise, as 1.10."""
    if isinstance(node.value, dict):
        return {key: _as_typed(item) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [_as_typed(item) for item in node.value]
    value = node.data()
    return node.value if isinstance(value, float) and repr(value) != node.value else value
