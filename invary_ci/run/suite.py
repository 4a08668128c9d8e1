"""A suite is a target, the variants of its cases, and the checks that each case makes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self

from msgspec import Struct

from invary_ci.calls.cassette import Slot, cassette_name
from invary_ci.checks.assertions.assertion import Assertion
from invary_ci.checks.schema import Schema
from invary_ci.common.errors import Problem
from invary_ci.common.files import is_inside
from invary_ci.common.node import Node
from invary_ci.common.paths import show_path
from invary_ci.common.records import digest
from invary_ci.gate.baseline import Key
from invary_ci.gate.evidence import Source
from invary_ci.project.assertions import refuse_unpriced
from invary_ci.project.config import Project
from invary_ci.project.program import Program
from invary_ci.project.providers import Provider
from invary_ci.project.reading import SuiteFile
from invary_ci.project.shapes import Shape
from invary_ci.results.behaviour import FREED, HELD_BY_DEFAULT, OF_THE_TEXT, answer_key
from invary_ci.results.details import Details
from invary_ci.results.report import Proviso
from invary_ci.results.result import Result, stands_for
from invary_ci.run.job import CaseKey, Job
from invary_ci.trace import Input, Judgement, Trace

USUAL_SAMPLES = 3


class Target:
    """What a suite runs. What it starts belongs to `job.resources`, which stops it."""

    runs_code: ClassVar[bool] = True  # of the user's, and does not only send a request
    is_application: ClassVar[bool] = False  # which must call a model, and returns something
    lists_cases: ClassVar[bool] = False  # only running the user's code can tell which there are
    takes_cases_at_once: ClassVar[bool] = False  # and sets the pace itself

    has_listed_all = True  # or else a case that it lacks may yet be there

    @property
    def program(self) -> Program | None:
        """The user's process, if it has one."""
        return None

    @property
    def names_own_model(self) -> bool:
        """Whether it is an application that asks any provider for the same one."""
        return self.is_application and bool(self.program and self.program.network.model == "own")

    def cases(self, suite: "Suite", project: Project) -> tuple["Case", ...]:
        return suite.cases

    def why_unlisted(self, case: str) -> str | None:
        """Where the user's code skipped the listing of this case, its reason."""
        return None

    def recording_job(self, job: Job) -> Job:
        """The one whose cassette has the case's samples."""
        return job

    def may_skip(self, case: str) -> bool:
        """Whether only some machines run it."""
        return False

    def source_files(self, root: Path) -> Sequence[Path]:
        """The user's code that it runs. The shards of one run must agree on it."""
        return ()

    async def run(self, given: Input, slot: Slot, source: Source, job: Job) -> Trace:
        raise NotImplementedError


def files_named(root: Path, words: Iterable[str]) -> list[Path]:
    """What the words of a command may stand for in the project."""
    named = (root / word for word in words if len(word) < 200 and "\0" not in word)
    return [path for path in named if is_inside(path, root)]


class Variant(Struct, frozen=True):
    name: str
    # A sample runs each of these, and the cassette has them under their names. Only an attack
    # has several.
    inputs: Mapping[str, Input]
    conditions: str | None = None  # under which alone its counts hold

    @classmethod
    def of(cls, name: str, given: Input) -> "Variant":
        return cls(name, {name: given})

    @property
    def given(self) -> Input:
        return next(iter(self.inputs.values()))


class Sampled(Protocol):
    """A variant's samples so far, each judged alone."""

    @property
    def judgements(self) -> list[Judgement]: ...

    @property
    def accepted(self) -> int:
        """How many of the first ones had the very replies that were accepted."""

    @property
    def newest(self) -> list[Judgement]:
        """Those of the last run that took any."""


