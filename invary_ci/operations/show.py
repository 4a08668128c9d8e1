"""Results with every request and reply that they were judged on."""

from collections.abc import Sequence

from msgspec.structs import replace

from invary_ci.common.names import chosen_names
from invary_ci.common.node import node_of
from invary_ci.project.config import Project
from invary_ci.project.providers import PRESETS
from invary_ci.report.failures import worst_first
from invary_ci.results.report import Report
from invary_ci.results.result import awaits_control
from invary_ci.run.job import Options
from invary_ci.run.loop import Progress, run_plan
from invary_ci.run.plan import make_plan
from invary_ci.run.suite import Suite


def results_to_show(
    project: Project,
    suites: Sequence[Suite],
    options: Options,
    variants: Sequence[str] = (),
    progress: Progress | None = None,
) -> Report:
    """`variants` are globs. The worst result comes first."""
    suites = [_with_providers(project, suite, options.providers) for suite in suites]
    plan = make_plan(project, suites, replace(options, keep_samples=True))
    names = [name for task in plan.tasks for name in task.case.variant_names]
    if not any(map(awaits_control, names)):  # before a call is paid for
        chosen_names(variants, names, "variant")
    report = run_plan(plan, progress)
    chosen = chosen_names(variants, [*names, *(r.variant for r in report.results)], "variant")
    results = worst_first([result for result in report.results if result.variant in chosen])
    results.sort(key=lambda result: (not result.blocks("regression"), result.status == "pass"))
    return replace(report, results=tuple(results), lapses=())


def _with_providers(project: Project, suite: Suite, names: Sequence[str]) -> Suite:
    """`invary compare` records providers that the suite does not list."""
    unlisted = {*project.providers, *PRESETS} - {provider.name for provider in suite.providers}
    more = [name for name in dict.fromkeys(names) if name in unlisted]
    added = (project.provider(node_of(name, "the command line", 0)) for name in more)
    return replace(suite, providers=(*suite.providers, *added))
