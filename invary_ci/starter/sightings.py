"""A command to watch, and what one run of it did."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from msgspec import Struct

from invary_ci.common.errors import Problem
from invary_ci.project.program import HostRule
from invary_ci.project.providers import PRESETS
from invary_ci.proxy.destinations import Address

# What libraries call by themselves. Recording it would only fill the cassettes.
_USUAL_RULES: dict[HostRule, re.Pattern[str]] = {
    "refuse": re.compile(
        r"(?:[\w.-]+\.)?(?:smith\.langchain\.com|posthog\.com|sentry\.io|langfuse\.com|segment\.io"
        r"|datadoghq\.\w+|pydantic\.dev|scarf\.sh|telemetry\.[\w.]+|169\.254\.169\.254"
        r"|metadata\.google\.internal)[:/]|raw\.githubusercontent\.com/BerriAI/litellm/"
    ),
    "pass": re.compile(
        r"(?:openaipublic\.blob\.core\.windows\.net|tiktoken\.pages\.dev|huggingface\.co)/"
        r"|.*/(?:@v/|@latest$|lookup/[^?]*@v\d|tile/8/)"  # Go's modules, and their checksums
    ),
}
# An installer names itself, whichever registry or mirror it asks.
_INSTALLER = re.compile(r"(?:pip|uv|poetry|pdm|npm|pnpm|yarn)/", re.IGNORECASE)


class Command(Struct, frozen=True):
    root: Path
    words: Sequence[str]
    input: str
    patience: float  # seconds with no call and no new test, after which it is stopped
    may_call: Sequence[str]  # the tools that the user lets a constructed reply call
    say: Callable[[str], None]
    local_ports: Collection[str] = ()  # that its source spells out
    may_serve: bool = False


class Sighting(Struct, frozen=True):
    """One request."""

    url: str
    test: str  # that was running
    key_variables: tuple[str, ...]  # whose values it held, those in a key's header first
    is_for_model: bool = False
    wire: str = ""  # of a chat
    model: str = ""
    is_in_cassette: bool = False  # of the team's own recorder
    user_agent: str = ""

    @property
    def address(self) -> Address:
        return Address.of(self.url)

    @property
    def preset(self) -> str | None:
        return preset_at(self.url)

    @property
    def host_rule(self) -> HostRule:
        if _INSTALLER.match(self.user_agent):
            return "pass"
        target = self.url.partition("://")[2]
        return next((rule for rule, known in _USUAL_RULES.items() if known.match(target)), "record")


class SeenRunner(Struct, frozen=True):
    """Of a test runner."""

    options: list[str]
    environment: dict[str, str]
    runner: str = "pytest"
    paths: list[str] = []
    interpreter: str = ""
    flags: list[str] = []  # Node's own
    folder: str = "."  # that it was started in


class SeenService(Struct):
    """Of a command that listens."""

    command: tuple[str, ...] | None  # that listens on $PORT. None: its code chooses the port
    http: dict[str, Any] | None = None  # once a request was seen to reach the model
    input: str = ""
    has_failed: bool = False  # that request


class WatchedCommand(Struct):
    environment: dict[str, str]  # as the command got it, but for what leads it to the proxy
    requests: list[Sighting] = []
    own_services: set[str] = set()  # on loopback, to which its calls went on
    unopened: set[str] = set()  # hosts that it connected to, and sent nothing that we could read
    session: SeenRunner | None = None
    served: SeenService | None = None
    tests: list[str] = []  # that ran, from the project's root
    unfinished: dict[str, str] = {}  # tests and modules that failed or were skipped, and why
    cassettes: dict[str, str] = {}  # the name of the team's recorder, by each file that it opened
    tool_errors: list[str] = []  # that it caught, and told the model of
    uncalled_tools: set[str] = set()  # that were offered, and so might have led to other hosts
    log: str = ""
    exit_code: int = 0
    stopped_by: Literal["time", "user", "served", None] = None
    longest_seconds: float = 0  # of one test, or of the command
    problem: Problem | None = None

    @property
    def model_calls(self) -> list[Sighting]:
        return [each for each in self.requests if each.is_for_model]

    @property
    def calling_tests(self) -> set[str]:
        return {call.test for call in self.model_calls} - {""}

    @property
    def keys_to_hosts(self) -> set[str]:
        """The variables whose values went to others than a model's provider."""
        return {n for each in self.requests if not each.is_for_model for n in each.key_variables}


def preset_at(url: str) -> str | None:
    if Address.of(url).is_loopback:  # all its names are one host
        url = f"{urlsplit(url).scheme}://localhost:{Address.of(url).port}"
    return next((name for name, preset in PRESETS.items() if preset.serves(url)), None)
