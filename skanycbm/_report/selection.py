"""The arguments by which a result's plots and tables choose what to show."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.concepts.kinds import SEPARATOR
from skanycbm._messages.arguments import as_list
from skanycbm._messages.wording import brief, choices

NAME_COLUMNS = ["concept", "layer", "source", "target", "class", "value", "output"]


def select(table: pd.DataFrame, column: str, argument: str, asked: Any) -> pd.DataFrame:
    """The rows with these names in `column`, in their order; a concept group covers its members."""
    if asked is None:
        return table
    if not (names := as_list(asked)):
        raise ValueError(f"{argument} is empty. Name at least one, or leave {argument}=None.")
    known, chosen = table[column].unique().tolist(), []
    for name in map(str, names):
        members = [label for label in known if f"{label}{SEPARATOR}".startswith(name + SEPARATOR)]
        if not members:
            raise ValueError(
                f"{argument} has {name!r}, which was not probed. {choices(name, known)}"
            )
        chosen += members
    return pd.concat([table[table[column] == name] for name in dict.fromkeys(chosen)])


def renamed(table: pd.DataFrame, names: Any) -> pd.DataFrame:
    """With the user's display `names` in every column of names. Others in it are passed over."""
    if names is None:
        return table
    if not isinstance(names, Mapping):
        raise TypeError(f"names={brief(names)} is no mapping. Pass a dict from names to new ones.")
    table = table.copy()
    for column in table.columns.intersection(NAME_COLUMNS):
        shown = table[column].map(lambda name: names.get(name, name))
        if shown.nunique() < table[column].nunique():
            raise ValueError(
                f"names would show two of the {column}s alike. Give each a name of its own."
            )
        table[column] = shown
    return table


def check_range(vmin: Any, vmax: Any) -> None:
    given = [limit for limit in (vmin, vmax) if limit is not None]
    if not all(isinstance(limit, Real) and np.isfinite(float(limit)) for limit in given) or (
        len(given) == 2 and vmin >= vmax
    ):
        raise ValueError(
            f"vmin={brief(vmin)} and vmax={brief(vmax)} are no range. Pass two rising numbers."
        )
