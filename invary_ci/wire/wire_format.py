"""All that differs from one wire format to another."""

import copy
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Literal
from urllib.parse import quote, unquote, urlsplit

from msgspec import Struct

from invary_ci.wire.chat_form import NoChatForm
from invary_ci.wire.draft import Draft, plain_parts
from invary_ci.wire.reply import Choice, ClientFault, Reply
from invary_ci.wire.request import Prompt, Request, request_bytes
from invary_ci.wire.sse import empty_events, framed
from invary_ci.wire.values import Json, loads, mapping, string

# "always": an empty `reasoning_content` too, for providers that refuse a call without the key.
Reasoning = Literal["as_received", "always", "never"]
REASONING_MODES: tuple[Reasoning, ...] = ("as_received", "always", "never")


class CallPath(Struct, frozen=True):
    """What the path of a model call says."""

    base: str  # what comes before the format's own path
    model: str = ""
    stream: bool = False


def _no_chat_form(body: Json) -> Json:
    raise NoChatForm("a case cannot be written from its format")


def _usual_error(status: int, message: str) -> Json:
    kind = "rate_limit_exceeded" if status == 429 else "server_error"
    return {"error": {"message": message, "type": kind, "code": kind, "param": None}}


class WireFormat(Struct, frozen=True, kw_only=True):
    """A format needs only the fields that have no default.

    Inside Invary a request is one JSON object. Where a format has the model and streaming in its
    path, that object has them as `model` and `stream`: see `incoming` and `outgoing`.
    """

    name: str  # the value of a provider's `wire`
    path: str  # of the endpoint, after the base URL; it may hold `{model}`
    write_request: Callable[[str, Prompt, Mapping[str, Any]], bytes]  # a model, a prompt, params
    is_request: Callable[[Mapping[str, Any]], bool]  # where the body alone shows that
    read_request: Callable[[Mapping[str, Any]], Request]
    # A reply is read by its own shape, whichever format it was asked for in.
    is_body: Callable[[Json], bool]
    read_body: Callable[[Json], Reply]
    is_event: Callable[[Json], bool]
    read_events: Callable[[Sequence[Json]], Reply]
    write_body: Callable[[Draft], Json]
    write_events: Callable[[Draft, bool], Iterable[Any]]  # false: leave out those that end it

    # Reaching it.
    stream_path: str = ""  # where a path with `{model}` also says to stream; it may have a query
    version_path: str = ""  # goes before `path` where the base URL names no version
    other_versions: str = ""  # a pattern for all that its SDKs may put there, if they differ
    key_header: str = "authorization"
    takes_tokens: bool = False  # of OAuth too, which go in `authorization`
    more_headers: Callable[[str, str], dict[str, str]] = lambda key, url: {}
    base_url_variables: Mapping[str, str] = {}  # of its SDKs, each with the path that it ends in
    key_variable: str = ""  # without which its SDKs do not start
    is_signed: bool = False  # with AWS's credentials, where there is no key
    shares_path: bool = False  # with other models' bodies, which `is_request` tells from its own
    stream_type: str = "text/event-stream"

    # Requests.
    conversation_key: str = "messages"
    result_key: str = ""  # by which a tool's result names its call
    signature_key: str = ""  # of what the provider adds to its reasoning, anew for each reply
    options: tuple[str, ...] = ()  # which of `include_usage`, `n` and `logprobs` it has
    token_limits: tuple[str, ...] = ("max_tokens",)  # the params that may limit a reply
    least_token_limit: int = 1
    settings_key: str = ""  # of the object that holds its settings, if one does
    setting_names: Mapping[str, str] = {}  # in that object, by their names in a suite
    chat_params: Callable[[Mapping[str, Any]], Json] = dict  # with its own keys in a suite's terms
    chat_form: Callable[[Json], Json] = _no_chat_form
    loses_in_chat_form: Callable[[Json], bool] = lambda body: True

    # Replies.
    replies_as: str = ""  # the name of another format, if its replies are that one's
    arguments_are_objects: bool = False  # and not text, so parsing must keep their repeated keys
    call_marker: str = ""  # in each event that may hold such an object
    read_part: Callable[[Json], Reply | None] = lambda saved: None  # such as a logged message
    first_events: tuple[str, ...] = ()  # the types of event that begin a stream
    last_events: tuple[str, ...] = ()
    # Only where each event is shaped as a reply, so that a reply is a stream of one event too.
    # It gives None for an event that may come before the last or after it.
    is_last: Callable[[Json], bool | None] | None = None
    frame: Callable[[Iterable[Any]], str] = framed

    # What its SDK needs. With no `call_reasons`, it runs a reply's calls whatever the reason.
    finish_key: str = "finish_reason"
    call_reasons: tuple[str, ...] = ()
    forced_call_reason: str | None = None  # will do too, where the request forced the call
    framing_faults: Callable[[str], Iterable[ClientFault]] = empty_events
    needs_first_line: Callable[[str, Json], bool] = lambda text, first: text.startswith("data:")

    # The model's own turn, as a tool loop sends it back, and as a model fault changes it.
    echo_without_reasoning: Callable[[Sequence[Json]], list[Json]] = list
    echo_with_reasoning: Callable[[Sequence[Json]], list[Json]] = list
    draft_parts: Callable[[Choice], list[Json]] = plain_parts
    write_error: Callable[[int, str], Json] = _usual_error

    @property
    def has_model_in_path(self) -> bool:
        return "{model}" in self.path

    def versioned(self, base_url: str) -> str:
        """A base URL as the user wrote it, with what the SDKs add to one."""
        url = urlsplit(base_url)
        more = "" if re.search(r"/v\d+$", url.path) else self.version_path
        return url._replace(path=url.path + more).geturl()

    def url(self, base_url: str, model: str, stream: bool = False) -> str:
        own = self.stream_path if stream and self.stream_path else self.path
        path, _, query = own.format(model=quote(model, safe="")).partition("?")
        url = urlsplit(base_url)
        if query not in url.query:
            url = url._replace(query=f"{url.query}&{query}".lstrip("&"))
        return url._replace(path=url.path + path).geturl()

    def route(self, path: str) -> CallPath | None:
        """None for a path that is not its own."""
        for own in filter(None, (self.path, self.stream_path)):
            if found := _pattern(own).search(path):
                model = unquote(found.groupdict().get("model", ""))
                return CallPath(path[: found.start()], model, stream=own != self.path)
        return None

    def takes(self, body: Json) -> bool:
        """Whether a body that came by its path is in this format."""
        return not self.shares_path or self.is_request(body)

    def base_url(self, url: str) -> str:
        parts = urlsplit(url)
        route = self.route(parts.path)
        return parts._replace(path=route.base).geturl() if route else url

    def incoming(self, path: str, body: Json, query: str = "") -> Json:
        """A body that came by this path, with what the path says."""
        route = self.route(path)
        if route is None or not route.model:
            return body
        return body | {"model": route.model} | ({"stream": True} if route.stream else {})

    def outgoing(self, url: str, request: bytes) -> tuple[str, bytes]:
        """Where a request goes and what is sent, from any URL of the provider's endpoint."""
        if not self.has_model_in_path:
            return url, request
        body = mapping(loads(request.decode(errors="replace")))
        model = string(body.pop("model", None))
        stream = bool(self.stream_path and body.pop("stream", None))
        return self.url(self.base_url(url), model, stream), request_bytes(body)

    def with_params(self, body: Json, model: str, params: Mapping[str, Any]) -> Json:
        """A program's request over a provider's params, of which a null leaves a key out."""
        # An empty request has them under the format's own names.
        empty = json.loads(self.write_request(model, Prompt([]), params))
        merged = {key: value for key, value in empty.items() if value != []} | body
        removed = {key for key, value in params.items() if value is None}
        if (key := self.settings_key) in merged:
            inner = {self.setting_names.get(name) for name in removed}
            inner |= {name for name, value in mapping(params.get(key)).items() if value is None}
            settings = mapping(empty.get(key)) | mapping(body.get(key))
            merged[key] = {name: value for name, value in settings.items() if name not in inner}
        return {name: value for name, value in merged.items() if name not in removed}

    def headers(self, key: str, url: str) -> dict[str, str]:
        value = f"Bearer {key}" if self.key_header == "authorization" else key
        return ({self.key_header: value} if key else {}) | self.more_headers(key, url)

    def echoed(self, echo: Sequence[Json], mode: Reasoning) -> list[Json]:
        if mode == "always":
            return self.echo_with_reasoning(echo)
        return self.echo_without_reasoning(echo) if mode == "never" else list(echo)

    def draft(self, reply: Reply) -> Draft:
        parts = self.draft_parts(copy.deepcopy(reply.choices[0])) if reply.choices else []
        tokens = reply.input_tokens, reply.output_tokens
        return Draft(reply.model or "", parts, "end", *tokens)

    def body_of(self, draft: Draft) -> bytes:
        return json.dumps(self.write_body(draft)).encode()

    def stream_of(self, draft: Draft, ended: bool = True) -> bytes:
        """Without `ended`, every call is whole, and nothing says that the reply is."""
        return self.frame(self.write_events(draft, ended)).encode()


@cache
def _pattern(path: str) -> re.Pattern[str]:
    literal = re.escape(path.partition("?")[0]).replace(":", "(?::|%3[aA])")
    model = "(?P<model>(?:arn:[^/]+/)?[^/]+)"  # some clients leave the slash of an ARN as it is
    return re.compile(literal.replace(re.escape("{model}"), model) + "$")
