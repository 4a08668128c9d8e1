"""What can be told before a call is paid for: the faults of the files, and the calls of a plan."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct

from invary_ci.calls.cassette_file import read_cassette
from invary_ci.calls.salvage import EDITED
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import relative_name
from invary_ci.gate.baseline import FOLDER
from invary_ci.kinds.loader import load_suite, load_suites
from invary_ci.project.config import load_project
from invary_ci.project.discovery import suite_files
from invary_ci.run.baselines import load_baseline
from invary_ci.run.job import Resources
from invary_ci.run.loop import CaseSampler
from invary_ci.run.plan import Plan
from invary_ci.run.samples import Samples
from invary_ci.run.usage import spent_on


def validate(root: Path) -> tuple[list[InvaryError], list[str], dict[str, int]]:
    """The first error of each file, the warnings, and how many files of each kind were read."""
    project = load_project(root)
    suites = suite_files(root / "suites")
    baselines = sorted((root / FOLDER).glob("*.json"))
    cassettes = sorted((root / "cassettes").glob("*/*/*.json"))
    errors = list(_errors([partial(load_suite, project, path) for path in suites]))
    warnings: list[str] = []
    if not errors:  # what shows only with all the suites at hand
        try:
            warnings = [warning for suite in load_suites(project) for warning in suite.warnings]
        except InvaryError as error:
            errors.append(error)
    errors += _errors([partial(load_baseline, root, path.stem) for path in baselines])
    errors += _errors([partial(_check_cassette, p, relative_name(p, root)) for p in cassettes])
    counts = {"suite": len(suites), "baseline": len(baselines), "cassette": len(cassettes)}
    return list({str(error): error for error in errors}.values()), warnings, counts


def _check_cassette(path: Path, name: str) -> None:
    if read_cassette(path, name).state == "edited":
        raise InvaryError(EDITED, "`invary run` says how to go on.", name)


def _errors(loaders: list[Callable[[], object]]) -> Iterator[InvaryError]:
    for load in loaders:
        try:
            load()
        except InvaryError as error:
            yield error


class Forecast(Struct):
    live: int = 0
    replayed: int = 0
    unrecorded: int = 0  # in a replay
    confirming: int = 0  # at most, should every result fall
    episodes: int = 0  # whose agent decides how many calls it makes
    app_samples: int = 0  # likewise, of an application or a test
    follow_ups: int = 0  # at most, in tool loops
    cost: float | None = None  # of the new samples whose variant has a recording with a price
    unknown_costs: int = 0  # the other new samples


def forecast(plan: Plan) -> dict[str, Forecast]:
    """By provider."""
    found: dict[str, Forecast] = {}
    resources = Resources(plan.project, plan.options)
    for task in plan.tasks:
        own = found.setdefault(task.provider.name, Forecast())
        sampler = CaseSampler(plan, task, resources)
        for samples in sampler.variants.values():
            recorded = len(samples.recorded_sources())
            lacking = max(0, samples.wanted - recorded)
            if lacking and plan.options.mode != "replay":
                if (cost := _recorded_cost(samples)) is None:
                    own.unknown_costs += lacking
                else:
                    own.cost = (own.cost or 0) + lacking * cost
            if task.suite.target.runs_code:
                if task.suite.target.is_application:
                    own.app_samples += recorded + lacking
                else:
                    own.episodes += (recorded + lacking) * len(samples.inputs)
                continue
            own.replayed += recorded
            if plan.options.mode == "replay":
                own.unrecorded += lacking
                continue
            own.live += lacking
            own.follow_ups += lacking * (samples.given.most_turns - 1)
            if samples.entry:
                calls = samples.given.most_turns + bool(samples.former_request)
                own.confirming += max(0, plan.policy.max_samples - (lacking or recorded)) * calls
        sampler.close()
    return found


def _recorded_cost(samples: Samples) -> float | None:
    """Of a mean sample, whatever was edited since."""
    job = samples.job
    calls = [each for each in job.earlier.own_calls if each.slot.variant in samples.inputs]
    cost = spent_on(map(job.recorder.replay, calls), job.provider, job.project).whole_cost
    return cost and cost / len({each.slot.sample for each in calls})
