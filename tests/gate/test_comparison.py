"""`invary compare`: a change is told from noise."""

import random

import pytest
from msgspec.structs import replace
from support.application import write_application
from support.endpoint import calls, says
from support.results import make_result

from invary_ci.gate.comparison import compare
from invary_ci.report.blocks import plain
from invary_ci.report.comparison import closing_lines, headline
from invary_ci.results.result import NO_USAGE, ShownExchange


def side(provider, case, passed, samples, check="valid_json", **given):
    return make_result(
        suite="s",
        variant="plain",
        file="s.yaml",
        line=1,
        case=case,
        provider=provider,
        status="pass" if passed == samples else "fail",
        passed=passed,
        samples=samples,
        failed={check: samples - passed} if passed < samples else {},
        **given,
    )


@pytest.mark.parametrize(
    ("old", "new", "difference", "verdict"),
    [
        ((10, 10), (0, 10), "breaks", "fail"),
        ((10, 10), (8, 10), "noise", "pass"),
        ((3, 3), (0, 3), "too few samples", "inconclusive"),
        ((0, 10), (10, 10), "mends", "pass"),
        ((0, 10), (0, 10), "both fail", "inconclusive"),
        ((5, 10), (5, 10), "both fail", "pass"),
        ((0, 10), (0, 10, "arg_types"), "breaks", "fail"),
        ((10, 10), (9, 10, "no_extra_effect"), "breaks", "fail"),
        ((3, 3), (0, 0), "not judged", "inconclusive"),
        ((3, 3), (3, 3), "same", "pass"),
    ],
)
def test_one_result(old, new, difference, verdict):
    found = compare([(side("a", "c", *old), side("b", "c", *new))], 0.05)
    assert (found.pairs[0].difference, found.verdict) == (difference, verdict)


def test_another_answer_counts_only_where_the_case_expects_nothing():
    pair = [tuple(side(name, "c", 10, 10, answer=name, answered=10) for name in "ab")]
    assert compare(pair, 0.05, {("s", "c")}).verdict == "fail"
    assert compare(pair, 0.05).verdict == "pass"


@pytest.mark.parametrize("samples", [3, 10])
def test_noise_rarely_fails_and_a_broad_fall_mostly_does(samples):
    chance = random.Random(1)

    def fails(*rates):
        def drawn(name, case, rate):
            return side(name, case, sum(chance.random() < rate for _ in range(samples)), samples)

        pairs = [tuple(map(drawn, "ab", [f"c{n}"] * 2, rates)) for n in range(30)]
        return compare(pairs, 0.05).verdict == "fail"

    assert sum(fails(0.7, 0.7) for _ in range(200)) <= 10
    assert sum(fails(0.95, 0.65) for _ in range(20)) >= 18


def test_the_command_tries_a_provider_that_no_suite_lists(project, endpoint):
    def failing(case):
        return endpoint(lambda seen: calls("<b>{" if seen.text == case else {"location": "a"}))

    project.providers(a=failing("mended"), b=failing("broken"))
    cases = {name: {"input": name} for name in ("fine", "mended", "broken")}
    project.contract(cases, providers=["a"])
    unrecorded = project.invary("compare", "a", "b")
    assert unrecorded.code == 2 and "invary compare a b --mode missing" in unrecorded.out
    files = ("--markdown", "c.md", "--html", "c.html")
    ran = project.invary("compare", "a", "b", "--mode", "live", "--samples", 8, *files)
    assert (ran.code, project.snapshot()) == (1, {})
    for text in (ran.out, project.read("c.md"), project.read("c.html")):
        assert "1 broken, 1 mended, 1 of 3 results pass alike" in text and "mean latency" in text
    assert "<b>" in ran.out and "<b>" not in project.read("c.html")


def test_the_command_holds_a_contract_with_no_expect_to_the_old_providers_calls(project, endpoint):
    project.providers(
        a=endpoint(lambda seen: calls({"location": "a"})), b=endpoint(lambda seen: says("No."))
    )
    project.contract({"one": {"input": "Hi"}}, providers=["a"])
    ran = project.invary("compare", "a", "b", "--mode", "live", "--samples", 8)
    assert ran.code == 1 and "1 answered differently" in ran.out


def test_an_application_that_never_asks_for_the_new_model_is_not_compared(project, endpoint):
    server = endpoint(lambda seen: says("wrong" if seen.body["model"] == "small" else "right"))
    cases = {
        "c": {"input": "Hi", "assert": [{"contains": "right"}]},
        "failing": {"input": "Ho", "assert": [{"contains": "neither"}]},
    }
    suite = {
        "kind": "contract",
        "providers": ["p"],
        "app": {"python": "client:ask"},
        "cases": cases,
    }
    write_application(project, server, "", suite)
    providers = {name: {"base_url": server.url, "model": "own"} for name in "pq"}
    project.write("invary.yaml", {"providers": providers})
    assert project.invary("compare", "p", "q", "--mode", "live").code == 0
    providers["q"]["model"] = "small"
    project.write("invary.yaml", {"providers": providers})
    untried = project.invary("compare", "p", "q", "--mode", "live")
    assert untried.code == 2 and "small was never asked" in untried.out
    assert "1 not compared, 1 failing at both" in untried.out

    suite["app"]["model"] = "provider"
    project.write("suites/shop.yaml", suite)
    assert project.invary("compare", "p", "q", "--mode", "missing", "--samples", 6).code == 1
    shown = project.invary("show", "shop", "--provider", "q")
    assert shown.code == 0 and "wrong" in shown.out and "invary accept" not in shown.out


@pytest.mark.parametrize(
    ("reply", "counts"),
    [
        ('pay({"to": "A", "cents": 1200})', "1 with other tool calls, 0 of 1"),
        ("I cannot.", "1 with other tool calls, 0 of 1"),
        ('Sure.\npay({"cents":12,\n"to":"A"})', ": 1 of 1"),
    ],
)
def test_other_tool_calls_do_not_pass_alike(reply, counts):
    usage = replace(NO_USAGE, tool_calls=3)
    old, new = (
        side(name, "c", 3, 3, usage=usage, traffic=ShownExchange("", "", said))
        for name, said in (("a", 'pay({"to": "A", "cents": 12})'), ("b", reply))
    )
    assert counts in plain(headline(compare([(old, new)], 0.05)))


@pytest.mark.parametrize("passed", [0, 2])
def test_a_result_that_never_passes_is_said_to_show_nothing(passed):
    found = compare([(side("a", "c", passed, 3), side("b", "c", passed, 3))], 0.05)
    assert ("may not show" in "".join(map(plain, closing_lines(found, "", None)))) == (not passed)
