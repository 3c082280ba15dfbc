"""Keeping text in a CSV from being run as a formula, in a way that can be undone."""

import re
from typing import Any

import numpy as np
import pandas as pd

# Text that already has apostrophes there gets another, so that taking one off gives it back.
_RISKY = re.compile(r"['\s]*[=+\-@]")


def escaped(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _RISKY.match(cell) else cell


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _RISKY.match(cell) else cell


def to_csv(table: pd.DataFrame) -> str:
    """Without its index."""
    # As objects throughout, since pandas would turn whole numbers beside a blank into floats.
    cells = np.frompyfunc(escaped, 1, 1)(table.astype(object).to_numpy())
    safe = pd.DataFrame(cells, columns=table.columns, dtype=object).rename(columns=escaped)
    return safe.to_csv(index=False, lineterminator="\n")
