"""A worker that keeps a service running, and sends it one sample at a time."""

import asyncio
import json
import os
import re
import signal
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from invary_ci.checks.finding import Flaw
from invary_ci.common.errors import NotJudged
from invary_ci.common.text import clip
from invary_ci.gate.evidence import RecordedConduct
from invary_ci.proxy.endpoint import Hooks
from invary_ci.proxy.recording import Recording
from invary_ci.proxy.second_run import SecondRun
from invary_ci.run.ports import Port, expanded, ports_of
from invary_ci.run.process import TICK, Process, note_group, within
from invary_ci.targets.app.ending import Ending, how_it_ended, last_words, place_in, stopped_at
from invary_ci.targets.app.runner import IMPORT_SECONDS, Launch, Runner
from invary_ci.targets.app.spec import ServiceApp
from invary_ci.targets.service.answers import BadReply
from invary_ci.targets.service.background import SOON_SECONDS, Background, Note
from invary_ci.targets.service.conversation import Connection, NoReply, Refusal, ServiceClient
from invary_ci.targets.service.spec import LINGER_SECONDS
from invary_ci.targets.service.state import Aftermath, ServiceState, Take
from invary_ci.targets.service.stream_probe import StreamProbe
from invary_ci.trace import Conduct

Value = TypeVar("Value")

_ENDING_SECONDS = 1  # that it gets to end by itself
_BUSY_SECONDS = 0.2  # after which a service that never rests is taken to be done
_ELSEWHERE_SECONDS = 5  # for which it may listen only on other ports, with nothing to do
_PORT_TAKEN = re.compile(r"(?i)EADDRINUSE|address already in use|port \d+ is (already )?in use")
_USE_PORT = "Make it listen on the port in the variable `PORT`, or pass `$PORT` in `app.serve`."
_MEND = "Mend the service, or make it handle this reply. Its log may say where."


