"""An HTTP server on loopback, made to hang up on a caller and to be drained."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress

from invary_ci.common.errors import refuse_code_on_windows
from invary_ci.proxy.messages import HttpRequest, HttpResponse

_LINGER_SECONDS = 1  # for a connection held by a process that has left the caller's group


def listener(avoided: Collection[int] = (), port: int = 0) -> socket.socket:
    """A provider on loopback may be down in a replay, and then the system may hand out its port."""
    found = socket.create_server(("127.0.0.1", port), backlog=1024)
    if found.getsockname()[1] not in avoided:
        return found
    with found:
        return listener(avoided)


class Server:
    def __init__(
        self,
        handle: Callable[[HttpRequest], Awaitable[HttpResponse]],
        answered: Callable[[], None],
        port: int = 0,
        avoided: Collection[int] = (),
    ) -> None:
        """`answered` is called once a reply is on its way."""
        refuse_code_on_windows()
        self.handle, self.answered = handle, answered
        self._listener = listener(avoided, port)
        self._listener.setblocking(False)
        self._tasks: set[asyncio.Task[None]] = set()
        self._defect: BaseException | None = None
        self.port: int = self._listener.getsockname()[1]
        self.origin = f"http://127.0.0.1:{self.port}"
        self.in_flight = 0
        asyncio.get_running_loop().add_reader(self._listener, self._accept)

    def open_now(self) -> frozenset[asyncio.Task[None]]:
        return frozenset(self._tasks)

    async def drain(self, but: Collection[asyncio.Task[None]] = ()) -> None:
        """Once the caller is gone: handles all that it sent, even what it did not wait for."""
        self._accept()
        silences = 0  # two, since we may have stood still through one, with a request unread
        while silences < 2 and (open_now := self._tasks.difference(but)):
            _, still_open = await asyncio.wait(open_now, timeout=_LINGER_SECONDS)
            silences = silences + 1 if still_open and not self.in_flight else 0
        if defect := self._defect:
            self._defect = None
            raise defect

    async def disconnect(self, but: Collection[asyncio.Task[None]] = ()) -> None:
        while tasks := self._tasks.difference(but):
            await asyncio.sleep(0)  # a task that has not begun would not close its socket
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._listener)
        self._listener.close()
        await self.disconnect()

    def _accept(self) -> None:
        from invary_ci.proxy.connection import Caller  # it loads tornado

        with suppress(BlockingIOError, ConnectionError):
            while True:
                connection, (_, port) = self._listener.accept()
                with suppress(OSError):  # macOS refuses it once the caller has hung up
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.start(Caller(self, port=port).serve(connection))

    def start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self._defect = self._defect or task.exception()
