"""How a test runner runs one round, which is all that a session needs of it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from invary_ci.targets.app.ending import Ending
from invary_ci.targets.app.spec import App


class RoundCommand:
    # It may try a test again after its `end`, or fail it with another. Or a later hook may call.
    tells_late: ClassVar[bool] = False
    app: App  # with no `command`, a round is a fork of the Python worker

    def worker_settings(self) -> dict[str, Any]:
        """For the Python worker."""
        return {}

    def variables(self, folder: Path) -> dict[str, str]:
        """For its processes. `folder` is theirs to write in."""
        return {}

    def command(self, tests: Sequence[str], folder: Path) -> Sequence[str]:
        """That runs one round of these tests."""
        return self.app.command

    def endings(self, session: Ending) -> Mapping[str, Ending]:
        """Once a round is over, by id: those that it has filed, and no plug-in has told of."""
        return {}
