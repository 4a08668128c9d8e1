import datetime
import io
import sys
import zipfile

import openpyxl
import pytest

from invary_ci.common.errors import InvaryError
from invary_ci.kinds.loader import load_suites
from invary_ci.project.config import load_project
from invary_ci.results.report import Report
from invary_ci.review.base import Base
from invary_ci.review.weakening import find_weakenings

SHEET = "xl/worksheets/sheet1.xml"
ROWS = [["name", "input", "expect"], ["a", "退款\n两行 ", "NO"]]


def workbook(*sheets, edit=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    if edit:
        edit(book)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def patched(data, old, new):
    with zipfile.ZipFile(io.BytesIO(data)) as source:
        parts = {name: source.read(name) for name in source.namelist()}
    assert old in parts[SHEET]
    parts[SHEET] = parts[SHEET].replace(old, new)
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return saved.getvalue()


def load(project, data):
    project.write("suites/cases.xlsx", data)
    suite = {"kind": "canary", "providers": ["kimi"], "cases": {"file": "cases.xlsx"}}
    project.write("suites/s.yaml", suite)
    return load_suites(load_project(project.root))[0]


def test_cells_read_as_they_were_typed(project):
    def edit(book):
        book.worksheets[1]["C6"].number_format = "00000"
        book.worksheets[2].sheet_state = "hidden"

    rows = [["Cases of March"], [], ["Name", "Input", "Expect", "备注", "contains"]]
    rows += [
        [1, "退款\n两行 ", 0.1 + 0.2, "seen", "[1]"],
        [],
        ["b", datetime.date(2026, 1, 2), 123],
    ]
    suite = load(project, workbook([["name"], ["Ann"]], rows, ROWS, edit=edit))
    assert [
        (c.name, c.line, c.base.prompt.messages[0]["content"], c.expect) for c in suite.cases
    ] == [
        ("1", 4, "退款\n两行 ", "0.3"),
        ("b", 6, "2026-01-02", "00123"),
    ]
    assert [each.key for each in suite.cases[0].assertions] == ["contains"]


def test_a_formula_gives_its_value_and_a_wrong_size_loses_no_row(project):
    data = patched(workbook([*ROWS, ["b", "x", "=1+1"]]), b'ref="A1:C3"', b'ref="A1"')
    data = patched(data, b"</f>", b"</f><v>2</v>")
    assert [case.expect for case in load(project, data).cases] == ["NO", "2"]


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: b"", "damaged"),
        (lambda: b"name,input\na,b\n", "no xlsx workbook"),
        (lambda: workbook(ROWS)[:-200], "damaged"),
        (lambda: b"\xd0\xcf\x11\xe0" + bytes(600), "password"),
        (lambda: patched(workbook(ROWS), b"</sheetData>", b""), "damaged"),
        (lambda: patched(workbook(ROWS), b"<worksheet", b"<!DOCTYPE a><worksheet"), "type"),
        (lambda: patched(workbook(ROWS), b"<sheetData>", b" " * 40_000_000), "unpacks to"),
        (lambda: patched(workbook(ROWS), b"<sheetData>", b"<a/>" * 1_100_000), "XML tags"),
        (lambda: patched(workbook(ROWS), b'<row r="2"', b'<row r="999999999"'), "cells"),
        (lambda: workbook([]), "no header"),
        (lambda: workbook(ROWS[:1]), "no case"),
        (lambda: workbook(ROWS, ROWS), "on both"),
        (lambda: workbook([*ROWS, ["b", "x", "=1+1"]]), "C3 holds a formula"),
        (lambda: workbook([*ROWS, ["b", "#REF!"]]), "B3 holds the error"),
        (lambda: workbook([["input", "expcet"], ["a", "b"]]), "unknown column"),
    ],
)
def test_a_bad_workbook_is_refused_by_name(project, make, said):
    with pytest.raises(InvaryError) as raised:
        load(project, make())
    error = raised.value
    assert said in error.cause and error.file == "suites/cases.xlsx" and error.remedy


def test_without_the_extra_it_says_what_to_install(project, monkeypatch):
    data = workbook(ROWS)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InvaryError) as raised:
        load(project, data)
    assert "invary-ci[xlsx]" in raised.value.remedy


def test_a_removed_row_shows_in_the_review(project):
    suite, old = load(project, workbook(ROWS)), workbook([*ROWS, ["b", "x"]])
    base = Base({}, {suite.file: project.read(suite.file)}, lambda name: old)
    report = Report(mode="replay", results=())
    (found,) = find_weakenings(base, load_project(project.root), [suite], {}, report)
    assert found.what == "removed the case `s / b`"
