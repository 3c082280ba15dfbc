"""The model's score on each combination of a class and a concept's value."""

from collections.abc import Iterator
from itertools import pairwise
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
    edges = np.unique(np.quantile(values, np.linspace(0, 1, 5)))
    digits = next(d for d in range(3, 18) if len({f"{edge:.{d}g}" for edge in edges}) == len(edges))
    ends = [np.format_float_positional(e, digits, fractional=False, trim="-") for e in edges]
    names = [f"{low} to {high}" for low, high in pairwise(ends)]
    return np.searchsorted(edges[1:-1], values), names


def concept_slices(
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
