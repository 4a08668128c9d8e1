"""The rows of an xlsx workbook's sheets, as text. It needs the `xlsx` extra."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

from invary_ci.common.documents import too_many
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import MAX_DOCUMENT_BYTES, MEGABYTE
from invary_ci.common.text import clip

SheetRow = tuple[int, list[str]]  # its number, and its cells

_MOST_UNPACKED = 2 * MAX_DOCUMENT_BYTES
_MOST_TAGS = 1_000_000  # openpyxl's time goes by these, and not by bytes
_MOST_CELLS = 2_000_000  # with the empty ones, which cost a file nothing
_OLE_MARK = b"\xd0\xcf\x11\xe0"
_PADDED = re.compile("0{2,20}")  # the number format of a code such as 00123
_SAVE_AGAIN = "Open it in a spreadsheet program, and save it again as .xlsx or .csv."


def sheet_rows(
    data: bytes, file: str, has_cases: Callable[[Sequence[SheetRow]], bool]
) -> list[SheetRow]:
    """Of the one visible sheet that has cases, or none."""
    try:
        import openpyxl
    except ImportError:
        remedy = "Install it with `pip install 'invary-ci[xlsx]'`, or save the file as CSV."
        raise InvaryError("needs the `xlsx` extra", remedy, file) from None
    if data.startswith(_OLE_MARK):
        remedy = "Save it as .xlsx, with no password."
        raise InvaryError("has a password, or is in the old .xls format", remedy, file)
    try:
        _refuse_oversized(data, file)
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it drops
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(data), True, data_only=only, keep_links=False)
                for only in (True, False)
            )
            visible = (sheet for sheet in values.worksheets if sheet.sheet_state == "visible")
            cells = _cells_by_sheet(visible, file)
            titles = [title for title, rows in cells.items() if has_cases(_texts(rows[:30]))]
            if len(titles) > 1:
                cause = f"has cases on both `{clip(titles[0])}` and `{clip(titles[1])}`"
                raise InvaryError(cause, "Put them on one sheet, or hide the others.", file)
            if not titles:
                return []
            _refuse_unknown_values(cells[titles[0]], formulas[titles[0]], file)
            return _texts(cells[titles[0]])
    except InvaryError:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        cause = f"is damaged, or no xlsx workbook: {clip(str(error) or type(error).__name__, 100)}"
        raise InvaryError(cause, _SAVE_AGAIN, file) from None


def _refuse_oversized(data: bytes, file: str) -> None:
    """zipfile unpacks no more than a part's stated size."""
    remedy = "Keep only the cases in it, split it, or save it as CSV."
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts, tags = archive.infolist(), 0
        if sum(part.file_size for part in parts) > _MOST_UNPACKED:
            cause = f"unpacks to more than the limit of {_MOST_UNPACKED // MEGABYTE} MB"
            raise InvaryError(cause, remedy, file)
        for part in parts:
            with archive.open(part) as stream:
                content = stream.read(_MOST_UNPACKED)
            if b"<!DOCTYPE" in content.replace(b"\0", b""):  # its entities could swell it
                raise InvaryError("declares an XML document type", _SAVE_AGAIN, file)
            if (tags := tags + content.count(b"<")) > _MOST_TAGS:
                raise InvaryError(f"is past the limit of {_MOST_TAGS:,} XML tags", remedy, file)


def _cells_by_sheet(sheets: Any, file: str) -> dict[str, list[Sequence[Any]]]:
    found: dict[str, list[Sequence[Any]]] = {}
    count = 0
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs state too few rows, and the rest would be lost
        rows = found.setdefault(sheet.title, [])
        for row in sheet.iter_rows():
            if (count := count + 1 + len(row)) > _MOST_CELLS:
                raise too_many("cells", _MOST_CELLS, file, len(rows) + 1)
            rows.append(row)
    return found


def _refuse_unknown_values(rows: list[Sequence[Any]], formulas: Any, file: str) -> None:
    """Either would become a prompt or an expectation that nobody wrote."""
    formulas.reset_dimensions()
    for number, (row, written) in enumerate(zip(rows, formulas.iter_rows(), strict=True), 1):
        for cell, source in zip(row, written, strict=True):
            if cell.data_type == "e":
                cause = f"cell {cell.coordinate} holds the error {clip(str(cell.value), 20)}"
                raise InvaryError(cause, "Mend its formula.", file, number)
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                cause = f"cell {source.coordinate} holds a formula that was never calculated"
                raise InvaryError(cause, _SAVE_AGAIN, file, number)


def _texts(rows: Sequence[Sequence[Any]]) -> list[SheetRow]:
    return [(number, list(map(_text, row))) for number, row in enumerate(rows, 1) if row]


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            digits = str(value) if isinstance(value, int) else f"{value:.15g}"  # as Excel shows it
            padded = _PADDED.fullmatch(cell.number_format or "")
            return digits.zfill(len(padded[0])) if padded else digits
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
    # Excel spells a carriage return so, and openpyxl leaves it.
    return str(value).replace("_x000D_", "\r").replace("\r\n", "\n").replace("\r", "\n")
