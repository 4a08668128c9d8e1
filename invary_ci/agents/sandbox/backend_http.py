"""The user's HTTP service: a request as a tool's call and back, and sending it."""

import asyncio
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from email.parser import BytesParser
from email.policy import HTTP
from itertools import product
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import httpx

from invary_ci.agents.checks.episode import AgentCall
from invary_ci.agents.checks.fields import KEY_NAME, fields_in, last_name
from invary_ci.agents.sandbox.backend_processes import service_failure
from invary_ci.agents.sandbox.service import ToolReply, is_plain
from invary_ci.agents.suite.learnt_tools import learnt_tool, operation_in, route_of
from invary_ci.agents.suite.world import SAFE_METHODS, Tool, World
from invary_ci.calls.compression import TooLarge
from invary_ci.calls.transport import inflated, proxy_for, ssl_context
from invary_ci.common.errors import NotJudged
from invary_ci.common.files import MEGABYTE
from invary_ci.common.redaction import Redactor
from invary_ci.proxy.messages import HttpRequest, HttpResponse, end_to_end
from invary_ci.run.process import Process
from invary_ci.wire.values import as_text, dig, loads

_USUAL_KEYS = ("idempotency-key", "x-idempotency-key", "idempotency_key", "idempotencyKey")
_CLIENT_HEADER = re.compile(r"host|connection|user-agent|date|content-.*|accept.*")
_CREDENTIAL = re.compile(r"auth|cookie|key|token|secret|pass(?!port)|sig|session|jwt|cred")
_NUMBER = re.compile(r"0|-?[1-9]\d{0,14}|-?(?:0|[1-9]\d{0,14})\.\d{1,15}", re.ASCII)
_MOST_BYTES = 32 * MEGABYTE


def call_in(
    request: HttpRequest, world: World, base_path: str, issued: Collection[str]
) -> tuple[Tool | None, dict[str, Any]]:
    """The tool whose route it is, and the values of its path, query and body."""
    is_under = base_path and (request.path + "/").startswith(base_path + "/")
    paths = [request.path.removeprefix(base_path), request.path] if is_under else [request.path]
    if world.named_routes is not None:
        return _learn(request, paths, world, issued)
    routes = [(tool.route, tool) for tool in world.tools.values() if tool.route]
    for path, (route, tool) in product(paths, sorted(routes, key=lambda pair: pair[0].precedence)):
        if (in_path := route.match(request.method, path)) is not None:
            return tool, _arguments(request, tool, in_path)
    return None, _arguments(request, None, {})


def _learn(
    request: HttpRequest, paths: list[str], world: World, issued: Collection[str]
) -> tuple[Tool, dict[str, Any]]:
    """Where no world lists the tools. `issued` are the receipts so far."""
    named = sorted(world.named_routes or (), key=lambda route: route.precedence)
    fitting = ((r, p) for p in paths for r in named if r.match(request.method, p) is not None)
    learnt = route_of(request.method, f"{paths[0]}?{request.query}", issued)
    route, path = next(fitting, (learnt, paths[0]))
    plain = world.tools.get(f"{route.method} {route.path}")
    in_path = route.match(request.method, path) or {}
    sent = _arguments(request, plain or learnt_tool(route), in_path)
    operation, writes, arguments = operation_in(route.path, sent)
    tool = learnt_tool(route, operation, writes)
    if plain and not plain.writes and route in named and writes is None:  # `reads` has the route
        tool = learnt_tool(route, operation, writes=False)
    return world.tools.setdefault(tool.name, tool), arguments


def _arguments(request: HttpRequest, tool: Tool | None, in_path: dict[str, str]) -> dict[str, Any]:
    query = _typed(parse_qsl(request.query, keep_blank_values=True), tool)
    arguments: dict[str, Any] = {}
    sources = {"path": _typed(in_path.items(), tool), "body": _body(request, tool), "query": query}
    for source, values in sources.items():
        for name, value in values.items():
            # Where two places disagree, neither value may go unseen.
            if arguments.setdefault(name, value) != value and as_text(arguments[name]) != as_text(
                value
            ):
                arguments[f"{source}.{name}"] = value
    return arguments


