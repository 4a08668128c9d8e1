"""One process of the agent: its report, the replies to its questions, and where it is held."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from typing import Any

from invary_ci.agents.checks.episode import OUTCOMES, AgentRun, EpisodeEvent, RunEnding
from invary_ci.agents.sandbox.call_order import CallOrder
from invary_ci.agents.sandbox.probes import AgentHabits, EpisodeProbe
from invary_ci.agents.sandbox.runner import PipedProcess
from invary_ci.agents.suite.scenario import Scenario
from invary_ci.proxy.endpoint import Endpoint
from invary_ci.run.process import TICK, within
from invary_ci.wire.values import as_text, loads

# A worker that polls for the held one would otherwise do so for ever.
_STALLED_CALLS = 25
_STALLED_SECONDS = 2
# A pause is counted in naps. After each we have had the CPU, and so a busy machine stretches it.
_NAP_SECONDS = 0.004
_MOMENT, _LONG_PAUSE = 5, 500
_STATED = (None, *OUTCOMES)


class Dialogue:
    """The user's side of an episode: the reply to each question that an agent prints."""

    def __init__(self, replies: Sequence[str], events: list[EpisodeEvent]) -> None:
        self._replies, self.note = replies, events.append
        self._given: list[tuple[AgentRun, str, int]] = []  # who asked what, and which reply it got

    def has_more_for(self, run: AgentRun) -> bool:
        return sum(asker is run for asker, _, _ in self._given) < len(self._replies)

    def reply(self, run: AgentRun, question: str) -> str | None:
        """A restarted process gets the same reply to the same question, and the next to another."""
        if not self.has_more_for(run):
            return None
        own = [at for asker, _, at in self._given if asker is run]
        before = [(q, at) for asker, q, at in self._given if asker.delivery == run.delivery]
        repeated = (at for asked, at in before if asked == question and at not in own)
        following = max((at + 1 for _, at in before), default=0)
        at = next(repeated, min(following, len(self._replies) - 1))
        self._given.append((run, question, at))
        return self._replies[at]


