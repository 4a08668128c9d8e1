"""Ways in which a pull request asks less than its base does. They are listed for the reviewer."""

import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from invary_ci.base.documents import load_document, parse_document
from invary_ci.base.errors import InvaryError, Refused
from invary_ci.base.files import read_bytes
from invary_ci.base.node import Node
from invary_ci.base.text import clip, counted
from invary_ci.gate.baseline import Baseline, baseline_name
from invary_ci.report.blocks import Code, Line
from invary_ci.results.result import ResultKey
from invary_ci.review.assertions import add_asserted_files, lost_assertions
from invary_ci.review.base import CONFIG_FILES, INVARIANTS_FILES, Base
from invary_ci.review.baselines import lowered_entries
from invary_ci.run.plan import suite_names
from invary_ci.suite.case_files import read_case_file
from invary_ci.suite.config import SAMPLING, Project
from invary_ci.suite.invariants import read_check_settings
from invary_ci.suite.kinds import reader_of
from invary_ci.suite.model import Case, Suite
from invary_ci.suite.reading import case_shape_in
from invary_ci.wire.values import dig

# What a case must do or withstand. To add one is to ask more.
_DEMANDS = (
    "expect",
    "goal",
    "then",
    "inject",
    "payloads",
    "phrasings",
    "benign",
    "replies",
    "start",
)
_READINGS = ("answer", "ignore_case", "may_give_up", "max_retries")  # how it is judged
# Whose code a suite runs. With other code in its place, a case can pass while the former is broken.
_SUBJECTS = ("kind", "app.python", "app.run", "agent.run")


@dataclass(frozen=True, slots=True)
class Weakening:
    what: Line
    file: str
    line: int | None = None


def find_weakenings(
    base: Base,
    project: Project,
    suites: Sequence[Suite],
    proposed: Mapping[str, Baseline],
    reported: Collection[ResultKey],
) -> list[Weakening]:
    """`reported` holds the results whose lowered baseline the report speaks of already."""
    review = _Review(base, project)
    found = [*review.removed_suites(), *review.rules(), *review.statistics()]
    if base.moved_from:
        what: Line = ["compared with the project that was in the folder ", Code(base.moved_from)]
        found += [Weakening([*what, ", which is gone"], suite.file) for suite in suites[:1]]
    for suite in suites:
        found += review.suite(suite)
        before, now = base.baselines.get(suite.name), proposed.get(suite.name)
        if before or (now and base.baselines):
            lowered = lowered_entries(suite, before or Baseline(), now, reported)
            found += [Weakening(what, baseline_name(suite.name)) for what in lowered]
        elif now and (failing := sum(entry.status == "fail" for entry in now.entries.values())):
            what = [f"accepted {counted(failing, 'failure')} in a first baseline"]
            found.append(Weakening(what, baseline_name(suite.name)))
    return found + review.unreadable


class _Review:
    def __init__(self, base: Base, project: Project) -> None:
        self.base, self.project = base, project
        self.unreadable: list[Weakening] = []
        # Where the base has two of a name, the one nearest the top is the one that it ran.
        deepest_first = sorted(base.texts, key=lambda name: -name.count("/"))
        self.suite_files = {PurePosixPath(name).stem: name for name in deepest_first if "/" in name}
        self.old_config = _data(self._old(*CONFIG_FILES))
        self.new_config = _data(self._new(*CONFIG_FILES))

    def removed_suites(self) -> Iterator[Weakening]:
        for name in sorted(self.suite_files.keys() - set(suite_names(self.project, ()))):
            yield Weakening(["removed the suite ", Code(name)], self.suite_files[name])

    def rules(self) -> Iterator[Weakening]:
        old, new, check_settings = (
            self._old(*INVARIANTS_FILES),
            self._new(*INVARIANTS_FILES),
            self.project.check_settings,
        )
        try:
            were_off = read_check_settings(old).off if old else frozenset()
        except InvaryError:
            were_off = frozenset()
        for check in sorted(check_settings.off - were_off):
            line = new.at(["checks", check]).line if new else None
            yield Weakening(["switched off the check ", Code(check)], check_settings.file, line)
        kept = _entries(_data(new), "invariants")
        for name, rule in _entries(_data(old), "invariants").items():
            if name not in kept:
                yield Weakening(
                    ["removed the invariant ", Code(name)],
                    check_settings.file or INVARIANTS_FILES[0],
                )
            elif new and _without_labels(rule) != _without_labels(kept[name]):
                line = new.at(["invariants", name]).line
                yield Weakening(["changed the invariant ", Code(name)], check_settings.file, line)

    def statistics(self) -> Iterator[Weakening]:
        """Both settings make a drop harder to confirm as they fall."""
        unset = Project(self.project.root)
        for key in ("false_alarm_rate", "max_samples") if self.old_config else ():
            before = _first_number(key, [self.old_config], getattr(unset, key))
            if (now := getattr(self.project, key)) < before:
                yield Weakening(_lowered(key, before, now), CONFIG_FILES[0])

    def suite(self, suite: Suite) -> Iterator[Weakening]:
        old = None
        with self._comparing(suite.file):
            document = self._old(self.suite_files.get(suite.name, suite.file))
            old = _with_listed_cases(document, self.base.fetch)
        new = _with_listed_cases(self._new(suite.file), self._read)
        with self._comparing(suite.file):
            add_asserted_files(old, self.suite_files.get(suite.name, suite.file), self.base.fetch)
        add_asserted_files(new, suite.file, self._read)
        if "cases" not in new and suite.cases:  # its cases are the user's tests
            yield from _removed_tests(suite, self.base.baselines.get(suite.name, Baseline()))
        if not old or (old, self.old_config) == (new, self.new_config):
            return
        yield from (Weakening(what, suite.file) for what in _subject_changes(suite, old, new))
        cases = _entries(old, "cases")
        for name in cases:
            if name not in _entries(new, "cases"):
                yield Weakening(["removed the case ", Code(f"{suite.name} / {name}")], suite.file)
        yield from _removed_results(suite, self.base.baselines.get(suite.name, Baseline()))
        alike: dict[tuple[Any, ...], list[Case]] = {}
        for case in (case for case in suite.cases if case.name in cases):
            before = [cases[case.name], old, dig(self.old_config, "defaults")]
            for change in _case_changes(case, before, [dig(new, "cases", case.name), new]):
                alike.setdefault(tuple(change), []).append(case)
        for change, (first, *others) in alike.items():
            more = f" and {counted(len(others), 'more case')}" if others else ""
            what = [*change, " in ", Code(f"{suite.name} / {first.name}"), more]
            yield Weakening(what, first.file or suite.file, first.line)

    def _read(self, name: str) -> bytes:
        return bytes(read_bytes(self.project.root / name, name))

    def _old(self, *names: str) -> Node | None:
        for name in (name for name in names if name in self.base.texts):
            with self._comparing(name):
                return parse_document(self.base.texts[name], name)
        return None

    @contextmanager
    def _comparing(self, file: str) -> Iterator[None]:
        """A broken file on the base is no error: this pull request may be the one that mends it."""
        try:
            yield
        except InvaryError as error:
            if isinstance(error, Refused) and error.status != 404:
                raise
            what: Line = ["not compared, as the base branch's copy is broken: ", Code(error.cause)]
            self.unreadable.append(Weakening(what, file))

    def _new(self, *names: str) -> Node | None:
        name = next((name for name in names if (self.project.root / name).exists()), None)
        return load_document(self.project.root / name, name) if name else None


