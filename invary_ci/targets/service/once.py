"""A service as a command, which a sandbox can start: the task on stdin, the answer on stdout.

The arguments are `Http` as JSON, and the words of `serve`. The service stays in this process's
group, so whatever ends, stops or kills the one does the same to the other.
"""

import asyncio
import os
import subprocess
import sys

import msgspec

from invary_ci.run.ports import Port, expanded
from invary_ci.run.threads import is_asleep
from invary_ci.targets.ending import how_it_ended
from invary_ci.targets.service.answers import BadReply
from invary_ci.targets.service.conversation import Connection, ServiceClient
from invary_ci.targets.service.spec import Http

_BUSY_TRIES = 20


async def _answer(http: Http, service: subprocess.Popen[bytes], port: int) -> str:
    connection, talk = Connection(port), ServiceClient(http, os.environ)
    while not await connection.is_ready(http.ready, talk.ready_headers):
        if (code := service.poll()) is not None:
            sys.exit(f"Error: the service {how_it_ended(code)} before it was ready")
    try:
        return await talk.answer(connection, [sys.stdin.read().strip()])
    except BadReply as bad:
        sys.exit(f"Error: {talk.step} {bad.what}: {' '.join(bad.shown.split())}")
    finally:
        await asyncio.sleep(http.linger or 0)
        for _ in range(_BUSY_TRIES):
            await asyncio.sleep(0.01)
            if is_asleep(service.pid):
                break


def main(http: str, *command: str) -> None:
    port = Port()
    own = {"PORT": str(port.number)}
    port.hand_over()
    words = [expanded(word, own) for word in command]
    try:
        service = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=2, env=os.environ | own)
    except OSError as error:
        sys.exit(f"Error: `{words[0]}` cannot be started: {error.strerror}")
    try:
        print(asyncio.run(_answer(msgspec.json.decode(http, type=Http), service, port.number)))
    finally:
        service.kill()
        service.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
