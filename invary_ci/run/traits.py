"""Reading a sample's traits from its trace, with no model, and what a result's are held to."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction
from invary_ci.checks.check import CHECKS
from invary_ci.checks.replies.answers import NO_CALL, AnswerRule, canonical
from invary_ci.checks.replies.markup import without_thoughts
from invary_ci.common.caching import lazy_pattern
from invary_ci.common.clock_readings import readings_in
from invary_ci.common.paths import JsonPath, leaves_by_path, show_path
from invary_ci.common.records import digest
from invary_ci.common.returned import ANY, is_duration, storable
from invary_ci.common.text import clip
from invary_ci.common.walks import values_in
from invary_ci.gate.baseline import Entry
from invary_ci.gate.traits import PROSE, UNKNOWN, WRITES, Reading, type_of
from invary_ci.proxy.recording import is_write
from invary_ci.results.behaviour import (
    ALWAYS_HELD,
    COST_UNIT,
    ERROR,
    GUESS,
    Held,
    answer_key,
    trait_of,
)
from invary_ci.run.job import Job
from invary_ci.run.same_replies import recorded_key
from invary_ci.run.suite import Case, Variant
from invary_ci.run.text_traits import marks_of, refusal_of
from invary_ci.run.usage import spent_on
from invary_ci.trace import Judgement, Trace
from invary_ci.wire.formats import request_in
from invary_ci.wire.values import leaves, loads, mapping, sequence

# Anything longer is prose, whose wording is free. A tool acts on what it is given, so that may be
# longer, as an address is.
_WORDS_OF_AN_ANSWER, _WORDS_OF_AN_ARGUMENT, _LONGEST_VALUE = 3, 6, 100
_DEEPEST, _MOST_KEYS = 4, 100
_WORD = lazy_pattern(r"[\u3040-\u9fff]{1,3}|[\u0e00-\u0eff]{1,5}|[^\s\u3040-\u9fff\u0e00-\u0eff]+")
_IN_A_FENCE = re.compile(r"```\w*+\s*+(.*)```", re.DOTALL)
_HOLE = re.compile(r"<[a-z][\w-]{1,30}>|\[redacted")
_ID_IN_A_PATH = re.compile(r"/(?!v\d+(?:/|$))[^/\d<@]*+[\d<@][^/]*")
# A query, a command or a formula has signs that prose lacks, and no sentence.
_STATEMENT = lazy_pattern(
    r"(?!.*(?:\w[.!?。！？](?:\s|$)|[。！？]|://|\*\*|</)).*(?:[=*<>|]|\w\(|\s--?[a-z])"
)
_LONGEST_STATEMENT = 300
_comparable = AnswerRule().comparable

Spellings = dict[str, tuple[str, ...]]
MayVary = Callable[[str, Any], bool]  # whether the value at a key can differ by itself


class _Values:
    """What a trace tells of the values in it."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        is_code = trace.given.request is None
        self.may_vary: MayVary = _varying_in(trace) if is_code else _is_redacted

    def is_exact(self, text: str) -> bool:
        """Its every word counts, however many it has."""
        if len(text) > _LONGEST_STATEMENT or _is_short(text, 1):
            return False
        return bool(_STATEMENT.match(" ".join(text.split()))) or text in self._listed

    @cached_property
    def _listed(self) -> set[str]:
        chats = self._trace.chats
        requests = (e.request or request_in(e.interaction.request) for e in chats if e.interaction)
        return {text for each in requests for text in _enums_in([each.tools, each.output_schema])}


def _is_redacted(key: str, value: Any) -> bool:
    return "[redacted" in str(value)


def _enums_in(schema: Any) -> Iterator[str]:
    for part in values_in(schema):
        yield from (each for each in sequence(mapping(part).get("enum")) if isinstance(each, str))


