"""A service as a command, which a sandbox can start: the task on stdin, the answer on stdout.

The arguments are `Http` as JSON, and the words of `serve`. The service stays in this process's
group, so whatever ends, stops or kills the one does the same to the other.
"""

import asyncio
import os
import sys
from pathlib import Path
from subprocess import DEVNULL

import msgspec

from invary_ci.run.ports import Port, expanded
from invary_ci.run.process import AttachedProcess
from invary_ci.targets.app.ending import how_it_ended
from invary_ci.targets.service.answers import BadReply
from invary_ci.targets.service.conversation import Connection, ServiceClient
from invary_ci.targets.service.spec import Http


async def _answer(http: Http, service: AttachedProcess, port: int) -> str:
    connection, talk = Connection(port), ServiceClient(http, os.environ)
    while not await connection.is_ready(http.ready, talk.ready_headers):
        if service.exited.is_set():
            sys.exit(f"Error: the service {how_it_ended(service.exit_code)} before it was ready")
    try:
        return await talk.answer(connection, [sys.stdin.read().strip()])
    except BadReply as bad:
        sys.exit(f"Error: {talk.step} {bad.what}: {' '.join(bad.shown.split())}")
    finally:
        # The sandbox sees what the service still does, and holds this until that is over.
        if tools := os.environ.get("INVARY_TOOLS_URL"):
            answered = tools.removesuffix("tools") + "answered"
            await connection.client.post(answered, json={"linger": http.linger})


async def main(http: str, *command: str) -> None:
    port = Port()
    own = {"PORT": str(port.number)}
    port.hand_over()
    words = [expanded(word, own) for word in command]
    try:
        service = await AttachedProcess(stdin=DEVNULL, stdout=2).start(
            words, Path(), os.environ | own
        )
    except OSError as error:
        sys.exit(f"Error: `{words[0]}` cannot be started: {error.strerror}")
    try:
        print(await _answer(msgspec.json.decode(http, type=Http), service, port.number))
    finally:
        await service.end()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
