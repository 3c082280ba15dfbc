"""Read a concept table from a spreadsheet, and line its rows up with the embeddings."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.files import parquet
from skanycbm._data.files.sheets import grids, headers
from skanycbm._data.files.sheets.cells import as_text, convert_column
from skanycbm._data.files.sheets.formulas import unescaped
from skanycbm._data.files.sheets.grids import Grid, SheetError
from skanycbm._data.files.sheets.headers import SheetColumns, find_columns
from skanycbm._data.rows import check_ids
from skanycbm._messages.arguments import FLAG, Rule, check_option, check_value
from skanycbm._messages.wording import brief, choices, listing, message_of, parameter, warn

SEPARATOR = Rule(
    lambda sep: isinstance(sep, str) and len(sep) == 1 and sep not in '"\r\n',
    "one character, such as ';'",
)


@dataclass(frozen=True)
class SheetOptions:
    """The arguments of `read_concepts` that say how any table is laid out in its file."""

    id_column: str | None = None
    ids: Any = None
    sheet: str | None = None
    header_line: int | None = None
    sep: str | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if not isinstance(name := self.id_column, str | None):
            raise TypeError(f"id_column={brief(name)} is not text. Give the column's name.")
        if self.ids is not None and name is None:
            raise ValueError("ids needs id_column. Name the file's column that holds those ids.")
        check_value("sep", self.sep, SEPARATOR.or_none())


def read_concepts(
    path: str | os.PathLike[str],
    *,
    id_column: str | None = None,
    ids: Any = None,
    na_values: Any = None,
    text_columns: str | Iterable[str] | None = None,
    sheet: str | None = None,
    header_line: int | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    unescape: bool = False,
) -> pd.DataFrame:
    """Read a concept table from a CSV, TSV, xlsx or Parquet file.

    Titles above the header, stray spaces, semicolons and decimal commas are understood. Where a
    file can be read in two ways, the error names the line and the option that settles it.

    Parameters
    ----------
    path : path-like
        The file: a header, then one row per sample.
    id_column : str, default=None
        The column that identifies samples. It becomes a text index, so ``007`` stays ``007``, and
        rows with neither id nor label are dropped. Without it, every row is a sample, blank or not.
        A first column of distinct names that the header leaves unnamed is taken as the ids; ``""``
        takes any unnamed column.
    ids : sequence of shape (n_samples,), default=None
        The embeddings' ids, such as ``stack.ids``; needs `id_column`. The rows come back in this
        order, and an id that the file lacks is left unlabelled. A warning counts those, and the
        file's rows that were not asked for.
    na_values : str or sequence of str, default=None
        Cells that mean *not labelled*, as typed or, for a number, however it is spelt. By default
        only empty ones do, so ``None`` and ``NA`` are levels like any other.
    text_columns : str or sequence of str, default=None
        Columns to keep as typed even if they look like numbers, such as one of groups.
    sheet : str, default=None
        The worksheet's name; needed when several are in use, unless only one has `id_column`.
    header_line : int, default=None
        The header's line, counted from 1. By default the first that is not a title.
    sep : str, default=None
        A text file's separator. By default the comma, semicolon, tab or bar that fits its lines.
        ``" "`` stands for any run of spaces.
    decimal : {".", ","}, default=None
        The decimal mark of numbers that can be read both ways, such as ``1,234``.
    encoding : str, default="utf-8"
        A text file's encoding. A byte-order mark is ignored.
    unescape : bool, default=False
        Take off the apostrophe that keeps a spreadsheet from running a cell as a formula, as in the
        CSV files that this package writes.

    Returns
    -------
    DataFrame of shape (n_samples, n_columns)
        Numbers, yes/no and true/false as floats, other columns as text, and blanks as NaN.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skanycbm import read_concepts
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "labels.csv")
    ...     _ = file.write_text("id;striped;size\\n007;Yes;small\\n012;NO;large\\n")
    ...     table = read_concepts(file, id_column="id", ids=["012", "007"])
    >>> table
         striped   size
    id
    012      0.0  large
    007      1.0  small
    """
    options = SheetOptions(id_column, ids, sheet, header_line, sep, encoding)
    if decimal is not None:
        check_option("decimal", decimal, (".", ","))
    check_value("unescape", unescape, FLAG)
    wanted = None if ids is None else check_ids(ids)
    blanks = {"", *_strings(na_values, "na_values")}
    verbatim = _strings(text_columns, "text_columns")
    with reading(path) as file:
        grid = grid_of(file, options)
        if unescape:
            grid.rows[:] = [[*map(unescaped, row)] for row in grid.rows]
        columns = find_columns(grid, id_column, header_line)
        verbatim = [required_column("text_columns", name, columns.cells) for name in verbatim]
        columns, index = _take_ids(columns)
        values = {
            name: as_text(cells, blanks)
            if name in verbatim
            else convert_column(name, cells, columns.lines, blanks, decimal, grid)
            for name, cells in columns.cells.items()
        }
        table = pd.DataFrame(values, index=index)
        _check_no_totals(table, columns.lines)
        return table if wanted is None else _align(table, wanted, file)


def read_cells(path: str, **layout: Any) -> pd.DataFrame:
    """A table whose columns are no concepts. `layout` holds any `SheetOptions`."""
    options = SheetOptions(**layout)
    with reading(path) as file:
        return cells_of(grid_of(file, options), file, options)


def cells_of(
    grid: Grid, file: Path, options: SheetOptions, names: Collection[str] = ()
) -> pd.DataFrame:
    """A table as it was typed, with "" for a blank. A row with one of `names` is its header."""
    columns, index = _take_ids(find_columns(grid, options.id_column, options.header_line, names))
    table = pd.DataFrame(columns.cells, index=index, dtype=object)
    return table if options.ids is None else _align(table, options.ids, file).fillna("")


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Path]:
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"path '{path}' is not a file. Check its spelling.")
    try:
        yield file
    except SheetError as error:
        raise ValueError(f"Cannot read '{path}': " + message_of(error)) from error.__cause__


def grid_of(file: Path, options: SheetOptions) -> Grid:
    suffix, sheet = file.suffix.lower(), options.sheet
    if suffix in grids.WORKBOOKS:
        from skanycbm._data.files.sheets.workbooks import read_workbook

        return read_workbook(file, sheet, options.id_column)
    if suffix in (*grids.UNREAD, ".json"):
        raise SheetError(f"{suffix} files are not read. Save the table as .csv, .xlsx or .parquet.")
    if sheet is not None:
        raise SheetError(parameter("sheet", sheet) + " is for workbooks alone. Leave it out.")
    if suffix in parquet.SUFFIXES:
        return grids.read_parquet(file)
    text = grids.read_text(file, options.encoding).replace("\u200b", "")
    text, sep = headers.without_hint(text, options.sep)
    sep = sep or headers.find_separator(text[: 1 << 20], "\t" if suffix == ".tsv" else ",")
    if sep == " ":
        text = re.sub(r" +$", "", text, flags=re.MULTILINE)
    return grids.parse(text, sep)


def _strings(values: Any, argument: str) -> list[str]:
    if isinstance(values, dict):
        raise TypeError(f"{argument} is a dict. Pass a list, which applies to the whole table.")
    if isinstance(values, str) or not np.iterable(values):
        values = [] if values is None else [values]
    return [str(value).strip() for value in values]


def required_column(argument: str, name: str, columns: Collection[str]) -> str:
    if (header := headers.column_called(name, columns)) not in columns:
        raise SheetError(parameter(argument, name) + f" is not a column. {choices(name, columns)}")
    return header


def _take_ids(columns: SheetColumns) -> tuple[SheetColumns, pd.Index | None]:
    """Split any ids from the labels, and drop the rows that have neither."""
    if (id_column := columns.id_column) is None:
        return columns, None
    labels = dict(columns.cells)
    ids = labels.pop(required_column("id_column", id_column, labels))
    if not labels:
        raise SheetError(f"it has no column besides {id_column!r}. Add one column per concept.")
    lines: dict[str, int] = {}
    for row, (key, line) in enumerate(zip(ids, columns.lines, strict=True)):
        if key in lines:
            raise SheetError(
                f"line {line} repeats the id {key!r} of line {lines[key]}. Keep one row per sample."
            )
        if key:
            lines[key] = line
        elif label := next((cells[row] for cells in labels.values() if cells[row]), None):
            raise SheetError(
                f"line {line} has {label!r} but no id in column {id_column!r}. Fill in the id, or "
                "delete the row."
            )
    labels = {name: list(compress(cells, ids)) for name, cells in labels.items()}
    return SheetColumns(labels, list(lines.values())), pd.Index(list(lines), name=id_column)


def _check_no_totals(table: pd.DataFrame, lines: list[int]) -> None:
    """Refuse a last row that is called a total and adds up a column."""
    words = [str(cell) for cell in (table.index[-1], *table.iloc[-1])]
    word = next((w for w in words if w.lower().rstrip("s:") in ("total", "grand total", "sum")), "")
    if not word:
        return
    numbers = table.select_dtypes(float).to_numpy()
    sums = np.nansum(numbers[:-1], axis=0)
    if (np.isclose(sums, numbers[-1]) & ~np.isin(sums, (0, 1))).any():
        raise SheetError(f"line {lines[-1]} ({word!r}) adds up the rows above it. Delete it.")


def _align(table: pd.DataFrame, ids: Any, file: Path) -> pd.DataFrame:
    wanted = pd.Index(list(ids), name=table.index.name)
    absent, unused = wanted[~wanted.isin(table.index)], table.index[~table.index.isin(wanted)]
    if len(absent) == len(wanted):
        raise SheetError(
            f"none of ids ({listing(wanted, 3)}) is in column {wanted.name!r} "
            f"({listing(table.index, 3)}). Ids are compared as text: check "
            + parameter("id_column", text="id_column")
            + ", leading zeros and file endings."
        )
    notes = []
    if len(absent):
        notes.append(
            f"{len(absent)} of {len(wanted)} ids are not in '{file}' and are left unlabelled: "
            f"{listing(absent, 3)}."
        )
    if len(unused):
        notes.append(
            f"{len(unused)} of {len(table)} rows of '{file}' are not in ids and are left out: "
            f"{listing(unused, 3)}."
        )
    if notes:
        warn(" ".join(notes))
    return table.reindex(wanted)
