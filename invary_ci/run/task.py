"""The unit of a run's work."""

from collections.abc import Sequence

from msgspec import Struct

from invary_ci.calls.cassette import cassette_name
from invary_ci.project.providers import Provider
from invary_ci.run.job import CaseKey
from invary_ci.run.suite import CONTROL, Case, Suite


class Task(Struct, frozen=True):
    """One case at one provider: every variant and sample of it, and one cassette."""

    suite: Suite
    case: Case
    provider: Provider

    @property
    def key(self) -> CaseKey:
        return self.suite.name, self.case.name, self.provider.name

    @property
    def cassette(self) -> str:
        return self.suite.former_cassettes.get(self.key[1:]) or self.own_cassette

    @property
    def own_cassette(self) -> str:
        """The one that has its name, which after a rename only `accept` gives it."""
        return cassette_name(self.suite.name, self.provider.name, self.case.name)

    @property
    def runs_code(self) -> bool:
        return self.suite.runs_code_in(self.case)

    @property
    def is_shared_control(self) -> bool:
        return self.case.has_episodes and self.case.name == CONTROL


def every_task(suites: Sequence[Suite]) -> list[Task]:
    return [Task(s, case, provider) for s in suites for case in s.cases for provider in s.providers]
