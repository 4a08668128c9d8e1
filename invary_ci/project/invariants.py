"""invariants.yaml: settings for the built-in checks, and the user's own invariants."""

import re
from collections.abc import Iterable

from invary_ci.checks.check import CHECKS, check_named
from invary_ci.checks.finding import SEVERITIES, Severity
from invary_ci.checks.invariants import OPERATORS, CheckSettings, FieldComparison, Invariant
from invary_ci.checks.replies.arguments import declared_at
from invary_ci.checks.schema import Schema
from invary_ci.common.errors import InvaryError, suggest
from invary_ci.common.node import Node
from invary_ci.common.paths import JsonPath, parse_path
from invary_ci.project.shapes import (
    BOOLEAN,
    DESCRIPTION,
    NULL,
    OBJECT,
    TEXT,
    Shape,
    about,
    either,
    fields,
    named,
    record,
    words,
)
from invary_ci.project.tools import read_schema

_COMPARISON = re.compile(rf"\s*(\S+?)\s*({'|'.join(OPERATORS)})\s*(\S+)\s*")
_SEVERITY = about(
    "`error` or `warn`. It only sorts the findings: a warning fails the run too.",
    words(*SEVERITIES),
)
_SETTING = record(
    {"severity": _SEVERITY, "enabled": about("false switches the check off.", BOOLEAN)}
)
_INVARIANT = record(
    {
        "description": DESCRIPTION,
        "tool": about("The tool whose calls it holds for. Default: every tool.", TEXT),
        "path": about("Where in the arguments, such as items[*].price. Default: the whole.", TEXT),
        "schema": about("A JSON Schema fragment that the value must meet.", OBJECT),
        "compare": about("Two fields and a sign, such as start < end.", TEXT),
        "required": about("Whether an absent value fails. Default: false.", BOOLEAN),
        "severity": _SEVERITY,
    }
)
_SWITCH = either(words("off", "on", False, True, *SEVERITIES), _SETTING)


def invariants_shape() -> Shape:
    """Not a constant, since the packages above this one add checks as they are imported."""
    switches = record({name: about(CHECKS[name].summary, _SWITCH) for name in sorted(CHECKS)})
    return record(
        {
            "checks": about(
                "For a built-in check by its name: `off`, `warn`, `error`, or a mapping with "
                "`enabled` and `severity`.",
                either(switches, NULL),
            ),
            "invariants": about(
                "Your own rules on tools' arguments, by name.", either(named(_INVARIANT), NULL)
            ),
        }
    )


def read_check_settings(document: Node | None) -> CheckSettings:
    if document is None or document.is_null:
        return CheckSettings()
    given = fields(document, invariants_shape())
    given = {key: node for key, node in given.items() if not node.is_null}
    off: set[str] = set()
    severities: dict[str, Severity] = {}
    for check, node in given["checks"].fields(sorted(CHECKS)).items() if "checks" in given else ():
        enabled, severity = _setting(node)
        if not enabled:
            off.add(check)
        if severity:
            severities[check] = severity
    invariants = []
    for name, node in given["invariants"].entries().items() if "invariants" in given else ():
        invariants.append(_invariant(name, node))
        if "severity" in node.entries():
            severities[name] = node.entries()["severity"].choice(SEVERITIES)
    return CheckSettings(frozenset(off), severities, tuple(invariants), document.file)


def check_against_tools(
    check_settings: CheckSettings, tools: Iterable[tuple[str, Schema]], all_known: bool
) -> None:
    """An invariant with a misspelt tool or path could never fail, so it is refused."""
    known = list(tools)
    for invariant in check_settings.invariants if known else ():
        schemas = [schema for name, schema in known if invariant.tool in (None, name)]
        if not schemas and all_known:
            remedy = suggest(str(invariant.tool), {name for name, _ in known})
            cause = f"`{invariant.name}` names the tool `{invariant.tool}`, which nothing declares"
            raise InvaryError(cause, remedy, check_settings.file, invariant.line)
        sides = (
            (invariant.condition.left, invariant.condition.right)
            if isinstance(invariant.condition, FieldComparison)
            else ((),)
        )
        for side in sides if schemas and (invariant.tool or all_known) else ():
            misses = [miss for s in schemas if (miss := declared_at(s, (*invariant.path, *side)))]
            if len(misses) == len(schemas):
                name, missed = invariant.name, misses[0][0]
                cause = f"`{name}` looks at `{missed}`, which the schema does not declare"
                raise InvaryError(cause, suggest(*misses[0]), check_settings.file, invariant.line)


def read_path(node: Node, text: str | None = None) -> JsonPath:
    text = node.text() if text is None else text
    try:
        return parse_path(text)
    except ValueError:
        raise node.error(f"`{text}` is no path", "Write it as a.b, a[0] or a[*].b.") from None


def _setting(node: Node) -> tuple[bool, Severity | None]:
    if node.is_mapping:
        given = fields(node, _SETTING)
        severity = given["severity"].choice(SEVERITIES) if "severity" in given else None
        return "enabled" not in given or given["enabled"].boolean(), severity
    if node.text().lower() in ("off", "on", "true", "false"):
        return node.boolean(), None
    node.choice(("off", *SEVERITIES))
    return True, node.choice(SEVERITIES)


def _invariant(name: str, node: Node) -> Invariant:
    given = fields(node, _INVARIANT)
    # It may take any other name, so that a release can add a check and break no project.
    if check_named(name).family == "call":
        raise node.error(f"`{name}` is a built-in check", "Give the invariant another name.")
    if ("schema" in given) == ("compare" in given):
        raise node.error(f"`{name}` needs `schema` or `compare`", "Give exactly one of them.")
    if "schema" in given and not given["schema"].entries():
        raise given["schema"].error("an empty `schema` checks nothing", "Add a keyword to it.")
    return Invariant(
        name=name,
        tool=given["tool"].text() if "tool" in given else None,
        path=read_path(given["path"]) if "path" in given else (),
        condition=read_schema(given["schema"])
        if "schema" in given
        else _comparison(given["compare"]),
        required="required" in given and given["required"].boolean(),
        line=node.line,
    )


def _comparison(node: Node) -> FieldComparison:
    parts = _COMPARISON.fullmatch(node.text())
    if not parts:
        raise node.mismatch("two fields and a sign, such as `start < end`")
    for side in (parts[1], parts[3]):
        if re.fullmatch(r"""-?[\d.]+|["'].*""", side):
            remedy = "To compare with a value, use `path:` and `schema:`, such as {maximum: 100}."
            raise node.error(f"`{side}` is a value, and `compare` takes two fields", remedy)
    return FieldComparison(read_path(node, parts[1]), parts[2], read_path(node, parts[3]))
