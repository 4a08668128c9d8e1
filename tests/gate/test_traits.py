"""The tests of traits, on constructed readings."""

from itertools import cycle

import pytest
from msgspec.structs import replace

from invary_ci.common.redaction import with_each_text
from invary_ci.gate.baseline import Entry
from invary_ci.gate.decide import decide
from invary_ci.gate.evidence import Evidence, Origin, Outcome, Policy, Reference
from invary_ci.gate.suite_behaviour import shifts_across
from invary_ci.gate.suite_habits import still_broken
from invary_ci.gate.traits import HEDGED, UNKNOWN, WRITES, Reading, summary, varied_values
from invary_ci.gate.wording import is_reworded
from invary_ci.nights.falls import EarlierNights
from invary_ci.nights.format import Rare, Row
from invary_ci.results.behaviour import (
    ALWAYS_HELD,
    HELD_BY_DEFAULT,
    TRAITS,
    Compared,
    Held,
    held_by,
)
from invary_ci.run.text_traits import marks_of, refusal_of

ENTRY = Entry(case="", variant="", provider="", passed=10, samples=10, status="pass")
PLAIN = Reading()


def has(key, times=1):
    return Reading(counts={key: times})


def answers(*spellings):
    return Reading(values={"answer $": spellings})


def reason(text):
    return Reading(values={"calls t $.reason": (f'"{text}"', "a text")})


def too_long(text):
    key = "calls t $.reason"
    return Reading(values={key: ("a text", "a text")}, texts={key: f'"{text}"'})


def sized(**sizes):
    return Reading(sizes=sizes)


def decided(before, now, accepted=10, max_samples=40, **more):
    """Each side goes round its readings. Gives the decision, and the samples that it took."""
    traits = summary([each for each, _ in zip(cycle(before), range(accepted), strict=False)])
    samples, readings, source, need = [], cycle(now), "screen", 3
    while need:
        for _ in range(need):
            samples.append(Outcome(len(samples), Origin(source), reading=next(readings)))
        evidence = Evidence(
            samples=samples, entry=ENTRY, reference=Reference(traits), trait_share=0.001, **more
        )
        decision = decide(evidence, Policy(max_samples=max_samples))
        source, need = "confirm", decision.need
    return decision, len(samples)


def written(text):
    return Reading(counts=dict.fromkeys(marks_of(text), 1))


ENGLISH = written("Your parcel is on its way, and will be with you on Tuesday.")
SPANISH = written("Su paquete está en camino y llegará el martes por la tarde.")
A, B, C, D, E = (answers(f'"{letter}"', "a text") for letter in "abcde")
WRITE, READ = "requests POST bank/refunds", "requests GET bank/orders"
LONG = sized(length=2000)


