"""Setting a failure beside the recording that was accepted, wherever that still is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from invary_ci.base.errors import InvaryError
from invary_ci.calls.cassette import Cassette, Interaction, parse_cassette, read_cassette
from invary_ci.checks.finding import fault_in
from invary_ci.gate.baseline import Entry, baseline_name
from invary_ci.report.marking import around, difference_in
from invary_ci.results.contrast import Contrast
from invary_ci.results.edits import conversation_edits, request_edits, shortened
from invary_ci.results.result import Result, grouped
from invary_ci.run.samples import Samples, replies_digest
from invary_ci.run.shown import ShownCall, calls_in, shown_call
from invary_ci.trace import Trace

Place = Literal["cassette", "git"]

_MOST_EDITS = 10
_LONGEST_TEXT = 600
_MOST_COMMITS = 4


def contrast_of(samples: Samples, result: Result, trace: Trace | None) -> Contrast:
    """`trace` is of the sample that failed."""
    entry, job = samples.entry, samples.job
    now = calls_in(trace, job) if trace else []
    source, recording = _accepted_recording(samples, entry) if entry else (None, [])
    chats = (each for each in recording if each.target == "chat")
    own = (each for each in chats if trace and now and each.slot.variant == trace.slot.variant)
    before = [
        [
            (each.request, shown_call(each, job).said)
            for each in sorted(calls, key=lambda c: c.slot.turn)
        ]
        for calls in grouped(own, lambda each: each.slot.sample).values()
    ]
    contrast = _of_request(samples, entry, before, now) if entry else Contrast()
    if entry:
        contrast = replace(
            contrast, models_before=entry.models, fingerprints_before=entry.fingerprints
        )
    if not now:
        return contrast
    turn = _turn_at_fault(result, before, now)
    # An episode's findings are about the ledger, and just any reply beside them would mislead.
    would_mislead = turn is None or result.details.has_altered_replies
    if result.details.shown_timeline and would_mislead and not before:
        return contrast
    turn = len(now) - 1 if turn is None else turn
    reply, earlier = now[turn].said, [each[turn][1] for each in before if turn < len(each)]
    replies = [call.said for call in now]
    contrast = replace(
        contrast,
        turn=turn,
        turns=len(now),
        is_accepted_sample=any([said for _, said in each] == replies for each in before),
        before_from=source if earlier else None,
    )
    if not earlier and result.blame == "edit":
        earlier = [call.said for each in samples.former for call in calls_in(each.trace, job)]
        contrast = replace(contrast, before_from="former request")
    if not earlier and entry and entry.answer not in (None, result.answer) and len(now) == 1:
        earlier, contrast = [entry.answer or ""], replace(contrast, before_from="baseline")
    # The accepted samples may hold a few failures too.
    if contrast.is_accepted_sample and entry and entry.passed == entry.samples:
        earlier = [reply]
    usual = Counter([each for each in earlier if each != reply] or earlier).most_common(1)
    was = usual[0][0] if usual else None
    fault = fault_in(reply, result.causes) or (difference_in(reply, was) if was else None)
    return replace(
        contrast,
        reply=around(reply, fault, _LONGEST_TEXT),
        reply_before=was and around(was, difference_in(was, reply), _LONGEST_TEXT),
    )


def _of_request(
    samples: Samples,
    entry: Entry,
    before: Sequence[Sequence[tuple[bytes, str]]],
    now: Sequence[ShownCall],
) -> Contrast:
    request = samples.given.request
    is_same = None
    if request and entry.request:
        is_same = entry.request == samples.request_digest
    if before:
        edits = conversation_edits(before[0], [(call.request, call.said) for call in now])
        has_same_body = before[0][0][0] == request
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


def _turn_at_fault(
    result: Result, before: Sequence[Sequence[tuple[bytes, str]]], now: Sequence[ShownCall]
) -> int | None:
    """The last that holds a finding's span, or else the first that no accepted sample had.

    Several calls may hold one value, so a turn that calls the tool of the finding comes first.
    """
    tools = [cause.tool for cause in result.causes[:1] if result.details.shown_timeline]
    calling = [turn for turn, call in enumerate(now) if any(each in call.tools for each in tools)]
    turns = calling or range(len(now))
    quoted = (n for n in reversed(turns) if fault_in(now[n].said, result.causes))
    seen = {(n, said) for sample in before for n, (_, said) in enumerate(sample)}
    novel = (n for n in turns if before and (n, now[n].said) not in seen)
    return next(quoted, next(novel, calling[-1] if calling else None))


def _accepted_recording(samples: Samples, entry: Entry) -> tuple[Place | None, list[Interaction]]:
    """Only a recording that the baseline knows by its digest may stand for "before"."""
    names, count = samples.inputs, entry.recorded.taken or entry.recorded.samples
    for source, cassette in _cassettes(samples):
        own = [
            each
            for each in cassette.interactions
            if each.slot.variant in names
            and each.slot.sample < count
            and each.origin.source != "former"
        ]
        if own and entry.recorded.replies == replies_digest((e.slot.sample, e) for e in own):
            return source, own
    return None, []


def _cassettes(samples: Samples) -> Iterator[tuple[Place, Cassette]]:
    job = samples.job
    yield "cassette", job.earlier
    name, git = f"cassettes/{job.cassette}", job.resources.git
    with suppress(InvaryError):  # with no git there is less to show, and the verdict is the same
        if job.options.cassettes and job.recorder.cassette.interactions:
            yield "cassette", read_cassette(job.project.root / name, name)
    commits = job.resources.accepting_commits
    if job.suite not in commits:
        commits[job.suite] = ()
        with suppress(InvaryError):
            # A recording is committed with the baseline that accepts it.
            changed = git.commits_that_changed(baseline_name(job.suite), _MOST_COMMITS)
            commits[job.suite] = ("HEAD", *changed)
    for commit in commits[job.suite]:
        with suppress(InvaryError):
            if text := git.read_text(commit, name):
                yield "git", parse_cassette(text, name)
