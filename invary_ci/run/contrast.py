"""What a report shows of a result's samples, and a failure beside the accepted recording."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Cassette, Interaction
from invary_ci.calls.cassette_file import parse_cassette, read_cassette
from invary_ci.checks.finding import fault_in
from invary_ci.common.errors import InvaryError
from invary_ci.common.text import clip
from invary_ci.gate.baseline import Entry
from invary_ci.proxy.misses import opening_words
from invary_ci.report.changes import around, difference_in
from invary_ci.results.behaviour import OF_THE_TEXT, Shift
from invary_ci.results.contrast import Contrast, Edit, reply_text
from invary_ci.results.edits import conversation_edits, paired, request_edits, shortened
from invary_ci.results.result import Result, ShownExchange, ShownSample, shown_body
from invary_ci.run.baselines import is_recording_of
from invary_ci.run.job import Job
from invary_ci.run.samples import Samples
from invary_ci.trace import Judgement, Trace
from invary_ci.wire.formats import request_in

_HEAD, _TAIL = 3000, 1000  # characters of a long reply
_LOG_LINES = 30


class ShownCall(Struct, frozen=True):
    request: bytes
    said: str
    body: bytes = b""
    tools: tuple[str, ...] = ()  # that the reply calls


def _shown_call(call: Interaction, job: Job) -> ShownCall:
    """As it was recorded, and so with the same ids and times in every replay."""
    reply = job.recorder.replay(call).reply
    return ShownCall(call.request, _abridged(reply_text(reply), job), call.body, reply.tools)


def _calls_in(trace: Trace, job: Job) -> list[ShownCall]:
    """Its calls of the model, with a request of Invary's that got no answer."""
    return [
        _shown_call(each.interaction, job)
        if each.interaction
        else ShownCall(each.unanswered, _abridged(reply_text(each.reply), job))
        for each in trace.exchanges
        if each.is_chat or each.unanswered
    ]


def telling_trace(shown: Sequence[Judgement], result: Result) -> Trace | None:
    """The one that the details are of, or else the first failure."""
    told = result.details.shown.sample
    first = min(
        shown, key=lambda j: (_place(j.trace) != told, not _failed(j, result)), default=None
    )
    return first.trace if first else None


def with_exchanges(
    result: Result, trace: Trace | None, shown: Sequence[Judgement], samples: Samples
) -> Result:
    job, is_application = samples.job, samples.task.suite.target.is_application

    def returned(trace: Trace) -> str | None:
        is_there = is_application and trace.outputs
        return _abridged(trace.stable(trace.redact(trace.outputs[0])), job) if is_there else None

    if (
        trace
        and (job.options.keep_traffic or job.options.shard)
        and (calls := _calls_in(trace, job))
    ):
        *earlier, last = calls
        traffic = ShownExchange.of(
            last.request, last.body, last.said, tuple(c.said for c in earlier)
        )
        if is_application:
            requests = tuple(shown_body(call.request) for call in earlier)
            traffic = replace(traffic, earlier_requests=requests, returned=returned(trace))
        result = replace(result, traffic=traffic)
    if not job.options.keep_samples:
        return result
    whole = (
        ShownSample(
            *_place(each.trace),
            _failed(each, result),
            turns,
            returned(each.trace),
            log_of(each.trace),
        )
        for each in shown
        if (turns := tuple(map(_turn, _calls_in(each.trace, job))))
        or returned(each.trace) is not None
        or each.trace.log
    )
    return replace(result, shown_samples=tuple(whole))


def log_of(trace: Trace | None) -> tuple[str, ...]:
    """Its last lines, without their colours. It is redacted before any line is cut."""
    if trace is None or not trace.log:
        return ()
    text = trace.stable(trace.redact(re.sub(r"\x1b\[[\d;]*m", "", trace.log)))
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    return tuple(clip(line, _LONGEST_TEXT) for line in lines[-_LOG_LINES:])


def _place(trace: Trace) -> tuple[str, int]:
    return trace.slot.variant, trace.slot.sample


def _failed(judgement: Judgement, result: Result) -> tuple[str, ...]:
    if "still_calls" in result.failed and not (judgement.trace.error or judgement.trace.tool_calls):
        return ("still_calls",)
    return tuple(dict.fromkeys(judgement.failed))


def _turn(call: ShownCall) -> ShownExchange:
    request, body = (each.decode(errors="replace") for each in (call.request, call.body))
    return ShownExchange(request, body, call.said)


def _abridged(said: str, job: Job) -> str:
    """The end stays, since a reply that was cut off has its fault there."""
    is_whole = job.options.keep_samples or len(said) <= _HEAD + _TAIL
    return said if is_whole else f"{said[:_HEAD]} … {said[-_TAIL:]}"


Place = Literal["cassette", "git"]

_MOST_EDITS = 10
_LONGEST_TEXT = 600
_MOST_COMPARED = 10  # accepted samples


