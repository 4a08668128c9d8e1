"""A model's turn, changed and written out again as its provider would send it."""

import copy
import json
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from msgspec import Struct

from invary_ci.wire.chat_reply import REASONING_KEYS
from invary_ci.wire.reply import Reply
from invary_ci.wire.sse import DONE
from invary_ci.wire.values import loads, mapping, sequence, string
from invary_ci.wire.wire_format import Json

Stop = Literal["end", "limit", "filter"]
_FRAGMENT = 16  # characters in one event of a stream


class ModelTurn(Struct):
    """It starts from the reply's echo, so reasoning and signatures stay as they came."""

    model: str
    parts: list[Json] = []
    stop: Stop = "end"
    input_tokens: int = 0
    output_tokens: int = 0
    call_type: ClassVar[str]
    id_keys: ClassVar[tuple[str, ...]] = ("id",)
    arguments_are_objects: ClassVar[bool] = False

    @staticmethod
    def of(reply: Reply) -> "ModelTurn":
        kind = _TURNS[reply.wire]
        parts = kind._parts_of(copy.deepcopy(list(reply.choices[0].echo)) if reply.choices else [])
        return kind(reply.model or "", parts, "end", reply.input_tokens, reply.output_tokens)

    @property
    def calls(self) -> list[Json]:
        """Each has `name`, and `arguments` as text, which may be changed in place."""
        return [part for part in self.parts if part.get("type") == self.call_type]

    def body(self) -> bytes:
        return json.dumps(self._body()).encode()

    def stream(self, ended: bool = True) -> bytes:
        """Without `ended`, every call is whole, and nothing says that the reply is."""
        events = [*self._events(), *(self._last_events() if ended else ())]
        return "".join(map(self._frame, range(len(events)), events)).encode()

    def error(self, status: int, message: str) -> Json:
        kind = "rate_limit_exceeded" if status == 429 else "server_error"
        return {"error": {"message": message, "type": kind, "code": kind, "param": None}}

    def _frame(self, number: int, event: Any) -> str:
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

    @classmethod
    def _parts_of(cls, echo: list[Json]) -> list[Json]:
        return echo

    def _body(self) -> Json:
        raise NotImplementedError

    def _events(self) -> Iterator[Any]:
        raise NotImplementedError

    def _last_events(self) -> Iterator[Any]:
        raise NotImplementedError


def _fragments(text: str) -> list[str]:
    return [text[at : at + _FRAGMENT] for at in range(0, len(text), _FRAGMENT)]


class _Chat(ModelTurn):
    call_type = "function"

    @classmethod
    def _parts_of(cls, echo: list[Json]) -> list[Json]:
        message = echo[0] if echo else {}
        calls = sequence(message.pop("tool_calls", None))
        return [message, *({**call, **mapping(call.get("function"))} for call in calls)]

    def _said(self) -> Json:
        return {"role": "assistant", "content": "", **(self.parts[0] if self.parts else {})}

    def _call(self, call: Json, arguments: Any) -> Json:
        kept = {key: value for key, value in call.items() if key not in ("name", "arguments")}
        return kept | {"function": {"name": call.get("name"), "arguments": arguments}}

    def _envelope(self, kind: str, choice: Json, ended: bool) -> Json:
        whole = {"id": "chatcmpl-invary", "object": kind, "created": 1, "model": self.model}
        reason = {"limit": "length", "filter": "content_filter"}.get(self.stop)
        reason = reason or ("tool_calls" if self.calls else "stop")
        usage = {
            "prompt_tokens": self.input_tokens,
            "completion_tokens": self.output_tokens,
            "total_tokens": self.input_tokens + self.output_tokens,
        }
        choices = [{"index": 0, **choice, "finish_reason": reason if ended else None}]
        return whole | {"choices": choices} | ({"usage": usage} if ended else {})

    def _body(self) -> Json:
        calls = [self._call(call, call.get("arguments")) for call in self.calls]
        message = self._said() | ({"tool_calls": calls} if calls else {})
        return self._envelope("chat.completion", {"message": message}, ended=True)

    def _events(self) -> Iterator[Any]:
        said = self._said()
        reasoning = {key: said.pop(key) for key in REASONING_KEYS if key in said}
        deltas = [{"role": "assistant", **reasoning}, said] if reasoning else [said]
        for index, call in enumerate(self.calls):
            more = [
                {"function": {"arguments": f}} for f in _fragments(string(call.get("arguments")))
            ]
            deltas += [
                {"tool_calls": [{"index": index, **d}]} for d in (self._call(call, ""), *more)
            ]
        for delta in deltas:
            yield self._envelope("chat.completion.chunk", {"delta": delta}, ended=False)

    def _last_events(self) -> Iterator[Any]:
        yield self._envelope("chat.completion.chunk", {"delta": {}}, ended=True)
        yield DONE

    def _frame(self, number: int, event: Any) -> str:
        return f"data: {event if event == DONE else json.dumps(event)}\n\n"


