"""Seeded, so that every run tries the same inputs."""

import json
import random
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace
from support.endpoint import Raw, calls, completion, events, says
from support.parsers import Parsers, damaged, seeds
from support.project import REPOSITORY
from support.results import make_result

from invary_ci import InvaryError, run_suites
from invary_ci.checks.finding import Finding
from invary_ci.common.documents import parse_document
from invary_ci.common.errors import Problem
from invary_ci.project.writing import yaml_text
from invary_ci.report.canary import CanaryDetails
from invary_ci.report.json_report import render_json
from invary_ci.report.junit import render_junit
from invary_ci.report.markdown import render_markdown
from invary_ci.report.page import render_run_page
from invary_ci.results.report import Report, ServedModel
from invary_ci.results.result import ShownExchange
from invary_ci.run.conclude import conclude
from invary_ci.wire.response import read_response

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)
PIECES = (
    "`",
    "``",
    "|",
    "\\",
    "\n",
    "\r",
    " ",
    "<img src=x>",
    "</script>",
    "</details>",
    "<!--",
    "]]>",
    "&lt;",
    "@team",
    "[a](b)",
    "\0",
    "\x1b",
    "\ud800",
    "\uffff",
    "\u2028",
    "\x85",
    "😀",
    "data: ",
)
ANY_TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map("".join)
SOUND_TEXT = ANY_TEXT.map(lambda text: text.replace("\ud800", ""))
SEEDS = seeds()


@pytest.fixture(scope="module")
def parsers(tmp_path_factory):
    return Parsers(tmp_path_factory.mktemp("parsers"))


@pytest.mark.parametrize("name", SEEDS)
def test_a_parser_raises_nothing_but_our_own_error(parsers, name):
    rng = random.Random(name)
    for seed in SEEDS[name]:
        getattr(parsers, name)(seed)  # the seeds are sound, so damage reaches every depth
    for _ in range(250):
        parsers.parse(name, damaged(rng, rng.choice(SEEDS[name])))


@pytest.mark.parametrize(
    "path", sorted(REPOSITORY.glob("tests/data/crashes/*")), ids=lambda p: p.name
)
def test_what_once_crashed_a_parser(parsers, path):
    with pytest.raises(InvaryError):
        getattr(parsers, path.name.partition("-")[0])(path.read_bytes())


@SEEDED
@given(text=SOUND_TEXT, arguments=SOUND_TEXT, size=st.integers(1, 9))
def test_deltas_of_any_size_assemble_to_the_plain_reply(text, arguments, size):
    whole = completion({**calls(arguments), "content": text})
    streamed = read_response(200, "".join(events(whole, size)).encode())
    plain = read_response(200, json.dumps(whole).encode())
    # The echo is spelt as it came, and a stream has no way to say that a text is empty.
    choice = replace(streamed.choices[0], echo=plain.choices[0].echo)
    assert replace(streamed, choices=(choice,), streamed=False, client_faults=()) == plain


def test_bytes_cut_anywhere_and_their_replay_give_the_same_findings(project, endpoint, monkeypatch):
    def respond(seen):
        rng = random.Random(seen.text)
        place = "".join(rng.choices(PIECES[:-7], k=2)) + "東京\u2028😀"
        reply = rng.choice(
            [calls({"location": place}), calls({"location": [place]}), calls(place), says(place)]
        )
        whole = completion(reply)
        body = (
            "".join(events(whole))
            if seen.body.get("stream")
            else json.dumps(whole, ensure_ascii=False)
        ).encode()
        cuts = sorted(rng.sample(range(len(body)), 60))
        return Raw([body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    project.providers(p=endpoint(respond))
    project.contract(
        {f"c{n}": {"input": str(n), "expect": {"call": "get_weather"}} for n in range(40)},
        stream="both",
        samples=1,
    )
    live = run_suites(root=project.root, mode="record").results
    assert [result.findings for result in live[::2]] == [result.findings for result in live[1::2]]
    assert {result.status for result in live} == {"pass", "fail"}
    assert run_suites(root=project.root).results == live


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.seen = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.seen.append(tag)

    def handle_endtag(self, tag):
        self.seen.append(f"/{tag}")

    def handle_comment(self, data):
        self.seen.append("comment")


def outputs(text):
    text = f"a{text}b"
    names = {"suite": text, "variant": text, "provider": text, "file": text, "line": 1, "passed": 0}
    failed = {
        "findings": (Finding(text, text),),
        "failed": {text: 1},
        "answer": text,
        "traffic": ShownExchange(text, text),
    }
    results = [
        make_result(
            case=text,
            status="fail",
            samples=1,
            kind="canary",
            details=CanaryDetails(edit=text, expected="x"),
            **failed,
            **names,
        ),
        make_result(
            case=f"{text}2",
            status="inconclusive",
            samples=0,
            kind="canary",
            problem=Problem("outage", text, "Wait."),
            **names,
        ),
    ]
    served = [ServedModel(text, text, ("old",), (), (text,))]
    report = conclude(Report(mode="live", results=results, served=served))
    return [
        render(report) for render in (render_junit, render_markdown, render_run_page, render_json)
    ]


def structure(markdown, html):
    return Tags(MarkdownIt("commonmark").enable("table").render(markdown)).seen, Tags(html).seen


@SEEDED
@given(ANY_TEXT)
def test_no_text_changes_the_structure_of_an_output(text):
    junit, markdown, html, report = outputs(text)
    assert len(ElementTree.fromstring(junit.encode()).findall(".//testcase")) == 2
    assert structure(markdown, html) == structure(*outputs("")[1:3])
    assert len(json.loads(re.search('id="data">(.*?)</script>', html)[1])) == 2
    assert json.loads(report)["results"][0]["case"] == f"a{text}b"


@SEEDED
@given(
    SOUND_TEXT | st.sampled_from(["1e3", "010", "NO", "~", "1.5E+3", "", "a: b"]),
    st.floats(allow_nan=False, allow_infinity=False),
)
def test_a_case_that_we_write_reads_back_the_same(text, number):
    value = {"cases": {"a": {"input": text, "args": {text: [text, number, None]}}}}
    assert parse_document(yaml_text(value), "s.yaml").data() == value
