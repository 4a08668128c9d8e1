"""Which direct connections of a program go around Invary, and so are denied and named."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cache

from invary_ci.common.errors import Problem
from invary_ci.project.program import OTHER_HOSTS, Program
from invary_ci.proxy.destinations import Address
from invary_ci.proxy.lookups import IpAddress, StandIns
from invary_ci.proxy.seccomp import Watch, can_watch

_WEB_PORTS = (80, 443)
_LOOKUP_SECONDS = 3
# In the words of Go, Java and curl. A client that uses the proxy looks up no name.
_FAILED_LOOKUP = r"(?:dial tcp: lookup|UnknownHostException:|Could not resolve host:) ([\w.-]+)"


class Fence:
    def __init__(
        self,
        program: Program,
        providers: Iterable[Address],
        is_replay: bool,
        crossed: Callable[[Problem], None],
    ) -> None:
        self._program, self._is_replay, self._crossed = program, is_replay, crossed
        hosts = program.network.hosts
        named = (host for host, rule in hosts.items() if rule != "pass" and host != OTHER_HOSTS)
        listed = [at for host in named for at in _addresses(host)]
        # The providers, and the hosts that are recorded or refused.
        self.guarded = list(dict.fromkeys([*providers, *listed]))
        self.ports = frozenset((*_WEB_PORTS, *(each.port for each in self.guarded)))
        passed = (at for host, rule in hosts.items() if rule == "pass" for at in _addresses(host))
        self._passed_ports = {each.port for each in passed if not each.is_loopback}
        self._watches: list[Watch] = []
        self._stand_ins = StandIns(lambda name: bool(self._guarded_ports(name)))

    def around_process(self) -> Callable[[], None] | None:
        """What a new process must run first, where the system can do this."""
        if not can_watch():
            return None
        self._watches = [each for each in self._watches if not each.is_over]
        self._watches.append(Watch(self.ports, self._allows, self._stand_ins))
        return self._watches[-1].install

    def close(self) -> None:
        for watch in self._watches:
            watch.close()

    def crossing_in(self, log: str) -> Problem | None:
        """Where a name is unknown, a client that goes around the proxy gets no further."""
        names = {name.lower() for name in re.findall(_FAILED_LOOKUP, log)}
        found = next((each for each in self.guarded if each.host in names), None)
        return self.crossing(found.host) if found else None

    def crossing(self, where: str, is_listed: bool = True) -> Problem:
        key = self._program.key
        cause = f"the {key} went around Invary, straight to {where}, and was stopped"
        remedy = "Make its HTTP client use the proxy in `HTTPS_PROXY` and `HTTP_PROXY`"
        if is_listed:
            remedy += ". Go does so for no address on loopback, so give such a host a name."
        else:
            remedy += f", or list that host as `pass` in `{key}.hosts`."
        return Problem("unjudgeable", cause, remedy)

    def name_behind(self, host: str) -> str | None:
        """The guarded name whose lookup gave this address, on a machine with no name server."""
        names = self._stand_ins.names.items()
        return next((name for address, name in names if str(address) == host), None)

    def _guarded_ports(self, name: str) -> set[int]:
        """A name that is listed as `pass` is not guarded by a pattern that it fits."""
        rule_for = self._program.network.rule_for
        return {
            each.port
            for each in self.guarded
            if each.host == name
            or (fnmatchcase(name, each.host) and rule_for(name, each.port) != "pass")
        }

    async def _allows(self, address: IpAddress, port: int) -> bool:
        name = self.name_behind(str(address))
        if name and port in self._guarded_ports(name):
            self._crossed(self.crossing(f"{name}:{port}"))
            return False
        is_local = address.is_loopback or address.is_unspecified
        if not is_local and port in self._passed_ports:
            return True
        near = [each for each in self.guarded if each.port == port]
        resolved = await asyncio.gather(*(_resolved(each.host) for each in near))
        for each, addresses in zip(near, resolved, strict=True):
            if is_local if each.is_loopback else address in addresses:
                self._crossed(self.crossing(each.host_and_port))
                return False
        # Only a guarded host's calls must be seen while recording.
        if is_local or not self._is_replay:
            return True
        self._crossed(self.crossing(Address("", name or str(address), port).host_and_port, False))
        return False


def _addresses(entry: str) -> list[Address]:
    """Of an entry in `hosts`. One with no port says nothing of a database at that host."""
    host, _, port = entry.partition(":")
    return [Address("https", host, each) for each in ([int(port)] if port else _WEB_PORTS)]


async def _resolved(host: str) -> frozenset[IpAddress]:
    try:
        return await asyncio.wait_for(asyncio.to_thread(_looked_up, host), _LOOKUP_SECONDS)
    except TimeoutError:
        return frozenset()


@cache
def _looked_up(host: str) -> frozenset[IpAddress]:
    try:
        found = [] if "*" in host else socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return frozenset()
    return frozenset(ipaddress.ip_address(each[4][0]) for each in found)
