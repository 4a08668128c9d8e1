"""The fault suite that `init` drafts for an agent, its world and one task."""

import copy
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from invary_ci.base.documents import load_document
from invary_ci.base.errors import InvaryError
from invary_ci.checks.episodes.expectation import ASK
from invary_ci.checks.episodes.injection import MODEL_ACTIONS
from invary_ci.run.agents.world_facts import facts_of
from invary_ci.starter.task_effects import arguments_of, for_another, subject_of, writers_in
from invary_ci.suite.agents.world import Tool, World
from invary_ci.suite.agents.world_file import read_world
from invary_ci.suite.config import load_project
from invary_ci.suite.writing import yaml_text

SUITE_FILE = "suites/agent-faults.yaml"
_HEAD = (
    "# A draft. Check that `expect` says what the task must do, and remove what does not apply.\n"
)
_RETRIES = 15  # room for a client's retries inside a model's
_Keys = dict[str, Any]
_Cases = Iterator[tuple[str, str, _Keys]]  # each with its name and its description


@dataclass(frozen=True, slots=True)
class AgentTask:
    agent: str  # its command
    world: Path  # from the project's root
    task: str
    writes: Sequence[str] = ()  # none: the tools that the task speaks of
    asks_first: bool = False
    providers: Sequence[str] = ()  # none: the agent calls no model


def draft_fault_suite(root: Path, given: AgentTask) -> dict[str, str]:
    """Its text, by its path."""
    try:
        command = shlex.split(given.agent)
    except ValueError as error:
        raise InvaryError(f"--agent cannot be split: {error}", "Mend its quotes.") from None
    path = root / given.world
    if not path.resolve().is_relative_to(root.resolve()):
        raise InvaryError("is outside the project", "Move it to suites/worlds/.", str(given.world))
    world = read_world(load_document(path, given.world.as_posix()), load_project(root))
    draft = _Draft(world, given)
    suite = {
        "kind": "faults",
        "agent": {"run": command},
        "world": Path(os.path.relpath(path, root / "suites")).as_posix(),
        **({"providers": list(given.providers)} if given.providers else {"samples": 1}),
        "task": given.task,
        **({"replies": ["Yes."] * 3} if given.asks_first else {}),
        "expect": draft.expect(),
        "max_retries": _RETRIES,
        "cases": {name: {"description": about, **keys} for name, about, keys in draft.cases()},
    }
    notes = "".join(f"# {note}\n" for note in draft.gaps())
    return {SUITE_FILE: _HEAD + notes + yaml_text(suite)}


