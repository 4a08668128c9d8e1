"""The user's `python:` functions, in their process."""

import asyncio

import pytest

from invary_ci import Sample, SampleCall
from invary_ci.checks.assertions.assertion import Checker
from invary_ci.common.errors import NotJudged
from invary_ci.run import checkers

SOURCE = """
    import os, sys, time
    import invary_ci
    from beside import WORD

    def typed(sample: invary_ci.Sample):
        print("noise")
        sample.calls[0].arguments["city"] = "changed"
        return type(sample) is invary_ci.Sample and sample.calls[0].arguments == {"city": WORD}
    def bare(sample):
        assert "source" in sample.text
    async def false(sample): return False
    def writes(sample): sample.text = ""
    def crashes(sample): return 1 / 0
    def exits(sample): sys.exit(0)
    def dies(sample): os._exit(0)
    def vague(sample): return ""
    def yields(sample): yield False
    def keyless(sample): return "GITHUB_TOKEN" not in os.environ
    def hangs(sample): time.sleep(60)
"""


@pytest.fixture
def call(project, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    monkeypatch.setenv("GITHUB_TOKEN", "constructed")
    project.write("suites/checks.py", SOURCE)
    project.write("suites/beside.py", "WORD = '东京'")
    sample = Sample(text="\ud800 晴", calls=(SampleCall("weather", '{"city": "东京"}'),))
    own = checkers.Checkers()
    with asyncio.Runner() as loop:
        yield lambda name, file="suites/checks.py": loop.run(
            own.call(project.root, Checker(file, name, ""), sample)
        )
        loop.run(own.aclose())


def test_only_true_or_none_passes(call, monkeypatch, capfd):
    assert call("typed") is None and call("keyless") is None
    assert call("bare") == 'assert "source" in sample.text (suites/checks.py:10)'
    assert "returned False" in call("false")
    for name, said in [
        ("writes", "AttributeError"),
        ("crashes", "ZeroDivisionError at suites/checks.py:13"),
        ("exits", "SystemExit"),
        ("vague", "returned a str"),
        ("yields", "returned a generator"),
        ("dies", "ended its process"),
    ]:
        with pytest.raises(NotJudged, match=said):
            call(name)
    assert call("typed") is None
    assert capfd.readouterr().out == ""
    monkeypatch.setattr(checkers, "TIME_LIMIT", 0.1)
    for _ in range(2):
        with pytest.raises(NotJudged, match="did not return"):
            call("hangs")


def test_an_assertion_error_on_import_is_no_verdict(project, call):
    project.write("bad.py", "assert False\ndef fine(sample): ...")
    with pytest.raises(NotJudged, match="loading the file"):
        call("fine", "bad.py")
