"""`unevaluatedProperties` and `unevaluatedItems`.

jsonschema's own search `patternProperties` with no time limit, and do not say which property it is.
"""

from collections.abc import Iterator
from typing import Any

from jsonschema import ValidationError

from invary_ci.checks.effort import spend
from invary_ci.checks.keywords import References, is_declared

Key = str | int


def unevaluated(
    references: References, keyword: str, validator: Any, rule: Any, value: Any, part: Any
) -> Iterator[ValidationError]:
    if not isinstance(value, dict if keyword == "unevaluatedProperties" else list):
        return
    keys: list[Any] = list(value if isinstance(value, dict) else range(len(value)))

    def evaluated(each: Any) -> set[Key]:
        if not isinstance(each, dict):
            return set()
        spend(1 + len(keys))
        if keyword in each and each is not part:
            return set(keys)
        with references.entering(each):
            inner = [*references.referred_to(each), *_applied(validator, value, each)]
            return set(_own_keys(validator, value, each)).union(*map(evaluated, inner))

    done = evaluated(part)
    for key in (key for key in keys if key not in done):
        if rule is False:
            yield ValidationError("not evaluated", path=[key], instance=value[key])
        else:
            yield from validator.descend(value[key], rule, path=key)


def _own_keys(validator: Any, value: Any, part: dict[str, Any]) -> Iterator[Key]:
    if isinstance(value, dict):
        yield from (n for n in value if "additionalProperties" in part or is_declared(n, part))
        return
    is_2020 = "prefixItems" in validator.VALIDATORS
    leading, has_rest = part.get("prefixItems", ()) if is_2020 else (), "items" in part
    if isinstance(part.get("items"), list):
        leading, has_rest = part["items"], "additionalItems" in part
    yield from range(len(value) if has_rest else len(leading))
    if is_2020 and "contains" in part:
        yield from (n for n, item in enumerate(value) if _fits(validator, item, part["contains"]))


def _applied(validator: Any, value: Any, part: dict[str, Any]) -> Iterator[Any]:
    """A branch that makes the whole fail counts too, or its keys would be blamed a second time."""
    yield from part.get("allOf", ())
    for branches in (part.get("anyOf", ()), part.get("oneOf", ())):
        yield from [each for each in branches if _fits(validator, value, each)] or branches
    if isinstance(value, dict):
        yield from (
            rule for name, rule in part.get("dependentSchemas", {}).items() if name in value
        )
    if "if" in part:
        holds = _fits(validator, value, part["if"])
        yield from [part["if"], part.get("then")] if holds else [part.get("else")]


def _fits(validator: Any, value: Any, part: Any) -> bool:
    return next(validator.descend(value, part), None) is None
