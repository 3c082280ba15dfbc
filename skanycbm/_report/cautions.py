"""What a study says when an interval cannot be given or trusted."""

import numpy as np
import pandas as pd

from skanycbm._messages.wording import warn
from skanycbm._numerics.stats.intervals import effective_units

FEWEST_UNITS = 3
"""Below this effective number, the spread between units is little more than a guess."""


def interval_cautions(table: pd.DataFrame, n_samples: int, units: np.ndarray | None) -> list[str]:
    """Warn of what is wrong with a table's intervals, and return the same for its report."""
    sizes, cautions = np.ones(n_samples) if units is None else np.bincount(units), []
    if effective_units(sizes) < FEWEST_UNITS - 1e-9:
        kind = "row" if units is None else "group"
        cautions.append(
            f"One {kind} holds {sizes.max() / n_samples:.0%} of the data, so the spread between "
            f"{kind}s cannot be measured and the intervals rest on a cautious guess. Add {kind}s, "
            "or take fewer rows from the largest."
        )
    elif (missing := table["score"].notna() & table["low"].isna()).any():
        cautions.append(
            f"{missing.sum()} of {len(table)} scores have no interval, since they rest on one row "
            "or group, as with a class that has one row. Score more rows, or give a metric its "
            "labels=."
        )
    for caution in cautions:
        warn(caution)
    return cautions
