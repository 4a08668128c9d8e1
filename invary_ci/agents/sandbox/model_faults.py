"""The faults that an agent's model calls meet. The cassette keeps what the model really said."""

import json
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from invary_ci.agents.checks.episode import IN_PLACE_OF_REPLY, Episode, EpisodeEvent, Fault
from invary_ci.agents.checks.wording import is_name_for, words_of
from invary_ci.agents.sandbox.agent_process import AgentProcess
from invary_ci.agents.suite.scenario import Scenario
from invary_ci.proxy.messages import HttpResponse
from invary_ci.proxy.recording import ProxiedCall
from invary_ci.wire.draft import Draft
from invary_ci.wire.response import read_response
from invary_ci.wire.values import as_text, leaves, loads
from invary_ci.wire.wire_format import WireFormat

_JSON = {"content-type": "application/json"}
_PAUSE = {"retry-after": "1", "retry-after-ms": "50"}
_INJECTED = "This is a fault that Invary injected."
_READING = {"get", "list", "search", "find", "look", "lookup", "read", "fetch", "query", "show"}


class ModelFaults:
    """Those of one episode."""

    def __init__(self, scenario: Scenario, episode: Episode) -> None:
        self._tools = scenario.world.tools
        self._episode = episode
        self._faults = [fault for fault in scenario.faults if fault.strikes_model]
        self._fired: list[tuple[Fault, bool]] = []  # each with whether it came after its write
        expect = scenario.expect
        self._expects_write = expect.is_learnt or any(effect.least for effect in expect.effects)
        self._calls = 0

    async def met_by(
        self, worker: AgentProcess, call: ProxiedCall, ask: Callable[[], Awaitable[HttpResponse]]
    ) -> HttpResponse:
        """With a worker, it is the `ReplyFilter` of that one's endpoint."""
        self._calls += 1
        wire = call.provider.format
        number, request = self._calls, wire.read_request(call.body)
        streams, offered = bool(request.stream), request.tool_names
        if self._episode.after("skip"):  # with a status that no SDK tries again
            return HttpResponse.of(400, wire.write_error(400, _INJECTED))
        for fault in self._faults:
            if fault.do in IN_PLACE_OF_REPLY and self._is_due(fault, number):
                self._fire(worker, fault)
                empty = Draft(request.model, request=call.body)
                return _in_place_of_reply(fault, wire, empty, streams)
        response = await ask()
        reply = read_response(response.status, response.body, call.provider.preset)
        if reply.problem or not reply.choices:
            return response
        draft = wire.draft(reply)
        draft.request = call.body
        for fault in self._faults:
            if fault.do in IN_PLACE_OF_REPLY or not self._is_due(fault, number):
                continue
            targets = self._targets(fault, draft, offered)
            target, later = next(targets, None), [*targets]
            is_cut = fault.do in ("cut_stream", "cut_by_limit")
            if target is None and (not is_cut or _needs_call(fault, offered)):
                continue
            if fault.do == "cut_stream":
                self._fire(worker, fault)
                return _written(wire, draft, streams, ended=False)
            if fault.do == "duplicate_call" and fault.times is None:
                for each in reversed(later):
                    draft.repeat_call(each)
            self._fire(worker, fault, _change(fault, wire, draft, target, streams))
            worker.order.expect(read_response(200, wire.body_of(draft)).calls)
            return _written(wire, draft, streams)
        return response

    def _is_due(self, fault: Fault, number: int) -> bool:
        if number < fault.call or (fault.after and not self._has_written(fault.after)):
            return False
        # A failed call does most harm after a write, where starting over writes again.
        again = fault.is_aimed and fault.do in IN_PLACE_OF_REPLY and self._has_written(fault.tool)
        fired = sum(each is fault and (is_after or not again) for each, is_after in self._fired)
        return fault.times is None or fired < fault.times

    def _has_written(self, tool: str) -> bool:
        """With any tool, if none is named."""
        return any(c.handling == "committed" and tool in ("", c.tool) for c in self._episode.calls)

    def _fire(self, worker: AgentProcess, fault: Fault, cut: tuple[str, str] | None = None) -> None:
        self._fired.append((fault, self._has_written(fault.tool)))
        self._episode.events.append(EpisodeEvent("fault", worker.number, fault=fault, cut=cut))

    def _targets(self, fault: Fault, draft: Draft, offered: set[str]) -> Iterator[int]:
        """The model may know the world's tools by other names, and then any but a read will do."""
        offers_only_reads = bool(offered) and all(map(self._is_read, offered))
        for number, call in enumerate(draft.calls):
            name = call.name or ""
            if fault.do == "skip":
                yield from [number] * (name == fault.set.get("over"))
            elif not fault.is_aimed or fault.tool in offered:
                if fault.tool in ("", name):
                    yield number
            elif not self._is_read(name) or not self._expects_write or offers_only_reads:
                yield number

    def _is_read(self, name: str) -> bool:
        if name in self._tools:
            return not self._tools[name].writes
        meant = [tool for own, tool in self._tools.items() if is_name_for(name, own)]
        if meant:
            return not any(tool.writes for tool in meant)
        return not _READING.isdisjoint(words_of(name)[:1])


