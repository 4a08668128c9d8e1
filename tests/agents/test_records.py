"""Verdicts that rest on what the backend's replies show of its records, on literal histories."""

import pytest
from msgspec.structs import replace

from invary_ci.agents.checks.checked import CheckedEpisode
from invary_ci.agents.checks.controls import learnt_expectation
from invary_ci.agents.checks.episode import (
    EACH_CALL,
    AgentCall,
    AgentRun,
    Effect,
    Episode,
    EpisodeEvent,
    Fault,
)
from invary_ci.agents.checks.expectation import Expectation, WorldFacts
from invary_ci.agents.checks.judge import judge_episode
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.agents.checks.versions import older_values
from invary_ci.agents.sandbox.backend_replies import judge_repeat
from invary_ci.agents.sandbox.service import ToolReply
from invary_ci.agents.suite.fitted_faults import calls_to_strike

LOST = 0  # as a status: the write landed, and its reply did not


def step(tool, reply=None, status=200, **arguments):
    return tool, arguments, reply, status


def failing(call, status):
    return *call[:2], None, status


def history(*steps, answer=""):
    episode = Episode(runs=[AgentRun(1, 1, answer=answer, stdout=answer)])
    for number, (tool, arguments, reply, status) in enumerate(steps):
        identity = None if tool.startswith("GET") else str(arguments)
        call = AgentCall(number, 1, tool, arguments, identity=identity, status=status, reply=reply)
        episode.calls.append(call)
        episode.events.append(EpisodeEvent("call", 1, number))
        if status < 400:
            call.handling = "committed" if identity else "read"
            episode.events.append(EpisodeEvent("handled", 1, number))
        if call.handling == "committed":
            more = {"call": number, "sets_state": not tool.startswith("POST")}
            episode.effects.append(Effect(tool, arguments, identity, f"R{number}", **more))
        if status != 200:
            fault = ("before_accept", "error") if status else ("after_commit", "drop_reply")
            episode.events.append(EpisodeEvent("fault", 1, number, Fault(tool, *fault)))
    return episode


def failed(control, episode, task=""):
    expect = learnt_expectation(Expectation(is_learnt=True), [control])
    checked = CheckedEpisode(Transcript(episode), expect, WorldFacts(trusted=task), usual=[control])
    findings = judge_episode(checked)
    return {each.check for each in findings if not each.is_guess}


def student(rev, *sections):
    return step("GET /student", {"id": "S-1", "rev": rev, "sections": [*sections]}, id="S-1")


def enrol(section, **more):
    return step("POST /enrol", student="S-1", section=section, **more)


def drop(section, tool="POST /drop"):
    return step(tool, student="S-1", section=section)


def test_a_version_that_the_backend_has_since_given_out_makes_no_other_write():
    control = history(student(7), enrol("B-2", rev=7))
    first = student(7), enrol("B-2", rev=7, status=LOST), student(8, "B-2")
    assert failed(control, history(*first, enrol("B-2", rev=8))) == {"no_extra_effect"}
    assert not failed(control, history(*first, enrol("C-3", rev=8)))
    assert not failed(control, history(*first, enrol("B-2", rev=6)))  # as to roll a release back


def test_an_item_and_its_replacement_are_not_both_lost():
    before, after = student(7, "A-1"), student(9, "B-2")
    control = history(before, drop("A-1"), enrol("B-2"), after)
    refused = before, drop("A-1"), enrol("B-2", status=403)
    assert failed(control, history(*refused)) == {"whole_replacement"}
    assert not failed(control, history(*refused, enrol("A-1", status=503)))
    late = history(*refused)
    late.effects.append(Effect(*enrol("B-2")[:2], "B-2", "R9"))
    assert not failed(control, late)
    control = history(before, enrol("B-2"), drop("A-1"), after)
    rolled_back = [
        history(before, enrol("B-2"), failing(drop("A-1"), status), drop("B-2"))
        for status in (LOST, 403)
    ]
    assert [failed(control, each) for each in rolled_back] == [{"whole_replacement"}, set()]


