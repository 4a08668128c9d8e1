"""Valid values for a user's schema.

They are built from words that a model can copy. Hypothesis, whose own text no model could, is
asked only for what we cannot build, such as a match of a pattern.
"""

import json
import math
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from importlib.util import find_spec
from random import Random
from typing import Any

from invary_ci.checks.replies.arguments import violations_in
from invary_ci.checks.schema_parts import DEFINITIONS, UNIONS, Schema, item_parts
from invary_ci.fuzz.probe import WORDS
from invary_ci.wire.values import mapping, sequence

_FULL_DEPTH = 4  # below it only what is required, so that a recursive schema ends
_DEEPEST = 12
_MOST_ITEMS = 200
_LONGEST = 10_000
_FARTHEST = 2**64
_BY_FORMAT = {
    "date": "2026-03-01",
    "date-time": "2026-03-01T09:30:00Z",
    "time": "09:30:00Z",
    "duration": "PT30M",
    "email": "a@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/a",
    "uri-reference": "/a",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
}


class NoTarget(Exception):
    pass


def can_ask_hypothesis() -> bool:
    return find_spec("hypothesis_jsonschema") is not None


class Targets:
    def __init__(self, schema: Schema, rng: Random) -> None:
        self._schema, self._rng = schema, rng
        self._favoured: Sequence[Any] = ()
        self._fullness = 1.0
        self._asked: dict[int, list[Any]] = {}
        self.fell_short = False  # of a value for some part, though perhaps an optional one

    def draw(self, fullness: float, favoured: Sequence[Any] = ()) -> dict[str, Any] | None:
        """`fullness` is an optional property's chance. `favoured` values go wherever they fit."""
        self._fullness, self._favoured = fullness, favoured
        with suppress(NoTarget, TimeoutError, RecursionError):
            target = self._value(self._schema.root, 0)
            if isinstance(target, dict) and not violations_in(self._schema, target):
                return target
        return None

    def _value(self, part: Any, depth: int) -> Any:
        part = {} if part is True else part
        if not isinstance(part, dict) or depth > _DEEPEST:
            raise NoTarget
        for value in self._candidates(part, depth):
            if not self._schema.errors(value, part):
                return value
        self.fell_short = True
        raise NoTarget

    def _candidates(self, part: dict[str, Any], depth: int) -> Iterator[Any]:
        flat = self._flattened(part)
        # An unknown format, such as a phone number's, allows any text and is met by none of ours.
        if depth and "format" not in flat:
            yield from self._rng.sample(self._favoured, len(self._favoured))
        for _ in range(3 if depth < _FULL_DEPTH else 2):
            with suppress(NoTarget):
                yield self._built(flat, depth)
            flat = self._flattened(part)
        yield from sequence(flat.get("examples"))
        yield from [flat["default"]] if "default" in flat else []
        yield from [None] if depth else []
        if id(part) not in self._asked:
            self._asked[id(part)] = _from_hypothesis(self._schema, part)
        yield from self._asked[id(part)]

    def _flattened(self, part: Any) -> dict[str, Any]:
        """The part, with all that applies through it and one branch of each union."""
        flat = dict(mapping(part))
        inner = [self._schema.target(part), *flat.get("allOf", ())] if flat else []
        inner += [self._rng.choice(flat[keyword]) for keyword in UNIONS if flat.get(keyword)]
        for other in map(self._flattened, inner):
            properties = mapping(other.get("properties")) | mapping(flat.get("properties"))
            required = sequence(flat.get("required")) + sequence(other.get("required"))
            flat = other | flat | ({"properties": properties} if properties else {})
            flat["required"] = required
        return flat

    def _built(self, flat: dict[str, Any], depth: int) -> Any:
        if "const" in flat or flat.get("enum"):
            return flat["const"] if "const" in flat else self._rng.choice(flat["enum"])
        implied = "object" if "properties" in flat or not depth else "string"
        kind = flat.get("type") or ("array" if "items" in flat else implied)
        if isinstance(kind, list):
            kind = self._rng.choice([each for each in kind if each != "null"] or kind)
        if kind == "object":
            return self._object(flat, depth)
        if kind == "array":
            return self._array(flat, depth)
        if kind in ("integer", "number"):
            return self._number(flat, kind)
        if kind == "string":
            word, shortest = self._rng.choice(WORDS), min(flat.get("minLength", 0), _LONGEST)
            text = (word * (shortest // len(word) + 1))[: max(shortest, len(word))]
            return _BY_FORMAT.get(str(flat.get("format")), text[: flat.get("maxLength")])
        return self._rng.random() < 0.5 if kind == "boolean" else None

    def _object(self, flat: dict[str, Any], depth: int) -> dict[str, Any]:
        properties, required = mapping(flat.get("properties")), sequence(flat.get("required"))
        others, value = flat.get("additionalProperties", True), {}
        if not properties and (depth or "additionalProperties" in flat):
            properties = {self._rng.choice(WORDS): others}
        for name in dict.fromkeys([*properties, *required]):
            if name in required:
                value[name] = self._value(properties.get(name, others), depth + 1)
            elif depth < _FULL_DEPTH and self._rng.random() < self._fullness:
                with suppress(NoTarget):
                    value[name] = self._value(properties[name], depth + 1)
        return value

    def _array(self, flat: dict[str, Any], depth: int) -> list[Any]:
        leading, rest = item_parts(flat)
        wanted = len(leading) or (self._rng.randint(1, 2) if depth < _FULL_DEPTH else 0)
        length = min(max(wanted, flat.get("minItems", 0)), flat.get("maxItems", _MOST_ITEMS))
        parts = [*leading, *[rest] * length][:length]
        return [self._value(part, depth + 1) for part in parts]

    def _number(self, flat: dict[str, Any], kind: str) -> float:
        """A small one, or now and then a bound itself."""
        step = Fraction(str(flat.get("multipleOf") or (1 if kind == "integer" else 0.25)))
        lows, highs = (
            [Fraction(str(flat[key])) for key in keys if type(flat.get(key)) in (int, float)]
            for keys in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"))
        )
        low = math.ceil(max(lows) / step) if lows else -_FARTHEST
        high = math.floor(min(highs) / step) if highs else _FARTHEST
        low += float(low * step) == flat.get("exclusiveMinimum")
        high -= float(high * step) == flat.get("exclusiveMaximum")
        if low > high:
            return float((max(lows) + min(highs)) / 2) if lows and highs else 0
        start = max(low, min(1, high - 99))
        near = self._rng.randint(start, min(high, start + 99))
        ends = [end for end in (low, high) if abs(end) < _FARTHEST]
        value = self._rng.choice([near, near, near, *ends]) * step
        return int(value) if value.denominator == 1 else float(value)


def _from_hypothesis(schema: Schema, part: dict[str, Any]) -> list[Any]:
    """The simplest valid value, or none. The simplest does not depend on the path to it."""
    if not can_ask_hypothesis():
        return []
    from hypothesis import HealthCheck, Phase, configuration, find, settings
    from hypothesis_jsonschema import from_schema

    def is_fit(value: Any) -> bool:
        return json.dumps(value, ensure_ascii=False).isprintable() and not schema.errors(
            value, part
        )

    shared = {key: schema.root[key] for key in DEFINITIONS if key in schema.root}
    alone = part | shared if '"$ref"' in json.dumps(part) else part
    limits = settings(
        database=None,
        max_examples=200,
        phases=(Phase.generate, Phase.shrink),
        suppress_health_check=list(HealthCheck),
    )
    # Hypothesis would leave a folder in the user's project.
    with tempfile.TemporaryDirectory() as home, warnings.catch_warnings(action="ignore"):
        configuration.set_hypothesis_home_dir(home)
        try:
            # A codec would take seconds to tabulate, and `is_fit` refuses what it would.
            return [find(from_schema(alone, codec=None), is_fit, settings=limits, random=Random(0))]
        except Exception:  # it has many kinds for a schema that it cannot serve
            return []
        finally:
            configuration.set_hypothesis_home_dir(None)
