"""The entries of `assert` that a change removes or edits."""

import json
import posixpath
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from invary_ci.base.documents import parse_document
from invary_ci.base.files import decode
from invary_ci.base.text import clip
from invary_ci.checks.assertions.advice import ADVICE
from invary_ci.report.blocks import Code, Line
from invary_ci.wire.values import dig, mapping

_CONTENTS = "$contents"  # added to an entry that refers to a file


def add_asserted_files(suite: Any, file: str, read: Callable[[str], bytes]) -> None:
    """Puts each schema file and Python file into its entries: to edit one is to edit them."""

    @cache
    def contents(written: str) -> Any:
        name = posixpath.normpath(posixpath.join(file, "..", written.replace("\\", "/")))
        text = decode(read(name), name)
        return text if name.endswith(".py") else parse_document(text, name).data()

    for entry in _entries([suite, *mapping(dig(suite, "cases")).values()]):
        checker = str(entry.get("python", "")).rpartition(":")[0]
        written = checker or dig(entry, "json_schema", "file") or dig(entry, "schema", "file")
        if isinstance(written, str):
            entry[_CONTENTS] = contents(written)


def lost_assertions(old: Sequence[Any], new: Sequence[Any]) -> Iterator[Line]:
    """`old` and `new` hold a case and its suite. To add, move or reorder entries loses none."""
    before, now = ({_rule(entry): entry for entry in _entries(scopes)} for scopes in (old, new))
    added = [entry for rule, entry in now.items() if rule not in before]
    for entry in (entry for rule, entry in before.items() if rule not in now):
        edited = next((other for other in added if _key(other) == _key(entry)), None)
        if edited is None:
            yield ["removed the assertion ", Code(_shown(entry))]
            continue
        added.remove(edited)
        if _shown(edited) == _shown(entry) and edited.get(_CONTENTS) != entry.get(_CONTENTS):
            yield ["changed the file of the assertion ", Code(_shown(entry))]
        else:
            yield ["changed the assertion ", Code(_shown(entry)), " to ", Code(_shown(edited))]


def _entries(scopes: Sequence[Any]) -> Iterator[dict[str, Any]]:
    for listed in (dig(scope, "assert") for scope in scopes):
        entries = listed if isinstance(listed, list) else [listed]
        yield from (entry for entry in entries if isinstance(entry, dict))


def _key(entry: dict[str, Any]) -> str | None:
    return next((key for key in entry if key in ADVICE), None)


def _rule(entry: dict[str, Any]) -> str:
    ordered = {
        k: sorted(v, key=ascii) if k in ADVICE and isinstance(v, list) else v
        for k, v in entry.items()
    }
    return json.dumps(ordered, sort_keys=True)


def _shown(entry: dict[str, Any]) -> str:
    own = ((key, value) for key, value in entry.items() if key != _CONTENTS)
    return clip(", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in own))
