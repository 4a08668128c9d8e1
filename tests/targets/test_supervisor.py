"""A worker removes its folder when Invary was killed, and at no other time."""

import signal
import subprocess
import sys

import pytest
from support.application import write_application
from support.endpoint import says

from invary_ci.targets.app.spec import START_SCRIPT


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "worker").mkdir()
    (folder / "settings.json").write_text('{"command": ["true"]}')
    (folder / "input").touch()
    return folder


@pytest.fixture
def worker(folder):
    """The test stands in for Invary, and stays the worker's parent, as a dying Invary does."""
    command = [sys.executable, "-I", "-S", START_SCRIPT, "spawn", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"{}\n"
        yield process


def test_the_signal_of_a_death_may_come_before_the_pipe_closes(worker, folder):
    worker.send_signal(signal.SIGTERM)
    worker.stdin.close()
    assert (worker.wait(), folder.exists()) == (0, False)


def test_the_pipe_may_close_with_no_signal(worker, folder):
    worker.stdin.close()
    assert (worker.wait(), folder.exists()) == (0, False)


def test_invary_may_die_with_a_message_unread(worker, folder):
    worker.stdout.close()
    worker.stdin.write(b"\n")
    worker.stdin.close()
    assert (worker.wait(), folder.exists()) == (0, False)


def test_a_signal_from_someone_else_leaves_the_folder(worker, folder):
    worker.send_signal(signal.SIGTERM)
    assert (worker.wait(), folder.exists()) == (0, True)


def test_a_worker_behind_a_wrapper_leaves_the_folder_to_the_next_worker(project, endpoint):
    # A thread at import rules out forking, so the first worker is ended and another is started.
    source = (
        "import threading, time\nfrom client import ask as main\n"
        "threading.Thread(target=time.sleep, args=[600], daemon=True).start()\n"
    )
    app = {"python": "shop:main", "interpreter": "./python"}
    cases = {"c": {"input": "x", "assert": [{"equals": "billing"}]}}
    suite = {"kind": "contract", "app": app, "samples": 2, "cases": cases}
    write_application(project, endpoint(lambda _: says("billing")), source, suite)
    project.write("python", f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    (project.root / "python").chmod(0o755)
    assert [result["status"] for result in project.run("--mode", "record").results] == ["pass"]
