"""Each call of a recording is reported at its own line."""

import json
from copy import deepcopy

import pytest
import yaml
from support.endpoint import completion, says

from invary_ci.calls.captures.reading import read_capture


def interaction(path, body):
    request = {"method": "POST", "uri": f"http://127.0.0.1{path}", "body": '{"request": 1}'}
    response = {"status": {"code": 200}, "body": {"string": json.dumps(body)}}
    return {"request": request, "response": response}


@pytest.mark.parametrize("dump", [yaml.safe_dump, lambda value: json.dumps(value, indent=2)])
def test_a_call_keeps_its_line_past_one_that_is_skipped(tmp_path, dump):
    asked = interaction("/v1/chat/completions", completion(says("- request")))
    text = dump({"interactions": [asked, interaction("/other", {}), deepcopy(asked)]})
    (path := tmp_path / "calls").write_text(text)
    lines = enumerate(text.split("\n"), 1)
    starts = [n for n, line in lines if line.strip() in ("- request:", '"request": {')]
    assert [traced.line for traced in read_capture(path, "calls")] == starts[::2]
