"""Tables on a terminal fit its width, and lose no text."""

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from invary_ci.report.blocks import Code, Mark, Section, Table
from invary_ci.report.columns import text_of, width_of, wrapped
from invary_ci.report.terminal import render_sections

TEXTS = st.text("ab 北京é", max_size=30)


def drawn(rows, width, colour=False):
    table = Table(["case", "result"], rows)
    return render_sections([Section(["weather"], [table])], [], width, colour).splitlines()[2:-1]


def test_columns_line_up_beside_wide_characters():
    assert drawn([[[Code("北京")], ["pass"]], [[Code("tokyo")], ["fail"]]], 80) == [
        "  case   result",
        "  ─────────────",
        "  北京   pass",
        "  tokyo  fail",
    ]


def test_the_widest_column_gives_way_and_keeps_its_colour():
    rows = [[["tokyo"], [Mark("known failure", "warn"), " of the call"]]]
    assert drawn(rows, 20)[2:] == ["  tokyo  known", "         failure of", "         the call"]
    assert "\x1b[33mfailure\x1b[0m of" in drawn(rows, 20, colour=True)[3]


@given(st.lists(TEXTS, max_size=4), st.integers(2, 20))
def test_wrapping_keeps_every_letter_in_its_style(texts, width):
    def letters(styled):
        return [(letter, style) for text, style in styled for letter in text if letter != " "]

    styled = [(text, str(at)) for at, text in enumerate(texts)]
    lines = wrapped(styled, width)
    assert [each for line in lines for each in letters(line)] == letters(styled)
    assert all(width_of(line) <= width for line in lines), list(map(text_of, lines))


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=3), st.integers(20, 70))
def test_no_line_of_a_table_is_wider_than_the_terminal(rows, width):
    lines = drawn([[[left], [right]] for left, right in rows], width)
    assert all(cell_len(line) <= width for line in lines)
