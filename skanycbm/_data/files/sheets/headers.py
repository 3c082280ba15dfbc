"""Find the table in a file: its separator, its header, its columns and its rows.

A name that the caller expects, such as that of the ids, marks the header. Without one, a sheet of
labels is judged by its rows. Prose is full of commas and quotes, so it is judged by its first line.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from skanycbm._data.files.sheets.cells import is_value
from skanycbm._data.files.sheets.grids import Grid, SheetError
from skanycbm._messages.wording import brief, listing, parameter

SEARCHED_ROWS = 100
"""Rows, from the top, among which the header is looked for."""

SEPARATORS = ("\t", ";", "|", ",")
"""A tie goes to the first: commas also serve as decimal marks, and in prose."""

NO_SEPARATOR = "\0"
"""For a table of one column. A file that holds this character is refused."""


class SheetColumns(NamedTuple):
    """Each column's cells by its name, and the line of each row."""

    cells: dict[str, list[str]]
    lines: list[int]
    id_column: str | None = None
    """The name of the column that holds the ids, if one does."""


def without_hint(text: str, separator: str | None) -> tuple[str, str | None]:
    """A first line such as ``sep=;`` tells Excel the separator."""
    hint = re.match(r'"?sep=(.)"?(?=\n)', text)
    return (text[hint.end() :], separator or hint[1]) if hint else (text, separator)


def find_separator(text: str, default: str) -> str:
    """The separator that splits the most lines into one same number of cells."""
    best = max(SEPARATORS, key=lambda separator: _n_split_alike(text, separator))
    return best if _n_split_alike(text, best) else default


def _n_split_alike(text: str, separator: str) -> int:
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        widths = Counter(len(row) for row in islice(filter(None, rows), 200) if len(row) > 1)
    except csv.Error:
        return 0
    return max(widths.values(), default=0)


