"""Cases from CSV, JSON Lines or xlsx. A row becomes what the same case would be in YAML."""

import csv
import hashlib
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from invary_ci.common.documents import MAX_VALUES, parse_document, too_many
from invary_ci.common.errors import InvaryError, suggest
from invary_ci.common.files import MAX_DOCUMENT_BYTES, decode
from invary_ci.common.node import Node
from invary_ci.project.workbooks import SheetRow, sheet_rows

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx")
_NAME_COLUMNS = ("name", "case", "id")
_CALL_COLUMNS = ("call", "args")
# Each of these is an entry of `assert`, so that a table needs no JSON for the usual ones.
_ASSERTED_LISTS = ("contains", "not_contains", "one_of")
_ASSERTED_TEXTS = ("equals", "regex", "not_regex")
_ASSERT_COLUMNS = (*_ASSERTED_LISTS, *_ASSERTED_TEXTS, "max_chars")
_TEXT_COLUMNS = ("input", "system", "description", "task", "call", *_NAME_COLUMNS, *_ASSERTED_TEXTS)
_NUMBER_COLUMNS = ("samples", "pass_rate")
_NOTES = re.compile("#.*|notes?|comments?|remarks?|备注")  # columns that are only for people
_MOST_ROWS, _MOST_COLUMNS = 200_000, 20_000
_HEADER_WITHIN = 30  # rows; a title, notes and blank rows may stand above it


def read_case_file(data: bytes | bytearray, file: str, keys: Collection[str]) -> dict[str, Node]:
    """`keys` are those that a case of this kind can have."""
    columns = [*_NAME_COLUMNS, *keys, *_ASSERT_COLUMNS, *(_CALL_COLUMNS if "tools" in keys else ())]
    cases: dict[str, Node] = {}
    values = 0
    for row in _case_rows(data, file, columns):
        if (values := values + sum(1 for _ in row.walk())) > MAX_VALUES:
            raise too_many("values", MAX_VALUES, file, row.line)
        given = row.fields(columns)
        names = [given.pop(column) for column in _NAME_COLUMNS if column in given]
        _gather_call(row, given)
        _gather_assertions(row, given)
        # Not the row's number, which would rename every case below a row that is inserted.
        digest = hashlib.sha256(
            ascii(given["input"].value if "input" in given else row.data()).encode()
        )
        row.key = names[0].text().strip() if names else f"row-{digest.hexdigest()[:8]}"
        if row.key in cases:
            what = f"the name `{row.key}`" if names else "the same input"
            cause = f"has {what}, as line {cases[row.key].line} does"
            raise row.error(cause, "Give each row a `name` of its own, or remove one of them.")
        cases[row.key] = row
    if not cases:
        raise InvaryError("holds no case", "Add a row for each case.", file)
    return cases


def _case_rows(data: bytes | bytearray, file: str, columns: Collection[str]) -> Iterator[Node]:
    if file.lower().endswith(".xlsx"):
        return _table_rows(*_below_sheet_header(bytes(data), file, columns), file, columns)
    if file.lower().endswith((".csv", ".tsv")):
        return _table_rows(*_below_header(decode(data, file), file, columns), file, columns)
    return _json_rows(decode(data, file), file)


def _gather_call(row: Node, given: dict[str, Node]) -> None:
    call = {column: given.pop(column) for column in _CALL_COLUMNS if column in given}
    if call and "expect" in given:
        raise row.error("has both `expect` and `call`", "Keep one of them.")
    if call:
        given["expect"] = Node(call, row.file, row.line, key="expect")


def _gather_assertions(row: Node, given: dict[str, Node]) -> None:
    entries = [Node({c: given.pop(c)}, row.file, row.line) for c in _ASSERT_COLUMNS if c in given]
    if entries:
        written = given["assert"].items() if "assert" in given else []
        given["assert"] = Node([*written, *entries], row.file, row.line, key="assert")


def _json_rows(text: str, file: str) -> Iterator[Node]:
    if text.count("\n") > _MOST_ROWS:
        raise too_many("lines", _MOST_ROWS, file)
    for line, written in enumerate(text.split("\n"), 1):
        if written.strip():
            row = _json_node(written, file, line)
            row.value = {
                _column(key): node for key, node in row.entries().items() if _is_given(key, node)
            }
            yield row


def _is_given(key: str, node: Node) -> bool:
    return not _NOTES.fullmatch(_column(key)) and (not node.is_null or _column(key) == "call")


def _json_node(text: str, file: str, line: int) -> Node:
    try:
        whole = parse_document(text, "value.json")
    except InvaryError as error:
        raise InvaryError(error.cause, error.remedy, file, line) from None
    for node in whole.walk():
        node.file, node.line = file, line
    return whole


