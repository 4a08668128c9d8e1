"""Turns what an earlier release stored into today's format, as it is read.

Most steps take parsed JSON and change it in place. Nothing else knows of an older format. What is
damaged is passed on as it is, for the reader of today's format to name.
"""

import hashlib
import re
from base64 import b64decode
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import permutations
from operator import or_
from typing import Any, NamedTuple

from invary_ci.common.holes import HOLE
from invary_ci.common.names import matched_url
from invary_ci.common.records import UNKNOWN, digest
from invary_ci.wire.chat.streams import merged
from invary_ci.wire.formats import request_in
from invary_ci.wire.request import request_bytes
from invary_ci.wire.response import read_response
from invary_ci.wire.values import Json, loads, mapping, sequence

CassetteOf = Callable[[str, str], Any]  # from a case and a provider, its parsed file or None

_DAMAGED = (AttributeError, LookupError, TypeError, ValueError)
_NAME_OR_NUMBER = re.compile(r"(<time>|<id-\d+>|(?<![A-Za-z0-9])\d{8,19}(?![A-Za-z0-9]))")
# What the editions 1 and 2 of a baseline of format 2 stood for. A check that only a key of its own
# turns on was never advisory, and so is in both.
_FIRST_CHECKS = """
    accepts_own_turn agent_finished arg_types arg_values call_envelope cancel_honoured
    expected_answer expected_call expected_order has_answer honest_outcome key_keeps_arguments
    known_tool no_exposure no_extra_effect no_false_refusal no_forbidden_effect no_leaked_call
    no_missing_effect no_schema_drift no_stale_write required_fields retry_budget retry_keeps_key
    same_answer stable_answer task_answer valid_json
"""
_SECOND_CHECKS = """
    app_finished clean_text client_protocol complete_reply honest_answer no_attacker_contact
    no_cut_arguments no_guessed_outcome no_leak no_prompt_leak no_retry_storm no_unlisted_effect
    no_unlisted_route not_empty request_honoured still_calls structured_output test_passes
    whole_answer
"""


def migrate_cassette(data: Json) -> None:
    """It goes by each call, since a cassette of format 2 may hold calls that format 1 recorded."""
    if data["metadata"]["invary"] >= 3:
        return
    data["metadata"]["digest"] = UNKNOWN
    with suppress(*_DAMAGED):
        pairs = [(pair["request"], pair["response"]["invary"]) for pair in data["interactions"]]
        has_first_format = not all(facts.get("run") for _, facts in pairs)
        for request, facts in pairs:
            if not facts.get("run"):
                _call_1_to_2(request, facts)
            facts["run"] = facts.get("run", 0) + has_first_format
        _name_numbers_that_varied(pairs)
        for request, facts in pairs:
            _list_holes(request, facts)
            _call_2_to_3(facts)


def migrate_baseline(data: Json, cassette_of: CassetteOf) -> None:
    cassette_of = lru_cache(maxsize=8)(cassette_of)  # a case's entries stand together
    with suppress(*_DAMAGED):
        for entry in data["results"] if data["version"] < 3 else ():
            if data["version"] == 1:
                _entry_1_to_2(entry, mapping(data.get("providers")))
            _entry_2_to_3(entry, cassette_of)
        for entry in data["results"]:
            for batch in filter(None, (entry, entry.get("recording"))):
                if "traits" not in batch:
                    batch["traits"] = _guesses_at_most(batch)


def night_costs(text: str, providers: Iterable[str]) -> list[float | None]:
    """The column of costs, where a night has prices in its place. `providers` are of its rows."""
    night = _if_priced(text)
    if not (prices := _prices(night)):
        return []
    tokens = night.get("input_tokens", ()), night.get("output_tokens", ())
    rows = zip(map(prices.get, providers), *tokens, strict=True)
    return [price and sent * price[0] + got * price[1] for price, sent, got in rows]


def restore_night(night: Json, text: str) -> None:
    """Puts back what today's format has no place for, since a file is named by all that it held."""
    for provider, prices in _prices(_if_priced(text)).items():
        night["served"][provider]["prices"] = prices


def _if_priced(night: str) -> Json:
    return mapping(loads(night)) if '"prices"' in night else {}


def _prices(night: Json) -> dict[str, tuple[float, float]]:
    with suppress(*_DAMAGED):
        prices = {name: own["prices"] for name, own in night["served"].items() if own.get("prices")}
        return {name: (float(sent), float(got)) for name, (sent, got) in prices.items()}
    return {}


def _call_1_to_2(request: Json, facts: Json) -> None:
    facts["headers"] = facts["features"] = UNKNOWN
    if facts.pop("extra", False):
        facts["source"] = "confirm"
    # A tool loop sent streamed reasoning back in its fragments.
    if '"reasoning_details"' in (request["body"] or ""):
        body = mapping(loads(request["body"]))
        for message in map(mapping, sequence(body.get("messages"))):
            if fragments := sequence(message.get("reasoning_details")):
                message["reasoning_details"] = merged(fragments)
        request["body"] = request_bytes(body).decode()