def split_line(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [line]


def has_name(cells: Iterable[object], names: Collection[str]) -> bool:
    """Whether a cell is one of `names`, in any case."""
    texts = {cell.strip().lower() for cell in cells if isinstance(cell, str)}
    return any(name.lower() in texts for name in names)


def column_called(name: str, columns: Collection[str]) -> str:
    """`name` as the header spells it, if that differs only in case."""
    alike = [column for column in columns if column.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else name


def header_above_prose(
    lines: list[str], names: Collection[str], header_line: int | None, sep: str | None
) -> tuple[int, str]:
    """The index of the line that has one of `names`, else of the first, and its separator."""
    filled = [index for index, line in enumerate(lines[:SEARCHED_ROWS]) if line.strip()]
    if header_line is not None:
        filled = [header_line - 1] if 0 < header_line <= len(lines) else []
    if not filled:
        raise SheetError("it has no header. Save a line of column names, then a row for each text.")
    for index in filled:
        for separator in (NO_SEPARATOR, *SEPARATORS) if sep is None else (sep,):
            if has_name(split_line(lines[index], separator), names):
                return index, separator
    first, *below = (lines[index] for index in filled)
    separator = sep or find_separator(first, NO_SEPARATOR)
    n_split = max(_n_split_alike("\n".join(below), other) for other in SEPARATORS)
    if separator == NO_SEPARATOR and n_split == len(below) > 0:
        raise SheetError(
            f"{brief(first)} may be its header or a title above it. Name the texts' column "
            "with " + parameter("text_column") + "."
        )
    return filled[0], separator


def find_columns(
    grid: Grid, id_column: str | None, header_line: int | None, names: Collection[str] = ()
) -> SheetColumns:
    """Cut off what lies above the header, and refuse rows that do not fit under it."""
    header_line = grid.header_line if header_line is None else header_line
    top = _find_header(grid, id_column, header_line, names)
    header, rows, lines = grid.rows[top], grid.rows[top + 1 :], grid.lines[top + 1 :]
    # Empty lines at the end are no rows, except in a text file of one column, where they are
    # the only way to write a blank.
    if grid.separator is None:
        while rows and not rows[-1]:
            rows.pop()
    elif len(header) > 1:
        while rows and rows[-1] in ([], [""]):
            rows.pop()
    lines = lines[: len(rows)]
    if not any(map(any, rows)):
        raise SheetError(f"it has no rows under the header on line {grid.lines[top]}. Add some.")
    if grid.separator is not None:
        # R and many public lists leave the ids' column out of the header. After a comma, one cell
        # too many may be a decimal.
        if id_column == "" or (id_column is None and grid.separator != ","):
            wider = all(len(row) == len(header) + 1 for row in rows if any(row))
            header = ["", *header] if wider and any(row[-1] for row in rows if row) else header
        _check_widths(header, rows, lines, grid.separator, grid.lines[top])
    cells: dict[str, list[str]] = {}
    for index in range(max(len(header), *map(len, rows))):
        name = " ".join(header[index].splitlines()) if index < len(header) else ""
        column = [row[index] if index < len(row) else "" for row in rows]
        if not name and not any(column):
            continue
        if not name and index == 0 and id_column != "":
            if _is_pandas_index(column, beside_ids=id_column is not None):
                continue
            is_distinct_index = grid.has_index and len(set(column)) == len(column)
            if id_column is None and (is_distinct_index or _are_ids(column)):
                id_column = ""
            elif grid.has_index:
                continue
        if not name and (id_column != "" or "" in cells):
            row = next(row for row, cell in enumerate(column) if cell)
            if_ids = parameter("id_column", "") + " if it holds the ids, or "
            if_misplaced = parameter("header_line") + " if the header is on another line."
            raise SheetError(
                f"line {lines[row]} has {column[row]!r} in column {index + 1}, which has no name "
                f"on line {grid.lines[top]}. Name the column, or pass " + if_ids + if_misplaced
            )
        if name in cells:
            raise SheetError(f"line {grid.lines[top]} has two columns {name!r}. Rename one.")
        cells[name] = column
    return SheetColumns(cells, lines, id_column)


def _is_pandas_index(column: list[str], beside_ids: bool) -> bool:
    """pandas counts rows from 0 and R from 1. Beside real ids, any whole numbers will do."""
    filled = list(filter(None, column))
    counts = (list(map(str, range(start, start + len(filled)))) for start in (0, 1))
    return filled in counts or (beside_ids and all(map(str.isdecimal, filled)))


def _are_ids(column: list[str]) -> bool:
    """Distinct names. Distinct numbers may as well be a concept whose name is missing."""
    filled = list(filter(None, column))
    return len(set(filled)) == len(filled) > 1 and not any(map(is_value, filled))


def _find_header(
    grid: Grid, id_column: str | None, header_line: int | None, names: Collection[str]
) -> int:
    rows = grid.rows
    if header_line is not None:
        if header_line not in grid.lines or not any(rows[grid.lines.index(header_line)]):
            raise SheetError(
                parameter("header_line", header_line)
                + " is not a filled line. Count the file's lines from 1."
            )
        return grid.lines.index(header_line)
    filled = list(islice((index for index, row in enumerate(rows) if any(row)), SEARCHED_ROWS))
    if not filled:
        raise SheetError("it is empty. Save a header line, then one row per sample.")
    used = {index: [place for place, cell in enumerate(rows[index]) if cell] for index in filled}
    named = [index for index in filled if has_name(rows[index], names)]
    if id_column:
        named += [i for i in filled if has_name(rows[i], [id_column]) and len(used[i]) > 1]
    if named:
        return named[0]
    widest = max(map(len, used.values()))
    left = min(places[0] for places in used.values())

    def is_title(index: int) -> bool:
        if len(used[index]) == widest:
            return False
        # A lone name in the second of two columns is a header over pandas' unnamed index.
        if len(used[index]) == 1 and (widest > 2 or used[index] == [left]):
            return True
        # A few notes, as in "Exported:, Monday", that an empty row parts from a full one.
        below = next(other for other in filled if len(used[other]) == widest)
        return len(used[index]) < widest - (used[index][0] > left) and (
            below > index and not all(map(any, rows[index:below]))
        )

    top = next(index for index in filled if not is_title(index))
    below = [rows[index] for index in filled if index > top]
    _check_is_header(rows[top], below, grid.lines[top], after_title=top - 1 in filled)
    return top


def _check_is_header(
    header: list[str], rows: list[list[str]], line: int, after_title: bool
) -> None:
    names = {index: name for index, name in enumerate(header) if name}
    # Right under a title, one repeated name is enough: the title may be a lone column's header.
    recurring = [
        name
        for index, name in names.items()
        if any(name in (row if after_title else row[index : index + 1]) for row in rows)
    ]
    values = [name for name in names.values() if is_value(name)]
    if len(header) == 1 and rows and all(_is_unsplit(row[0]) for row in rows):
        raise SheetError(
            f"line {line + 1} has several numbers in one cell. If spaces part the columns, pass "
            + parameter("sep", " ")
            + ", and give the file a header."
        )
    if values or len(recurring) > (0 if after_title else len(names) / 2):
        raise SheetError(
            f"line {line} should name the columns, but {listing(values or recurring, 3)} looks "
            "like data. Add a header, or give its place, as in "
            + parameter("header_line", line)
            + ". If the columns are split wrongly, pass "
            + parameter("sep")
            + "."
        )


def _is_unsplit(cell: str) -> bool:
    """Whether a cell ends in several numbers, as a row of a table that spaces part does."""
    numbers = [word for word in cell.split()[-2:] if is_value(word) and not word.isalpha()]
    return len(numbers) == 2 and not is_value(cell)


def _check_widths(
    header: list[str], rows: list[list[str]], lines: list[int], separator: str, header_line: int
) -> None:
    # Some programs end every line but the header with a separator, or only the header.
    named = max(index for index, name in enumerate(header) if name) + 1
    usual = Counter(len(row) for row in rows if any(row)).most_common(1)[0][0]
    fitting = (len(header), max(usual, named))
    for line, row in zip(lines, rows, strict=True):
        if any(row) and (len(row) not in fitting or any(row[len(header) :])):
            remedy = parameter("header_line") + " or " + parameter("sep") + "."
            raise SheetError(
                f"line {line} has {len(row)} cells ({listing(row, 4)}), but the header on line "
                f"{header_line} has {len(header)}. Give every row all its cells, and quote any "
                f"cell that holds {separator!r}. If the header or the separator is mistaken, pass "
                + remedy
            )
