"""A result that is gone, and a new one with its requests, are one result under two names."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path

from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction, Slot, cassette_name
from invary_ci.calls.cassette_file import read_cassette
from invary_ci.common.errors import InvaryError
from invary_ci.common.names import file_stem
from invary_ci.common.records import UNKNOWN
from invary_ci.gate.baseline import Baseline, Entry
from invary_ci.project.config import Project
from invary_ci.project.discovery import suite_files
from invary_ci.results.result import ResultKey, awaits_control, grouped, stands_for
from invary_ci.run.baselines import digest_of_first, is_recording_of, request_digest
from invary_ci.run.concurrency import in_own_loop
from invary_ci.run.job import CaseKey, Job, Options, Resources
from invary_ci.run.suite import Suite, Task, Variant, every_task

Entries = dict[ResultKey, Entry]
Renames = Mapping[ResultKey, ResultKey]  # by a result's key, the one that it was accepted under


def entries_of(baselines: Mapping[str, Baseline]) -> Entries:
    return {(name, *key): e for name, own in baselines.items() for key, e in own.entries.items()}


def case_key(key: ResultKey) -> CaseKey:
    return key[0], key[1], key[3]


def gone_results(
    project: Project, suites: Sequence[Suite], baselines: Mapping[str, Baseline]
) -> Entries:
    """Of these suites, and of those that the project no longer has."""
    loaded = {suite.name: suite for suite in suites}
    unknown = {path.stem for path in suite_files(project.root / "suites")} - loaded.keys()
    # Tests that were not collected may all be there.
    unknown |= {suite.name for suite in suites if not (suite.cases and suite.target.has_listed_all)}
    gone = {}
    for name, baseline in baselines.items():
        planned = set(loaded[name].result_keys() if name in loaded else ())
        cases = {case.name: case for case in loaded[name].cases} if name in loaded else {}
        for key, entry in () if name in unknown else baseline.entries.items():
            variant = cases[key[0]].planned_as(key[1]) if key[0] in cases else None
            if (key[0], variant, key[2]) not in planned:
                gone[name, *key] = entry
    return gone


def find_renames(
    project: Project,
    suites: Sequence[Suite],
    baselines: Mapping[str, Baseline],
    folders: Sequence[Path],
    may_run_code: bool = True,
) -> Renames:
    """`folders` hold cassettes. Only running a test shows which requests it makes."""
    targets = {suite.name: suite.target for suite in suites}
    gone = {
        key: entry
        for key, entry in gone_results(project, suites, baselines).items()
        if not (key[0] in targets and targets[key[0]].why_unlisted(key[1]))
    }
    if not gone:
        return {}
    entries = entries_of(baselines)
    accepted = {case_key(key) for key in entries}
    every = every_task(suites)
    planned = {each.key for each in every}
    cases = {
        key: {each[2]: gone[each] for each in own}
        for key, own in grouped(gone, case_key).items()
        if key not in planned
    }
    search = _Search(project, [each for each in every if each.key not in accepted], cases, folders)
    search.by_what_is_stored()
    if may_run_code:
        in_own_loop(search.by_replaying())
    renames = {}
    for each in every:
        former = search.found.get(each.key, each.key)
        for variant, was in _variants(each, former, entries, gone):
            renames[*each.key[:2], variant, each.key[2]] = (*former[:2], was, former[2])
    return renames


def with_renames(
    baselines: Mapping[str, Baseline], renames: Renames, suites: Sequence[Suite]
) -> dict[str, Baseline]:
    """A baseline whose entries have all gone to other suites is left out."""
    if not renames:
        return dict(baselines)
    # A test's input is its name.
    tests = {(s.name, case.name): case for s in suites if s.target.lists_cases for case in s.cases}
    present = {old: new for new, old in renames.items()}
    revised: dict[str, list[Entry]] = {s.name: [] for s in suites if s.name in baselines}
    for key, entry in entries_of(baselines).items():
        suite, case, variant, provider = present.get(key, key)
        if key in present:
            test = tests.get((suite, case))
            given = test.variants[0].given.digest if test else entry.input
            entry = replace(entry, case=case, variant=variant, provider=provider, input=given)
        revised.setdefault(suite, []).append(entry)
    return {name: Baseline.of(own) for name, own in revised.items()}


def with_former_cassettes(
    project: Project,
    suites: Sequence[Suite],
    baselines: Mapping[str, Baseline],
    renames: Renames,
    folders: Sequence[Path],
) -> list[Suite]:
    """A cassette that was not moved is read and written where it is, until `accept` moves it."""
    pairs = dict.fromkeys((case_key(new), case_key(old)) for new, old in renames.items())
    former: dict[str, dict[tuple[str, str], str]] = {}
    for new, old in pairs:
        if not _stored(new, folders) and _stored(old, folders):
            former.setdefault(new[0], {})[new[1:]] = _cassette_name(old)
    for suite in (each for each in suites if each.name in baselines and each.name not in former):
        former[suite.name] = _left_behind(project, suite, baselines[suite.name])
    return [replace(suite, former_cassettes=former.get(suite.name, {})) for suite in suites]


def _left_behind(project: Project, suite: Suite, baseline: Baseline) -> dict[tuple[str, str], str]:
    """A suite that was renamed with its baseline has lost no result, but only its folder."""
    root = project.root / "cassettes"
    if (root / file_stem(suite.name)).exists():
        return {}
    in_use = {file_stem(path.stem) for path in suite_files(project.root / "suites")}
    entries = grouped(baseline.entries.values(), lambda entry: (entry.case, entry.provider))
    for folder in sorted({path.name for path in root.glob("*/")} - in_use):
        names = {key: f"{folder}/{_cassette_name(('', *key)).lstrip('/')}" for key in entries}
        there = {key: name for key, name in names.items() if (root / name).exists()}
        for key, name in there.items():
            entry = entries[key][0]
            if is_recording_of(entry.recorded, _calls_in(root / name, entry.variant)):
                return there
    return {}


class _Search:
    """Pairs the cases that have no entry with those that are gone."""

    def __init__(
        self,
        project: Project,
        new: Sequence[Task],
        gone: dict[CaseKey, dict[str, Entry]],
        folders: Sequence[Path],
    ) -> None:
        self._project, self._new, self._gone, self._folders = project, new, gone, folders
        self.found: dict[CaseKey, CaseKey] = {}

    def by_what_is_stored(self) -> None:
        marks = [(m, key) for key, own in self._gone.items() for m in _marks(key, own.values())]
        marked = grouped(marks, lambda pair: pair[0])
        counts = {entry.recorded.covered for own in self._gone.values() for entry in own.values()}
        ranked = []
        for new in self._new if marked else ():
            asked = {variant.name: _asked(new, variant) for variant in new.case.variants}
            path = _stored(new.key, self._folders)
            calls = _calls_in(path, new.case.variants[0].name) if path else []
            replies = {digest_of_first(count, calls) for count in counts} - {""}
            own = {*replies, _name_in_file(new.case.name), new.case.code_digest}
            own |= {given for given, _ in asked.values()}
            for old in {key for mark in own for _, key in marked.get(mark, ())}:
                signs = self._signs(new, asked, replies, old)
                if any(signs):
                    ranked.append((signs, _likeness(new.key, old), new.key, old))
        for _, _, key, old in sorted(ranked, reverse=True):
            if key not in self.found and old in self._gone:
                self._pair(key, old)

    async def by_replaying(self) -> None:
        """One sample of each case that is left, on each cassette that may be its own."""
        for folder in self._folders:
            resources = Resources(self._project, Options(cassettes=folder, saves_failures=False))
            try:
                for new in (each for each in self._new if each.key not in self.found):
                    await self._try_cassettes(new, folder, resources)
            finally:
                await resources.aclose()

    async def _try_cassettes(self, new: Task, folder: Path, resources: Resources) -> None:
        variant = new.case.variants[0]
        (name, given), *_ = variant.inputs.items()
        is_test = new.suite.target.lists_cases
        candidates = [
            old
            for old, entries in self._gone.items()
            if (entry := entries.get(variant.name))
            and (is_test or entry.may_be_of(given.digest) or old[1] == new.case.name)
            and (old[2] == new.key[2] or old[:2] == new.key[:2])
            and _stored(old, [folder])
        ]
        for old in sorted(candidates, key=lambda old: -_likeness(new.key, old)):
            job = Job(resources, new.key, new.suite.providers, None, _cassette_name(old))
            trace = await new.suite.target.run(given.at(new.provider), Slot(name, 0), "screen", job)
            if trace.problem and trace.problem.kind == "unrecorded":
                continue
            if any(each.replayed for each in trace.exchanges):
                self._pair(new.key, old)
            return  # or else it calls nothing, whichever cassette it gets

    def _pair(self, new: CaseKey, old: CaseKey) -> None:
        self.found[new] = old
        del self._gone[old]

    def _signs(
        self,
        new: Task,
        asked: Mapping[str, tuple[str, str]],
        replies: Collection[str],
        old: CaseKey,
    ) -> tuple[bool, ...]:
        """That the two are one, the surest first.

        The last allows for an edit to the prompt or the code, which makes no result new.
        """
        is_test, entries = new.suite.target.lists_cases, self._gone[old]
        names = {new.case.planned_as(name): entry for name, entry in entries.items()}
        pairs = [(v, names[v.name]) for v in new.case.variants if v.name in names]
        has_its_input = all(e.may_be_of(asked[v.name][0]) for v, e in pairs)
        if not pairs or not (is_test or has_its_input):
            return ()
        first = pairs[0][1]
        has_its_request = bool(first.request) and first.request == asked[pairs[0][0].name][1]
        if old[2] != new.key[2]:
            return False, has_its_request and old[:2] == new.key[:2]
        has_its_cassette = first.recorded.replies in replies and not _stored(old, self._folders)
        has_its_code = bool(first.code) and first.code == new.case.code_digest
        has_its_name = _name_in_file(old[1]) == _name_in_file(new.case.name)
        is_in_place = (
            has_its_name
            if is_test
            else first.input != UNKNOWN and (has_its_name or old[0] == new.key[0])
        )
        is_in_place &= all(entry.conditions == variant.conditions for variant, entry in pairs)
        is_same = (
            has_its_request or has_its_code or (is_in_place and not first.request and not is_test)
        )
        expects_alike = first.own_expect == new.case.expect_digest
        return (
            has_its_cassette,
            is_same and has_its_name,
            is_same and expects_alike,
            is_same,
            is_in_place and expects_alike,
        )


def _variants(
    planned: Task, former: CaseKey, entries: Entries, gone: Entries
) -> Iterator[tuple[str, str]]:
    """Those whose entries stand under another key, each with its name there."""
    suite, case, provider = former
    unknown = []
    for variant in planned.case.variants:
        if awaits_control(variant.name):
            own = (key[2] for key in entries if case_key(key) == former != planned.key)
            yield from ((name, name) for name in own if stands_for(variant.name, name))
        elif (suite, case, variant.name, provider) not in entries:
            unknown.append(variant)
        elif former != planned.key:
            yield variant.name, variant.name
    left = {
        (entry.input, entry.request): entry.variant
        for key, entry in (gone.items() if unknown else ())
        if case_key(key) == former and not planned.case.planned_as(entry.variant)
    }
    for variant in unknown if left else ():
        if len(variant.inputs) == 1 and (was := left.pop(_asked(planned, variant), None)):
            yield variant.name, was


def _asked(task: Task, variant: Variant) -> tuple[str, str]:
    """The digests of its input, and of its request where Invary writes that."""
    given = variant.given.at(task.provider)
    return given.digest, request_digest(task.provider, given.request) if given.request else ""


def _calls_in(cassette: Path, variant: str) -> list[Interaction]:
    """An attack's calls stand under a payload too."""
    try:
        every = read_cassette(cassette, cassette.name).own_calls
    except InvaryError:
        return []
    return [each for each in every if f"{each.slot.variant}/".startswith(f"{variant}/")]


def _marks(key: CaseKey, entries: Collection[Entry]) -> set[str]:
    """A case that may be this one shares one of them."""
    digests = (each for e in entries for each in (e.input, e.code, e.recorded.replies))
    return {_name_in_file(key[1]), *digests} - {"", UNKNOWN}


def _name_in_file(case: str) -> str:
    return case.partition("::")[2] or case


def _likeness(new: CaseKey, old: CaseKey) -> float:
    return SequenceMatcher(None, " ".join(new), " ".join(old)).ratio()


def _cassette_name(key: CaseKey) -> str:
    return cassette_name(key[0], key[2], key[1])


def _stored(key: CaseKey, folders: Sequence[Path]) -> Path | None:
    return next((path for at in folders if (path := at / _cassette_name(key)).exists()), None)
