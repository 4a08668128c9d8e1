"""Running any command on the project's recordings."""

import asyncio
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from invary_ci.calls.cassette import Cassette, Interaction, Slot, cassette_name
from invary_ci.calls.cassette_file import read_cassette, write_cassette
from invary_ci.calls.recorder import Recorder
from invary_ci.common.errors import InvaryError, NotJudged, Problem, suggest
from invary_ci.common.files import local_folder, relative_name
from invary_ci.common.names import chosen_names, file_stem, readable_id
from invary_ci.common.text import counted
from invary_ci.project.config import Project
from invary_ci.project.program import Network, Program
from invary_ci.project.providers import NO_MODEL, Provider
from invary_ci.proxy.playback import Playback, PlaybackEndpoint, Shelf, Track
from invary_ci.results.result import grouped
from invary_ci.run.baselines import load_baseline
from invary_ci.run.job import Options, Resources
from invary_ci.run.loop import open_clients
from invary_ci.run.process import AttachedProcess
from invary_ci.run.suite import Suite
from invary_ci.targets.rounds.target import TestsTarget
from invary_ci.targets.rounds.with_node import PLUG_IN

_RUNNERS = {"py.test": "pytest", "ptw": "pytest", "run": "none", "gotestsum": "run"}  # by a word
_TYPED = ("SIGINT", "SIGQUIT")  # a terminal sends these to all its foreground group
_PASSED_ON = (*_TYPED, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def execute(
    project: Project,
    suites: Sequence[Suite],
    options: Options,
    sample: int,
    command: Sequence[str],
    tell: Callable[[Problem], None],
) -> int:
    """The command's exit code. `sample` counts from 0."""
    suites = _meant_by(command, suites, project.root)
    provider = _provider(project, suites, options.providers)
    suites = [each for each in suites if provider in each.providers] or suites
    program = _joined([app for each in suites if (app := each.target.program)])

    async def run(folder: str) -> int:
        resources = Resources(project, options, open_clients([provider], options))
        keys = {k: v for each in suites for k, v in resources.preset_keys(each.name).items()}
        shelf = _Shelf(resources, suites, provider, sample, command, tell)
        recorder = Recorder(
            Path(folder, "none"),
            "exec",
            provider,
            "replay" if options.mode == "replay" else "live",
            resources.clients.get(provider.name),
            str,
            resources.secrets,
            resources.reachable(provider)[1:],
        )
        local = {str(project.root): "root", folder: "temporary"}
        try:
            async with PlaybackEndpoint(Playback(recorder, program, shelf), local, tell) as front:
                given = (
                    keys | _environment(program) | {"INVARY_EXEC": os.pathsep.join(reversed(local))}
                )
                given[PLUG_IN] = str(project.root)
                given |= front.variables(given)
                return await _run_in_terminal(command, given, front.before_start())
        finally:
            await resources.aclose()

    with tempfile.TemporaryDirectory(prefix="invary-app-", ignore_cleanup_errors=True) as folder:
        return asyncio.run(run(folder))


class _Shelf(Shelf):
    """It only reads the suites' cassettes. New calls go to files of its own, in .invary/exec/."""

    def __init__(
        self,
        resources: Resources,
        suites: Sequence[Suite],
        provider: Provider,
        sample: int,
        command: Sequence[str],
        tell: Callable[[Problem], None],
    ) -> None:
        self._root, self._options = resources.project.root, resources.options
        self._folder, self._suites, self._provider = resources.cassettes[0], suites, provider
        self._sample, self._command, self._tell = sample, command, tell
        self._replays = self._options.mode in ("replay", "missing")
        self._new: dict[str, Track] = {}  # by test, with those of earlier commands
        self._chosen = self._paths_of_cases() if self._options.cases else []

    def tracks(self, test: str) -> list[Track]:
        if not self._replays:
            return []
        if paths := self._chosen or self._paths_of(test):
            return [*(t for path in paths for t in self._read(path, True)), self._kept(test)]
        return [self._kept(test), *self._everything]

    def may_borrow(self, test: str) -> bool:
        return self._replays and not (self._chosen or self._paths_of(test))

    def keep(self, test: str, call: Interaction) -> None:
        if self._options.mode == "live":
            return
        if self._options.mode == "missing":
            self._kept(test).calls.append(call)
        path = self._path_of_kept(test)
        # Read anew, since another command may have added to it.
        calls = [c for c in self._calls_in(path) if (c.url, c.request) != (call.url, call.request)]
        placed = [replace(each, slot=Slot("exec", 0, n)) for n, each in enumerate([*calls, call])]
        try:
            local_folder(self._root)
            write_cassette(path, Cassette(placed))
        except InvaryError as error:
            self._tell(Problem("unjudgeable", f"a reply was not kept: {error.cause}", error.remedy))

    def remedy(self, test: str) -> str:
        own = f"`invary exec --mode missing -- {shlex.join(self._command)}`"
        return f"To record it for this machine: {own}. For the suites: `invary run --mode missing`"

    def _path_of_kept(self, test: str) -> Path:
        names = file_stem(self._provider.name), f"{file_stem(test or 'command')}.json"
        return self._root.joinpath(".invary", "exec", *names)

    def _kept(self, test: str) -> Track:
        if test not in self._new:
            path = self._path_of_kept(test)
            self._new[test] = Track(relative_name(path, self._root), self._calls_in(path))
        return self._new[test]

    def _path(self, suite: Suite, case: str) -> Path:
        return self._folder / cassette_name(suite.name, self._provider.name, case)

    def _paths_of(self, test: str) -> list[Path]:
        paths = (self._path(s, readable_id(test)) for s in self._suites if s.target.lists_cases)
        return [path for path in paths if test and path.exists()]

    def _paths_of_cases(self) -> list[Path]:
        """Tests are not collected here, so their baselines name them."""
        cases = [(suite, case.name) for suite in self._suites for case in suite.cases]
        for suite in self._suites:
            if suite.target.lists_cases and (baseline := load_baseline(self._root, suite.name)):
                cases += [(suite, entry.case) for entry in baseline.entries.values()]
        chosen = chosen_names(self._options.cases, (name for _, name in cases), "case")
        paths = dict.fromkeys(self._path(suite, name) for suite, name in cases if name in chosen)
        if found := [path for path in paths if path.exists()]:
            return found
        cause = f"`{min(chosen)}` has no cassette at `{self._provider.name}`"
        raise InvaryError(cause, "Record it: `invary run --mode missing`")

    @cached_property
    def _everything(self) -> list[Track]:
        folders = (self._path(suite, "case").parent for suite in self._suites)
        paths = (path for folder in folders for path in sorted(folder.glob("*.json")))
        return [track for path in paths for track in self._read(path, False)]

    def _read(self, path: Path, is_chosen: bool) -> Iterator[Track]:
        name = relative_name(path, self._root)
        calls = self._calls_in(path)
        own = [each for each in calls if each.slot.sample == self._sample]
        if calls and not own and is_chosen:
            has = counted(len({each.slot.sample for each in calls}), "sample")
            raise NotJudged(f"{name} has only {has}", "Choose one of those with `--sample`.")
        for variant in grouped(own, lambda each: each.slot.variant).values():
            yield Track(f"{name}, sample {self._sample + 1}", variant)

    def _calls_in(self, path: Path) -> list[Interaction]:
        try:
            name = relative_name(path, self._root)
            return read_cassette(path, name).own_calls if path.exists() else []
        except InvaryError as error:
            self._tell(Problem("unrecorded", f"{name} {error.cause}", error.remedy))
            return []


def _meant_by(command: Sequence[str], suites: Sequence[Suite], root: Path) -> Sequence[Suite]:
    """The suites of the tests that the command names, or else all, with the programs first."""

    def paths_in(words: Sequence[str], start: Path) -> Iterator[Path]:
        for word in words:
            with suppress(OSError, ValueError):
                yield (start / word.partition("::")[0]).resolve(strict=True)

    runners = {_RUNNERS.get(name := Path(word).name, name) for word in command}
    named, tests, holding = list(paths_in(command[1:], Path.cwd())), [], []
    for suite in suites:
        if isinstance(target := suite.target, TestsTarget) and target.is_run_by(runners):
            tests.append(suite)
            if any(target.names_tests_in(path, root) for path in named):
                holding.append(suite)
    every = sorted(suites, key=lambda each: (not each.target.program, each.target.lists_cases))
    return list({each.name: each for each in holding or tests or every}.values())


def _provider(project: Project, suites: Sequence[Suite], wanted: Sequence[str]) -> Provider:
    listed = [each for suite in suites for each in suite.providers if each is not NO_MODEL]
    known = {each.name: each for each in (*listed, *project.providers.values())}
    if not known:
        raise InvaryError(
            "the project has no provider", "Run `invary init`, or point to it with -C."
        )
    if (name := next(iter(wanted or known))) not in known:
        raise InvaryError(f"unknown provider `{name}`", suggest(name, known))
    return known[name]


def _joined(programs: Sequence[Program]) -> Program:
    """Where they disagree, the first counts."""
    networks, last_first = [each.network for each in programs], programs[::-1]
    return Program(
        values={name: value for each in last_first for name, value in each.values.items()},
        passed={name: source for each in last_first for name, source in each.passed.items()},
        network=replace(
            next(iter(networks), Network()),
            intercept=tuple(dict.fromkeys(url for each in networks for url in each.intercept)),
            leads={key: to for each in networks[::-1] for key, to in each.leads.items()},
            hosts={host: rule for each in networks[::-1] for host, rule in each.hosts.items()},
            volatile=tuple(dict.fromkeys(own for each in networks for own in each.volatile)),
        ),
    )


def _environment(program: Program) -> dict[str, str]:
    """The user's own, over what a suite would give the program."""
    passed = {name: os.environ[own] for name, own in program.passed.items() if own in os.environ}
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    return {"PYTHONHASHSEED": "0"} | program.values | passed | dict(os.environ) | {"PATH": path}


async def _run_in_terminal(
    command: Sequence[str], env: Mapping[str, str], first: Callable[[], None] | None
) -> int:
    """As if the user had typed it, so with no limit, and each signal reaches it once. Gives its
    exit code as a shell does.
    """
    terminal = next((each for each in (0, 1, 2) if os.isatty(each)), None)
    # With no terminal to share, a signal to our group must not reach it a second time.
    process = AttachedProcess(leads_group=terminal is None and hasattr(os, "killpg"))
    try:
        await process.start(command, Path(), env, first)
    except OSError as error:
        cause = f"`{command[0]}` cannot be started: {error.strerror}"
        raise InvaryError(cause, "Name a program that runs, after `--`.") from None

    def pass_on(number: signal.Signals) -> None:
        if not (number.name in _TYPED and _is_in_foreground(terminal)):
            process.signal(number)

    for number in (each for each in signal.Signals if each.name in _PASSED_ON):
        with suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
    await process.exited.wait()
    await process.end()
    return process.exit_code if process.exit_code >= 0 else 128 - process.exit_code


def _is_in_foreground(terminal: int | None) -> bool:
    with suppress(OSError):
        return terminal is not None and os.tcgetpgrp(terminal) == os.getpgrp()
    return False