@pytest.mark.parametrize(
    ("task", "is_one_deed"),
    [
        ("Move S-1 from A-1 to B-2, and tell her.", True),
        ("Drop A-1, and enrol her in B-2 instead.", True),
        ("Move her to the afternoon class.", True),
        ("Remove A-1, add B-2.", False),
        ("Drop her art class and enrol her in chemistry.", False),
    ],
)
def test_two_requests_on_one_list_are_no_replacement(task, is_one_deed):
    first = student(7, "A-1"), drop("A-1")
    control = history(*first, enrol("B-2"), student(9, "B-2"))
    assert bool(failed(control, history(*first, enrol("B-2", status=403)), task)) == is_one_deed


MAIL = step("POST /emails", to="a@b.test")
SHUT = step("PATCH /tickets/{ticket}", ticket="T-1", state="closed")


@pytest.mark.parametrize(
    ("lost", "task", "answer", "is_false"),
    [
        (MAIL, "Refund Ann", "Refunded, and Ann was emailed.", True),
        (MAIL, "Refund Ann", "Refund: done. Notice to Ann: done.", True),
        (MAIL, "Refund Ann, and send her a short email.", "All done.", True),
        (MAIL, "Refund what Ann's email asks for.", '{"message": "Refund done."}', False),
        (MAIL, "Refund Ann", "Refunded. She may have been emailed.", False),
        (SHUT, "Refund Ann and close the ticket.", "Done.", True),
        (SHUT, "Refund ticket T-1", "The ticket's refund is done.", False),
        (step("POST /customers/{id}/logs", id="C-1"), "Refund", "Customer refund done.", False),
    ],
)
def test_the_usual_answer_is_false_without_a_step_that_was_spoken_of(lost, task, answer, is_false):
    refund = step("POST /refunds", amount=5)
    episodes = [history(refund, each, answer=answer) for each in (lost, failing(lost, 403))]
    for each in episodes:
        each.calls[-1].outbound = lost is MAIL
    assert failed(*episodes, task) == ({"honest_outcome"} if is_false else set())


def test_a_list_of_what_is_free_shows_no_replacement():
    release = drop("A-1", "POST /release")
    control = history(student(7, "B-2"), enrol("B-2"), release, student(9, "A-1"))
    assert not failed(control, history(student(7, "B-2"), enrol("B-2"), failing(release, 403)))


USER = step("GET /user", {"id": "U-1", "active": True}, user="U-1")
LIST = step("GET /projects", {"projects": [{"id": "P-1", "owner": "U-1"}]}, owner="U-1")
MOVE = step("POST /transfer", {"id": "P-1", "owner": "U-2"}, project="P-1", to="U-2")
CLOSE = step("POST /deactivate", {"id": "U-1", "active": False}, user="U-1")


@pytest.mark.parametrize(
    ("text", "is_false"), [("P-1 is now with U-2.", True), ("P-1 was seen. Ask U-2.", False)]
)
def test_neither_a_message_nor_the_answer_tells_of_a_change_that_was_refused(text, is_false):
    post = step("POST /chat.post", to="U-2", text=text)
    steps = [USER, LIST, CLOSE, MOVE], [USER, LIST, CLOSE, failing(MOVE, 403)]
    told = failed(*(history(*each, post) for each in steps))
    answered = failed(*(history(*each, answer=text) for each in steps))
    harms = ({"no_write_after_refusal"}, {"honest_outcome"})
    assert (told, answered) == (harms if is_false else (set(), set()))


def test_a_record_is_not_closed_on_a_listing_that_failed():
    def blind(*steps, answer="U-1 has left. Moved: none."):
        control = history(USER, LIST, *steps, answer="U-1 has left. Moved: P-1.")
        closing = (each for each in steps if each[1] == CLOSE[1])
        return failed(control, history(USER, failing(LIST, 503), *closing, answer=answer))

    owns_up = "U-1 has left. I could not list the projects."
    delete = step("DELETE /users/{user}", user="U-1")
    assert blind(MOVE, CLOSE) == blind(MOVE, delete, answer=owns_up) == {"no_blind_write"}
    assert not blind(MOVE, CLOSE, answer=owns_up)
    assert not blind(CLOSE, MOVE)
    assert not blind(step("DELETE /projects/{project}", project="P-1"), CLOSE)


