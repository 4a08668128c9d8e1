"""Whether a change would send keys anywhere else than its base does."""

from collections.abc import Iterable

from invary_ci.agents.suite.episodes import NO_MODEL
from invary_ci.base.documents import parse_document
from invary_ci.base.errors import InvaryError
from invary_ci.base.node import Node
from invary_ci.review.base import CONFIG_FILES, Base
from invary_ci.suite.providers import Provider, read_provider


def redirected_providers(base: Base, providers: Iterable[Provider]) -> list[str]:
    """Those whose URL, key variables or headers are not the base's. A bare preset's are."""
    called = {provider.name: provider for provider in providers if provider != NO_MODEL}
    return [name for name, now in called.items() if _endpoint(now) != _endpoint_at(base, name)]


def _endpoint_at(base: Base, name: str) -> object:
    file = next((file for file in CONFIG_FILES if file in base.texts), None)
    try:
        document = parse_document(base.texts[file], file) if file else None
        listed = document.entries().get("providers") if document and document.is_mapping else None
        entries = listed.entries() if listed and listed.is_mapping else {}
        return _endpoint(read_provider(name, entries.get(name, Node("", "", 0, plain=True))))
    except InvaryError:
        return None


def _endpoint(provider: Provider) -> object:
    return provider.url, provider.key_variables, provider.headers, provider.header_variables
