"""Read a worksheet of an xlsx file as rows of text. Importing this module imports openpyxl."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from skanycbm._data.files.sheets import grids
from skanycbm._data.files.sheets.grids import Grid, SheetError, check_limit, collect
from skanycbm._data.files.sheets.headers import SEARCHED_ROWS, has_name
from skanycbm._messages.wording import choices, listing, parameter


def read_workbook(file: Path, sheet: str | None, id_column: str | None) -> Grid:
    try:
        with zipfile.ZipFile(file) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            check_limit(unpacked, grids.MAX_WORKBOOK_BYTES, "bytes unpacked")
            # A library that cannot calculate asks for it with this; openpyxl assumes it of all.
            settings = [archive.read(n) for n in archive.namelist() if n.endswith("workbook.xml")]
            stale = any(re.search(rb'fullCalcOnLoad="(1|true)"', xml) for xml in settings)
        formulas: list[tuple[int, int]] = []
        exact: set[str] = set()
        with warnings.catch_warnings():
            # openpyxl warns of styles and drop-down lists that it would lose on saving.
            warnings.filterwarnings("ignore", module="openpyxl")
            with closing(_load(file, results=False)) as book:
                sheet = _choose_sheet(book, sheet, id_column)
                grid = collect(_sheet_rows(book[sheet], formulas, exact), None)
                grid.exact.update(exact)
            if formulas:
                with closing(_load(file, results=True)) as book:
                    _fill_results(grid, book[sheet], set(formulas), stale)
        return grid
    except (SheetError, MemoryError, PermissionError, ImportError):
        raise
    # Damaged bytes surface as zip, zlib, XML, key and type errors alike.
    except Exception as error:
        raise SheetError(
            f"it is cut short, corrupt, locked by a password or no xlsx workbook ({error}). Save "
            "it again as .xlsx or .csv."
        ) from error


def _load(file: Path, results: bool) -> Any:
    # From memory, since a sheet that is not read to its end would leave the file open.
    content = io.BytesIO(file.read_bytes())
    book = openpyxl.load_workbook(content, read_only=True, data_only=results, keep_links=False)
    for sheet in book.worksheets:
        # Some programs declare a wrong size, which would cut rows off or pad them by the million.
        sheet.reset_dimensions()
    return book


def _choose_sheet(book: Any, sheet: str | None, id_column: str | None) -> str:
    names = [page.title for page in book.worksheets]
    if sheet is not None:
        if sheet not in names:
            raise SheetError(parameter("sheet", sheet) + f" is not in it. {choices(sheet, names)}")
        return sheet
    used = [
        page.title
        for page in book.worksheets
        if page.sheet_state == "visible"
        and any(value is not None for row in page.values for value in row)
    ]
    if len(used) > 1 and id_column:
        used = [name for name in used if _has_column(book[name], id_column)] or used
    if len(used) > 1:
        example = parameter("sheet", used[0])
        raise SheetError(f"it has the sheets {listing(used)}. Choose one, as in " + example + ".")
    return (used or names)[0]


def _has_column(sheet: Any, name: str) -> bool:
    return any(has_name(row, [name]) for row in islice(sheet.values, SEARCHED_ROWS))


def _sheet_rows(
    sheet: Any, formulas: list[tuple[int, int]], exact: set[str]
) -> Iterator[tuple[int, list[str]]]:
    for line, row in enumerate(sheet.iter_rows(), start=1):
        cells = list(row)
        # A cell that only has a style is no cell, but one that holds empty text is.
        while cells and cells[-1].value is None and cells[-1].data_type == "n":
            cells.pop()
        formulas += [(line, index) for index, cell in enumerate(cells) if cell.data_type == "f"]
        yield line, [_as_text(cell, exact) for cell in cells]


def _fill_results(grid: Grid, sheet: Any, formulas: set[tuple[int, int]], stale: bool) -> None:
    cells = {
        (line, index): cell
        for line, row in enumerate(sheet.iter_rows(), start=1)
        for index, cell in enumerate(row)
        if (line, index) in formulas
    }
    # XlsxWriter stores 0 as the result of every formula.
    made_up = stale and all(cell.value == 0 and cell.data_type == "n" for cell in cells.values())
    for (line, index), cell in cells.items():
        if made_up or (cell.value is None and cell.data_type == "n"):
            raise SheetError(
                f"cell {cell.coordinate} holds {grid.rows[line - 1][index]!r}, a formula that was "
                "never calculated. Open the workbook in a spreadsheet program, recalculate and "
                "save."
            )
        grid.rows[line - 1][index] = _as_text(cell, grid.exact).strip()


def _as_text(cell: Any, exact: set[str]) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    elif isinstance(value, float):
        exact.add(str(value))
    # An id that shows as 007 is stored as 7, with the format 000.
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return unescape(str(value)).replace("\u200b", "")