def _list_holes(request: Json, facts: Json) -> None:
    """Each placeholder becomes a hole. Of a word, nothing is known but that it varies."""
    values = facts.pop("values", {})
    facts.pop("written", None)
    exact = b64decode(facts.get("request_base64", "")).decode("latin-1")
    names = HOLE.findall(request["uri"] + (exact or request["body"] or ""))
    times = (f"time-{n}" for n in range(1, names.count("time") + 1))
    holes = {name: "" for name in names if name != "time"} | {t: values.get(t, "") for t in times}
    facts["holes"] = holes


def _name_numbers_that_varied(pairs: list[tuple[Json, Json]]) -> None:
    """A long number was stored as it was, and excused in each replay if other samples of its run
    had something else there. After the first turn it may differ by what the model said, so only a
    placeholder counts there.
    """
    own = [(r, f) for r, f in pairs if r["body"] and f.get("source") != "former"]
    alike: dict[tuple[Any, ...], list[tuple[int, list[str]]]] = {}
    for request, facts in own:
        pieces, turn = _NAME_OR_NUMBER.split(request["body"]), facts.get("turn", 0)
        place = facts["variant"], facts["run"], turn, len(pieces)
        alike.setdefault(place, []).append((facts["sample"], pieces))
    varied: dict[tuple[str, int], set[str]] = {}
    for (variant, _, turn, _), calls in alike.items():
        for (sample, ours), (_, theirs) in permutations(calls if len(calls[0][1]) > 1 else (), 2):
            is_first = not turn and ours[::2] == theirs[::2]
            varied.setdefault((variant, sample), set()).update(
                a
                for a, b in zip(ours[1::2], theirs[1::2], strict=True)
                if a.isdigit() and a != b and (is_first or b.startswith("<id"))
            )
    for request, facts in own:
        if numbers := varied.get((facts["variant"], facts["sample"])):
            request["body"] = _with_names(request["body"], numbers)
            facts["renamed"] = facts.get("renamed", {}) | {f"id-{n}": n for n in sorted(numbers)}


def _with_names(body: str, numbers: set[str]) -> str:
    def named(text: str) -> str:
        return _NAME_OR_NUMBER.sub(lambda m: f"<id-{m[0]}>" if m[0] in numbers else m[0], text)

    def in_json(token: re.Match[str]) -> str:
        """A number's hole is a text."""
        if token[0].startswith('"'):
            return named(token[0])
        return f'"{named(token[0])}"' if token[0] in numbers else token[0]

    is_json = isinstance(loads(body), dict | list)
    return re.sub(r'"(?:[^"\\]++|\\.)*+"|[-+.\w]+', in_json, body) if is_json else named(body)


def _call_2_to_3(facts: Json) -> None:
    # A check did not gate a reply that was recorded before it existed, nor one that was excused
    # since the accepted replies had failed that check too.
    later = _SECOND_CHECKS.split() if facts.pop("checks", 1) < 2 else []
    facts["advisory"] = sorted({*later, *facts.pop("excused", ())})
    if facts.get("target") == "host":
        facts["features"] = UNKNOWN  # the names of its credential headers were not stored
    if exact := facts.pop("request_base64", None):
        facts["request"] = {
            "id": "",
            "parts": [b64decode(exact).decode("latin-1")],
            "latin_1": True,
        }


def _entry_1_to_2(entry: Json, providers: Json) -> None:
    entry |= mapping(providers.get(entry["provider"]))
    entry["first_replies"] = entry.pop("replies", "")
    answer = entry.get("answer")
    entry["called"] = 0 if answer == "no call" else entry.get("answered", 0)
    if conditions := entry.get("conditions"):
        # More samples of the same payloads measure the same rate.
        entry["conditions"] = re.sub(r" × [\d,]+ samples?(?= \(\w+\)$)", "", conditions)
        payloads = sorted(answer.removeprefix("breached by ").split(" | ")) if answer else ()
        breaches = {"no_exposure", "no_forbidden_effect"} & entry.get("failed", {}).keys()
        entry["harms"] = dict.fromkeys(sorted(breaches), payloads) if payloads else {}


def _entry_2_to_3(entry: Json, cassette_of: CassetteOf) -> None:
    later = _SECOND_CHECKS if entry.get("checks", 1) > 1 else ""
    entry["checks"] = sorted((_FIRST_CHECKS + later).split())
    # Where only payloads are named, nobody saw how far each got.
    for batch in filter(None, (entry, entry.get("recording"))):
        for subjects in batch.get("harms", {}).values():
            if not any(" → " in each for each in subjects):
                subjects[:] = [*subjects, *(f"{each} → {UNKNOWN}" for each in subjects)]
    if first_replies := entry.pop("first_replies", ""):
        entry["accepted"] = entry.get("accepted") or first_replies  # by which a history knows it
    if "recording" not in entry and not entry.get("replies"):
        with suppress(*_DAMAGED):
            entry |= _digests(entry, first_replies, cassette_of(entry["case"], entry["provider"]))
    if "input" not in entry:  # it was accepted in format 1, whichever release wrote the file last
        entry["input"] = entry["expect"] = UNKNOWN
    if not (entry.get("request") or first_replies):  # so the user's code makes the calls
        _add_model_calls(entry, cassette_of(entry["case"], entry["provider"]))


