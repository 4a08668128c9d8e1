"""`kind: faults`."""

from msgspec.structs import replace

from invary_ci.agents.suite.episodes import CASE_KEYS, SUITE_KEYS, EpisodeCase, EpisodeReader
from invary_ci.agents.suite.scenario import Scenario
from invary_ci.suite.model import Suite
from invary_ci.suite.reading import SuiteFile, case_shape, suite_shape

SAVED_STATE = "saved-state"
_CASE = case_shape(CASE_KEYS)
SHAPE = suite_shape("faults", SUITE_KEYS, _CASE, needs=["agent", "world"])


class FaultCase(EpisodeCase, frozen=True, kw_only=True):
    scenarios: dict[str, Scenario]  # by variant

    @property
    def tested_variants(self) -> tuple[str, ...]:
        return tuple(self.scenarios)


def read(file: SuiteFile) -> Suite:
    reader = EpisodeReader(file)
    cases = []
    for _, own, scenario, common in reader.cases(_CASE):
        injections = reader.faults(own, scenario)
        scenarios = {name: replace(scenario, faults=faults) for name, faults in injections.items()}
        if not scenarios and "start" in own:
            scenarios = {SAVED_STATE: scenario}
        elif not scenarios:
            common |= {"own_control": scenario, "shared_control": None}
        cases.append(FaultCase(**common, scenarios=scenarios))
    return reader.suite(cases)
