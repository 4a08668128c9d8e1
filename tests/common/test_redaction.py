"""A key that comes back is taken out, however it is spelt or cut."""

import base64
import json
from urllib.parse import quote, unquote

import pytest
from support.endpoint import Raw, calls, completion, error, events, says

from invary_ci.checks.finding import Finding
from invary_ci.common.redaction import REDACTED, Redactor
from invary_ci.wire.response import read_response

KEY = "sk-constructed/0123+4567?89>xyz"
SPELLINGS = {
    "plain": lambda key: key,
    "percent": lambda key: quote(key, safe=""),
    "all percent": lambda key: "".join(f"%{ord(c):02x}" for c in key),
    "percent twice": lambda key: quote(quote(key, safe="")),
    "unicode": lambda key: "".join(f"\\u{ord(c):04X}" for c in key),
    "mixed": lambda key: key.replace("s", "\\u0073").replace("/", "\\/").replace("+", "%2B"),
    "html": lambda key: key.replace("/", "&#x2F;").replace(">", "&gt;"),
    "hex": lambda key: key.encode().hex(),
}


@pytest.mark.parametrize("size", [0, 1, 7])
@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_whole_or_in_fragments(spell, size):
    def body(key):
        text = f"100%25 北京 {spell(key)} and\n{spell(key)}"
        whole = completion(calls(f'{{"key": "{spell(key)}"}}') | {"content": text})
        return ("".join(events(whole, size)) if size else json.dumps(whole)).encode()

    redactor = Redactor([f"Bearer {KEY}"])
    reply = read_response(200, redactor.redact_body(body(KEY)))
    assert reply.choices[0].text == "100%25 北京 [redacted] and\n[redacted]"
    assert json.loads(reply.calls[0].arguments) == {"key": "[redacted]"}
    near_miss = body(KEY.replace("45", "54"))
    assert redactor.redact_body(near_miss) == near_miss


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("before", ["", "Bearer ", "user:"])
def test_a_header_in_base64(encode, before):
    text = encode(f"{before}{KEY}\r\n".encode()).decode()
    left, _, right = unquote(Redactor([KEY]).redact(quote(text))).partition("[redacted]")
    assert len(left + right) <= len(before) * 4 / 3 + 8


def test_calls_whose_fragments_take_turns():
    def event(index, text):
        call = {"function": {"arguments": text}, "index": index}
        return f"data: {json.dumps({'choices': [{'delta': {'tool_calls': [call]}}]})}\n\n"

    body = "".join(event(0, KEY[at : at + 4]) + event(1, "x") for at in range(0, len(KEY), 4))
    reply = read_response(200, Redactor([KEY]).redact_body(f"{body}data: [DONE]\n\n".encode()))
    assert [call.arguments for call in reply.calls] == ["[redacted]", "x" * 8]


@pytest.mark.parametrize("spell", [repr, ascii])
def test_a_password_as_python_writes_it(spell):
    password = 'constructed"żé'
    assert "constructed" not in Redactor([password]).redact(spell(password))


def test_logprobs_do_not_spell_it_out():
    tokens = [{"token": c, "logprob": 0, "bytes": [ord(c)]} for c in KEY for _ in range(2)]
    body = json.dumps({"content": KEY, "logprobs": tokens}).encode()
    redacted = json.loads(Redactor([KEY]).redact_body(body))
    assert redacted["logprobs"] == [{"token": "", "logprob": 0, "bytes": []}] * len(tokens)


def test_nothing_that_a_run_stores_or_shows_holds_it(project, endpoint):
    halves = events(completion(says(KEY)), size=16)
    replies = {
        "stream": Raw("".join(halves), headers={"content-type": f"text/{KEY}"}),
        "error": error(400, message=f"bad URL ?key={quote(KEY, safe='')}"),
        "unusual": Raw("".join(halves).replace('"content"', '"c\\u006fntent"')),
    }
    project.providers({"api_key_env": "MY_KEY"}, p=endpoint(lambda seen: replies[seen.text]))
    project.contract({name: {"input": name} for name in replies}, samples=1)
    ran = project.run("--mode", "record", "--html", "r.html", env={"MY_KEY": KEY})
    everything = ran.text + b"".join(project.snapshot(".").values()).decode()
    assert "sk-constructed" not in everything and "xyz" not in ran.text
    assert "[redacted]" in project.read("cassettes/weather/p/stream.json")
    assert "repeats the key" in ran.result(case="unusual")["problem"]["cause"]


def test_a_secret_that_is_also_the_name_of_a_field_leaves_the_record_whole():
    redacted = Redactor(["evidence"]).redact_in(Finding("check", "the evidence"))
    assert redacted == Finding("check", f"the {REDACTED}")


def test_a_copy_keeps_what_it_learns_to_itself():
    shared = Redactor(["zq9-known-to-all"])
    own = shared.copy()
    own.add("zq9-met-in-one-case", "token")
    assert own.redact("zq9-known-to-all zq9-met-in-one-case") == "[redacted] [redacted:token]"
    assert (shared.finds("zq9-met-in-one-case"), shared.value_of("token")) == (False, None)
