"""Running a command behind an endpoint that answers every call itself, and notes what it saw."""

import asyncio
import json
import os
import re
import shutil
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import TextIO
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from invary_ci.common.errors import InvaryError
from invary_ci.common.files import MEGABYTE
from invary_ci.project.program import HostRule, Network, Program
from invary_ci.project.providers import NO_MODEL, PRESETS
from invary_ci.proxy.bodies import document_in, unzipped
from invary_ci.proxy.destinations import Address, api_path
from invary_ci.proxy.endpoint import HANG_UP, Endpoint, Hooks
from invary_ci.proxy.messages import HttpRequest, HttpResponse
from invary_ci.proxy.model_calls import listing_of
from invary_ci.proxy.routes import DUMMY_KEY
from invary_ci.proxy.shared_endpoint import BESIDE, TAG_HEADER
from invary_ci.proxy.tunnel import carried
from invary_ci.run.ports import listening_ports
from invary_ci.run.process import Process
from invary_ci.starter.constructed import TEXT, draft_for, uncalled_tools
from invary_ci.starter.serving import Serving
from invary_ci.starter.sightings import Command, SeenRunner, Sighting, WatchedCommand, preset_at
from invary_ci.starter.variables import SDK_URL_VARIABLES, dummy_for, key_variables_in
from invary_ci.targets.app.spec import START_SCRIPT
from invary_ci.targets.rounds.with_node import PLUG_IN
from invary_ci.wire import azure
from invary_ci.wire.formats import DEFAULT_FORMAT, format_at
from invary_ci.wire.other_apis import other_reply
from invary_ci.wire.request import Request
from invary_ci.wire.values import as_text, mapping
from invary_ci.wire.wire_format import WireFormat

_MOST_CALLS = 1000  # of one test or command: a loop may wait for words that no reply of ours has
_MORE_IF_BUSY = 10  # times as long, since importing an SDK or collecting tests may take minutes
_URL = re.compile(r"https?://[^\s,;]+")


class _EveryHost(Network, frozen=True):
    def rule_for(self, host: str, port: int) -> HostRule:
        return "record"  # and so the endpoint opens each tunnel


def watch(command: Command, environment: dict[str, str]) -> WatchedCommand:
    with tempfile.TemporaryDirectory(prefix="invary-init-") as name:
        folder = Path(name)
        shutil.copytree(Path(START_SCRIPT).parent, folder / "invary_watching")
        with (folder / "notes").open("w+", encoding="utf-8") as notes:
            return asyncio.run(_watch(command, WatchedCommand(environment), folder, notes))


