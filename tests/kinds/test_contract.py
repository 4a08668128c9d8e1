from itertools import cycle

from support.endpoint import calls, error, says

GOOD = {"location": "Tokyo"}


def good(_):
    return calls(GOOD)


def quoted(_):
    return calls("{'location': 'Tokyo'}")


def breakers(ran):
    return [(r["provider"], r["variant"]) for r in ran.results if r["silent_breaker"]]


def run(project, endpoint, *responders, **keys):
    project.providers(
        **{name: endpoint(each) for name, each in zip("abcde", responders, strict=False)}
    )
    project.contract(**keys)
    return project.run("--mode", "live")


def test_a_provider_that_alone_breaks_its_stream_is_a_silent_breaker(project, endpoint):
    ran = run(
        project,
        endpoint,
        good,
        good,
        lambda s: (quoted if s.body.get("stream") else good)(s),
        stream="both",
    )
    assert (ran.code, breakers(ran)) == (1, [("c", "stream")])
    assert ran.report["calls"] == {"live": 18, "replayed": 0}
    rates = {
        m["name"]: (m["count"], m["total"]) for m in ran.report["metrics"] if m["provider"] == "c"
    }
    assert rates == {"called_a_tool": (6, 6), "valid_calls": (3, 6)}
    assert "single quotes" in ran.out
    assert "required_fields" not in ran.out
    assert project.snapshot() == {}


def test_half_is_no_majority_and_a_provider_that_is_down_does_not_count(project, endpoint):
    ran = run(project, endpoint, good, quoted, lambda _: error(503))
    assert (ran.code, breakers(ran)) == (1, [])
    assert ran.result(provider="c")["status"] == "inconclusive"


def test_one_bad_sample_does_not_make_a_breaker(project, endpoint):
    turns = cycle([good, good, quoted])
    ran = run(project, endpoint, good, good, lambda seen: next(turns)(seen))
    assert (ran.code, breakers(ran)) == (1, [])


def test_where_all_fail_the_prompt_or_schema_is_suspected(project, endpoint):
    assert "prompt or the schema" in run(project, endpoint, quoted, quoted, quoted).out


def test_an_outage_in_some_samples_is_no_pass(project, endpoint):
    turns = cycle([good, lambda _: error(500), good])
    ran = run(project, endpoint, lambda seen: next(turns)(seen))
    assert (ran.code, ran.result()["status"], ran.result()["samples"]) == (2, "inconclusive", 2)
    assert project.run("--mode", "live", "--fail-on", "never").code == 2


def test_pass_rate(project, endpoint):
    turns = cycle([good, good, good, good, quoted])
    cases = {"lenient": {"input": "a"}, "strict": {"input": "b", "pass_rate": 0.9}}
    project.providers({"concurrency": 1}, p=endpoint(lambda seen: next(turns)(seen)))
    project.contract(cases, samples=5, pass_rate=0.8)
    ran = project.run("--mode", "live")
    assert [(r["passed"], r["status"]) for r in ran.results] == [(4, "pass"), (4, "fail")]
    assert "4/5 (37–97%)" in ran.out


def test_conversations_expectations_and_the_projects_invariants(project, endpoint):
    project.write(
        "invariants.yaml",
        "invariants:\n  home: {tool: get_weather, path: location, schema: {const: Oslo}}",
    )
    talk = [{"role": "user", "content": "Hi"}, says("Hello"), {"role": "user", "content": "Tokyo?"}]
    cases = {"talk": {"messages": talk}, "quiet": {"input": "Bye", "expect": {"call": None}}}
    ran = run(project, endpoint, good, cases=cases, system="Be brief.")
    assert (ran.causes(case="talk"), ran.causes(case="quiet")) == (
        {"home"},
        {"home", "expected_call"},
    )


def test_selection(project, endpoint):
    run(project, endpoint, good, quoted, cases={"one": {"input": "1"}, "two": {"input": "2"}})
    ran = project.run(
        "suites/weather.yaml", "--mode", "live", "--provider", "a", "--case", "t*", "--samples", 2
    )
    assert (ran.code, ran.result()["case"], ran.result()["samples"]) == (0, "two", 2)
    for flags in (["wether"], ["--case", "none*"], ["--provider", "z"]):
        assert project.run(*flags).code == 2
