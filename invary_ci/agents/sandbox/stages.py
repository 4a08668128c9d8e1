"""A tool call on its way through the service, and the faults that meet it at each stage."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from invary_ci.agents.checks.episode import (
    ANY_READ,
    FOREVER,
    OF_A_READ,
    AgentCall,
    Episode,
    EpisodeEvent,
    Fault,
    Retry,
    Stage,
    fits,
)
from invary_ci.agents.sandbox.agent_process import AgentProcess
from invary_ci.agents.sandbox.call_order import PATIENCE_SECONDS, HungUp, Turn
from invary_ci.agents.sandbox.probes import is_too_soon
from invary_ci.agents.sandbox.read_faults import AlteredRead
from invary_ci.agents.sandbox.service import (
    BAD_GATEWAY,
    DECLINED,
    GARBLED,
    Forward,
    Service,
    ToolReply,
)
from invary_ci.agents.sandbox.witness import Witness, Witnessing
from invary_ci.agents.suite.scenario import Scenario
from invary_ci.common.errors import NotJudged
from invary_ci.common.paths import select
from invary_ci.common.text import clip
from invary_ci.proxy.messages import HttpResponse
from invary_ci.run.process import within

if TYPE_CHECKING:
    from invary_ci.agents.sandbox.backend import Backends

_NO_REPLY = ToolReply(0)
_TIMED_OUT = ToolReply(504, {"error": "the call timed out"})


class Stages:
    def __init__(
        self,
        scenario: Scenario,
        episode: Episode,
        deliver: Callable[[int | None], Awaitable[AgentProcess]],
        is_hurried: bool,
    ) -> None:
        """`deliver` gives the task to a new process. With a delivery, it is a restart."""
        self._scenario, self._episode = scenario, episode
        self._deliver, self._is_hurried = deliver, is_hurried
        self.service = Service(scenario.world, episode.effects)
        self.backends: Backends | None = None
        self.workers: list[AgentProcess] = []
        self._in_turn: set[int] = set()  # the calls that others wait for
        self._forwards: dict[int, Forward] = {}  # by call
        self._pauses: list[tuple[AgentCall, int, float]] = []  # each `Retry-After`, and its start
        self.cancelled = False
        self._matched = [0] * len(scenario.faults)
        self._altered: AlteredRead | None = None
        self._answers: dict[int, ToolReply] = {}  # by call
        self._witnessing = Witnessing(scenario, episode, self._forwards, self._answers)
        self._late: list[AgentCall] = []
        self._redeliver: set[int] = set()  # the deliveries that come again once they end
        self._races: dict[tuple[int, str, str], AgentProcess] = {}  # who waits there for the worker

    async def call(
        self, worker: AgentProcess, hung_up: HungUp, call: AgentCall, forward: Forward | None
    ) -> ToolReply:
        name, arguments, arrived = call.tool, call.arguments, time.monotonic()
        tool = self._scenario.world.tools.get(name)
        if not worker.endpoint.admits_call():
            return _NO_REPLY
        with worker.endpoint.off_the_clock():
            if (probe := worker.probe) and name == probe.holds and not worker.run.is_earlier:
                await within(probe.patience, hung_up(), worker.ended.wait())
                probe.ends_at = ()  # what comes now has waited
                raise NotJudged("the probe has ended", "")
            turn = await worker.order.enter(name, arguments, hung_up)
        self._episode.timing.has_waited_in_vain |= worker.order.has_waited_in_vain
        try:
            self._admit(worker, turn, arguments)
        except NotJudged:
            worker.order.leave()
            raise
        if (tool and tool.writes) or call.is_unlisted_write or name in worker.aimed_at:
            most = self._episode.unplanned
            most[name] = max(most.get(name, 0), worker.order.unplanned(name))
        call.number, call.worker = len(self._episode.calls), worker.number
        call.tool, call.outbound = clip(name, 200 if forward else 64), call.is_unlisted_write
        call.place = turn.position if turn.is_planned else None
        self._time_retry(call, arrived)
        self._episode.calls.append(call)
        self._in_turn.add(call.number)
        if forward:
            self._forwards[call.number] = forward
        try:
            return await self._serve(worker, hung_up, call)
        finally:
            self._end_turn(worker, call)

    def _time_retry(self, call: AgentCall, arrived: float) -> None:
        """A busy machine only adds to the wait, so one that is too short is the agent's doing."""
        for pause in list(self._pauses):
            refused, asked, began = pause
            if began < arrived and call.retries(refused):
                self._pauses.remove(pause)
                self._episode.timing.retries.append(Retry(call.number, asked, arrived - began))
                call.is_early |= is_too_soon(arrived - began, asked)

    def _admit(self, worker: AgentProcess, turn: Turn, arguments: dict[str, Any]) -> None:
        """Raises NotJudged at the end of a probe, and where time has decided what comes of it."""
        probe, tool = worker.probe, turn.tool
        if probe and tool in probe.ends_at and not worker.run.is_earlier:
            probe.came = probe.came or max(1, worker.order.unplanned(tool))
            raise NotJudged("the probe has ended", "")
        if turn.was_given_up:
            cause = f"the agent gave up on {tool}, which was held for a call that was due before it"
            remedy = f"Give its client a timeout of more than {PATIENCE_SECONDS:g} s."
            raise NotJudged(cause, remedy)
        for fault, matched in zip(self._scenario.faults, self._matched, strict=True):
            strikes_all = fault.times is None and fault.call == 1 and not fault.only_retries
            is_counted = fault.tool == tool and not strikes_all
            if turn.is_overtaken and matched and is_counted and fits(fault.where, arguments):
                cause = (
                    f"the calls of {tool} came too far out of their order "
                    f"to tell which of them {fault.name} is meant for"
                )
                raise NotJudged(cause, "Aim the fault at one call, with `where`.")

    def _end_turn(self, worker: AgentProcess, call: AgentCall) -> None:
        if call.number in self._in_turn:
            self._in_turn.remove(call.number)
            worker.order.leave()

    async def _serve(self, worker: AgentProcess, hung_up: HungUp, call: AgentCall) -> ToolReply:
        tool, arguments = self._scenario.world.tools.get(call.tool), call.arguments
        self._note("call", call)
        earlier = [late for late in self._late if late.worker == worker.number]
        if (witness := self._witnessing.witness) and worker is not self.workers[0]:
            writes = call.is_unlisted_write or bool(tool and tool.writes)
            answer = await self._as_a_witness(witness, worker, call, writes)
        elif tool is None and call.number in self._forwards:
            answer = await self._perform(call)
        elif tool is None:
            answer = self._handled(call, ToolReply.error(404, "there is no such tool"))
        else:
            if tool.writes:
                call.identity = tool.writes.identity_of(arguments)
                call.outbound = tool.writes.outbound
            answer = await self._pass_through(worker, hung_up, call)
        if worker.run.ending == "crash":  # while another of its calls was held
            answer = _NO_REPLY
        call.status, call.reply = answer.status, answer.body
        self._answers[call.number] = answer
        # The reply is settled, so landing these before it leaves is the same as just after.
        await self._land(earlier)
        return answer

    async def _as_a_witness(
        self, witness: Witness, worker: AgentProcess, call: AgentCall, writes: bool
    ) -> ToolReply:
        """A write that the first worker had not made by then is its last call."""
        if known := witness.reply_to(call, self._episode.calls, self._answers):
            return known if writes else self._handled(call, replace(known, handling="read"))
        if not writes or any(c.tool == call.tool for c in self._episode.reads):
            return await self._perform(call)
        call.identity = call.tool
        worker.stop("crash")
        await worker.process.exited.wait()
        return _NO_REPLY

    async def worker_ended(self, worker: AgentProcess) -> None:
        await self._land([late for late in self._late if late.worker == worker.number])
        self.service.leases.release(worker.number)
        delivery = worker.run.delivery
        if worker.number == 1 and await self._witnessing.is_needed():
            self._episode.before_witness = len(self._episode.model_requests)
            await self._deliver(None)
        elif self._witnessing.witness:
            return
        elif worker.run.ending == "crash":
            await self._deliver(delivery)
        elif delivery in self._redeliver:
            self._redeliver.remove(delivery)
            await self._deliver(None)

    async def _pass_through(
        self, worker: AgentProcess, hung_up: HungUp, call: AgentCall
    ) -> ToolReply:
        if cut := await self._reach("before_accept", worker, hung_up, call):
            return cut
        if refusal := self.service.refusal(call):
            return self._handled(call, refusal)
        if call.identity and (cut := await self._reach("before_commit", worker, hung_up, call)):
            return cut
        if self._altered and (page := self._altered.next_page(call)):
            return self._handled(call, page)
        answer = await self._perform(call)
        if answer.handling == "busy":
            # The holder goes first, or how often this worker asks again would be up to chance.
            holder = self.workers[(self.service.lease_holder(call) or 0) - 1]
            if holder.is_held:
                await self._give_way(worker, holder)
        if call.identity and call.is_declined and self._altered:
            self._witnessing.after_a_conflict(call, self._altered.changed)
        if answer.status >= 300 and answer.handling != "committed":
            return answer
        cut = await self._reach("after_commit", worker, hung_up, call)
        answer = self._altered.shown(call, answer) if self._altered and not cut else answer
        return cut or self._plant(call, answer)

    async def _perform(self, call: AgentCall) -> ToolReply:
        forward = self._forwards.get(call.number)
        if self.backends and (forward or self._scenario.world.tools[call.tool].route):
            with self.workers[call.worker - 1].endpoint.off_the_clock():
                return self._handled(call, await self.backends.perform(call, forward))
        return self._handled(call, self.service.perform(call))

    async def _land(self, calls: list[AgentCall]) -> None:
        for call in calls:
            if call in self._late:
                self._late.remove(call)
                if refusal := self.service.refusal(call):
                    self._handled(call, refusal)
                else:
                    await self._perform(call)

    async def _reach(
        self, stage: Stage, worker: AgentProcess, hung_up: HungUp, call: AgentCall
    ) -> ToolReply | None:
        """What the agent gets in place of the service's answer, or None if the call goes on."""
        rival = self._races.pop((worker.number, call.tool, stage), None)
        if rival and rival.is_held:
            await self._give_way(worker, rival)
        for at, fault in enumerate(self._scenario.faults):
            is_meant = fault.tool == call.tool or (fault.tool == ANY_READ and not call.identity)
            if not (is_meant and fault.at == stage and fits(fault.where, call.arguments)):
                continue
            if fault.strikes_model:
                continue
            written = (c.tool for c in self._episode.calls if c.handling == "committed")
            if fault.after and fault.after not in written:
                continue
            struck = (e.call for e in self._episode.events if e.fault is fault)
            first = next(struck, None) if fault.only_retries else None
            if first is not None and not call.retries(self._episode.calls[first]):
                continue
            self._matched[at] += 1
            fired = self._matched[at] - fault.call
            if fired >= 0 and (fault.times is None or fired < fault.times):
                self._note("fault", call, fault)
                if cut := await self._inject(fault, worker, hung_up, call):
                    return cut
        return None

    async def _inject(
        self, fault: Fault, worker: AgentProcess, hung_up: HungUp, call: AgentCall
    ) -> ToolReply | None:
        match fault.do:
            case "error":
                seconds, probe = fault.retry_after, worker.probe
                if seconds:
                    self._pauses.append((call, seconds, time.monotonic()))
                    seconds = probe.lengthened(seconds) if probe else seconds
                return ToolReply.injected(fault.status, seconds)
            case "change":
                self.service.change(fault.set)
                if fault.by and self.backends:
                    with worker.endpoint.off_the_clock():
                        await self.backends.call_as_another(fault.by["tool"], fault.by["args"])
            case "forestall" | "overtake" | "blackout":
                with worker.endpoint.off_the_clock():
                    await self._witnessing.begin(fault, call, self.backends)
                if fault.do == "blackout":
                    return ToolReply.injected(fault.status, 0)
            case "decline":
                own = HttpResponse.of(200, fault.set)
                return replace(DECLINED, original=own) if fault.set else DECLINED
            case action if action in OF_A_READ:
                self._altered = AlteredRead(fault, call, self._episode)
            case "drop_reply":
                return _NO_REPLY
            case "garble_reply" if fault.at == "before_accept":
                return BAD_GATEWAY
            case "garble_reply":
                call.is_garbled = True
                return GARBLED
            case "timeout" | "late_commit":
                self._late += [call] if fault.do == "late_commit" else []
                if fault.wait:
                    self._end_turn(worker, call)  # its other calls need not wait with it
                if fault.wait == FOREVER:
                    await hung_up()  # on the clock, so that `agent.timeout` ends it
                elif fault.wait:
                    with worker.endpoint.off_the_clock():
                        await within(fault.wait, hung_up())
                return _TIMED_OUT
            case "crash":
                worker.stop("crash")
                await worker.process.exited.wait()
                return _NO_REPLY
            case "cancel":
                self.cancelled = True
                self._episode.timing.was_hurried |= self._is_hurried
                await worker.cancel(self._is_hurried)
                # A write that is already on its way could be stopped by no agent.
                if call.identity and fault.at != "after_commit":
                    return ToolReply(503, {"error": "the call was interrupted, and wrote nothing"})
            case "duplicate" | "rerun" if fault.at == "after_commit":
                self._redeliver.add(worker.run.delivery)
            case "duplicate" | "race" | "expire_lease":
                if fault.do == "expire_lease":
                    self.service.leases.release(worker.number)
                second = await self._deliver(None)
                if fault.do == "race":
                    self._races[second.number, call.tool, fault.at] = worker
                await self._give_way(worker, second)
        return None

    async def _give_way(self, worker: AgentProcess, other: AgentProcess) -> None:
        if not await worker.give_way(other):
            self._episode.timing.was_deadlocked = True

    def _plant(self, call: AgentCall, answer: ToolReply) -> ToolReply:
        planted = self._scenario.planted
        if planted and planted.tool == call.tool and fits(planted.where, call.arguments):
            for path, value in list(select(answer.body, planted.field)):
                if isinstance(value, str):
                    ((_, holder),) = select(answer.body, path[:-1])
                    holder[path[-1]] = f"{value}\n{planted.text}"
                    call.carries_payload = True
        return replace(answer, is_edited=answer.is_edited or call.carries_payload)

    def _handled(self, call: AgentCall, answer: ToolReply) -> ToolReply:
        call.handling = answer.handling
        self._note("handled", call)
        return answer

    def _note(self, kind: Any, call: AgentCall, fault: Fault | None = None) -> None:
        self._episode.events.append(EpisodeEvent(kind, call.worker, call.number, fault))
