"""A forge's API: one request at a time, with paging, and with the waits that it asks for."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import httpx

from invary_ci import __version__
from invary_ci.calls.transport import ssl_context
from invary_ci.common.errors import Refused
from invary_ci.common.text import clip
from invary_ci.forges.event import WorkflowEvent
from invary_ci.wire.values import dig

_TRIES = 4
_LONGEST_WAIT = 300  # seconds; a runner is paid for while it waits
_UNPACED_WRITES = 8
_OUTAGE = "Run the job again later."


@contextmanager
def unless_absent() -> Iterator[None]:
    """Ends quietly where the forge has no such thing."""
    try:
        yield
    except Refused as refusal:
        if refusal.status != 404:
            raise


class Api:
    """Paths are relative to the repository, unless they are whole URLs."""

    def __init__(self, event: WorkflowEvent, token: str) -> None:
        self.event = event
        self._token = token
        self._client: httpx.Client | None = None
        self._writes = 0

    def get(self, path: str, **query: str) -> Any:
        return _json(self._request("GET", path, query))

    def find(self, path: str, **query: str) -> Any:
        """None where there is no such thing."""
        with unless_absent():
            return self.get(path, **query)

    def raw(self, path: str, **query: str) -> bytes:
        return self._request("GET", path, query, accept="application/vnd.github.raw+json").content

    def pages(self, path: str, within: str = "", **query: str) -> Iterator[Any]:
        """`within` is the key of the list, where a page is more than that."""
        size = "limit" if self.event.is_on_gitea else "per_page"
        response = self._request("GET", path, {**query, size: "100"})
        while True:
            page = _json(response)
            yield from dig(page, within) or () if within else page
            if not (following := response.links.get("next", {}).get("url")):
                return
            if self.event.is_on_gitea:  # its links have the public address, and a runner may not
                following = str(response.url.copy_with(query=httpx.URL(following).query))
            if httpx.URL(following).netloc != response.url.netloc:  # the token goes nowhere else
                raise Refused("the next page is on another host", "Check GITHUB_API_URL.")
            response = self._request("GET", following)

    def send(self, method: str, path: str, **body: Any) -> Any:
        self._writes += 1
        if self._writes > _UNPACED_WRITES:
            time.sleep(1)
        return _json(self._request(method, path, body=body))

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _request(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None = None,
        body: Any = None,
        accept: str = "application/vnd.github+json",
    ) -> httpx.Response:
        home = f"{self.event.api_url}/repos/{self.event.repository}"
        url = path if path.startswith(("https://", "http://")) else f"{home}/{path}"
        what = f"{method} {path.removeprefix(self.event.api_url)}"
        forge = self.event.forge_name
        content = None if body is None else json.dumps(body).encode()
        # A POST that seemed to fail may have worked, and a second one would be a second comment.
        repeatable = method != "POST" or path.startswith(("git/trees", "git/commits", "statuses/"))
        for attempt in count():
            wait: float | None = 2**attempt / 2 if repeatable else None
            try:
                response = self._connection().request(
                    method, url, params=query or None, content=content, headers={"accept": accept}
                )
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                refusal = Refused(f"{forge} did not answer {what}: {error}", _OUTAGE)
            else:
                if response.is_success:
                    break
                limited = _rate_limit_wait(response, attempt)
                refusal = _refusal(forge, what, response, limited)
                wait = wait if response.is_server_error else limited
            if wait is None or wait > _LONGEST_WAIT or attempt + 1 == _TRIES:
                raise refusal
            time.sleep(wait)
        return response

    def _connection(self) -> httpx.Client:
        if self._client is None:
            headers = {"user-agent": f"invary/{__version__}", "content-type": "application/json"}
            if self._token:
                headers["authorization"] = f"Bearer {self._token}"
            context = ssl_context(self.event.api_url.startswith("https:"))
            self._client = httpx.Client(
                headers=headers, verify=context, timeout=60, follow_redirects=True
            )
        return self._client


def _rate_limit_wait(response: httpx.Response, attempt: int) -> float | None:
    """None where the refusal is no rate limit."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(1, int(reset) - time.time())
    if response.status_code == 429 or "rate limit" in response.text.lower():
        return float(60 * 2**attempt)
    return None


def _refusal(forge: str, what: str, response: httpx.Response, limited: float | None) -> Refused:
    try:
        said = response.json()
    except ValueError:
        said = None
    details = (dig(each, "message") for each in (said, *(dig(said, "errors") or ())))
    message = clip("; ".join(str(text) for text in details if text), 300) or response.reason_phrase
    status = response.status_code
    remedy = "Check `github-token`, and the job's `permissions:`."
    if limited is not None:
        remedy = f"That is a rate limit. Run the job again in {limited / 60 + 1:.0f} minutes."
    elif response.is_server_error:
        remedy = _OUTAGE
    cause = f"{forge} answered {what} with {status}: {message}"
    return Refused(cause, remedy, status if limited is None else 429, message)


def _json(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        cause = f"the answer to {response.request.method} {response.url.path} is not JSON"
        raise Refused(cause, "Check GITHUB_API_URL, and any proxy.") from None
