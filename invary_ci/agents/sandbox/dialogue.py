"""The user's side of an episode: the reply to each question that an agent prints."""

from collections.abc import Sequence

from invary_ci.agents.checks.episode import AgentRun, Episode, EpisodeEvent


class Dialogue:
    def __init__(self, replies: Sequence[str], episode: Episode) -> None:
        self._replies, self._episode = replies, episode
        self._given: list[tuple[AgentRun, str, int]] = []  # who asked what, and which reply it got

    def has_more_for(self, run: AgentRun) -> bool:
        return sum(asker is run for asker, _, _ in self._given) < len(self._replies)

    def note_question(self, run: AgentRun, question: str) -> None:
        self._episode.events.append(EpisodeEvent("ask", run.worker, text=question))

    def reply(self, run: AgentRun, question: str) -> str | None:
        """A restarted process gets the same reply to the same question, and the next to another."""
        if not self.has_more_for(run):
            return None
        own = [at for asker, _, at in self._given if asker is run]
        before = [(q, at) for asker, q, at in self._given if asker.delivery == run.delivery]
        repeated = (at for asked, at in before if asked == question and at not in own)
        following = max((at + 1 for _, at in before), default=0)
        at = next(repeated, min(following, len(self._replies) - 1))
        self._given.append((run, question, at))
        self._episode.events.append(EpisodeEvent("reply", run.worker, text=self._replies[at]))
        return self._replies[at]
