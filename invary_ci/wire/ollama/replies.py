"""Ollama: replies, read and written. Each line of a stream has the shape of a whole reply."""

import re
from collections.abc import Iterator, Sequence

from invary_ci.common.text import excerpt, quoted
from invary_ci.wire import sse
from invary_ci.wire.chat_form import present
from invary_ci.wire.draft import Draft, in_fragments, plain_parts
from invary_ci.wire.events import repeated_text
from invary_ci.wire.problems import problem
from invary_ci.wire.reply import Choice, ClientFault, Reply
from invary_ci.wire.reply_parts import calls_and_defects, read_listed_call, text_of, top_logprobs
from invary_ci.wire.values import Json, count, dig, joined, loads, mapping, sequence, string


def is_body(body: Json) -> bool:
    """Google's long operations have `done` and `response` too."""
    has_turn = isinstance(body.get("response"), str) or isinstance(body.get("message"), dict)
    return isinstance(body.get("done"), bool) and (has_turn or "eval_count" in body)


def read_part(saved: Json) -> Reply | None:
    """An assistant message that was saved apart. Other formats have no `thinking` beside it."""
    is_own = saved.get("role") == "assistant" and isinstance(saved.get("thinking"), str)
    return read_body({"message": saved, "done": True}) if is_own else None


def read_body(body: Json) -> Reply:
    return read_events([body])


def read_events(events: Sequence[Json]) -> Reply:
    turns = [mapping(event.get("message")) or event for event in events]
    deltas = [text_of(turn.get("content") or turn.get("response")) for turn in turns]
    text, thinking = joined(deltas), joined([string(turn.get("thinking")) for turn in turns])
    listed = [mapping(call) for turn in turns for call in sequence(turn.get("tool_calls"))]
    # Older servers give no ids.
    read = [read_listed_call(raw.get("id") or None, raw, as_object=True) for raw in listed]
    calls, defects = calls_and_defects(read, bare=True)
    last = next((event for event in events if event.get("done") is True), None)
    reason = string(dig(last, "done_reason"))
    echo = {"content": text, "thinking": thinking or None, "tool_calls": listed or None}
    choice = Choice(
        text=text,
        reasoning=thinking,
        calls=calls,
        cut_off=reason == "length",
        envelope_defects=defects,
        finish_reason=reason or None,
        # A request with no prompt only loads the model, or unloads it.
        other_output=reason in ("load", "unload") or any(turn.get("image") for turn in turns),
        echo=({"role": "assistant", **present(echo)},),
    )
    tokens = [token for event in events for token in sequence(event.get("logprobs"))]
    return Reply(
        choices=(choice,),
        model=string(events[0].get("model")) or None if events else None,
        input_tokens=count(dig(last, "prompt_eval_count")),
        output_tokens=count(dig(last, "eval_count")),
        cache_read_tokens=count(dig(last, "prompt_eval_cached_count")),
        problem=None if last else problem("ended_early", "the reply never says that it is done"),
        wire="ollama",
        has_logprobs=bool(tokens),
        first_logprobs=top_logprobs(dig(tokens[0], "top_logprobs")) if tokens else (),
        client_faults=tuple(repeated_text(deltas)),
    )


def framing_faults(text: str) -> Iterator[ClientFault]:
    """The SDK parses each line as JSON."""
    if sse.is_stream(text) or text.startswith("["):
        yield ClientFault("lines", f"the stream is not lines of JSON: {quoted(text, 80)}")
    elif blank := re.search(r"\n\r?\n(?=\s*\S)", text):
        shown = quoted(excerpt(text, blank.start()), 120)
        yield ClientFault("lines", f"the stream has a blank line: {shown}")


def draft_parts(choice: Choice) -> list[Json]:
    return [{"thinking": choice.reasoning}, *plain_parts(choice)]


def write_body(draft: Draft) -> Json:
    return _line(draft, _turn(draft), ended=True)


def write_events(draft: Draft, ended: bool) -> Iterator[Json]:
    turn = _turn(draft)
    for key in ("thinking", "content"):
        yield from (_line(draft, {key: text}, False) for text in in_fragments(turn.get(key, "")))
    yield from (_line(draft, {"tool_calls": [call]}, False) for call in turn.get("tool_calls", ()))
    if ended:
        yield _line(draft, {}, ended=True)


def _turn(draft: Draft) -> Json:
    calls = [
        {"function": {"name": call.name, "arguments": mapping(loads(call.arguments or ""))}}
        | ({"id": call.id} if call.id else {})
        for call in draft.calls
    ]
    text, thinking = (
        "".join(string(part.get(key)) for part in draft.parts) for key in ("text", "thinking")
    )
    return present({"content": text, "thinking": thinking or None, "tool_calls": calls or None})


def _line(draft: Draft, turn: Json, ended: bool) -> Json:
    """Ollama has no filter, so a reply that one stopped is only empty."""
    line: Json = {"model": draft.model, "created_at": "2000-01-01T00:00:00Z", "done": ended}
    if "prompt" in draft.request:
        line |= present({"response": turn.get("content", ""), "thinking": turn.get("thinking")})
    else:
        line["message"] = {"role": "assistant", "content": "", **turn}
    counts = {"prompt_eval_count": draft.input_tokens, "eval_count": draft.output_tokens}
    reason = "length" if draft.stop == "limit" else "stop"
    return line | ({"done_reason": reason, **counts} if ended else {})