async def _watch(
    command: Command, seen: WatchedCommand, folder: Path, notes: TextIO
) -> WatchedCommand:
    named = _addresses(seen.environment.values(), command.local_ports)
    hosts = ["localhost", *(each.host_and_port for each in named)]
    network = _EveryHost(hosts=dict.fromkeys(hosts, "record"))
    process = Process(folder / "log", only_logs=True)
    async with Endpoint([NO_MODEL], Program(network=network), is_replay=True) as endpoint:
        endpoint.hooks = watcher = _Watcher(command, seen, notes, endpoint)
        given = seen.environment | _for_runners(seen.environment, folder)
        given[PLUG_IN] = str(command.root)
        for name, value in endpoint.variables(given).items():
            if value == DUMMY_KEY:  # which a run will give too
                given[name] = seen.environment.setdefault(name, dummy_for(name))
            elif not value.startswith(endpoint.server.origin):  # an SDK goes where it would alone
                given[name] = value

        serving = Serving(command.words, seen, command.say, folder / "log")
        words = serving.command if command.may_serve else command.words
        given |= serving.variables if command.may_serve else {}

        async def observe() -> None:
            if command.may_serve:
                await serving.observe(process, command.input)
                process.stop()

        def interrupt() -> None:
            seen.stopped_by = "user"
            process.stop()

        last_busy = 0.0

        def on_tick(_: float) -> None:
            nonlocal last_busy
            watcher.read_notes()
            now, since = time.monotonic(), watcher.last_progress
            if notes.tell() or serving.awaits_user or not process.is_asleep:
                last_busy = now
            if max(now - max(since, last_busy), (now - since) / _MORE_IF_BUSY) > command.patience:
                seen.stopped_by = "time"
                process.stop()

        try:
            await process.start(words, command.root, given, endpoint.before_start())
        except OSError as error:
            cause = f"`{command.words[0]}` cannot be started: {error.strerror}"
            remedy = "Activate your project's environment, or give the program's path."
            raise InvaryError(cause, remedy) from None
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupt)
        observer = asyncio.create_task(observe())
        try:
            process.write(command.input.encode(errors="replace"))
            process.close_input()
            await process.supervise(process.exited.wait(), float("inf"), on_tick=on_tick)
        finally:
            observer.cancel()
            await process.end()
        with suppress(asyncio.CancelledError):
            await observer
        watcher.read_notes()
        await endpoint.server.drain()
    with (folder / "log").open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 4 * MEGABYTE))
        seen.log = log.read().decode(errors="replace")
    seen.exit_code, seen.problem = process.exit_code, endpoint.problem
    seen.cassettes = {path: each.recorder for path, each in endpoint.lender.files.items()}
    seen.unopened -= {each.address.host for each in seen.requests}
    seen.longest_seconds = seen.longest_seconds if seen.session else process.seconds
    return seen


def _for_runners(given: Mapping[str, str], folder: Path) -> dict[str, str]:
    """They reach it through make, uv or a script. Its cache must not learn of these failures."""
    added = {
        "PYTHONPATH": (os.pathsep, str(folder)),
        "GOFLAGS": (" ", "-count=1"),
        "PYTEST_PLUGINS": (",", "invary_watching.watching"),
        "PYTEST_ADDOPTS": (" ", f"-o 'cache_dir={folder / 'cache'}'"),
    }
    return {"INVARY_TEST_NOTES": str(folder / "notes")} | {
        name: separator.join(filter(None, [given.get(name), ours]))
        for name, (separator, ours) in added.items()
    }


def _addresses(values: Iterable[str], local_ports: Iterable[str] = ()) -> set[Address]:
    """Those to which no direct connection is allowed, since a provider may be there."""
    urls = [url for value in values for url in _URL.findall(value)]
    urls += [f"http://localhost:{port}" for port in local_ports]
    urls += [url for preset in PRESETS.values() for url in preset.urls.values()]
    found = set()
    for url in urls:
        with suppress(ValueError):
            found.add(Address.of(url))
    return {each for each in found if ":" not in each.host}