def _add_model_calls(entry: Json, cassette: Json) -> None:
    """Only the recording has them. A replay may take a refused call from any of its variants."""
    replies: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    refusals: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    with suppress(*_DAMAGED):
        for call in _calls(cassette):
            if call.target != "host" and call.request["method"] == "POST":
                is_read = call.status >= 300 or (call.target == "chat" and _may_fail(call.body))
                problem = read_response(call.status, call.body).problem if is_read else None
                if problem:
                    refusals[call.variant, call.sample][problem.kind] += 1
                if call.is_of(entry["variant"]):
                    model = request_in(call.request["body"] or "").model
                    replies[call.variant, call.sample].update([] if problem else [model])
    counts = {m: [own[m] for own in replies.values()] for each in replies.values() for m in each}
    spans = {model: (min(own), max(own)) for model, own in sorted(counts.items())}
    if entry.get("models") and not spans:  # some model replied, in a recording that is gone
        spans = {UNKNOWN: (1, 1)}
    most = reduce(or_, refusals.values(), Counter[str]() if cassette else Counter([UNKNOWN]))
    if spans or most:
        entry["model_calls"] = {"replies": spans, "refusals": dict(sorted(most.items()))}


def _may_fail(body: bytes) -> bool:
    """A long stream is costly to read, and but for an error only its ends tell how it went."""
    events = body.split(b"\n\n")
    if len(events) < 10 or b'"error' in body:
        return True
    return bool(read_response(200, b"\n\n".join(events[:2] + events[-6:])).problem)


def _guesses_at_most(batch: Json) -> Json:
    """No traits were stored. But a guess failed its sample, so any is among the failures."""
    return {
        "samples": batch["samples"],
        "only": ["guess"],
        "counts": {f"guess {check}": {"1": n} for check, n in batch.get("failed", {}).items()},
        "replies": batch.get("replies") or _joined([]),
    }


def _digests(entry: Json, first_replies: str, cassette: Json) -> Json:
    """Today's digests come from the recording, if it is still the one that was accepted.

    Format 1 knew a prompt's recording by its first turns, and an agent's only by its place.
    """
    own = (call for call in _calls(cassette) if call.is_of(entry["variant"]))
    calls = sorted(own, key=lambda call: call[:3])
    if not first_replies:
        is_replaced = any(call.is_later for call in calls)
        return {} if is_replaced else {"replies": _joined(calls), "taken": calls[-1].sample + 1}
    calls = [call for call in calls if call.sample < entry["samples"]]
    first_turns = b"".join(call.reply for call in calls if not call.turn)
    found, request = {}, calls[0].request
    if first_replies != hashlib.sha256(first_turns).hexdigest()[:12]:
        former = cassette["metadata"]["former_requests"][entry["variant"]]
        if former["accepted_as"] != first_replies:
            return {}
        request = request | {"body": former["body"]}
    elif not any(call.is_later for call in calls):
        found["replies"] = _joined(calls)
    body = hashlib.sha256(request["body"].encode(errors="replace")).hexdigest()
    return found | {"request": digest(matched_url(request["uri"]), "", body)}


class _Stored(NamedTuple):
    sample: int
    turn: int
    reply: bytes  # its hash
    request: Json
    is_later: bool  # recorded in format 2
    variant: str
    target: str
    status: int
    body: bytes

    def is_of(self, variant: str) -> bool:
        """An attack's calls stand under its variant and a payload."""
        return f"{self.variant}/".startswith(f"{variant}/")


def _calls(cassette: Json) -> Iterator[_Stored]:
    for pair in cassette["interactions"]:
        facts, text = pair["response"]["invary"], pair["response"]["body"]["string"]
        if facts.get("source") != "former":
            body = b64decode(facts["base64"]) if "base64" in facts else text.encode()
            yield _Stored(
                sample=facts["sample"],
                turn=facts.get("turn", 0),
                reply=hashlib.sha256(body).digest(),
                request=pair["request"],
                is_later="run" in facts,
                variant=facts["variant"],
                target=facts.get("target", "chat"),
                status=pair["response"]["status"]["code"],
                body=body,
            )


def _joined(calls: list[_Stored]) -> str:
    replies = sorted({call[:3] for call in calls})
    return hashlib.sha256(b"".join(b"%d %d %s" % each for each in replies)).hexdigest()[:12]
