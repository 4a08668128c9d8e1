"""Windows and macOS, simulated: the command is only told that it runs there."""

import os
import subprocess
import sys

import pytest
from support.application import SHOP, shop_model, write_application
from support.project import clean_environment

from invary_ci.run.ports import listening_ports

ON_WINDOWS = """
import sys
sys.modules["termios"] = None
from invary_ci.cli.main import main
from invary_ci.common import errors
errors.sys = type("sys", (), {"platform": "win32"})
main()
"""
# Constructed, in the layout of macOS.
NETSTAT = """#!/bin/sh
echo 'tcp4       0      0  127.0.0.1.11434        *.*                    LISTEN'
echo 'tcp46      0      0  *.8000                 *.*                    LISTEN'
echo 'tcp4       0      0  127.0.0.1.50123        127.0.0.1.8000         ESTABLISHED'
"""
SUITES = {
    "shop": {"kind": "contract", "app": {"python": "shop:handle"}, "cases": {"a": {"input": "A"}}},
    "own": {"kind": "tests", "pytest": ["shop.py"]},
    "pay": {
        "kind": "faults",
        "app": {"python": "shop:handle"},
        "backend": {"run": ["python", "shop.py"], "url_env": "BANK_URL"},
        "task": "Pay Bob",
    },
}


def on_windows(project, *words):
    command = [sys.executable, "-c", ON_WINDOWS, *words]
    return subprocess.run(
        command, cwd=project.root, env=clean_environment(), capture_output=True, text=True
    )


@pytest.fixture
def server(project, endpoint):
    write_application(project, server := endpoint(shop_model), SHOP, SUITES["shop"])
    for name, suite in SUITES.items():
        project.write(f"suites/{name}.yaml", suite)
    return server


@pytest.mark.parametrize(
    "words",
    [
        *(("run", name, "--mode", "record") for name in SUITES),
        ("exec", "--mode", "missing", "--", "python", "shop.py"),
    ],
    ids=[*SUITES, "exec"],
)
def test_code_is_refused_on_windows_with_the_reason(project, server, words):
    ran = on_windows(project, *words)
    assert (ran.returncode, server.seen) == (2, [])
    assert "on Windows" in ran.stderr and "Use WSL" in ran.stderr


def test_prompts_run_on_windows_beside_suites_of_code(project, server):
    project.write("suites/ask.yaml", {"kind": "contract", "cases": {"a": {"input": "A"}}})
    ran = on_windows(project, "run", "ask", "--mode", "live")
    assert (ran.returncode, len(server.seen)) == (0, 3), ran.stdout + ran.stderr


def test_macos_tells_which_ports_listen(project, monkeypatch):
    project.write("netstat", NETSTAT).chmod(0o755)
    monkeypatch.setenv("PATH", str(project.root), prepend=os.pathsep)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert listening_ports() == {11434, 8000}
