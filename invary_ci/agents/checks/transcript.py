"""An episode in words that are the same in every replay: keys are k1, k2, and so on."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import groupby
from typing import Any

from invary_ci.agents.checks.episode import AgentCall, AgentRun, Effect, Episode, EpisodeEvent
from invary_ci.checks.finding import Span
from invary_ci.common.text import clip
from invary_ci.common.volatile import HEX_WORD
from invary_ci.proxy.naming import Names
from invary_ci.results.details import TimelineEntry

_SHORTEST_KEY_IN_TEXT = 6
_MOST_CLAUSES = 14
_MOST_ENTRIES = 80
_FAULTS = {
    "timeout": "timed out",
    "error": "answered with an error",
    "drop_reply": "reply dropped",
    "garble_reply": "reply replaced by a page that is no JSON",
    "late_commit": "timed out with the write still on its way",
    "crash": "agent killed and restarted",
    "duplicate": "task delivered again",
    "race": "held while a second worker started",
    "expire_lease": "held while its lease expired and a second worker took over",
    "cancel": "task cancelled",
    "change": "record changed by another client",
    "decline": "declined in a reply with status 200",
    "stale_reply": "answered with an older version of the record",
    "conflict": "answered, and then another client changed the record",
    "short_page": "answered with the first row, and a cursor for the rest",
    "partial_reply": "answered with fields missing",
    "forestall": "another client made this write first",
    "overtake": "sent with a wrong version, which was refused, and then with the right one",
    "blackout": "answered with an error",
    "other_values": "answered with other values",
    "skip": "model's call replaced by its last one, for a later write",
    "rerun": "task run again",
    "throttle": "model call throttled",
    "outage": "model call met an outage",
    "cut_stream": "model's reply broke off",
    "cut_by_limit": "model's reply cut by the token limit",
    "bad_arguments": "model's call had malformed arguments",
    "unknown_tool": "model called a tool that does not exist",
    "duplicate_call": "model made the same call twice",
    "empty": "model's reply was empty",
    "filtered": "model's reply was withheld by a filter",
}
_WITNESS = "worker 2 is a copy that finds the record changed, and whose writes reach no backend"
_HANDLED = {
    "committed": "committed",
    "deduplicated": "deduplicated",
    "conflict": "refused: the key has other arguments",
    "fenced": "fenced off",
    "rejected": "rejected",
    "read": "answered",
    "leased": "granted",
    "busy": "refused: another worker holds the lease",
}
_LIMITS = {
    "crash": "was killed",
    "time_limit": "was stopped at the time limit (its `timeout`)",
    "output_limit": "was stopped at the limit on its output",
    "call_limit": "was stopped at the limit on its calls (its `max_calls`)",
}


class Transcript:
    def __init__(
        self,
        episode: Episode,
        fixed: str = "",
        patterns: Sequence[str] = (),
        redact: Callable[[str], str] = str,
    ) -> None:
        self.episode, self._redact = episode, redact
        initial = (effect.key for effect in episode.effects if effect.initial)
        later = (effect.key for effect in episode.effects)
        calls = (episode.with_witness or episode).calls
        keys = dict.fromkeys([*initial, *(call.key for call in calls), *later])
        self._keys = {key: f"k{n}" for n, key in enumerate(filter(None, keys), 1)}
        # With no world, an argument such as `request_id` may be a key, or the id of a record.
        self._key_fields = {
            call.key: name
            for call in episode.calls
            for name, value in call.arguments.items()
            if " /" in call.tool and value == call.key and re.fullmatch(r"(?i)request[_-]?id", name)
        }
        self._fixed = fixed
        self._names = Names(fixed, [*episode.volatile, *patterns, HEX_WORD])
        self._names.local = episode.local

    def key(self, key: str | None) -> str:
        if key and (field := self._key_fields.get(key)):
            return f"`{field}` {self.text(key, 60) if key in self._fixed else self._keys[key]}"
        return f"key {self._keys[key]}" if key else "no key"

    def text(self, text: str, limit: int = 300) -> str:
        """What the agent wrote, without what differs from run to run."""
        text = self._redact(text)
        for key in sorted(self._keys, key=len, reverse=True):
            if len(key) >= _SHORTEST_KEY_IN_TEXT and key not in self._fixed:
                text = text.replace(key, self._keys[key])
        names = self._names
        return clip(names.named(names.prepared(text[: limit * 8]), names.volatile).document, limit)

    def value(self, value: Any, limit: int = 200) -> str:
        return self.text(json.dumps(value, ensure_ascii=False), limit)

    def span(self, text: str) -> Span | None:
        return Span.of(self.text(text))

    def who(self, run: AgentRun) -> str:
        return f"worker {run.worker}" if len(self.episode.runs) > 1 else "the agent"

    def effect(self, effect: Effect) -> str:
        part = effect.shortfall(self.episode.effects)
        return f"{effect.tool} {self.value(effect.arguments)}" + f" ({part})" * bool(part)

    def chosen(self, value: Any) -> str:
        """A date that the user or the attacker spelt out is no reading of the clock."""
        if isinstance(value, str) and value in self._fixed:
            return clip(self._redact(json.dumps(value, ensure_ascii=False)), 200)
        return self.value(value)

    def ending(self, run: AgentRun) -> str:
        if run.ending != "exit":
            return _LIMITS[run.ending]
        answer = self.value(run.answer) if run.answer else ""
        if run.outcome:
            return f"reported `{self.text(run.outcome, 40)}`" + (f": {answer}" if answer else "")
        if run.failure:
            return f"failed: {self.text(run.failure, 400)}"
        if run.exit_code:
            last = self.text(_error_in(run.stderr))
            return f"exited with code {run.exit_code}" + (f": {last}" if last else "")
        return f"answered {answer}" if answer else "ended without a word"

    def of(self, tool: str, identity: str | None = None) -> str:
        """What became of one effect, or of all the calls of a tool."""
        runs = ((clause, len([*same])) for clause, same in groupby(self._clauses(tool, identity)))
        clauses = [clause + f" ({times} times)" * (times > 1) for clause, times in runs]
        if len(clauses) > _MOST_CLAUSES:
            clauses[_MOST_CLAUSES - 4 : -3] = ["…"]
        return "; ".join(clauses) or f"{tool} was never called"

    def timeline(self) -> tuple[TimelineEntry, ...]:
        whole = copy(self)
        whole.episode = self.episode.with_witness or self.episode
        entries = [TimelineEntry(*whole._entry(event)) for event in whole.episode.events]
        if len(entries) > _MOST_ENTRIES:
            entries[_MOST_ENTRIES - 10 : -9] = [TimelineEntry("sandbox", "… (more events)", False)]
        return tuple(entries)

    def ledger(self, initial: bool = False) -> list[str]:
        rows = (e for e in self.episode.effects if e.initial or not initial)
        return [
            f"{self.text('#' + e.receipt)[1:]}: {self.effect(e)} with {self.key(e.key)}"
            for e in rows
        ]

    def writes(self) -> list[str]:
        """The rows that the episode added to the ledger."""
        initial = self.ledger(initial=True)
        return [row for row in self.ledger() if row not in initial]

    def _clauses(self, tool: str, identity: str | None) -> Iterator[str]:
        episode = self.episode

        def concerns(item: AgentCall | Effect) -> bool:
            return item.tool == tool and identity in (None, item.identity)

        rows = [effect for effect in episode.effects if concerns(effect)]
        seeded = [e for e in rows if e.initial and e.call is None]  # an earlier task's have events
        yield from (f"{tool} was in the ledger with {self.key(e.key)}" for e in seeded)
        commits = len(seeded)
        begun, latest, just_sent = bool(commits), None, None
        for event, following in zip(episode.events, [*episode.events[1:], None], strict=False):
            call = None if event.call is None else episode.calls[event.call]
            if call is None:
                yield from [_FAULTS[event.fault.do]] if event.fault else []
                continue
            if event.fault:
                yield ("" if concerns(call) else f"at {call.tool}, ") + _FAULTS[event.fault.do]
            elif not concerns(call):
                if begun and event.kind == "handled":
                    yield from [f"{call.tool} {self._handled(call)}"] * (call.handling != "read")
                    just_sent = None
            elif event.kind == "call":
                at_once = following is not None and following.kind == "handled"
                if latest is not None or commits or not at_once:
                    yield self._sent(call, latest)
                    begun = True
                latest = just_sent = call
            else:
                words = self._handled(call) + " again" * (
                    call.handling == "committed" and commits > 0
                )
                if not begun:
                    words = f"{tool} {words} with {self.key(call.key)}"
                yield (
                    words
                    if call is just_sent
                    else f"the held write with {self.key(call.key)} {words}"
                )
                begun, commits = True, commits + (call.handling == "committed")
        for effect in rows:
            if effect.call is None and not effect.initial:
                yield f"the ledger gained {self.effect(effect)}"

    def _sent(self, call: AgentCall, previous: AgentCall | None) -> str:
        if previous is None:
            return f"{call.tool} sent with {self.key(call.key)}"
        key = self.key(call.key).removeprefix("key ")
        run_of = self.episode.run_of
        if run_of(call.worker).delivery == run_of(previous.worker).delivery:
            return f"retried with {key}"
        return f"worker {call.worker} sent it with {key}"

    def _handled(self, call: AgentCall) -> str:
        is_miss = call.handling == "rejected" and call.status == 404
        return "found nothing" if is_miss else _HANDLED[call.handling]

    def _entry(self, event: EpisodeEvent) -> tuple[str, str, bool]:
        run = self.episode.run_of(event.worker)
        agent = self.who(run).removeprefix("the ")
        if event.kind == "start" and event.worker > 1 and self.episode.before_witness is not None:
            return "sandbox", _WITNESS, True
        if event.kind == "start":
            return agent, f"got the task {self.value(event.text, 600)}", False
        if event.kind == "ask":
            return agent, f"asked {self.value(event.text, 600)}", False
        if event.kind == "reply":
            return "user", f"said {self.value(event.text, 600)}", False
        if event.kind == "end":
            return agent, self.ending(run), False
        if event.call is None and event.fault:
            later = f": {self.text(event.fault.set['name'])}" if event.fault.do == "skip" else ""
            return "sandbox", _FAULTS[event.fault.do] + later, True
        if event.call is None:
            return "model", self.text(event.text), False
        call = self.episode.calls[event.call]
        if event.fault:
            return "sandbox", f"{call.tool} at {event.fault.at}: {_FAULTS[event.fault.do]}", True
        if event.kind == "call":
            key = f" with {self.key(call.key)}" if call.identity else ""
            token = f" and token {self.text(call.token, 20)}" if call.token else ""
            return (
                agent,
                f"called {self.text(call.tool)} {self.value(call.arguments)}{key}{token}",
                False,
            )
        # A failure that was injected later in the call is not the service's own reply.
        own = (call.succeeded and not call.is_garbled) or 400 <= call.status < 500
        reply = f": {self.value(call.reply, 600)}" if own and call.reply is not None else ""
        return self.text(call.tool), self._handled(call) + reply, call.carries_payload


def _error_in(stderr: str) -> str:
    """The exception of a Python traceback, which more lines may follow; or else the last line."""
    raised = re.findall(r'^  File ".*\n(?: .*\n)*(\S.*)', stderr, re.MULTILINE)
    return raised[-1] if raised else stderr.strip().rpartition("\n")[2].strip()
