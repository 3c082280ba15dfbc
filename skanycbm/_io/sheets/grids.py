"""Read a CSV, TSV or xlsx file as rows of text, before anything is known about its header."""

import csv
import datetime
import io
import re
import sys
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from skanycbm._messages import choices, listing, parameter

MAX_TEXT_BYTES = 256 << 20
MAX_WORKBOOK_BYTES = 1 << 30
"""Most that a workbook may hold once unpacked."""
MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000

SEARCHED_ROWS = 100
"""Rows, from the top, among which the header is looked for."""

SEPARATORS = ("\t", ";", "|", ",")
"""A tie goes to the first: commas also serve as decimal marks, and in prose."""


class SheetError(Exception):
    """What is wrong in a file, and the remedy; the caller adds the file's name."""


class Grid(NamedTuple):
    """Rows of stripped cells, the line on which each begins, and a text file's separator.

    `exact` holds the fractions that a workbook stores as numbers, whose point is not in doubt.
    """

    rows: list[list[str]]
    lines: list[int]
    separator: str | None
    exact: set[str]


def read_grid(
    file: Path, sheet: str | None, encoding: str, separator: str | None, id_column: str | None
) -> Grid:
    """Read a workbook or delimited text, as the suffix says; `id_column` helps find the sheet."""
    suffix = file.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".json", ".pkl", ".gz", ".zip"):
        raise SheetError(f"{suffix} files are not read. Save the table as .csv or .xlsx.")
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(file, sheet, id_column)
    if sheet is not None:
        raise SheetError(
            parameter("sheet", sheet) + " was given, but only a workbook has sheets. Omit it."
        )
    _check_limit(file.stat().st_size, MAX_TEXT_BYTES, "bytes")
    try:
        text = file.read_bytes().decode(encoding)
    except UnicodeError as error:
        raise SheetError(
            f"it is not {encoding} text ({error}). Save it as 'CSV UTF-8', or pass its encoding, "
            "such as "
            + parameter("encoding", "cp1252")
            + " or "
            + parameter("encoding", "utf-16")
            + "."
        ) from None
    except LookupError:
        raise SheetError(
            parameter("encoding", encoding) + " is unknown. Try 'cp1252' or 'utf-16'."
        ) from None
    if "\0" in text:
        raise SheetError(
            "it holds zero bytes, so it is corrupt, no table, or UTF-16. Save it as 'CSV UTF-8', "
            "or pass " + parameter("encoding", "utf-16") + "."
        )
    return _read_text(text.removeprefix("\ufeff"), separator, "\t" if suffix == ".tsv" else ",")


def _check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise SheetError(
            f"it has more than {limit:,} {unit}, which is the limit. Keep only the labelled rows "
            "and the concept columns, or pass a DataFrame as concepts."
        )


def _collect(records: Iterable[tuple[int, list[str]]], separator: str | None) -> Grid:
    grid, width = Grid([], [], separator, set()), 0
    for line, cells in records:
        width = max(width, len(cells))
        _check_limit((len(grid.rows) + 1) * width, MAX_CELLS, "cells")
        _check_limit(len(grid.rows) + 1, MAX_ROWS, "rows")
        # Interned, since a few labels fill millions of cells.
        grid.rows.append(list(map(sys.intern, map(str.strip, cells))))
        grid.lines.append(line)
    return grid


def _read_text(text: str, separator: str | None, usual: str) -> Grid:
    # Python's csv writer ends lines with the first of these on Windows.
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\u200b", "")
    _check_limit(text.count("\n"), MAX_ROWS, "rows")
    if hint := re.match(r'"?sep=(.)"?(?=\n)', text):
        separator, text = separator or hint[1], text[hint.end() :]
    separator = separator or _find_separator(text[: 1 << 20], usual)
    _check_limit(text.count(separator), MAX_CELLS, "cells")
    # Strict parsing catches stray quotes, but would refuse a stray space after a good one.
    text = re.sub(rf'" +(?={re.escape(separator)}|\n|$)', '"', text)
    return _collect(_records(text, separator), separator)


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise SheetError(
            f"line {line} has a quote that is not closed, or a huge cell ({error}). Close the "
            "quote, and double any quote inside a quoted cell; or the file was cut short."
        ) from None


def _find_separator(sample: str, usual: str) -> str:
    """The separator that splits the most lines into one same number of cells."""

    def agreement(separator: str) -> int:
        rows = csv.reader(io.StringIO(sample), delimiter=separator, skipinitialspace=True)
        try:
            widths = Counter(len(row) for row in islice(filter(None, rows), 200) if len(row) > 1)
        except csv.Error:
            return 0
        return max(widths.values(), default=0)

    best = max(SEPARATORS, key=agreement)
    return best if agreement(best) else usual


def _read_workbook(file: Path, sheet: str | None, id_column: str | None) -> Grid:
    try:
        with zipfile.ZipFile(file) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        _check_limit(unpacked, MAX_WORKBOOK_BYTES, "bytes unpacked")
        formulas: list[tuple[int, int]] = []
        exact: set[str] = set()
        with warnings.catch_warnings():
            # openpyxl warns of styles and drop-down lists that it would lose on saving.
            warnings.filterwarnings("ignore", module="openpyxl")
            with closing(_load(file, results=False)) as book:
                sheet = _choose_sheet(book, sheet, id_column)
                grid = _collect(_sheet_rows(book[sheet], formulas, exact), None)._replace(
                    exact=exact
                )
            if formulas:
                with closing(_load(file, results=True)) as book:
                    _fill_results(grid, book[sheet], set(formulas))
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
    import openpyxl

    book = openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)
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
        raise SheetError(
            f"it has the sheets {listing(used)}. Choose one, as in "
            + parameter("sheet", used[0])
            + "."
        )
    return (used or names)[0]


def _has_column(sheet: Any, name: str) -> bool:
    cells = (cell for row in islice(sheet.values, SEARCHED_ROWS) for cell in row)
    return any(isinstance(cell, str) and cell.strip().lower() == name.lower() for cell in cells)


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


def _fill_results(grid: Grid, sheet: Any, formulas: set[tuple[int, int]]) -> None:
    for line, row in enumerate(sheet.iter_rows(), start=1):
        for index, cell in enumerate(row):
            if (line, index) not in formulas:
                continue
            if cell.value is None and cell.data_type == "n":
                raise SheetError(
                    f"cell {cell.coordinate} holds {grid.rows[line - 1][index]!r}, a formula that "
                    "was never calculated. Open the workbook in a spreadsheet program and save it."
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
    return str(value).replace("\u200b", "")
