"""JSON Schemas for editors, made of the definitions that the loaders go by."""

import json
from collections.abc import Mapping

from invary_ci.agents.suite.world_file import WORLD_FILE
from invary_ci.kinds.loader import KINDS
from invary_ci.project.config import CONFIG_FILE
from invary_ci.project.invariants import invariants_shape
from invary_ci.project.shapes import Shape, about, words

FOLDER = "schemas"


def _suite() -> Shape:
    # Not oneOf: with if/then an editor offers, and complains of, the keys of this kind alone.
    return {
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": about("What the suite tests.", words(*KINDS))},
        "allOf": [
            {
                "if": {"properties": {"kind": {"const": name}}, "required": ["kind"]},
                "then": _by_target(kind.shapes()),
            }
            for name, kind in KINDS.items()
        ],
    }


def _by_target(shapes: Mapping[str, Shape]) -> Shape:
    """With no target chosen yet, an editor offers the key of each."""
    keys = {key: shape["properties"][key] for key, shape in shapes.items() if key}
    whole = {**shapes[""], "properties": shapes[""]["properties"] | keys}
    for key in keys:
        whole = {"if": {"required": [key]}, "then": shapes[key], "else": whole}
    return whole


def editor_schemas() -> dict[str, Shape]:
    shapes = {
        "suite": _suite(),
        "world": WORLD_FILE,
        "config": CONFIG_FILE,
        "invariants": invariants_shape(),
    }
    draft = "http://json-schema.org/draft-07/schema#"
    return {
        name: {"$schema": draft, "title": f"Invary {name}", **shape}
        for name, shape in shapes.items()
    }


def schema_text(schema: Shape) -> str:
    return json.dumps(schema, indent=1, ensure_ascii=False) + "\n"


def schema_files() -> dict[str, str]:
    """Texts by path from the project's root."""
    return {_path(name): schema_text(schema) for name, schema in editor_schemas().items()}


def editor_line(schema: str, file: str) -> str:
    return f"# yaml-language-server: $schema={'../' * file.count('/')}{_path(schema)}\n"


def _path(schema: str) -> str:
    return f"{FOLDER}/invary-{schema}.json"
