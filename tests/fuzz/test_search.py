"""How the search spends its calls, and what it makes of refusals, errors and noise."""

import json
import random
import signal
import threading

import pytest
from fuzz import planted
from support.endpoint import Raw, completion, error, says
from support.project import WEATHER_TOOL
from wire.formats import user_text


@pytest.fixture
def fuzz(project, endpoint):
    def run(*defects, flags=("--max-calls", 150), settings=None):
        server = endpoint(planted.provider(*defects))
        project.providers(settings, p=server)
        ran = project.reported("fuzz", *flags)
        (result,) = ran.report["providers"]
        assert result["calls"] == len(server.seen)
        return ran, result

    return run


def blames(result):
    return sorted((cause["kind"], *cause["features"]) for cause in result["causes"])


@pytest.mark.parametrize("wire", ["chat", "responses"])
def test_ten_defects_in_one_provider_are_told_apart(fuzz, project, wire):
    _, result = fuzz(*planted.TEN, flags=("--seed", len(wire)), settings={"wire": wire})
    found = {tuple(cause["features"]) for cause in result["causes"]}
    assert len(found & {tuple(features) for features, _ in planted.TEN.values()}) >= 9
    assert len(found) <= 10
    assert result["calls"] <= 300
    assert {result["status"] for result in project.run().results} == {"fail"}


def test_a_refused_schema_is_unsupported_and_fails_nothing(fuzz, project):
    ran, result = fuzz(planted.refuses_unions)
    assert (ran.code, blames(result)) == (0, [("unsupported", "unions")])
    assert "anyOf is not supported" in ran.out
    assert not (project.root / "suites").exists()


def test_a_crash_on_one_feature_is_named_and_is_no_pass(fuzz):
    ran, result = fuzz(planted.crashes_on_emoji)
    assert (ran.code, blames(result)) == (2, [("error", "emoji")])


def test_a_passing_outage_is_no_finding(fuzz):
    seen = []

    def falters(turn):
        seen.append(turn)
        return error(503) if len(seen) in (5, 9) else None

    ran, result = fuzz(falters, flags=("--max-calls", 40))
    assert (ran.code, result["causes"], result["unsteady"]) == (0, [], [])


def test_a_provider_that_goes_down_is_not_blamed_on_a_feature(fuzz):
    seen = []

    def goes_down(turn):
        seen.append(turn)
        return error(503) if len(seen) > 5 else None

    ran, result = fuzz(goes_down)
    assert (ran.code, result["causes"]) == (2, [])
    assert [problem["kind"] for problem in result["problems"]] == ["outage"]


def test_a_provider_that_keeps_throttling_is_given_up(fuzz):
    seen = []

    def throttles(turn):
        seen.append(turn)
        return error(429) if len(seen) > 5 else None

    ran, result = fuzz(throttles, settings={"retries": 0})
    assert (ran.code, result["causes"]) == (2, [])
    assert [problem["kind"] for problem in result["problems"]] == ["throttled"]
    assert result["calls"] < 20


def test_a_provider_with_nothing_to_probe_gets_none_of_the_budget(project, endpoint):
    project.providers(p=endpoint(planted.provider()), q=endpoint(planted.provider()))
    suite = {"kind": "contract", "cases": {"c": {"input": "Hi"}}}
    project.write("suites/tools.yaml", suite | {"providers": ["p"], "tools": [WEATHER_TOOL]})
    project.write("suites/talk.yaml", suite | {"providers": ["q"]})
    ran = project.reported("fuzz", "tools", "talk", "--dry-run", "--max-calls", 10)
    assert [(each["provider"], each["max_calls"]) for each in ran.report["providers"]] == [
        ("p", 10)
    ]


@pytest.mark.parametrize("status", [400, 401])
def test_a_provider_that_takes_no_simple_call_is_left_after_one(fuzz, status):
    ran, result = fuzz(lambda _: error(status))
    assert (ran.code, result["calls"], result["causes"]) == (2, 1, [])


def test_noise_is_shown_and_is_not_saved(fuzz, project):
    rng = random.Random(1)

    def slips(turn):
        if rng.random() < 0.05:
            turn.calls, turn.text = [], "No."

    ran, result = fuzz(slips, settings={"concurrency": 1})
    assert (ran.code, result["causes"]) == (0, [])
    assert result["unsteady"] and "not every time" in ran.out
    assert not (project.root / "cassettes").exists()


def test_a_flaw_in_every_call_is_one_cause_and_hides_no_other(fuzz):
    def empty_ids(turn):
        for call in turn.calls:
            call.id = ""

    _, result = fuzz(empty_ids, planted.backslash_is_lost)
    assert blames(result) == [("broken", "backslashes"), ("broken", "simple-call")]


