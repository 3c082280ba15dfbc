"""What goes with the answers, and with the mistakes. Neither shows a cause."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import hypergeom, rankdata

from skanycbm._blackbox.running.outputs import CLASSES, Run
from skanycbm._numerics.stats.folded import correlations
from skanycbm._numerics.stats.significance import adjust
from skanycbm._report.marks import Marked

ALPHA = 0.05

MOST_OUTPUTS = 50
"""Those that vary most are compared with the concepts."""

N_SLICES = 6


class Mistake(NamedTuple):
    """The accuracy in one class, or in all for None, where a concept has `value` and where not."""

    concept: str
    label: Any
    value: int
    accuracy: float
    n: int
    other_accuracy: float
    other_n: int
    shown: Sequence[Marked]


def with_answers(labels: pd.DataFrame, run: Run, rows: np.ndarray) -> pd.DataFrame:
    """By concept, the ``output`` that it goes with most in these independent rows.

    Its ``correlation`` is with that output's ranks, and ``is_clear`` among all that were compared.
    """
    outputs, values = run.outputs[rows], labels.to_numpy(float)[rows]
    varied = np.argsort(-outputs.std(axis=0), kind="stable")[:MOST_OUTPUTS]
    pairs = correlations(rankdata(outputs[:, varied], axis=0), values)
    # A concept that speaks against one class speaks for another.
    best = (pairs if run.task == CLASSES else np.abs(pairs)).argmax(axis=0)
    correlation = pairs[best, np.arange(len(best))]
    z = np.abs(correlation) * np.sqrt(np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0))
    is_clear = adjust(2 * len(varied) * ndtr(-z), "holm") <= ALPHA
    columns = {"output": varied[best], "correlation": correlation, "is_clear": is_clear}
    return pd.DataFrame(columns, labels.columns)


def with_mistakes(
    sides: pd.DataFrame, classes: pd.Series, is_wrong: pd.Series, choosing: Any, confirming: Any
) -> pd.DataFrame:
    """Slices that are chosen on some rows and have more mistakes on the others too.

    All are by row. `sides` has 0, 1 or a blank for each concept, and `classes` has the rows whose
    true answer is known. The counts are those of the `confirming` rows.
    """
    chosen, held = (
        _slices(sides, classes[classes.index.isin(rows)], is_wrong)
        for rows in (choosing, confirming)
    )
    chosen = chosen[chosen["p"] <= ALPHA].sort_values("p", kind="stable")
    keys = chosen.drop_duplicates("concept").head(N_SLICES)[["concept", "class", "value"]]
    held = keys.merge(held)
    return held[adjust(held["p"].to_numpy(float), "holm") <= ALPHA].sort_values("p", kind="stable")


def _slices(sides: pd.DataFrame, classes: pd.Series, is_wrong: pd.Series) -> pd.DataFrame:
    """Fisher's test of each side of each concept, within each class."""
    lines = []
    for label, members in classes.groupby(classes):
        values, wrong = sides.loc[members.index].to_numpy(float), is_wrong[members.index].to_numpy()
        for value in 0, 1:
            inside, outside = values == value, values == 1 - value
            counts = [part.sum(axis=0) for part in (inside, inside[wrong], outside, outside[wrong])]
            lines += [
                (name, label, value, *line) for name, *line in zip(sides, *counts, strict=True)
            ]
    columns = ["concept", "class", "value", "n", "wrong", "other_n", "other_wrong"]
    table = pd.DataFrame(lines, columns=columns).query("wrong > 0 and other_n > 0")
    n, wrong, other_n, other_wrong = table[columns[3:]].to_numpy(int).T
    return table.assign(p=hypergeom.sf(wrong - 1, n + other_n, wrong + other_wrong, n))
