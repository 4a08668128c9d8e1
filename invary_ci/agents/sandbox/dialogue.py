"""The user's side of an episode: the reply to each question that an agent prints."""

from collections.abc import Sequence

from invary_ci.agents.checks.history import Event, History, Run


class Dialogue:
    def __init__(self, replies: Sequence[str], history: History) -> None:
        self._replies, self._history = replies, history
        self._given: list[tuple[Run, str, int]] = []  # who asked what, and which reply it got

    def has_more_for(self, run: Run) -> bool:
        return sum(asker is run for asker, _, _ in self._given) < len(self._replies)

    def note_question(self, run: Run, question: str) -> None:
        self._history.events.append(Event("ask", run.worker, text=question))

    def reply(self, run: Run, question: str) -> str | None:
        """A restarted process gets the same reply to the same question, and the next to another."""
        if not self.has_more_for(run):
            return None
        own = [at for asker, _, at in self._given if asker is run]
        before = [(q, at) for asker, q, at in self._given if asker.delivery == run.delivery]
        repeated = (at for asked, at in before if asked == question and at not in own)
        following = max((at + 1 for _, at in before), default=0)
        at = next(repeated, min(following, len(self._replies) - 1))
        self._given.append((run, question, at))
        self._history.events.append(Event("reply", run.worker, text=self._replies[at]))
        return self._replies[at]
