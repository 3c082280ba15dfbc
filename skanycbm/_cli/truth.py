"""The true classes of a command's INPUTS: from a column, from sub-folders, or from a table."""

import argparse
from collections import Counter
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._cli.inputs import CommandInputs, input_column
from skanycbm._data.files.sheets.headers import column_called
from skanycbm._data.files.sheets.reader import read_cells
from skanycbm._data.rows import Rows
from skanycbm._data.true_classes import match_names, read_truth
from skanycbm._messages.wording import listing, warn


def add_truth_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--y-column", metavar="COLUMN", help="the true classes; pictures have their sub-folders")
    add(
        "--true-classes",
        metavar="FILE",
        help="a table from pictures, sub-folders or values of --y-column to the model's classes",
    )


def true_classes(options: argparse.Namespace, inputs: CommandInputs, classes: np.ndarray) -> Any:
    """`y` for a model of these `classes`, or None if nothing gives it."""
    cells = input_column(options, inputs, "y_column")
    if inputs.are_pictures:
        places = _places_of_pictures(options, inputs.ids, classes)
    elif options.true_classes is None:
        return cells
    elif cells is None:
        raise ValueError("For texts, --true-classes renames the values of --y-column. Pass that.")
    else:
        places = _places_of_values(options, cells, classes)
    return pd.Categorical.from_codes(places, classes) if (places >= 0).any() else None


def _places_of_values(options: argparse.Namespace, cells: list[Any], classes: np.ndarray) -> Any:
    table, values = _read_table(options), np.array(cells, dtype=object)
    rows = match_names(values, table.index.to_numpy())
    if len(unlisted := values[(rows < 0) & (values != "")]):
        raise ValueError(
            f"--true-classes has no row for {listing(pd.unique(unlisted), 3)} of --y-column. Add "
            "one, with a blank for a value that is none of the model's classes."
        )
    return _places_in(table, rows, classes)


def _places_of_pictures(options: argparse.Namespace, ids: list[str], classes: np.ndarray) -> Any:
    """The table decides for the pictures that it lists, and the sub-folders for the others."""
    from skanycbm._data.inputs.picture_folders import folders_by_depth

    rows, places = np.full(len(ids), -1), np.full(len(ids), -1)
    if options.true_classes is not None:
        table = _read_table(options)
        rows = _rows_of_pictures(table.index, ids)
        places = _places_in(table, rows, classes)
    depths = folders_by_depth(ids)
    if not depths or (rows >= 0).all():
        return places
    # A folder on another level may have a class's name by chance.
    names = max(depths, key=lambda names: len({*match_names(names.unique(), classes)} - {-1}))
    places = np.where(rows >= 0, places, match_names(names, classes))
    remedy = "Map sub-folders to classes with --true-classes."
    if (places < 0).all():
        print(f"The sub-folders are not called as the model's classes. {remedy}")
    elif len(unknown := names[(places < 0) & (rows < 0)].dropna().unique()):
        warn(f"The model has no class {listing(unknown, 3)}, so those pictures have none. {remedy}")
    return places


def _read_table(options: argparse.Namespace) -> pd.Series:
    """Each class as it was typed, by the cell in the first of the other columns."""
    cells = read_cells(options.true_classes, encoding=options.encoding)
    if not isinstance(cells.index, pd.RangeIndex):
        cells = cells.reset_index()
    # Of two columns, one called label may as well hold the values that are renamed.
    usual_names = ["class", "label"] if cells.shape[1] > 2 else ["class"]
    spelt = (column_called(usual, cells.columns) for usual in usual_names)
    column = next((name for name in spelt if name in cells), None)
    if cells.shape[1] < 2 or (column is None and cells.shape[1] > 2):
        raise ValueError(
            f"--true-classes has the columns {listing(cells)}. Give it one of pictures, "
            "sub-folders or values, and then one called 'class'."
        )
    column = column or cells.columns[1]
    first = cells.columns.drop(column)[0]
    pairs = cells[cells[first] != ""].drop_duplicates([first, column])
    if len(twice := pairs[first][pairs[first].duplicated()]):
        raise ValueError(f"--true-classes gives {listing(twice, 3)} two classes. Keep one.")
    # A table without a header begins with a pair. A true header matches no input.
    return pd.Series({first: column} | dict(zip(pairs[first], pairs[column], strict=True)))


def _rows_of_pictures(keys: pd.Index, ids: list[str]) -> np.ndarray:
    """The row that names each picture, or else the innermost folder around it; −1 if none does."""
    from skanycbm._data.inputs.picture_folders import names_of

    row_of = {
        key.replace("\\", "/").removeprefix("./").rstrip("/"): row for row, key in enumerate(keys)
    }
    row_of |= {key: row for row, key in enumerate(keys)}
    chosen, files = [], []
    for path in ids:
        names = [name for name in names_of(path) if name in row_of]
        files += names[:1]
        for folder in PurePosixPath(path).parents[:-1]:
            names += [name for name in (str(folder), folder.name) if name in row_of]
        chosen.append(row_of[names[0]] if names else -1)
    if shared := [name for name, count in Counter(files).items() if count > 1]:
        raise ValueError(
            f"--true-classes has {listing(shared, 3)}, which several pictures are called. Write "
            "each one's path in INPUTS."
        )
    if max(chosen) < 0:
        raise ValueError(
            f"--true-classes names no picture or sub-folder of INPUTS. Its first column has "
            f"{listing(keys[1:], 3)}, and should have paths such as {ids[0]!r}."
        )
    return np.array(chosen)


def _places_in(table: pd.Series, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The class in each of the table's `rows`. Its other rows help to tell names from positions."""
    cells = table.to_numpy(object)
    given = np.where((rows >= 0) & (cells[rows] != ""), cells[rows], None)
    typed = pd.Categorical(given, sorted({*cells[1:], *given} - {"", None}))
    return read_truth(typed, classes, Rows(len(rows)), "--true-classes")
