"""Where a document has its tools, in each form that requests and people keep them in."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from invary_ci.common.paths import JsonPath, select
from invary_ci.wire.gemini.requests import chat_tools
from invary_ci.wire.values import Json, mapping

SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


class Definition(Struct, frozen=True):
    """One tool. Its places let a reader point at a line."""

    function: Json  # as chat completions has it
    type: Any
    at: JsonPath
    schema_at: JsonPath | None  # None: it has no schema, or one that had to be translated


def is_request(document: Any) -> bool:
    return bool(mapping(document).keys() & {"messages", "input", "contents"})


def places_of_tools(document: Any, at: JsonPath = ()) -> list[JsonPath]:
    """In an array, in a request body, or in the one tool that this is."""
    if isinstance(document, list):
        return [(*at, index) for index in range(len(document))]
    own = mapping(document)
    for key in (key for key in ("tools", "functions") if key in own):
        is_one = not isinstance(own[key], list | None)
        return [(*at, key)] if is_one else places_of_tools(own[key], (*at, key))
    if "toolConfig" in own:  # Bedrock's, as `toolSpec` is
        return places_of_tools(own["toolConfig"], (*at, "toolConfig"))
    is_named = "name" in own and not own.keys() & {"properties", "$schema"}
    return [at] if is_named or own.keys() & {"function", "toolSpec"} else []


def definitions_in(tool: Any, at: JsonPath = ()) -> Iterator[Definition]:
    """The Responses format can group tools in a namespace, and Gemini always groups them."""
    own = mapping(tool)
    if own.keys() & {"functionDeclarations", "function_declarations"}:
        for each in chat_tools(own):
            yield Definition(each.get("function", {}), each["type"], at, None)
    elif own.get("type") == "namespace" and "tools" in own:
        for place in places_of_tools(own):
            for _, member in select(own, place):
                yield from definitions_in(member, (*at, *place))
    elif not own.keys() & {"cachePoint", "systemTool"}:
        wrapper = [key for key in ("function", "toolSpec") if key in own][:1]
        yield _definition(dict(mapping(own[wrapper[0]]) if wrapper else own), (*at, *wrapper))


def _definition(own: Json, at: JsonPath) -> Definition:
    schema_at = next(((*at, key) for key in SCHEMA_KEYS if key in own), None)
    if "toolSpec" in at and "json" in mapping(own.get("inputSchema")):
        own["inputSchema"], schema_at = own["inputSchema"]["json"], (*at, "inputSchema", "json")
    kind = own.pop("type", "function")
    function = {"parameters" if key in SCHEMA_KEYS else key: value for key, value in own.items()}
    return Definition(function, kind, at, schema_at)
