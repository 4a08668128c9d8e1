"""Tables on a terminal fit its width, and lose no text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from invary_ci.report.blocks import Code, Mark, Section, Table
from invary_ci.report.terminal import render_sections

TEXTS = st.text("xy 北京é", max_size=30)


def drawn(rows, width, colour=False):
    table = Table(["case", "result"], rows)
    return render_sections([Section(["weather"], [table])], [], width, colour).splitlines()[1:-1]


def test_columns_line_up_beside_wide_characters():
    assert drawn([[[Code("北京")], ["pass"]], [[Code("tokyo")], ["fail"]]], 80) == [
        "",
        "  case   result",
        "  ─────────────",
        "  北京   pass",
        "  tokyo  fail",
    ]


def test_the_widest_column_gives_way_and_keeps_its_colour():
    rows = [[["tokyo"], [Mark("known failure", "warn"), " of the call"]]]
    assert drawn(rows, 20)[3:] == ["  tokyo  known", "         failure of", "         the call"]
    assert "\x1b[33mfailure\x1b[0m of" in drawn(rows, 20, colour=True)[4]


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("width", [26, 40, 100])
def test_a_cell_is_neither_markup_nor_a_terminal_command(width, colour):
    words = ["[red]a[/red]", "[/b]", ":smile:", "\x1b[2J"]
    shown = "\n".join(drawn([[[Code(" ".join(words))], ["inconclusive"]]], width, colour))
    assert all(word.replace("\x1b", "\\u001b") in shown for word in words)


@given(st.lists(TEXTS, max_size=4), st.integers(20, 40))
def test_wrapping_keeps_every_letter(texts, width):
    shown = "".join(drawn([[[], [Mark(text, "warn") for text in texts]]], width))
    assert [c for c in shown if c in "xy北京é"] == list("".join(texts).replace(" ", ""))


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=3), st.integers(20, 70))
def test_no_line_of_a_table_is_wider_than_the_terminal(rows, width):
    lines = drawn([[[left], [right]] for left, right in rows], width)
    assert all(cell_len(line) <= width for line in lines)
