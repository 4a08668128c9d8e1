"""`kind: tests`. Reading the suite runs nothing: `run/apps/collection.py` finds its cases."""

from msgspec.structs import replace

from invary_ci.suite.apps.app import App, process_settings
from invary_ci.suite.apps.keys import PROCESS_KEYS
from invary_ci.suite.config import PROVIDER_NAMES, SAMPLING
from invary_ci.suite.model import Case, Suite
from invary_ci.suite.program import read_command
from invary_ci.suite.reading import SuiteFile
from invary_ci.suite.shapes import TEXT, about, fields, one_or_more, record, settings, words

_APP = about("How the tests are run.", record(PROCESS_KEYS))
SHAPE = record(
    {
        "kind": words("tests"),
        "description": TEXT,
        "providers": PROVIDER_NAMES,
        **SAMPLING,
        "pytest": about("pytest's arguments, which choose the tests.", one_or_more(TEXT)),
        "app": _APP,
    },
    ["kind", "pytest"],
)


class PytestCase(Case, frozen=True, kw_only=True):
    app: App
    node_id: str

    @property
    def variant_names(self) -> tuple[str, ...]:
        return ("plain",)

    @property
    def runs_code(self) -> bool:
        return True


def read(file: SuiteFile) -> Suite:
    node = file.given["pytest"]
    arguments = () if node.value == [] else read_command(node)
    given = fields(file.given["app"], _APP) if "app" in file.given else {}
    app = App(pytest=arguments, **process_settings(given, _APP, file.project))
    sampling = file.project.default_sampling | settings(file.given, record(SAMPLING))
    template = PytestCase(name="", line=node.line, app=app, node_id="", **sampling)
    return replace(file.suite(()), runs_as="tests", uncollected=template)
