"""The model's score on each combination of a class and a concept's value."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._stats import intervals

COLUMNS = ["concept", "class", "value", "score", "low", "high", "n"]


def quartiles(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Codes and names of a quantity's quarters, or of its values if it has at most four."""
    levels, codes = np.unique(values, return_inverse=True)
    if len(levels) <= 4:
        return codes, levels.tolist()
    # A cut lies just above its value, so one at the maximum has to move down.
    cuts = np.quantile(values, [0.25, 0.5, 0.75]).clip(max=levels[-2])
    codes = np.unique(np.searchsorted(cuts, values), return_inverse=True)[1]
    ranges = pd.Series(values, dtype=float).groupby(codes).agg(["min", "max"]).to_numpy()
    lows = ranges[:, 0]
    digits = next(d for d in range(3, 18) if len({f"{low:.{d}g}" for low in lows}) == len(lows))
    names = []
    for ends in ranges:
        low, high = (
            np.format_float_positional(e, digits, fractional=False, trim="-") for e in ends
        )
        names.append(low if low == high else f"{low} to {high}")
    return codes, names


def table(
    names: list[str],
    labels: np.ndarray,
    continuous: np.ndarray,
    classes: tuple[np.ndarray, list[Any]],
    errors: np.ndarray,
    units: np.ndarray,
) -> pd.DataFrame:
    lines = [
        line
        for name, column, is_continuous in zip(names, labels.T, continuous, strict=True)
        for line in _concept_slices(name, column, is_continuous, classes, errors, units)
    ]
    return pd.DataFrame(lines, columns=COLUMNS, dtype=object).infer_objects()


def _concept_slices(
    name: str,
    labels: np.ndarray,
    continuous: bool,
    classes: tuple[np.ndarray, list[Any]],
    errors: np.ndarray,
    units: np.ndarray,
) -> Iterator[tuple[Any, ...]]:
    """Lines of `COLUMNS`. Boolean `errors` give accuracies, and squared ones RMSEs."""
    rows = np.flatnonzero(~np.isnan(labels))
    if len(rows) == 0:
        return
    codes, values = quartiles(labels[rows]) if continuous else (labels[rows] >= 0.5, [0, 1])
    keys = classes[0][rows] * len(values) + codes
    for key, places in sorted(pd.Series(keys).groupby(keys).indices.items()):
        own = rows[places]
        related = np.unique(units[own], return_inverse=True)[1]
        if errors.dtype == bool:
            score: Any = intervals.share(~errors[own], None, related)
        else:
            score = np.sqrt(intervals.positive(errors[own], np.ones(len(own)), related))
        yield name, classes[1][key // len(values)], values[key % len(values)], *score, len(own)


def worst_slices(slices: pd.DataFrame, classifies: bool) -> pd.DataFrame:
    """Each concept's slice with the worst score, and of those the largest."""
    ordered = slices.sort_values(["score", "n"], ascending=[classifies, False], kind="stable")
    worst = ordered.drop_duplicates("concept").set_index("concept")
    pairs = pd.Series(zip(worst["class"], worst["value"], strict=True), worst.index, dtype=object)
    return pd.DataFrame(
        {"worst_slice": pairs, "worst_score": worst["score"], "n_worst": worst["n"]}
    )
