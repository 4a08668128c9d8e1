"""`kind: contract`: every reply is held to its request, and to the calls that its case expects."""

from collections.abc import Mapping
from itertools import starmap
from typing import Literal

from msgspec.structs import replace

from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies.answers import tool_names
from invary_ci.checks.replies.client_protocol import Wording, damaged_in_stream
from invary_ci.checks.schema import Schema
from invary_ci.gate.sequential import STEADY_BASELINE
from invary_ci.project.prompts import CASE_KEYS, EXPECTED_CALLS, SHARED_KEYS, THEN
from invary_ci.project.reading import SuiteFile, case_shape, suite_shape
from invary_ci.project.shapes import about, words
from invary_ci.run.job import Job
from invary_ci.run.judging import add_missed_calls, judge_trace
from invary_ci.run.suite import Case, Kind, Sampled, Suite, Variant
from invary_ci.targets.inputs import EXPECT
from invary_ci.targets.prompt import Conversation
from invary_ci.targets.table import shapes_for_targets, target_of
from invary_ci.trace import Judgement, Trace

_KEYS = {
    **SHARED_KEYS,
    "stream": about(
        "Whether replies are streamed. `both` makes the variants `plain` and `stream`. "
        "Default false.",
        words(False, True, "both"),
    ),
}
_CASE = case_shape(
    {
        **_KEYS,
        **CASE_KEYS,
        "expect": about("The tool calls that the model must make, in any order.", EXPECTED_CALLS),
        "then": THEN,
    }
)
_SHAPE = suite_shape("contract", _KEYS, _CASE)


class ContractCase(Case, frozen=True, kw_only=True):
    compares_providers = True

    @property
    def held_to(self) -> Literal["called"] | None:
        return "called" if self.lacks_expect and "calls" in self.hold else None

    @property
    def lacks_expect(self) -> bool:
        return not self.variants[0].given.expects_calls

    @property
    def tool_schemas(self) -> Mapping[str, Schema]:
        return tools.schemas if (tools := self.variants[0].given.tools) else {}

    def judge(self, trace: Trace, variant: str, job: Job) -> Judgement:
        settings, given = job.check_settings, trace.given
        judgement = judge_trace(trace, settings)
        if given.expected_calls and not judgement.problem:
            add_missed_calls(judgement, "expected_call", settings)
        if judgement.problem:
            return judgement
        judgement.answer = tool_names(given.said(trace))
        return judgement

    def compare(
        self, variant: str, own: list[Judgement], case: Mapping[str, Sampled], job: Job
    ) -> list[Judgement]:
        """A streamed reply is set beside the plain ones."""
        if variant != "stream" or "plain" not in case:
            return own
        plain = list(filter(None, map(_wording, case["plain"].judgements)))
        return [_beside(plain, each, job.check_settings) for each in own]


def _wording(judgement: Judgement) -> Wording | None:
    is_judged = judgement.answer is not None and judgement.trace.source != "former"
    return Wording.of(judgement.trace.exchanges[0].reply) if is_judged else None


def _beside(plain: list[Wording], streamed: Judgement, settings: CheckSettings) -> Judgement:
    given, wording = streamed.trace.given, _wording(streamed)
    assert isinstance(given, Conversation)
    damage = damaged_in_stream(wording, plain, given.contract.request) if wording else []
    if not (found := settings.apply_built_in(damage)):
        return streamed
    return replace(streamed, findings=streamed.findings + found, problem=None)


def _read(file: SuiteFile) -> Suite:
    target, cases = target_of(file), []
    for node, own, common in file.cases():
        variants = tuple(starmap(Variant.of, target.contract_inputs(node, own).items()))
        first = common.get("samples", STEADY_BASELINE)
        cases.append(ContractCase(**common, first_samples=first, variants=variants))
    return Suite.of(file, target, cases)


CONTRACT = Kind(
    name="contract", shapes=lambda: shapes_for_targets("contract", _SHAPE, {}, EXPECT), read=_read
)