def _column(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip("\ufeff\u200b \t\xa0\u3000").casefold())


def _table_rows(
    top: SheetRow, rows: Iterable[SheetRow], file: str, columns: Collection[str]
) -> Iterator[Node]:
    header_line, titles = top
    header = [_column(title) for title in titles]
    for title, column in zip(titles, header, strict=True):
        if _NOTES.fullmatch(column):
            continue
        if column and column not in columns:
            remedy = f"{suggest(column, columns)} To have it passed over, begin its title with #."
            raise InvaryError(f"unknown column `{title.strip()}`", remedy, file, header_line)
        if column and header.count(column) > 1:
            raise InvaryError(f"two columns are `{column}`", "Remove one.", file, header_line)
    for line, cells in rows:
        if [_column(cell) for cell in cells] == header:  # as where two exports were joined
            continue
        given = {}
        for at, cell in enumerate(cells):
            column = header[at] if at < len(header) else ""
            if cell.strip() and not column:
                remedy = (
                    "Name the column. In CSV, put text that holds the separator in double quotes."
                )
                raise InvaryError(f"cell {at + 1} has no column title", remedy, file, line)
            if cell.strip() and not _NOTES.fullmatch(column):
                given[column] = _cell(column, cell, file, line)
        if given:
            yield Node(given, file, line)


def _cell(column: str, cell: str, file: str, line: int) -> Node:
    openings = ('["', '[ "') if column in _ASSERTED_LISTS else ("{", "[")  # [1] may be a citation
    if column not in _TEXT_COLUMNS and cell.lstrip().startswith(openings):
        node = _json_node(cell, file, line)
    elif column in _NUMBER_COLUMNS:
        node = Node(
            cell.strip().replace(",", ".") if column == "pass_rate" else cell.strip(), file, line
        )
    else:  # the spaces of a prompt are part of what is tested
        node = Node(
            cell if column in ("input", "system", "task") else cell.strip(), file, line, True
        )
    node.key = column
    return node


def _below_header(
    text: str, file: str, columns: Collection[str]
) -> tuple[SheetRow, Iterator[SheetRow]]:
    """The header is the row that names the most known columns, whichever separator that takes."""
    lines = text.split("\n")
    known, at, separator = max(
        (
            (
                sum(
                    _column(cell.strip(" '\"")) in columns
                    for cell in line.split(separator, _MOST_COLUMNS)
                ),
                at,
                separator,
            )
            for at, line in enumerate(lines[:_HEADER_WITHIN])
            for separator in ",;\t|"
        ),
        key=lambda found: found[0],
    )
    if not known:
        raise _no_header(file)
    # In a single column there is nothing to separate, and a comma is part of the text.
    separator = separator if separator in lines[at] else "\0"
    rows = _rows("\n".join(lines[at:]), file, at, separator, f"{separator} " in lines[at])
    return next(rows), rows


def _below_sheet_header(
    data: bytes, file: str, columns: Collection[str]
) -> tuple[SheetRow, list[SheetRow]]:
    def known(row: SheetRow) -> list[str]:
        return [title for title in map(_column, row[1]) if title in columns]

    def has_cases(top: Sequence[SheetRow]) -> bool:
        """A sheet of notes may well have a `name` or a `description`."""
        return any({*known(row)} - {*_NAME_COLUMNS, "description"} for row in top)

    if not (rows := sheet_rows(data, file, has_cases)):
        raise _no_header(file)
    header = max(rows[:_HEADER_WITHIN], key=lambda row: len(known(row)))
    return header, rows[rows.index(header) + 1 :]


def _no_header(file: str) -> InvaryError:
    remedy = "Begin the table with a row of column titles, such as: name,input,expect"
    return InvaryError("has no header row", remedy, file, 1)


def _rows(text: str, file: str, above: int, separator: str, padded: bool) -> Iterator[SheetRow]:
    csv.field_size_limit(MAX_DOCUMENT_BYTES)
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=padded, strict=True
    )
    line, values = above + 1, 0
    try:
        for number, cells in enumerate(reader):
            if number > _MOST_ROWS:
                raise too_many("rows", _MOST_ROWS, file, line)
            if (values := values + len(cells)) > 2 * MAX_VALUES:  # many may be empty
                raise too_many("cells", 2 * MAX_VALUES, file, line)
            yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        remedy = 'Close the cell\'s quotes, and write a quote inside it as "".'
        raise InvaryError(f"is not valid CSV: {error}", remedy, file, line) from None
