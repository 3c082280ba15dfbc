"""The arguments by which a result's plots and tables choose what to show."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._concepts.kinds import SEPARATOR
from skanycbm._messages import brief, choices


def select(table: pd.DataFrame, column: str, argument: str, asked: Any) -> pd.DataFrame:
    """The rows with these names in `column`, in their order; a concept group covers its members."""
    if asked is None:
        return table
    names = list(asked) if np.iterable(asked) and not isinstance(asked, str) else [asked]
    if not names:
        raise ValueError(f"{argument} is empty. Name at least one, or leave {argument}=None.")
    known, chosen = table[column].unique().tolist(), []
    for name in map(str, names):
        members = [own for own in known if f"{own}{SEPARATOR}".startswith(name + SEPARATOR)]
        if not members:
            raise ValueError(
                f"{argument} has {name!r}, which was not probed. {choices(name, known)}"
            )
        chosen += members
    return pd.concat([table[table[column] == own] for own in dict.fromkeys(chosen)])


def check_range(vmin: Any, vmax: Any) -> None:
    given = [limit for limit in (vmin, vmax) if limit is not None]
    if not all(isinstance(limit, Real) and np.isfinite(float(limit)) for limit in given) or (
        len(given) == 2 and vmin >= vmax
    ):
        raise ValueError(
            f"vmin={brief(vmin)} and vmax={brief(vmax)} are no range. Pass two rising numbers."
        )
