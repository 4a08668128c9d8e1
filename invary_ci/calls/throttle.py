"""Waiting out a limit that a provider enforces without saying for how long."""

import time

# Seconds between single calls. They span a minute, and end quietly enough for a provider that
# counts refused calls against the limit.
PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 30.0)


class Throttle:
    """Once one of a provider's calls is throttled, they go one at a time until an answer."""

    def __init__(self) -> None:
        self.next_start = 0.0
        self._since: float | None = None
        self._pauses: list[float] = []

    def starting(self) -> None:
        if self._pauses:
            self.next_start = time.monotonic() + self._pauses.pop(0)

    def answered(self) -> None:
        self.next_start, self._since, self._pauses = 0.0, None, []

    def may_pass(self) -> bool:
        """Notes a throttled call. False once the pauses have gone by with no answer."""
        if self._since is None:
            self._since, self._pauses = time.monotonic(), list(PAUSES)
            self.starting()
        return time.monotonic() < self._since + sum(PAUSES)
