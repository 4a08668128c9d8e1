"""Every parser of ours behind one signature, with sound inputs to damage."""

import copy
import json
import shutil
from contextlib import suppress

import yaml

from invary_ci.agents.suite.world_file import read_world
from invary_ci.calls.captures.reading import read_capture
from invary_ci.calls.cassette_file import read_cassette
from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies.contract import Contract
from invary_ci.checks.replies.judge import judge_reply
from invary_ci.checks.schema import compile_schema
from invary_ci.common.documents import load_document, parse_json
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import decode
from invary_ci.gate.baseline import parse_baseline
from invary_ci.kinds.loader import DETAILS, load_suite
from invary_ci.operations.check import check_captured
from invary_ci.project.case_files import read_case_file
from invary_ci.project.config import load_project
from invary_ci.project.invariants import read_check_settings
from invary_ci.report.json_report import read_json_report, render_json
from invary_ci.wire.response import read_response
from support.endpoint import calls, completion, events
from support.project import REPOSITORY, WEATHER_TOOL

WHOLE = completion(calls({"location": "東京", "unit": "celsius"}))
CONTRACT = Contract({"get_weather": compile_schema(WEATHER_TOOL["function"]["parameters"])})
ODD_VALUES = (
    None,
    True,
    -1,
    0,
    1.5,
    10**30,
    "",
    "x",
    "\0",
    "東\ud800",
    "[",
    "#",
    [],
    {},
    [None],
    [[]],
    [{}],
    {"": {}},
    {"file": "."},
)


class Parsers:
    def __init__(self, root):
        self.root = root
        shutil.copytree(REPOSITORY / "suites", root / "suites")
        shutil.copytree(REPOSITORY / "examples", root / "examples")
        shutil.copy(REPOSITORY / "invary.yaml", root)
        self.project = load_project(root)

    def parse(self, name, data):
        """Raises whatever is not our own error."""
        with suppress(InvaryError):
            getattr(self, name)(data)

    def _file(self, name, data):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_bytes(data)
        return self.root / name

    def response(self, data):
        judge_reply(read_response(200, data), CONTRACT, CheckSettings())
        read_response(400, data)

    def trace(self, data):
        render_json(
            check_captured(read_capture(self._file("trace", data), "t"), "t", None, CheckSettings())
        )

    def schema(self, data):
        tools = load_document(self._file("schema", data), "s")
        check_captured(
            read_capture(REPOSITORY / "examples/trace-drift.json", "t"), "t", tools, CheckSettings()
        )

    def suite(self, data):
        load_suite(self.project, self._file("suites/s.yaml", data))

    def world(self, data):
        read_world(load_document(self._file("world", data), "w"), self.project)

    def config(self, data):
        load_project(self._file("other/invary.yaml", data).parent)

    def invariants(self, data):
        read_check_settings(load_document(self._file("rules", data), "i"))

    def cases(self, data):
        for name in ("c.csv", "c.jsonl"):
            with suppress(InvaryError):
                read_case_file(data, name, ("input", "expect", "samples", "tools"))

    def cassette(self, data):
        read_cassette(self._file("cassette", data), "c")

    def baseline(self, data):
        parse_baseline(decode(data, "b"), "b", lambda case, provider: None)

    def report(self, data):
        read_json_report(parse_json(decode(data, "r"), "r"), "r", DETAILS)


def _files(*patterns):
    return [path.read_bytes() for pattern in patterns for path in sorted(REPOSITORY.glob(pattern))]


def _cassette():
    stored = json.loads((REPOSITORY / "cassettes/weather/smol-360m/tokyo.json").read_bytes())
    return json.dumps({**stored, "interactions": stored["interactions"][:1]}).encode()


def seeds():
    responses = [
        json.dumps(WHOLE).encode(),
        "".join(events(WHOLE)).encode(),
        *_files("tests/data/reports/*/trace.*"),
    ]
    trace = REPOSITORY / "examples/trace-drift.json"
    pair = {"request": {"tools": [WEATHER_TOOL], "tool_choice": "required"}, "response": WHOLE}
    return {
        "response": responses,
        "trace": [
            *responses,
            _cassette(),
            yaml.safe_dump(json.loads(_cassette())).encode(),
            json.dumps(pair).encode(),
        ],
        "schema": _files("examples/tool-schema.json", "tests/data/reports/*/schema.json"),
        "suite": _files("suites/*.yaml"),
        "world": _files("suites/worlds/*.yaml"),
        "config": _files("invary.yaml"),
        "invariants": [
            *_files("invary_ci/starter/files/invariants.yaml"),
            b"invariants: {a: {compare: b < c}}",
        ],
        "cases": [
            b'name;input;samples;args\na;"b\nc";2;{}\n',
            b'{"name": "a", "input": "b", "call": null}',
        ],
        "cassette": [_cassette()],
        "baseline": _files("baselines/weather.json"),
        "report": [
            render_json(
                check_captured(read_capture(trace, "t"), "t", None, CheckSettings())
            ).encode()
        ],
    }


def damaged(rng, data):
    """Bytes changed, which a syntax check mostly stops, or a value, which gets past it."""
    if rng.random() < 0.7:
        lines = data.split(b"\n")
        at = rng.randrange(len(lines))
        is_event = lines[at].startswith(b"data: {")
        with suppress(ValueError, yaml.YAMLError):
            value = json.loads(lines[at][6:]) if is_event else yaml.load(data, yaml.CSafeLoader)
            text = json.dumps(_with_odd_value(rng, value)).encode()
            return (
                b"\n".join([*lines[:at], b"data: " + text, *lines[at + 1 :]]) if is_event else text
            )
    start = rng.randrange(len(data))
    piece = rng.choice(
        [b"", rng.randbytes(2), data[rng.randrange(len(data)) :][:20], b"\n<<<<<<< a\n"]
    )
    return data[:start] + piece + data[start + rng.choice([0, 1, 9, len(data)]) :]


def _with_odd_value(rng, value):
    holder = [value]
    places, pending = [], [holder]
    while pending:
        parent = pending.pop()
        keys = list(parent) if isinstance(parent, dict) else range(len(parent))
        places += [(parent, key) for key in keys]
        pending += [parent[key] for key in keys if isinstance(parent[key], dict | list)]
    parent, key = rng.choice(places)
    if parent is not holder and rng.random() < 0.15:
        del parent[key]
    else:
        other, name = rng.choice(places)
        parent[key] = copy.deepcopy(rng.choice([*ODD_VALUES, other[name]]))
    return holder[0]
