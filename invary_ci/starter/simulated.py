"""A simulated chat endpoint on loopback. No model stands behind it, and no vendor."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any

from invary_ci.wire import chat
from invary_ci.wire.draft import Draft, plain_parts
from invary_ci.wire.formats import request_in
from invary_ci.wire.reply import Choice, ToolCall
from invary_ci.wire.request import Request

MODELS = ("simulated-a", "simulated-b", "simulated-c")
UPDATED_MODEL = MODELS[-1]


class SimulatedEndpoint(ThreadingHTTPServer):
    """From version 2 on, one of its models writes tool arguments in single quotes."""

    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.version = 1
        self.base_url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self._calls = count(1)

    def complete(self, request: Request) -> Draft:
        text, choice = request.messages[-1].text, Choice(text="You are welcome.")
        version = self.version if request.model == UPDATED_MODEL else 1
        if not request.tools:
            choice = Choice(text="APPROVE" if "approve if urgent" in text else "REVIEW")
        elif "weather in " in text:
            place = {"location": text.partition("weather in ")[2].strip("?")}
            arguments = repr(place) if version > 1 else json.dumps(place)
            choice = Choice(
                calls=(ToolCall(f"call_{next(self._calls)}", "get_weather", arguments),)
            )
        return Draft(f"{request.model}-v{version}", plain_parts(choice), request=dict(request.body))


class _Handler(BaseHTTPRequestHandler):
    server: SimulatedEndpoint

    def do_POST(self) -> None:
        request = request_in(self.rfile.read(int(self.headers["content-length"])))
        draft = self.server.complete(request)
        body, content_type = chat.FORMAT.body_of(draft), "application/json"
        if request.stream:
            body, content_type = chat.FORMAT.stream_of(draft), chat.FORMAT.stream_type
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The demo's own output is all that a reader needs."""


@contextmanager
def simulated_endpoint() -> Iterator[SimulatedEndpoint]:
    with SimulatedEndpoint() as endpoint:
        threading.Thread(target=endpoint.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield endpoint
        finally:
            endpoint.shutdown()