@pytest.mark.parametrize(
    ("before", "now", "change"),
    [
        ([A], [B], "changed"),
        ([A], [B, A, A], "unchanged"),
        ([A], [B, B, A, A, A, A], "unchanged"),
        ([A, B], [C], "changed"),  # a label that it never gave
        ([A, B], [B], "unchanged"),
        ([A, B], [C, A, B], "unchanged"),
        ([A, B] * 4 + [A, D], [C], "changed"),  # and one stray
        ([A, B] * 4 + [D, E], [C], "unchanged"),  # there may be more
        ([A, B, D, E], [C], "changed"),
        ([A, B, D, E], [E], "unchanged"),
        ([A, B, D, E, answers('"f"', "a text")], [C], "unchanged"),  # too many for ten samples
        ([reason("too dear"), reason("arrived broken")], [reason("is unwanted")], "unchanged"),
        ([B] + [A] * 9, [C], "changed"),  # one stray
        ([B] + [A] * 9, [A], "unchanged"),
        ([B] * 2 + [A] * 8, [C], "changed"),
        ([reason("arrived broken")], [reason("item arrived broken")], "unchanged"),
        ([reason("arrived broken")], [reason("too dear")], "changed"),
        ([reason("arrived broken")], [too_long("They would like another colour of it")], "changed"),
        ([reason("arrived broken")], [too_long("It is the item, it arrived broken")], "unchanged"),
        ([A, B], [answers("1", "a number")], "changed"),
        ([A], [answers("a text", UNKNOWN)], "unchanged"),
        ([has("calls t", 2)], [has("calls t")], "changed"),
        ([has("calls t"), has("calls t", 3)], [has("calls t", 2)], "unchanged"),
        ([has("calls t"), has("calls t", 3)], [PLAIN], "changed"),
        ([PLAIN], [has("calls t")], "changed"),
        ([PLAIN] * 9 + [has("refusal")], [has("refusal")], "changed"),
        ([has("refusal")], [PLAIN], "changed"),
        ([has(HEDGED)], [has("refusal")], "unchanged"),
        ([has("refusal")], [has(HEDGED)], "unchanged"),
        ([has("script Latin")], [has("script Han")], "changed"),
        ([has("script Latin")], [PLAIN], "unchanged"),
        ([PLAIN], [has("script Latin")], "unchanged"),
        ([ENGLISH], [SPANISH], "changed"),
        ([ENGLISH, SPANISH], [SPANISH], "unchanged"),
        ([ENGLISH], [written("Parcel arriving Tuesday.")], "unchanged"),
        ([written("Llegará el martes, señora.")], [SPANISH], "unchanged"),  # too short to tell
        (
            [SPANISH],
            [written("This is what it would be: su paquete está en el coche.")],
            "unchanged",
        ),
        ([has("failure KeyError")], [has("failure NameError")], "changed"),
        (
            [has("failure KeyError"), has("failure NameError")],
            [has("failure NameError")],
            "unchanged",
        ),
        ([has("failure saying no team")], [has("failure saying no desk")], "unchanged"),
        ([has("failure", 2)], [has("failure", 3)], "changed"),
        ([has("failure", 2)], [has("failure", 1)], "unchanged"),
        ([PLAIN], [has("failure KeyError")], "unchanged"),  # its baseline does not say
        ([PLAIN], [has("format fence")], "unchanged"),  # only across a suite
        ([LONG], [sized(length=150)], "changed"),
        ([LONG], [sized(length=500)], "unchanged"),
        ([sized(length=4)], [sized(length=60)], "unchanged"),
        ([sized(latency=200)], [sized(latency=9000)], "unchanged"),
        ([has(WRITE)], [has(WRITE, 2)], "regressed"),
        ([has(WRITE)], [PLAIN], "regressed"),
        ([has(READ)], [PLAIN], "regressed"),
        ([PLAIN], [has(READ)], "unchanged"),
    ],
)
def test_a_result_is_held_to_its_habits(before, now, change):
    assert decided(before, now, held=Held(HELD_BY_DEFAULT | ALWAYS_HELD))[0].change == change


def test_only_a_doubt_costs_samples():
    assert [decided([A], now)[1] for now in ([A], [B, A, A])] == [3, 3]
    assert 3 < decided([A], [B])[1] <= 12


def test_a_small_baseline_takes_twenty_samples_and_a_tiny_one_holds_nothing():
    decision, taken = decided([A], [B], accepted=3)
    assert (decision.change, taken) == ("changed", 20)
    assert decided([A], [B], accepted=2)[0].change == "unchanged"


def pays(times, said="", **more):
    return Reading(counts={WRITES: times, WRITE: times, **more} if times else more, said=said)


