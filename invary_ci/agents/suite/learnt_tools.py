"""The tools of a backend that no world describes, as its requests show them."""

import re
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote

from invary_ci.agents.checks.wording import MAKING, singular, words_of
from invary_ci.agents.suite.world import SAFE_METHODS, Route, Tool, Writes
from invary_ci.checks.schema import compile_schema
from invary_ci.project.tools import TAKES_NOTHING
from invary_ci.wire.values import loads, mapping

_FORMAT = r"\.(?:json|xml|csv|pdf|php|aspx?|cgi|do)"
SENDS = re.compile(
    r"(?i)/(?:e?-?mails?|messages?|sms|notifications?|notify|notices?|announcements?)(?:/send)?"
    rf"(?:{_FORMAT})?/?$"
)
_READING = {"get", "list", "search", "searches", "find", "lookup", "look", "read", "fetch", "query"}
_READING |= {"show", "describe", "check", "validate", "preview", "estimate", "calculate", "quote"}
_READING |= {"quotes", "availability", "login", "logout", "signin", "auth", "authenticate", "token"}
_READING |= {"initialize", "initialized", "ping", "info", "details", "retrieve", "view"}
# What may be an id, and what surrounds it: orders(17), 17:cancel, 17.json.
_STEP = re.compile(
    rf"(?s)\A(\w+\((?:\w+=)?'?(?=.+\)$))?(.+?)((?(1)'?\)|(?::[A-Za-z]+|{_FORMAT})?))\Z"
)
_VERSION = r"(?:(?<![A-Za-z\d])v|(?<=[a-z])V)\d{1,2}(?:\.\d+)?(?:(?:alpha|beta)\d*)?(?![a-z\d])"
_NAME = re.compile(rf"[$@]?(?:{_VERSION}|[A-Za-z_.-])+|oauth2|2fa")
# Before any collection, a date or a number is a release, and a word in any script is a name.
_FIRST_NAME = r"\d{4}-\d\d(?:-\d\d)?|\d\.\d|[^\W\d]+"
_FIRST_NAMES = {"": _FIRST_NAME, "api": rf"{_FIRST_NAME}|\d"}  # by the step before
# Not an acronym such as cms or hris, under which a whole service may lie.
_PLURAL = re.compile(r"(?i)(?=.*[aeiouy])[\w-]{3,}(?<![siu])(?<!tic)s")
_GRAPHQL = re.compile(
    r"\s*(?:(query|mutation|subscription)\b[^{(]*(?:\([^)]*\))?[^{]*)?\{\s*(?:\w+\s*:\s*)?(\w+)"
)
_LITERAL = re.compile(r'(?<![$\w])(\w+)\s*:\s*("(?:[^"\\]|\\.)*"|-?\d+(?:\.\d+)?|true|false)')
_OPERATION = ("method", "action", "op", "operation", "command", "tool")
_PARAMETERS = ("params", "args", "arguments", "input")
_SINGLE_ROUTE = re.compile(
    rf"(?i)(?:^|/)(?:\w*rpc|api|index|call|invoke|execute|v\d+)?(?:{_FORMAT})?$"
)


def learnt_tool(route: Route, operation: str = "", writes: bool | None = None) -> Tool:
    """With no word on whether it `writes`, its method and its name decide."""
    name = f"{route.method} {route.path} {operation}".strip()
    writes = not _only_reads(route, operation) if writes is None else writes
    writes &= route.method not in SAFE_METHODS
    deed = "".join(f"/{word}" for word in words_of(operation) if word not in MAKING)
    sends = SENDS.search(route.path) or SENDS.search(deed)
    in_path = {each: {"type": "string"} for each in route.parameters}
    return Tool(
        name=name,
        description="",
        parameters={**TAKES_NOTHING, "properties": in_path},
        schema=compile_schema(TAKES_NOTHING),
        writes=Writes((), "irreversible", outbound=bool(sends)) if writes else None,
        route=route,
        takes_any=True,
    )


