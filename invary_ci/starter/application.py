"""A suite for the application that a repository already has."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from invary_ci.common.text import first_of
from invary_ci.project.providers import PRESETS
from invary_ci.starter.entry_points import EntryPoint, entry_point, model_sources
from invary_ci.wire.formats import DEFAULT_FORMAT, FORMATS

_BASE_URL = re.compile(
    r"""(?i:base_?url|api_base)\w*["']?\s*[=:,][^\n]*?["'`](https?://[\w.:-]+[\w./-]*)["'`]"""
)
_ANY_URL = re.compile(r"""["'`](https://[\w.-]+)[/"'`]""")
_MODEL = re.compile(r"""(?i:\bmodel(?:_name)?)["']?\s*[=:]\s*["']([\w./:-]+)["']""")
_VARIABLE = re.compile(
    r"""(?:environ\[|environ\.get\(|getenv\()["'](\w+)["']|process\.env\.(\w+)"""
)
_CLIENT_KEY = re.compile(
    r"(?:OpenAI|Anthropic)\((?:[^()]|\([^()]*\)){0,500}?(?i:api_?key)\s*[=:]\s*(?:os\.)?"
    rf"(?:{_VARIABLE.pattern})"
)
_NEVER_PASSED = re.compile(
    r"(?:OPENAI|ANTHROPIC|GITHUB|GH|ACTIONS|INPUT|INVARY)_.*|HOME|PATH|CI"
    r"|.*(?:KEY|TOKEN|SECRET|PASSWORD|BASE_URL|API_BASE).*"
)
_DUMMY = "not-a-real-key"

Providers = Mapping[str, Mapping[str, str]]  # their settings, by name


class Application(Struct, frozen=True):
    entry: EntryPoint
    provider: tuple[str, dict[str, str]] | None  # the one that its code calls, if that shows
    base_url: str | None  # as its code spells it
    interpreter: str | None
    variables: tuple[str, ...]  # that its code reads

    @property
    def suite_name(self) -> str:
        return "suites/tests.yaml" if self.entry.tests else "suites/app.yaml"

    @property
    def shown(self) -> str:
        tests, app = self.entry.tests, self.entry.app
        return first_of(tests, 3) if tests else app.get("python") or " ".join(app["run"])


def find_application(root: Path) -> Application | None:
    sources = model_sources(root)
    if (entry := entry_point(sources)) is None:
        return None
    text = "\n".join(source.text for source in sources)
    variables = tuple(sorted({a or b for a, b in _VARIABLE.findall(text)}))
    found = (f"{name}/bin/python" for name in (".venv", "venv", "env"))
    interpreter = next((name for name in found if (root / name).exists()), None)
    spelled = next(iter(_BASE_URL.findall(text)), None)
    return Application(entry, _provider(text, spelled, variables), spelled, interpreter, variables)


def suite_text(found: Application, providers: Providers) -> str:
    entry, app = found.entry, dict(found.entry.app)
    if found.interpreter and app.get("run", [""])[0] == "python":
        app["run"] = [found.interpreter, *app["run"][1:]]
    elif found.interpreter and "run" not in app:
        app["interpreter"] = found.interpreter
    # Another provider than the code's own would not know the model that the code names.
    if found.provider and list(providers) != [found.provider[0]]:
        app["model"] = "provider"
        if found.base_url:
            app["intercept"] = [found.base_url]
    if variables := _variables(found, providers):
        app["env"] = variables
    lines = [f"  {key}: {_flow(value)}" for key, value in app.items()]
    settings = "\n".join(["app:", *lines, ""]) if lines else ""
    if entry.tests:
        return f"kind: tests\npytest: {_flow(entry.tests)}\n{settings}"
    return (
        f"kind: contract\n{settings}cases:\n  first:\n"
        f"    input: {_flow(entry.input)}  # put an input of your users' here\n"
        "    # expect: {call: TOOL, args: {NAME: VALUE}}  # a call that the model must make\n"
        "    # assert: [{contains: TEXT}]  # what your code must return\n"
    )


def _variables(found: Application, providers: Providers) -> dict[str, Any]:
    """Settings are passed on. A key gets a dummy, so that code which reads it can be imported."""
    given = {settings.get("api_key_env") for settings in providers.values()}
    given |= {key for name in providers if name in PRESETS for key in PRESETS[name].key_variables}
    values: dict[str, Any] = {}
    for name in found.variables:
        if not _NEVER_PASSED.fullmatch(name):
            values[name] = {"env": name}
        elif name.endswith("_KEY") and name not in {*given, "OPENAI_API_KEY", "ANTHROPIC_API_KEY"}:
            values[name] = _DUMMY
    return values


def _provider(
    text: str, spelled: str | None, variables: tuple[str, ...]
) -> tuple[str, dict[str, str]] | None:
    settings = {"model": found[1]} if (found := _MODEL.search(text)) else {}
    if re.search(r"\.responses\.(?:create|parse|stream)\(", text):
        settings["wire"] = "responses"
    elif re.search(r"\.messages\.(?:create|parse|stream)\(|ChatAnthropic", text):
        settings["wire"] = "messages"
    key = _key_variable(text, variables)
    hosts = [urlsplit(url).netloc for url in ([spelled] if spelled else _ANY_URL.findall(text))]
    for name, preset in PRESETS.items():
        regions = [region for region, url in preset.urls.items() if urlsplit(url).netloc in hosts]
        if regions:
            own = {"model": preset.model or "MODEL"} | settings
            if regions[0] != next(iter(preset.urls)):
                own["region"] = regions[0]
            if key and key not in preset.key_variables:
                own["api_key_env"] = key
            return name, own
    if spelled:
        # Some SDKs add the version to a base URL themselves.
        version = FORMATS[settings.get("wire", DEFAULT_FORMAT.name)].version_path
        base_url = spelled.rstrip("/").removesuffix(version) + version
        own = {"base_url": base_url, "model": "MODEL"} | settings
        return "own", own | ({"api_key_env": key} if key else {})
    for name in ("anthropic", "openai"):
        if re.search(rf"""(?:import|from) ["'@]?(?:langchain_)?{name}|["']{name}[:"']""", text):
            model = settings.get("model", PRESETS[name].model).removeprefix(f"{name}:")
            return name, {**settings, "model": model}
    return None


def _key_variable(text: str, variables: tuple[str, ...]) -> str | None:
    """None where it is in doubt, since a wrong guess sends another service's key to the model's."""
    keys = {a or b for a, b in _CLIENT_KEY.findall(text)}
    keys = keys or {name for name in variables if name.endswith("API_KEY")}
    return keys.pop() if len(keys) == 1 else None


def _flow(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