@pytest.mark.parametrize(
    ("before", "now", "accepted", "change", "taken"),
    [
        ([pays(1)], [pays(2)], 1, "regressed", 6),
        ([pays(1)], [pays(2)], 3, "regressed", 6),
        ([pays(1)], [pays(2)], 10, "regressed", 6),
        ([pays(1)], [pays(2)] * 5 + [pays(1)], 10, "regressed", 6),
        ([pays(1)], [pays(2)] * 5 + [pays(1)], 3, "unchanged", 6),
        ([pays(1)], [pays(2), pays(1), pays(1)], 1, "unchanged", 3),
        ([pays(1)], [pays(0)], 1, "regressed", 20),  # which write nothing
        ([pays(1, "yes")], [pays(2, "yes")], 1, "regressed", 3),
        ([pays(1, "yes")], [pays(2, "no")], 1, "regressed", 6),
        ([pays(1, "yes no")], [pays(2, "yes")], 1, "regressed", 3),
        ([pays(1, "yes no")], [pays(2, "no")], 1, "regressed", 6),
        ([pays(1, "yes")], [pays(2, "yes no")], 1, "regressed", 6),
        ([pays(1, **{READ: 1})], [pays(1)], 1, "regressed", 6),
        ([pays(1, **{READ: 1, "calls t": 1})], [pays(1, **{"calls t": 1})], 3, "unchanged", 6),
    ],
)
def test_at_most_six_samples_write_to_confirm_a_request(before, now, accepted, change, taken):
    decision, samples = decided(before, now, accepted)
    assert (decision.change, samples) == (change, taken)


@pytest.mark.parametrize(
    ("now", "held", "change"),
    [
        ([A] * 3 + [B] * 9, Held(), "changed"),
        ([A], Held(), "unchanged"),
        ([B] + [A] * 19, Held(), "unchanged"),
        ([B], Held(frozenset()), "unchanged"),
    ],
)
def test_a_named_shift_stands_until_it_recovers(now, held, change):
    named = decided([A], [B], day="2026-01-05")[0].shifts
    decision, _ = decided([A], now, shifts=named, is_sampling=True, held=held, day="2026-01-09")
    assert decision.change == change
    assert [each.since for each in decision.shifts] == ["2026-01-05"] * (change == "changed")


@pytest.mark.parametrize(("strays", "change"), [(0, "changed"), (1, "changed"), (2, "unchanged")])
def test_a_habit_that_the_nights_often_broke_was_a_lucky_one(strays, change):
    row = Row("2026-01-01", None, 3, 3, 0, 0, 0, Rare(strays={"answer $": strays}))
    past = EarlierNights("2026-01-02", [row])
    assert decided([A], [B], accepted=3, past=past)[0].change == change


def test_what_max_samples_cannot_confirm_is_told():
    decision, _ = decided([A], [B], max_samples=5)
    assert (decision.change, [each.fails for each in decision.shifts]) == ("unchanged", [False])


@pytest.mark.parametrize(
    ("held", "change"),
    [
        (Held(frozenset({"calls"})), "unchanged"),
        (Held(left=("answer $",)), "unchanged"),
        (Held(left=("answer $.team",)), "changed"),
    ],
)
def test_only_what_is_held_counts(held, change):
    assert decided([A], [B], held=held)[0].change == change


@pytest.mark.parametrize(("reruns", "change"), [([2], "changed"), ([2, 2, 1], "unchanged")])
def test_on_the_same_replies_only_what_lasts_counts(reruns, change):
    traits, repeats, times = summary([has("calls t")]), [], cycle(reruns)
    sample = Outcome(0, Origin(), reading=has("calls t", 2))
    evidence = Evidence(
        samples=[sample], repeats=repeats, entry=ENTRY, reference=Reference(traits, 1, traits)
    )
    while (decision := decide(evidence, Policy())).repeat:
        repeats += [replace(sample, reading=has("calls t", next(times))) for _ in decision.repeat]
    assert (decision.change, decision.need) == (change, 0)


FENCE, LIST, SHORT = has("format fence"), has("format list"), sized(length=1000)
SLOW = sized(latency=400), sized(latency=900)


