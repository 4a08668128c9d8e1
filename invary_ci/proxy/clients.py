"""What brings each language's HTTP clients to the proxy, and how the proxy knows them."""

import base64
import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from invary_ci.common.files import skimmed, skimmed_text
from invary_ci.project.program import Network
from invary_ci.proxy.authority import java_trust_store, trust_variables
from invary_ci.proxy.destinations import Address

# We add to what the user has in these.
EXTENDED = ("PYTHONPATH", "NODE_OPTIONS", "JAVA_TOOL_OPTIONS")
_PRELOAD = Path(__file__).with_name("preload")
_LOOPBACK = "localhost,127.0.0.1,::1"


def proxy_variables(
    given: Mapping[str, str],
    login: str,
    port: int,
    guarded: Sequence[Address],
    network: Network,
    opens_tls: bool,
    unlikely: Collection[Address] = (),
) -> dict[str, str]:
    """To be added to those `given`. The `guarded` addresses are providers and listed hosts. Those
    that are `unlikely` to be called are no reason to lead all of loopback through the proxy.
    """
    own = f"127.0.0.1:{port}"
    local = [str(each.port) for each in guarded if each.is_loopback]
    bare = (Address("", host, 0) for host, rule in network.hosts.items() if rule != "pass")
    local += ["*" for each in bare if each.is_loopback]  # listed with no port
    found = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), f"http://{login}@{own}")
    has_local = "*" in local or any(each.is_loopback and each not in unlikely for each in guarded)
    found["NO_PROXY"] = own if has_local else _LOOPBACK
    found |= {name.lower(): value for name, value in found.items()}
    # For the files in preload/: the login, our port, the ports on loopback whose calls are ours,
    # and the guarded addresses.
    told = [_encoded(login), str(port), ",".join(local), ",".join(a.host_and_port for a in guarded)]
    script = str(_PRELOAD / "node.cjs").replace("\\", "\\\\").replace('"', '\\"')
    found |= {
        "INVARY_PROXY": " ".join(told),
        "PYTHONPATH": _joined(os.pathsep, str(_PRELOAD), given.get("PYTHONPATH")),
        "NODE_OPTIONS": _joined(" ", f'--require "{script}"', given.get("NODE_OPTIONS")),
        "NODE_USE_ENV_PROXY": "1",  # still holds where a script sets NODE_OPTIONS anew
        # npm and npx ask their registry for a newer npm once a week, which a replay would refuse.
        "npm_config_update_notifier": "false",
    }
    java = [
        f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"
        for scheme in ("http", "https")
    ]
    java += ["-Dhttp.nonProxyHosts="] if has_local else []
    if opens_tls:
        found |= trust_variables(given)
        if "JAVA_HOME" in given or shutil.which("java", path=given.get("PATH")):
            java.append(f'"-Djavax.net.ssl.trustStore={java_trust_store(found["SSL_CERT_FILE"])}"')
    return found | {"JAVA_TOOL_OPTIONS": _joined(" ", given.get("JAVA_TOOL_OPTIONS"), *java)}


def holds_login(caller_port: int, port: int, login: str) -> bool:
    """Whether a connection to our `port` is that of a process which was given the login.

    Java's clients have no setting by which to send one. Only Linux tells.
    """
    ends = f"0100007F:{caller_port:04X}", f":{port:04X}"
    sockets = {name for name, row in tcp_sockets().items() if all(map(str.endswith, row, ends))}
    return any(
        login.encode() in skimmed(process / "environ") and not sockets.isdisjoint(files_of(process))
        for process in (Path("/proc").glob("[0-9]*") if sockets else ())
    )


def tcp_sockets() -> dict[str, list[str]]:
    """The machine's, by their names as files: both ends, and the state. Only Linux tells."""
    tables = (skimmed_text(f"/proc/net/{name}") for name in ("tcp", "tcp6"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    return {f"socket:[{row[9]}]": row[1:4] for row in rows}


def files_of(process: Path) -> Iterator[str]:
    """Those that are open, by its folder in /proc."""
    with suppress(OSError):
        for each in (process / "fd").iterdir():
            with suppress(OSError):  # it was closed meanwhile
                yield os.readlink(each)


def _encoded(login: str) -> str:
    return base64.b64encode(login.encode()).decode()


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))
