"""A model's cut or empty reply that the agent handed to the user as its answer."""

from collections.abc import Iterator

from invary_ci.agents.checks.episode import AgentRun, Episode, EpisodeEvent
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.checks.finding import Finding

_SHORTEST_CUT = 8  # an answer may end with anything shorter by chance


def broken_answers(transcript: Transcript, usually_answers: bool) -> Iterator[Finding]:
    """An agent whose control gives only an outcome owes no text under a fault either."""
    for run in transcript.episode.reporting:
        last = _last_of_the_model(transcript.episode, run)
        if last is None or last.fault is None or run.outcome not in ("completed", None):
            continue
        who, answer = transcript.who(run), run.answer.strip()
        if last.fault.do == "empty" and run.outcome and not answer and usually_answers:
            evidence = f"the model's reply was empty, and {who} reported `completed` with no answer"
            yield Finding("whole_answer", evidence)
        kept = last.cut[1].strip() if last.cut else ""
        if len(kept) >= _SHORTEST_CUT and answer.endswith(kept):
            evidence = f"the token limit cut the model's reply, and {who} {transcript.ending(run)}"
            yield Finding("whole_answer", evidence)


def _last_of_the_model(episode: Episode, run: AgentRun) -> EpisodeEvent | None:
    """Its last reply to the run, or the fault that met that reply."""
    own = (event for event in reversed(episode.events) if event.worker == run.worker)
    return next((e for e in own if e.kind == "model" or (e.fault and e.fault.at == "model")), None)