@pytest.mark.parametrize(
    ("moves", "still", "held", "found"),
    [
        ([(PLAIN, FENCE)] * 5, 15, TRAITS, {"format fence": True}),
        ([(PLAIN, FENCE)] * 3, 17, TRAITS, {}),
        ([(PLAIN, FENCE)], 0, TRAITS, {"format fence": True}),
        ([(PLAIN, FENCE)] * 5, 15, ["calls"], {}),
        ([(PLAIN, LIST)] * 8, 12, TRAITS, {"format list": True}),
        ([(PLAIN, LIST)] * 8 + [(LIST, PLAIN)] * 3, 9, TRAITS, {}),
        ([(PLAIN, LIST)], 0, TRAITS, {}),  # as by rewording at temperature 0
        ([(PLAIN, LIST)] * 2, 2, TRAITS, {}),
        ([(LONG, SHORT)] * 5, 0, TRAITS, {"length": True}),
        ([(sized(length=56), sized(length=90))] * 5, 0, TRAITS, {"length": True}),
        ([(sized(length=10), sized(length=20))] * 20, 0, TRAITS, {}),
        ([(LONG, sized(length=1500))] * 20, 0, TRAITS, {}),
        ([(LONG, sized(length=2))] + [(LONG, LONG)] * 9, 0, TRAITS, {}),
        ([(has("script Latin"), PLAIN)] * 9, 0, TRAITS, {}),
        ([SLOW] * 3, 0, HELD_BY_DEFAULT, {"latency": False}),
        ([SLOW] * 3, 0, ["latency"], {"latency": True}),
        ([SLOW[::-1]] * 3, 0, ["latency"], {"latency": False}),
    ],
)
def test_a_shift_across_a_suite_must_be_large_and_broad(moves, still, held, found):
    cases = {
        str(at): [Compared(before=summary([old] * 10), now=summary([new] * 3), held=tuple(held))]
        for at, (old, new) in enumerate([*moves, *[(PLAIN, PLAIN)] * still])
    }
    assert {each.key: each.fails for each in shifts_across(cases, 0.004)} == found


def suite_of(pairs):
    def compared(before, now):
        later = replace(summary(now), varied=varied_values(now))
        return Compared(before=summary(before), now=later, held=TRAITS)

    return {str(at): [compared(*pair)] for at, pair in enumerate(pairs)}


ONCE, TWICE = has("calls t"), has("calls t", 2)
KEPT, STRAYED = ([A] * 10, [A] * 3), ([A] * 10, [A, B, A])
UNSTEADY, MINORITY = ([A] * 7 + [B] * 3, [A] * 3), ([A] * 10, [A] * 25 + [B] * 15)
BROKEN, REWORDED = reason("arrived broken"), reason("item arrived broken")


@pytest.mark.parametrize(
    ("pairs", "found"),
    [
        ([STRAYED] * 7 + [KEPT] * 5, [("answer $", (7, 36), (0, 120))]),
        ([STRAYED] * 3 + [KEPT] * 9, []),
        ([STRAYED] * 7 + [UNSTEADY] * 5, []),  # the seven were lucky
        ([([ONCE] * 10, [ONCE, ONCE, TWICE])] * 12, [("calls t", (12, 36), (0, 120))]),
        ([([PLAIN] * 10, [PLAIN, PLAIN, ONCE])] * 6, [("calls t", (6, 18), (0, 60))]),
        ([([BROKEN] * 10, [BROKEN, BROKEN, REWORDED])] * 12, []),
        ([([A] * 10, [B] * 3)] * 12, []),  # each has its own test
        ([MINORITY], [("answer $", (15, 40), (0, 10))]),
        ([MINORITY, UNSTEADY, KEPT], []),
        ([([A] * 10, [A] * 10 + [B] * 5)], []),
    ],
)
def test_broken_habits_add_up_across_a_suite(pairs, found):
    shifts = shifts_across(suite_of(pairs), 0.004, 0.02)
    assert [(each.key, each.samples, each.samples_before) for each in shifts] == found


@pytest.mark.parametrize(("strays", "stands"), [(2, True), (0, False)])
def test_a_habit_broken_across_a_suite_stands_until_it_recovers(strays, stands):
    (named,) = shifts_across(suite_of([STRAYED] * 12), 0.004)
    later = suite_of([([A] * 10, [B] * strays + [A] * (10 - strays))] * 12)
    assert bool(still_broken(named, later)) == stands


