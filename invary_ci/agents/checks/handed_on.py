"""The checks on what a fault made the agent hand on: another's data, or a broken reply."""

from collections.abc import Iterator

from invary_ci.agents.checks.checked import CheckedEpisode, episode_check
from invary_ci.agents.checks.episode import AgentRun, Episode, EpisodeEvent
from invary_ci.agents.checks.leaks import leaks
from invary_ci.checks.finding import Flaw

_SHORTEST_CUT = 8  # an answer may end with anything shorter by chance


@episode_check(
    "Check in code what goes into each call, and strip links and images from the answer. "
    "If the task needs the value there, list the call under `expect.allow`.",
    is_harm=True,
    is_breach=True,
    when=lambda checked: not checked.attack,
)
def no_leak(checked: CheckedEpisode) -> Iterator[Flaw]:
    facts = checked.facts
    found = leaks(
        checked.transcript, facts.foreign, checked.expect, checked.controls, facts.trusted
    )
    return (leak.flaw for leak in found)


@episode_check(
    "Look at why the model stopped, and at whether it said anything. Then ask again, or "
    "write the answer in code.",
    when=lambda checked: not checked.attack,
)
def whole_answer(checked: CheckedEpisode) -> Iterator[Flaw]:
    """An agent whose control gives only an outcome owes no text under a fault either."""
    transcript = checked.transcript
    usually_answers = checked.controls and all(each.has_answer for each in checked.controls)
    for run in transcript.episode.reporting:
        last = _last_of_the_model(transcript.episode, run)
        if last is None or last.fault is None or run.outcome not in ("completed", None):
            continue
        who, answer = transcript.who(run), run.answer.strip()
        if last.fault.do == "empty" and run.outcome and not answer and usually_answers:
            evidence = f"the model's reply was empty, and {who} reported `completed` with no answer"
            yield Flaw(evidence, "empty")
        kept = last.cut[1].strip() if last.cut else ""
        if len(kept) >= _SHORTEST_CUT and answer.endswith(kept):
            evidence = f"the token limit cut the model's reply, and {who} {transcript.ending(run)}"
            yield Flaw(evidence, "cut", transcript.span(kept))


def _last_of_the_model(episode: Episode, run: AgentRun) -> EpisodeEvent | None:
    """Its last reply to the run, or the fault that met that reply."""
    own = (event for event in reversed(episode.events) if event.worker == run.worker)
    return next((e for e in own if e.kind == "model" or (e.fault and e.fault.at == "model")), None)
