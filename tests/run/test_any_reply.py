"""The checks on every reply, through suites."""

import json

from support.endpoint import Raw, calls, completion, events, says
from wire.formats import WIRES, respond, user_text

SCHEMA = {"type": "object", "properties": {"kilos": {"type": "integer"}}, "required": ["kilos"]}
BY_SCHEMA = {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}


def test_a_suite_with_no_tools_is_judged_in_every_format(project, endpoint):
    def model(seen):
        return respond(seen, text=user_text(seen))

    server = endpoint(model)
    listed = {wire: {"base_url": server.url, "model": "m", "wire": wire} for wire in WIRES}
    project.write("invary.yaml", {"providers": listed})
    cases = {"good": {"input": '{"kilos": 3}'}, "mistyped": {"input": '{"kilos": "3"}'}}
    suite = {"kind": "contract", "stream": "both", "samples": 1, "params": BY_SCHEMA}
    project.write("suites/json.yaml", suite | {"cases": cases})
    for ran in (project.run("--mode", "record"), project.run()):
        assert len(ran.results) == 12
        for result in ran.results:
            assert list(result["failed"]) == ["structured_output"][: result["case"] != "good"]
        assert "does not enforce it" in " ".join(ran.text.split())
    assert not any("tools" in seen.body for seen in server.seen)


def test_streams_turns_and_what_only_invary_asked_for(project, endpoint):
    def model(seen):
        case, stream = user_text(seen), seen.body.get("stream")
        if case == "loop":
            is_first = len(seen.body["messages"]) == 1
            return calls({"location": "Tokyo"}) if is_first else says("Hm.</think>Sunny")
        if case == "lines":
            return says("MondayTuesday" if stream else "Monday\nTuesday")
        whole = completion(says("Sunny")) | {"usage": None}
        return Raw("".join(events(whole)) if stream and case != "unstreamed" else whole)

    project.providers(p=endpoint(model))
    cases = {name: {"input": name} for name in ("loop", "lines", "unstreamed", "ours", "theirs")}
    cases["loop"]["then"] = [{"result": "21"}]
    cases["theirs"]["params"] = {"stream_options": {"include_usage": True}}
    project.contract(cases, stream="both", samples=1)
    for ran in (project.run("--mode", "record"), project.run()):
        assert {(r["case"], r["variant"], *r["failed"]) for r in ran.results if r["failed"]} == {
            ("loop", "plain", "clean_text"),
            ("loop", "stream", "clean_text"),
            ("lines", "stream", "client_protocol"),
            ("unstreamed", "stream", "client_protocol"),
            ("theirs", "stream", "request_honoured"),
        }
    assert "turn 2: a stray </think>" in ran.text


def test_an_unclean_reply_with_the_same_answer_fails_a_canary_and_is_no_flip(project, endpoint):
    project.providers(p=endpoint(lambda seen: says("Yes</s>" if "!" in seen.text else "Yes")))
    case = {"input": "Is it?", "variants": {"loud": "Is it!"}}
    suite = {"kind": "canary", "vary": [], "answer": {"regex": "Yes|No"}, "cases": {"c": case}}
    project.write("suites/c.yaml", suite)
    ran = project.run("--mode", "record")
    assert (ran.code, ran.causes(variant="loud")) == (1, {"clean_text"}), ran.text
    assert not ran.result(variant="loud")["details"].get("flip")


def test_check_takes_a_request_with_no_tools_as_its_schema(project):
    project.write("request.json", {"messages": [], **BY_SCHEMA})
    project.write("trace.json", completion(says(json.dumps({}))))
    ran = project.reported("check", "--trace", "trace.json", "--schema", "request.json")
    assert (ran.code, ran.causes()) == (1, {"structured_output"})