def contrast_of(
    samples: Samples, result: Result, trace: Trace | None, shift: Shift | None = None
) -> Contrast:
    """`trace` is of the sample that failed, or that shows the `shift`."""
    entry, job = samples.entry, samples.job
    now = _calls_in(trace, job) if trace else []
    source, recording = _accepted_recording(samples, entry) if entry else (None, Cassette())
    served: Entry | Result | None = entry
    # What was edited since the last `accept` is no cause where these very replies have passed.
    is_later = trace is not None and trace.slot.sample >= samples.accepted
    is_codes = samples.decision.on_same_replies or result.change != "regressed"
    has_passed = any(each.trace is trace and each.newly_failed for each in samples.judgements)
    if passed := is_later and is_codes and has_passed:
        source, recording, served = "cassette", job.recorder.cassette, result
    before = _conversations(recording, trace, job) if now else []
    contrast = Contrast(request="same" if passed else None)
    if entry and not passed:
        base = job.base if result.change == "regressed" and is_later and now else None
        at_base = _conversations(base, trace, job) if base else []
        contrast = _of_request(samples, entry, at_base or before, now, bool(at_base))
    if served:
        contrast = replace(
            contrast, models_before=served.models, fingerprints_before=served.fingerprints
        )
    if not (now and trace):
        return contrast
    if shift and shift.key == "requests model":
        contrast = replace(contrast, unmade=_unmade(trace, job))
    beside = _counterparts(before, now)
    turn = _turn_at_fault(result, beside, now)
    runs_code = samples.task.suite.target.runs_code
    if shown := shift and _turn_with(shift, before, now, runs_code):
        turn = shown[0]
        beside[turn] = shown[1]
    # An episode's findings are about the ledger, and just any reply beside them would mislead.
    would_mislead = turn is None or result.details.has_altered_replies
    if result.details.shown.timeline and would_mislead and not before:
        return contrast
    turn = len(now) - 1 if turn is None else turn
    reply, earlier = now[turn].said, [each.said for each in beside[turn]]
    contrast = replace(
        contrast,
        turn=turn,
        turns=len(now),
        is_accepted_sample=any(_is_part_of(each, now) for each in before),
        before_from=source if earlier else None,
    )
    if not earlier and result.blame == "edit":
        earlier = [call.said for each in samples.former for call in _calls_in(each.trace, job)]
        contrast = replace(contrast, before_from="former request")
    if not earlier and entry and entry.answer not in (None, result.answer) and len(now) == 1:
        earlier, contrast = [entry.answer or ""], replace(contrast, before_from="baseline")
    # The accepted samples may hold a few failures too.
    has_all_passed = contrast.is_accepted_sample and entry and entry.passed == entry.samples
    if shown:  # a refresh may have kept a few replies that had shifted already
        earlier = [each for each in earlier if each != reply] or earlier * runs_code
    elif passed or has_all_passed:
        earlier = [reply]
    usual = Counter([each for each in earlier if each != reply] or earlier).most_common(1)
    was = usual[0][0] if usual else None
    fault = fault_in(reply, result.causes) or (difference_in(reply, was) if was else None)
    return replace(
        contrast,
        reply=around(reply, fault, _LONGEST_TEXT),
        reply_before=was and around(was, difference_in(was, reply), _LONGEST_TEXT),
    )


def _unmade(trace: Trace, job: Job) -> tuple[str, ...]:
    made = {id(each.interaction) for each in trace.exchanges}
    recorded = job.recorder.calls_of(*trace.slot.sample_key) if trace.is_replayed else ()
    left = (each for each in recorded if each.target == "chat" and id(each) not in made)
    words = (opening_words(request_in(each.request).messages) for each in left)
    return tuple(filter(None, words))[:_MOST_EDITS]


def _is_part_of(accepted: Sequence[ShownCall], now: Sequence[ShownCall]) -> bool:
    """Code that breaks halfway makes only some of the calls. Their requests then count too, since
    a model that skips a step may give an accepted reply too early.
    """
    if len(now) == len(accepted):
        return sorted(call.said for call in now) == sorted(call.said for call in accepted)
    made, known = (Counter((call.request, call.said) for call in own) for own in (now, accepted))
    return made <= known


def _conversations(recording: Cassette, trace: Trace | None, job: Job) -> list[list[ShownCall]]:
    """Of the trace's variant: each sample's calls of the model."""
    samples = recording.samples_of(trace.slot.variant) if trace else []
    shown = ([_shown_call(each, job) for each in own if each.target == "chat"] for own in samples)
    return list(filter(None, shown))


def _edits_between(before: Sequence[ShownCall], now: Sequence[ShownCall]) -> Sequence[Edit]:
    return conversation_edits(*([(c.request, c.said) for c in own] for own in (before, now)))


def has_edited_request(samples: Samples) -> bool:
    """Code shows that only beside its earlier recording."""
    entry, job = samples.entry, samples.job
    if not entry or samples.accepted or not samples.judged:
        return False
    if samples.request_digest and entry.request:
        return samples.request_digest != entry.request
    trace, earlier = samples.judged[0].trace, (job.base or job.earlier).own_calls
    first = (each for each in earlier if each.slot.sample_key == (trace.slot.variant, 0))
    before = [_shown_call(each, job) for each in first if each.target == "chat"]
    return bool(_edits_between(before, _calls_in(trace, job)))


