"""Brings Python's HTTP clients to Invary's proxy, also those that ignore its variables.

Each of the user's interpreters runs this as it starts, so it imports next to nothing, and waits for
a client to be imported. It imports nothing of Invary's, and suits Python 3.8.
"""

from __future__ import annotations

import _socket
import binascii
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# See `variables` in clients.py.
_LOGIN, _PORT, _PORTS, _WATCHED = (os.environ.get("INVARY_PROXY", "") + "   ").split(" ")[:4]
_LOOPBACK_PORTS = set(_PORTS.split(","))
_HERE = os.path.dirname(os.path.abspath(__file__))
_PROXY = ("127.0.0.1", int(_PORT or 0))
_END = b"\r\n\r\n"


def _is_for_proxy(host: Any, port: Any) -> bool:
    name = str(host).lower().strip("[]").rstrip(".")
    is_number = name.replace(".", "").isdigit()
    if name in ("localhost", "::1", "0.0.0.0") or (is_number and name.startswith("127.")):
        return str(port) != _PORT and bool({"*", str(port)} & _LOOPBACK_PORTS)
    return True


def _request(host: str, port: int, more: str = "") -> bytes:
    name = host.strip("[]").encode("idna").decode()
    target = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
    head = (
        f"CONNECT {target} HTTP/1.1\r\n{more}Host: {target}\r\nProxy-Authorization: Basic {_LOGIN}"
    )
    return head.encode() + _END


def _check(answer: bytes, host: str, error: Any = ConnectionRefusedError) -> None:
    if answer[9:12] != b"200":
        raise error(
            f"Invary's proxy did not connect to {host}: {answer[9:12].decode() or 'no answer'}"
        )


def _tunnelling(connect: Any) -> Any:
    """For a function like `socket.create_connection`."""

    def through_proxy(address: Any, *arguments: Any, **options: Any) -> Any:
        if not _is_for_proxy(*address):
            return connect(address, *arguments, **options)
        connection, answer = connect(_PROXY, *arguments, **options), b""
        try:
            connection.sendall(_request(*address))
            for part in iter(lambda: connection.recv(1), b""):
                answer += part
                if answer.endswith(_END):
                    break
            _check(answer, address[0])
        except BaseException:
            connection.close()
            raise
        return connection

    return through_proxy


def _http_client(module: Any) -> None:
    start = module.HTTPConnection.__init__

    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        start(self, *arguments, **options)
        self._create_connection = _tunnelling(self._create_connection)

    __init__.__wrapped__ = start  # type: ignore[attr-defined]
    module.HTTPConnection.__init__ = __init__


def _urllib3(module: Any) -> None:
    module.create_connection = _tunnelling(module.create_connection)


def _httpcore(module: Any) -> None:
    """httpx reads no variable once it is given a transport."""
    connect, connect_later = module.SyncBackend.connect_tcp, module.AnyIOBackend.connect_tcp

    def connect_tcp(self: Any, host: str, port: int, *arguments: Any, **options: Any) -> Any:
        if not _is_for_proxy(host, port):
            return connect(self, host, port, *arguments, **options)
        stream = connect(self, *_PROXY, options.get("timeout"))
        stream.write(_request(host, port))
        _check(stream.read(4096), host, module.ConnectError)
        return stream

    async def later(self: Any, host: str, port: int, *arguments: Any, **options: Any) -> Any:
        if not _is_for_proxy(host, port):
            return await connect_later(self, host, port, *arguments, **options)
        stream = await connect_later(self, *_PROXY, options.get("timeout"))
        await stream.write(_request(host, port))
        _check(await stream.read(4096), host, module.ConnectError)
        return stream

    module.SyncBackend.connect_tcp, module.AnyIOBackend.connect_tcp = connect_tcp, later


def _aiohttp(module: Any) -> None:
    request = module.ClientSession._request
    proxy = f"http://{binascii.a2b_base64(_LOGIN).decode()}@127.0.0.1:{_PORT}"

    async def _request(self: Any, method: str, url: Any, **options: Any) -> Any:
        target = self._build_url(url)
        if isinstance(self.connector, module.TCPConnector) and _is_for_proxy(
            target.host, target.port
        ):
            options["proxy"] = options.get("proxy") or proxy
        return await request(self, method, url, **options)

    module.ClientSession._request = _request


def _certifi(module: Any) -> None:
    """Much code hands its file to a client, which then ignores SSL_CERT_FILE."""
    if bundle := os.environ.get("SSL_CERT_FILE"):
        module.where = lambda: bundle


