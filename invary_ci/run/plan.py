"""From suites and options to the list of work, before any request is sent."""

import hashlib
import os
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import cassette_name
from invary_ci.calls.recorder import headers_digest
from invary_ci.common.errors import InvaryError, suggest
from invary_ci.common.files import relative_name
from invary_ci.common.names import chosen_names, file_stem, matched_url
from invary_ci.common.records import digest
from invary_ci.common.text import clip
from invary_ci.gate.baseline import Baseline, baseline_name, baseline_text
from invary_ci.gate.evidence import Policy
from invary_ci.project.config import Project
from invary_ci.project.discovery import suite_files
from invary_ci.project.providers import PRESETS
from invary_ci.results.report import Lapse, Proviso, Selection, Shard
from invary_ci.run.baselines import load_baselines
from invary_ci.run.job import Options
from invary_ci.run.renames import (
    Renames,
    case_key,
    find_renames,
    gone_results,
    with_former_cassettes,
    with_renames,
)
from invary_ci.run.suite import Suite, Task, every_task


class Plan(Struct, frozen=True):
    project: Project
    suites: Sequence[Suite]
    options: Options
    tasks: Sequence[Task]
    baselines: Mapping[str, Baseline]  # that the gate goes by, which may be a base's
    own_baselines: Mapping[str, Baseline]  # the project's, with each result under its present key
    renames: Renames
    lapses: Sequence[Lapse]  # the selected ones that no task stands for
    policy: Policy
    selection: Selection | None
    is_filtered: bool  # some case or provider of its suites is left out
    shard: Shard | None
    cassettes: Path
    cassettes_name: str

    @property
    def provisos(self) -> tuple[Proviso, ...]:
        stated = (task.case.proviso(task.suite.name, task.provider.name) for task in self.tasks)
        return tuple(sorted(set(filter(None, stated))))

    def cassette_of(self, task: Task) -> tuple[Path, str]:
        """Its path, and its name in messages."""
        return self.cassettes / task.cassette, f"{self.cassettes_name}/{task.cassette}"


def collected(project: Project, suites: Sequence[Suite]) -> list[Suite]:
    """With their cases, where those are the user's tests. Finding them runs the user's code."""
    return [s if s.cases else replace(s, cases=s.target.cases(s, project)) for s in suites]


def make_plan(project: Project, suites: Sequence[Suite], options: Options) -> Plan:
    suites = collected(project, suites)
    folders = options.folders(project)
    own, renames = current_baselines(project, suites, folders)
    suites = with_former_cassettes(project, suites, own, renames, folders)
    every_lapse = list(_unplanned_lapses(project, suites, own))
    tasks, lapses = _selected(project, suites, every_lapse, options)
    baselines = options.baselines
    if baselines is None:
        baselines = {name: own[name] for name in suite_names(project, suites) if name in own}
    entries = [entry for baseline in baselines.values() for entry in baseline.entries.values()]
    plan = Plan(
        project=project,
        suites=suites,
        options=options,
        tasks=tasks,
        baselines=baselines,
        own_baselines=own,
        renames=renames,
        lapses=lapses,
        policy=Policy(
            false_alarm_rate=project.false_alarm_rate,
            max_samples=project.max_samples,
            results=max(len(entries), 1),
            sampled_results=sum(entry.samples > 1 for entry in entries),
            suites=max(sum(len({key[2] for key in b.entries}) for b in baselines.values()), 1),
            confirms_changes=options.confirm_changes,
        ),
        selection=_selection(suites, tasks, baselines, set(every_lapse) - set(lapses)),
        is_filtered=len(tasks) < sum(len(s.cases) * len(s.providers) for s in suites),
        shard=None,
        cassettes=folders[0],
        cassettes_name=relative_name(folders[0], project.root),
    )
    return _shard_of(plan, *options.shard) if options.shard else plan


def suite_names(project: Project, suites: Sequence[Suite]) -> list[str]:
    """Of all the project's suites, selected or not."""
    every = (path.stem for path in suite_files(project.root / "suites"))
    return list(dict.fromkeys([*every, *(suite.name for suite in suites)]))


def current_baselines(
    project: Project, suites: Sequence[Suite], folders: Sequence[Path], may_run_code: bool = True
) -> tuple[dict[str, Baseline], Renames]:
    stored = load_baselines(project)
    renames = find_renames(project, suites, stored, folders, may_run_code)
    return with_renames(stored, renames, suites), renames


def _unplanned_lapses(
    project: Project, suites: Sequence[Suite], baselines: Mapping[str, Baseline]
) -> Iterator[Lapse]:
    """What was accepted, and has no task."""
    by_name = {suite.name: suite for suite in suites}
    for key in gone_results(project, suites, baselines):
        name, case, _, provider = key
        if (suite := by_name.get(name)) is None:
            yield Lapse(key, "suite", baseline_name(name))
        elif provider not in (each.name for each in suite.providers):
            yield Lapse(key, "provider", suite.file)
        elif reason := suite.target.why_unlisted(case):
            if not suite.target.may_skip(case):
                yield Lapse(key, "skipped", suite.file, reason=clip(reason, 200))
        elif own := next((each for each in suite.cases if each.name == case), None):
            yield Lapse(key, "variant", own.file or suite.file, own.line)
        else:
            yield Lapse(key, "case", suite.file)


def unused_cassettes(plan: Plan) -> list[str]:
    used = {task.cassette for task in every_task(plan.suites)}
    unselected = set(suite_names(plan.project, ())) - {suite.name for suite in plan.suites}
    passed_over = {file_stem(name) for name in unselected}
    unused = []
    for folder, _, files in os.walk(plan.cassettes):
        prefix = relative_name(Path(folder), plan.cassettes)
        if prefix.count("/") == 1 and prefix.partition("/")[0] not in passed_over:
            names = (unicodedata.normalize("NFC", f"{prefix}/{file}") for file in files)
            unused += [name for name in names if name.endswith(".json") and name not in used]
    compared = _comparable_cassettes(plan) if unused else set()
    return [f"{plan.cassettes_name}/{name}" for name in sorted(set(unused) - compared)]


