"""A name server for a machine that has none.

There, a client that goes around the proxy fails at its lookup, which does not say whether an HTTP
call was to follow. Given an address, it goes on to connect, and the port tells.

It cannot help musl or c-ares, nor where a name server lacks the name or never answers. Such a call
is named only if it is Python's, or if its client prints the failed lookup.
"""

import asyncio
import ipaddress
import re
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress

from invary_ci.common.files import skimmed_text

if sys.platform != "win32":
    import fcntl

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

DNS_PORT = 53
# Reserved for examples of multicast, so the kernel lets no TCP connection go there.
_STAND_INS = ipaddress.IPv4Network("233.252.0.0/24")
_HEADER = struct.Struct("!2s5H")
_IS_ANSWER, _NO_SUCH_NAME, _TYPE_A = 0x8180, 0x8183, b"\0\1"
_RECORD = struct.pack("!HHHIH", 0xC000 | _HEADER.size, 1, 1, 0, 4)  # of the name asked for
_SO_PEEK_OFF, _UNREAD_BYTES = 42, 0x5411
_PAUSE_SECONDS = 0.002


class StandIns:
    """Addresses for some names. The lookup of any other fails, as it would have."""

    def __init__(self, is_wanted: Callable[[str], bool]) -> None:
        self._is_wanted = is_wanted
        self.names: dict[IpAddress, str] = {}

    async def serve(self, resolver: socket.socket) -> None:
        """Questions are left unread, so that closing gives an error to a resolver that still waits.

        c-ares does, as it takes an answer only from its server's own address.
        """
        resolver.setsockopt(socket.SOL_SOCKET, _SO_PEEK_OFF, 0)
        has_answered = False
        with suppress(OSError, ValueError, IndexError):
            while True:
                is_over = has_answered and not _has_unread(resolver)
                try:
                    question = resolver.recv(512, socket.MSG_PEEK | socket.MSG_DONTWAIT)
                except BlockingIOError:
                    if is_over:
                        return
                    await asyncio.sleep(_PAUSE_SECONDS)
                    continue
                if not (answer := self._answer(question)):
                    return
                resolver.send(answer)
                has_answered = True

    def _answer(self, question: bytes) -> bytes | None:
        labels, at = [], _HEADER.size
        while size := question[at]:
            labels.append(question[at + 1 : at + 1 + size].decode("ascii").lower())
            at += 1 + size
        flags, records = _IS_ANSWER, []
        if self._is_wanted(name := ".".join(labels)):
            if question[at + 1 : at + 3] == _TYPE_A:
                records.append(_RECORD + self._address(name).packed)
        elif any(self._is_wanted(".".join(labels[:end])) for end in range(1, len(labels))):
            flags = _NO_SUCH_NAME  # under a search domain, so that the resolver tries the next
        else:
            return None
        header = _HEADER.pack(question[:2], flags, 1, len(records), 0, 0)
        return b"".join([header, question[_HEADER.size : at + 5], *records])

    def _address(self, name: str) -> IpAddress:
        known = (address for address, own in self.names.items() if own == name)
        address = next(known, None) or _STAND_INS[len(self.names)]
        self.names[address] = name
        return address


def is_absent_name_server(address: IpAddress) -> bool:
    """Whether it is this machine's, and has no route or no listener. Nothing leaves the machine."""
    listed = re.findall(r"(?m)^nameserver\s+([\da-f.:]+)", skimmed_text("/etc/resolv.conf").lower())
    if str(address) not in (listed or ["127.0.0.1", "::1"]):
        return False
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((str(address), DNS_PORT))
            if address.is_loopback:
                probe.send(b"")
            return bool(probe.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
    except OSError:
        return True


def _has_unread(resolver: socket.socket) -> bool:
    return any(fcntl.ioctl(resolver, _UNREAD_BYTES, bytes(4)))
