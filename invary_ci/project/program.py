"""What a user's program is given and may reach, whether it is an application or an agent."""

import re
import shlex
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from msgspec import Struct

from invary_ci.common.errors import suggest
from invary_ci.common.names import is_loopback, web_url
from invary_ci.common.node import Node
from invary_ci.project.config import Project
from invary_ci.project.providers import FROM_ENVIRONMENT, PRESETS, RESERVED_KEY_VARIABLES
from invary_ci.project.shapes import (
    NULL,
    TEXT,
    Shape,
    about,
    either,
    fields,
    named,
    one_or_more,
    record,
    settings,
    whole,
    words,
)
from invary_ci.project.variants import read_pattern
from invary_ci.wire.formats import FORMATS

ModelRule = Literal["own", "provider"]
HostRule = Literal["record", "pass", "refuse"]

_MODEL_RULES: tuple[ModelRule, ...] = ("own", "provider")
_HOST_RULES: tuple[HostRule, ...] = ("record", "pass", "refuse")
_MOST_CALLS = 100_000
_HOST = r"(?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*(?::\d{1,5})?"
OTHER_HOSTS = "*"  # in `hosts`: those that no entry, provider or cassette has, but for loopback
AZURE_VARIABLE = "AZURE_OPENAI_ENDPOINT"
_SET_BY_INVARY = r"(?:OPENAI|ANTHROPIC)_(?:BASE_URL|API_KEY)"
_OTHER_KEYS = {
    *("GITHUB_TOKEN", "GH_TOKEN", "ANTHROPIC_AUTH_TOKEN"),
    *(wire.key_variable for wire in FORMATS.values() if wire.key_variable),
}
_KEY_VARIABLE = re.compile(
    r"(?:GITHUB|GH)_\w*(?:TOKEN|PAT)|ACTIONS_\w+|INPUT_.+|(?:OPENAI|ANTHROPIC)_(?:API_KEY|AUTH_TOKEN)"
)
COMMAND = one_or_more(TEXT)
VALUES = named(either(TEXT, FROM_ENVIRONMENT))
_PASSED = record(
    {
        "env": about("The variable that holds the value.", TEXT),
        "default": about("The value where that variable is not set.", TEXT),
    },
    ["env"],
)
ENV = about(
    "Environment variables for your code: a mapping of values, or a list of names to pass on.",
    either(named(either(TEXT, _PASSED)), COMMAND),
)
NETWORK_KEYS: dict[str, Shape] = {
    "model": about(
        "`own` sends the model id that your code names, and `provider` the provider's. "
        "Default: `own` under `app`, and `provider` under `agent`.",
        words(*_MODEL_RULES),
    ),
    "intercept": about(
        "Base URLs that the code spells out, whose calls go to the suite's provider. Or a mapping "
        "from such a URL, or from an SDK's variable, to any provider.",
        either(one_or_more(TEXT), named(either(TEXT, NULL))),
    ),
    "hosts": about(
        "Whether to `record`, `pass` or `refuse` the calls to each other host. A replay "
        "refuses one that is not listed.",
        named(words(*_HOST_RULES)),
    ),
    "volatile": about(
        "Patterns for values that differ from run to run, and that Invary did not find by itself.",
        one_or_more(TEXT),
    ),
    "max_calls": about(
        "The most calls that one process may make. Default 200.", whole(1, _MOST_CALLS)
    ),
}


class Network(Struct, frozen=True):
    model: ModelRule = "own"
    intercept: tuple[str, ...] = ()  # base URLs that lead to the provider under test
    # Base URLs and SDKs' variables, each with its provider's name. None: the variable is not set.
    leads: Mapping[str, str | None] = {}
    hosts: Mapping[str, HostRule] = {}
    volatile: tuple[str, ...] = ()
    max_calls: int = 200
    states_model: bool = False  # `model` is written, and no default

    def rule_for(self, host: str, port: int) -> HostRule | None:
        """The most exact entry wins."""
        labels = host.split(".")
        names = [host, *("*." + ".".join(labels[at:]) for at in range(1, len(labels)))]
        if is_loopback(host):  # all its names are one host
            names += filter(is_loopback, (entry.partition(":")[0] for entry in self.hosts))
        entries = (entry for name in names for entry in (f"{name}:{port}", name))
        return next((self.hosts[entry] for entry in entries if entry in self.hosts), None)


class Program(Struct, frozen=True, kw_only=True):
    key: ClassVar[str] = "app"  # of the suite, by which problems name the program
    command: tuple[str, ...] = ()
    values: dict[str, str] = {}
    passed: dict[str, str] = {}  # our variables, by the program's names; they win over `values`
    withheld: frozenset[str] = frozenset()  # the variables whose values it must never get
    timeout: float = 60
    network: Network = Network()

    @property
    def needed_variables(self) -> list[str]:
        """Those of ours that it is passed, and that have no default."""
        return sorted({own for name, own in self.passed.items() if name not in self.values})