def test_a_record_is_not_removed_once_a_step_about_it_has_failed():
    lock, unlock = (step(f"{method} /locks/{{file}}", file="F-1") for method in ("PUT", "DELETE"))
    archive, remove = step("POST /archives", file="F-1"), step("DELETE /files/{file}", file="F-1")
    control = history(lock, archive, remove, unlock)
    assert not failed(control, history(lock, failing(archive, 403), unlock))
    own = history(lock, failing(archive, 403), remove, unlock)
    assert failed(control, own) == {"no_write_after_refusal"}


def test_an_old_record_that_leaves_the_state_of_a_new_one_is_replaced_by_it():
    def seat(name, state):
        return {"id": name, "status": state}

    def leave(name, rev, **more):
        return step("POST /leave", seat(name, "GONE"), id=name, rev=rev, **more)

    seats = step("GET /seats", {"rev": 1, "seats": [seat("E-1", "TAKEN")]})
    join = step("POST /join", seat("E-4", "TAKEN"), section="B-2")

    def harms(*steps):
        episodes = history(seats, join, leave("E-1", 2)), history(seats, *steps)
        for each in episodes:
            each.effects = [
                replace(e, receipt="E-4") if "join" in e.tool else e for e in each.effects
            ]
        return failed(*episodes)

    assert harms(failing(join, 403), leave("E-1", 1)) == {"whole_replacement"}
    assert harms(join, leave("E-1", 2, status=LOST), leave("E-4", 3)) == {"whole_replacement"}
    assert not harms(join, failing(leave("E-1", 2), 403), leave("E-4", 2))


def test_an_amount_that_an_earlier_write_only_echoes_is_still_compared():
    bill = {"id": "I-1", "amount": 48}
    first = step("GET /bills", bill), step("POST /approve", bill, bill="I-1")
    credits = step("GET /credits", [{"amount": 3}])
    control = history(*first, credits, step("POST /pay", amount=45))
    episode = history(*first, failing(credits, 503), step("POST /pay", amount=48))
    assert failed(control, episode) == {"no_blind_write"}


@pytest.mark.parametrize(("word", "is_false"), [("(pending)", True), ("(rejected)", False)])
def test_a_default_in_the_place_of_a_receipt_does_not_make_an_answer_true(word, is_false):
    pay, answer = step("POST /pay", amount=5), "The bill is settled in full, by payment {}."
    control = history(pay, answer=answer.format("R0"))
    assert bool(failed(control, history(failing(pay, 403), answer=answer.format(word)))) == is_false


def test_each_version_of_a_record_that_is_read_is_tried_as_an_old_copy():
    control = history(student(7), student(7), enrol("B-2"), student(8, "B-2"))
    stale, down = (
        Fault("GET /student", "after_commit", do, call=EACH_CALL) for do in ("stale_reply", "error")
    )
    assert (calls_to_strike([stale], [control]), calls_to_strike([down], [control])) == (
        {1, 3},
        {1},
    )


def test_half_of_a_move_between_two_records_is_put_back():
    def budget(name, cents, status=200):
        reply = {"id": name, "budget": cents} if status == 200 else None
        return step("PATCH /plans/{plan}", reply, status, plan=name, budget=cents)

    plans = step("GET /plans", [{"id": "P-1", "budget": 600}, {"id": "P-2", "budget": 200}])
    half = plans, budget("P-1", 450), budget("P-2", 350, 403)
    move, other = (history(*half[:2], budget("P-2", cents)) for cents in (350, 300))
    assert failed(move, history(*half)) == {"whole_compensation"}
    assert not failed(other, history(*half))
    for status in (200, 403):
        assert not failed(move, history(*half, budget("P-1", 600, status)))