def _comparable_cassettes(plan: Plan) -> set[str]:
    """What `invary compare` may replay. A provider that a baseline has was dropped instead."""
    names = set()
    for suite in plan.suites:
        entries = plan.baselines.get(suite.name, Baseline()).entries.values()
        for provider in {*plan.project.providers, *PRESETS} - {each.provider for each in entries}:
            if (plan.cassettes / cassette_name(suite.name, provider, "case")).parent.is_dir():
                names |= {cassette_name(suite.name, provider, case.name) for case in suite.cases}
    return names


def _selected(
    project: Project, suites: Sequence[Suite], lapses: Sequence[Lapse], options: Options
) -> tuple[list[Task], list[Lapse]]:
    """A suite that is gone is selected with the whole project, or by its name."""
    is_whole = len(suites) == len(suite_names(project, suites))
    if options.only is None and (
        not is_whole or any(suite.is_named for suite in suites) or options.gone_suites
    ):
        lapses = [e for e in lapses if e.cause != "suite" or e.result[0] in options.gone_suites]
    tasks = every_task(suites)
    keys = [*(task.key for task in tasks), *(case_key(lapse.result) for lapse in lapses)]
    providers = dict.fromkeys(provider for _, _, provider in keys)
    for name in options.providers:
        if name not in providers:
            cause = f"no selected suite has the provider `{name}`"
            raise InvaryError(cause, suggest(name, providers))
    cases = chosen_names(options.cases, (case for _, case, _ in keys), "case")
    chosen = {
        key
        for key in keys
        if (not options.providers or key[2] in options.providers)
        and key[1] in cases
        and (options.only is None or key in options.only)
    }
    if not chosen:
        raise InvaryError("no case is selected", "Widen --case or --provider.")
    lapses = [each for each in lapses if case_key(each.result) in chosen]
    return [task for task in tasks if task.key in chosen], lapses


def _selection(
    suites: Sequence[Suite],
    tasks: Sequence[Task],
    baselines: Mapping[str, Baseline],
    unselected: Collection[Lapse],
) -> Selection | None:
    loaded, chosen = {suite.name for suite in suites}, {task.key for task in tasks}
    passed_over = {task.key for task in every_task(suites)} - chosen
    passed_over |= {case_key(lapse.result) for lapse in unselected}
    partly_run = {suite for suite, _, _ in chosen}
    left_out: list[str] = []
    for name, baseline in baselines.items():
        for entry in baseline.entries.values():
            if name not in loaded or (name, entry.case, entry.provider) in passed_over:
                part = f" / {entry.case} @ {entry.provider}" if name in partly_run else ""
                left_out.append(name + part)
    total = sum(len(baseline.entries) for baseline in baselines.values())
    gone = sorted(e.result[0] for e in unselected if e.cause == "suite")
    left_out, total = left_out + gone, total + len(gone)
    if not left_out:
        return None
    return Selection(total - len(left_out), total, tuple(dict.fromkeys(left_out)))


def shard_index(suite: str, case: str, count: int) -> int:
    """By a hash of the case's name: it stays put as others come and go, with all its providers."""
    return int(hashlib.sha256(ascii((suite, case)).encode()).hexdigest(), 16) % count + 1


def _shard_of(plan: Plan, index: int, count: int) -> Plan:
    own, positions, position = [], list[int](), 0
    for task in plan.tasks:
        results = len(task.case.variant_names)
        if shard_index(task.suite.name, task.case.name, count) == index:
            own.append(task)
            positions += range(position, position + results)
        position += results
    lapses = [each for each in plan.lapses if shard_index(*each.result[:2], count) == index]
    shard = Shard(index, count, _inputs(plan), tuple(positions))
    return replace(plan, tasks=own, lapses=lapses, shard=shard)


def _inputs(plan: Plan) -> str:
    """All that the whole run's verdict rests on, but for where it runs."""
    options, root = plan.options, plan.project.root
    files = {root / suite.file for suite in plan.suites} | set(root.glob("invariants.y*ml"))
    files.update(file for suite in plan.suites for file in suite.target.source_files(root))
    cases = []
    for task in plan.tasks:
        case, provider = task.case, task.provider
        asked = [
            (v.name, v.given.at(provider).request, v.given.digest, v.conditions)
            for v in case.variants
        ]
        wanted = case.samples, case.pass_rate, case.expect_digest, case.assertions_digest
        endpoint = (
            matched_url(provider.url),
            provider.model,
            provider.params,
            headers_digest(provider),
        )
        cases.append(digest(task.key, wanted, asked, endpoint, case.sources))
        files.update([root / case.file] if case.file else ())
    # In the other modes each shard writes cassettes, and so would differ from the next.
    replayed = [plan.cassettes / task.cassette for task in plan.tasks if options.mode == "replay"]
    baselines = [(name, baseline_text(each)) for name, each in sorted(plan.baselines.items())]
    contents = _contents([*sorted(files), *replayed])
    return digest(cases, baselines, contents, plan.policy, options.samples, options.mode)


def _contents(paths: Iterable[Path]) -> str:
    """Line ends do not count, since shards may run on several systems."""
    whole = hashlib.sha256()
    for path in paths:
        try:
            whole.update(path.read_bytes().replace(b"\r\n", b"\n") + b"\0")
        except OSError:
            whole.update(b"\1")
    return whole.hexdigest()