def _with_listed_cases(document: Node | None, read: Callable[[str], bytes]) -> Any:
    """A suite's data, with the cases of a case file in place of its name."""
    data = _data(document)
    if not document or not isinstance(written := dig(data, "cases", "file"), str):
        return data
    name = posixpath.normpath(posixpath.join(document.file, "..", written.replace("\\", "/")))
    shape, _ = reader_of(document)
    rows = read_case_file(read(name), name, case_shape_in(shape)["properties"])
    return data | {"cases": {case: row.data() for case, row in rows.items()}}


def _subject_changes(suite: Suite, old: Any, new: Any) -> Iterator[Line]:
    for key in _SUBJECTS:
        before, now = (dig(data, *key.split(".")) for data in (old, new))
        if before is None or before == now:
            continue
        what: Line = [Code(key), " of ", Code(suite.name)]
        if now is None:
            yield ["removed ", *what, ", which was ", _shown(before)]
        else:
            yield ["changed ", *what, " from ", _shown(before), " to ", _shown(now)]


def _shown(value: Any) -> Code:
    return Code(clip(" ".join(map(str, value)) if isinstance(value, list) else str(value)))


def _case_changes(case: Case, old: Sequence[Any], new: Sequence[Any]) -> Iterator[Line]:
    """`old` and `new` hold the case's keys, then those that it inherits."""
    for key in SAMPLING:
        default: Any = type(case).__dataclass_fields__[key].default
        if (now := getattr(case, key)) < (before := _first_number(key, old, default)):
            yield _lowered(key, before, now)
    for key in (*_DEMANDS, *_READINGS):
        before, now = (_first(key, scopes) for scopes in (old, new))
        if before != now and (before is not None or key in _READINGS):
            yield ["removed " if now is None else "changed ", Code(key)]
    yield from lost_assertions(old, new)


def _removed_tests(suite: Suite, before: Baseline) -> Iterator[Weakening]:
    gone = {entry.case for entry in before.entries.values()} - {case.name for case in suite.cases}
    for name in sorted(gone):
        yield Weakening(["removed the test ", Code(f"{suite.name} / {name}")], suite.file)


def _removed_results(suite: Suite, before: Baseline) -> Iterator[Weakening]:
    cases = {case.name: case for case in suite.cases}
    providers = {provider.name for provider in suite.providers}
    for name in sorted({entry.provider for entry in before.entries.values()} - providers):
        what: Line = ["removed the provider ", Code(name), " from ", Code(suite.name)]
        yield Weakening(what, suite.file)
    gone: dict[str, dict[str, None]] = {}
    for entry in before.entries.values():
        if entry.case in cases and entry.variant not in cases[entry.case].variant_names:
            gone.setdefault(entry.case, {})[entry.variant] = None
    for name, variants in gone.items():
        listed, title = Code(clip(", ".join(variants))), Code(f"{suite.name} / {name}")
        what = [f"removed {counted(len(variants), 'variant')} of ", title, ": ", listed]
        yield Weakening(what, cases[name].file or suite.file, cases[name].line)


def _lowered(key: str, before: float, now: float) -> Line:
    return ["lowered ", Code(key), f" from {before:g} to {now:g}"]


def _data(document: Node | None) -> Any:
    return document.data() if document else None


def _entries(data: Any, key: str) -> dict[str, Any]:
    return found if isinstance(found := dig(data, key), dict) else {}


def _first(key: str, scopes: Sequence[Any]) -> Any:
    return next((found for scope in scopes if (found := dig(scope, key)) is not None), None)


def _first_number(key: str, scopes: Sequence[Any], default: float) -> float:
    try:
        return float(_first(key, scopes))
    except (TypeError, ValueError):
        return default


def _without_labels(rule: Any) -> Any:
    labels = {"description": None, "severity": None}
    return rule | labels if isinstance(rule, dict) else rule
