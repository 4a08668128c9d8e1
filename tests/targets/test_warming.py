"""Forks are made ahead, warmed and freed late, and still no sample meets anything of another's."""

from collections import Counter

import pytest
from support.application import evidence, write_application
from support.endpoint import Endpoint, says
from support.project import Project

SAMPLES = 6
# Constructed: an SDK that puts work off, and notes each time that it does it.
LIBRARY = """
import functools, pydantic

def note(what):
    with open("done", "a") as done:
        print(what, file=done)

class Request: ...

class Noted:
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        note("validator")
        return handler(str)

class Reply(pydantic.BaseModel, defer_build=True):
    text: Noted

@functools.lru_cache(maxsize=50)
def hints(kind, extras=False):
    note(f"hints:{getattr(kind, '__args__', [kind])[0].__name__}")
    return {"text": str}

@functools.cache
def single(kind):
    note("instance")
    return kind()

@functools.cache
def named(name):
    note("name")
    return Request
"""
SOURCE = """
import fcntl, mmap, os, signal, socket, subprocess, sys, threading
from client import ask

sys.path.append("site-packages")
import sdk

class Own: ...

OWNS, KEPT, BULK = list[Own], [], b"x" * 50_000_000  # which takes a while to free

def main(way):
    globals()[way]()
    return ask(way)

def warms():
    hints = sdk.hints(sdk.Request, extras=True)
    assert hints == {"text": str}
    hints["more"] = int
    import installed
    sdk.hints(OWNS), sdk.single(sdk.Request), sdk.named("request"), sdk.Reply(text="x")

def listens(name="plain"):
    KEPT.append(server := socket.socket(socket.AF_UNIX))
    server.bind(f"\\0{os.getppid()}{name}")
    server.listen()
    return server

def listens_in_a_thread():
    threading.Thread(target=listens("thread").accept, daemon=True).start()

def locks():
    file = open("lock", "w+b")
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    file.truncate(1)
    KEPT.append(mmap.mmap(file.fileno(), 1))

def orphans():
    daemon = "import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=True)"
    subprocess.run([sys.executable, "-IS", "-c", daemon])

def pauses():
    wakes = "until grep -q stopped /proc/$PPID/status; do sleep 0.01; done; kill -CONT $PPID"
    with subprocess.Popen(["sh", "-c", wakes]):
        os.kill(os.getpid(), signal.SIGSTOP)
"""
WAYS = ("warms", "listens", "listens_in_a_thread", "locks", "orphans", "pauses")


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("warming"))
    server = Endpoint(lambda seen: says(seen.text))
    cases = {way: {"input": way, "assert": [{"equals": way}]} for way in WAYS}
    app = {"python": "shop:main", "workers": 1}
    suite = {"kind": "contract", "app": app, "samples": SAMPLES, "cases": cases}
    write_application(project, server, SOURCE, suite)
    project.write("site-packages/sdk.py", LIBRARY)
    # As `pip install .` leaves the user's own package.
    project.write("site-packages/installed.py", "import sdk; sdk.note('installed')")
    project.write("site-packages/installed-1.dist-info/direct_url.json", "{}")
    project.write("site-packages/installed-1.dist-info/RECORD", "installed.py,,")
    done = project.run("--mode", "live", "--concurrency", "1")
    done.counts = Counter(project.read("done").split())
    server.stop()
    return done


def test_no_sample_meets_a_value_an_address_or_a_lock_of_another(ran):
    assert {r["case"]: evidence(r) for r in ran.results if r["status"] != "pass"} == {}
    assert len(ran.results) == len(WAYS)


def test_only_what_follows_from_a_librarys_types_is_done_once_for_all(ran):
    once = {"hints:Request": 2, "validator": 2}  # in the first fork, and in the worker
    each_time = "hints:Own", "instance", "name", "installed"
    assert ran.counts == once | dict.fromkeys(each_time, SAMPLES)


def test_an_orphan_is_named_and_a_waiting_fork_is_not(ran):
    left = [each for each in ran.report["warnings"] if "running" in each]
    assert left == ["`shop / orphans` left `sleep` running, which was stopped."]
