"""What several commands share: reading their tables, and spelling a parameter as its flag."""

import argparse
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._messages.wording import Parameter, choices, warn

SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
READER_OPTIONS = "sheet", "header_line", "sep", "encoding", "id_column"

Flag = str | Callable[[argparse.Namespace, Parameter], str]
"""What sets one of the library's parameters: a flag, or a function that words it."""


def flags_of(names: Collection[str]) -> dict[str, Flag]:
    """The flags that are called as the library's parameters are."""
    return {name: f"--{name.replace('_', '-')}" for name in names}


def spell(flags: Mapping[str, Flag], options: argparse.Namespace, parameter: Parameter) -> str:
    """A parameter in one of the library's messages, as a command with these `flags` takes it."""
    name, value, text = parameter
    if name not in flags:
        return text
    flag = flags[name]
    return with_value(flag, value) if isinstance(flag, str) else flag(options, parameter)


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
    """Whether most of the ids are among the cells, and one is in another row than its own."""
    rows = ids.get_indexer([cell if isinstance(cell, str) else None for cell in cells])
    is_id = rows >= 0
    is_misplaced = is_id & (rows != np.arange(len(rows)))
    # A column that names other rows, such as each one's original, repeats them.
    n_found = len(set(rows[is_id]))
    return n_found > max(len(ids) / 2, 0.9 * is_id.sum()) and bool(is_misplaced.any())
