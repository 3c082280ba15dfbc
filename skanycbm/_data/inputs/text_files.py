"""Texts from a table, from JSON Lines, or from a file with one on each line.

Prose is full of commas and quotes, so nothing is guessed from the texts: the header alone says
where a table starts and what parts its cells.
"""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pandas as pd

from skanycbm._data.files.sheets import grids, reader
from skanycbm._data.files.sheets.grids import SEARCHED_ROWS, SEPARATORS, Grid, SheetError
from skanycbm._data.inputs.texts import is_chat
from skanycbm._messages.wording import brief, choices, listing, parameter, warn

USUAL_COLUMNS = "text", "messages"
JSON_LINES = ".jsonl", ".ndjson", ".json"

NO_SEPARATOR = "\0"
"""For a table of one column. A file that holds this character is refused."""


def read_texts(
    path: str,
    *,
    text_column: str | None = None,
    id_column: str | None = None,
    ids: Any = None,
    sheet: str | None = None,
    header_line: int | None = None,
    sep: str | None = None,
    encoding: str = "utf-8",
) -> tuple[pd.DataFrame, str]:
    """The file's cells as they were typed, with "" for a blank, and the texts' column.

    In JSON Lines, a cell may be a chat.
    """
    reader.check_options(id_column, ids, sep, None)
    wanted = USUAL_COLUMNS if text_column is None else (text_column.lower(),)
    with reader.reading(path) as file:
        suffix = file.suffix.lower()
        if sheet is not None or suffix in grids.NOT_TEXT:
            grid = reader.grid_of(file, sheet, id_column, encoding, sep)
            header_line = header_line or grid.header_line or _line_with(grid, wanted)
        elif suffix in JSON_LINES:
            grid = _json_lines(grids.read_text(file, encoding, of_table=False))
        else:
            text = grids.read_text(file, encoding, of_table=suffix != ".txt")
            told = any(option is not None for option in (text_column, id_column, header_line, sep))
            if suffix == ".txt" and not told and not _has_header(text, wanted):
                grid = _plain_lines(text)
            else:
                grid = _table(text, wanted, header_line, sep, suffix != ".csv")
        table = reader.cells_of(grid, file, id_column, ids, header_line)
        return table, _text_column(table, text_column)