def read_program(
    given: dict[str, Node],
    shape: Shape,
    project: Project,
    model: ModelRule = "own",
    reserved: str = "",
) -> dict[str, Any]:
    """The fields of a `Program`. `model` is the default, and `reserved` matches more variables
    that Invary sets.
    """
    values, passed = read_values(given.get("env"), project, _PASSED)
    for name in (*values, *passed):
        if re.fullmatch(f"{_SET_BY_INVARY}|{reserved}", name):
            raise given["env"].at([name]).error(f"`{name}` is set by Invary", "Remove it.")
    return {
        "command": read_command(given["run"]) if "run" in given else (),
        "values": values,
        "passed": passed,
        "withheld": _key_variables(project) | _OTHER_KEYS,
        "network": read_network(given, model, project),
        **{key: value for key, value in settings(given, shape).items() if key == "timeout"},
    }


def read_command(node: Node) -> tuple[str, ...]:
    """A list of words, or one text that is split as a shell would split it."""
    try:
        words = shlex.split(node.text()) if isinstance(node.value, str) else None
    except ValueError as error:
        raise node.error(f"the command cannot be split: {error}", "Write it as a list.") from None
    words = words if words is not None else [item.text() for item in node.items()]
    if not words or not words[0] or any("\0" in word for word in words):
        raise node.error("this is no command", "Write it as [python, agent.py].")
    return tuple(words)


def read_values(
    node: Node | None, project: Project, passed: Shape = FROM_ENVIRONMENT
) -> tuple[dict[str, str], dict[str, str]]:
    """The values that are given in place, and the variables that hold the others."""
    values: dict[str, str] = {}
    sources: dict[str, Node] = {}
    if node and node.is_mapping:
        for name, item in node.entries().items():
            if item.is_mapping:
                own = fields(item, passed)
                sources[name] = own["env"]
                values |= {name: own["default"].text()} if "default" in own else {}
            else:
                values[name] = item.text()
    elif node:
        sources = {item.text(): item for item in node.items()}
    for name in (*values, *sources):
        if node and (not re.fullmatch(r"[\w.-]+", name, re.ASCII) or "\0" in values.get(name, "")):
            raise node.at([name]).error("this is no name with a value", "Write `NAME: value`.")
    for source in sources.values():
        variable = source.text()
        if variable in _key_variables(project) or _KEY_VARIABLE.fullmatch(variable):
            remedy = "Remove it. The recording proxy adds the provider's key to the agent's calls."
            raise source.error(f"`{variable}` is a provider's or GitHub's key", remedy)
    return values, {name: source.text() for name, source in sources.items()}


def _key_variables(project: Project) -> frozenset[str]:
    names = set(RESERVED_KEY_VARIABLES)
    for provider in project.providers.values():
        names.update(provider.secret_variables)
    return frozenset(names)


def read_network(given: Mapping[str, Node], model: ModelRule, project: Project) -> Network:
    intercept = given.get("intercept")
    leads = intercept.entries() if intercept and intercept.is_mapping else {}
    urls = intercept.items() if intercept and not intercept.is_mapping else []
    patterns = given["volatile"].items() if "volatile" in given else []
    hosts = given["hosts"].entries() if "hosts" in given else {}
    return Network(
        given["model"].choice(_MODEL_RULES) if "model" in given else model,
        tuple(_base_url(node.text(), node) for node in urls),
        dict(_lead(key, node, project) for key, node in leads.items()),
        {_host(name, node): node.choice(_HOST_RULES) for name, node in hosts.items()},
        tuple(map(read_pattern, patterns)),
        given["max_calls"].integer(1, _MOST_CALLS) if "max_calls" in given else 200,
        "model" in given,
    )


def _lead(key: str, node: Node, project: Project) -> tuple[str, str | None]:
    variables = [AZURE_VARIABLE, *(v for each in FORMATS.values() for v in each.base_url_variables)]
    if key not in variables and re.fullmatch(r"[A-Z_]+", key):
        remedy = f"{suggest(key, variables)} For your own variable, give it a base URL in `env`."
        raise node.error(f"Invary does not set `{key}`", remedy)
    if key in variables and node.is_null:
        return key, None
    names = [*project.providers, *(name for name, preset in PRESETS.items() if preset.urls)]
    if node.text() not in names:
        remedy = suggest(node.text(), names) + " Or add it to invary.yaml."
        raise node.error(f"unknown provider `{node.text()}`", remedy)
    return key if key in variables else _base_url(key, node), node.text()


def _base_url(text: str, node: Node) -> str:
    url = web_url(text.strip())
    if not url or url.query or "*" in text or not re.fullmatch(_HOST, url.netloc.lower()):
        remedy = "Write the base URL as the code has it, such as https://HOST/v1, with no key."
        raise node.error("this entry of `intercept` is no base URL", remedy)
    return f"{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}"


def _host(name: str, node: Node) -> str:
    if name != OTHER_HOSTS and not re.fullmatch(_HOST, name.lower()):
        remedy = "Write a name with no scheme or path: api.example.com, or '*.example.com'."
        raise node.error("this key of `hosts` is no host", remedy)
    return name.lower()
