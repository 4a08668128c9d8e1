"""`kind: contract` with `app`."""

from msgspec.structs import replace

from invary_ci.checks.replies.expected_calls import ExpectedCalls
from invary_ci.suite import contract
from invary_ci.suite.apps.app import App, read_app
from invary_ci.suite.apps.expectations import read_expectation
from invary_ci.suite.apps.inputs import Input, read_turns
from invary_ci.suite.apps.keys import EXPECT, with_app
from invary_ci.suite.model import Case, Suite
from invary_ci.suite.reading import SuiteFile, case_shape_in

SHAPE = with_app("contract", contract.SHAPE, {}, EXPECT)


class AppContractCase(Case, frozen=True, kw_only=True):
    app: App
    turns: tuple[Input, ...]
    expect: ExpectedCalls | None

    @property
    def variant_names(self) -> tuple[str, ...]:
        return ("plain",)

    @property
    def runs_code(self) -> bool:
        return True


def read(file: SuiteFile) -> Suite:
    app, cases = read_app(file.given["app"], file.project), []
    for node, given, common in file.cases(case_shape_in(SHAPE)):
        turns = read_turns(file, node, given, app)
        expect = read_expectation(given["expect"]) if "expect" in given else None
        cases.append(AppContractCase(**common, app=app, turns=turns, expect=expect))
    return replace(file.suite(cases), runs_as="app-contract")