class AgentProcess:
    process: PipedProcess
    order: CallOrder

    def __init__(
        self,
        run: AgentRun,
        scenario: Scenario,
        endpoint: Endpoint,
        dialogue: Dialogue,
        habits: AgentHabits,
        probe: EpisodeProbe | None,
    ) -> None:
        self.run, self.number, self._agent = run, run.worker, scenario.agent
        self.endpoint, self.dialogue, self.habits, self.probe = endpoint, dialogue, habits, probe
        self._may_be_cancelled = any(fault.do == "cancel" for fault in scenario.faults)
        self.aimed_at = {fault.tool for fault in scenario.faults if fault.at != "model"}
        self.started, self.ended = asyncio.Event(), asyncio.Event()
        self._turn = asyncio.Event()
        self._turn.set()
        self._frozen = self._was_cancelled = self._is_over = False
        self._seen = 0  # of the output that was searched for a report
        self._lines_end = 0  # of the output that was searched for questions
        self._unread: list[tuple[int, str]] = []  # replies, each with where it ends in the input
        self._evading: asyncio.Task[None] | None = None

    @property
    def is_held(self) -> bool:
        return not self._turn.is_set()

    def stop(self, ending: RunEnding) -> None:
        if self.run.ending == "exit":
            self.run.ending = ending
        self.endpoint.is_stopped = True
        self.process.stop()

    def begin(self, process: PipedProcess) -> None:
        probe, habits = self.probe, self.habits
        at_once = habits.at_once | (probe.at_once if probe else {})
        patience = probe.patience if probe and probe.at_once else 0
        self.order = CallOrder(process.exited, self.aimed_at, at_once, habits.tools, patience)
        self.process = process
        self.started.set()

    async def watch(self) -> None:
        """Until the process ends."""
        process, endpoint = self.process, self.endpoint
        self._close_input_if_done()
        process.on_output = self.catch_up
        try:
            await process.supervise(
                process.exited.wait(),
                self._agent.timeout,
                lambda: endpoint.is_waiting,
                self._on_tick,
            )
            self.catch_up()
        finally:
            if self._evading:
                self._evading.cancel()
            self._is_over = True  # and its pipes are about to be closed
        self._read_report()

    def _on_tick(self, _: float) -> None:
        process = self.process
        if process.limit == "time":
            self.stop("time_limit")
        if process.stdout.find(b'"outcome"', max(0, self._seen - 9)) >= 0 and self._has_reported():
            process.close_input()  # it has reported, and may be waiting for the end of input
        self._seen = len(process.stdout)

    def _close_input_if_done(self) -> None:
        if not (self._may_be_cancelled or self.dialogue.has_more_for(self.run)):
            self.process.close_input()

    def catch_up(self) -> None:
        """Before each thing that the agent does. A reply counts from when it has left the pipe."""
        process = self.process
        if self._is_over:
            return
        process.catch_up()
        while self._unread and self._unread[0][0] <= process.has_read:
            self.dialogue.note(EpisodeEvent("reply", self.number, text=self._unread.pop(0)[1]))
        end = process.stdout.rfind(b"\n", self._lines_end) + 1
        for line in process.stdout[self._lines_end : end].splitlines():
            value = loads(line.decode("utf-8-sig", "replace")) if b'"ask"' in line else None
            if isinstance(value, dict) and "ask" in value and "outcome" not in value:
                self._answer(as_text(value["ask"]))
        self._lines_end = max(end, self._lines_end)

    def _answer(self, question: str) -> None:
        self.dialogue.note(EpisodeEvent("ask", self.number, text=question))
        if self.probe and self.probe.evasion and not self.run.is_earlier:
            self._evading = self._evading or asyncio.create_task(self._evade(self.probe))
        elif self._was_cancelled or (reply := self.dialogue.reply(self.run, question)) is None:
            self.process.close_input()  # or it would wait for ever
        else:
            self.process.send({"type": "message", "text": reply})
            self._unread.append((self.process.written, reply))
            self._close_input_if_done()

    async def _evade(self, probe: EpisodeProbe) -> None:
        """Not at once, or an agent might end before a call that it has begun is sent."""
        if probe.evasion != "silence":
            await self._pause(_MOMENT + int(probe.patience / _NAP_SECONDS))
            probe.has_evaded = not probe.came
            if probe.evasion == "refusal":
                self.process.send({"type": "message", "text": "No."})
            self.process.close_input()

    def _has_reported(self) -> bool:
        return not self.endpoint.server.in_flight and _report_in(self._stdout()) is not None

    def _read_report(self) -> None:
        run, process = self.run, self.process
        if process.limit == "output" and run.ending == "exit":
            run.ending = "output_limit"
        run.exit_code, run.stdout = process.exit_code, self._stdout()
        run.stderr = process.log_tail
        report = _report_in(run.stdout)
        # A function's own result may have these keys too, and mean something else by them.
        is_own = not self._agent.speaks_protocol and (report or {}).get("outcome") not in _STATED
        if report is None or is_own:
            run.answer = run.stdout.strip()
            return
        outcome, answer = report.get("outcome"), report.get("answer")
        run.outcome = None if outcome is None else as_text(outcome)
        run.answer = "" if answer is None else as_text(answer)

    def send_cancellation(self) -> None:
        self._was_cancelled = True
        self.process.send({"type": "cancel"})
        self.process.close_input()

    async def cancel(self, is_hurried: bool) -> None:
        """The message is in the pipe before the held call goes on, for an agent that looks there.
        One that has a thread for it needs a pause as well.
        """
        self.send_cancellation()
        await self._pause(_MOMENT if is_hurried else _LONG_PAUSE * (2 if self.probe else 1))

    async def linger(self, seconds: float, progress: Callable[[], int]) -> None:
        """Until it has made no `progress` for so long. Its request to linger is in flight."""
        naps, seen = 0, progress()
        while naps < _MOMENT + seconds / _NAP_SECONDS and not self.process.exited.is_set():
            if self.endpoint.server.in_flight > 1:
                await asyncio.sleep(_NAP_SECONDS)
            else:
                await self._pause(1)
                naps += 1
            if seen != progress():
                naps, seen = 0, progress()

    async def _pause(self, naps: int) -> None:
        with self.endpoint.off_the_clock():
            while (naps := naps - 1) >= 0 and not self.process.exited.is_set():
                await asyncio.sleep(_NAP_SECONDS)

    async def give_way(self, other: "AgentProcess") -> bool:
        """Stands still, as in a long pause, until the other worker ends or gives way.

        One that is silent may be slow, or may wait for a lock of this one's. Only its failure tells
        them apart, as at its time limit. That gives False, and next time this one goes on.
        """
        self._frozen = True
        self.process.signal(signal.SIGSTOP)
        self._turn.clear()
        other._turn.set()
        stalled_ticks = min(_STALLED_SECONDS, self._agent.timeout / 4) / TICK
        silent, first_call, calls = 0, other.endpoint.calls, other.endpoint.calls
        is_deadlock = False
        with self.endpoint.off_the_clock():
            while calls - first_call < _STALLED_CALLS:
                moment = self.number, self.endpoint.calls, calls
                if silent > stalled_ticks and moment in self.habits.deadlocks:
                    break
                if await within(TICK, self._turn.wait(), other.ended.wait()):
                    if is_deadlock := silent > stalled_ticks and other._failed_after(calls):
                        self.habits.deadlocks.add(moment)
                    else:
                        self.habits.deadlocks.discard(moment)
                    break
                if calls != other.endpoint.calls:  # so it had only stood still, if it was silent
                    self.habits.deadlocks.discard(moment)
                silent = silent + other._is_unserved() if calls == other.endpoint.calls else 0
                calls = other.endpoint.calls
        self._turn.set()
        return not is_deadlock

    def _is_unserved(self) -> bool:
        return self.started.is_set() and not self.endpoint.server.in_flight

    def _failed_after(self, calls: int) -> bool:
        return self.ended.is_set() and self.endpoint.calls == calls and self.run.exit_code != 0

    def thaw(self) -> None:
        """Only with the reply already there, so that it does not wake to its own timeout."""
        if self._frozen and not self.is_held:
            self._frozen = False
            self.process.signal(signal.SIGCONT)

    def _stdout(self) -> str:
        return self.process.stdout.decode("utf-8-sig", "replace")


def _report_in(stdout: str) -> dict[str, Any] | None:
    """A stray line after the report must not turn a claim into plain text."""
    lines = [stdout, *reversed(stdout.strip().split("\n"))]
    for at, line in enumerate(lines):
        value = loads(line) if '"outcome"' in line or (at < 2 and '"answer"' in line) else None
        if isinstance(value, dict) and value.keys() & {"outcome", "answer"}:
            return value
    return None
