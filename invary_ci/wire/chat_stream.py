"""OpenAI chat completions: a stream's chunks put together as one reply."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from invary_ci.base.problem import Problem
from invary_ci.wire import chat_reply, stream_faults
from invary_ci.wire.problems import error_in, problem
from invary_ci.wire.reasoning_details import merged
from invary_ci.wire.repeated_deltas import repeated_text
from invary_ci.wire.reply import ARGUMENT_ALIASES, Choice, ClientFault, Reply
from invary_ci.wire.sse import DONE
from invary_ci.wire.values import as_text, count, joined, loads, mapping, sequence, string


class _CallDraft(Struct):
    index: int | None
    id: Any = None
    name: str = ""
    field_name: str = "arguments"
    fragments: list[str] = msgspec.field(default_factory=list)
    only_text: bool = True
    extra_content: Any = None

    def add(self, call_id: Any, function: dict[str, Any]) -> None:
        self.id = self.id or (self.id if call_id is None else call_id)
        # Some providers repeat the whole name in every delta; a few send it in fragments.
        name = string(function.get("name"))
        if name != self.name:
            self.name += name
        for key in ("arguments", *ARGUMENT_ALIASES):
            fragment = function.get(key)
            if fragment is not None and fragment != "":
                self.field_name = key
                self.only_text &= isinstance(fragment, str)
                self.fragments.append(as_text(fragment))
                break

    def is_other_call(self, call_id: Any, name: str) -> bool:
        """Whether a delta at this call's index begins a different call."""
        if not name or not self.name:
            return False
        if name != self.name:
            return bool(self.fragments or (call_id and call_id != self.id))
        midway = self.fragments and loads("".join(self.fragments)) is None
        return bool(call_id and self.id and call_id != self.id and not midway)

    def function(self) -> dict[str, Any]:
        text = joined(self.fragments)
        return {"name": self.name, self.field_name: text if self.only_text else loads(text)}


class _ChoiceDraft(Struct):
    text: list[str] = msgspec.field(default_factory=list)
    reasoning: dict[str, list[str]] = msgspec.field(
        default_factory=dict
    )  # by the key that it came in
    reasoning_details: list[Any] = msgspec.field(default_factory=list)
    calls: list[_CallDraft] = msgspec.field(default_factory=list)
    latest_at: dict[int | None, _CallDraft] = msgspec.field(default_factory=dict)
    legacy: _CallDraft | None = None
    finish_reason: Any = None
    defects: list[str] = msgspec.field(default_factory=list)
    call_deltas: list[dict[str, Any]] = msgspec.field(default_factory=list)
    odd_contents: list[Any] = msgspec.field(default_factory=list)  # those that are no string
    refused: bool = False
    other_output: bool = False

    def add(self, choice: dict[str, Any]) -> None:
        if choice.get("finish_reason"):
            self.finish_reason = chat_reply.finish_reason_of(choice)
        delta = mapping(choice.get("delta"))
        if len(delta) == 1 and type(text := delta.get("content")) is str:  # as most are
            self.text.append(text)
            return
        self.refused |= bool(delta.get("refusal"))
        self.other_output |= bool(delta.get("audio") or delta.get("images"))
        if not isinstance(odd := delta.get("content"), str | None) and odd != []:
            self.odd_contents.append(odd)
        if content := delta.get("content") or delta.get("refusal"):
            self.text.append(chat_reply.text_of(content))
        for key in ("reasoning_content", "reasoning"):
            if isinstance(fragment := delta.get(key), str):
                self.reasoning.setdefault(key, []).append(fragment)
        if details := delta.get("reasoning_details"):
            self.reasoning_details += sequence(details)
        if calls := delta.get("tool_calls"):
            if not isinstance(calls, list):
                self.defects.append("`tool_calls` in a delta is not an array")
            for call in sequence(calls):
                self._add_call(mapping(call))
        if function := mapping(delta.get("function_call")):
            self.legacy = self.legacy or _CallDraft(None)
            self.legacy.add(None, function)

    def _add_call(self, delta: dict[str, Any]) -> None:
        index = delta.get("index") if isinstance(delta.get("index"), int) else None
        call_id, function = delta.get("id"), mapping(delta.get("function"))
        draft = self.latest_at.get(index)
        if draft is None and not call_id and not any(function.values()):
            if self.calls and delta.get("extra_content"):  # a signature, in a delta of its own
                self.calls[-1].extra_content = delta["extra_content"]
                self.call_deltas.append(delta)
            return
        self.call_deltas.append(delta)
        if draft is None and index is None and not function.get("name") and self.calls:
            draft = self.calls[-1]
        if draft is None or draft.is_other_call(call_id, string(function.get("name"))):
            if draft is not None and index is not None:
                self.defects.append(f"two calls share the stream index {index}")
            draft = self.latest_at[index] = _CallDraft(index)
            self.calls.append(draft)
        draft.add(call_id, function)
        draft.extra_content = delta.get("extra_content") or draft.extra_content

    def choice(self) -> Choice:
        read = chat_reply.read_message(self.message(), self.finish_reason)
        if self.refused or self.other_output:
            read = replace(read, refused=self.refused, other_output=self.other_output)
        return chat_reply.with_defects(read, self.defects)

    def message(self) -> dict[str, Any]:
        calls = sorted(self.calls, key=lambda call: call.index or 0)
        return {
            "content": joined(self.text) or None,
            **{key: joined(fragments) for key, fragments in self.reasoning.items()},
            "reasoning_details": merged(self.reasoning_details) or None,
            "tool_calls": [
                {"id": call.id, "function": call.function(), "extra_content": call.extra_content}
                for call in calls
            ],
            "function_call": self.legacy and self.legacy.function(),
        }


