"""What several commands share: their flags, the tables that they read, and the files they write."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._messages.wording import Parameter, choices, warn

SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
READER_OPTIONS = "sheet", "header_line", "sep", "encoding", "id_column"

SAME_NAME = (
    *READER_OPTIONS,
    *("text_column", "decimal", "na_values", "groups", "domains", "images", "texts", "table"),
    *("layer", "layers", "pool", "dtype", "batch_size", "max_length", "max_rows", "memory"),
    *("n_concepts", "residual", "port", "overwrite"),
)
OPTION_OF = {name: name for name in SAME_NAME} | {
    "cv": "folds",
    "model": "labeler",
    "n_jobs": "jobs",
    "path": "store",
    "random_state": "seed",
    "y": "y_column",
}
"""The option that sets each of the library's parameters, in the commands that have it."""


def spell(options: argparse.Namespace, parameter: Parameter) -> str:
    """A parameter in one of the library's messages, as the running command takes it.

    A command's `wordings` hold a function for each parameter that no one flag sets.
    """
    name, value, text = parameter
    if name in options.wordings:
        return options.wordings[name](options, parameter)
    option = OPTION_OF.get(name, "")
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


def add_out_options(parser: argparse.ArgumentParser, metavar: str, what: str) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=metavar, help=f"{what} to write")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier run's output")


def check_free(files: Iterable[Path], overwrite: bool) -> None:
    if not overwrite and (taken := [file for file in files if file.exists()]):
        raise FileExistsError(f"'{taken[0]}' exists. Choose another --out, or pass --overwrite.")


def reader_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in READER_OPTIONS}


def column_of(table: pd.DataFrame, name: str, flag: str) -> pd.Series:
    if name not in table:
        raise ValueError(f"{flag} {name!r} is not a column. {choices(name, table)}")
    return table[name]


def read_aligned(
    reader: Callable[..., pd.DataFrame],
    options: argparse.Namespace,
    flag: str,
    ids: np.ndarray | None,
    owner: str,
) -> pd.DataFrame:
    """The file of ``--flag``, in the order of the rows of `owner`, which may have `ids`."""
    by_id = options.id_column is not None and ids is not None
    wanted = pd.unique(ids) if by_id else None
    table = reader(getattr(options, flag), ids=wanted, **reader_options(options))
    if options.id_column is not None and not by_id:
        warn(f"{owner} has no ids, so the rows of --{flag} are matched by position.")
    if ids is not None and not by_id:
        for name, cells in [("", table.index), *table.items()]:
            if _are_ids_out_of_place(cells, pd.Index(pd.unique(ids))):
                raise ValueError(
                    f"--{flag} has the ids of {owner} in another order. Pass --id-column {name!r}."
                )
    return table.loc[ids].reset_index(drop=True) if by_id else table.reset_index(drop=True)


def _are_ids_out_of_place(cells: Any, ids: pd.Index) -> bool:
    """Whether most of the ids are among the cells, and one is in the wrong row."""
    rows = ids.get_indexer([cell if isinstance(cell, str) else None for cell in cells])
    is_id = rows >= 0
    is_misplaced = is_id & (rows != np.arange(len(rows)))
    # A column that names other rows, such as each one's original, repeats them.
    n_present = len(set(rows[is_id]))
    return n_present > max(len(ids) / 2, 0.9 * is_id.sum()) and bool(is_misplaced.any())
