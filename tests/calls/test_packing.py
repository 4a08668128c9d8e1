"""Large requests in a cassette. All traffic here is constructed."""

import json
import random
from base64 import b64encode

import httpx
import pytest
import vcr
from hypothesis import given, settings
from hypothesis import strategies as st

from invary_ci import InvaryError, vcr_serializer
from invary_ci.calls import cassette_file
from invary_ci.calls.captures.reading import read_capture
from invary_ci.calls.cassette import Cassette, FormerRequest, Interaction, Slot
from invary_ci.calls.cassette_file import parse_cassette, read_cassette, write_cassette
from invary_ci.calls.packing import Packed, Packer, Repeat, Unpacker
from invary_ci.wire.request import request_bytes

URL = "http://127.0.0.1:1/v1/chat/completions"


def words(seed, count, between=" "):
    return between.join(random.Random(seed).choices(["parcel", "late", "退款", "shop"], k=count))


def call(sample, turn, request):
    message = {"role": "assistant", "content": f"step {sample} {turn}"}
    body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
    return Interaction(Slot("plain", sample, turn), URL, request, 200, "text/plain", body, "t", 1)


def conversation(messages_at, turns, samples):
    tools = [{"name": f"tool{n}", "description": words(n, 20)} for n in range(40)]
    return [
        call(sample, turn, request_bytes({"messages": messages_at(sample, turn), "tools": tools}))
        for sample in range(samples)
        for turn in range(turns)
    ]


PROMPT = words("prompt", 5000)
RESULTS = [words(n, 500) for n in range(60)]
IMAGE = "data:image/png;base64," + b64encode(random.Random(0).randbytes(300_000)).decode()


def history(sample, turn):
    said = ((f"step {sample} {n}", RESULTS[n]) for n in range(turn))
    return [{"content": text} for pair in said for text in pair]


SHAPES = {
    "growing": lambda s, t: [{"content": PROMPT}, *history(s, t)],
    "a sliding window": lambda s, t: [{"content": PROMPT}, *history(s, t)[-12:]],
    "one growing text": lambda s, t: [{"content": " ".join(m["content"] for m in history(s, t))}],
    "a prompt that varies": lambda s, t: [{"content": f"{s} {t} {PROMPT} {t} {PROMPT[::-1]}"}],
    "two speakers": lambda s, t: [{"content": words(t % 2, 5000)}, *history(s, t)],
}


def written(tmp_path, calls):
    write_cassette(tmp_path / "c.json", Cassette(calls))
    found = read_cassette(tmp_path / "c.json", "c")
    assert found.state == "recorded"
    assert [each.request for each in found.interactions] == [each.request for each in calls]
    return (tmp_path / "c.json").read_text()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_cassette_grows_with_new_text(tmp_path, shape):
    calls = conversation(SHAPES[shape], turns=60, samples=3)
    assert len(written(tmp_path, calls).encode()) < 300_000 + 3000 * len(calls)


def test_an_image_is_stored_once(tmp_path):
    def messages_at(sample, turn):
        return [{"content": [{"text": words(f"{sample} {turn}", 9)}, {"url": IMAGE}]}]

    assert written(tmp_path, conversation(messages_at, 3, 3)).count(IMAGE[-200:]) == 1


def test_an_upload_is_stored_once(tmp_path):
    audio = random.Random(0).randbytes(100_000)
    calls = [call(n, 0, b"--%d\r\n%s--%d" % (n, audio, n)) for n in range(10)]
    assert len(written(tmp_path, calls).encode()) < 300_000


def test_an_edit_to_a_long_prompt_changes_one_of_its_lines(tmp_path):
    lines = [f"Rule {n}: {words(n, 15)}" for n in range(100)]
    before, after = (
        set(written(tmp_path, [call(0, 0, request_bytes({"system": text}))]).splitlines())
        for text in ("\n".join(lines), "\n".join(lines).replace("Rule 50", "Law 50"))
    )
    (line,) = [line for line in after - before if '"digest"' not in line and '"id"' not in line]
    assert "Law 50" in line and len(line) < 200


def test_requests_share_their_text_in_memory(tmp_path):
    calls = conversation(SHAPES["growing"], 20, 3)
    found = parse_cassette(written(tmp_path, calls), "c").interactions
    held = {id(piece): len(piece) for each in found for piece in each.sent}
    assert sum(held.values()) < sum(len(each.request) for each in calls) / 20


PARTS = [
    b"\xff",
    b"\\",
    b"\\n",
    b'"},{"',
    b" ",
    b"\0",
    b"x" * 600,
    words(1, 60).encode(),
    b"y" * 70,
]


@settings(max_examples=150, deadline=None)
@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=12).map(b"".join), max_size=6))
def test_any_bytes_come_back(requests):
    packer, unpacker = Packer(), Unpacker()
    for request in requests:
        found = unpacker.unpack(packer.pack(request))
        assert (b"".join(found.pieces), found.is_edited) == (request, False)


def test_references_cannot_double_without_end():
    unpacker, name, count = Unpacker(), "0" * 12, 1
    found = unpacker.unpack(Packed(name, ["x" * 1000]))
    while found:
        found, count = unpacker.unpack(Packed(name, [Repeat(f"{name} 1-{count}")] * 2)), count * 2
    assert count < 1_000_000


def test_a_former_request_is_packed_too(tmp_path):
    former = {"plain": FormerRequest("digest", PROMPT + " before")}
    write_cassette(tmp_path / "c.json", Cassette([call(0, 0, PROMPT.encode())], former))
    assert read_cassette(tmp_path / "c.json", "c").former_requests == former
    assert (tmp_path / "c.json").stat().st_size < 1.2 * len(PROMPT.encode())


@pytest.mark.parametrize("serializer", ["json", "invary"])
def test_vcrpy_plays_every_reply_and_with_our_serializer_matches_bodies(tmp_path, serializer):
    calls = conversation(SHAPES["growing"], 3, 1)
    written(tmp_path, calls)
    recorder = vcr.VCR(serializer=serializer, record_mode="none")
    recorder.register_serializer("invary", vcr_serializer)
    is_ours = serializer == "invary"
    with (
        recorder.use_cassette(str(tmp_path / "c.json"), match_on=["uri", *["raw_body"] * is_ours]),
        httpx.Client(trust_env=False) as client,
    ):
        for each in calls[:: -1 if is_ours else 1]:
            assert client.post(URL, content=each.request).content == each.body


def test_check_and_import_get_whole_requests(tmp_path):
    calls = conversation(SHAPES["growing"], 3, 2)
    written(tmp_path, calls)
    found = read_capture(tmp_path / "c.json", "c")
    assert [each.request for each in found] == [json.loads(each.request) for each in calls]


def test_a_file_too_large_to_write_still_opens(tmp_path, monkeypatch):
    calls = conversation(SHAPES["growing"], 2, 1)
    text = written(tmp_path, calls)
    monkeypatch.setattr(cassette_file, "MOST_WRITTEN_BYTES", 1000)
    with pytest.raises(InvaryError, match="GitHub"):
        write_cassette(tmp_path / "c.json", read_cassette(tmp_path / "c.json", "c"))
    assert (tmp_path / "c.json").read_text() == text
