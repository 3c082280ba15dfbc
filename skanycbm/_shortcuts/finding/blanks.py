"""How much of a concept's link with the output may come from which rows were labelled.

Suppose that the output has nothing to do with the concept, and that some outputs, such as mistakes,
are labelled more often. The labelled rows that have the concept then lean towards those outputs,
and so do those that lack it. They may lean by very different amounts, which fakes a link. They
cannot lean opposite ways, unless the labelling itself favours opposite outputs for the two.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from skanycbm._data.targets import Target
from skanycbm._numerics.stats.controls import Control, sum_by
from skanycbm._numerics.stats.significance import (
    dependence_p_value,
    opposition_p_value,
    residual_ranks,
)
from skanycbm._shortcuts.finding.black_box import Answers


@dataclass(frozen=True)
class Blanks:
    """All rows, labelled or not."""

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
            p_values.append(opposition_p_value(held.residuals(sides[rows]), ranks, held, units))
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
