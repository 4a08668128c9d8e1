"""Ends the process groups that Invary has started, should it be killed before it can do so."""

import atexit
import os
import subprocess
import threading
from contextlib import suppress
from functools import cache

# Each line lists the groups that are running, and the input ends when Invary does.
_SCRIPT = """
while read -r line; do groups=$line; done
[ -z "$groups" ] && exit
for group in $groups; do kill -s TERM -- "-$group"; done
sleep 1
for group in $groups; do kill -s KILL -- "-$group"; done
"""
_running: set[int] = set()
_lock = threading.Lock()


def note_group(group: int, is_running: bool) -> None:
    with _lock, suppress(OSError):
        (_running.add if is_running else _running.discard)(group)
        if watcher := _watcher(os.getpid()):
            os.write(watcher, " ".join(map(str, _running)).encode() + b"\n")


@cache
def _watcher(owner: int) -> int | None:
    """The pipe to a shell of this process's own. None where there is no shell."""
    if not os.path.exists("/bin/sh"):
        return None
    shell = subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    assert shell.stdin
    atexit.register(shell.communicate)
    return shell.stdin.fileno()
