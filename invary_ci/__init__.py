"""Invary: tells you when a model or an agent has broken a promise that your code relies on.

Only the names in `__all__` are public. They load on first use, since pytest and the process of
the checkers import this package and need none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from invary_ci.api import (
        Checked,
        Report,
        Result,
        check_response,
        run_suites,
    )
    from invary_ci.calls import vcr_serializer
    from invary_ci.checks.assertions.sample import Sample, SampleCall
    from invary_ci.checks.finding import Finding
    from invary_ci.common.errors import InvaryError

__version__ = "0.1.0"
__all__ = [
    "Checked",
    "Finding",
    "InvaryError",
    "Report",
    "Result",
    "Sample",
    "SampleCall",
    "check_response",
    "run_suites",
    "vcr_serializer",
]

if not TYPE_CHECKING:  # or a type checker would let any misspelt name through

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'invary_ci' has no attribute {name!r}")
        if name == "vcr_serializer":
            return import_module("invary_ci.calls.vcr_serializer")
        module = "checks.assertions.sample" if name.startswith("Sample") else "api"
        return getattr(import_module(f"invary_ci.{module}"), name)
