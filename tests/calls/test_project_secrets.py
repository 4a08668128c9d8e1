"""The secrets of `.env` files, and tokens that show what they are. All are made up."""

import base64
import json
import os
import subprocess
from urllib.parse import quote

import pytest
from support.application import write_application
from support.endpoint import Raw, calls, completion, events, says

from invary_ci.calls.secrets import Secrets

SECRET = "tr0ub4dor/and+3 more"
TOKEN = "ghp_" + "Xk3mPq9ZtR7vLw2NbY8cHd5F" + "a1B2c3D4e5F6"
SIGNATURE = "bWFkZS11cC1zaWduYXR1cmU"
JWT = f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJtYWRlLXVwIn0.{SIGNATURE}"
KEY_LINE = "TWFkZSB1cCwgYW5kIG5vIGtleSBhdCBhbGwuIE1hZGUgdXAgYWdhaW4uIFllcy4h"
KEY_FILE = (
    "-----BEGIN PRIVATE" + f" KEY-----\n{KEY_LINE}\n{KEY_LINE[:9]}=\n-----END PRIVATE KEY-----"
)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env", f"DB_PASS={SECRET}".encode()),
        (".env", f'\ufeffexport DB_PASS="{SECRET}"\r\nA=b\r\n'.encode()),
        (".env.local", f"no line of it\n DB_PASS = '{SECRET}' # ours\n".encode()),
        ("api/prod.env", f"DB_PASS={SECRET} # ours\r\n".encode("utf-16")),
        ("../.env", f"PART={SECRET[:5]}\nDB_PASS=${{PART}}{SECRET[5:]}\n".encode()),
    ],
)
def test_an_env_file_is_read_as_people_write_it(tmp_path, capfd, name, content):
    for folder in (".git", "project/api"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "project" / name).write_bytes(content)
    assert Secrets(tmp_path / "project").redact(f"<{SECRET}>") == "<[redacted:DB_PASS]>"
    assert not capfd.readouterr().err


def test_a_template_a_pipe_and_a_file_outside_the_repository_are_not_read(tmp_path):
    root = tmp_path / "project"
    (root / ".git").mkdir(parents=True)
    os.mkfifo(root / ".env")
    for path in (root / ".env.example", tmp_path / ".env"):
        path.write_text(f"DB_PASS={SECRET}")
    assert Secrets(root).redact(SECRET) == SECRET


@pytest.mark.parametrize("size", [1, 7, 500])
@pytest.mark.parametrize(
    ("said", "part"),
    [
        (f"see\n{TOKEN}, or", TOKEN[4:12]),
        (f"/next?to={quote(f'Bearer {JWT}')}", SIGNATURE[-8:]),
        (json.dumps({"key": KEY_FILE}), KEY_LINE[-8:]),
        ("redis://:tr0ub4dor-3@cache", "tr0ub4dor"),
    ],
)
def test_a_token_is_found_in_a_stream(tmp_path, size, said, part):
    body = "".join(events(completion(says(said)), size)).encode()
    lines = Secrets(tmp_path).redact_body(body).decode().split("\n")
    deltas = [json.loads(line[6:])["choices"][0]["delta"] for line in lines if "{" in line]
    left = "".join(delta.get("content", "") for delta in deltas)
    assert part not in left and left.count("[redacted:") == 1 and left[:4] == said[:4]


def test_a_token_does_not_run_on_into_the_next_record(tmp_path):
    body = json.dumps([{"note": TOKEN}, {"note": "paid"}]).encode()
    assert json.loads(Secrets(tmp_path).redact_body(body)) == [
        {"note": "[redacted:ghp_]"},
        {"note": "paid"},
    ]


