"""Sending a request to the user's HTTP service, and reading its reply."""

import asyncio
import os
from contextlib import suppress
from urllib.parse import urlsplit

import httpx

from invary_ci.agents.sandbox.backend_processes import service_failure
from invary_ci.agents.sandbox.service import ToolReply, is_plain
from invary_ci.agents.suite.world import World
from invary_ci.base.files import MEGABYTE
from invary_ci.base.problem import NotJudged
from invary_ci.base.redaction import Redactor
from invary_ci.calls.transport import proxy_for, ssl_context
from invary_ci.proxy.server import HttpRequest, HttpResponse
from invary_ci.run.process import Process
from invary_ci.wire.values import loads

_MOST_BYTES = 32 * MEGABYTE
_POLL_SECONDS = 0.005
# These describe one connection, or the bytes on it, and each side sets its own.
_NOT_PASSED = frozenset(
    [
        "host",
        "connection",
        "keep-alive",
        "te",
        "trailer",
        "upgrade",
        "expect",
        "transfer-encoding",
        "content-length",
        "accept-encoding",
        "proxy-authorization",
        "proxy-connection",
    ]
)


class HttpBackend:
    """Raises NotJudged: a service that does not answer is never the agent's failure."""

    def __init__(self, world: World) -> None:
        self._settings = world.backend_settings
        self._ready = world.backend.ready if world.backend else ""
        self.url = ""
        self.process: Process | None = None

    @property
    def base_path(self) -> str:
        return urlsplit(self.url).path

    @property
    def _origin(self) -> str:
        return self.url.removesuffix(self.base_path)

    async def wait_until_ready(self) -> None:
        assert self.process is not None
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.timeout):
                while not self.process.exited.is_set():
                    if await self._is_ready():
                        return
                    await asyncio.sleep(_POLL_SECONDS)
        remedy = "Run `backend.run` by hand from the project's root. It must listen on $PORT."
        awaited = f"answer {self._ready}" if self._ready else "listen on $PORT"
        raise await service_failure(
            self.process,
            "the backend did not start",
            f"{awaited} within {self._settings.timeout:g} s",
            remedy,
        )

    async def forward(self, request: HttpRequest, origin: str) -> ToolReply:
        """`origin` is where the agent finds the service. Links in the reply lead back there."""
        if not request.path.startswith("/"):
            return ToolReply.error(400, "the request's target is no path")
        target = request.path + "?" * bool(request.query) + request.query
        headers = {
            name: value for name, value in request.headers.items() if name not in _NOT_PASSED
        }
        return await self.send(request.method, self._origin + target, headers, request.body, origin)

    async def send(
        self, method: str, target: str, headers: dict[str, str], body: bytes, origin: str = ""
    ) -> ToolReply:
        """`target` is a URL, or a path under the backend's."""
        url, secrets = self.url + target if target.startswith("/") else target, self._secrets()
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
            for name, value in response.headers.items()
            if name not in _NOT_PASSED and name != "content-encoding"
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
        url, content = str(request.url), bytearray()
        proxy = None if self.process and url.startswith(self.url) else proxy_for(url)
        async with httpx.AsyncHTTPTransport(
            verify=ssl_context(url.startswith("https:")), proxy=proxy
        ) as transport:
            response = await transport.handle_async_request(request)
            response.request = request
            async for block in response.aiter_bytes():
                content += block
                if len(content) > _MOST_BYTES:
                    raise NotJudged(
                        "a reply of the backend is over 32 MB", "Give it less data.", "too_large"
                    )
        return response, bytes(content)

    async def _is_ready(self) -> bool:
        try:
            if self._ready:
                return (await self._exchange(httpx.Request("GET", self.url + self._ready)))[
                    0
                ].is_success
            _, writer = await asyncio.open_connection("127.0.0.1", urlsplit(self.url).port)
        except (OSError, httpx.HTTPError):
            return False
        writer.close()
        return True

    def _secrets(self) -> dict[str, str]:
        secrets = {}
        for name, variable in self._settings.passed_headers.items():
            value = secrets[name] = os.environ.get(variable, "")
            if not value or not (value.isascii() and value.isprintable()):
                raise NotJudged(f"{variable} holds no value for a header", f"Set {variable}.")
        return secrets
