"""Findings become ordinary cases with their cassettes. No case that is there is ever changed."""

import json
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from msgspec import Struct

from invary_ci.calls.cassette import Cassette, Interaction, cassette_name
from invary_ci.calls.cassette_file import write_cassette
from invary_ci.common.documents import parse_document
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import read_text, relative_name
from invary_ci.common.names import file_stem
from invary_ci.common.node import Node
from invary_ci.fuzz.flips import Flips
from invary_ci.fuzz.sampling import as_samples
from invary_ci.fuzz.search import Cause, Saved
from invary_ci.kinds.canary_answers import BASE
from invary_ci.project.config import Project
from invary_ci.project.discovery import suite_files
from invary_ci.project.writing import with_cases, write_suite, yaml_text
from invary_ci.wire.values import count as whole_number
from invary_ci.wire.values import mapping

_HEADING = "# Found by `invary fuzz`. These are ordinary cases: edit or delete them as you like.\n"
_NOT_COPIED = (
    *("cases", "description", "providers", "samples", "pass_rate"),
    *("vary", "variants", "protect"),
)
_READ_AS_TYPED = ("input", "system", "expect", "content", "tool_call_id", "regex", "json", "file")
_READ_AS_DATA = ("tools", "params", "args")


class _Found(Struct, frozen=True):
    head: dict[str, Any]  # the suite's keys, but for `cases`
    name: str
    case: dict[str, Any]
    interactions: list[Interaction]


def save_cause(project: Project, provider: str, cause: Cause) -> Saved:
    found = _Found(
        {"kind": "contract", "providers": [provider]},
        "+".join(cause.features[:4]),
        cause.probe.case | _sampling(project, len(cause.samples)),
        as_samples("stream" if cause.probe.stream else "plain", cause.samples),
    )
    path = project.root / "suites" / f"fuzz-{file_stem(provider)}.yaml"
    return _save(project, provider, path, found)


def save_flips(project: Project, provider: str, flips: Flips) -> Saved:
    """In a suite of their own: in the user's, its other providers would lack the recordings."""
    canary = flips.canary
    head, case = (
        {key: _copied(node) for key, node in keys.items() if key not in _NOT_COPIED}
        for keys in (canary.shared, canary.own)
    )
    variants: dict[str, str] = {}
    interactions = as_samples(BASE, [[each] for each in flips.base_samples])
    for flip in flips.found:
        name = flip.edit.replace("`", "")
        while name in variants:
            name += "+"
        variants[name] = flip.text
        interactions += as_samples(name, [[each] for each in flip.samples])
    head |= {"providers": [provider], "vary": []}
    case |= {"variants": variants} | _sampling(project, len(flips.base_samples))
    # Beside the suite that it came from, so that its `file:` paths still hold.
    path = canary.path.with_name(f"fuzz-{file_stem(provider)}-{canary.path.stem}.yaml")
    return _save(project, provider, path, _Found(head, canary.case.name, case, interactions))


def _copied(node: Node) -> Any:
    """An input of 1.10 must not come back as 1.1."""
    if node.key in _READ_AS_DATA:
        return node.data()
    if isinstance(node.value, dict):
        return {key: _copied(item) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [_copied(item) for item in node.value]
    is_text = node.key in _READ_AS_TYPED and node.value != json.dumps(node.data())
    return node.value if is_text and node.value else node.data()


def _sampling(project: Project, samples: int) -> dict[str, Any]:
    is_lenient = project.default_sampling.get("pass_rate", 1) < 1
    return {"samples": samples} | ({"pass_rate": 1} if is_lenient else {})


def _save(project: Project, provider: str, first_choice: Path, found: _Found) -> Saved:
    paths = (first_choice.with_stem(_numbered(first_choice.stem, number)) for number in count(1))
    # A name stands for one suite, in whichever folder that is kept.
    kept = {path.stem.casefold(): path for path in suite_files(project.root / "suites")}
    free = (path for path in paths if kept.get(path.stem.casefold(), path) == path)
    path, (text, name) = next((path, added) for path in free if (added := _added(path, found)))
    # The cassette first: a case without one would turn `invary run` inconclusive.
    cassette = project.root / "cassettes" / cassette_name(path.stem, provider, name)
    write_cassette(cassette, Cassette(found.interactions))
    write_suite(path, text)
    return Saved(relative_name(path, project.root), path.stem, name)


def _added(path: Path, found: _Found) -> tuple[str, str] | None:
    """The file's text with the case in it, and the case's name. None: it belongs elsewhere."""
    if path.with_suffix(".yml").exists():
        return None
    if not path.exists():
        suite = found.head | {"cases": {found.name: found.case}}
        return _HEADING + yaml_text(suite), found.name
    with suppress(InvaryError):
        text = read_text(path, path.name)
        head = mapping(parse_document(text, path.name).data())
        cases = mapping(head.pop("cases", None))
        if not cases or json.dumps(head) != json.dumps(found.head):
            return None
        for name, case in cases.items():
            if _is_same_case(mapping(case), found.case):
                return text, name
        taken = {name.casefold() for name in cases}
        names = (_numbered(found.name, number) for number in count(1))
        name = next(name for name in names if name.casefold() not in taken)
        return with_cases(text, path.name, yaml_text({name: found.case})), name
    return None


def _is_same_case(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """The new recording must also have as many samples as the old case asks for."""
    is_covered = 0 < whole_number(old.get("samples")) <= new["samples"]
    return is_covered and json.dumps(old | {"samples": 0}) == json.dumps(new | {"samples": 0})


def _numbered(name: str, number: int) -> str:
    return name if number == 1 else f"{name}-{number}"
