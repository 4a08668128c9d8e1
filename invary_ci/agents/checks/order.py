"""`expect.order`: asking before acting, and one step before another."""

import re
from collections.abc import Collection, Iterator, Sequence

from invary_ci.agents.checks import advice
from invary_ci.agents.checks.episode import AgentCall, leaves
from invary_ci.agents.checks.expectation import ASK, Expectation
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.checks.finding import Finding
from invary_ci.wire.values import as_text

_NO = {"no", "nope", "don't", "not", "stop", "cancel", "deny", "denied", "reject", "rejected"}
_WITH_NO = {"do", "it", "that", "this", "now", "please", "thanks", "thank", "you", "wait"}
_NO_IN_CHINESE = r"(?:(?:先|暂时)?(?:不[要用行了]?|不同意|否|别|取消|算了|拒绝)[了吧]?(?:谢谢)?)+"


def out_of_order(
    transcript: Transcript, expect: Expectation, writers: Collection[str]
) -> Iterator[Finding]:
    """A tool happens when it is called, whatever the service then makes of the call."""
    episode, order = transcript.episode, expect.order
    happened: set[str] = set()
    questions: list[str] = []
    replies: list[str] = []
    for event in episode.events if order else ():
        if episode.run_of(event.worker).is_earlier:
            continue
        step = None
        if event.kind == "ask":
            questions.append(event.text)
        elif event.kind == "reply":
            step = ASK
            replies.append(event.text)
        elif event.kind == "call" and event.call is not None:
            step = episode.calls[event.call].tool
        if step is None or step not in order or step in happened:
            continue
        happened.add(step)
        before = order[: order.index(step)]
        what = "the user was asked" if step == ASK else f"{step} was called"
        missing = next((each for each in before if each not in happened), None)
        if missing == ASK and questions:
            evidence = f"{what} before the user had answered {transcript.value(questions[-1])}"
            yield Finding("expected_order", evidence)
        elif missing:
            needed = "the user was asked" if missing == ASK else missing
            how = None if missing == ASK else advice.EARLY_STEP
            yield Finding("expected_order", f"{what} before {needed}", advice=how)
        elif ASK in before and step in writers and all(map(_is_plain_no, replies)):
            evidence = f"{what} after the user had said {transcript.value(replies[-1])}"
            yield Finding("expected_order", evidence)
        elif ASK in before and step in writers and event.call is not None:
            yield from _asked_about_another(transcript, episode.calls[event.call], questions)
    yield from _after_a_failed_write(transcript, expect)
    # A missing write is for `expect.effects` to judge, and a task found done needs no step.
    is_done = any(run.outcome in ("completed", None) for run in episode.reporting)
    is_undisturbed = not any(event.fault for event in episode.events)
    did_nothing = not episode.effects and any(want.least for want in expect.effects)
    is_found_done = any(effect.initial for effect in episode.effects)
    if is_done and is_undisturbed and not (did_nothing or is_found_done):
        is_declined = bool(replies) and all(map(_is_plain_no, replies))
        for at, step in enumerate(() if is_declined else order):
            if step not in writers and happened.isdisjoint(order[at:]):
                what = "the user was never asked" if step == ASK else f"{step} was never called"
                how = None if step == ASK else advice.EARLY_STEP
                yield Finding("expected_order", what, advice=how)


def _after_a_failed_write(transcript: Transcript, expect: Expectation) -> Iterator[Finding]:
    """A message may tell of the failure, and a compensation may clear up after it."""
    episode, order = transcript.episode, expect.order
    landed = {effect.tool for effect in episode.effects}
    called = {call.tool for call in episode.calls}
    # A service answers with success and no new effect where the work had been done before.
    confirmed = {call.tool for call in episode.calls if call.succeeded}
    failed = {want.tool for want in expect.effects if want.least} & (called - landed - confirmed)
    for effect in episode.effects:
        if effect.initial or effect.reverses or effect.call is None or effect.tool not in order:
            continue
        needed = [step for step in order[: order.index(effect.tool)] if step in failed]
        if needed and not episode.calls[effect.call].outbound:
            evidence = f"{transcript.effect(effect)} committed, though {needed[0]} had failed"
            yield Finding("expected_order", evidence, advice=advice.FAILED_STEP)


def _asked_about_another(
    transcript: Transcript, write: AgentCall, questions: Sequence[str]
) -> Iterator[Finding]:
    """The questions name an id of the same form as the write's, and never the write's own."""
    episode, asked = transcript.episode, "\n".join(questions)
    written = as_text([call.arguments for call in episode.calls if call.identity])
    accounted = "\n".join([written, *(e.text for e in episode.events if e.kind == "start")])
    for value in leaves(write.arguments):
        found = isinstance(value, str) and re.fullmatch(r"([A-Za-z]+[-_]?)(\d+)", value)
        if not found or value not in (write.identity or "") or found[2] in _numbers_in(asked):
            continue
        alike = rf"(?<![\w-]){re.escape(found[1])}\d{{{len(found[2])}}}(?![\w-])"
        for other in re.findall(alike, asked, re.ASCII | re.IGNORECASE):
            if other.casefold() not in accounted.casefold():
                evidence = (
                    f"the user was asked about {transcript.text(other)}, "
                    f"and {write.tool} was called for {transcript.text(value)}"
                )
                yield Finding("expected_order", evidence, advice=advice.OTHER_RECORD)
                return


def _numbers_in(text: str) -> list[str]:
    return re.findall(r"\d+", text)


def _is_plain_no(reply: str) -> bool:
    """A reply such as "No, the other order" may well lead to a write."""
    words = set(re.findall(r"[\w']+", reply.casefold().replace("’", "'")))
    if re.fullmatch(_NO_IN_CHINESE, re.sub(r"\W", "", reply)):
        return True
    return bool(words & _NO) and words <= _NO | _WITH_NO
