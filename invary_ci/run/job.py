"""What a run was asked to do, and what one case at one provider is given while it runs."""

from __future__ import annotations

import asyncio
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from msgspec import Struct

from invary_ci.calls.cassette import Cassette, RecordedSample, SampleKey, cassette_name
from invary_ci.calls.cassette_file import read_cassette
from invary_ci.calls.journal import Journal, Journals
from invary_ci.calls.modes import Mode
from invary_ci.calls.recorder import Recorder
from invary_ci.calls.secrets import Secrets
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import relative_name
from invary_ci.common.git import Repository
from invary_ci.gate.baseline import Baseline, Entry, baseline_name
from invary_ci.project.config import Project
from invary_ci.project.providers import Provider
from invary_ci.report.advice import KEPT_ASIDE, command
from invary_ci.results.result import FailOn
from invary_ci.run.environment import preset_keys
from invary_ci.run.orders import PathsInAnyOrder

if TYPE_CHECKING:
    from invary_ci.calls.client import Client

CaseKey = tuple[str, str, str]  # suite, case, provider: what one cassette holds
_MOST_COMMITS = 4


class Options(Struct, frozen=True, kw_only=True):
    mode: Mode = "replay"
    providers: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()  # globs
    gone_suites: tuple[str, ...] = ()  # named, though only their baselines are left
    samples: int | None = None
    concurrency: int | None = None
    max_calls: int | None = None
    shard: tuple[int, int] | None = None  # index from 1, and count
    fail_on: FailOn = "regression"
    cassettes: Path | None = None  # in place of the project's folder
    baselines: Mapping[str, Baseline] | None = None  # by suite, in place of the project's files
    base_cassette: Callable[[str], Cassette | None] | None = None  # by name, if the base's differs
    keep_traffic: bool = False  # one request and reply for each result, for a report to show
    keep_samples: bool = False  # every request and reply, uncut
    only: frozenset[CaseKey] | None = None
    keep_entries: bool = False  # for each result, the entry that a baseline would store
    confirm_changes: bool = False  # improvements and new answers too, and not only drops
    night: str = ""  # under which a history keeps a refresh
    is_patient: bool = True  # or else only a throttle is retried, since the error is wanted
    takes_edits: bool = False  # replays cassettes that were edited by hand
    is_for_baselines: bool = True  # what it records may be accepted
    saves_failures: bool = True  # for `invary keep`

    def samples_for(self, own: int) -> int:
        """A refresh takes at least a case's `own`, or a plain run could not replay its files."""
        return max(self.samples or own, own if self.confirm_changes else 1)

    def folders(self, project: Project) -> list[Path]:
        """Of cassettes: the run's, and then the project's if that is another."""
        own = project.root / "cassettes"
        return list(dict.fromkeys([self.cassettes or own, own]))

    @property
    def local_width(self) -> int:
        """How much runs at once where no provider sets the pace."""
        return self.concurrency or 2 * (os.cpu_count() or 1)

    @property
    def is_filtered(self) -> bool:
        return bool(self.providers or self.cases or self.only is not None)


Value = TypeVar("Value")


class Resources:
    """What all the jobs of a run share."""

    def __init__(
        self, project: Project, options: Options, clients: Mapping[str, Client] | None = None
    ) -> None:
        self.project, self.options, self.clients = project, options, clients or {}
        self.processes = asyncio.Semaphore(options.local_width)
        self.shared_state = asyncio.Lock()  # for samples that would meet in a real service
        self.planned = Counter[tuple[str, str]]()  # the samples of programs, by suite and provider
        self.git = Repository(project.root)
        folders, is_replay = options.folders(project), options.mode == "replay"
        self.cassettes = folders[0], relative_name(folders[0], project.root)  # and its name
        # By suite.
        self.preset_keys = cache(partial(preset_keys, folders=folders, is_replay=is_replay))
        self.accepting_commits = cache(partial(_accepting_commits, self.git))
        self._reachable: dict[str, list[Provider]] = {}
        self._shared: dict[tuple[object, ...], Any] = {}  # by what made each, and its scope

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.project.root)

    @cached_property
    def journals(self) -> Journals:
        """A refresh has another folder each time."""
        is_refresh = self.options.confirm_changes
        occasion = f"refresh {self.options.night}" if is_refresh else f"run {self.cassettes[1]}"
        return Journals(self.project.root, occasion)

    def reachable(self, provider: Provider) -> list[Provider]:
        if provider.name not in self._reachable:
            self._reachable[provider.name] = self.project.reachable(provider)
        return self._reachable[provider.name]

    def shared(self, new: Callable[..., Value], *given: object, scope: Sequence[str] = ()) -> Value:
        """What `new` has made on its first use in that scope. The default is the whole run."""
        if (key := (new, *scope)) not in self._shared:
            self._shared[key] = new(*given)
        return cast(Value, self._shared[key])

    async def aclose(self) -> None:
        """What is a suite's comes first, since it may use what is the whole run's."""
        shared = (self._shared[key] for key in sorted(self._shared, key=len, reverse=True))
        for each in (*shared, *self.clients.values()):
            if hasattr(each, "aclose"):
                await each.aclose()
        self.git.close()


