"""`watch: true`, against constructed models. benchmarks/real_swaps.py has real ones."""

import random

import pytest
from support.endpoint import Raw, calls, completion, error, says
from support.nightly import Nightly, night

from invary_ci.nights.folder import HistoryFolder
from invary_ci.nights.format import ProbeReading, Watched
from invary_ci.nights.report import by_provider
from invary_ci.nights.swaps import ReferenceRounds
from invary_ci.nights.watch import PROBES


class Model:
    def __init__(self):
        self.weights, self.template, self.probes = "a", 20, []
        self.refuses, self.is_mute, self.is_down = (), False, False

    def __call__(self, seen):
        if "weather?" in seen.text:
            return calls({"location": "Tokyo"})
        self.probes.append(seen.body)
        if self.is_down or any(key in seen.body for key in self.refuses):
            return error(503 if self.is_down else 400, message="unsupported")
        chance = random.Random(self.weights + seen.text)
        whole = completion(says("" if self.is_mute else f"{chance.random():.2f}"))
        whole["usage"] = {} if self.is_mute else {"prompt_tokens": self.template + len(seen.text)}
        if seen.body.get("logprobs") and not self.is_mute:
            top = [{"token": token, "logprob": -chance.random()} for token in "abcde"]
            whole["choices"][0]["logprobs"] = {"content": [{"top_logprobs": top}]}
        return Raw(whole)


@pytest.fixture
def watched(tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    team, model = Nightly(tmp_path / "project", endpoint(None)), Model()
    team.server.respond = model
    team.providers({"watch": True}, p=team.server)
    team.cities("tokyo")
    team.record_and_accept()
    return team, model


@pytest.mark.parametrize(
    ("refuses", "change", "signal"),
    [
        ((), {"template": 21}, "prompt_tokens"),
        ((), {"weights": "b"}, "logprobs"),
        (("logprobs", "max_tokens"), {"weights": "b"}, "answers"),
    ],
)
def test_a_swap_is_reported_once_and_fails_nothing(watched, refuses, change, signal):
    team, model = watched
    model.refuses = refuses
    assert all("night 1 of 3" in team.refresh(again=again).out for again in (False, True))
    assert [team.refresh().report["swaps"] for _ in range(3)] == [[]] * 3
    vars(model).update(change)
    swapped = team.refresh()
    (swap,) = swapped.report["swaps"]
    assert (swapped.code, swap["provider"], swap["signal"]) == (0, "p", signal)
    assert swap["evidence"] in swapped.out
    assert all(body.get("max_tokens", body.get("max_completion_tokens")) for body in model.probes)
    model.probes.clear()
    again = team.refresh(again=True)
    assert (again.report["swaps"], again.report["probes"], model.probes) == ([swap], {}, [])
    assert swap["evidence"] in again.out
    assert [team.refresh().report["swaps"] for _ in range(3)] == [[]] * 3
    assert f"{night(5)} p served another model" in team.invary("history", "--history=history").out


def test_the_watch_says_when_it_cannot_see_and_keeps_to_the_budget(watched):
    team, model = watched
    assert (team.invary("refresh").code, model.probes) == (0, [])
    short = team.refresh("--max-calls", 5)
    assert (short.code, len(model.probes)) == (0, 2)
    assert "could not be watched tonight: the budget of 5 calls ran out. Raise" in short.out
    model.is_down = True
    assert "could not be watched tonight" in team.refresh().out
    model.is_down, model.is_mute = False, True
    assert "nothing to go by" in team.refresh().out
    assert "nothing to go by" in team.refresh(again=True).out
    model.is_mute, model.template = False, 5000
    assert "cost more than 4,000 tokens" in team.refresh().out


def test_the_probes_are_in_the_calls_and_the_cost_once(watched):
    team, model = watched
    settings = {"watch": True, "prices": {"input": 1, "output": 2}}
    team.providers(settings, p=team.server, q=team.server)
    team.record_and_accept()
    model.refuses = ("logprobs",)
    team.server.seen.clear()
    for shard in (1, 2):  # the first probes for both, and has a case of only one
        team.write(f"{shard}.json", team.refresh(f"--shard={shard}/2", again=shard > 1).report)
    report = team.reported("merge", "1.json", "2.json", "--history=history").report
    assert report["calls"]["live"] == len(team.server.seen) == 2 * (3 + 1 + 32)
    probed = 2 * sum(model.template + len(probe.messages[-1]["content"]) for probe in PROBES)
    kept = by_provider(HistoryFolder(team.root / "history").history)
    for name, used in report["providers"].items():
        assert (used["replies"], report["probes"][name]["input_tokens"]) == (3, probed)
        assert used["cost"] == pytest.approx((probed + 3 * 120) / 1e6)
        assert [each.cost for each in kept[name]] == [used["cost"]]

    model.is_down = True
    assert team.refresh().report["calls"]["live"] == 2 * (3 + 1)


def swaps(reading, nights, changes_on=None):
    """The nights with a swap, where `reading(chance, probe, has_changed)` answers each probe."""
    chance, watched = random.Random(1), {}
    for number in range(nights):
        reference, rounds = ReferenceRounds(watched, "probes"), []
        has_changed = changes_on is not None and number >= changes_on
        while reference.needs_more(rounds):
            rounds.append(tuple(reading(chance, probe, has_changed) for probe in range(16)))
        watched[number] = Watched("probes", tuple(rounds), 0, reference.swap("p", rounds))
    return [number for number, each in watched.items() if each.swap]


def jittery_logprobs(chance, probe, has_changed):
    return ProbeReading(0, "", {t: chance.gauss(-2 - 0.6 * has_changed, 0.1) for t in "ab"})


def wavering_answers(chance, probe, has_changed):
    if chance.random() < 0.05:
        return ProbeReading(0, str(chance.random()))
    return ProbeReading(0, "new" if has_changed and probe < 10 else chance.choice("ab"))


def two_templates(chance, probe, has_changed):
    return ProbeReading(chance.choice([30, 34]) + has_changed)


@pytest.mark.parametrize("reading", [jittery_logprobs, wavering_answers, two_templates])
def test_an_endpoints_own_jitter_is_no_swap_and_hides_none(reading):
    assert swaps(reading, 25, changes_on=20) == [20]