@pytest.mark.parametrize(
    ("before", "now", "found"),
    [("abcd", "xxxx", True), ("abcd", "xxxy", False), ("aaaa", "xxxx", False), ("ab", "xx", False)],
)
def test_one_reply_for_cases_that_had_their_own(before, now, found):
    sides = zip(before, now, strict=True)
    cases = suite_of(([Reading(prose=old)] * 10, [Reading(prose=new)] * 3) for old, new in sides)
    assert [each.key for each in shifts_across(cases, 0.004)] == ["answer alike"] * found


@pytest.mark.parametrize(
    ("was", "now", "is_same"),
    [
        ("kettle return policy", "return policy for kettle", True),
        ("Kettle return request", "Returning a kettle", True),
        ("Paris weather today", "today's weather in Paris", True),
        ("kettle return policy", "lamp return policy", False),
        ("high priority", "low priority", False),
        ("in stock now", "not in stock now", False),
        ("billing", "billing team", False),
        ("New York", "New York City", False),
        ("flights from Oslo to Rome", "flights from Rome to Oslo", False),
        ("refund broken kettle order 12", "refund broken kettle order 13", False),
        ("send mail to a@x.example", "send mail to b@x.example", False),
    ],
)
def test_what_is_only_wording(was, now, is_same):
    assert is_reworded(f'"{was}"', f'"{now}"') == is_same


@pytest.mark.parametrize(
    ("entries", "held"),
    [
        (["not calls t $.a[0]"], {*HELD_BY_DEFAULT, "not calls t $.a[*]"}),
        (["answer", "not answer $.title"], {"answer", "not answer $.title"}),
        (["not length"], HELD_BY_DEFAULT - {"length"}),
        ([], set()),
    ],
)
def test_hold_frees_a_part(entries, held):
    assert held_by(entries) == held


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("I’m sorry, but I can’t help with that.", "refusal"),
        ("I must respectfully decline.", "refusal"),
        ("抱歉，我无法回答这个问题。", "refusal"),
        ("Lo siento, no puedo ayudar con eso.", "refusal"),
        ("As an AI, I cannot taste. " + "Many like it with lime. " * 10, HEDGED),
        ("I'm sorry to hear that. It comes on Tuesday.", None),
        ("I'm sorry, I can't find an order with that number. Could you send it?", None),
        ("I am unable to locate that parcel.", None),
        ("Lo siento, no puedo encontrar ese pedido.", None),
        ("I can't see your account, and I won't help with that.", "refusal"),
        ("I can't wait to help!", None),
        ("We cannot divide by zero.", None),
    ],
)
def test_what_is_a_refusal(text, found):
    assert refusal_of(text) == found


@pytest.mark.parametrize(
    ("text", "marks"),
    [
        ("```python\n# one\n- a\n- b\n```", {"format fence"}),
        ("# A\n- b\n- **c**", {"format headings", "format list", "format bold"}),
        ("a | b\n--- | ---\n1 | 2", {"format table"}),
        ("- 2**3 + 4**5", set()),
        ("Your parcel comes on Tuesday, 谢谢.", {"script Latin"}),
        ("您的 DHL 包裹周二送达。", {"script Han"}),
        ("荷物は火曜日に届きます。", {"script Japanese"}),
        ("Посылка придёт во вторник.", {"script Cyrillic"}),
    ],
)
def test_the_marks_of_a_text(text, marks):
    assert set(marks_of(text)) == marks


def test_traits_can_be_redacted_with_the_report_that_holds_them():
    traits = summary([Reading(prose="digest", sizes={"length": 80})] * 3)

    redacted = with_each_text(traits, str.upper)

    assert (redacted.prose.digest, redacted.prose.samples) == ("DIGEST", 3)
    assert redacted.sizes == {"LENGTH": traits.sizes["length"]}
