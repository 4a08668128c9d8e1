"""Chat completions: a stream's chunks put together as one reply, and what its SDK cannot read."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.common.errors import Problem
from invary_ci.common.text import clip, quoted
from invary_ci.wire.chat.replies import finish_problem, finish_reason_of, read_message
from invary_ci.wire.events import DONE_EVENT, repeated_text
from invary_ci.wire.problems import problem
from invary_ci.wire.reply import ARGUMENT_ALIASES, Choice, ClientFault, Reply
from invary_ci.wire.reply_parts import text_of, token_counts
from invary_ci.wire.values import (
    Json,
    as_text,
    count,
    dig,
    joined,
    loads,
    mapping,
    sequence,
    string,
)

_TEXT_KEYS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class _CallDraft(Struct):
    index: int | None
    id: Any = None
    name: str = ""
    field_name: str = "arguments"
    fragments: list[str] = []
    only_text: bool = True
    extra_content: Any = None

    def add(self, call_id: Any, function: Json) -> None:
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

    def function(self) -> Json:
        text = joined(self.fragments)
        return {"name": self.name, self.field_name: text if self.only_text else loads(text)}


class _ChoiceDraft(Struct):
    text: list[str] = []
    reasoning: dict[str, list[str]] = {}  # by the key that it came in
    reasoning_details: list[Any] = []
    calls: list[_CallDraft] = []
    latest_at: dict[int | None, _CallDraft] = {}
    legacy: _CallDraft | None = None
    finish_reason: Any = None
    defects: list[str] = []
    call_deltas: list[Json] = []
    odd_contents: list[Any] = []  # those that are no string
    refused: bool = False
    other_output: bool = False
    late: ClientFault | None = None

    def add(self, choice: Json) -> None:
        delta = mapping(choice.get("delta"))
        if self.finish_reason and not self.late and _has_output(delta):
            ended = f"finish_reason {quoted(self.finish_reason)}"
            self.late = ClientFault("late", f"a delta comes after {ended}: {quoted(delta, 160)}")
        if choice.get("finish_reason"):
            self.finish_reason = finish_reason_of(choice)
        if len(delta) == 1 and type(text := delta.get("content")) is str:  # as most are
            self.text.append(text)
            return
        self.refused |= bool(delta.get("refusal"))
        self.other_output |= bool(delta.get("audio") or delta.get("images"))
        if not isinstance(odd := delta.get("content"), str | None) and odd != []:
            self.odd_contents.append(odd)
        if content := delta.get("content") or delta.get("refusal"):
            self.text.append(text_of(content))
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

    def _add_call(self, delta: Json) -> None:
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
        read = read_message(self.message(), self.finish_reason)
        defects = (*self.defects, *read.envelope_defects)
        return replace(
            read, refused=self.refused, other_output=self.other_output, envelope_defects=defects
        )

    def message(self) -> Json:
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


def read_events(chunks: Sequence[Json]) -> Reply:
    drafts: dict[int, _ChoiceDraft] = {}
    model = fingerprint = ""
    usage: Json = {}
    has_logprobs = False
    failed: Problem | None = None
    faults: list[ClientFault] = []
    for chunk in chunks:
        model = string(chunk.get("model")) or model
        if fault := _chunk_fault(chunk):
            faults.append(fault)
        fingerprint = string(chunk.get("system_fingerprint")) or fingerprint
        if "usage" in chunk:
            usage = mapping(chunk["usage"]) or usage
        for choice in map(mapping, sequence(chunk.get("choices"))):
            index = count(choice.get("index"))
            if index not in drafts:
                drafts[index] = _ChoiceDraft()
            drafts[index].add(choice)
            if choice.get("logprobs"):
                has_logprobs = True
            if "usage" in choice:  # where Kimi puts it
                usage = mapping(choice["usage"]) or usage
            if choice.get("finish_reason") or "error" in choice:
                failed = failed or finish_problem(choice)
    is_done = chunks and chunks[-1] is DONE_EVENT
    if not is_done and not (drafts and all(draft.finish_reason for draft in drafts.values())):
        failed = failed or problem(
            "ended_early", "the stream ended with no finish_reason or [DONE]"
        )
    elif not drafts:
        failed = problem("unreadable", "the stream holds no choice")
    for draft in drafts.values():
        faults += _call_faults(draft.call_deltas)
        faults += repeated_text(draft.text)
        faults += [draft.late] if draft.late else []
        if draft.odd_contents:
            faults += _content_faults(draft.odd_contents)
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
        **token_counts(usage),
    )


def merged(fragments: list[Any]) -> list[Any]:
    """OpenRouter streams a block of reasoning in fragments, and its signature covers the whole.

    Neighbours of one type and index are one block. An encrypted block comes whole.
    """
    runs = ((block, list(run)) for block, run in groupby(fragments, _block))
    return [each for block, run in runs for each in ([_whole(run)] if block and run[1:] else run)]


def _block(fragment: Any) -> tuple[str, int] | None:
    kind, index = string(mapping(fragment).get("type")), mapping(fragment).get("index")
    return (kind, index) if kind in _TEXT_KEYS and isinstance(index, int) else None


def _whole(run: list[Json]) -> Json:
    key = _TEXT_KEYS[run[0]["type"]]
    block = run[0] | {k: v for fragment in run for k, v in fragment.items() if v not in (None, "")}
    return block | {key: joined([string(fragment.get(key)) for fragment in run])}


def needs_first_line(text: str, first: Json) -> bool:
    deltas = [mapping(dig(choice, "delta")) for choice in sequence(first.get("choices"))]
    has_output = any(delta.get("content") or delta.get("tool_calls") for delta in deltas)
    return text.startswith("data:") and has_output


def _has_output(delta: Json) -> bool:
    functions = [dig(call, "function") for call in sequence(delta.get("tool_calls"))]
    has_call = any(any(mapping(each).values()) for each in (*functions, delta.get("function_call")))
    return has_call or bool(text_of(delta.get("content")).strip())


def _content_faults(contents: Sequence[Any]) -> Iterator[ClientFault]:
    """Those of one choice's deltas that are no string."""
    # Parts such as Mistral's `thinking` mark a dialect that needs a client of its own.
    kinds = (dig(part, "type") for content in contents for part in sequence(content))
    if contents and all(kind in ("text", None) for kind in kinds):
        yield ClientFault("field", f"a delta's `content` is no string: {quoted(contents[0], 120)}")


