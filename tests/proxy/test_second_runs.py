"""A recording that passes, replays: what varies is learned from a second run, and nothing else."""

import json
import sqlite3
import time
import uuid
from contextlib import closing

import pytest
from support.application import NO_PLUGINS, edit, write_application
from support.endpoint import Raw, says

CASES = {"one": {"input": "Hello"}}
WAYS = {
    "function": {"kind": "contract", "app": {"python": "shop:handle"}, "cases": CASES},
    "command": {"kind": "contract", "app": {"run": ["python", "shop.py"]}, "cases": CASES},
    "tests": {"kind": "tests", "pytest": ["shop.py"], "app": NO_PLUGINS},
}
FOLDERS = """
import secrets, tempfile
from client import ask

SESSION = secrets.token_urlsafe(12)

def handle(text):
    open("runs", "a").write(".")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        prompt = f"Session {SESSION}: write to {folder}/out.txt"
        assert ask(prompt) == prompt
    return ask("Check it.")

def test_it():
    handle("Hello")

if __name__ == "__main__":
    print(handle("Hello"))
"""
TRANSFER = """
import json, sqlite3, urllib.request, uuid
from client import ask

def handle(text):
    ids = dict(sqlite3.connect("shop.db").execute("select * from accounts"))
    body = {"from": ids["shop"], "to": ids["ann"], "key": str(uuid.uuid4())}
    urllib.request.urlopen("http://BANK/transfers", json.dumps(body).encode()).read()
    return ask(text)
"""
COUNTER = """
import os
from client import ask

def handle(text):
    open("count", "a").write(".")
    return ask(f"Visit number {os.path.getsize('count')}. {text}")
"""


def echo(seen):
    return says(seen.text)


def with_app(way="function", **keys):
    return WAYS[way] | {"app": WAYS[way]["app"] | keys}


@pytest.mark.parametrize("way", WAYS)
def test_a_fresh_folder_and_a_value_made_on_import_replay(project, endpoint, way):
    model = endpoint(echo)
    write_application(project, model, FOLDERS, WAYS[way])
    assert project.run("--mode", "record").code == 0
    assert (len(model.seen), project.read("runs")) == (6, "....")  # three samples, and one path
    assert project.run().code == 0
    assert len(project.read("runs")) == 7
    if way == "function":
        edit(project, "shop.py", "out.txt", "in.txt")
        assert project.run().code == 2
        assert project.run("--mode", "missing").report["calls"]["live"] == 3
        assert project.run().code == 0


def test_ids_from_a_database_are_constants_and_a_host_is_written_once(project, endpoint):
    bank = endpoint(lambda _: Raw({}))
    address = bank.origin.removeprefix("http://")
    source = TRANSFER.replace("BANK", address)
    write_application(project, endpoint(echo), source, with_app(hosts={address: "record"}))
    with closing(sqlite3.connect(project.root / "shop.db")) as database, database:
        database.execute("create table accounts(name, id)")
        rows = [(name, str(uuid.uuid4())) for name in ("shop", "ann")]
        database.executemany("insert into accounts values(?, ?)", rows)
    assert (project.run("--mode", "record").code, project.run().code) == (0, 0)
    assert len(bank.seen) == 3
    first = json.loads(project.read("cassettes/shop/p/one.json"))["interactions"][0]
    assert list(first["response"]["invary"]["holes"]) == ["id-1"]
    edit(project, "shop.py", 'ids["shop"], "to": ids["ann"]', 'ids["ann"], "to": ids["shop"]')
    ran = project.run()
    assert ran.code == 2
    assert "$.from" in ran.result()["problem"]["cause"]


def test_a_counter_fails_its_recording_unless_it_is_reset(project, endpoint):
    model = endpoint(lambda _: says("Fine."))
    write_application(project, model, COUNTER, with_app(workers=1))
    ran = project.run("--mode", "record")
    assert ran.code == 2
    assert "$.messages[0].content had" in ran.result()["problem"]["cause"]
    line = json.loads(ran.result()["problem"]["remedy"].split("`volatile: ")[1].rstrip("`"))
    project.write("suites/shop.yaml", with_app(volatile=line))
    assert (project.run().code, len(model.seen)) == (0, 3)
    project.write("suites/shop.yaml", with_app(reset=["rm", "-f", "count"]))
    assert (project.run("--mode", "record").code, project.run().code) == (0, 0)


@pytest.mark.parametrize(("fails", "code"), [("n > 1", 2), ("n in (2, 3)", 0)])
def test_code_that_passes_only_once_fails_its_recording_unlike_flaky_code(
    project, endpoint, fails, code
):
    check = f"    n = os.path.getsize('count')\n    assert not ({fails}), 'the order exists'\n"
    source = COUNTER[: COUNTER.index("    return")] + check + "    return ask(text)\n"
    write_application(project, endpoint(echo), source, WAYS["function"] | {"samples": 1})
    ran = project.run("--mode", "record")
    assert (ran.code, "the order exists" in ran.text) == (code, bool(code))


@pytest.mark.parametrize("is_edited", [False, True])
def test_an_interrupted_recording_goes_on_though_it_lacks_its_holes(project, endpoint, is_edited):
    model = endpoint(echo)
    killer = FOLDERS.replace('    return ask("Check', '    stop()\n    return ask("Check')
    stop = "import os, time\ndef stop():\n    while os.path.exists('hold'):\n"
    stop += "        open('held', 'w'), time.sleep(0.02)\n"
    write_application(project, model, stop + killer, WAYS["function"] | {"samples": 1})
    project.write("hold", b"")
    with project.start("run", "--mode", "record") as process:
        while not (project.root / "held").exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    (project.root / "hold").unlink()
    if is_edited:
        edit(project, "shop.py", "write to", "save to")
    assert (project.run("--mode", "record").code, project.run().code) == (0, 0)
    assert sum("Session" in seen.text for seen in model.seen) == 1 + is_edited


PAYMENT = """
import uuid
from client import ask

def handle(text):
    payer, payee = ask(f"{uuid.uuid4()} {uuid.uuid4()}").split()
    return {"from": payer, "to": payee}
"""


def test_fresh_ids_that_are_returned_keep_their_places(project, endpoint):
    write_application(project, endpoint(echo), PAYMENT, with_app())
    project.record_and_accept()
    assert project.run().code == 0
    edit(project, "shop.py", "payer, payee =", "payee, payer =")
    swapped = project.run()
    assert (swapped.code, swapped.result()["change"]) == (1, "changed")


@pytest.mark.parametrize(
    ("value", "code"), [("str(uuid.uuid4())", 1), ("f'took {6 + uuid.uuid4().int % 2} ms'", 0)]
)
def test_a_steady_value_that_never_comes_back_has_changed(project, endpoint, value, code):
    write_application(project, endpoint(echo), PAYMENT, with_app())
    edit(project, "shop.py", '"to": payee', '"note": "took 5 ms"')
    project.record_and_accept()
    edit(project, "shop.py", '"took 5 ms"', value)
    assert project.run().code == code
    assert (project.invary("accept").code, project.run().code) == (0, 0)
