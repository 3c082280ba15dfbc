"""Read a CSV, TSV or Parquet file as rows of text, before anything is known about its header."""

import csv
import io
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from skanycbm._data.concepts.tables import factorize
from skanycbm._data.files import parquet
from skanycbm._messages.wording import parameter

MAX_TEXT_BYTES = 256 << 20
MAX_WORKBOOK_BYTES = 1 << 30
"""Most that a workbook may hold once unpacked."""
MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000

WORKBOOKS = ".xlsx", ".xlsm"
UNREAD = ".xls", ".xlsb", ".ods", ".numbers", ".pkl", ".gz", ".zip"
NOT_TEXT = *WORKBOOKS, *parquet.SUFFIXES, *UNREAD

_NO_TABLE = re.compile(
    r"\ufeff?\s*(?:(?P<a_Git_LFS_pointer>version https://git-lfs)"
    r'|(?P<JSON>\{\s*"|\[\s*[\[{"])'
    r"|(?P<a_web_page_or_XML><(?:!doctype|html|\?xml))|(?P<a_PDF>%PDF-))",
    re.IGNORECASE,
)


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
    header_line: int | None = None
    """Known in a format that has a header of its own."""
    floats: Collection[str] = ()
    """The columns that such a format stores as floats, whose spelling is not in doubt."""
    has_index: bool = False
    """Whether such a format marks the first column as pandas' index."""


def read_text(file: Path, encoding: str, *, of_table: bool = True) -> str:
    check_limit(file.stat().st_size, MAX_TEXT_BYTES, "bytes")
    try:
        text = file.read_bytes().decode(encoding)
    except UnicodeError as error:
        examples = parameter("encoding", "cp1252") + " or " + parameter("encoding", "utf-16")
        raise SheetError(
            f"it is not {encoding} text ({error}). Save it as 'CSV UTF-8', or pass its encoding, "
            "such as " + examples + "."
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
    if of_table and (other := _NO_TABLE.match(text)):
        raise SheetError(
            f"it is no table: it begins like {str(other.lastgroup).replace('_', ' ')}. Export or "
            "download the table itself, as .csv, .xlsx or .parquet."
        )
    # Python's csv writer ends lines with the first of these on Windows.
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    check_limit(text.count("\n"), MAX_ROWS, "rows")
    return text.removeprefix("\ufeff")


def check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise SheetError(
            f"it has more than {limit:,} {unit}, which is the limit. Keep only the rows and "
            "columns that are needed, or load it in Python."
        )


def collect(records: Iterable[tuple[int, list[str]]], separator: str | None) -> Grid:
    grid, width = Grid([], [], separator, set()), 0
    for line, cells in records:
        width = max(width, len(cells))
        check_limit((len(grid.rows) + 1) * width, MAX_CELLS, "cells")
        check_limit(len(grid.rows) + 1, MAX_ROWS, "rows")
        # Interned, since a few labels fill millions of cells.
        grid.rows.append(list(map(sys.intern, map(str.strip, cells))))
        grid.lines.append(line)
    return grid


def parse(text: str, separator: str) -> Grid:
    check_limit(0 if separator == " " else text.count(separator), MAX_CELLS, "cells")
    try:
        return collect(_records(text, separator), separator)
    except SheetError:
        # Strict parsing catches stray quotes, but also a stray space after a good one.
        text = re.sub(rf'" +(?={re.escape(separator)}|\n|$)', '"', text)
        return collect(_records(text, separator), separator)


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


def read_parquet(file: Path) -> Grid:
    """As text, so that the same table gives the same result in any format."""
    check_limit(file.stat().st_size, MAX_TEXT_BYTES, "bytes")
    try:
        table = parquet.read_table(file, exact_integers=True)
    except ImportError as error:
        raise SheetError(error) from error
    except (OSError, TypeError, ValueError, NotImplementedError) as error:
        raise SheetError(f"it is no readable Parquet file ({error}). Save it again.") from error
    check_limit(len(table), MAX_ROWS, "rows")
    check_limit(table.size, MAX_CELLS, "cells")
    has_index = table.index.name is not None or not isinstance(table.index, pd.RangeIndex)
    if has_index:
        names = ["" if name is None else name for name in table.index.names]
        table = table.reset_index(names=names, allow_duplicates=True)
    floats = {name for name, dtype in table.dtypes.items() if dtype.kind == "f"}
    texts = []
    for _, column in table.items():
        try:
            codes, values = factorize(column)
        except ValueError as error:
            raise SheetError(error) from None
        texts.append(np.array([*map(str, values), ""], dtype=object)[codes])
    rows = [list(map(str, table.columns)), *map(list, zip(*texts, strict=True))]
    grid = collect(enumerate(rows, start=1), None)
    return grid._replace(header_line=1, floats=floats, has_index=has_index)
