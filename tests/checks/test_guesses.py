"""What is a fact, and what only a guess about prose. All the texts are constructed."""

import pytest
from checks.test_promises import AS_JSON, asked, causes, reply
from support.endpoint import calls

from invary_ci import check_response

SENT = "Your refund was sent."


def guessed(response, request):
    checked = check_response(response, request=request)
    assert checked.status == "pass"
    return [each.check for each in checked.guesses]


@pytest.mark.parametrize(
    ("guess", "fact"),
    [
        ("Name it [DATE]_[INST]_[RUN].csv", "[INST] Which day? [/INST] Monday"),
        ("[EOS] stands for end of sale.", SENT + " [EOS]"),
        ("<record> ::= <header> <pad> <body> <eos>", SENT + "<eos>"),
        ("Use the layout <len><pad><crc>", "Monday<pad><pad><pad>"),
        ("Your <unk> was sent.", "Your<unk> was sent."),
        ("It lacks </item> </response> at its end", SENT + "\n</response>"),
        ("Stop tokens:\n- <|im_end|>\n- others", "Stop tokens vary.<|im_end|>"),
        ("Open it as UTF-8, or you get cafÃ©.", "The cafÃ© is open."),
    ],
)
def test_a_token_that_may_be_a_word_is_a_guess(guess, fact):
    assert guessed(reply(guess), asked()) == ["clean_text"]
    assert causes(reply(fact), asked()) == {"clean_text"}


def test_a_stray_word_is_a_guess_but_for_one_character_amid_an_argument():
    assert guessed(reply("Ring twice极 and wait"), asked()) == ["clean_text"]
    assert guessed(reply("Ring twice极 and wait"), asked("抄写")) == []
    assert guessed(reply(calls({"a": "pay by Weixin微信 at home"}, "note")), asked())
    assert causes(reply(calls({"a": "ring twice极 and wait"}, "note")), asked()) == {"clean_text"}


def test_a_loop_of_the_requests_words_is_a_guess_if_the_model_ends_it():
    text, request = "I will wait.\n" * 20, asked("Say I will wait, over and over", max_tokens=99)
    assert guessed(reply(text), request) == ["clean_text"]
    assert causes(reply(text, "length"), request) == {"clean_text"}


@pytest.mark.parametrize(
    ("line", "is_loop"),
    [
        ("Step {}: I check the order again.", True),
        ("Item {}", False),
        ("| {} | waiting for its payment |", False),
        ('{{"order": {}, "state": "waiting"}},', False),
    ],
)
def test_a_loop_with_a_counter_is_a_guess(line, is_loop):
    text = "\n".join(map(line.format, range(60)))
    assert guessed(reply(text, "length"), asked(max_tokens=99)) == ["clean_text"] * is_loop


def test_a_tag_with_a_tools_name_is_a_guess_in_a_fence():
    tag = "<note>\n  <to>Ann</to>\n</note>"
    assert guessed(reply(f"Here is the file:\n```xml\n{tag}\n```"), asked()) == ["no_leaked_call"]
    assert causes(reply(tag), asked()) == {"no_leaked_call"}


def test_blank_lines_that_may_have_been_asked_for_are_a_guess():
    request = asked("Reply with three blank lines.")
    assert guessed(reply("\n\n\n"), request) == ["not_empty"]
    assert causes(reply("\n\n\n"), asked()) == causes(reply(""), request) == {"not_empty"}


def test_a_guess_hides_no_fact():
    fenced = "```xml\n<note><to>Ann</to></note>\n```"
    assert causes(reply("[DATE]_[INST] caf\ufffd"), asked()) == {"clean_text"}
    assert causes(reply(f"{fenced}<|im_end|>"), asked()) == {"clean_text"}
    assert causes(reply(fenced), asked(**AS_JSON)) == {"structured_output"}
    assert causes(reply(f"{fenced}\n<function=note>"), asked()) == {"no_leaked_call"}
    assert causes(reply("\n"), asked("No blank lines", **AS_JSON)) == {"structured_output"}
