"""A command's further files, whose lines belong to the rows of its first argument."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._cli.options import reader_options
from skanycbm._messages import warn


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
