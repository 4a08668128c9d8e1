"""Constructed streams of text that break off, contradict themselves or are framed wrongly."""

from itertools import accumulate

import pytest
from checks.test_official_sdks import ASKED, CALL, GONE, causes, chunk, edited, sdk_calls

from invary_ci.checks.replies.client_protocol import unreadable_by_clients
from invary_ci.wire.formats import read_request
from invary_ci.wire.response import read_response


def chat(*contents, last=None):
    edits = {"3": GONE, "2": GONE, "1": GONE}
    events = [chunk({"content": content}) for content in contents] + ([last] if last else [])
    return edited("chat", edits | {f"+{at}": event for at, event in enumerate(events, 1)})


@pytest.mark.parametrize(
    "text",
    [
        "Your refund was",
        "您的退款已经",
        "Yes,",
        "已经查到订单，退款将",
        "ご注文の返金は",
        "Ваш заказ уже",
    ],
)
def test_a_stream_that_stops_mid_sentence_needs_a_finish_reason_or_usage(text):
    usage = chunk({}) | {"usage": {"completion_tokens": 4}}
    assert causes(chat(text)) == {"complete_reply"}
    assert causes(chat(text, last=chunk({}, "stop"))) == set()
    assert causes(chat(text, last=usage)) == set()
    assert causes(chat(text, " sent.")) == set()


@pytest.mark.parametrize("text", ["billing", "退款", "好的，谢谢", "已经查到订单。", "It is A1042"])
def test_a_label_or_a_whole_sentence_needs_neither(text):
    assert causes(chat(text)) == set()


def test_a_messages_stream_breaks_off_too():
    edits = {"2.delta.text": "Your refund was", **dict.fromkeys("6543", GONE)}
    assert causes(edited("messages", edits)) == {"complete_reply"}


@pytest.mark.parametrize("edits", [{"3": GONE}, {"3.delta": "es"}, {"3.delta": "YeYes"}])
def test_responses_deltas_must_add_up_to_the_final_text(edits):
    assert causes(edited("responses", edits)) == {"client_protocol"}
    assert causes(edited("responses", {"3.delta": "Yes\n"})) == set()


def test_content_is_a_string_of_whole_characters_outside_a_dialect():
    stop = chunk({}, "stop")
    assert causes(chat("Hi \ud83d", "\ude00", last=stop)) == {"client_protocol"}
    assert causes(chat("Hi ", "😀", last=stop)) == set()
    assert causes(chat("It is ", 3, last=stop)) == {"client_protocol"}
    assert causes(chat([{"type": "thinking", "thinking": []}], "Yes", last=stop)) == set()


WORDS = ["Your ", "refund ", "was ", "sent."]


def messages(*texts):
    deltas = [{"type": "text_delta", "text": text} for text in texts]
    first, *rest = ({"type": "content_block_delta", "index": 0, "delta": each} for each in deltas)
    return edited(
        "messages", {"2.delta": first["delta"], **{f"+{at}": e for at, e in enumerate(rest, 3)}}
    )


@pytest.mark.parametrize(
    "stream",
    [lambda *texts: chat(*texts, last=chunk({}, "stop")), messages],
    ids=["chat", "messages"],
)
@pytest.mark.parametrize(
    ("sound", "faulty"),
    [
        (WORDS * 2, [*WORDS, "".join(WORDS)]),
        (["1", "12", "123", "1234"], list(accumulate(WORDS))),
        (list("开开心心快快乐乐平平安安"), [word for word in WORDS for _ in "12"]),
        (["ha", "ha", "ha", "hahaha"], [word for word in "退款已发出。" for _ in "12"]),
    ],
)
def test_the_server_may_not_repeat_deltas_though_a_model_may_repeat_itself(stream, sound, faulty):
    assert causes(stream(*sound)) == set()
    assert causes(stream(*faulty)) == {"client_protocol"}


@pytest.mark.parametrize("wire", ["chat", "messages", "responses"])
@pytest.mark.parametrize(
    "damage", [lambda text: text.replace("\n\n", "\n") + "\n", lambda text: "\ufeff" + text]
)
def test_bytes_that_a_log_may_change_fail_only_on_the_wire_and_where_the_sdk_does(wire, damage):
    text = damage(edited(wire, {}))
    reply = read_response(200, text.encode())
    faults = list(unreadable_by_clients(reply, read_request(ASKED | {"stream": True})))
    assert bool(faults) == (sdk_calls(wire, text) != [CALL])
    assert causes(text) == set()
