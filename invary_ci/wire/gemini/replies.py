"""Gemini: replies, read and written. Each event of a stream has the shape of a whole reply."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from invary_ci.common.errors import Problem
from invary_ci.common.text import clip
from invary_ci.wire.draft import Draft, in_fragments
from invary_ci.wire.events import repeated_text
from invary_ci.wire.gemini.protobuf import enum_name, fields
from invary_ci.wire.gemini.requests import SIGNATURE
from invary_ci.wire.problems import classify, gave_up, problem
from invary_ci.wire.reply import Choice, Reply
from invary_ci.wire.reply_parts import calls_and_defects, read_call, top_logprobs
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

_REASONS = (
    *("", "STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER", "LANGUAGE", "BLOCKLIST"),
    *("PROHIBITED_CONTENT", "SPII", "MALFORMED_FUNCTION_CALL", "IMAGE_SAFETY"),
    *("UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"),
)
_BLOCK_REASONS = ("", "SAFETY", "OTHER", "BLOCKLIST", "PROHIBITED_CONTENT", "IMAGE_SAFETY")
_FILTERED = re.compile(
    "(?:IMAGE_)?(?:SAFETY|RECITATION|PROHIBITED_CONTENT)|LANGUAGE|BLOCKLIST|SPII|ESCALATION"
    "|MODEL_ARMOR"
)
_GAVE_UP = ("OTHER", "IMAGE_OTHER", "MALFORMED_RESPONSE", "TOO_MANY_TOOL_CALLS")
_USUAL_KEYS = {"text", "thought", SIGNATURE, "functionCall", "partMetadata"}
_STATUSES = {429: "RESOURCE_EXHAUSTED", 500: "INTERNAL", 504: "DEADLINE_EXCEEDED"}
_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,6})\]|\[['"](.*?)['"]\]""")  # of a JSON path


def is_body(body: Json) -> bool:
    """Other APIs have `candidates` too, as a search for an address has."""
    own = fields(body)
    marks = {"content", "finishReason", "safetyRatings"}
    return (
        any(marks & fields(each).keys() for each in sequence(own.get("candidates")))
        or "promptFeedback" in own
        or {"usageMetadata", "modelVersion"} <= own.keys()
    )


def is_last(event: Json) -> bool | None:
    own = fields(event)
    if not own.get("candidates"):
        return True if _blocked(own) else None
    return all(_reason(fields(each)) for each in sequence(own["candidates"]))


def read_part(saved: Json) -> Reply | None:
    """A candidate, the model's turn or a call, saved apart from its response."""
    turn = {"role": "model", "parts": [saved]} if "functionCall" in saved else saved
    candidate = saved if "parts" in mapping(saved.get("content")) else {"content": turn}
    is_models = dig(candidate, "content", "role") == "model"
    return read_body({"candidates": [candidate]}) if is_models else None


def read_body(body: Json) -> Reply:
    own = fields(body)
    candidates = list(map(fields, sequence(own.get("candidates")))) or [{}]
    usage = fields(own.get("usageMetadata"))
    thoughts = count(usage.get("thoughtsTokenCount"))
    logprobs = fields(candidates[0].get("logprobsResult"))
    first = next(iter(sequence(logprobs.get("topCandidates"))), None)
    failed = _blocked(own) or next(filter(None, map(_finish_problem, candidates)), None)
    return Reply(
        choices=() if failed else tuple(map(_choice, candidates)),
        model=string(own.get("modelVersion")) or None,
        input_tokens=sum(
            count(usage.get(f"{key}TokenCount")) for key in ("prompt", "toolUsePrompt")
        ),
        output_tokens=count(usage.get("candidatesTokenCount")) + thoughts,
        reasoning_tokens=thoughts,
        cache_read_tokens=count(usage.get("cachedContentTokenCount")),
        problem=failed,
        wire="gemini",
        has_logprobs=bool(logprobs),
        first_logprobs=top_logprobs(
            list(map(fields, sequence(dig(first, "candidates")))), "logProbability"
        ),
    )


def _reason(candidate: Json) -> str:
    return enum_name(candidate.get("finishReason"), _REASONS)


def _blocked(body: Json) -> Problem | None:
    reason = enum_name(fields(body.get("promptFeedback")).get("blockReason"), _BLOCK_REASONS)
    cause = f"the prompt was blocked with blockReason {clip(reason, 40)}"
    return problem("filtered", cause) if reason else None


def _finish_problem(candidate: Json) -> Problem | None:
    reason = _reason(candidate)
    cause = f"the reply was stopped with finishReason {reason}"
    if reason == "MISSING_THOUGHT_SIGNATURE":
        return replace(classify(400, {"message": "missing a thought_signature"}), cause=cause)
    if reason == "PUP_LIMITED_DISABLED":
        return Problem("key", cause, "Google has limited this account. Use another's key.")
    if _FILTERED.fullmatch(reason):
        return problem("filtered", cause)
    return gave_up(cause) if reason in _GAVE_UP else None


def _parts(candidate: Json) -> list[Json]:
    return list(map(fields, sequence(dig(candidate, "content", "parts"))))


def _choice(candidate: Json) -> Choice:
    parts, reason = _parts(candidate), _reason(candidate)
    # A call may have no id, and one that takes nothing no `args`.
    given = (fields(part["functionCall"]) for part in parts if "functionCall" in part)
    read = [
        read_call(
            call.get("id") or None,
            call if call.keys() - {"id", "name"} else call | {"args": {}},
            key="args",
            as_object=True,
        )
        for call in given
    ]
    calls, defects = calls_and_defects(read, bare=True)
    others = [at for at, part in enumerate(parts) if part.keys() - _USUAL_KEYS]
    # The API sends empty texts, and refuses to take them back.
    kept = [part for part in parts if any(part.values())]
    return Choice(
        text=_text(parts),
        reasoning=_text(parts, thought=True),
        calls=calls,
        cut_off=reason in ("MAX_TOKENS", "CONTINUATION"),
        envelope_defects=defects,
        finish_reason=reason or None,
        other_output=bool(others),
        last_text=_text(parts[others[-1] :]) if others else None,
        echo=({"role": "model", "parts": kept},),
    )