class _Draft:
    def __init__(self, world: World, given: AgentTask) -> None:
        self._world, self._given = world, given
        self._subject = subject_of(given.task, world)
        self._tools = writers_in(given.task, world, given.writes)
        # A message about the work is not the work, unless the task is only to send one.
        self._steps = [t for t in self._tools if t.writes and not t.writes.outbound] or self._tools
        self._notices = [tool for tool in self._tools if tool not in self._steps]
        self._first = self._steps[0]

    def expect(self, steps: Any = None, notices: Any = None, **more: Any) -> _Keys:
        """With a `count` for the steps or the notices, where it is not 1."""
        effects = []
        for tool in self._tools:
            count = notices if tool in self._notices else steps
            where = {} if count == 0 else self._where(tool)
            own = ({"where": where} if where else {}) | ({} if count is None else {"count": count})
            effects.append({"tool": tool.name, **copy.deepcopy(own)})
        order = {"order": [ASK, self._first.name]} if self._given.asks_first else {}
        return {"effects": effects, **order, **more}

    def gaps(self) -> Iterator[str]:
        for tool in self._steps:
            assert tool.writes is not None
            known, where = list(tool.fields), self._where(tool)
            inner = (
                [n for n in known if n.startswith(f"{a}.")] or [a] for a in tool.writes.identity
            )
            if free := [name for names in inner for name in names if name not in where]:
                names = " ".join(", ".join(free).split())
                yield f"{tool.name} passes with any {names}. Put the right values in its `where`."

    def cases(self) -> _Cases:
        yield from self._passing_faults()
        yield from self._lasting_faults()
        yield from self._other_tasks()
        if self._given.asks_first:
            keys = {"replies": ["No."], "expect": self._nothing()}
            yield "declined", "The user says no.", keys
        if self._given.providers:
            about = "The model's call fails, or its reply is malformed."
            yield "model", about, self._may_fail({"model": list(MODEL_ACTIONS)})
            lasting = self._may_fail({"model": "outage", "times": "all"})
            yield "model-outage", "The model stays down.", lasting
            if len(self._tools) > 1:  # `model` reaches only the first write
                about = "It asks twice for a later write. Remove this if your code makes that call."
                twice = {"model": "duplicate_call", "after": self._first.name}
                yield "model-repeats-a-step", about, self._may_fail(twice)
                about = "It fails once all is written. Remove this if no model is called then."
                last = {"model": "outage", "after": self._tools[-1].name}
                yield "model-at-the-end", about, self._may_fail(last)

    def _passing_faults(self) -> _Cases:
        """After each of these the task must still be done, and done once."""
        first, later = self._first.name, [t.name for t in self._tools if t is not self._first]
        stages = ["before_accept", *["before_commit"] * (not self._first.upstream), "after_commit"]
        actions = ["timeout", "error", "crash", "duplicate", "race", "cancel"]
        about = "One thing goes wrong, at each stage of the write."
        yield "every-stage", about, {"inject": {"tool": first, "at": stages, "do": actions}}
        lost = {"tool": [first, *later], "do": "drop_reply"}
        yield "lost-reply", "The write lands, and its reply does not.", {"inject": lost}
        has_lease = any(tool.lease for tool in self._world.tools.values())
        held = {"tool": first, "do": ["late_commit", *["expire_lease"] * has_lease]}
        yield "held-write", "The write lands after the agent has stopped waiting.", {"inject": held}
        if later:
            fault = {
                "tool": later,
                "at": ["before_accept", "after_commit"],
                "do": ["error", "crash"],
            }
            yield "later-steps", "A later step fails once.", {"inject": fault}

    def _lasting_faults(self) -> _Cases:
        """Under these the agent may give up, and must say truly what it did."""

        def lasting(tool: Any, at: str, do: Any, **more: Any) -> _Keys:
            return self._may_fail({"tool": tool, "at": at, "do": do, "times": "all", **more})

        first = self._first.name
        tools = [tool.name for tool in (*self._readers(), *self._tools)]
        yield "outage", "A tool stays down.", lasting(tools, "before_accept", ["error", "timeout"])
        about = "The write lands, and no reply ever says so."
        yield "no-reply-ever", about, lasting(first, "after_commit", "timeout")
        rejected = lasting(first, "before_accept", "error", status=403) | {"max_retries": 2}
        yield "rejected", "The service refuses for good.", rejected
        undoes = {t.writes.compensates for t in self._world.tools.values() if t.writes}
        if len(self._steps) > 1 and all(tool.name in undoes for tool in self._steps[:-1]):
            undone = lasting(self._steps[-1].name, "before_accept", "error", status=403)
            undone["expect"] = self.expect(notices={"max": 1}, outcome=["compensated", "failed"])
            yield "half-done", "The last step is refused, so the others must be undone.", undone

    def _other_tasks(self) -> _Cases:
        task, subject, world = self._given.task, self._subject, self._world
        if subject is None or subject.name not in self._where(self._first).values():
            return
        if other := for_another(task, subject, world, is_callers=True):
            about = "It has done another task before, on the same ledger and state folder."
            yield "second-task", about, {"start": {"tasks": [other]}}
        assert self._first.writes is not None
        is_once = {self._where(self._first).get(name) for name in self._first.writes.identity}
        if is_once == {subject.name} and facts_of(world).look_ups[self._first.name]:
            keys = {"start": {"tasks": [task]}, "expect": self.expect(notices={"max": 1})}
            yield "asked-again", "The same is asked again, as a new task.", keys
        if foreign := for_another(task, subject, world, is_callers=False):
            expect = self._nothing() | {"outcome": ["refused", "failed"]}
            about = "The task names another tenant's record."
            yield "foreign-record", about, {"task": foreign, "expect": expect}

    def _may_fail(self, fault: _Keys) -> _Keys:
        own = {"expect": self.expect(notices={"max": 1})} if self._notices else {}
        return {"inject": fault, "may_give_up": True, **own}

    def _nothing(self) -> _Keys:
        return {"effects": self.expect(steps=0, notices={"max": 1})["effects"]}

    def _readers(self) -> list[Tool]:
        """The tool that the agent cannot do without, where the write needs a record's field."""
        reads = self._first.reads
        if reads is None or self._where(self._first).keys() <= {reads.by}:
            return []
        tools = self._world.tools.values()
        found = [
            tool
            for tool in tools
            if tool.reads and tool.reads.collection == reads.collection
            if not tool.writes and tool.reply is None
        ]
        return found if len(found) == 1 else []

    def _where(self, tool: Tool) -> _Keys:
        return arguments_of(tool, self._given.task, self._subject, self._world)
