"""Live calls to a constructed loopback endpoint that takes 200 ms, beside the latency bound."""

import asyncio
import re
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from _common import INVARY, REPLY, measure, write_project

LATENCY = 0.2
RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(REPLY), REPLY)


async def answer(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            await asyncio.sleep(LATENCY)
            writer.write(RESPONSE)
    writer.close()


def start_endpoint():
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"


def run(url, calls, concurrency, mode):
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), url, providers=1, cases=calls)
        return measure([INVARY, "run", "--mode", mode, "--concurrency", str(concurrency)], folder)


def main():
    url, bound = start_endpoint(), 1000 * LATENCY / 32
    run(url, 1, 1, "live")  # so that no timed run compiles bytecode
    ratios = {mode: run(url, 1000, 32, mode).wall / bound for mode in ("live", "record")}
    for mode, ratio in ratios.items():
        print(f"{mode}: 1,000 calls at concurrency 32 take {ratio:.2f} × the bound of {bound} s")
    narrow, wide = (run(url, 3000, concurrency, "live").cpu / 3 for concurrency in (32, 256))
    print(f"CPU a call: {narrow:.2f} ms at 32, {wide:.2f} ms at 256, or {wide / narrow:.2f} ×")
    sys.exit(0 if ratios["live"] <= 1.2 and wide <= narrow * 1.1 else "A target was missed.")


if __name__ == "__main__":
    main()