def key_in(
    headers: Mapping[str, str], arguments: Mapping[str, Any], tool: Tool | None
) -> str | None:
    names = [tool.writes.key] if tool and tool.writes and tool.writes.key else _USUAL_KEYS
    found = [headers.get(name.lower()) or arguments.get(name) for name in names]
    if tool and tool.writes and not tool.writes.identity:  # no world could name its key
        places = [(last_name(f), v) for f, v in fields_in(dict(arguments))] + [*headers.items()]
        places.sort(key=lambda place: "idempoten" not in place[0].lower())
        found += [value for name, value in places if KEY_NAME.search(name)]
    return next((as_text(value) for value in found if value not in (None, "")), None)


def own_headers(request: HttpRequest) -> dict[str, str]:
    """Without those that any client sets, and without credentials, since a history is saved."""
    return {
        name: value
        for name, value in request.headers.items()
        if not (_CLIENT_HEADER.fullmatch(name) or _CREDENTIAL.search(name))
    }


def _body(request: HttpRequest, tool: Tool | None) -> dict[str, Any]:
    kind, text = (
        request.headers.get("content-type", ""),
        request.body.decode("utf-8-sig", "replace"),
    )
    if not text.strip():
        return {}
    # By the bytes first: urllib and curl call any body a form.
    if (value := loads(text)) is not None and is_plain(value):
        return value if isinstance(value, dict) else {"body": value}
    if "x-www-form-urlencoded" in kind.lower():
        return _typed(parse_qsl(text, keep_blank_values=True), tool)
    if kind.lower().startswith("multipart/"):
        return _typed(_parts(kind, request.body), tool) or {"body": text}
    return {"body": text}


def _parts(kind: str, body: bytes) -> Iterator[tuple[str, str]]:
    head = f"Content-Type: {kind}\r\n\r\n".encode("latin-1")
    for part in BytesParser(policy=HTTP).parsebytes(head + body).walk():
        name, content = (
            part.get_param("name", header="content-disposition"),
            part.get_payload(decode=True),
        )
        if isinstance(content, bytes):
            yield name if isinstance(name, str) else "body", content.decode(errors="replace")


def _typed(pairs: Iterable[tuple[str, str]], tool: Tool | None) -> dict[str, Any]:
    """A URL and a form have only text. The tool's `parameters` say what it stands for."""
    grouped: dict[str, list[str]] = {}
    for name, text in pairs:
        grouped.setdefault(name, []).append(text)
    values: dict[str, Any] = {}
    for name, texts in grouped.items():
        schema = dig(tool.parameters if tool else {}, "properties", name)
        if dig(schema, "type") == "array" or len(texts) > 1:
            values[name] = [_value(text, dig(schema, "items", "type")) for text in texts]
        else:
            values[name] = _value(texts[0], dig(schema, "type"))
    return values


def _step(value: Any) -> str:
    """Of a path, which no value may lead out of."""
    step = quote(as_text(value), safe="", errors="replace")
    return "%2E" * len(step) if step in (".", "..") else step


def _value(text: str, kind: Any) -> Any:
    kinds = kind if isinstance(kind, list) else [kind]
    if "boolean" in kinds and text.lower() in ("true", "false"):
        return text.lower() == "true"
    return json.loads(text) if "string" not in kinds and _NUMBER.fullmatch(text) else text


