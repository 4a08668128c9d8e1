"""An application that pays through a service of its own, and then stops, or pays twice."""

import pytest
from support.application import NO_PLUGINS, edit, evidence, write_application
from support.endpoint import Raw, says

SOURCE = """
import urllib.request
from client import ask

def call(path, data=None):
    urllib.request.urlopen("http://SERVICE" + path, data).read()

def handle(text):
    ask(text)
    call("/refunds", b'{"cents": 5}')
    ask("Check it.")
    return "refunded"

def test_refund():
    assert handle("Refund") == "refunded"
"""
PAY = """call("/refunds", b'{"cents": 5}')"""
APP = {"python": "shop:handle"}
CASES = {"refund": {"input": "Refund", "assert": [{"contains": "refunded"}]}}
WAYS = {
    "contract": {"kind": "contract", "app": APP, "cases": CASES},
    "canary": {"kind": "canary", "app": APP, "vary": [], "cases": CASES},
    "tests": {"kind": "tests", "pytest": ["shop.py"], "app": NO_PLUGINS},
}


def accept(project, endpoint, way="contract", is_recorded=True):
    service = endpoint(lambda _: Raw({}))
    address = f"127.0.0.1:{service.server_address[1]}"
    suite = WAYS[way] | {"samples": 1}
    if is_recorded:
        suite["app"] = suite["app"] | {"hosts": {address: "record"}}
    model = endpoint(lambda _: says("Fine."))
    write_application(project, model, SOURCE.replace("SERVICE", address), suite)
    assert project.run("--mode", "record").code == 0
    assert project.invary("accept").code == 0
    return service, address


@pytest.mark.parametrize("way", WAYS)
def test_a_refund_that_is_no_longer_sent_does_not_pass(project, endpoint, way):
    _, address = accept(project, endpoint, way)
    edit(project, "shop.py", PAY, "pass")
    ran = project.run()
    problem = ran.result()["problem"]
    assert ran.code == 2
    assert f"did not make a `POST http://{address}/refunds`" in problem["cause"]
    assert "--mode record" in problem["remedy"]
    if way == "contract":
        assert project.run("--mode", "missing").code == 2
        edit(project, "shop.py", 'return "refunded"', 'return "no"')
        assert project.run().code == 1
        edit(project, "shop.py", 'return "no"', 'return "refunded"')
        for ran in (project.run("--mode", "record"), project.run()):
            assert ran.code == 1 and f"no longer calls POST {address}/refunds" in ran.out
        assert project.invary("accept", "--reason", "refunds are manual now").code == 0
        assert project.run().code == 0


def test_a_spared_model_call_and_a_second_refund_are_named(project, endpoint):
    service, address = accept(project, endpoint)
    edit(project, "shop.py", 'ask("Check it.")', "pass")
    spared = project.run()
    assert (spared.code, "now asks the model once, was twice" in spared.out) == (1, True)
    assert 'no longer makes the call that says "Check it."' in spared.out
    assert "behaves differently, though its checks pass in 1/1 samples" in spared.out
    assert "did not make a recorded call of the model" in " ".join(spared.report["warnings"])
    edit(project, "shop.py", "    pass", f"    {PAY}")
    assert "since recording sends it" in project.run().result()["problem"]["remedy"]
    assert len(service.seen) == 1
    edit(project, "invary.yaml", "model: m", "model: own")  # as the code asks
    warnings = " ".join(project.run("--mode", "missing").report["warnings"])
    assert f"now makes 2 POST calls to `{address}`, where its recording had 1" in warnings
    again = project.run()
    assert (again.code, again.report["warnings"]) == (1, [])
    assert f"now calls POST {address}/refunds twice, was once" in again.out
    assert "now asks the model once, was twice" in again.out
    assert len(service.seen) == 2
    assert project.invary("accept", "--reason", "it pays in two parts").code == 0
    assert project.run().code == 0


def test_a_failure_names_the_service_on_loopback_that_is_down(project, endpoint):
    service, address = accept(project, endpoint, is_recorded=False)
    service.stop()
    ran = project.run()
    assert ran.code == 1
    assert f"nothing listens at {address}" in evidence(ran.result())


def test_a_model_call_that_only_one_sample_needed_is_held_too(project, endpoint):
    replies = iter(["Fine.", "Unclear."])
    model = endpoint(lambda _: says(next(replies, "Fine.")))
    source = """
        from client import ask

        def handle(text):
            if ask(text) == "Unclear.":
                ask("Check it.")
            return "refunded"
    """
    write_application(project, model, source, WAYS["contract"])
    project.record_and_accept()
    edit(project, "shop.py", '== "Unclear."', '!= "Fine."')
    assert project.run().code == 0
    edit(project, "shop.py", 'ask("Check it.")', "pass")
    ran = project.run()
    assert (ran.code, "asks the model once, was twice, in 1 of 3" in ran.out) == (1, True)


@pytest.mark.parametrize(("is_cached", "code"), [(False, 1), (True, 0)])
def test_a_read_that_only_one_sample_made_is_held_unless_it_varied(
    project, endpoint, is_cached, code
):
    replies, host = iter(["Fine.", "Unclear."]), endpoint(lambda _: Raw({}))
    source = f"""
        import os, urllib.request
        from client import ask

        def handle(text):
            if ask(text) == "Unclear." and not os.path.exists("cache"):
                urllib.request.urlopen("{host.origin}/terms").read()
                {is_cached} and open("cache", "w")
            return "refunded"
    """
    app = APP | {"hosts": {host.origin.removeprefix("http://"): "record"}}
    model = endpoint(lambda _: says(next(replies, "Fine.")))
    write_application(project, model, source, WAYS["contract"] | {"app": app})
    assert project.run("--mode", "record").code == 0
    (project.root / "cache").unlink(missing_ok=True)
    assert project.invary("accept").code == 0
    project.write("cache", b"")
    ran = project.run()
    assert (ran.code, "/terms, in 1 of 3" in ran.out) == (code, not is_cached), ran.text


@pytest.mark.parametrize(("given", "code"), [("Orders?", 0), ("2030-01-01 or 2030-01-02?", 1)])
def test_a_date_is_held_only_if_the_case_gave_it(project, endpoint, given, code):
    source = """
        from client import ask

        def handle(text):
            return ask("Since 2030-01-01. " + text)
    """
    model = endpoint(lambda seen: says(seen.text[6:16]))
    suite = {"kind": "contract", "app": APP, "cases": {"orders": {"input": given}}}
    write_application(project, model, source, suite)
    project.record_and_accept()
    edit(project, "shop.py", "01-01", "01-02")  # as the next night would
    assert project.invary("refresh").code == code
