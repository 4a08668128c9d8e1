"""Real clients in a namespace that has only loopback: each is recorded, or stopped and named.

The test runs itself in that namespace, where its servers stand in for the reserved names.
"""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.application import CLIENT, NO_PLUGINS
from support.endpoint import says
from support.project import REPOSITORY

CLIENTS = Path(__file__).with_name("clients")
TOOLS = Path(os.environ.get("INVARY_TEST_TOOLS", REPOSITORY / ".tools"))
ISOLATED = ["unshare", "-rnm"]


def program(name, *folders):
    path = os.pathsep.join([*(str(TOOLS / each / "bin") for each in folders), os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is missing; .ci/run installs it")


def node(version, *folders):
    found = program("node", f"node{version}", *folders)
    if not subprocess.check_output([found, "-v"], text=True).startswith(f"v{version}."):
        pytest.skip(f"Node {version} is missing; .ci/run installs it")
    return [found, str(CLIENTS / "client.mjs")]


def go(folder):
    built, cache = folder / "client", os.environ.get("GOCACHE", str(TOOLS / "go-cache"))
    command = [program("go", "go"), "build", "-o", built, CLIENTS / "client.go"]
    subprocess.run(command, check=True, env=os.environ | {"CGO_ENABLED": "0", "GOCACHE": cache})
    return [str(built)]


def java(folder):
    compiler = program("javac", "java")
    subprocess.run([compiler, "-d", folder, CLIENTS / "Client.java"], check=True)
    return [str(Path(compiler).with_name("java")), "-Xshare:auto", "-cp", str(folder), "Client"]


def python(_):
    if not find_spec("aiohttp"):
        pytest.skip("aiohttp is missing; the extra `dev` has it")
    return [sys.executable, str(CLIENTS / "client.py")]


RUNTIMES = {
    "python": python,
    "node20": lambda _: node(20),
    "node24": lambda _: node(24, "node/env"),
    "go": go,
    "java": java,
}


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_client_is_recorded_or_stopped_and_named(runtime, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("this machine gives no network namespace")
    command = json.dumps(RUNTIMES[runtime](tmp_path))
    trial = [*ISOLATED, sys.executable, CLIENTS / "trial.py", tmp_path, command]
    env = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")}
    done = subprocess.run(trial, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    if "no fence" in done.stdout:
        pytest.skip("it was recorded, but this kernel cannot stop a direct connection")


def test_the_users_own_sitecustomize_still_runs(project, endpoint):
    project.providers(p=endpoint(lambda seen: says(seen.text)))
    project.write("client.py", CLIENT)
    project.write("own/sitecustomize.py", "MARK = 'mine'")
    project.write(
        "shop.py", "import client, sitecustomize as s\nhandle = lambda _: client.ask(s.MARK)"
    )
    app = {"python": "shop:handle", "env": {"PYTHONPATH": "own"}}
    case = {"input": "hi", "assert": [{"equals": "mine"}]}
    project.write("suites/s.yaml", {"kind": "contract", "app": app, "cases": {"one": case}})
    assert project.invary("run", "--mode", "live", "--samples", "1").code == 0


HIDES_IT = """
import socket, client

def handle(text):
    try:
        socket.create_connection(("127.0.0.1", {port})).close()
    except OSError:
        pass
    return client.ask("hi")

def test_it():
    handle("")

if __name__ == "__main__":
    print(handle(""))
"""
TARGETS = {
    "function": {
        "kind": "contract",
        "app": {"python": "shop:handle"},
        "cases": {"c": {"input": "x"}},
    },
    "tests": {"kind": "tests", "pytest": ["shop.py"], "app": NO_PLUGINS},
    "agent": {
        "kind": "faults",
        "providers": ["p"],
        "agent": {"run": ["python", "shop.py"]},
        "world": "../worlds/w.yaml",
        "task": "Greet",
        "expect": {"answer": {"contains": "hi"}},
        "cases": {"c": {"inject": {"model": ["outage"]}}},
    },
}


@pytest.mark.parametrize("target", TARGETS)
def test_a_hidden_direct_connection_stops_any_target(project, endpoint, target):
    if sys.platform != "linux" or tuple(map(int, os.uname().release.split(".")[:2])) < (5, 19):
        pytest.skip("this kernel cannot stop a direct connection")
    model = endpoint(lambda _: says("hi"))
    project.providers(p=model)
    project.write("client.py", CLIENT)
    project.write("worlds/w.yaml", {"tools": {"look": {"reply": {"ok": True}}}})
    project.write("shop.py", HIDES_IT.format(port=model.server_port))
    project.write("suites/s.yaml", TARGETS[target] | {"samples": 1})
    ran = project.invary("run", "--mode", "live")
    named = f"straight to 127.0.0.1:{model.server_port}"
    assert (ran.code, named in ran.out, model.seen) == (2, True, []), ran.text


ROOTS = """
import _ssl, os, ssl, client

assert "CERTIFICATE" in open(os.environ["NODE_EXTRA_CA_CERTS"]).read()  # already on import

def handle(_):
    context = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
    unused = _ssl._SSLContext.cert_store_stats(context)["x509"]
    context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="a.test")
    used = _ssl._SSLContext.cert_store_stats(context)["x509"]
    try:
        context.load_verify_locations("absent.pem")
    except FileNotFoundError:
        return client.ask(f"{unused} {used > 1}")
"""


def test_our_roots_are_read_only_for_a_context_that_is_used(project, endpoint):
    project.providers(p=endpoint(lambda seen: says(seen.text)))
    project.write("client.py", CLIENT)
    project.write("shop.py", ROOTS)
    case = {"input": "hi", "assert": [{"equals": "0 True"}]}
    app = {"python": "shop:handle", "hosts": {"a.test": "record"}}
    project.write("suites/s.yaml", {"kind": "contract", "app": app, "cases": {"one": case}})
    ran = project.invary("run", "--mode", "live", "--samples", "1")
    assert ran.code == 0, ran.text
