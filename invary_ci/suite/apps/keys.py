"""The keys of a suite with `app`."""

from invary_ci.suite.program import COMMAND, ENV, NETWORK_KEYS
from invary_ci.suite.reading import TEXT_OR_FILE, case_shape_in, suite_shape
from invary_ci.suite.shapes import (
    BOOLEAN,
    NULL,
    OBJECT,
    TEXT,
    Shape,
    about,
    either,
    number,
    one_or_more,
    record,
    whole,
)

PROCESS_KEYS = {
    "interpreter": about("The project's Python. Default: `python` on PATH.", TEXT),
    "env": ENV,
    "timeout": about(
        "Seconds for one sample, waits for the model aside. Default 60.", number(0.1, 86400)
    ),
    "reset": about("A command that runs before each sample, to put local state back.", COMMAND),
    "workers": about("The most samples at once. Default 1 for tests.", whole(1, 256)),
    **NETWORK_KEYS,
}
APP = about(
    "Your own code, which writes the requests.",
    record(
        {
            "python": about("The function to call, as MODULE:FUNCTION or FILE.py:FUNCTION.", TEXT),
            "run": about(
                "A command that reads its input on stdin, and prints its answer.", COMMAND
            ),
            **PROCESS_KEYS,
        }
    ),
)
INPUT = about("Text, or a mapping of keyword arguments.", either(TEXT_OR_FILE, OBJECT))
_CASE_KEYS = {
    "input": INPUT,
    "turns": about("Several inputs, for one process.", {"type": "array", "items": INPUT}),
}
_ARGUMENTS = about("Arguments that the call must hold. It may hold more.", OBJECT)
FORBIDDEN = record({"call": TEXT, "args": _ARGUMENTS}, ["call"])
EXPECTATION = record(
    {
        "call": about("A tool that the model must call, or null for none.", either(TEXT, NULL)),
        "args": _ARGUMENTS,
        "exact": about("Allow no other argument, and no call that is not listed.", BOOLEAN),
        "count": about("How many such calls the sample must hold.", whole(0, 100_000)),
        "never": about("Calls that must not be made.", one_or_more(either(TEXT, FORBIDDEN))),
    }
)
EXPECT = about("The model's calls. A list gives their order.", one_or_more(EXPECTATION))
OF_A_REQUEST = ("system", "tools", "tool_choice", "params", "messages", "stream", "then")
_NOT_WITH_APP = about("Not with `app`, since your code writes the requests.", {"not": {}})


def with_app(kind: str, suite: Shape, keys: dict[str, Shape], expect: Shape) -> Shape:
    """A kind's shape, for a suite with `app`. `keys` are new to the suite and to its cases."""
    own, case = (
        {k: _NOT_WITH_APP if k in OF_A_REQUEST else v for k, v in shape["properties"].items()}
        for shape in (suite, case_shape_in(suite))
    )
    case_shape = record({**case, **keys, **_CASE_KEYS, "expect": expect})
    return suite_shape(kind, {**own, **keys, "app": APP}, case_shape, ["app"])