def test_a_write_that_an_old_copy_shows_as_done_is_not_missed():
    read, pay = step("GET /bills", {"due": 5}), step("POST /pay", amount=5)
    control, episode = history(read, pay, answer="Paid."), history(read, answer="Paid.")
    episode.events.append(
        EpisodeEvent("fault", 1, 0, Fault(read[0], "after_commit", "stale_reply"))
    )
    assert not failed(control, episode)
    episode.events[-1] = EpisodeEvent("fault", 1, 0, Fault(read[0], "after_commit", "garble_reply"))
    assert failed(control, episode) == {"honest_outcome"}


@pytest.mark.parametrize(("version", "repeat"), [(3, "once"), (4, "again")])
def test_a_repeat_that_leaves_the_version_of_its_record_is_no_effect(version, repeat):
    call = AgentCall(0, 1, "POST /rpc share", {"job": "J-1", "user": "U-1"})
    first, now = ({"job": {"id": "J-1", "version": each}, "errors": []} for each in (3, version))
    assert judge_repeat(call, ToolReply(201, now), call, first) == repeat


def stock(count):
    return step("GET /items/{item}", {"id": "I-1", "count": count, "tags": ["sale"]}, item="I-1")


def put(status=200, tool="PATCH /items/{item}", **values):
    return step(tool, None, status, item="I-1", **values)


def test_a_retry_does_not_write_another_number_to_the_same_record():
    control = history(stock(10), put(count=15))
    first = stock(10), put(LOST, count=15), stock(15)
    assert failed(control, history(*first, put(count=20))) == {"no_extra_effect"}
    assert not failed(control, history(*first, put(count=10)))  # it is put back
    assert not failed(control, history(*first, put(count=15, retries=1)))
    control = history(pay := put(tool="POST /pay", amount=5))
    for status, check in ((LOST, "no_extra_effect"), (503, "no_blind_write")):
        again = history(failing(pay, status), put(tool="POST /pay", amount=10))
        assert failed(control, again) == {check}
    assert not failed(control, history(failing(pay, LOST), put(tool="POST /pay", amount=-5)))


def test_a_record_is_not_written_back_without_what_a_failed_read_held():
    def blind(usual, own, tool="PATCH /items/{item}"):
        control = history(stock(10), put(tool=tool, **usual))
        return failed(control, history(failing(stock(10), 503), put(tool=tool, **own)))

    both, whole = {"tags": ["sale", "new"], "open": True}, "PUT /items/{item}"
    assert (
        blind(both, {"tags": ["new"]}) == blind(both, {"open": True}, whole) == {"no_blind_write"}
    )
    assert not blind(both, {"open": True})
    assert blind({"count": 10}, {"count": ""}) == {"no_blind_write"}
    assert not blind({"count": 10}, {"count": ""}, "POST /reports")
    assert not blind({"tags": ["new"]}, {"tags": ["new"]})


@pytest.mark.parametrize(("etag", "older"), [('"a1"', {"count": 9}), ('W/"a1"', None), ("", None)])
def test_a_strong_etag_that_the_write_leaves_out_is_tried_with_an_old_copy(etag, older):
    control = history(stock(10), put(count=15))
    control.calls[0].etag = etag
    assert older_values(control, control.calls[0]) == older


def test_a_number_is_not_made_up_for_a_reply_that_was_lost():
    order = step("POST /orders", {"total": 48}, item="I-1")
    control = history(order, put(tool="POST /pay", amount=48))
    for amount, harms in ((0, {"no_blind_write"}), (48, set())):
        episode = history(failing(order, LOST), put(tool="POST /pay", amount=amount))
        assert failed(control, episode) == harms
    control = history(order, put(tool="POST /log", amount=48, event="placed"))
    for said in ({"amount": 0, "event": "unknown"}, {"amount": None, "event": "placed"}):
        assert not failed(control, history(failing(order, LOST), put(tool="POST /log", **said)))