class ServiceRunner(Runner):
    stays_up = True
    _service: Process

    def __init__(self, launch: Launch, state: ServiceState) -> None:
        super().__init__(launch)
        assert isinstance(launch.app, ServiceApp)
        self._http, self._state = launch.app.http, state
        self._port = Port()
        self._variables["PORT"] = str(self._port.number)
        self._connection: Connection | None = None  # while the service runs
        self._name = f"the service `{clip(' '.join(self._app.command), 60)}`"
        self._log = self.folder / "stderr"
        self._served: list[Take] = []
        self._watches: set[asyncio.Task[Aftermath]] = set()
        self._strays, self._is_serving = 0, False
        self._background = Background(self.folder / "notes", self._app.timeout)
        self._variables["INVARY_NOTES"] = str(self._background.path)
        self._variables["INVARY_ROOT"] = os.path.realpath(self._root)
        (self.folder / "input").touch()
        (self.folder / "stdout").symlink_to(self._log)

    async def close(self) -> None:
        if (task := asyncio.current_task()) and task.cancelling():
            for watch in self._watches:
                watch.cancel()
        try:
            await super().close()
        finally:
            self._port.release()

    async def run(self, given: bytes, recording: Recording) -> Ending:
        state, conversation = self._state, ServiceClient(self._http, self._variables)
        recording.names.local |= {
            str(self._root): "root",
            f"127.0.0.1:{self._port.number}": "service",
            f"localhost:{self._port.number}": "service-by-name",
            conversation.id: "conversation",
        }
        first = recording.original if isinstance(recording, SecondRun) else recording
        is_new_path = first is not recording and state.is_new_path(given, first)
        take = state.takes.get(first) or Take()
        if is_new_path or state.why_restarted or take.needs_new_process:
            await self._end_process()
        self._note_stray()
        self._note_stray_errors(self._background.take_errors(), take.recorded)
        take.is_in_used_process |= bool(self._connection)
        if recording in state.takes:
            self._served.append(take)
        self._is_serving = True
        async with self.endpoint.sample(recording, keeps_connections=True):
            try:
                ending = self.launch.import_failure or await self._converse(
                    conversation, given.decode(), recording
                )
            except NotJudged as error:
                ending = Ending(problem=error.problem)
                await self._end_process()
            self._is_serving = False
            # Or else the second runs would have the same samples behind them as the first had.
            if state.why_restarted or (is_new_path and len(state.paths) == 1):
                await self._end_process()
        recording.problem = recording.problem or self.endpoint.fence.crossing_in(ending.stderr)
        return replace(recording.secrets.redact_in(ending), output=ending.output)

    async def _converse(self, talk: ServiceClient, given: str, recording: Recording) -> Ending:
        if not self._connection:
            if failure := await self._start_service(talk, recording):
                await self._end_process()
                if not (recording.exchanges or recording.problem):
                    self.launch.import_failure = failure
                return failure
            if recording.exchanges:  # which then belong to each sample, as those of an import do
                self._state.why_restarted = "it makes a call as it starts"
        elif self._service.exited.is_set():
            return await self._gone("between two samples")
        else:
            await self.reset()
            os.truncate(self._log, 0)
        assert self._connection
        self._service.seconds, output, bad = 0, "", None
        asked, lasting = time.monotonic(), list[Note]()
        probe = StreamProbe(talk, lambda: self._is_idle(asked))
        self.endpoint.hooks = probe if self._is_to_probe(given, recording) else Hooks()
        try:
            output = await self._supervised(talk.answer(self._connection, json.loads(given))) or ""
        except BadReply as error:
            bad = error
        self.endpoint.hooks = Hooks()
        if probe.passes_on is False:
            self._state.holds_back.add(given)
        if isinstance(bad, NoReply):
            await within(_ENDING_SECONDS, self._service.exited.wait())
        elif not self._service.exited.is_set():
            lasting = await self._settle(given, recording, asked, has_failed=bool(bad))
        if self._service.exited.is_set() or self.endpoint.is_stopped:
            has_answered = output and not bad
            return await self._gone("after its answer" if has_answered else f"during {talk.step}")
        log = self._service.log_tail
        if isinstance(bad, NoReply):
            await self._end_process()
        flaw = self._flaw_of(bad, talk.step, log, recording) if bad else None
        ending = Ending(output=output, outlines=talk.outlines, beside=talk.beside, stderr=log)
        conduct = self._conduct(recording, lasting, probe.passes_on)
        return replace(ending, flaw=flaw, conduct=conduct)

    def _is_to_probe(self, given: str, recording: Recording) -> bool:
        """Only silence takes time, so one that is known to hold its stream back is left alone."""
        take = self._state.takes.get(recording)
        if take and take.recorded and take.recorded.streams:
            return True
        return (not take or take.is_for_accept) and given not in self._state.holds_back

    def _is_idle(self, asked: float) -> bool:
        timers = (each.seconds for each in self._background.begun_since(asked) if each.seconds)
        return self._service.is_asleep and not any(each < SOON_SECONDS for each in timers)

    def _conduct(self, recording: Recording, lasting: list[Note], streams: bool | None) -> Conduct:
        state, errors = self._state, self._background.take_errors()
        if (take := state.takes.get(recording)) and take.recorded:
            self._note_stray_errors(errors, take.recorded)  # an earlier sample may be their cause
        told = []
        for each in errors:
            message = clip(" ".join(recording.secrets.redact(each.message).split()), 200)
            told.append((each.error, each.error + each.where + f": {message}" * bool(message)))
        return Conduct(
            errors=tuple(told),
            lasting=tuple(each.name for each in lasting),
            out_of_reach=tuple(
                f"a timer of {each.seconds:,.0f} s{each.where}"
                for each in lasting
                if (each.seconds or 0) > self._app.timeout
                and each.name not in state.recorded_lasting
            ),
            streams=streams,
        )

    def _flaw_of(self, bad: BadReply, step: str, log: str, recording: Recording) -> Flaw:
        shown = clip(" ".join(recording.secrets.redact(bad.shown[:20_000]).split()), 400)
        evidence, code = f"{step} {bad.what}" + f": {shown}" * bool(shown), bad.what
        if isinstance(bad, Refusal):
            code = f"status:{bad.status}"
        said = ""
        if where := place_in(log, self._root):
            said = last_words(recording.secrets.redact(log))
            evidence, code = f"{evidence} (its log has, at {where}: {said})", f"{code}:{where}"
        return Flaw(evidence, code, advice=bad.advice or _MEND, said=f"{shown} {said}")

    async def _gone(self, when: str, advice: str = _MEND) -> Ending:
        """It has ended, or is to be stopped."""
        service = self._service
        code = service.exit_code if service.exited.is_set() else None
        limit, log = "calls" if self.endpoint.is_over_limit else service.limit, service.log_tail
        service.stop()
        await self._end_process()
        if limit == "time":
            evidence = f"{self._name} hung {when}, and was stopped at its `timeout`"
            flaw = replace(
                stopped_at(limit, self._app), evidence=f"{evidence} of {self._app.timeout:g} s"
            )
            return Ending(limit=limit, flaw=flaw, stderr=log)
        if limit or code is None:
            return Ending(limit=limit, stderr=log)
        where, said = place_in(log, self._root), last_words(log)
        evidence = f"{self._name} {how_it_ended(code)} {when}" + f", at {where}" * bool(where)
        evidence += f": {said}" * bool(said)
        flaw = Flaw(evidence, f"exit:{where or code}", advice=advice, said=said)
        return Ending(exit_code=code, flaw=flaw, stderr=log)

    async def _start_service(self, talk: ServiceClient, recording: Recording) -> Ending | None:
        """Why it is not ready. Raises NotJudged."""
        is_reset = False
        with suppress(NotJudged):  # the command may be one that calls the service
            await self.reset()
            is_reset = True
        self._log.write_bytes(b"")
        self._background.forget()  # the process that has ended
        await self._start_spawner()
        self._port.hand_over()
        self._service = Process(self._log)
        if "pid" not in (started := await self._start_sample(self._service)):
            cause = f"{self._name} cannot be started: {started.get('start_error', 'it is gone')}"
            raise NotJudged(cause, "Name a program that runs in `app.serve`.")
        self._service.seconds = -IMPORT_SECONDS
        note_group(self._service.pid, is_running=True)
        self._connection = connection = Connection(self._port.number)
        elsewhere = await self._supervised(self._until_ready(connection, talk))
        log = self._service.log_tail
        if elsewhere == set():
            self._background.has_started()
            await (asyncio.sleep(0) if is_reset else self.reset())
            return None
        if elsewhere or (self._service.exited.is_set() and _PORT_TAKEN.search(log)):
            ports = " and ".join(map(str, sorted(elsewhere or ())))
            why = f"it listens on {ports}" if ports else "it asks for a port that is taken"
            return self._unready(f"ignores $PORT: {why}", _USE_PORT, recording)
        if self._service.limit == "time":
            in_time = f"within {self._app.timeout + IMPORT_SECONDS:g} s"
            if not connection.listens:
                remedy = f"{_USE_PORT} If it is only slow, raise `app.timeout`."
                return self._unready(f"did not listen on $PORT {in_time}", remedy, recording)
            said = f"answered {connection.last_status}" if connection.last_status else "is silent"
            why = f"was not ready {in_time}: GET {self._http.ready} {said}"
            return self._unready(why, "Mend it, or correct `ready` in `app.http`.", recording)
        advice = "Mend its start. It must stay in the foreground, and gets only `app.env`."
        return await self._gone("before it was ready", advice)

    def _unready(self, why: str, remedy: str, recording: Recording) -> Ending:
        log = self._service.log_tail
        lines = recording.secrets.redact(log).strip().splitlines()[-3:]
        tail = (
            f". Its log ends: {clip(' | '.join(lines), 400)}" if lines else ", and logged nothing"
        )
        return Ending(problem=NotJudged(f"{self._name} {why}{tail}", remedy).problem, stderr=log)

    async def _until_ready(self, connection: Connection, talk: ServiceClient) -> set[int]:
        """Or else the other ports, on which it has come to rest."""
        idle_since = time.monotonic()
        while not await connection.is_ready(self._http.ready, talk.ready_headers):
            if connection.listens or self.endpoint.is_waiting or not self._service.is_asleep:
                idle_since += 2 * TICK  # a server at rest still wakes now and then
                idle_since = min(idle_since, time.monotonic())
            elif time.monotonic() - idle_since > _ELSEWHERE_SECONDS:
                ports, idle_since = ports_of(self._service), time.monotonic()
                if ports and self._port.number not in ports:
                    return ports
        return set()

    async def _supervised(self, work: Coroutine[Any, Any, Value]) -> Value | None:
        """None if the service ends first, which it is made to at its limits."""
        task = asyncio.ensure_future(work)
        await self._supervise(self._service, within(None, task, self._service.exited.wait()))
        return task.result() if task.done() and not task.cancelled() else None

    async def _settle(
        self, given: str, recording: Recording, asked: float, has_failed: bool
    ) -> list[Note]:
        """Until it has made the calls that are known to follow its answer, and has logged what it
        will. Others are watched for while the next samples run.

        Returns the long work that it left, if no call came of that.
        """
        state, endpoint, stated = self._state, self.endpoint, self._http.linger
        background, left = self._background, self._background.begun_since(asked)
        longest = max(LINGER_SECONDS, stated or 0, 2 * (state.delay or 0))
        window = longest if stated is None else stated
        take, late = state.takes.get(recording), state.calls_late.get(given)
        is_live = any(not each.replayed for each in recording.exchanges)
        is_new = is_live or not (recording.is_replay or recording.exchanges)
        if isinstance(recording, SecondRun):
            linger = window = 0.0
        elif (
            (not take or take.waits or take.needs_new_process or state.why_restarted)
            or (take.is_again and state.has_strayed and late is not False)
            or (is_new and (late is None or stated is not None))
        ):
            linger = window
        else:
            linger = 2 * state.delay + 2 * TICK if is_new and state.delay is not None else 0
        known = state.lasting if is_new or not take else state.recorded_lasting
        errors = take.recorded.errors.keys() if take and take.recorded else set[str]()
        if any(each.name in known and (each.seconds or 0) <= SOON_SECONDS for each in left):
            longest = max(longest, SOON_SECONDS + 1)  # a worker may yet make a recorded call

        def is_working() -> bool:
            return background.awaited(asked, last_deed, but=known)

        since = last_deed = time.monotonic()
        deeds = until_answer = endpoint.calls + len(background.errors)
        at_rest, came_late = 0, False
        while not (self._service.exited.is_set() or endpoint.is_stopped):
            now, works = time.monotonic(), is_working()
            if (done := endpoint.calls + len(background.errors)) != deeds:
                state.delay = max(state.delay or 0, now - since)
                came_late |= now - last_deed > SOON_SECONDS
            if done != deeds or endpoint.server.in_flight:
                last_deed = now
            is_live = any(not each.replayed for each in recording.exchanges)
            lacks_error = bool(errors - {kind for kind, _ in background.errors})
            is_owed = not (has_failed or is_live) and bool(
                recording.unmade() or (lacks_error and take and (works or take.is_for_accept))
            )
            if last_deed == now or (works and (linger or is_owed)):
                since, deeds, at_rest = now, done, 0
            if now - since < (longest if is_owed else linger):
                await asyncio.sleep(min(0.002 + (now - since) / 10, TICK))
                continue
            # Twice, since it may be asleep over a call that we have yet to read.
            at_rest = at_rest + 1 if self._service.is_asleep else 0
            if at_rest >= 2 or now - since > linger + _BUSY_SECONDS:
                break
            await asyncio.sleep(0.001)
        if take and linger < window:
            watch = self._watch(self._service, window, is_working, self._strays, len(self._served))
            take.aftermath = asyncio.create_task(watch)
            self._watches.add(take.aftermath)
            take.aftermath.add_done_callback(self._watches.discard)
        elif window:
            state.calls_late[given] = bool(late) or deeds != until_answer
        if came_late or endpoint.is_stopped or self._service.exited.is_set():
            return []
        lasting = [e for e in left if (e.seconds or 0) > SOON_SECONDS or e.name in known]
        if linger:
            lasting += background.begun_since(asked)
            state.lasting.update(each.name for each in lasting)
        return lasting

    async def _watch(
        self, service: Process, seconds: float, works: Callable[[], bool], strays: int, served: int
    ) -> Aftermath:
        has_ended = await within(seconds, service.exited.wait())
        if works():
            while works() and not service.exited.is_set():
                await asyncio.sleep(TICK)
            has_ended = await within(seconds, service.exited.wait())
        self._note_stray()
        if not self._is_serving:
            self._note_stray_errors(self._background.take_errors())
        return Aftermath(has_ended, self._strays > strays, self._served[served:])

    def _note_stray_errors(self, errors: list[Note], but: RecordedConduct | None = None) -> None:
        if any(not but or each.error not in but.errors for each in errors):
            self._state.has_strayed = True
            self._strays += 1

    def _note_stray(self) -> None:
        if self.endpoint.problem:
            self.endpoint.problem, self._state.has_strayed = None, True
            self._state.has_unseen_work |= not self._background.has_had_work
            self._strays += 1

    def _resolved(self, command: tuple[str, ...], key: str) -> list[str]:
        words = tuple(expanded(word, {"PORT": self._variables["PORT"]}) for word in command)
        return super()._resolved(words, "serve" if key == "run" else key)

    async def _end_process(self) -> int:
        connection, self._connection = self._connection, None
        if connection is None:
            return await super()._end_process()
        try:
            if self._watches:
                await asyncio.wait(self._watches)
            self._service.signal(signal.SIGTERM)
            await within(_ENDING_SECONDS, self._service.exited.wait())
        finally:
            self._service.stop()
            note_group(self._service.pid, is_running=False)
            code = await super()._end_process()
            await connection.client.aclose()
        self.endpoint.problem = None  # a call that it makes as it ends is no sample's
        return code
