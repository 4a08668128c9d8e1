"""Telling flaky code from broken code, by running it again on the accepted replies."""

import random

from invary_ci.gate.baseline import Entry
from invary_ci.gate.decide import decide
from invary_ci.gate.evidence import Evidence, Origin, Outcome, Policy


def replay(passes, accepted, samples, check="test_passes", results=1):
    """`passes` runs the sample of a number. Gives the change, and how many were run again."""

    def run(number):
        failed = frozenset() if passes(number) else frozenset([check])
        may_vary = bool(failed) and check == "test_passes"
        return Outcome(number, Origin(run=1), failed, may_vary=may_vary)

    entry = Entry(
        case="c",
        variant="plain",
        provider="p",
        passed=accepted,
        samples=samples,
        status="pass" if accepted == samples else "fail",
        failed={check: samples - accepted} if accepted < samples else {},
    )
    first, repeats = [run(number) for number in range(samples)], []
    while True:
        evidence = Evidence(samples=first, repeats=repeats, entry=entry, accepted=samples)
        decision = decide(evidence, Policy(sampled_results=results))
        if decision.is_final:
            return decision.change, len(repeats)
        repeats = [*repeats, *map(run, decision.repeat)]


def test_code_that_is_broken_for_good_regresses_even_on_one_reply():
    assert replay(lambda _: False, 1, 1, results=500)[0] == "regressed"
    assert replay(lambda _: False, 1, 3)[0] == "regressed"
    assert replay(lambda _: False, 10, 10) == ("regressed", 10)
    assert replay(lambda number: number != 2, 3, 3)[0] == "regressed"
    assert replay(lambda number: number > 3, 7, 10)[0] == "regressed"
    assert replay(lambda number: number > 2, 7, 10) == ("known", 0)


def test_a_check_on_the_replies_is_not_run_again():
    assert replay(lambda number: number != 2, 3, 3, check="valid_json") == ("regressed", 0)


def test_flaky_code_that_has_not_changed_rarely_fails():
    chance = random.Random(1)
    for rate, samples in ((0.9, 3), (0.5, 3), (0.7, 10)):
        changes = []
        for _ in range(300):
            accepted = sum(chance.random() < rate for _ in range(samples))
            changes.append(replay(lambda _, r=rate: chance.random() < r, accepted, samples)[0])
        assert changes.count("regressed") <= 300 * 0.025


def test_code_that_has_become_much_flakier_regresses():
    chance = random.Random(2)
    changes = [replay(lambda _: chance.random() < 0.2, 10, 10)[0] for _ in range(100)]
    assert changes.count("regressed") >= 95