def read_facts(
    path: str,
    *,
    id_column: str | None = None,
    ids: Any = None,
    sheet: str | None = None,
    header_line: int | None = None,
    sep: str | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """The cells of a table that has no column of texts to go by, and is read as a label sheet."""
    reader.check_options(id_column, ids, sep, None)
    with reader.reading(path) as file:
        grid = reader.grid_of(file, sheet, id_column, encoding, sep)
        return reader.cells_of(grid, file, id_column, ids, header_line)


def _text_column(table: pd.DataFrame, name: str | None) -> str:
    if name is not None:
        if name not in table:
            raise SheetError(
                parameter("text_column", name) + f" is not a column. {choices(name, table)}"
            )
        return name
    for usual in USUAL_COLUMNS:
        if len(found := [column for column in table if column.lower() == usual]) == 1:
            return found[0]
    first, *others = table.columns
    is_sentence = len(first.split()) > 3 or first.endswith((".", "!", "?"))
    if others or is_sentence:
        raise SheetError(
            f"its header has {listing(table)}, and no column called 'text'. Name one with "
            + parameter("text_column")
            + ". Texts without a header go in a .txt file, one on each line."
        )
    return first


def _line_with(grid: Grid, wanted: tuple[str, ...]) -> int | None:
    top = zip(grid.lines[:SEARCHED_ROWS], grid.rows, strict=False)
    return next((line for line, cells in top if _names_one_of(cells, wanted)), None)


def _names_one_of(cells: list[str], wanted: tuple[str, ...]) -> bool:
    return any(cell.strip().lower() in wanted for cell in cells)


# One text on each line


def _plain_lines(text: str) -> Grid:
    lines = ["text", *text.rstrip().split("\n")]
    if not text.strip():
        raise SheetError("it is empty. Write one text on each line.")
    return grids.collect(enumerate([line] for line in lines), None)._replace(header_line=0)


def _has_header(text: str, wanted: tuple[str, ...]) -> bool:
    """Whether the first line names a column of texts, among names that are single words."""
    first = text.partition("\n")[0]
    splits = (_cells(first, separator) for separator in SEPARATORS)
    return any(_names_one_of(cells, wanted) and " " not in "".join(cells) for cells in splits)


# JSON Lines


def _json_lines(text: str) -> Grid:
    records = {
        number: _record(line, number)
        for number, line in enumerate(text.split("\n"), start=1)
        if line.strip()
    }
    if not records:
        raise SheetError("it is empty. Write one JSON object on each line.")
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    grids.check_limit(len(names) * len(records), grids.MAX_CELLS, "cells")
    rows = [[_cell(record.get(name)) for name in names] for record in records.values()]
    return Grid([names, *rows], [0, *records], None, set(), header_line=0)


def _record(line: str, number: int) -> dict[str, Any]:
    remedy = 'Write one object on each line, such as {"text": "Lovely!"}.'
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise SheetError(f"line {number} is not JSON by itself ({error}). {remedy}") from None
    record = {"text": value} if isinstance(value, str) or is_chat(value) else value
    if not isinstance(record, dict):
        raise SheetError(f"line {number} holds {brief(value, 60)}. {remedy}")
    return record


def _cell(value: Any) -> Any:
    """Lists and objects stay as they are, so that none is taken for a text."""
    if isinstance(value, list | dict):
        return value
    return "" if value is None else str(value).strip()


# Tables


def _table(
    text: str, wanted: tuple[str, ...], header_line: int | None, sep: str | None, may_be_bare: bool
) -> Grid:
    """With `may_be_bare`, the file's quotes may be no more than characters, as in many a TSV."""
    text, sep = grids.without_hint(text, sep)
    lines = text.split("\n")
    top, separator = _find_header(lines, wanted, header_line, sep)
    lines[:top] = [""] * top
    width = len(_cells(lines[top], separator))
    is_row_per_line = all(line.count(separator) == width - 1 for line in lines if line)
    bare = enumerate((line.split(separator) for line in lines), start=1)
    try:
        with _long_cells():
            grid = grids.parse("\n".join(lines), separator)
    except SheetError:
        if not (may_be_bare and is_row_per_line):
            raise
        grid = grids.collect(bare, separator)
    if is_row_per_line and (merged := _first_merged(grid)) is not None:
        problem = (
            f"quote on line {merged} joins it with the lines below into one text. If that is not "
            "meant, double the quotes inside each text, and put the text in quotes."
        )
        if width == 1 and may_be_bare:
            warn(f"In the file of texts, a {problem}")
        elif may_be_bare:
            grid = grids.collect(bare, separator)
        elif width > 1:
            raise SheetError(f"a {problem}")
    while width == 1 and len(grid.rows) > top + 1 and not any(grid.rows[-1]):
        grid.rows.pop()
    return grid._replace(header_line=top + 1)


def _find_header(
    lines: list[str], wanted: tuple[str, ...], header_line: int | None, sep: str | None
) -> tuple[int, str]:
    """The index of the line that names the texts' column, else of the first, and its separator."""
    filled = [index for index, line in enumerate(lines[:SEARCHED_ROWS]) if line.strip()]
    if header_line is not None:
        filled = [header_line - 1] if 0 < header_line <= len(lines) else []
    if not filled:
        raise SheetError("it has no header. Save a line of column names, then a row for each text.")
    separators = (NO_SEPARATOR, *SEPARATORS) if sep is None else (sep,)
    for index in filled:
        for separator in separators:
            if _names_one_of(_cells(lines[index], separator), wanted):
                return index, separator
    separator = max(separators, key=lambda own: len(_cells(lines[filled[0]], own)))
    if separator == NO_SEPARATOR and header_line is None:
        _check_is_no_title([lines[index] for index in filled])
    return filled[0], separator


def _check_is_no_title(lines: list[str]) -> None:
    for separator in SEPARATORS:
        widths = {len(_cells(line, separator)) for line in lines[1:]}
        if len(widths) == 1 and widths != {1}:
            raise SheetError(
                f"{brief(lines[0])} may be its header or a title above it. Name the texts' column "
                "with " + parameter("text_column") + "."
            )


def _cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [line]


def _first_merged(grid: Grid) -> int | None:
    rows = zip(grid.lines, grid.rows, strict=True)
    return next((line for line, cells in rows if any("\n" in cell for cell in cells)), None)


@contextmanager
def _long_cells() -> Iterator[None]:
    """Python's own limit is 131,072 characters, which a long document passes."""
    before = csv.field_size_limit(grids.MAX_TEXT_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(before)
