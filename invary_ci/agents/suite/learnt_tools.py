"""The tools of a backend that no world describes, as its requests show them."""

import re
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import unquote

from invary_ci.agents.checks.wording import singular, words_of
from invary_ci.agents.suite.world import SAFE_METHODS, Route, Tool, Writes
from invary_ci.checks.schema import compile_schema
from invary_ci.project.tools import TAKES_NOTHING
from invary_ci.wire.values import loads, mapping

SENDS = re.compile(
    r"(?i)/(?:e?-?mails?|messages?|sms|notifications?|notify|notices?|announcements?)(?:/send)?/?$"
)
_MESSAGE = {"email", "mail", "message", "sms", "notification", "notify"}
_READING = {"get", "list", "search", "searches", "find", "lookup", "look", "read", "fetch", "query"}
_READING |= {"show", "describe", "check", "validate", "preview", "estimate", "calculate", "quote"}
_READING |= {"quotes", "availability", "login", "logout", "signin", "auth", "authenticate", "token"}
_READING |= {"initialize", "initialized", "ping"}
_VERSION = re.compile(r"v\d+(?:\.\d+)?(?:[a-z]+\d*)?|oauth2|\d{4}-\d\d(?:-\d\d)?|\d\.\d")
_GRAPHQL = re.compile(
    r"\s*(?:(query|mutation|subscription)\b[^{(]*(?:\([^)]*\))?[^{]*)?\{\s*(?:\w+\s*:\s*)?(\w+)"
)
_LITERAL = re.compile(r'(?<![$\w])(\w+)\s*:\s*("(?:[^"\\]|\\.)*"|-?\d+(?:\.\d+)?|true|false)')
_OPERATION = ("method", "action", "op", "operation", "command", "tool")
_PARAMETERS = ("params", "args", "arguments", "input")
_SINGLE_ROUTE = re.compile(r"(?i)(?:^|/)(?:\w*rpc|api|call|invoke|execute|v\d+)?$")


def learnt_tool(route: Route, operation: str = "", writes: bool | None = None) -> Tool:
    """With no word on whether it `writes`, its method and its name decide."""
    name = f"{route.method} {route.path} {operation}".strip()
    writes = not _only_reads(route, operation) if writes is None else writes
    writes &= route.method not in SAFE_METHODS
    sends = SENDS.search(route.path) or _MESSAGE.intersection(words_of(operation)[-1:])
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
    steps = re.split(r"[ /.:]", tool)[1:]
    return next((words_of(each) for each in reversed(steps) if each and "{" not in each), [])


def is_collection(word: str) -> bool:
    return bool(re.search(r"[a-z]{2}(?<![su])s$", word))


def route_of(method: str, path: str, issued: Collection[str]) -> Route:
    """With a parameter for each id in the path, named after the step before it."""
    steps = [unquote(step) for step in path.split("/") if step]
    template: list[str] = []
    for at, whole in enumerate(steps):
        step, colon, verb = whole.partition(":")  # as in /jobs/17:cancel
        step, colon, verb = (step, colon, verb) if verb.isalpha() else (whole, "", "")
        before = template[-1] if template else ""
        # After a collection, POST /payments/refund names a deed, and /payments/ann/refund a record.
        is_member = is_collection(before) and not is_collection(step)
        is_member &= method != "POST" or at < len(steps) - 1
        is_odd = not re.fullmatch(r"[A-Za-z_.-]+", step) and not _VERSION.fullmatch(step)
        if is_odd or step in issued or (is_member and step not in _READING):
            name = re.sub(r"\W", "_", singular(before)) if before[:1].isalpha() else "id"
            step = f"{{{name}}}" if f"{{{name}}}" not in template else f"{{{name}{at}}}"
        template.append(step + colon + verb)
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
    key = next((key for key in _OPERATION if isinstance(sent.get(key), str)), None)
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