def read_stream(payloads: Iterable[str], preset: str | None = None) -> Reply:
    drafts: dict[int, _ChoiceDraft] = {}
    model = fingerprint = ""
    usage: dict[str, Any] = {}
    done = has_logprobs = False
    failed: Problem | None = None
    garbled: str | None = None
    faults: list[ClientFault] = []
    for payload in payloads:
        if garbled is not None:
            faults.append(stream_faults.not_json(garbled))
            garbled = None
        if payload == DONE:
            done = True
            break
        chunk = loads(payload)
        if not isinstance(chunk, dict):
            garbled = payload  # at the very end it is only a cut
            continue
        model = string(chunk.get("model")) or model
        choices = sequence(chunk.get("choices"))
        if ("error" in chunk or not choices) and (error := error_in(chunk)):
            return replace(chat_reply.read_error(200, error, preset), model=model or None)
        if fault := stream_faults.of_chat_chunk(chunk):
            faults.append(fault)
        fingerprint = string(chunk.get("system_fingerprint")) or fingerprint
        if "usage" in chunk:
            usage = mapping(chunk["usage"]) or usage
        for choice in map(mapping, choices):
            index = count(choice.get("index"))
            if index not in drafts:
                drafts[index] = _ChoiceDraft()
            drafts[index].add(choice)
            if choice.get("logprobs"):
                has_logprobs = True
            if "usage" in choice:  # where Kimi puts it
                usage = mapping(choice["usage"]) or usage
            if choice.get("finish_reason") or "error" in choice:
                failed = failed or chat_reply.finish_problem(choice)
    if not done and not (drafts and all(draft.finish_reason for draft in drafts.values())):
        failed = failed or problem(
            "ended_early", "the stream ended with no finish_reason or [DONE]"
        )
    elif not drafts:
        failed = problem("unreadable", "the stream holds no choice")
    for draft in drafts.values():
        faults += stream_faults.of_call_deltas(draft.call_deltas)
        faults += repeated_text(draft.text)
        if draft.odd_contents:
            faults += stream_faults.of_contents(draft.odd_contents)
    if drafts and 0 not in drafts:
        faults.append(ClientFault("index", f"a choice has the index {min(drafts)}, and none has 0"))
    return Reply(
        choices=tuple(draft.choice() for _, draft in sorted(drafts.items())),
        model=model or None,
        fingerprint=fingerprint or None,
        problem=failed,
        streamed=True,
        has_logprobs=has_logprobs,
        client_faults=tuple(faults),
        **chat_reply.token_counts(usage),
    )
