"""The sandbox as a proxy, in front of a constructed staging service on loopback."""

import json

import pytest
import yaml
from support.endpoint import Raw


@pytest.fixture
def staging(shop, endpoint):
    rows = shop.write("rows.jsonl", "")

    def refund(seen):
        key = seen.headers.get("idempotency-key")
        if key not in [json.loads(line)["key"] for line in rows.read_text().splitlines()]:
            with rows.open("a") as stream:
                print(json.dumps({"tool": "refund", "args": seen.body, "key": key}), file=stream)
        return Raw({"receipt": "up-1", "echo": seen.headers["authorization"]})

    service = endpoint(refund)
    world = yaml.safe_load(shop.read("suites/worlds/shop.yaml"))
    world["tools"]["refund"]["upstream"] = f"{service.origin}/refunds"

    def configure(**keys):
        headers = {"Authorization": {"env": "STAGING_TOKEN"}}
        world["staging"] = {"ledger": "cat rows.jsonl", "headers": headers, **keys}
        shop.write("suites/worlds/shop.yaml", world)
        return service

    shop.env["STAGING_TOKEN"] = "Bearer made-up-token"
    return configure


@pytest.mark.parametrize("reset", [{"reset": "cp /dev/null rows.jsonl"}, {}])
def test_the_verdict_comes_from_the_services_own_ledger(shop, staging, reset):
    service = staging(**reset)
    cases = {"lost": {"inject": {"do": "drop_reply"}}, "late": {"inject": {"do": "late_commit"}}}
    shop.faults("sound", "sound", cases)
    shop.faults("fresh", "fresh-key")
    ran = shop.run("--verbose")
    assert {(r["suite"], r["case"]) for r in ran.results if r["status"] != "pass"} == {
        ("fresh", "lost")
    }
    assert "retried with k2; committed again" in ran.out
    assert "out of reach" in ran.out
    assert {seen.path for seen in service.seen} == {"/refunds"}
    assert "made-up-token" not in json.dumps(ran.report)


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"ledger": "false"}, "exited with 1"), ({"ledger": "echo done"}, 'printed the row "done"')],
)
def test_a_ledger_that_cannot_be_read_is_inconclusive(shop, staging, keys, words):
    staging(**keys)
    shop.faults("sound", "sound")
    ran = shop.run()
    assert ran.code == 2
    assert words in ran.result(case="control")["problem"]["cause"]


def test_a_stage_inside_the_service_is_refused_by_name(shop, staging):
    staging()
    shop.faults("sound", "sound", {"inside": {"inject": {"at": "before_commit", "do": "error"}}})
    ran = shop.run()
    assert ran.code == 2
    assert "`before_commit` is inside the upstream service" in ran.err
