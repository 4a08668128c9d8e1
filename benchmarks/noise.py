"""How often the gate cries wolf, and how often it misses. Simulated rates, the real comparison."""

import random
import sys

from invary_ci.base.stats import Counts, with_interval
from invary_ci.gate.baseline import Entry
from invary_ci.gate.compare import Tally, Test, assess
from invary_ci.results.report import Report
from invary_ci.results.result import Result
from invary_ci.run.conclude import conclude

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
STEADY, FLAKY, PROVIDERS = 160, 40, 4
SAMPLES = 3
TEST = Test.for_run(0.05, STEADY + FLAKY)


def draw(rng, rate, samples):
    return Counts(sum(rng.random() < rate for _ in range(samples)), samples)


def failures(counts):
    return {"check": counts.failed} if counts.failed else {}


def result(rng, number, rate_before, rate_now, baseline_samples):
    before = draw(rng, rate_before, baseline_samples)
    status = "fail" if before.failed else "pass"
    entry = Entry("", "", "", before.passed, before.samples, status, failures(before))
    now = screening = draw(rng, rate_now, SAMPLES)
    while (found := assess(entry, Tally(now, failures(now)), 1.0, TEST)).more:
        more = draw(rng, rate_now, found.more)
        now = now.plus(more.passed, more.failed)
    return Result(
        suite="s",
        case=str(number),
        variant="plain",
        provider=f"p{number % PROVIDERS}",
        status="fail" if now.failed else "pass",
        passed=now.passed,
        samples=now.samples,
        change=found.change,
        file="",
        line=1,
        before=before,
        screening=screening,
    )


def simulate(title, change, baseline_samples=10):
    rng = random.Random(title)
    failed = named = calls = 0
    for _ in range(RUNS):
        rates = [1.0] * STEADY + [rng.uniform(0.6, 0.95) for _ in range(FLAKY)]
        results = [
            result(rng, n, rate, change(n, rate), baseline_samples) for n, rate in enumerate(rates)
        ]
        failed += conclude(Report(mode="live", results=results)).verdict == "fail"
        named += results[0].change == "regressed"
        calls += sum(each.samples for each in results)
    cost = calls / (RUNS * (STEADY + FLAKY) * SAMPLES)
    rates = (with_interval(count, RUNS) for count in (failed, named))
    print(
        "{:26} gate fails {:24} first result named {:24}".format(title, *rates),
        f"calls ×{cost:.2f}",
    )
    return failed / RUNS, named / RUNS, cost


def one_falls_to(rate):
    return lambda number, before: before if number else rate


def main():
    false_alarms, _, cost = simulate("nothing changed", lambda _, rate: rate)
    targets = [
        false_alarms <= 0.05 and cost <= 1.25,
        simulate("one falls to 0%", one_falls_to(0))[1] >= 0.99,
        simulate("one falls to 20%", one_falls_to(0.2))[1] >= 0.90,
        simulate("every rate falls by 13%", lambda _, rate: rate * 0.87)[0] >= 0.99,
    ]
    print("With no target, to show the limits:")
    simulate("one falls to 50%", one_falls_to(0.5))
    simulate("the same, baseline of 30", one_falls_to(0.5), 30)
    simulate("one falls to 80%", one_falls_to(0.8))
    simulate("every rate falls by 3%", lambda _, rate: rate * 0.97)
    sys.exit(0 if all(targets) else "A target was missed.")


if __name__ == "__main__":
    main()
