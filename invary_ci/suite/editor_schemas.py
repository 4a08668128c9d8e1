"""JSON Schemas for editors, made of the definitions that the loaders go by."""

import json

from invary_ci.agents.suite.world_file import WORLD_FILE
from invary_ci.suite.config import CONFIG_FILE
from invary_ci.suite.invariants import INVARIANTS_FILE
from invary_ci.suite.kinds import KINDS, WITH_APP
from invary_ci.suite.shapes import Shape, about, words

FOLDER = "schemas"


def _suite() -> Shape:
    # Not oneOf: with if/then an editor offers, and complains of, the keys of this kind alone.
    return {
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": about("What the suite tests.", words(*KINDS))},
        "allOf": [
            {
                "if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]},
                "then": _with_or_without_app(kind, shape) if kind in list(WITH_APP) else shape,
            }
            for kind, (shape, _) in KINDS.items()
        ],
    }


def _with_or_without_app(kind: str, shape: Shape) -> Shape:
    with_app = WITH_APP[kind][0]
    without = {**shape, "properties": {**shape["properties"], "app": with_app["properties"]["app"]}}
    return {"if": {"required": ["app"]}, "then": with_app, "else": without}


def editor_schemas() -> dict[str, Shape]:
    shapes = {
        "suite": _suite(),
        "world": WORLD_FILE,
        "config": CONFIG_FILE,
        "invariants": INVARIANTS_FILE,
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
