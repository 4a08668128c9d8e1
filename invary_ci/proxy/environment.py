"""The variables that lead a program's calls to the proxy, and keep real keys from it."""

import os
from collections.abc import Iterable, Mapping

from invary_ci.base.redaction import SHORTEST_SECRET
from invary_ci.suite.presets import PRESETS
from invary_ci.suite.providers import Provider

DUMMY_KEY = "invary-dummy-key"
_SDK_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY")


def model_variables(url: str, provider: Provider) -> dict[str, str]:
    addresses = {
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_BASE": f"{url}/v1",  # LlamaIndex and LiteLLM
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_URL": url,  # LangChain
        "OPENAI_AGENTS_DISABLE_TRACING": "1",  # that SDK would post each sample to its vendor
    }
    # Code that reads its key by name must find one, also on a machine that has none.
    preset = PRESETS[provider.preset].key_variables if provider.preset else ()
    names = (*_SDK_KEYS, *preset, *provider.key_variables, *provider.header_variables.values())
    return addresses | dict.fromkeys(names, DUMMY_KEY)


def without_keys(
    inherited: Mapping[str, str], provider: Provider, key_variables: Iterable[str]
) -> dict[str, str]:
    """Each key becomes the dummy, in whichever variable it stands."""
    names = {*_SDK_KEYS, "ANTHROPIC_AUTH_TOKEN", *key_variables, *provider.key_variables}
    names |= {name for preset in PRESETS.values() for name in preset.key_variables}
    names |= {*provider.header_variables.values()}
    found = (source.get(name, "").strip() for name in names for source in (inherited, os.environ))
    keys = {key for key in found if len(key) >= SHORTEST_SECRET}
    return {
        name: DUMMY_KEY if name in names or any(key in value for key in keys) else value
        for name, value in inherited.items()
    }
