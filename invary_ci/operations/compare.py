"""Running one provider's suites at another too, and setting the results side by side."""

from collections.abc import Sequence

from msgspec.structs import replace

from invary_ci.common.errors import InvaryError, Problem, suggest
from invary_ci.common.node import node_of
from invary_ci.gate.comparison import Comparison, compare
from invary_ci.gate.verdict import held_to_provisos
from invary_ci.project.config import Project
from invary_ci.project.providers import PRESETS
from invary_ci.results.result import Result
from invary_ci.run.job import Options
from invary_ci.run.loop import Progress, run_tasks
from invary_ci.run.plan import Plan, make_plan
from invary_ci.run.suite import Suite
from invary_ci.wire.formats import request_in


def comparison_plan(
    project: Project, suites: Sequence[Suite], old: str, new: str, options: Options
) -> Plan:
    """Of the suites that use `old`. They need not list `new`."""
    if old == new:
        raise InvaryError(f"`{old}` is named twice", "Name two providers.")
    listed = {provider.name: provider for suite in suites for provider in suite.providers}
    if old not in listed:
        raise InvaryError(f"no selected suite has the provider `{old}`", suggest(old, listed))
    if new not in (known := [*project.providers, *PRESETS]):
        raise InvaryError(f"there is no provider `{new}`", suggest(new, known))
    pair = listed[old], listed.get(new) or project.provider(node_of(new, "the command line", 0))
    own = [replace(s, providers=pair) for s in suites if any(p.name == old for p in s.providers)]
    # The old provider's results stand in for the baselines.
    options = replace(
        options, baselines={}, is_for_baselines=False, keep_traffic=True, keep_entries=True
    )
    return make_plan(project, own, options)


def run_comparison(plan: Plan, progress: Progress | None = None) -> Comparison:
    old, new = (provider.name for provider in plan.suites[0].providers)
    finished = run_tasks(plan, progress)
    ran = [each.result for each in finished if not each.skipped]
    results = {each.key: each for each in held_to_provisos(ran, plan.provisos)}
    name_their_model = {suite.name for suite in plan.suites if suite.target.names_own_model}
    old_model, new_model = (provider.model for provider in plan.suites[0].providers)
    for key, result in results.items():
        if result.provider == new and result.suite in name_their_model and old_model != new_model:
            results[key] = _held_to_model(result, new_model)
    pairs = [
        (result, other)
        for key, result in results.items()
        if result.provider == old and (other := results.get((*key[:3], new)))
    ]
    if not pairs:
        raise InvaryError("no case gave a result at both providers", "Widen --case.")
    expect_nothing = {
        (task.suite.name, task.case.name) for task in plan.tasks if task.case.lacks_expect
    }
    observed = {each.result.key: each.observed for each in finished if each.observed}
    return compare(pairs, plan.project.false_alarm_rate, expect_nothing, observed)


def _held_to_model(result: Result, model: str) -> Result:
    """Code that names its own model asks both providers for it, and so never tries `model`."""
    asked = request_in(result.traffic.request).model if result.traffic else None
    # A failure stands: it is what the code would meet there.
    if result.status != "pass" or not result.usage.replies or model in (asked, *result.models):
        return result
    problem = Problem(
        "unjudgeable",
        f"your code names its own model, so {model} was never asked",
        f"Set `model: provider` under `app` in {result.file}, and compare with `--mode missing`.",
    )
    return replace(result, problem=problem)
