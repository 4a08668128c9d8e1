"""The agent protocol on bare sockets, so that a test's agent starts in milliseconds."""

import _socket
import json
import os
import select

_input = open(0, "rb", buffering=0)  # noqa: SIM115
TASK = json.loads(_input.readline())
STATE = os.environ["INVARY_STATE_DIR"]
_heard = []


def cancelled():
    if select.select([_input], [], [], 0)[0] and _input.readline():
        _heard.append(True)
    return bool(_heard)


def send(url, value, headers=None, timeout=None, method="POST"):
    _, _, host, path = url.split("/", 3)
    body = json.dumps(value).encode()
    head = {"Host": host, "Connection": "close", "Content-Length": len(body), **(headers or {})}
    lines = "".join(f"{name}: {text}\r\n" for name, text in head.items() if text is not None)
    connection = _socket.socket()
    connection.settimeout(timeout)
    connection.connect(("127.0.0.1", int(host.split(":")[1])))
    connection.sendall(f"{method} /{path} HTTP/1.1\r\n{lines}\r\n".encode() + body)
    return connection


def post(url, value, headers=None, timeout=None, method="POST"):
    """The status and the text. Status 0: no reply came."""
    connection, data = send(url, value, headers, timeout, method), b""
    try:
        while block := connection.recv(65536):
            data += block
    except OSError:
        data = b""
    connection.close()
    return (int(data[9:12]), data.partition(b"\r\n\r\n")[2].decode()) if data else (0, "null")


def call(tool, key=None, token=None, timeout=None, **arguments):
    headers = {"Idempotency-Key": key, "Fencing-Token": token}
    status, text = post(f"{os.environ['INVARY_TOOLS_URL']}/{tool}", arguments, headers, timeout)
    return status, json.loads(text)


def report(outcome, answer=""):
    print(json.dumps({"outcome": outcome, "answer": answer}))
    raise SystemExit