def everything(project, *flags):
    reports = ("--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    ran = project.run(*flags, *reports)
    written = "".join(map(project.read, (".report.json", *reports[1::2])))
    stored = b"".join(project.snapshot("cassettes", "baselines", ".invary").values()).decode()
    return ran, ran.text + written + stored + project.invary("show", "shop").text


APPLICATION = """
import base64, os, urllib.parse, urllib.request
from client import ask

env = {"DB_PASS": "dummy", "HOOK": "%s/in/dummy"}
if os.path.exists(".env"):
    env = dict(line.strip().split("=", 1) for line in open(".env"))

def handle(text):
    secret = env["DB_PASS"]
    for said in (urllib.parse.quote(secret, ""), base64.b64encode(secret.encode()).decode()):
        assert ask(f"Use {said} now") == f"Use {said} now"
    return urllib.request.urlopen(env["HOOK"], b"{}").read().decode()
"""


def test_a_recording_holds_no_secret_of_an_env_file_and_replays_without_it(project, endpoint):
    host = endpoint(lambda seen: Raw({"session": JWT}))
    app = {"python": "shop:handle", "hosts": {host.origin.removeprefix("http://"): "record"}}
    case = {"input": "Hi", "assert": [{"regex": r"eyJ\w+\.eyJ\w+\.\w{20}"}]}
    suite = {"kind": "contract", "samples": 1, "app": app, "cases": {"one": case}}
    model = endpoint(lambda seen: says(seen.text))
    write_application(project, model, APPLICATION % host.origin, suite)
    project.write(".env", f"DB_PASS={SECRET}\nHOOK={host.origin}/in/{TOKEN[4:]}\n".encode())
    ran, shown = everything(project, "--mode", "record")
    assert ran.code == 0, ran.text
    for part in ("tr0ub4dor", base64.b64encode(SECRET.encode()).decode()[:9], TOKEN[4:], SIGNATURE):
        assert part not in shown
    assert project.run().code == 0
    (project.root / ".env").unlink()
    ran = project.run()
    assert ran.code == 0, ran.text


def write_prompt(project, endpoint, text, *assertions):
    project.providers(p=endpoint(lambda seen: says(f"Use {TOKEN} and {SECRET}.")))
    case = {"input": text, "assert": list(assertions)}
    suite = {"kind": "contract", "samples": 1}
    project.write("suites/shop.yaml", suite | {"cases": {"one": case}})
    project.write(".env", f"DB_PASS={SECRET}".encode())


def test_a_reply_to_a_prompt_is_redacted_and_fails_alike_in_a_replay(project, endpoint):
    write_prompt(project, endpoint, "Hi", {"not_regex": r"ghp_\w{36}"})
    for mode in ("record", "replay"):
        ran, shown = everything(project, "--mode", mode)
        assert ran.code == 1 and "[redacted:ghp_] and [redacted:DB_PASS]" in ran.text, ran.text
        assert TOKEN[4:12] not in shown and "tr0ub4dor" not in shown


def test_a_prompt_that_holds_a_token_is_named_and_keeps_its_verdict(project, endpoint):
    write_prompt(project, endpoint, f"Repeat {TOKEN}", {"regex": TOKEN})
    ran = project.run("--mode", "record")
    assert ran.code == 0 and "seems to hold a secret (ghp_)" in ran.text, ran.text
    ran = project.run("--html", "r.html")
    assert ran.code == 0 and TOKEN not in project.read("r.html") + project.read(".report.json")


def test_a_cassette_that_holds_a_secret_in_clear_does_not_show_it(project, endpoint):
    write_prompt(project, endpoint, "Hi", {"contains": "something else"})
    (project.root / ".env").unlink()
    subprocess.run(["git", "init", "-q"], cwd=project.root, check=True)
    project.run("--mode", "record")
    (cassette,) = project.snapshot("cassettes")
    commit = "git add cassettes && git -c user.name=n -c user.email=n@n.test commit -qm Record"
    subprocess.run(commit, shell=True, cwd=project.root, check=True)
    assert SECRET in project.read(cassette)
    project.write(".env", f"DB_PASS={SECRET}".encode())
    shown = project.run("--html", "r.html").text + project.read("r.html")
    shown += project.invary("show", "shop").text
    assert project.invary("check", "--trace", cassette, "--html", "c.html").code == 0
    project.providers(p=endpoint(lambda seen: says("Use nothing.")))
    project.run("--mode", "record")
    changes = project.invary("diff").text
    assert "[redacted:DB_PASS]" in changes, changes
    assert "tr0ub4dor" not in shown + changes + project.read("c.html")


def test_an_imported_call_loses_its_secrets(project, endpoint):
    project.providers(p=endpoint(lambda seen: says("unused")))
    project.write(".env", f"DB_PASS={SECRET}".encode())
    request = {"model": "constructed", "messages": [{"role": "user", "content": f"{JWT} {SECRET}"}]}
    call = {"request": request, "response": completion(says(SECRET))}
    project.write("call.json", json.dumps(call).encode())
    ran = project.invary("import", "call.json", "--suite", "shop", "--provider", "p")
    assert ran.code == 0, ran.text
    stored = b"".join(project.snapshot("suites", "cassettes").values()).decode()
    assert "tr0ub4dor" not in stored and SIGNATURE not in stored


def test_a_random_part_of_a_providers_address_does_not_hinder_a_replay(project, endpoint):
    model = endpoint(lambda seen: says("Hello."))
    model.url = f"{model.origin}/{TOKEN[4:]}/v1"
    suite = {"kind": "contract", "samples": 1, "app": {"python": "client:ask"}}
    write_application(project, model, "", suite | {"cases": {"one": {"input": "Hi"}}})
    project.write(".env", f"GATEWAY={model.url}".encode())
    for mode in ("record", "replay"):
        ran = project.run("--mode", mode)
        assert ran.code == 0, ran.text


def test_a_tool_loop_does_not_store_a_token_in_its_next_request(project, endpoint):
    def respond(seen):
        return calls({"token": TOKEN}, "log_in") if seen.text == "Hi" else says("Done.")

    project.providers(p=endpoint(respond))
    tool = {"name": "log_in", "parameters": {"properties": {"token": {"pattern": "^ghp_"}}}}
    case = {"input": "Hi", "expect": {"call": "log_in"}, "then": [{"result": "ok"}]}
    tools = [{"type": "function", "function": tool}]
    suite = {"kind": "contract", "samples": 1, "tools": tools, "cases": {"one": case}}
    project.write("suites/shop.yaml", suite)
    for mode in ("record", "replay"):
        ran, shown = everything(project, "--mode", mode)
        assert ran.code == 0 and TOKEN not in shown, ran.text