def test_a_refused_echo_is_saved_with_its_refusal(fuzz, project):
    _, result = fuzz(planted.rejects_its_own_turn, settings={"wire": "messages"})
    assert blames(result) == [("broken", "tool-loop")]
    assert project.run().causes() == {"accepts_own_turn"}


@pytest.mark.parametrize(("limit", "code"), [(10, 2), (4000, 1)])
def test_only_a_cut_short_of_our_own_token_limit_is_the_providers(fuzz, limit, code):
    def cuts(turn):
        if len(user_text(turn.seen)) > 2000 and not turn.streamed:
            return Raw(completion(says(""), finish="length"))  # after ten tokens
        return None

    ran, _ = fuzz(cuts, settings={"params": {"max_tokens": limit}}, flags=("--max-calls", 200))
    assert ran.code == code


@pytest.mark.parametrize("budget", [0, 7, 41])
def test_the_budget_is_hard_and_is_shared_evenly(project, endpoint, budget):
    servers = {name: endpoint(planted.provider(*planted.TEN)) for name in "ab"}
    project.providers(**servers)
    ran = project.invary("fuzz", "--max-calls", budget)
    assert all(len(server.seen) <= (budget + 1) // 2 for server in servers.values())
    assert "Raise --max-calls" in ran.out
    assert budget or ran.code == 2


def test_the_same_seed_gives_the_same_probes_and_a_dry_run_sends_none(project, endpoint):
    server = endpoint(planted.provider())
    project.providers(p=server)

    def probes(seed, hashing):
        flags = ("--dry-run", "--seed", seed, "--max-calls", 170)
        return project.reported("fuzz", *flags, env={"PYTHONHASHSEED": hashing}).report["providers"]

    first = probes(1, "1")
    assert first == probes(1, "2") != probes(2, "1")
    assert server.seen == []
    project.invary("fuzz", "--seed", 1, "--max-calls", 20)
    assert {user_text(seen) for seen in server.seen} <= {p["input"] for p in first[0]["probes"]}


def test_a_second_search_keeps_the_users_edits_and_repeats_no_case(fuzz, project):
    fuzz(planted.backslash_is_lost)
    edited = project.read("suites/fuzz-p.yaml").replace("cases:\n", "cases:\n  # Reported.\n")
    project.write("suites/fuzz-p.yaml", edited.encode())
    fuzz(planted.backslash_is_lost, planted.parallel_calls_share_an_id)
    assert project.read("suites/fuzz-p.yaml").startswith(edited)
    assert [result["case"] for result in project.run().results] == ["backslashes", "parallel-calls"]


@pytest.mark.parametrize("name", ["fuzz-p", "team/fuzz-p"])
def test_a_file_of_that_name_that_is_the_users_own_is_left_alone(fuzz, project, name):
    project.contract(name=name)
    before = project.read(f"suites/{name}.yaml")
    ran, _ = fuzz(planted.parallel_calls_share_an_id, flags=("--max-calls", 40))
    assert project.read(f"suites/{name}.yaml") == before
    assert "invary run fuzz-p-2 --case parallel-calls" in ran.out


def test_no_save_writes_only_the_reports(fuzz, project):
    flags = ("--max-calls", 40, "--no-save", "--markdown", "found.md")
    ran, _ = fuzz(planted.parallel_calls_share_an_id, flags=flags)
    assert (ran.code, project.snapshot("suites", "cassettes")) == (1, {})
    assert "| parallel-calls | **broken** |" in project.read("found.md")


def test_an_interrupted_search_keeps_what_it_found(project, endpoint):
    saved, release = threading.Event(), threading.Event()

    def waits(_):
        if (project.root / "suites/fuzz-p.yaml").exists():
            saved.set()
            release.wait(30)

    project.providers(p=endpoint(planted.provider(planted.parallel_calls_share_an_id, waits)))
    with project.start("fuzz", "--max-calls", 60) as process:
        assert saved.wait(60)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    release.set()
    assert project.run().causes() == {"call_envelope"}


def test_a_key_reaches_no_file(fuzz, project):
    def repeats_the_key(turn):
        turn.text = turn.seen.headers["authorization"]

    project.env["KEY"] = "sk-constructed-123456"
    defects = repeats_the_key, planted.parallel_calls_share_an_id
    ran, _ = fuzz(*defects, settings={"api_key_env": "KEY"}, flags=("--max-calls", 40))
    written = b"".join(project.snapshot("suites", "cassettes").values()).decode()
    assert "[redacted]" in written
    assert "constructed-123456" not in written + ran.text + json.dumps(ran.report)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ((), "there is no provider to probe"),
        (("--provider", "kimmi"), "Did you mean `kimi`?"),
        (("--case", "a"), "Name the suite as well"),
        (("--provider", "kimi", "--tools", "none.json", "--dry-run"), "cannot be read"),
    ],
)
def test_bad_arguments_are_explained(project, flags, said):
    ran = project.invary("fuzz", *flags)
    assert ran.code == 2
    assert said in ran.err