def read_traits(judgement: Judgement, job: Job) -> Reading:
    trace = judgement.trace
    is_code = trace.given.request is None
    stored = trace.portable if is_code else trace.with_secret_holes
    known = _Values(trace)
    reading = Reading({}, {}, {}, _said_in(trace) if is_code else "")
    by_tool: dict[str, list[Any]] = {}
    for call in trace.held_calls:
        arguments = loads(stored(call.raw_arguments or "{}"))
        by_tool.setdefault(clip(stored(call.name), 80), []).append(arguments)
    for name, arguments in by_tool.items():
        reading.counts[key := f"calls {name}"] = len(arguments)
        reading.values.update(_fields(reading, key, arguments, _WORDS_OF_AN_ARGUMENT, known))
    if is_code:
        reading.counts.update(Counter(_requests(trace)))
        steady = job.recorder.recorded(*recorded_key(trace)).steady_reads
        reading = replace(reading, steady_reads=steady)
    last = trace.replies[-1].choices[0] if trace.chats else None
    said = without_thoughts(last.last_text or last.text).strip() if last else ""
    # A test and a control return nothing, so there the model speaks.
    returned = max(trace.outputs, key=len, default="").strip() if is_code else ""
    value = loads(stored(returned)) if returned.startswith(("{", "[")) else None
    is_text = value is None and returned not in ("", "null")
    has_answer = is_text or bool(last and not last.calls)
    prose = _read_text(reading, stored(returned if is_text else said), known, has_answer)
    if is_text and reading.values.get("answer $") == (PROSE,):
        # Nothing can be held in the prose that code makes of a reply, but the reply's fields can.
        of_reply = Reading({}, {}, {}, "")
        _read_text(of_reply, stored(said), known, has_answer=False)
        reading.values.update(of_reply.values | reading.values)
    if value is not None:
        # Code may add a key to it, as on the same replies, so only the fields are read there.
        for key in [key for key in reading.values if trait_of(key) == "answer"]:
            del reading.values[key]
        for key, own in _fields(reading, "answer", [value], _WORDS_OF_AN_ANSWER, known).items():
            reading.values[key] = own[1:] if own[0].startswith("{") else own
    refusals = {refusal_of(each) for each in {prose, said}} - {None}
    if last and (last.refused or last.finish_reason == "content_filter"):
        refusals.add("refusal")
    reading.counts.update({min(filter(None, refusals)): 1} if refusals else {})
    for value in judgement.recorded.returned if judgement.recorded else ():
        for key in holes_in(value):
            reading.values[key] = (UNKNOWN,)
    reading.counts.update({f"{GUESS} {check}": 1 for check in judgement.guessed})
    reading.counts.update(trace.failures)
    for kind, _ in trace.conduct.errors if trace.conduct else ():
        reading.counts[f"{ERROR} {kind}"] = 1
    reading.sizes.update(_sizes(trace, job))
    is_prose = said and reading.values.get("answer $") == (PROSE,)
    return replace(reading, prose=digest(said)[:8]) if is_prose else reading


def _said_in(trace: Trace) -> str:
    """A digest for each reply, after a mark that tells no reply at all from nothing known."""
    choices = (choice for reply in trace.replies for choice in reply.choices)
    digests = (digest(c.text, [(e.name, e.arguments) for e in c.calls]) for c in choices)
    return " ".join([">", *digests])


def _read_text(reading: Reading, text: str, known: _Values, has_answer: bool) -> str:
    """Returns its prose, which in JSON is the texts."""
    if not text:
        return ""
    reading.sizes["length"], prose = len(text), text
    fenced = _IN_A_FENCE.fullmatch(text)
    inner = fenced[1] if fenced else text
    if isinstance(value := inner.startswith(("{", "[")) and loads(inner), dict | list):
        reading.counts["format fence" if fenced else "format json"] = 1
        reading.values.update(_fields(reading, "answer", [value], _WORDS_OF_AN_ANSWER, known))
        prose = "\n".join(each for each in leaves(storable(value)) if isinstance(each, str))
    elif has_answer:
        bare = " ".join(text[: 2 * _LONGEST_VALUE].strip(".!。*`\"'").casefold().split())
        if _is_short(bare, _WORDS_OF_AN_ANSWER):
            own = (
                UNKNOWN
                if known.may_vary("answer $", text)
                else json.dumps(bare, ensure_ascii=False)
            )
            reading.values["answer $"] = (own,)
        else:
            reading.values["answer $"] = (PROSE,)
    reading.counts.update(dict.fromkeys(marks_of(prose), 1))
    return prose


def _fields(
    reading: Reading, name: str, values: Sequence[Any], words: int, known: _Values
) -> Spellings:
    """Each place's values, in any order. The items of a list share a place."""
    found: Spellings = {}
    places: list[tuple[JsonPath, Sequence[Any]]] = [((), values)]
    for path, own in places:
        key = f"{name} {show_path(path)}"
        found[key] = _spellings(key, own, words, known)
        if len(own) == 1 and isinstance(own[0], str) and known.is_exact(own[0]):
            reading.texts[key] = ""
        elif found[key][0] == "a text" and len(own) == 1 and len(own[0]) <= _LONGEST_VALUE:
            reading.texts[key] = json.dumps(own[0], ensure_ascii=False)
        if len(path) < _DEEPEST and len(places) < _MOST_KEYS and UNKNOWN not in found[key]:
            objects = [each for each in own if isinstance(each, dict)]
            for field in sorted({field for each in objects for field in each})[:_MOST_KEYS]:
                places.append(((*path, field), [each[field] for each in objects if field in each]))
            if items := [item for each in own if isinstance(each, list) for item in each]:
                places.append(((*path, ...), items))
    return found


def _spellings(key: str, values: Sequence[Any], words: int, known: _Values) -> tuple[str, ...]:
    exact, varies = set(), False
    for value in values:
        if isinstance(value, dict):
            varies = varies or any(known.may_vary("", field) for field in value)
            exact.add(f"{{{', '.join(sorted(value))}}}")
        elif isinstance(value, list):
            exact.add("a list")
        elif isinstance(value, str) and not _is_short(value, words):
            is_exact = known.is_exact(value)
            varies = varies or (is_exact and known.may_vary(key, value))
            text = " ".join(value.split()).removesuffix(";") if is_exact else ""
            exact.add(json.dumps(text, ensure_ascii=False) if is_exact else "a text")
        else:
            varies = varies or known.may_vary(key, value)
            exact.add(
                json.dumps(value, ensure_ascii=False)
                if isinstance(value, str)
                else canonical(value)
            )
    types = " or ".join(sorted(set(map(type_of, exact))))
    return (types, UNKNOWN) if varies else (_comparable(", ".join(sorted(exact))), types)


