"""What several commands share: their flags, the tables that they read, and the files they write."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.files.sheets.headers import column_called
from skanycbm._messages.wording import Parameter, choices

SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
READER_OPTIONS = "sheet", "header_line", "sep", "encoding", "id_column"

OPTION_OF = {
    "concepts": "",
    "cv": "folds",
    "model": "labeler",
    "n_jobs": "jobs",
    "path": "store",
    "random_state": "seed",
    "templates": "template",
    "y": "y_column",
}
"""The library's parameters that an option of another name sets, or none."""


def spell(options: argparse.Namespace, parameter: Parameter) -> str:
    """A parameter in one of the library's messages, as the running command takes it.

    A command's `wordings` hold a function for each parameter that no one flag sets.
    """
    name, value, text = parameter
    if name in options.wordings:
        return options.wordings[name](options, parameter)
    option = OPTION_OF.get(name, name)
    return with_value(flag_of(option), value) if option in options else text


def flag_of(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def with_value(flag: str, value: Any) -> str:
    if value is ... or value is True:
        return flag
    return " ".join([flag, *map(repr, value if isinstance(value, list) else [value])])


def add_reader_options(parser: argparse.ArgumentParser, table: str) -> Any:
    """Add `READER_OPTIONS`, but for the id column, and return the function that adds more."""
    add = parser.add_argument_group(f"if {table} is ambiguous").add_argument
    add("--sheet", metavar="NAME", help="the workbook's sheet")
    add("--header-line", type=int, metavar="N", help="the line of the column names, from 1")
    add("--sep", metavar="CHAR", help="the separator between cells")
    add("--encoding", default="utf-8", help="of a text file (default: utf-8)")
    return add


def user_path(text: str) -> Path:
    """A shell leaves the tilde of ``--out=~/study`` as it is."""
    return Path(text).expanduser()


def add_out_options(parser: argparse.ArgumentParser, metavar: str, what: str) -> None:
    add = parser.add_argument
    add("--out", type=user_path, required=True, metavar=metavar, help=f"{what} to write")
    add("--overwrite", action="store_true", help="replace an earlier run's output")


def reader_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in READER_OPTIONS}


def column_of(table: pd.DataFrame, name: str, flag: str) -> pd.Series:
    """Its `name` is the header's, which may be in another case."""
    if (header := column_called(name, table.columns)) not in table:
        raise ValueError(f"{flag} {name!r} is not a column. {choices(name, table)}")
    return table[header]


def is_blank_row(table: pd.DataFrame) -> np.ndarray:
    return (table.isna() | table.map(lambda cell: cell == "")).all(axis=1).to_numpy()


def read_aligned(
    reader: Callable[..., pd.DataFrame],
    options: argparse.Namespace,
    argument: str,
    owner: str,
    ids: np.ndarray | None,
    n_inputs: int,
) -> pd.DataFrame:
    """The file of `argument`, such as --table, in the order of `owner`, which may have `ids`."""
    path, layout = getattr(options, argument.lstrip("-").lower()), reader_options(options)
    if options.id_column is not None:
        if ids is None:
            raise ValueError(
                f"{owner} has no ids to match with --id-column {options.id_column!r}. Save them, "
                "as extract --id-column does. Or, if the rows are in one order, leave the flag out."
            )
        return reader(path, ids=pd.unique(ids), **layout).loc[ids].reset_index(drop=True)
    table = reader(path, **layout)
    # A blank row is an input without labels, unless the blank rows are just those too many.
    if len(table) > n_inputs and len(filled := table[~is_blank_row(table)]) == n_inputs:
        table = filled
    if ids is not None:
        distinct = pd.Index(pd.unique(ids))
        for name, cells in [("", table.index), *table.items()]:
            if _are_ids_out_of_place(cells, distinct):
                raise ValueError(
                    f"{argument} has the ids of {owner} in another order. Pass "
                    f"--id-column {name!r}."
                )
    return table.reset_index(drop=True)


def _are_ids_out_of_place(cells: Any, ids: pd.Index) -> bool:
    """Whether most of the ids are among the cells, and one is in the wrong row."""
    texts = [cell if isinstance(cell, str) else None for cell in cells]
    rows = ids.get_indexer(pd.Index(texts, dtype=object))
    is_id = rows >= 0
    is_misplaced = is_id & (rows != np.arange(len(rows)))
    # A column that names other rows, such as each one's original, repeats them.
    n_present = len(set(rows[is_id]))
    return n_present > max(len(ids) / 2, 0.9 * is_id.sum()) and bool(is_misplaced.any())