def _text(parts: list[Json], thought: bool = False) -> str:
    return joined([string(p.get("text")) for p in parts if bool(p.get("thought")) == thought])


def read_events(events: Sequence[Json]) -> Reply:
    whole: Json = {}
    usage: Json = {}
    candidates: dict[int, Json] = {}
    parts: dict[int, list[Json]] = {}
    for event in map(fields, events):
        whole |= event
        usage |= fields(event.get("usageMetadata"))
        for candidate in map(fields, sequence(event.get("candidates"))):
            index = count(candidate.get("index"))
            so_far = candidates.get(index, {})
            reason = _reason(candidate) or _reason(so_far)
            candidates[index] = candidate | so_far | {"finishReason": reason}
            parts.setdefault(index, []).extend(_parts(candidate))
    listed = [
        candidates[at] | {"content": {"parts": _whole_parts(parts[at])}} for at in sorted(parts)
    ]
    reply = read_body(whole | {"candidates": listed, "usageMetadata": usage})
    if not reply.problem and not (listed and all(map(_reason, listed))):
        return replace(reply, problem=problem("ended_early", "the stream has no finishReason"))
    deltas = ([_text([part]) for part in own] for own in parts.values())
    return replace(reply, client_faults=tuple(f for own in deltas for f in repeated_text(own)))


def _whole_parts(pieces: list[Json]) -> list[Json]:
    """Joins texts, but none that is signed, and the pieces in which Vertex can stream a call."""
    parts: list[Json] = []
    open_call: Json | None = None
    for piece in pieces:
        call, last = fields(piece.get("functionCall")), parts[-1] if parts else {}
        goes_on, partial = call.pop("willContinue", False), call.pop("partialArgs", None)
        if "functionCall" in piece and (open_call or goes_on or partial):
            if open_call is None or call.get("name"):
                open_call = call | {"args": mapping(call.get("args"))}
                parts.append(piece | {"functionCall": open_call})
            for each in sequence(partial):
                _add_argument(open_call["args"], fields(each))
            open_call = open_call if goes_on else None
        elif "text" in piece and piece.keys() == last.keys() <= {"text", "thought"}:
            if piece.get("thought") == last.get("thought"):
                last["text"] = string(last["text"]) + string(piece["text"])
            else:
                parts.append(piece)
        else:
            parts.append(piece)
    return parts


def _add_argument(holder: Any, piece: Json) -> None:
    found = _STEP.findall(string(piece.get("jsonPath")))
    steps = [int(index) if index else name or quoted for name, index, quoted in found]
    for step, after in zip(steps, [*steps[1:], None], strict=False):
        if isinstance(holder, list) and isinstance(step, int) and step <= len(holder):
            holder += [None] * (step == len(holder))
        elif isinstance(holder, dict) and isinstance(step, str):
            holder.setdefault(step, None)
        else:
            return
        place: Any = holder
        if after is not None:
            holder = place[step] = place[step] or ([] if isinstance(after, int) else {})
        elif "stringValue" in piece:
            place[step] = string(place[step]) + string(piece["stringValue"])
        else:
            place[step] = piece.get("numberValue", piece.get("boolValue", place[step]))


def draft_parts(choice: Choice) -> list[Json]:
    def drafted(part: Json) -> Json:
        if "functionCall" not in part:
            return part
        call = fields(part.pop("functionCall"))
        return part | {"type": "call", "arguments": as_text(call.pop("args", {}))} | call

    return [drafted(part) for turn in choice.echo for part in turn["parts"]]


def write_body(draft: Draft) -> Json:
    return _response(draft, list(map(_written, draft.parts)), ended=True)


def write_events(draft: Draft, ended: bool) -> Iterator[Json]:
    for part in map(_written, draft.parts):
        texts = in_fragments(string(part.get("text"))) if SIGNATURE not in part else []
        for piece in [part | {"text": text} for text in texts] or [part]:
            yield _response(draft, [piece], ended=False)
    if ended:
        yield _response(draft, [], ended=True)


def write_error(status: int, message: str) -> Json:
    name = _STATUSES.get(status, "UNAVAILABLE")
    return {"error": {"code": status, "message": message, "status": name}}


def _written(part: Json) -> Json:
    rest = {key: value for key, value in part.items() if key != "type"}
    if part.get("type") != "call":
        return rest
    call: Json = {key: rest.pop(key) for key in ("id", "name") if key in rest}
    call["args"] = mapping(loads(rest.pop("arguments")))
    return {"functionCall": call, **rest}


def _response(draft: Draft, parts: list[Json], ended: bool) -> Json:
    content = {"content": {"role": "model", "parts": parts or [{"text": ""}]}}
    candidate: Json = {"index": 0} | ({} if draft.stop == "filter" else content)
    if ended:
        reasons = {"end": "STOP", "limit": "MAX_TOKENS", "filter": "SAFETY"}
        candidate["finishReason"] = reasons[draft.stop]
    usage = {
        "promptTokenCount": draft.input_tokens,
        "candidatesTokenCount": draft.output_tokens,
        "totalTokenCount": draft.input_tokens + draft.output_tokens,
    }
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": draft.model}
