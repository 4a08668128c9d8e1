"""A real staging service behind some tools. Its own ledger is copied into the sandbox's."""

import asyncio
import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx

from invary_ci.base.problem import NotJudged
from invary_ci.base.redaction import Redactor
from invary_ci.base.text import clip, quoted
from invary_ci.calls.transport import proxy_for, ssl_context
from invary_ci.checks.episodes.history import Call, Handling
from invary_ci.checks.replies.answers import canonical
from invary_ci.sandbox.ledger import Ledger
from invary_ci.sandbox.process import Process, search_path
from invary_ci.sandbox.service import Answer, Service
from invary_ci.suite.agents.scenario import Row
from invary_ci.suite.agents.world import World
from invary_ci.wire.values import as_text, loads, mapping

_ROW_FORM = 'Print a JSON list, or JSON lines, of {"tool": …, "args": {…}, "key": …}.'


class Upstream:
    """Every method raises NotJudged."""

    def __init__(self, world: World, root: Path, service: Service, ledger: Ledger) -> None:
        self._world, self._root, self._service, self._ledger = world, root, service, ledger
        self._staging = world.staging
        self._copied: Counter[str] = Counter()
        self._one_at_a_time = asyncio.Lock()  # so that each new row is known to be one call's

    async def prepare(self, keep_rows: bool) -> None:
        """Without `keep_rows`, what the ledger holds now is left over from other episodes."""
        if self._staging.reset:
            await self._run(self._staging.reset, "reset")
        if keep_rows:
            await self.copy_rows(initial=True)
        else:
            self._copied = Counter(text for text, _, _ in await self._listed())

    async def perform(self, call: Call) -> Answer:
        tool = self._world.tools[call.tool]
        async with self._one_at_a_time:
            status, body = await self._send(tool.upstream or "", call)
            committed = bool(tool.writes) and await self.copy_rows(call)
        handling: Handling = "leased" if tool.lease else "deduplicated" if tool.writes else "read"
        if status >= 300:
            handling = "conflict" if status == 409 and tool.writes else "rejected"
            handling = "fenced" if handling == "conflict" and call.token else handling
        return Answer(status, body, "committed" if committed else handling)

    async def copy_rows(self, call: Call | None = None, initial: bool = False) -> bool:
        """Whether the service's ledger has gained a row of the call's tool."""
        seen: Counter[str] = Counter()
        gained = False
        for text, row, receipt in await self._listed():
            seen[text] += 1
            if seen[text] > self._copied[text]:
                own = call is not None and call.tool == row.tool
                effect = self._service.effect_of(row, call.number if call and own else None)
                receipt = effect.receipt if receipt is None else as_text(receipt)
                effect = replace(effect, receipt=receipt, initial=initial)
                self._ledger.commit(effect, {"receipt": receipt}, unique=False)
                gained |= own
        self._copied |= seen
        return gained

    async def _listed(self) -> list[tuple[str, Row, Any]]:
        """Each row as text that leaves out what may change, such as a status; and its receipt."""
        rows = [(self._row(given), given.get("receipt")) for given in await self._rows()]
        return [
            (canonical([row.tool, row.arguments, row.key, receipt]), row, receipt)
            for row, receipt in rows
            if row
        ]

    def _row(self, given: Any) -> Row | None:
        name = mapping(given).get("tool")
        arguments = mapping(given).get("args", mapping(given).get("arguments"))
        if not isinstance(name, str) or not isinstance(arguments, dict):
            raise NotJudged(f"the `ledger` command printed the row {quoted(given)}", _ROW_FORM)
        tool = self._world.tools.get(name)
        if not (tool and tool.writes and tool.upstream):
            return None
        if absent := [each for each in tool.writes.identity if each not in arguments]:
            raise NotJudged(f"a row of the `ledger` command lacks `{absent[0]}`", _ROW_FORM)
        return Row(name, arguments, as_text(given["key"]) if given.get("key") else None)

    async def _rows(self) -> list[Any]:
        if not self._staging.ledger:
            return []
        text = await self._run(self._staging.ledger, "ledger")
        if isinstance(whole := loads(text), list):
            return whole
        return [loads(line) or line for line in text.split("\n") if line.strip()]

    async def _send(self, url: str, call: Call) -> tuple[int, Any]:
        staging = self._staging
        secrets = {name: os.environ.get(var, "") for name, var in staging.passed_headers.items()}
        for name, value in secrets.items():
            if not value or not (value.isascii() and value.isprintable()):
                variable = staging.passed_headers[name]
                raise NotJudged(f"{variable} holds no value for a header", f"Set {variable}.")
        given = {"idempotency-key": call.key, "fencing-token": call.token}
        own = {name: value for name, value in given.items() if value}
        headers = {"content-type": "application/json", **staging.headers, **secrets, **own}
        try:
            async with httpx.AsyncClient(
                verify=ssl_context(url.startswith("https:")), proxy=proxy_for(url), trust_env=False
            ) as client:
                response = await client.post(
                    url,
                    content=json.dumps(call.arguments),
                    headers={
                        name.encode(): value.encode(errors="replace")
                        for name, value in headers.items()
                    },
                    timeout=staging.timeout,
                )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = f"the upstream of `{call.tool}` did not answer: {type(error).__name__}"
            raise NotJudged(cause, "Check that the service is up.", "outage") from None
        text = Redactor(secrets.values()).redact(response.text)
        body = loads(text)
        status = 200 if response.status_code == 204 else response.status_code
        return status, {"body": text} if body is None else body

    async def _run(self, command: Sequence[str], what: str) -> str:
        """With our own environment: these commands are not the agent, and need their passwords."""
        remedy = "Run it by hand from the project's root."
        try:
            process = await Process.start(
                command, self._root, {**os.environ, "PATH": search_path()}
            )
        except OSError as error:
            raise NotJudged(
                f"the `{what}` command cannot start: {error.strerror}", remedy
            ) from None
        try:
            process.close_input()
            await asyncio.wait_for(process.exited.wait(), self._staging.timeout)
        except TimeoutError:
            raise NotJudged(f"the `{what}` command did not end in time", remedy) from None
        finally:
            await process.end()
        if process.exit_code or process.flooded:
            last = clip(process.stderr.decode(errors="replace").strip().rpartition("\n")[2])
            raise NotJudged(f"the `{what}` command exited with {process.exit_code}: {last}", remedy)
        return process.stdout.decode("utf-8-sig", "replace")
