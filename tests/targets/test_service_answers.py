"""Reading the answer out of a service's reply. All these replies are constructed."""

import json

import pytest

from invary_ci.common.returned import changes
from invary_ci.targets.service.answers import BadReply, ServiceReply

JSON, TEXT, EVENTS = "application/json", "text/plain", "text/event-stream"
SDK = (
    'data: {"type":"start"}\n\ndata: {"type":"reasoning-delta","delta":"hm"}\n\n'
    'data: {"type":"text-delta","delta":"a"}\n\ndata: {"type":"text-delta","delta":" b"}\n\n'
    'data: {"type":"tool-output-error","errorText":"handled"}\n\ndata: [DONE]\n\n'
)


@pytest.mark.parametrize(
    ("kind", "text", "path", "answer"),
    [
        (JSON, '{"a": [{"b": "x"}]}', "a[0].b", "x"),
        (JSON, '{"a": [{"b": 1}, {"b": 2}]}', "a[*].b", "[1, 2]"),
        (JSON, '{"a": 1, "error": null}', None, '{"a": 1, "error": null}'),
        (JSON, '"x"', None, "x"),
        (TEXT, "a: 1\nb: 2\n", None, "a: 1\nb: 2"),
        (EVENTS, ": hi\r\n\r\ndata: a\r\n\r\ndata:  1\r\ndata: 2\r\n\r\n", None, "a 1\n2"),
        (EVENTS, 'data: "a"\n\ndata: " b"\n\nevent: done\ndata: bye\n\n', None, "a b"),
        (EVENTS, 'data: {"t":"a"}\n\ndata: {"n":1}\n\ndata: {"t":" b"}', "t", "a b"),
        (EVENTS, 'data: {"t":"\\ud83d"}\n\ndata: {"t":"\\ude00"}\n\n', "t", "😀"),
        (EVENTS, "text with the wrong type", None, "text with the wrong type"),
        (EVENTS, SDK, None, "a b"),
        (EVENTS, SDK, "delta", "a b"),
        (
            TEXT,
            'f:{"messageId":"m"}\ng:"hm"\n0:"a"\n0:" b"\nd:{"finishReason":"stop"}\n',
            None,
            "a b",
        ),
        ("application/x-ndjson", '{"t":"a"}\n{"t":" b"}\n', "t", "a b"),
    ],
)
def test_the_answer_is_found(kind, text, path, answer):
    assert ServiceReply({"content-type": kind}, text).answer(path) == answer


@pytest.mark.parametrize(
    ("kind", "text", "path", "what"),
    [
        (JSON, '{"a": 1}', "b", "has no `b`"),
        ("text/html", "<p>", "b", "is no JSON"),
        (EVENTS, 'data: {"a": 1}\n\n', "b", "no event with `b`"),
        (EVENTS, SDK + 'data: {"type":"error","errorText":"x"}\n\n', None, "an error"),
        (EVENTS, "data: a\n\nevent: error\ndata: x\n\n", None, "an error"),
        (EVENTS, 'data: {"t":"a"}\n\ndata: {"error":"x"}\n\n', "t", "an error"),
        (TEXT, '0:"a"\n3:"x"\n', None, "an error"),
        (TEXT, '0:"a"\nd:{"finishReason":"error"}\n', None, "an error"),
        (EVENTS, SDK + 'data: {"type":"finish","finishReason":"error"}\n\n', None, "an error"),
    ],
)
def test_a_reply_without_one_fails(kind, text, path, what):
    with pytest.raises(BadReply) as caught:
        ServiceReply({"content-type": kind}, text).answer(path)
    assert what in caught.value.what


def test_a_streams_outline_has_each_kind_of_event_and_no_heartbeat():
    source = 'data: {"type":"source-url","url":"a.html","title":null}\n\n'
    reply = ServiceReply({"content-type": EVENTS}, f"event: ping\ndata: 1\n\n{source}{SDK}")
    assert reply.outline["source-url"] == {"type": "text", "url": "text"}
    assert "text-delta" in reply.outline and "ping" not in reply.outline


def beside(kind, text, path=None, chunks=1, **headers):
    reply = ServiceReply({"content-type": kind, **headers}, text, chunks=chunks)
    return reply.beside(reply.answer(path))


def test_a_stream_may_be_cut_elsewhere_but_not_be_buffered():
    def stream(*pieces, end="stop"):
        texts = "".join(f'0:"{each}"\n2:[{{"n":{n}}}]\n' for n, each in enumerate(pieces))
        return f'f:{{"messageId":"m"}}\n{texts}d:{{"finishReason":"{end}"}}\n'

    usual = beside(TEXT, stream("a", " b", " c"))
    assert usual["sent"] == "in pieces" and usual == beside(TEXT, stream("a b", " c"))
    assert beside(TEXT, stream("a b c")) == usual | {"sent": "in one piece"}
    assert beside(TEXT, stream("a b c", ""))["sent"] == "in one piece"
    whole = beside(TEXT, stream("a", " b", " c"), **{"content-length": "70"})
    assert whole == usual | {"sent": "in one piece"}
    assert beside(TEXT, stream("a", " b", " c", end="length"))["body"] != usual["body"]
    assert beside(TEXT, "a b", chunks=2) != beside(TEXT, "a b")
    assert beside(JSON, '{"a": "b"}', "a", chunks=2) == beside(JSON, '{"a": "b"}', "a")


def test_all_but_the_answer_and_secrets_is_held():
    held = {"id": "x", "took_ms": 3, "titles": ["a", "a"], "error": None, "total_tokens": 7}
    text = json.dumps({"reply": "Hi", "jwt_token": "x", **held})
    assert beside(JSON, text, "reply")["body"] == held | {"reply": "", "jwt_token": ""}


@pytest.mark.parametrize(
    ("order", "is_change"),
    [("a b done usage", False), ("usage a b done done", False), ("a done b done", True)],
)
def test_a_client_that_stops_at_the_closing_event_has_the_whole_answer(order, is_change):
    def held(names):
        events = (
            (each, "{}") if each[1:] else ("t", f'{{"t":"{each}"}}') for each in names.split()
        )
        return beside(EVENTS, "".join("event: {}\ndata: {}\n\n".format(*e) for e in events), "t")

    assert any(changes(held("a b done"), held(order), lambda *_: False)) == is_change