def _chunk_fault(chunk: Json) -> ClientFault | None:
    if chunk.get("object") != "chat.completion.chunk":  # the SDK's accumulator skips any other
        return None
    if not isinstance(choices := chunk.get("choices"), list):
        rest = {key: value for key, value in chunk.items() if key in ("choices", "usage")}
        return ClientFault("field", f"a chunk has no `choices` array: {quoted(rest or chunk)}")
    for choice in choices:
        if not isinstance(choice, dict) or not isinstance(choice.get("delta"), dict):
            return ClientFault("field", f"a choice has no `delta` object: {quoted(choice, 120)}")
        if type(choice.get("index")) is not int:
            return ClientFault("field", f"a choice has no `index`: {quoted(choice, 120)}")
    return None


def _call_faults(deltas: Sequence[Json]) -> Iterator[ClientFault]:
    """Those of one choice, in order."""
    # Google's signatures mark its own dialect, which has no index, and needs a client of its own.
    is_googles = any("extra_content" in delta for delta in deltas)
    names: list[str] = []
    typed: set[str] = set()
    for delta in deltas:
        index, name = delta.get("index"), string(dig(delta, "function", "name"))
        if isinstance(index, str) and re.fullmatch("[0-9]{1,4}", index):
            index = int(index)  # as the SDK does
        if type(index) is int and not is_googles and (field := _unreadable_field(delta, typed)):
            yield ClientFault("field", f"a call's delta has {field}: {quoted(delta, 160)}")
        if type(index) is not int:
            if not is_googles:
                evidence = f"a call's delta has no integer `index`: {quoted(delta, 160)}"
                yield ClientFault("index", evidence)
        elif index > len(names):
            evidence = f"a call has the index {index}, and none had {len(names)}"
            yield ClientFault("index", f"{evidence}: {quoted(delta, 160)}")
            return
        elif index == len(names):
            names.append(name)
        elif index >= 0 and name:
            is_whole = bool(delta.get("id")) and any(
                other.get("index") == index and other.get("id") not in (None, "", delta["id"])
                for other in deltas[:64]
            )
            if name == names[index] and not is_whole:  # two calls at one index are told of apart
                evidence = f"a later delta repeats the name, which the SDK joins to {name}{name}"
                yield ClientFault("name", f"{clip(evidence, 200)}: {quoted(delta, 160)}")
                return
            names[index] += name


def _unreadable_field(delta: Json, typed: set[str]) -> str | None:
    """`typed` gathers the indexes of the calls whose type has come."""
    index = str(delta["index"])
    if index in typed and "type" in delta and not delta["type"]:
        return "a null or empty `type`"
    if delta.get("type") == "function":
        typed.add(index)
    return "no `function`" if index in typed and delta.get("function") is None else None