def _is_short(text: str, words: int) -> bool:
    return len(text) <= _LONGEST_VALUE and len(_WORD.findall(text)) <= words


def _varying_in(trace: Trace) -> MayVary:
    """Code may add the clock, a duration or a fresh id. A date in its input is fixed."""
    first = next((each.interaction.request for each in trace.chats if each.interaction), b"")
    fixed = first if trace.fixed_text is None else trace.fixed_text.encode(errors="replace")

    def may_vary(key: str, value: Any) -> bool:
        text = str(value)
        dates = (text[start:end].encode(errors="replace") for start, end in readings_in(text))
        if _HOLE.search(text) or any(each not in fixed for each in dates):
            return True
        return key.startswith("answer") and is_duration(key, value)

    return may_vary


def holes_in(value: Any) -> Iterator[str]:
    """Where the cassette knows that two runs on the same replies differ."""
    for path, leaf in leaves_by_path(value):
        if isinstance(leaf, str) and ANY in leaf:
            yield answer_key(tuple(... if isinstance(step, int) else step for step in path))


def _requests(trace: Trace) -> Iterator[str]:
    """A turn that answers a tool goes on with its conversation, however many the model takes."""
    replies = trace.replies
    for _ in range(bool(replies) + sum(not before.calls for before, _ in pairwise(replies))):
        yield "requests model"
    for each in trace.exchanges:
        if each.interaction and is_write(each.interaction):
            yield from (WRITES, _request_key(each.interaction))
    yield from (f"requests {clip(trace.portable(route), 80)}" for route in trace.backend_writes)
    yield from reads_in(trace)


def reads_in(trace: Trace) -> set[str]:
    calls = (each.interaction for each in trace.exchanges if not each.is_chat)
    return {_request_key(call) for call in calls if call and not is_write(call)}


def _request_key(call: Interaction) -> str:
    url = urlsplit(call.url)
    path = clip(_ID_IN_A_PATH.sub("/*", url.path), 100)
    return "requests " + (f"{call.method} {url.netloc}{path}" if call.target == "host" else path)


def _sizes(trace: Trace, job: Job) -> dict[str, float]:
    """Nought means that nobody counted, except in a cache."""
    used = spent_on(trace.exchanges, job.provider, job.project)
    sizes = {
        "tokens": used.output_tokens,
        "cost": (used.whole_cost or 0) / COST_UNIT,
        "cost input": used.input_tokens,
        "latency": sum(each.interaction.latency_ms for each in trace.chats if each.interaction),
    }
    known = {key: size for key, size in sizes.items() if size}
    return known | ({"cache": used.cache_read_tokens} if used.input_tokens else {})


class Behaviour:
    def __init__(self, case: Case, variant: Variant, job: Job, proposed: Entry | None) -> None:
        self._case, self._variant, self._job = case, variant, job
        entry = job.entry(variant.name)
        own = proposed if proposed and self._is_alike(proposed) else None
        base = entry if entry and self._is_alike(entry) else None
        # The one whose traits hold, and the base's if a change has accepted others. A change may
        # accept what it likes, since its review lists that.
        self.entries: tuple[Entry | None, Entry | None] = base, None
        if own and not own.traits.only:
            is_other = base and base.recorded.traits != own.recorded.traits
            self.entries = own, base if is_other else None
        self.held = self._held_by(self.entries[0]) if self.entries[0] else Held()
        is_on = case.held_to == "called" and job.check_settings.uses_built_in("still_calls")
        self._holds_a_call = is_on and entry is base
        self._readings: dict[int, Reading] = {}  # by the identity of a trace

    def _is_alike(self, entry: Entry) -> bool:
        """Another input may rightly get anything."""
        variant = self._variant
        return entry.may_be_of(variant.given.digest) and entry.conditions == variant.conditions

    def _held_by(self, entry: Entry) -> Held:
        case, left = self._case, list(self._case.judged_by_rules())
        left += [f"{GUESS} {check}" for check in CHECKS if check not in entry.checks]
        # A new `expect` says itself which calls are right now.
        is_edited = entry.own_expect != case.expect_digest
        is_free = case.held_to == "called" and "still_calls" in self._job.check_settings.off
        traits = frozenset(filter(entry.traits.has_read, case.hold | ALWAYS_HELD))
        return Held(traits, (*left, *["calls"] * (is_edited or is_free)))

    def reading(self, judgement: Judgement) -> Reading:
        if (known := id(judgement.trace)) not in self._readings:
            self._readings[known] = read_traits(judgement, self._job)
        return self._readings[known]

    def made_call(self, judgement: Judgement) -> bool | None:
        """For `still_calls`. None where the case is not held to that."""
        is_held = self._holds_a_call and not judgement.trace.error
        return judgement.answer != NO_CALL if is_held else None
