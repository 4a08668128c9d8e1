"""`app.http`: the requests that a service gets, and where its answer is."""

import re
from collections.abc import Collection

from msgspec import Struct

from invary_ci.common.errors import suggest
from invary_ci.common.node import Node
from invary_ci.common.paths import parse_path
from invary_ci.common.walks import strings_in
from invary_ci.project.providers import FROM_ENVIRONMENT
from invary_ci.project.shapes import (
    ANYTHING,
    TEXT,
    about,
    either,
    fields,
    named,
    number,
    one_or_more,
    record,
    settings,
)

LINGER_SECONDS = 1.2  # after an answer, in which calls may follow
_OF_THE_INPUT = ("input", "messages", "ui_messages")
_SOURCES = (*_OF_THE_INPUT, "conversation", "reply", "header", "env")
# Its groups are the source, and the path into that.
PLACEHOLDER = re.compile(rf"\{{({'|'.join(_SOURCES)})((?:\.[\w$@-]+|\[\d{{1,9}}\])*)\}}")
_ROUTE = re.compile(r"(?:(GET|POST|PUT|PATCH|DELETE) +)?(/[^\s\x00-\x1f\x7f]*)", re.IGNORECASE)
_REQUEST_KEYS = {
    "route": about("The method and the path, as in `POST /chat`.", TEXT),
    "body": about("JSON or text. `{input}` stands for the case's input.", ANYTHING),
}
_REQUEST = record(_REQUEST_KEYS, ["route"])
HTTP = about(
    "How to send a case to the service.",
    record(
        {
            **_REQUEST_KEYS,
            "answer": about(
                "The path to the answer in the JSON reply, or in each event of a stream. Default: "
                "the whole reply.",
                TEXT,
            ),
            "headers": about(
                "Headers to send with each request.", named(either(TEXT, FROM_ENVIRONMENT))
            ),
            "ready": about("A path that answers with success once the service is ready.", TEXT),
            "before": about(
                "Requests to send before the first turn, such as a login.", one_or_more(_REQUEST)
            ),
            "linger": about(
                "Seconds after its answer in which the service may still call the model.",
                number(0, 600),
            ),
        },
        ["route"],
    ),
)


class ServiceRoute(Struct, frozen=True):
    method: str
    path: str
    body: object = None

    def __str__(self) -> str:
        return f"{self.method} {self.path.partition('?')[0]}"


class Http(Struct, frozen=True, kw_only=True):
    route: ServiceRoute
    answer: str | None = None
    headers: dict[str, str] = {}
    ready: str | None = None
    before: tuple[ServiceRoute, ...] = ()
    linger: float | None = None

    @property
    def templates(self) -> list[str]:
        routes = [[each.path, each.body] for each in (self.route, *self.before)]
        return list(strings_in([routes, self.headers]))

    @property
    def placeholders(self) -> set[tuple[str, str]]:
        return {found for text in self.templates for found in PLACEHOLDER.findall(text)}


def read_http(node: Node, variables: Collection[str]) -> Http:
    """`variables` are those of `app.env`."""
    if not node.is_mapping:
        raise node.mismatch("a mapping", 'Write `http: {route: POST /chat, body: {q: "{input}"}}`.')
    given = fields(node, HTTP)
    before = given["before"].items() if "before" in given else []
    headers = given["headers"].entries() if "headers" in given else {}
    http = Http(
        route=_route(given, is_for_input=True),
        answer=_answer(given["answer"]) if "answer" in given else None,
        headers={name.lower(): _header(name, value) for name, value in headers.items()},
        ready=_ready(given["ready"]) if "ready" in given else None,
        before=tuple(_route(fields(each, _REQUEST)) for each in before),
        linger=settings(given, HTTP).get("linger"),
    )
    for text in http.templates:
        word = re.fullmatch(r"\{(\w+)[\w.]*\}", text)
        if word and word[1] not in _SOURCES:
            remedy = f"{suggest(word[1], _SOURCES)} A mapping's field is `{{input.{word[1]}}}`."
            raise node.error(f"`{text}` stands for nothing", remedy)
    for source, path in sorted(http.placeholders):
        if source == "env" and path[1:] not in variables:
            cause = f"`http` uses the variable `{path[1:]}`, which `app.env` does not list"
            raise node.error(cause, "List it there.")
    if not any(source in _OF_THE_INPUT for source, _ in http.placeholders):
        remedy = 'Put "{input}" in `body` or `route`, in quotes.'
        raise node.error("no request holds the case's input", remedy)
    return http


def _route(given: dict[str, Node], is_for_input: bool = False) -> ServiceRoute:
    if not (found := _ROUTE.fullmatch(given["route"].text().strip())):
        raise given["route"].mismatch("a method and a path", "Write it as `POST /chat`.")
    method, path = (found[1] or "POST").upper(), found[2]
    if "body" in given:
        return ServiceRoute(method, path, given["body"].data())
    has_body = is_for_input and method != "GET" and "{input" not in path
    return ServiceRoute(method, path, "{input}" if has_body else None)


def _answer(node: Node) -> str:
    try:
        parse_path(node.text())
    except ValueError:
        raise node.mismatch("a path", "Write it as `reply` or `choices[0].text`.") from None
    return node.text()


def _ready(node: Node) -> str:
    found = _ROUTE.fullmatch(node.text().strip())
    if not found or (found[1] or "GET").upper() != "GET":
        raise node.mismatch("a path", "Write it as `/health`.")
    return found[2]


def _header(name: str, node: Node) -> str:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise node.error("this is no header's name", "Write `x-tenant: shop`.")
    if node.is_mapping:
        return f"{{env.{fields(node, FROM_ENVIRONMENT)['env'].text()}}}"
    return node.text()