class _Watcher(Hooks):
    def __init__(
        self, command: Command, seen: WatchedCommand, notes: TextIO, endpoint: Endpoint
    ) -> None:
        self._root, self._may_call = command.root, command.may_call
        self._seen, self._notes, self._endpoint = seen, notes, endpoint
        self._older_ports = listening_ports()
        self._test, self._unread = "", ""
        self._calls = Counter[str]()
        self.last_progress = self._test_began = time.monotonic()
        self._providers: list[Address] = []
        for url in filter(None, map(seen.environment.get, SDK_URL_VARIABLES)):
            with suppress(ValueError, KeyError):
                self._providers.append(Address.of(url))

    def read_notes(self) -> None:
        seen = self._seen
        *lines, self._unread = (self._unread + self._notes.read()).split("\n")
        for note in map(json.loads, lines):
            self.last_progress = now = time.monotonic()
            if "session" in note and not seen.model_calls:  # a script may run several
                seen.session = msgspec.convert(note["session"], SeenRunner)
            elif "unfinished" in note:
                seen.unfinished.setdefault(note["unfinished"] or self._test, note["why"])
            elif note.get("test"):
                file, _, rest = note["test"].partition("::")
                self._test = f"{Path(os.path.relpath(file, self._root)).as_posix()}::{rest}"
                self._test_began = now
                seen.tests.append(self._test)
            elif "test" in note:
                self._test = ""
                seen.longest_seconds = max(seen.longest_seconds, now - self._test_began)

    async def route(self, request: HttpRequest) -> HttpResponse | None:
        if not request.origin or request.origin == self._endpoint.server.origin:
            return None
        is_connect = request.method == "CONNECT"
        try:
            address = Address.of(f"https://{request.origin}" if is_connect else request.origin)
        except ValueError:
            return HANG_UP
        if self._is_commands_own(address) and not self._endpoint.lender.holds(address):
            return await _carried(request, address)
        if is_connect:
            self._seen.unopened |= set() if address.is_loopback else {address.host}
            return None
        self.read_notes()
        self._test = unquote(request.headers.pop(TAG_HEADER, "").removeprefix(BESIDE)) or self._test
        self._calls[self._test] += 1
        if self._calls[self._test] > _MOST_CALLS:
            return _refusal(400, "too many calls")
        self.last_progress = time.monotonic()
        return await self._answer(request, address)

    def _is_commands_own(self, address: Address) -> bool:
        """A server that it started, such as a test's mock of a model, is no provider."""
        return address.is_loopback and address.port in listening_ports() - self._older_ports

    async def _answer(self, request: HttpRequest, address: Address) -> HttpResponse:
        path = request.path.rstrip("/")
        body = mapping(
            document_in(
                unzipped(request.body, request.headers), request.headers.get("content-type", "")
            )
        )
        url = address.origin + request.target
        keys = key_variables_in(request.headers, url, body, self._root)
        wire = format_at(path)
        body = wire.incoming(path, body, request.query) if wire else body
        asked = (wire or DEFAULT_FORMAT).read_request(body)
        model, chat, response = azure.deployment_in(path) or asked.model, "", None
        # Other services have a path that ends in /messages too.
        if wire and wire.takes(body) and model and (asked.messages or asked.is_partial):
            chat, response = wire.name, self._constructed(wire, replace(asked, model=model))
        if chat or (model and api_path(path)) or preset_at(url):
            self._providers += [address] * (address not in self._providers)
        is_for_model = any(map(address.is_at, self._providers))
        lent = self._endpoint.lender.response_to(request, url)
        if address.is_loopback and not (is_for_model or keys or lent):
            self._seen.own_services.add(address.host_and_port)
            return await _carried(request, address)
        client = request.headers.get("user-agent", "")
        seen = Sighting(url, self._test, keys, is_for_model, chat, model, bool(lent), client)
        self._seen.requests.append(seen)
        if lent:
            return lent
        self._seen.uncalled_tools |= uncalled_tools(asked, self._may_call) if chat else set()
        if not is_for_model:
            is_used = seen.host_rule == "record"
            return HttpResponse.of(200, {}) if is_used else _refusal(403, "no call is let out")
        if request.method == "GET" and path.endswith("/models"):
            return listing_of("constructed")
        return response or HttpResponse.of(200, other_reply(body, TEXT))

    def _constructed(self, wire: WireFormat, asked: Request) -> HttpResponse:
        for message in takewhile(lambda each: not each.calls, asked.messages[::-1]):
            if asked.earlier_calls and "error" in (text := as_text(message.parts)).lower():
                self._seen.tool_errors.append(text)
        draft = draft_for(asked, self._may_call)
        if asked.stream:
            return HttpResponse(200, wire.stream_of(draft), {"content-type": wire.stream_type})
        return HttpResponse(200, wire.body_of(draft))


async def _carried(request: HttpRequest, address: Address) -> HttpResponse:
    with suppress(OSError, ValueError):
        return await carried(request, address)
    return HANG_UP


def _refusal(status: int, why: str) -> HttpResponse:
    return HttpResponse.of(status, {"error": {"message": f"`invary init` is watching: {why}"}})
