"""`pytest --invary`. Without that flag this module adds options, and imports and does no more."""

import pytest

from invary_ci.calls.modes import MODES


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("invary").addoption
    add("--invary", action="store_true", help="Collect Invary's suites as tests.")
    add("--invary-root", metavar="DIR", help="The project's root. Default: found from here.")
    add(
        "--invary-mode",
        choices=MODES,
        default="replay",
        help="Where the replies come from, as in `invary run --mode`.",
    )
    add(
        "--invary-samples",
        type=int,
        metavar="N",
        help="Take this many samples, whatever the suites say.",
    )
    add(
        "--invary-max-calls",
        type=int,
        metavar="N",
        help="Send at most this many requests, retries included.",
    )
    add(
        "--invary-fail-on",
        choices=("any", "regression", "never"),
        default="regression",
        help="What fails a test, as in `invary run --fail-on`.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("invary"):
        from invary_ci.pytest_plugin.session import Plugin

        config.pluginmanager.register(Plugin(config), "invary-session")
