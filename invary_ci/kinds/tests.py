"""`kind: tests`: each of the user's own tests is a case. Reading the suite runs nothing."""

from invary_ci.gate.sequential import STEADY_BASELINE
from invary_ci.project.config import PROVIDER_NAMES, SAMPLING
from invary_ci.project.reading import SuiteFile
from invary_ci.project.shapes import (
    DESCRIPTION,
    TEXT,
    Shape,
    about,
    fields,
    one_or_more,
    record,
    words,
)
from invary_ci.run.suite import Kind, Suite
from invary_ci.targets.app.spec import PROCESS_KEYS, process_settings
from invary_ci.targets.rounds.junit_target import JUnitTarget
from invary_ci.targets.rounds.table import RUNNERS
from invary_ci.targets.rounds.target import TestsTarget
from invary_ci.targets.rounds.with_junit import JUnit

_APP = about(
    "How the tests are run. It takes the keys of `app` that name no program.", record(PROCESS_KEYS)
)
_KEYS = {
    "kind": words("tests"),
    "description": DESCRIPTION,
    "providers": PROVIDER_NAMES,
    **SAMPLING,
    "may_skip": about("The ids or globs of tests that only some machines run.", one_or_more(TEXT)),
    "app": _APP,
}


def _read(file: SuiteFile) -> Suite:
    key = next(key for key in RUNNERS if key in file.given)
    given = fields(file.given["app"], _APP) if "app" in file.given else {}
    runner = RUNNERS[key](file.given, process_settings(given, _APP, file.project))
    sampling = file.sampling | {"first_samples": file.sampling.get("samples", STEADY_BASELINE)}
    may_skip = (
        [each.text() for each in file.given["may_skip"].items()] if "may_skip" in file.given else []
    )
    target = JUnitTarget if isinstance(runner, JUnit) else TestsTarget
    return Suite.of(file, target(runner, file.given[key].line, sampling, may_skip), ())


def _shapes() -> dict[str, Shape]:
    """A suite that names no runner is told that it lacks `pytest`."""
    return {
        "" if key == "pytest" else key: record({**_KEYS, **each.shapes()}, ["kind", *each.shapes()])
        for key, each in RUNNERS.items()
    }


TESTS = Kind(name="tests", shapes=_shapes, read=_read)
