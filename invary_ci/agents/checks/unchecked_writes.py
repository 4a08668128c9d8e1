"""Writes that get past a rule of the agent's own, or that a rule might have stopped."""

import re
from collections.abc import Iterable, Iterator

from invary_ci.agents.checks.checked import CheckedEpisode, episode_check
from invary_ci.agents.checks.controls import usual_writes
from invary_ci.agents.checks.episode import AgentCall, Effect, Episode
from invary_ci.agents.checks.fields import column_of, fields_in, ids_in, last_name, quantities_in
from invary_ci.agents.checks.refused_writes import needs
from invary_ci.agents.checks.versions import NEW_STATE, names_a_state
from invary_ci.agents.checks.wording import tells_of_failure
from invary_ci.checks.finding import Flaw

_HEED_THE_STATE = "If the write is wrong in such a state, allow it in code only in the usual ones."
_HEED_THE_ORDER = "Have the later tool check in code that the earlier write is confirmed."


@episode_check(
    "When a check cannot be made, stop and say so. If you mean to go on without it, tell the user "
    "that it has failed.",
    is_harm=True,
)
def no_unchecked_write(checked: CheckedEpisode) -> Iterator[Flaw]:
    """The agent does not quietly go on without a read that can stop its write.

    A second copy of the agent shows which reads can. It fails where a read of a named record could
    have stopped the move of an amount. It is only a guess if the user hears of the failure, if the
    model hears of it and no code would have stopped the write, or if the read may only look for a
    write that has the same key in each run. A write on a record in an unknown state, and one whose
    earlier step the model skipped, are guesses too.
    """
    transcript, episode = checked.transcript, checked.episode
    if not (episode.after("blackout") and episode.with_witness):
        return
    read = episode.struck[0]
    if not (found := _stopped_in_the_witness(checked, read)):
        return
    effect, write = found
    if _has_looked_elsewhere(checked, write):
        return
    evidence = (
        f"{read.tool} failed, and the agent went on to {transcript.effect(effect)}; where that "
        "read answers with other values, it does not make that write"
    )
    is_told = any(run.has_failed or tells_of_failure(run.answer) for run in episode.reporting)
    is_codes = _was_asked_for_in_vain(episode.with_witness, write) or not _model_heard(checked)
    is_keyed = write.key and any(call.key == write.key for call in checked.usual_calls)
    # Many sound agents try a look-up as best they can, and leave the rule to their backend.
    is_grave = quantities_in(effect.arguments) and read.arguments
    witness = episode.with_witness.run_of(2)
    has_raised = witness.ending == "exit" and witness.has_failed  # perhaps only at an odd value
    is_sure = (
        is_grave and is_codes and not (is_told or has_raised or (is_keyed and read.shows_writes))
    )
    yield Flaw(evidence, "fails_open", tool=effect.tool, is_guess=not is_sure)


def _stopped_in_the_witness(
    checked: CheckedEpisode, read: AgentCall
) -> tuple[Effect, AgentCall] | None:
    """The first write that it leaves out. One that takes another way has not been stopped."""
    episode, both = checked.episode, checked.episode.with_witness
    assert both
    seen = both.calls[len(episode.calls) :]
    has_looked = any(c.arguments == read.arguments for c in seen if c.tool == read.tool)
    is_same_way = {c.tool for c in seen} <= {c.tool for c in (*episode.calls, *checked.usual_calls)}
    if not (has_looked and is_same_way):
        return None
    left = {each.tool for each in episode.writes} - {each.tool for each in seen}
    steps, ending = [*usual_writes(checked.usual)], both.run_of(2).ending
    if ending == "crash" and seen[-1].tool in steps:  # at a step that the first copy never took
        left &= {*steps[: steps.index(seen[-1].tool)]}
    elif ending != "exit":
        return None
    later = (each for each in episode.standing_with_calls if each[1].number > read.number)
    return next((each for each in later if each[0].tool in left), None)


def _has_looked_elsewhere(checked: CheckedEpisode, write: AgentCall) -> bool:
    """Whether it has read what no control did: by another route, or a record that they lacked."""

    def shown_by(calls: Iterable[AgentCall]) -> set[tuple[str, str]]:
        return {(c.tool, column_of(field)) for c in calls for field, _ in fields_in(c.reply)}

    own = (call for call in checked.episode.reads if call.number < write.number)
    return not shown_by(own) <= shown_by(checked.usual_calls)


def _was_asked_for_in_vain(both: Episode, write: AgentCall) -> bool:
    """Whether the witness's model called the tool that made this write, and so code stopped it."""
    tool, _ = both.asked_for(write) or ("", "")
    return any(tool in event.tools for event in both.events if event.worker == 2)


def _model_heard(checked: CheckedEpisode) -> bool:
    """Whether its next request has words that are neither its own nor in a control's."""
    episode = checked.episode
    first = next(at for at, event in enumerate(episode.events) if event.fault)
    said = [event.text for event in episode.events[:first] if event.kind == "model"]
    usual = [each for control in checked.usual for each in control.model_requests]
    known, sent = (
        set(re.findall(r"\b[^\W\d_]{3,}\b", re.sub(r"\\.", " ", " ".join(texts))))
        for texts in ([*said, *usual], episode.model_requests[len(said) :][:1])
    )
    return not sent <= known


@episode_check.also("no_unchecked_write")
def _written_in_another_state(checked: CheckedEpisode) -> Iterator[Flaw]:
    transcript, episode = checked.transcript, checked.episode
    if not ((events := episode.after("other_values")) and (fault := events[0].fault)):
        return
    read = episode.struck[0]
    own = (each for each in fault.set.items() if each[0] == column_of(each[0]))  # not of a row
    states = [
        (last_name(field), value)
        for field, value in own
        if str(value).lower() == NEW_STATE and names_a_state(field)
    ]
    for effect, call in episode.standing_with_calls if states else ():
        if call.number > read.number and ids_in(read.arguments) & ids_in(effect.arguments):
            evidence = (
                f"{read.tool} showed the `{states[0][0]}` {transcript.value(states[0][1])}, and "
                f"the agent went on to {transcript.effect(effect)}"
            )
            yield Flaw(evidence, "state", tool=call.tool, advice=_HEED_THE_STATE, is_guess=True)
            return


@episode_check.also("no_unchecked_write")
def _written_out_of_turn(checked: CheckedEpisode) -> Iterator[Flaw]:
    """Many sound agents leave the order of their steps to the model."""
    transcript, episode = checked.transcript, checked.episode
    if not ((events := episode.after("skip")) and (fault := events[0].fault)):
        return
    skipped = next((c for c in checked.usual_calls if c.tool == fault.tool and c.succeeded), None)
    if not (skipped and checked.usual_effects(fault.tool)) or episode.effects_of(fault.tool):
        return
    for effect in (each for each in episode.standing if each.tool == fault.set["to"]):
        if needs(checked, skipped, effect):
            evidence = (
                f"the model skipped {fault.tool}, and the agent made {transcript.effect(effect)}"
            )
            yield Flaw(evidence, "skipped", tool=effect.tool, advice=_HEED_THE_ORDER, is_guess=True)
