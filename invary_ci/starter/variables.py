"""The variables that a watched command is given, and those that its suite must give it."""

import base64
import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from invary_ci.common.env_files import is_template, variables_in, variables_in_env_files
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import skimmed_text
from invary_ci.common.node import node_of
from invary_ci.common.secret_rules import (
    SHORTEST_WORD,
    is_secret_name,
    secrets_in,
    tokens_in,
    weak_passwords_in,
)
from invary_ci.project import aws
from invary_ci.project.config import Project
from invary_ci.project.program import Program, read_values
from invary_ci.project.providers import PRESETS
from invary_ci.run.environment import environment
from invary_ci.starter.sightings import WatchedCommand
from invary_ci.starter.sources import Source
from invary_ci.wire.formats import FORMATS, key_headers

SDK_URL_VARIABLES = {name for wire in FORMATS.values() for name in wire.base_url_variables}
SDK_KEY_VARIABLES = {wire.key_variable for wire in FORMATS.values()} - {""}
VENDORS_KEYS = {name for preset in PRESETS.values() for name in preset.key_variables}
MAY_LACK_KEY = (
    "An SDK that finds no key may give up silently, so set its key's variable to any value, and "
    "run `init` again."
)
_NO_KEY = "not-a-real-key"
_DUMMY = re.compile(r"invary-dummy-(\w+)-key")
_KEY_WORD = re.compile(r"KEY|TOKEN|SECRET|(?<![^_])PAT$", re.IGNORECASE)
_NAME_IN_AN_ERROR = re.compile(r"\b[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+\b|\b[a-z]\w*_api_key\b")
_NO_AWS_CREDENTIALS = re.compile(r"(?:locate|load|resolve) credentials")
# The machine's, or set by Invary or by a runner.
NOT_THE_PROJECTS = re.compile(
    r"(?:GITHUB|GH|ACTIONS|RUNNER|INPUT|INVARY|XDG|LC|npm)_.*|PYTHON.*|\w*_(?i:proxy)|SSL_CERT_\w+"
    r"|PYTEST_(?:ADDOPTS|PLUGINS|CURRENT_TEST)|NODE_(?:OPTIONS|PATH|EXTRA_CA_CERTS)|\w+_CA_BUNDLE"
    r"|HOME|PATH|CI|USER|LOGNAME|LANG|TZ|TERM|SHELL|PWD|OLDPWD|TMPDIR|COLUMNS|HOSTNAME|VIRTUAL_ENV|_"
)
_READ_BY_LIBRARIES = (
    "DJANGO_SETTINGS_MODULE",
    "TIKTOKEN_CACHE_DIR",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD",
)


def is_key(name: str) -> bool:
    """A database's password is none: the command must still reach its own database."""
    return is_secret_name(name) and bool(_KEY_WORD.search(name))


def dummy_for(name: str) -> str:
    return f"invary-dummy-{name}-key"


def declared_variables(root: Path) -> dict[str, str]:
    """Those of the project's own `.env`, which its code or the user's shell would load."""
    files = (root / ".env.local", root / ".env")
    return dict([each for path in files for each in variables_in(path)][::-1])


def documented_variables(root: Path) -> set[str]:
    """Those that a template such as `.env.example` lists, also with no value."""
    texts = map(skimmed_text, filter(is_template, root.glob(".env.*")))
    return {name for text in texts for name in re.findall(r"(?m)^(?:export )?(\w+) *=", text)}


def keyless_environment(root: Path, assigned: Mapping[str, str]) -> dict[str, str]:
    """The user's own, with a dummy in place of each key."""
    given = declared_variables(root) | dict(os.environ) | environment(Program()) | dict(assigned)
    given["AWS_EC2_METADATA_DISABLED"] = "true"
    return {
        name: dummy_for(name) if value and (is_key(name) or _is_token(value)) else value
        for name, value in given.items()
    }


def _is_token(value: str) -> bool:
    return any(token == value.strip() for _, token in tokens_in(value))


def key_variables_in(
    headers: Mapping[str, str], url: str, body: Mapping[str, Any], root: Path
) -> tuple[str, ...]:
    """Code that reads a `.env` file itself sends the real key, which goes no further than us."""
    texts = [headers.get(name, "") for name in sorted(key_headers())]
    with suppress(ValueError):
        login = headers.get("authorization", "").removeprefix("Basic ")
        texts.append(base64.b64decode(login, validate=True).decode())
    fields = (value for name, value in body.items() if is_secret_name(name))
    sent = "\n".join([*texts, *headers.values(), url, *map(json.dumps, fields)])
    filed = (
        name
        for name, value in variables_in_env_files(root)
        if is_key(name) and len(value) >= SHORTEST_WORD and value in sent
    )
    return tuple(dict.fromkeys([*_DUMMY.findall(sent), *filed]))