def _ssl(module: Any) -> None:
    """Our file of roots takes 20 ms to read. httpx reads it once more for each of our proxy's
    variables, and most calls then come in plain HTTP. So a context reads it when it is first used.
    """
    context, bundle = module.SSLContext, os.environ.get("SSL_CERT_FILE", "")
    load = context.load_verify_locations

    def load_verify_locations(
        self: Any, cafile: Any = None, capath: Any = None, cadata: Any = None
    ) -> None:
        self._lacks_bundle = getattr(self, "_lacks_bundle", False) or cafile == bundle
        if cafile != bundle or capath or cadata:
            load(self, cafile, capath, cadata)

    def with_bundle(method: Any) -> Any:
        def loaded(self: Any, *arguments: Any, **options: Any) -> Any:
            if getattr(self, "_lacks_bundle", False):
                load(self, bundle)
                self._lacks_bundle = False
            return method(self, *arguments, **options)

        return loaded

    if os.path.basename(os.path.dirname(bundle)).startswith("invary-"):
        for name in ("_wrap_socket", "_wrap_bio", "get_ca_certs", "cert_store_stats"):
            setattr(context, name, with_bundle(getattr(context, name)))
        context.load_verify_locations = load_verify_locations


def _lookups(module: Any) -> None:
    """With no network, a client that goes around the proxy gets no further than the name."""
    look_up = module.getaddrinfo

    def getaddrinfo(host: Any, port: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return look_up(host, port, *arguments, **options)
        except module.gaierror:
            name = host.decode() if isinstance(host, bytes) else host
            if f"{name}:{port}" in _WATCHED.split(","):
                with module.create_connection(_PROXY) as connection:
                    connection.sendall(_request(name, port, "Invary-Went-Around: yes\r\n"))
                    connection.recv(1)
            raise

    module.getaddrinfo = getaddrinfo


def _pytest_assertion(module: Any) -> None:
    """pytest puts a finder of its own first, and loads its plug-ins by that."""
    install = module.install_importhook

    def behind_ours(config: Any) -> Any:
        hook = install(config)
        sys.meta_path.sort(key=lambda each: not isinstance(each, _Finder))
        return hook

    module.install_importhook = behind_ours


def _post(what: str, note: str) -> bytes:
    """See lender.py. It uses a bare socket, since a test may have mocked every client."""
    head = f"POST /invary/{what} HTTP/1.0\r\nProxy-Authorization: Basic {_LOGIN}\r\n"
    connection = _socket.socket()
    try:
        connection.connect(_PROXY)
        connection.sendall(f"{head}Content-Length: {len(note)}".encode() + _END + note.encode())
        answer = b"".join(iter(lambda: connection.recv(65536), b""))
    except OSError:  # Invary has ended the sample
        answer = b""
    finally:
        connection.close()
    return answer.partition(_END)[2] if answer[9:12] == b"200" else b"[]"


def _load_patches_for(name: str) -> None:
    if file := _MORE_PATCHES.pop(name, None):
        path = os.path.join(_HERE, file)
        module: dict[str, Any] = {"__name__": f"invary_{name}"}
        with open(path, "rb") as source:
            exec(compile(source.read(), path, "exec"), module)
        module.update(post=_post, loopback_ports=_LOOPBACK_PORTS)
        _PATCHES.update(module["PATCHES"])


# Files beside this one, by the package whose import calls for them.
_MORE_PATCHES = dict.fromkeys(
    ("vcr", "pytest_recording", "pytest_socket", "cassetter"), "recorders.py"
)
_MORE_PATCHES["_pytest"] = "debugging.py" * ("INVARY_EXEC" in os.environ)
_MORE_PATCHES["service"] = "background.py" * ("INVARY_NOTES" in os.environ)
_PATCHES = {
    "_pytest.assertion": _pytest_assertion,
    "http.client": _http_client,
    "urllib3.util.connection": _urllib3,
    "httpcore": _httpcore,
    "httpcore2": _httpcore,
    "aiohttp": _aiohttp,
    "certifi": _certifi,
    "socket": _lookups,
    "ssl": _ssl,
}


def _patch(name: str, module: Any) -> None:
    try:  # noqa: SIM105
        _PATCHES[name](module)
    except AttributeError:  # a release with other parts, or the user's own module of that name
        pass


class _Loader:
    def __init__(self, spec: Any) -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _patch(self._spec.name, module)


class _Finder:
    def __init__(self) -> None:
        self._sought: set[str] = set()  # another finder of this sort may ask us in turn

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        _load_patches_for(name)
        if name not in _PATCHES or name in self._sought:
            return None
        self._sought.add(name)
        try:
            finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
            spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._sought.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)
        return spec


def _start() -> None:
    if _PORT:
        _load_patches_for("service")
        sys.meta_path.insert(0, _Finder())
        for name in _PATCHES.keys() & sys.modules.keys():
            _patch(name, sys.modules[name])
    # This file hides any other of its name, which must run too.
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _start()
