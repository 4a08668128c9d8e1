"""Compiling a user's JSON Schema."""

import json
from functools import lru_cache
from typing import Any

from invary_ci.checks.schema_parts import BrokenSchema, Location, Schema

__all__ = ["BrokenSchema", "Location", "Schema", "compile_schema"]


def compile_schema(source: Any, typos: bool = True) -> Schema:
    """Checking a schema takes milliseconds, and suites and traces repeat theirs."""
    try:
        return _compile(json.dumps(source), typos)
    except RecursionError:
        raise BrokenSchema((), "the schema is nested too deeply", "Flatten it.") from None


@lru_cache(maxsize=1024)
def _compile(text: str, typos: bool) -> Schema:
    from invary_ci.checks.validator import Validator  # jsonschema is a seventh of start-up

    return Validator(json.loads(text), typos)