class HttpBackend:
    """Raises NotJudged: a service that does not answer is never the agent's failure."""

    def __init__(self, world: World) -> None:
        self._settings = world.backend_settings
        self.url = ""
        self.process: Process | None = None

    @property
    def base_path(self) -> str:
        return urlsplit(self.url).path

    @property
    def _origin(self) -> str:
        return self.url.removesuffix(self.base_path)

    async def forward(self, request: HttpRequest, origin: str) -> ToolReply:
        """`origin` is where the agent finds the service. Links in the reply lead back there."""
        if not request.path.startswith("/"):
            return ToolReply.error(400, "the request's target is no path")
        url, headers = self._origin + request.target, end_to_end(request.headers)
        return await self._send(request.method, url, headers, request.body, origin)

    async def call(self, call: AgentCall, tool: Tool) -> ToolReply:
        """One that is no request yet. The tool's route says how to write it."""
        route, rest = tool.route, dict(call.arguments)
        assert route is not None
        steps = {name: _step(rest.pop(name)) for name in route.parameters}
        url = route.path if route.is_url else self.url + route.filled(steps)
        key_header = (tool.writes and tool.writes.key) or "idempotency-key"
        given = {key_header.lower(): call.key, "fencing-token": call.token}
        headers = {name: value for name, value in given.items() if value}
        if route.method not in SAFE_METHODS:
            headers["content-type"] = "application/json"
            return await self._send(route.method, url, headers, json.dumps(rest).encode())
        lists = {k: each if isinstance(each, list) else [each] for k, each in rest.items()}
        query = urlencode([(k, as_text(v)) for k in lists for v in lists[k]], errors="replace")
        return await self._send(route.method, url + "?" * bool(query) + query, headers, b"")

    async def _send(
        self, method: str, url: str, headers: dict[str, str], body: bytes, origin: str = ""
    ) -> ToolReply:
        secrets = self._secrets()
        own = {name.lower(): value for name, value in (self._settings.headers | secrets).items()}
        sent = [
            (k.encode(), v.encode("latin-1", "replace")) for k, v in headers.items() if k not in own
        ]
        sent += [(name.encode(), value.encode(errors="replace")) for name, value in own.items()]
        try:
            async with asyncio.timeout(self._settings.timeout):
                response, content = await self._exchange(
                    httpx.Request(method, url, headers=sent, content=body)
                )
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            what = f"did not answer a {method}: {type(error).__name__}"
            if self.process:
                raise await service_failure(
                    self.process, f"the backend {what}", "", "Mend the backend."
                ) from None
            raise NotJudged(
                f"the backend {what}", "Check that the service is up.", "outage"
            ) from None
        redactor = Redactor(secrets.values())
        content = redactor.redact_body(content) if redactor else content
        passed = {
            name: redactor.redact(value).encode(errors="replace").decode("ascii", "ignore")
            for name, value in end_to_end(response.headers).items()
            if name != "content-encoding"
        }
        if origin:
            content = content.replace(self._origin.encode(), origin.encode())
            passed = {name: value.replace(self._origin, origin) for name, value in passed.items()}
        text = content.decode("utf-8-sig", "replace")
        value = loads(text)
        value = value if value is not None and is_plain(value) else {"body": text}
        return ToolReply(
            response.status_code,
            value,
            original=HttpResponse(response.status_code, content, passed),
        )

    async def _exchange(self, request: httpx.Request) -> tuple[httpx.Response, bytes]:
        """On a bare transport, which adds no header, keeps no cookie and follows no redirect."""
        url = str(request.url)
        proxy = None if self.process and url.startswith(self.url) else proxy_for(url)
        async with httpx.AsyncHTTPTransport(
            verify=ssl_context(url.startswith("https:")), proxy=proxy
        ) as transport:
            response = await transport.handle_async_request(request)
            try:
                return response, b"".join([each async for each in inflated(response, _MOST_BYTES)])
            except TooLarge:
                cause = "a reply of the backend is over 32 MB"
                raise NotJudged(cause, "Give it less data.", "too_large") from None

    def _secrets(self) -> dict[str, str]:
        secrets = {}
        for name, variable in self._settings.passed_headers.items():
            value = secrets[name] = os.environ.get(variable, "")
            if not value or not (value.isascii() and value.isprintable()):
                raise NotJudged(f"{variable} holds no value for a header", f"Set {variable}.")
        return secrets