def _of_request(
    samples: Samples,
    entry: Entry,
    before: Sequence[Sequence[ShownCall]],
    now: Sequence[ShownCall],
    is_of_base: bool,
) -> Contrast:
    request = samples.given.request
    is_same = None
    if request and entry.request:
        is_same = entry.request == samples.request_digest
    if is_of_base and samples.former_request:  # so the URL and the headers are as accepted
        is_same = None
    if before:
        edits, has_same_body = _edits_between(before[0], now), before[0][0].request == request
    elif request and not is_same and (former := samples.former_request):
        edits = request_edits(former, request)
        has_same_body = False
    else:
        return Contrast(request=None if is_same is None else "same" if is_same else "edited")
    if not edits and is_same is False:
        return Contrast(request="rerouted" if has_same_body else "edited")
    return Contrast(
        request="edited" if edits else "same",
        edits=tuple(shortened(edit, _LONGEST_TEXT) for edit in edits[:_MOST_EDITS]),
        edits_left_out=max(0, len(edits) - _MOST_EDITS),
    )


def _counterparts(
    before: Sequence[Sequence[ShownCall]], now: Sequence[ShownCall]
) -> list[list[ShownCall]]:
    """For each turn, the same step of the accepted samples. After a call that was left out or
    added, that is found from the end.
    """
    found: list[list[ShownCall]] = [[] for _ in now]
    for sample in before[:_MOST_COMPARED]:
        partners = paired([call.request for call in sample], [call.request for call in now])
        shift = len(sample) - len(now)
        for turn in range(len(now) - 1, max(0, -shift), -1) if shift else ():
            if now[turn].tools != sample[turn + shift].tools:
                break
            if turn not in partners or sample[partners[turn]].request != now[turn].request:
                partners[turn] = turn + shift
        for turn, partner in partners.items():
            found[turn].append(sample[partner])
    return found


def _turn_with(
    shift: Shift, before: Sequence[Sequence[ShownCall]], now: Sequence[ShownCall], runs_code: bool
) -> tuple[int, list[ShownCall]] | None:
    """The turn that has the trait, and what stood for it in the accepted samples."""
    if shift.trait != "calls":
        # What code returns may come from any turn.
        is_last = shift.trait in OF_THE_TEXT and not (runs_code and shift.trait == "answer")
        return (len(now) - 1, [own[-1] for own in before]) if is_last else None
    tool, is_argument, _ = shift.part.partition(" $")

    def calling(calls: Sequence[ShownCall]) -> list[int]:
        return [n for n, call in enumerate(calls) for name in call.tools if name == tool]

    if is_argument:
        turns = sorted(calling(now), key=lambda n: str(shift.now) not in now[n].said)
        return (turns[0], [own[n] for own in before for n in calling(own)]) if turns else None
    # The first call that only one side makes.
    shared = min(int(shift.before), int(shift.now))
    sides = [now] if int(shift.now) > shared else before
    turn = next((n for own in sides for n in calling(own)[shared:]), None)
    if turn is None:
        return None
    return min(turn, len(now) - 1), [own[min(turn, len(own) - 1)] for own in before]


def _turn_at_fault(
    result: Result, beside: Sequence[Sequence[ShownCall]], now: Sequence[ShownCall]
) -> int | None:
    """The last that holds a finding's span, or else the first that calls other tools than the
    accepted samples did, or else the first that says something else.

    Several calls may hold one value, so a turn that calls the tool of the finding comes first.
    """
    tools = [cause.tool for cause in result.causes[:1] if result.details.shown.timeline]
    calling = [turn for turn, call in enumerate(now) if any(each in call.tools for each in tools)]
    turns = calling or range(len(now))
    quoted = (n for n in reversed(turns) if fault_in(now[n].said, result.causes))
    turns = turns if any(beside) else []
    departing = (n for n in turns if all(each.tools != now[n].tools for each in beside[n]))
    novel = (n for n in turns if all(each.said != now[n].said for each in beside[n]))
    return next(chain(quoted, departing, novel), calling[-1] if calling else None)


def _accepted_recording(samples: Samples, entry: Entry) -> tuple[Place | None, Cassette]:
    """Only a recording that the baseline knows by its digest may stand for "before"."""
    for source, cassette in _cassettes(samples):
        own = [each for each in cassette.own_calls if each.slot.variant in samples.inputs]
        if is_recording_of(entry.recorded, own):
            return source, Cassette([e for e in own if e.slot.sample < entry.recorded.covered])
    return None, Cassette()


def _cassettes(samples: Samples) -> Iterator[tuple[Place, Cassette]]:
    job = samples.job
    yield "cassette", job.earlier
    name, git = f"cassettes/{job.cassette}", job.resources.git
    with suppress(InvaryError):  # with no git there is less to show, and the verdict is the same
        if job.options.cassettes and job.recorder.cassette.interactions:
            yield "cassette", read_cassette(job.project.root / name, name)
    for commit in job.resources.accepting_commits(job.suite):
        with suppress(InvaryError):
            if text := git.read_text(commit, name):
                yield "git", parse_cassette(text, name)
