"""Texts from a table, from JSON Lines, or from a file with one on each line."""

import csv
import json
from typing import Any

import pandas as pd

from skanycbm._data.files.sheets import grids, headers, reader
from skanycbm._data.files.sheets.grids import Grid, SheetError
from skanycbm._data.inputs.texts import is_chat
from skanycbm._messages.wording import brief, choices, listing, parameter, warn

USUAL_COLUMNS = "text", "messages"
JSON_LINES = ".jsonl", ".ndjson", ".json"


def read_texts(
    path: str, *, text_column: str | None = None, **layout: Any
) -> tuple[pd.DataFrame, str]:
    """The file's cells as they were typed, with "" for a blank, and the texts' column.

    `layout` holds any `SheetOptions`. In JSON Lines, a cell may be a chat.
    """
    options = reader.SheetOptions(**layout)
    wanted = USUAL_COLUMNS if text_column is None else (text_column,)
    with reader.reading(path) as file:
        suffix = file.suffix.lower()
        if options.sheet is not None or suffix in grids.NOT_TEXT:
            grid = reader.grid_of(file, options)
        elif suffix in JSON_LINES:
            grid = _json_lines(grids.read_text(file, options.encoding, of_table=False))
        else:
            text = grids.read_text(file, options.encoding, of_table=suffix != ".txt")
            told = {text_column, options.id_column, options.header_line, options.sep} != {None}
            if suffix == ".txt" and not told and not _has_header(text):
                grid = _plain_lines(text)
            else:
                grid = _table(text, wanted, options, may_be_bare=suffix != ".csv")
        table = reader.cells_of(grid, file, options, wanted)
        return table, _text_column(table, text_column)


def _text_column(table: pd.DataFrame, name: str | None) -> str:
    if name is not None:
        if name not in table:
            raise SheetError(
                parameter("text_column", name) + f" is not a column. {choices(name, table)}"
            )
        return name
    for usual in USUAL_COLUMNS:
        if len(matches := [column for column in table if column.lower() == usual]) == 1:
            return matches[0]
    first, *others = table.columns
    is_sentence = len(first.split()) > 3 or first.endswith((".", "!", "?"))
    if others or is_sentence:
        raise SheetError(
            f"its header has {listing(table)}, and no column called 'text'. Name one with "
            + parameter("text_column")
            + ". Texts without a header go in a .txt file, one on each line."
        )
    return first


def _plain_lines(text: str) -> Grid:
    lines = ["text", *text.rstrip().split("\n")]
    if not text.strip():
        raise SheetError("it is empty. Write one text on each line.")
    return grids.collect(enumerate([line] for line in lines), None)._replace(header_line=0)


def _has_header(text: str) -> bool:
    """Whether the first line names a column of texts, among names that are single words."""
    first = text.partition("\n")[0]
    splits = (headers.split_line(first, separator) for separator in headers.SEPARATORS)
    return any(headers.has_name(row, USUAL_COLUMNS) and " " not in "".join(row) for row in splits)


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


def _table(
    text: str, wanted: tuple[str, ...], options: reader.SheetOptions, may_be_bare: bool
) -> Grid:
    """With `may_be_bare`, the file's quotes may be no more than characters, as in many a TSV."""
    text, sep = headers.without_hint(text, options.sep)
    lines = text.split("\n")
    top, separator = headers.header_above_prose(lines, wanted, options.header_line, sep)
    lines[:top] = [""] * top
    width = len(headers.split_line(lines[top], separator))
    is_row_per_line = all(line.count(separator) == width - 1 for line in lines if line)
    bare = enumerate((line.split(separator) for line in lines), start=1)
    # Python's limit for a cell is 131,072 characters, which a long document passes.
    usual_limit = csv.field_size_limit(grids.MAX_TEXT_BYTES)
    try:
        grid = grids.parse("\n".join(lines), separator)
    except SheetError:
        if not (may_be_bare and is_row_per_line):
            raise
        grid = grids.collect(bare, separator)
    finally:
        csv.field_size_limit(usual_limit)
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


def _first_merged(grid: Grid) -> int | None:
    rows = zip(grid.lines, grid.rows, strict=True)
    return next((line for line, cells in rows if any("\n" in cell for cell in cells)), None)
