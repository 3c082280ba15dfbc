"""What rows that were never edited can show, and when those tests may not hold.

Holding `y` fixed clears a concept that only rides along with the class, and misleads where the
concept causes `y`. Holding nothing does the reverse. So a finding needs both tests.
"""

from typing import Any

import numpy as np
import pandas as pd

from skanycbm._blackbox.head.reliance import is_determined, labelled_alike
from skanycbm._data import copies
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.targets import Target
from skanycbm._messages.wording import listing
from skanycbm._numerics.stats.controls import Control
from skanycbm._numerics.stats.significance import (
    adjust,
    dependence_p_value,
    residual_ranks,
    with_bends,
)
from skanycbm._shortcuts.finding.black_box import Answers

DETERMINED = "y determines it in the labelled rows, so its own effect cannot be told from y's"
CONSTANT = "it has at most one observed value"

_UNDECIDED = "undecided: {}; pairs= can tell"
ONLY_HELD = _UNDECIDED.format(
    "the output goes with it only when y is held, as with a cause of y that the model ignores"
)
ONLY_UNHELD = _UNDECIDED.format(
    "the output goes with it only when y is not held, so it may just go with y, or be a cause of y "
    "that the model uses"
)
OPPOSITE = _UNDECIDED.format("the output goes with it one way with y held, and the other without")
MOVES = _UNDECIDED.format(
    "the output moves along its direction, but no test finds a trend, as when it is used together "
    "with something else"
)
SELECTED = _UNDECIDED.format("which rows are labelled goes with the model's output")
UNDERSTATED = "it goes with the output far more when y is not held, so reliance may understate it"

BLANKS_ALPHA = 0.01
"""The level at which blanks are found to go with the output."""

FAR_MORE = 5


def units_without_copies(
    layer: Embeddings, groups: np.ndarray | None
) -> tuple[np.ndarray, list[str]]:
    """Groups or rows, joined wherever they share a copy of a row, and a caution if many do."""
    codes = copies.find_copies([layer])
    given = np.arange(len(layer)) if groups is None else groups
    joined, _ = copies.related_rows(codes, given, n_folds=1)
    units = given if joined is None else joined
    if (n_shared := copies.is_shared(codes, given).sum()) <= copies.COMMON * len(layer):
        return units, []
    problem = f"{n_shared} of {len(layer)} rows equal another ({codes.max() + 1} are distinct)"
    if copies.is_shared(codes, units).any():
        return units, [
            f"{problem}, and some count separately. If they are copies of one sample, the tests "
            "find too much: drop them, or mark them with groups=."
        ]
    return units, [f"{problem}, so equal rows count as one. To say so yourself, pass groups=."]


def dependence_tests(
    labels: np.ndarray, continuous: np.ndarray, target: Target, answers: Answers, units: np.ndarray
) -> pd.DataFrame:
    """One line for each concept. `p_blanks` tests its blanks, and not its values."""
    untested: dict[str, Any] = dict.fromkeys(["p_value", "p_unheld", "p_blanks"], np.nan)
    untested |= {"same_way": True, "is_rough": False, "note": CONSTANT}
    lines = [untested] * labels.shape[1]
    everywhere = target.held()
    all_ranks = residual_ranks(answers.evidence, everywhere)
    for rows, concepts in labelled_alike(labels):
        held, nothing = target.held(rows), Target.nothing(len(rows)).held()
        ranks = residual_ranks(answers.evidence[rows], held)
        outputs = nothing.residuals(with_bends(answers.outputs[rows]))
        related = np.unique(units[rows], return_inverse=True)[1]
        p_blanks = _test_blanks(rows, everywhere, all_ranks, units)
        for concept in concepts:
            values = labels[rows, concept, None].astype(float)
            if np.ptp(values) == 0:
                continue
            if is_determined(values[:, 0], held.residuals(values)[:, 0]):
                lines[concept] = untested | {"note": DETERMINED}
                continue
            shapes = with_bends(values) if continuous[concept] else values
            given_y, centred = held.residuals(shapes), nothing.residuals(shapes)
            lines[concept] = {
                "p_value": dependence_p_value(given_y, ranks, held, related),
                "p_unheld": dependence_p_value(centred, outputs, nothing, related),
                "p_blanks": p_blanks,
                "same_way": np.vdot(given_y.T @ outputs, centred.T @ outputs) > 0,
                "is_rough": held.is_rough,
                "note": "",
            }
    return pd.DataFrame(lines, columns=list(untested))


def _test_blanks(rows: np.ndarray, held: Control, ranks: np.ndarray, units: np.ndarray) -> float:
    if len(rows) == len(ranks):
        return np.nan
    is_labelled = np.zeros((len(ranks), 1))
    is_labelled[rows] = 1
    return dependence_p_value(held.residuals(is_labelled), ranks, held, units)


def with_verdicts(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Add `p_adjusted`, `relied_on` and the notes to a table of tests and reliances."""
    p_adjusted, p_unheld, p_blanks = (
        adjust(table[name].to_numpy(float), "fdr_bh")
        for name in ("p_value", "p_unheld", "p_blanks")
    )
    held, unheld = p_adjusted < alpha, p_unheld < alpha
    doubts = {
        SELECTED: p_blanks < BLANKS_ALPHA,
        ONLY_HELD: held & ~unheld,
        MOVES: ~held & (table["low"] > 0).to_numpy(),
        ONLY_UNHELD: unheld & ~held,
        OPPOSITE: held & unheld & ~table["same_way"].to_numpy(bool),
    }
    notes = np.select(list(doubts.values()), list(doubts), "").astype(object)
    relied_on = held & unheld & (notes == "")
    notes[relied_on & (table["reliance_unheld"] > FAR_MORE * table["high"])] = UNDERSTATED
    notes = np.where(table["note"] == "", notes, table["note"])
    return table.assign(p_adjusted=p_adjusted, relied_on=relied_on, note=notes)


def associations(labels: np.ndarray, target: Target) -> np.ndarray:
    """Each concept's correlation ratio with the target."""
    ratios = np.full(labels.shape[1], np.nan)
    for rows, concepts in labelled_alike(labels):
        values = labels[:, concepts][rows].astype(float)
        left = np.mean(target.held(rows).residuals(values) ** 2, axis=0)
        variance = np.where(np.ptp(values, axis=0) > 0, values.var(axis=0), np.nan)
        ratios[concepts] = np.sqrt((1 - left / variance).clip(min=0))
    return ratios


def cautions_of(table: pd.DataFrame) -> list[str]:
    cautions = []
    if len(selected := table.loc[table["note"] == SELECTED, "concept"]):
        cautions.append(
            f"The blanks of {listing(selected, 4)} go with the model's output, as when mistakes "
            "are labelled first. That alone can make a concept look relied on. Label a random "
            "sample of rows, and study only those."
        )
    if len(rough := table.loc[table["is_rough"].eq(True), "concept"]):
        cautions.append(
            f"The rows of {listing(rough, 4)} are too few to hold y fixed closely, so a concept "
            "that only follows y may pass. Label about 50 rows for each column of y, or more."
        )
    return cautions
