"""What rows that were never edited can show, and when those tests may not hold.

Holding `y` fixed clears a concept that only rides along with the class, and misleads where the
concept causes `y`. Holding nothing does the reverse. So a finding needs both tests.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._blackbox.head.reliance import NEGLIGIBLE, is_determined, labelled_alike
from skanycbm._data.copies import COMMON
from skanycbm._data.targets import Target
from skanycbm._messages.wording import listing
from skanycbm._numerics.stats import significance
from skanycbm._numerics.stats.controls import Control, sum_by
from skanycbm._numerics.stats.significance import dependence_p_value, residual_ranks, with_bends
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
ROUGH = _UNDECIDED.format("its rows are too few to hold y fixed, so it may only follow y")
UNDERSTATED = "it goes with the output far more when y is not held, so reliance may understate it"

NOT_RANDOM = 0.2
"""The level at which one concept's blanks are no longer taken to be random.

It is generous, since blanks that fake a link for a rare concept hardly show among all rows.
"""

BLANKS_ALPHA = 0.01
"""Blanks that go with the output at this level, among all concepts, may also hide a finding."""

FAR_MORE = 5


def copy_cautions(n_given: int, n_units: int) -> list[str]:
    if n_given - n_units <= COMMON * n_given:
        return []
    return [
        f"Many rows equal another, so equal rows count as one, which leaves {n_units:,} of "
        f"{n_given:,}. To say yourself which rows are related, pass groups=."
    ]


def dependence_tests(
    labels: np.ndarray, continuous: np.ndarray, target: Target, answers: Answers, units: np.ndarray
) -> pd.DataFrame:
    """One line for each concept.

    `p_blanks` tests its blanks, and not its values. `p_labelled` takes them to be random, and
    `p_value` does not.
    """
    p_values = ["p_value", "p_labelled", "p_unheld", "p_blanks"]
    untested: dict[str, Any] = dict.fromkeys(p_values, np.nan)
    untested |= {"same_way": True, "is_rough": False, "note": CONSTANT}
    lines = [untested] * labels.shape[1]
    blanks = _Blanks(target, answers, units)
    for rows, concepts in labelled_alike(labels):
        held, nothing = target.held(rows), Target.nothing(len(rows)).held()
        ranks = residual_ranks(answers.evidence[rows], held)
        outputs = nothing.residuals(with_bends(answers.outputs[rows]))
        related = np.unique(units[rows], return_inverse=True)[1]
        p_blanks = blanks.p_value(rows)
        for concept in concepts:
            values = labels[rows, concept, None].astype(float)
            if np.ptp(values) == 0:
                continue
            if is_determined(values[:, 0], held.residuals(values)[:, 0]):
                lines[concept] = untested | {"note": DETERMINED}
                continue
            shapes = with_bends(values) if continuous[concept] else values
            given_y, centred = held.residuals(shapes), nothing.residuals(shapes)
            p_value = p_labelled = dependence_p_value(given_y, ranks, held, related)
            if p_blanks < NOT_RANDOM:
                p_value = max(p_labelled, blanks.bound(rows, is_high=given_y[:, 0] > 0))
            lines[concept] = {
                "p_value": p_value,
                "p_labelled": p_labelled,
                "p_unheld": dependence_p_value(centred, outputs, nothing, related),
                "p_blanks": p_blanks,
                "same_way": np.vdot(given_y.T @ outputs, centred.T @ outputs) > 0,
                "is_rough": held.is_rough,
                "note": "",
            }
    return pd.DataFrame(lines, columns=list(untested))


@dataclass(frozen=True)
class _Blanks:
    """How much of a concept's link with the output may come from which of all rows were labelled.

    Suppose that the output has nothing to do with the concept, and that some outputs, such as
    mistakes, are labelled more often. The labelled rows with the concept then lean towards those,
    and so do the rows without it. They may lean by very different amounts, which fakes a link. They
    cannot lean opposite ways, unless the labelling itself favours opposite outputs for the two.
    """

    target: Target
    answers: Answers
    units: np.ndarray

    @cached_property
    def held(self) -> Control:
        return self.target.held()

    @cached_property
    def ranks(self) -> np.ndarray:
        """Of the outputs, and of the errors."""
        return residual_ranks(np.c_[self.answers.evidence, self.answers.errors], self.held)

    def p_value(self, labelled: np.ndarray) -> float:
        """Whether being among the `labelled` rows goes with the output; NaN without blanks."""
        if len(labelled) == len(self.units):
            return np.nan
        is_labelled = self.held.residuals(self._indicators(labelled))
        return dependence_p_value(is_labelled, self.ranks, self.held, self.units)

    def bound(self, labelled: np.ndarray, is_high: np.ndarray) -> float:
        """A p-value for the concept's high and low rows leaning opposite ways.

        Blank rows may have outputs of their own, from which both lean away. So the test is made
        again among the outputs that are labelled most often.
        """
        sides, p_values = self._indicators(labelled[is_high], labelled[~is_high]), []
        for rows in np.arange(len(sides)), self._best_labelled(labelled):
            held, units = self.target.held(rows), pd.factorize(self.units[rows])[0]
            ranks = residual_ranks(self.answers.evidence[rows], held)
            centred = held.residuals(sides[rows])
            p_values.append(significance.opposition_p_value(centred, ranks, held, units))
        return min(len(p_values) * min(p_values), 1.0)

    def _best_labelled(self, labelled: np.ndarray) -> np.ndarray:
        """As many rows of each class as are labelled, from the end to which those lean."""
        is_labelled, strata = self._indicators(labelled), self.held.strata
        ranks = self.ranks[:, :-1]
        leanings = sum_by(strata, is_labelled * ranks)
        likeness = pd.Series((ranks * leanings[strata]).sum(axis=1))
        places = likeness.groupby(strata).rank(method="min", ascending=False)
        return np.flatnonzero(places <= sum_by(strata, is_labelled)[strata, 0])

    def _indicators(self, *members: np.ndarray) -> np.ndarray:
        rows = np.arange(len(self.units))
        return np.column_stack([np.isin(rows, some) for some in members]).astype(float)


def with_verdicts(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Add `p_adjusted`, `relied_on` and the notes to a table of tests and reliances."""
    is_negligible = (table["high"] < NEGLIGIBLE) & table["p_value"].notna()
    table = table.assign(p_value=table["p_value"].mask(is_negligible, 1.0))
    p_adjusted, p_labelled, p_unheld, p_blanks = (
        significance.adjust(table[name].to_numpy(float), "fdr_bh")
        for name in ("p_value", "p_labelled", "p_unheld", "p_blanks")
    )
    held, unheld = p_adjusted < alpha, p_unheld < alpha
    lost_to_blanks = (table["p_blanks"] < NOT_RANDOM).to_numpy() & (p_labelled < alpha)
    doubts = {
        SELECTED: ~held & (lost_to_blanks | (p_blanks < BLANKS_ALPHA)),
        ROUGH: held & table["is_rough"].eq(True).to_numpy(),
        ONLY_HELD: held & ~unheld,
        MOVES: ~held & (table["low"] > NEGLIGIBLE).to_numpy(),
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
            "are labelled first. They could make or hide a finding, so there is none. Label a "
            "random sample of rows, and study only those. If a blank means that there is none, "
            "write that as a value."
        )
    if len(rough := table.loc[table["is_rough"].eq(True), "concept"]):
        cautions.append(
            f"The rows of {listing(rough, 4)} are too few to hold y fixed closely, so nothing can "
            "be found. Label about 50 rows for each column of y, or more."
        )
    return cautions
