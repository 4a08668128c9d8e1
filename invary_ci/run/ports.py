"""A free port for a service of the user's, and `$PORT` in its command."""

import random
import re
import socket
import subprocess
import sys
from collections.abc import Mapping

from invary_ci.proxy.clients import files_of, tcp_sockets
from invary_ci.run.process import Process

# A port is free while its service starts. These are below the ones that the system hands out, so
# no other server or connection is given one in that time.
_PORTS = range(20_000, 30_000)
_TRIES = 20
_LISTENS = "0A"


class Port:
    """Nothing else can take it until it is handed over, and no service of any run of Invary until
    it is released.
    """

    def __init__(self) -> None:
        for port in [*random.sample(_PORTS, _TRIES), 0]:
            # Other runs see the claim. It has another number, since a service may use UDP too.
            self._held, self._claim = socket.socket(), socket.socket(type=socket.SOCK_DGRAM)
            try:
                self._claim.bind(("127.0.0.1", port and port - len(_PORTS)))
                self._held.bind(("127.0.0.1", port))
                break
            except OSError:
                self.release()
        self.number: int = self._held.getsockname()[1]

    def hand_over(self) -> None:
        self._held.close()

    def release(self) -> None:
        self._held.close()
        self._claim.close()


def expanded(word: str, variables: Mapping[str, str]) -> str:
    """No shell runs the command, and yet most servers take their port as an argument."""
    return re.sub(r"\$(\w+)|\$\{(\w+)\}", lambda m: variables.get(m[1] or m[2], m[0]), word)


def listening_ports() -> set[int]:
    """Those of the whole machine."""
    if sys.platform == "linux":
        return set(_ports_by_socket().values())
    listed = subprocess.run(["netstat", "-an"], capture_output=True, text=True).stdout
    return set(map(int, re.findall(r"[.:](\d+) +\S+ +LISTEN", listed)))


def _ports_by_socket() -> dict[str, int]:
    own = ((name, at) for name, (at, _, state) in tcp_sockets().items() if state == _LISTENS)
    return {name: int(at.rpartition(":")[2], 16) for name, at in own}


def ports_of(process: Process) -> set[int]:
    """Those on which it listens, or one that descends from it."""
    listening, folders = _ports_by_socket(), {thread.parents[1] for thread in process.threads()}
    return {listening[name] for each in folders for name in files_of(each) if name in listening}