class Case(Struct, frozen=True, kw_only=True):
    most_findings: ClassVar[int] = 5  # of one check, in a result
    compares_providers: ClassVar[bool] = False  # to name silent breakers
    lead: ClassVar[str] = ""  # the variant that is screened first, since the others depend on it
    more_tries: ClassVar[int] = 0  # for a variant whose samples did not try what it is there to try

    name: str
    line: int
    file: str | None = None  # where that is not the suite's own
    samples: int = USUAL_SAMPLES
    first_samples: int = 0  # to record while it has no baseline, where that is more
    pass_rate: float = 1.0
    hold: frozenset[str] = HELD_BY_DEFAULT
    assertions: tuple[Assertion, ...] = ()  # the suite's, and then its own
    variants: tuple[Variant, ...] = ()
    code_digest: str = ""  # of a test's function and parameters, without its name
    shared_lead: "Case | None" = None  # the suite's, unless it has that variant itself

    @property
    def variant_names(self) -> tuple[str, ...]:
        return tuple(variant.name for variant in self.variants)

    def planned_as(self, variant: str) -> str | None:
        """Its own variant that a result of this name comes from."""
        names = self.variant_names
        fitting = (name for name in names if stands_for(name, variant))
        return variant if variant in names else next(fitting, None)

    def lesson_of(self, lead: Any) -> Any:
        """What its screened `Samples` show. Each case that shares the lead gets this value."""

    def after_lead(self, lesson: Any, job: Job, accepted: Collection[str]) -> Self:
        """With the variants that only its lead can tell. `accepted` are its baseline's."""
        return self

    def lapse_of(self, planned: str) -> Literal["write", "payload"] | None:
        """What is gone, if this variant no longer gives one of its accepted results."""
        return None

    def proviso(self, suite: str, provider: str) -> Proviso | None:
        """Where its lead may leave it nothing to try."""
        return None

    def obstacle_to(self, variant: str) -> Problem | None:
        """Why it is of no use to run it."""
        return None

    @property
    def held_to(self) -> Literal["called", "answer"] | None:
        """What of its baseline later replies are held to, beside their rate."""
        return None

    @property
    def lacks_expect(self) -> bool:
        """Whether it has an answer, and leaves open which is right."""
        return False

    @property
    def freed(self) -> list[str]:
        return sorted(each.removeprefix(FREED) for each in self.hold if each.startswith(FREED))

    def judged_by_rules(self) -> Iterator[str]:
        """The keys of the traits that are left to a rule of its own, or that `hold` frees."""
        yield from self.freed
        for call in self.variants[0].given.named_calls:
            yield from (f"calls {call.name} {show_path([name])}" for name in call.arguments)
        for each in self.assertions:
            if each.key in ("equals", "one_of"):
                yield from OF_THE_TEXT
            elif each.key in ("json", "script"):
                yield answer_key(each.path) if each.key == "json" else "script"

    @property
    def expect_digest(self) -> str:
        return self.variants[0].given.expect_digest

    @property
    def assertions_digest(self) -> str:
        rules = sorted((a.name, getattr(a.test, "source_digest", "")) for a in self.assertions)
        return digest(rules) if rules else ""

    @property
    def sources(self) -> str:
        """Any text beside its inputs that its verdicts rest on."""
        return ""

    @property
    def tool_schemas(self) -> Mapping[str, Schema]:
        """The tools that the user's invariants can speak of."""
        return {}

    def invariants_made(self, job: Job) -> Collection[str]:
        """The names of the user's invariants that `judge` makes, in place of any built-in check."""
        return job.check_settings.taken

    def judge(self, trace: Trace, variant: str, job: Job) -> Judgement:
        """Makes its checks on one trace."""
        raise NotImplementedError

    def compare(
        self, variant: str, own: list[Judgement], case: Mapping[str, Sampled], job: Job
    ) -> list[Judgement]:
        """Those that count, with what shows only beside the others. It is pure, and asked again."""
        return own

    def needs_another_try(self, variant: str, own: list[Judgement], job: Job) -> bool:
        """Whether these never met what the variant is there to try, as another sample might."""
        return False

    def describe(
        self, results: list[Result], case: Mapping[str, Sampled], job: Job
    ) -> list[Result]:
        """Adds its own details. The gate has set `change`, and it stays."""
        return results


class Suite(Struct, frozen=True, kw_only=True):
    name: str
    kind: str  # only a name for reports
    file: str
    providers: tuple[Provider, ...]
    target: Target
    cases: tuple[Case, ...]
    warnings: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()  # the files that it refers to
    is_named: bool = False  # the command asked for it, and so not for the whole project
    former_cassettes: Mapping[tuple[str, str], str] = {}  # of renamed cases, by case and provider

    @classmethod
    def of(
        cls,
        file: SuiteFile,
        target: Target,
        cases: Sequence[Case],
        providers: Sequence[Provider] | None = None,
        warnings: Sequence[str] = (),
    ) -> "Suite":
        if providers is None:
            providers = file.project.providers_named(file.given.get("providers"), file.document)
        refuse_unpriced((each for case in cases for each in case.assertions), providers)
        return cls(
            name=file.path.stem,
            kind=file.given["kind"].text(),
            file=file.document.file,
            providers=tuple(providers),
            target=target,
            cases=tuple(cases),
            warnings=tuple(warnings),
            sources=tuple(file.sources),
        )

    @property
    def runs_code(self) -> bool:
        return self.target.runs_code or any(map(self.runs_code_in, self.cases))

    def result_keys(self) -> Iterator[Key]:
        for case in self.cases:
            for variant in case.variant_names:
                yield from ((case.name, variant, provider.name) for provider in self.providers)

    def runs_code_in(self, case: Case) -> bool:
        return self.target.runs_code or any(each.key == "python" for each in case.assertions)


class Task(Struct, frozen=True):
    """One case at one provider: every variant and sample of it, and one cassette."""

    suite: Suite
    case: Case
    provider: Provider

    @property
    def key(self) -> CaseKey:
        return self.suite.name, self.case.name, self.provider.name

    @property
    def cassette(self) -> str:
        return self.suite.former_cassettes.get(self.key[1:]) or self.own_cassette

    @property
    def own_cassette(self) -> str:
        """The one that has its name, which after a rename only `accept` gives it."""
        return cassette_name(self.suite.name, self.provider.name, self.case.name)

    @property
    def runs_code(self) -> bool:
        return self.suite.runs_code_in(self.case)

    @property
    def is_shared_lead(self) -> bool:
        return self.case.name == self.case.lead


def every_task(suites: Sequence[Suite]) -> list[Task]:
    return [Task(s, case, provider) for s in suites for case in s.cases for provider in s.providers]


class Kind(Struct, frozen=True, kw_only=True):
    """A usual choice of target, variants and checks, under the name that `kind:` gives."""

    name: str
    shapes: Callable[[], Mapping[str, Shape]]  # by the key that chooses a target; "" for none
    read: Callable[[SuiteFile], Suite]
    details: Callable[[Mapping[str, Any]], type[Details]] = lambda stored: Details

    def shape_of(self, document: Node) -> Shape:
        shapes = self.shapes()
        return shapes[next((key for key in shapes if key and key in document.entries()), "")]

    def suite(self, project: Project, path: Path, document: Node) -> Suite:
        try:
            return self.read(SuiteFile(project, path, document, self.shape_of(document)))
        except TimeoutError:
            cause = "a tool's schema takes too long to apply to the arguments that are given here"
            raise document.error(cause, "Simplify the schema and its patterns.") from None