def keys_asked_for(seen: WatchedCommand) -> set[str]:
    """Those that an error names. A traceback's own lines of code are indented."""
    log = seen.log if seen.exit_code or not seen.model_calls else ""
    lines = [line for line in log.splitlines() if not line.startswith(("    ", ">"))]
    lines += seen.tool_errors
    names = {name.upper() for line in lines for name in _NAME_IN_AN_ERROR.findall(line)}
    if any(map(_NO_AWS_CREDENTIALS.search, lines)):
        names.update(aws.CREDENTIAL_VARIABLES[:2])
    unset = set(filter(is_key, names)) - seen.environment.keys()
    # An SDK that takes a key or a token names both, and the key is the usual one.
    return {name for name in unset if name.endswith("API_KEY")} or unset


def keys_of_packages(seen: WatchedCommand, sources: Iterable[Source]) -> set[str]:
    """Those that are set, and named after an import, as TAVILY_API_KEY is after langchain_tavily.

    The package reads such a key itself, and no request shows it unless the tool is called.
    """
    imports = {name for source in sources for name in source.imports}
    words = {word.upper() for name in imports for word in re.findall(r"[A-Z]?[a-z\d]+", name)}
    keys = (re.fullmatch(r"([A-Z\d]+)_API_(?:KEY|TOKEN)", name) for name in seen.environment)
    return {key[0] for key in keys if key and key[1] in words} - VENDORS_KEYS


def watched_env(
    seen: WatchedCommand, named: Collection[str], given_by_a_run: Collection[str]
) -> dict[str, Any]:
    """`app.env`. `named` are the variables that the code is known to read.

    A setting is written out, so that CI replays what was recorded here.
    """
    read = {*named, *_READ_BY_LIBRARIES, *(n for each in seen.requests for n in each.key_variables)}
    to_hosts = seen.keys_to_hosts
    shown = {word for each in seen.requests for word in re.split(r"[/.?&=:]", each.url)}
    shown |= {each.model for each in seen.model_calls}
    hosts = {each.address.host for each in seen.requests if not each.address.is_loopback}
    hosts |= {f":{each.address.port}" for each in seen.requests if each.address.is_loopback}

    def is_shown(value: str) -> bool:
        """A library read it, if a request has it in its URL or as its model."""
        is_word = len(value) > 3 and {value, re.split("[/:]", value, maxsplit=1)[-1]} & shown
        return bool(is_word) or (" " not in value and any(host in value for host in hosts))

    given = seen.environment | (seen.session.environment if seen.session else {})
    ours = {*given_by_a_run, *SDK_URL_VARIABLES, *SDK_KEY_VARIABLES}
    # A run offers a dummy for each vendor's key, by which the code might choose another provider.
    found: dict[str, Any] = dict.fromkeys(sorted(VENDORS_KEYS & {*named} - {*given, *ours}), "")
    for name, value in sorted(given.items()):
        is_dummy = value == dummy_for(name)
        is_read = name in read or (not is_dummy and is_shown(value))
        if not is_read or name in ours or not name.isidentifier():
            continue
        if is_dummy:
            found[name] = _key_entry(name, is_needed=name in to_hosts)
        elif not NOT_THE_PROJECTS.fullmatch(name):
            found[name] = {"env": name} if _is_private(name, value) else value
    path = seen.environment.get("PYTHONPATH", "").split(os.pathsep)
    if all(each and not os.path.isabs(each) for each in path):  # CI would not inherit it
        found["PYTHONPATH"] = os.pathsep.join(path)
    return found


def _key_entry(name: str, is_needed: bool) -> Any:
    """A recording passes a host's key on, and a replay starts without it."""
    try:
        read_values(node_of([name], "", 0), Project(Path()))
    except InvaryError:  # no program is given such a key
        return _NO_KEY
    return {"env": name, "default": _NO_KEY} if is_needed or name not in VENDORS_KEYS else _NO_KEY


def _is_private(name: str, value: str) -> bool:
    found = *secrets_in(name, value, False), *weak_passwords_in(name, value), *tokens_in(value)
    is_secret = is_secret_name(name) or bool(found)
    return is_secret or os.path.isabs(value) or not value.isprintable() or "@" in value


def unwatched_env(names: Iterable[str], given_by_a_run: Collection[str]) -> dict[str, Any]:
    """Settings are passed on. A key gets a dummy, so that code which reads it can be imported."""
    ours = {*given_by_a_run, *SDK_URL_VARIABLES, *SDK_KEY_VARIABLES}
    return {
        name: _NO_KEY if is_key(name) else {"env": name}
        for name in sorted(set(names) - ours)
        if not NOT_THE_PROJECTS.fullmatch(name) and name.isascii()
    }