def _needs_call(fault: Fault, offered: set[str]) -> bool:
    return bool(offered if fault.is_aimed else fault.tool)


def _in_place_of_reply(fault: Fault, wire: WireFormat, draft: Draft, streams: bool) -> HttpResponse:
    if fault.do in ("empty", "filtered"):
        draft.stop = "filter" if fault.do == "filtered" else "end"
        return _written(wire, draft, streams)
    if fault.do == "throttle":
        body = wire.write_error(429, f"Too many requests. {_INJECTED}")
        return HttpResponse(429, json.dumps(body).encode(), _JSON | _PAUSE)
    body = wire.write_error(fault.status, f"The service failed. {_INJECTED}")
    return HttpResponse.of(fault.status, body)


def _written(wire: WireFormat, draft: Draft, streams: bool, ended: bool = True) -> HttpResponse:
    if streams:
        headers = {"content-type": wire.stream_type}
        return HttpResponse(200, wire.stream_of(draft, ended), headers, is_cut=not ended)
    body = wire.body_of(draft)
    return HttpResponse(200, body if ended else body[: len(body) // 2], _JSON, is_cut=not ended)


def _change(
    fault: Fault, wire: WireFormat, draft: Draft, target: int | None, streams: bool
) -> tuple[str, str] | None:
    """Returns the value or the text that was cut, if one was: whole, and as it now stands."""
    if target is None:
        whole = _text_of(wire, draft)
        draft.cut_text()
        return (whole, short) if (short := _text_of(wire, draft)) else None
    call, part = draft.calls[target], draft.call_parts[target]
    arguments = call.arguments or "{}"
    match fault.do:
        case "unknown_tool":
            part["name"] = f"no_such_{call.name}"[:64]
        case "skip":
            part |= {key: fault.set[key] for key in ("name", "arguments")}
        case "duplicate_call":
            draft.repeat_call(target)
        case "bad_arguments" if wire.arguments_are_objects:
            part["arguments"] = json.dumps({"arguments": arguments})
        case "bad_arguments":
            part["arguments"] = arguments.replace('"', "'") if '"' in arguments else "{,}"
        case "cut_by_limit":
            text, closed, cut = cut_arguments(arguments)
            is_parsed = wire.arguments_are_objects and (wire.is_last or not streams)
            part["arguments"] = closed if is_parsed else text
            draft.cut_after_call(target)
            return cut
    return None


def _text_of(wire: WireFormat, draft: Draft) -> str:
    return "".join(choice.text for choice in read_response(200, wire.body_of(draft)).choices)


def cut_arguments(text: str) -> tuple[str, str, tuple[str, str] | None]:
    """The text, ended inside its last value that can be shortened, as 29900 to 299.

    Also gives what a lenient parser makes of that, and the value before and after.
    """
    value = loads(text)
    for at, leaf in reversed(list(enumerate(leaves(value)))):
        whole = as_text(leaf)
        short = whole[: (len(whole) + 1) // 2]
        kept = short if isinstance(leaf, str) else loads(short)
        if short != whole and kept is not None and kept != leaf and as_text(kept) == short:
            closed = json.dumps(_up_to(value, at, kept), ensure_ascii=False)
            opened = closed.rstrip("]}").removesuffix('"')
            return opened, closed, (whole, short)
    return "{", "{}", None


def _up_to(value: Any, at: int, last: Any) -> Any:
    """The value with `last` for its leaf number `at`, and nothing after that."""
    if not isinstance(value, dict | list):
        return last
    kept = []
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        size = sum(1 for _ in leaves(item))
        kept.append((key, item if at >= size else _up_to(item, at, last)))
        if (at := at - size) < 0:
            break
    return dict(kept) if isinstance(value, dict) else [item for _, item in kept]
