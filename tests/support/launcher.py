"""Starts the command by forking a process that has loaded its libraries and shared modules.

The tests start it thousands of times, and loading those takes longer than most runs. A module that
Invary loads only on demand is left to the command, so one that it forgets to load is still missed.
"""

import atexit
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from functools import cache
from importlib import import_module
from itertools import cycle

_LOADED = (
    *("invary_ci.__main__", "invary_ci.cli.main"),
    *("httpx", "httpcore", "anyio._backends._asyncio", "certifi", "encodings.idna", "ctypes"),
    *("tornado.http1connection", "tornado.iostream", "secrets", "statistics", "jsonschema"),
    *("rich.console", "rich.table"),
    *("trustme", "cryptography.hazmat.primitives.serialization.pkcs12"),
    *("cryptography.hazmat.backends.openssl.backend", "tornado.platform.asyncio"),
    *("email.policy", "encodings.utf_8_sig"),
)
# Each has its own seed for hashes, so an output that depends on it still differs between runs.
_SEEDS = cycle(range(2))


def run_forked(arguments, folder, environment, timeout, joins_streams):
    """The exit code, and what was printed to stdout and stderr."""
    ours, theirs = socket.socketpair()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err, ours:
        with theirs:
            order = json.dumps([arguments, str(folder), environment]).encode()
            files = (out, out if joins_streams else err, theirs)
            socket.send_fds(_server(next(_SEEDS)), [order], [each.fileno() for each in files])
        ours.settimeout(timeout)
        with ours.makefile() as told:
            process = int(told.readline())
            try:
                code = int(told.readline())
            except BaseException:
                os.kill(process, signal.SIGKILL)
                raise
        out.seek(0), err.seek(0)
        return code, out.read(), err.read()


@cache
def _server(number):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno())],
            env={"LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


def _serve(orders):
    """Returns only in a process that is to be the command."""
    preloaded = {}
    atexit.register(_hide, preloaded)  # the first to be registered runs last
    sys.modules["httpx._main"] = None  # as the command has it
    for name in _LOADED:
        import_module(name)
    # These compile patterns on first use, which each command would repeat.
    lazy = import_module("invary_ci.common.caching").lazy_pattern
    assert all(each.pattern for each in gc.get_objects() if type(each) is lazy)
    import_module("invary_ci.common.clock_readings")._reading()
    import_module("invary_ci.checks.schema").compile_schema({"type": "object", "properties": {}})
    preloaded.update(sys.modules, itself=preloaded)  # a frozen cycle is never freed
    gc.freeze()  # or a command's first collection would copy every page
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        order, files, _, _ = socket.recv_fds(orders, 2**17, 3)
        if not order:
            sys.exit()
        if not os.fork():
            orders.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _become_command(*json.loads(order), *files)
        for each in files:
            os.close(each)


def _hide(modules):
    """On its way out Python takes apart all that is in `sys.modules`, which a fork must first copy.

    It still waits for threads, runs exit handlers, flushes, and frees what the command loaded.
    """
    for name in modules.keys() - {"sys", "builtins", "__main__"}:
        sys.modules.pop(name, None)


def _become_command(arguments, folder, environment, out, err, told):
    if process := os.fork():
        os.write(told, b"%d\n" % process)
        os.write(told, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))
        os._exit(0)
    os.dup2(out, 1), os.dup2(err, 2)
    for each in (out, err, told):
        os.close(each)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["invary", *arguments]
    sys.modules["invary_ci.common.clock_readings"]._STARTED = time.time()  # it is read on import


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
    import_module("invary_ci.__main__").main()
