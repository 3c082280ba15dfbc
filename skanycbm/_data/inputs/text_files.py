"""Texts from a table, from JSON, or from a file with one on each line."""

import csv
import json
import re
from typing import Any

import pandas as pd

from skanycbm._data.files.sheets import grids, headers, reader
from skanycbm._data.files.sheets.grids import Grid, SheetError
from skanycbm._data.inputs.texts import is_chat
from skanycbm._messages.wording import brief, listing, parameter

USUAL_COLUMNS = "text", "messages"
JSON = ".jsonl", ".ndjson", ".json"

JSON_REMEDY = 'Write objects such as {"text": "Lovely!"}, one on each line or all in one array.'

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def read_texts(
    path: str, *, text_column: str | None = None, **layout: Any
) -> tuple[pd.DataFrame, str]:
    """The file's cells as they were typed, with "" for a blank, and the texts' column.

    `layout` holds any `SheetOptions`. In JSON, a cell may be a chat.
    """
    options = reader.SheetOptions(**layout)
    wanted = USUAL_COLUMNS if text_column is None else (text_column,)
    with reader.reading(path) as file:
        suffix = file.suffix.lower()
        if options.sheet is not None or suffix in grids.NOT_TEXT:
            grid = reader.grid_of(file, options)
        elif suffix in JSON:
            grid = _json(grids.read_text(file, options.encoding, of_table=False))
        else:
            text = grids.read_text(file, options.encoding, of_table=suffix != ".txt")
            told = {text_column, options.id_column, options.header_line, options.sep} != {None}
            is_csv = suffix == ".csv" and re.match(r"\S*[,;]", text)
            if not is_csv and _is_fasttext(text):
                grid = _fasttext(text)
            elif suffix == ".txt" and not told and not _has_header(text):
                grid = _plain_lines(text)
            else:
                grid = _table(text, wanted, options, may_be_bare=suffix != ".csv")
        table = reader.cells_of(grid, file, options, wanted)
        return table, _text_column(table, text_column)


def _text_column(table: pd.DataFrame, name: str | None) -> str:
    if name is not None:
        return reader.required_column("text_column", name, table.columns)
    for usual in USUAL_COLUMNS:
        if (header := headers.column_called(usual, table.columns)) in table:
            return header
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


def _is_fasttext(text: str) -> bool:
    """Whether most lines have a label, and the first one too, since that may be a header."""
    lines = filter(str.strip, text.split("\n", headers.SEARCHED_ROWS)[: headers.SEARCHED_ROWS])
    has_label = [FASTTEXT_LABEL.search(line) is not None for line in lines]
    return sum(has_label) > len(has_label) / 2 and has_label[0]


def _fasttext(text: str) -> Grid:
    rows = [
        [FASTTEXT_LABEL.sub("", line), " ".join(FASTTEXT_LABEL.findall(line))]
        for line in text.rstrip().split("\n")
    ]
    return grids.collect(enumerate([["text", "label"], *rows]), None)._replace(header_line=0)


def _json(text: str) -> Grid:
    records = {number: _record(value, number) for number, value in _json_values(text).items()}
    if not records:
        raise SheetError("it is empty. " + JSON_REMEDY)
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    grids.check_limit(len(names) * len(records), grids.MAX_CELLS, "cells")
    rows = [[_cell(record.get(name)) for name in names] for record in records.values()]
    return Grid([names, *rows], [0, *records], None, set(), header_line=0)


def _json_values(text: str) -> dict[int, Any]:
    """By their numbers: the entries of one array, or else each line's value."""
    try:
        whole = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" and text.strip():
            raise SheetError(f"it is not JSON ({error}). {JSON_REMEDY}") from None
    except RecursionError:
        raise SheetError(f"its JSON is nested too deeply. {JSON_REMEDY}") from None
    else:
        is_one_chat = is_chat(whole) and "content" in whole[0] and "text" not in whole[0]
        return dict(enumerate(whole if isinstance(whole, list) and not is_one_chat else [whole], 1))
    values = {}
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            if line.strip():
                values[number] = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise SheetError(f"line {number} is not JSON ({error}). {JSON_REMEDY}") from None
    return values


def _record(value: Any, number: int) -> dict[str, Any]:
    record = {"text": value} if isinstance(value, str) or is_chat(value) else value
    if not isinstance(record, dict):
        raise SheetError(f"entry {number} is {brief(value, 60)}. {JSON_REMEDY}")
    return record


def _cell(value: Any) -> Any:
    """Lists and objects stay as they are, so that none is taken for a text."""
    if isinstance(value, list | dict):
        return value
    return "" if pd.isna(value) else str(value).strip()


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
        # A program that quotes cells leaves no quote outside them.
        has_plain_quote = '"' in _without_quoted_cells(text, separator)
        quotes_cells = width == 1 and (not may_be_bare or text.count('"') > 2)
        if has_plain_quote and may_be_bare:
            grid = grids.collect(bare, separator)
        elif has_plain_quote or not quotes_cells:
            raise SheetError(
                f"a quote on line {merged} joins it with the lines below, which are whole rows by "
                "themselves. If they are, double the quotes inside each text, and put the text in "
                "quotes. If they are one text, save the table as .jsonl, .xlsx or .parquet."
            )
    while width == 1 and len(grid.rows) > top + 1 and not any(grid.rows[-1]):
        grid.rows.pop()
    return grid._replace(header_line=top + 1)


def _first_merged(grid: Grid) -> int | None:
    """The first row whose further lines could be rows. An indented one lacks its first cell."""
    is_first_filled = all(row[0] for row in grid.rows if any(row))
    new_row = re.compile(r"\n(?!\t)" if is_first_filled and grid.separator == "\t" else r"\n")
    rows = zip(grid.lines, grid.rows, strict=True)
    return next((line for line, cells in rows if any(map(new_row.search, cells))), None)


def _without_quoted_cells(text: str, separator: str) -> str:
    inside = f"[^\\n{re.escape(separator)}]"
    return re.sub(f'(?<!{inside}) *"(?:[^"]++|"")*+" *(?!{inside})', "", text)
