"""Starts the agent in milliseconds, where importing LangGraph would take seconds.

`preloaded.py serve SOCKET` imports the agent once. `preloaded.py run SOCKET [BUG]` is what the
sandbox starts: it hands its streams and variables to a fork of that server, which dies with it.
"""

import _socket
import marshal
import os
import sys

STREAMS = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))


def run(path, bug=None):
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(path)
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, STREAMS)]
    connection.sendmsg([marshal.dumps((dict(os.environ), bug))], rights)
    os._exit(0 if connection.recv(1) else 1)


def serve(path):
    import fcntl
    import gc
    import signal
    import socket
    import traceback

    import agent

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server(path, family=socket.AF_UNIX)
    gc.freeze()
    print("ready", flush=True)
    while True:
        connection, _ = listener.accept()
        if os.fork():
            connection.close()
            continue
        try:
            message, streams, _, _ = socket.recv_fds(connection, 1 << 20, 3)
            # When the sandbox kills the other end, SIGIO ends this process at once.
            fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            variables, bug = marshal.loads(message)
            os.environ.update(variables)
            agent.main(bug)
            connection.send(b"0")
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)


if __name__ == "__main__":
    {"run": run, "serve": serve}[sys.argv[1]](*sys.argv[2:])