class _Messages(ModelTurn):
    call_type = "tool_use"
    arguments_are_objects = True

    @classmethod
    def _parts_of(cls, echo: list[Json]) -> list[Json]:
        blocks = sequence(echo[0].get("content")) if echo else []
        return [
            block | {"arguments": json.dumps(block.get("input"), ensure_ascii=False)}
            if block.get("type") == cls.call_type
            else block
            for block in blocks
        ]

    def error(self, status: int, message: str) -> Json:
        kind = {429: "rate_limit_error", 529: "overloaded_error"}.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def _block(self, part: Json) -> Json:
        block = dict(part)
        if "arguments" in block:
            block["input"] = mapping(loads(block.pop("arguments")))
        return block

    def _stopped(self) -> Json:
        reason = {"limit": "max_tokens", "filter": "refusal"}.get(self.stop)
        usual = "tool_use" if self.calls else "end_turn"
        return {"stop_reason": reason or usual, "stop_sequence": None}

    def _body(self) -> Json:
        head = {"id": "msg_invary", "type": "message", "role": "assistant", "model": self.model}
        usage = {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens}
        content = list(map(self._block, self.parts))
        return {**head, "content": content, **self._stopped(), "usage": usage}

    def _events(self) -> Iterator[Any]:
        begun: Json = self._body() | {"content": [], "stop_reason": None}
        yield {"type": "message_start", "message": begun}
        for index, part in enumerate(self.parts):
            block, deltas = self._block(part), []
            if "arguments" in part:
                block["input"] = {}
                fragments = _fragments(part["arguments"])
                deltas = [{"type": "input_json_delta", "partial_json": f} for f in fragments]
            for key in ("text", "thinking", "signature"):
                if block.get(key):
                    deltas.append({"type": f"{key}_delta", key: block[key]})
                    block[key] = ""
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            yield {"type": "content_block_stop", "index": index}

    def _last_events(self) -> Iterator[Any]:
        usage = {"output_tokens": self.output_tokens}
        yield {"type": "message_delta", "delta": self._stopped(), "usage": usage}
        yield {"type": "message_stop"}


class _Responses(ModelTurn):
    call_type = "function_call"
    id_keys = ("id", "call_id")

    def _body(self) -> Json:
        reason = {"limit": "max_output_tokens", "filter": "content_filter"}.get(self.stop)
        output = list(self.parts)
        if reason and output:
            output[-1] = output[-1] | {"status": "incomplete"}
        return {
            "id": "resp_invary",
            "object": "response",
            "created_at": 1,
            "model": self.model,
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "error": None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": self.input_tokens,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": self.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": self.input_tokens + self.output_tokens,
            },
        }

    def _events(self) -> Iterator[Any]:
        body = self._body()
        begun: Json = body | {"status": "in_progress", "incomplete_details": None, "output": []}
        yield {"type": "response.created", "response": begun | {"usage": None}}
        for index, item in enumerate(body["output"]):
            for kind, event in self._item_events(item):
                yield {"type": f"response.{kind}", "output_index": index, **event}

    def _item_events(self, item: Json) -> Iterator[tuple[str, Json]]:
        own, kind = {"item_id": item.get("id")}, string(item.get("type"))
        blanks: dict[str, Json] = {self.call_type: {"arguments": ""}, "message": {"content": []}}
        yield "output_item.added", {"item": item | blanks.get(kind, {})}
        if kind == self.call_type:
            text = string(item.get("arguments"))
            yield from (
                ("function_call_arguments.delta", own | {"delta": f}) for f in _fragments(text)
            )
            yield (
                "function_call_arguments.done",
                own | {"name": item.get("name"), "arguments": text},
            )
        for index, part in enumerate(sequence(item.get("content")) if kind == "message" else []):
            at, text = own | {"content_index": index}, string(mapping(part).get("text"))
            yield "content_part.added", at | {"part": mapping(part) | {"text": ""}}
            yield "output_text.delta", at | {"delta": text, "logprobs": []}
            yield "output_text.done", at | {"text": text, "logprobs": []}
            yield "content_part.done", at | {"part": part}
        yield "output_item.done", {"item": item}

    def _last_events(self) -> Iterator[Any]:
        body = self._body()
        yield {"type": f"response.{body['status']}", "response": body}

    def _frame(self, number: int, event: Any) -> str:
        return super()._frame(number, event | {"sequence_number": number})


_TURNS: dict[str, type[ModelTurn]] = {"chat": _Chat, "messages": _Messages, "responses": _Responses}