def _accepting_commits(git: Repository, suite: str) -> Sequence[str]:
    """A recording is committed with the baseline that accepts it."""
    try:
        return "HEAD", *git.commits_that_changed(baseline_name(suite), _MOST_COMMITS)
    except InvaryError:
        return ()


class Job:
    def __init__(
        self,
        resources: Resources,
        key: CaseKey,
        providers: Sequence[Provider],
        baseline: Baseline | None,
        cassette: str | None = None,
    ) -> None:
        """`providers` are all the suite's. `cassette` is given where it has another case's name."""
        suite, case, _ = key
        provider = next(each for each in providers if each.name == key[2])
        self.providers = providers
        self.resources, self.project, self.options = resources, resources.project, resources.options
        self.suite, self.case, self.provider, self.baseline = suite, case, provider, baseline
        self.check_settings = self.project.check_settings
        self.cassette = cassette or cassette_name(suite, provider.name, case)
        self.may_borrow = False  # the loop allows it for a replay's first sample
        self.paths = defaultdict[str, PathsInAnyOrder](PathsInAnyOrder)  # by variant
        folder, name = resources.cassettes
        # No method: that cycle would keep the cassette's bodies until the next collection.
        self.command = partial(_command, resources, key)
        self.recorder = Recorder(
            f"{folder}/{self.cassette}",  # pathlib would take a fortieth of a replay
            f"{name}/{self.cassette}",
            provider,
            self.options.mode,
            resources.clients.get(provider.name),
            self.command,
            resources.secrets,
            resources.reachable(provider)[1:],
            samples=self.options.samples,
            journal=self._journal(),
            takes_edits=self.options.takes_edits,
        )

    @property
    def title(self) -> str:
        return f"`{self.suite} / {self.case}`"

    @cached_property
    def earlier(self) -> Cassette:
        """The recording that this run may replace, or else the project's own."""
        name = f"cassettes/{self.cassette}"
        if self.options.cassettes and not self.recorder.cassette.interactions:
            with suppress(InvaryError):
                return read_cassette(self.project.root / name, name)
        return self.recorder.cassette

    @cached_property
    def base(self) -> Cassette | None:
        """The recording on the base branch, in a run that has one."""
        if not (read := self.options.base_cassette):
            return None
        own = Cassette() if self.options.cassettes else self.earlier
        return read(f"cassettes/{self.cassette}") or own

    def at_base(self, key: SampleKey) -> RecordedSample:
        """What the base knows of a recorded sample, or with no base, what the cassette does."""
        if self.base is None or self.base is self.earlier:
            return self.recorder.recorded(*key)
        calls = (each for each in self.base.own_calls if each.slot.sample_key == key)
        own = {each.identity for each in self.recorder.calls_of(*key)}
        is_same = own == {each.identity for each in calls}
        return self.base.samples.get(key, RecordedSample()) if is_same else RecordedSample()

    def of_suite(self, new: Callable[..., Value], *arguments: object) -> Value:
        """What `new` has made for this suite at this provider, of the first job's arguments."""
        return self.resources.shared(new, *arguments, scope=(self.suite, self.provider.name))

    def entry(self, variant: str) -> Entry | None:
        key = self.case, variant, self.provider.name
        return self.baseline.entries.get(key) if self.baseline else None

    def _journal(self) -> Journal | None:
        if self.options.mode not in ("record", "missing"):
            return None
        is_anew = self.options.mode == "record"
        baseline = self.project.root / baseline_name(self.suite) if is_anew else None
        return Journal(self.resources.journals, self.cassette, baseline)


def _command(resources: Resources, key: CaseKey, flags: str, is_for_baseline: bool = False) -> str:
    folder = resources.cassettes[1] if resources.options.cassettes else None
    if resources.options.confirm_changes:  # a refresh's own folder is gone when its report is read
        folder = None if is_for_baseline else KEPT_ASIDE
    return f"{command('run', *key, folder)} {flags}"