def deed_of(tool: str) -> list[str]:
    """The words of a learnt tool's operation, or of the last step of its path that is no id."""
    steps = re.split(r"[ /.:]", re.sub(rf"{_FORMAT}(?= |$)", "", tool, count=1))[1:]
    return next((words_of(each) for each in reversed(steps) if each and "{" not in each), [])


def is_collection(word: str) -> bool:
    return bool(re.search(r"[a-z]{2}(?<![su])s$", word))


def route_of(method: str, target: str, issued: Collection[str]) -> Route:
    """With a parameter for each id in the path, named after the step before it."""
    path, _, query = target.partition("?")
    steps = [unquote(step) for step in path.split("/") if step]
    asked = {singular(" ".join(words_of(n)).removesuffix(" id")) for n, _ in parse_qsl(query)}
    template: list[str] = []
    for at, whole in enumerate(steps):
        ((opening, step, ending),) = _STEP.findall(whole)
        before = opening.partition("(")[0] or "".join(template[-1:])
        thing, is_last = singular(before), at == len(steps) - 1
        # POST /payments/refund names a deed, and GET /payments/status?id=7 a view of a record.
        is_deed = is_last and (method == "POST" or asked & {"id", thing, step})
        is_fixed = is_deed or step in _READING or _PLURAL.fullmatch(step)
        is_member = _PLURAL.fullmatch(before) and (re.fullmatch(_VERSION, step) or not is_fixed)
        is_name = _NAME.fullmatch(step) or re.fullmatch(_FIRST_NAMES.get(before, ""), step)
        if opening or step in issued or is_member or not is_name:
            name = re.sub(r"\W", "_", thing) if re.match("[A-Za-z]", before) else "id"
            step = f"{{{name}{at}}}" if f"{{{name}}}" in "".join(template) else f"{{{name}}}"
        template.append(opening + step + ending)
    return Route(method, "/" + "/".join(template))


def is_graphql(sent: Mapping[str, Any]) -> bool:
    return _graphql_in(sent) is not None


def _graphql_in(sent: Mapping[str, Any]) -> re.Match[str] | None:
    text = sent.get("query")
    return _GRAPHQL.match(re.sub(r"(?m)^\s*#.*", "", text)) if isinstance(text, str) else None


def operation_in(path: str, sent: Mapping[str, Any]) -> tuple[str, bool | None, dict[str, Any]]:
    """For GraphQL and RPC: its name, whether it is known to write, and its own arguments."""
    if found := _graphql_in(sent):
        inline = {name: loads(value) for name, value in _LITERAL.findall(found.string)}
        return found[2], found[1] == "mutation", inline | mapping(sent.get("variables"))
    keys = (key for each in _OPERATION for key in (each, each.title()))
    key = next((key for key in keys if isinstance(sent.get(key), str)), None)
    given = next((name for name in _PARAMETERS if isinstance(sent.get(name), dict | list)), "")
    if not (key and re.fullmatch(r"[\w./:-]{1,64}", sent[key])):
        return "", None, dict(sent)
    if not (given or "jsonrpc" in sent or _SINGLE_ROUTE.search(path.rstrip("/"))):
        return "", None, dict(sent)
    # JSON-RPC numbers each request, and so a retry has another `id`.
    envelope = {key, "jsonrpc", *["id"] * bool(given or "jsonrpc" in sent)}
    rest = {name: value for name, value in sent.items() if name not in envelope}
    if isinstance(sent.get(given), dict):
        rest |= rest.pop(given)
    if sent[key] == "tools/call" and isinstance(rest.get("name"), str):  # MCP
        return rest["name"], None, dict(mapping(rest.get("arguments")))
    return sent[key], None, rest


def _only_reads(route: Route, operation: str) -> bool:
    """A search or a login, which may be sent as often as the agent likes."""
    words = deed_of(f"{route.method} {route.path} {operation}")
    if route.method != "POST" or words[:2] in (["check", "in"], ["check", "out"]):
        return False
    return not _READING.isdisjoint(words[:1]) or "/search/" in route.path
