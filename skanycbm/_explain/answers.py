"""The model's answers beside the true ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skanycbm._blackbox.running.outputs import CLASSES, LABELS, QUANTITIES, Run


@dataclass(frozen=True)
class Answers:
    """`truth` has positions of classes, −1 where unknown; or a column for each output, with NaN."""

    run: Run
    truth: np.ndarray

    @cached_property
    def is_known(self) -> np.ndarray:
        return self.truth >= 0 if self.run.task == CLASSES else ~np.isnan(self.truth).all(axis=1)

    @cached_property
    def is_wrong(self) -> np.ndarray:
        """A quantity is only nearer or further, and never counts as wrong."""
        rows = np.arange(len(self.truth))
        is_wrong = self.is_known & (self.shortfall(self.run.outputs, rows) > 0)
        return is_wrong & (self.run.task != QUANTITIES)

    def shortfall(self, outputs: np.ndarray, rows: Any) -> np.ndarray:
        """How far these outputs are from the true answers of `rows`. Up to 0, they give them."""
        truth = self.truth[rows]
        if self.run.task == CLASSES:
            is_true = np.arange(outputs.shape[1]) == truth[:, None]
            lead = np.where(is_true, 0, outputs).max(axis=1) - (is_true * outputs).sum(axis=1)
            # A tie goes to the first of the classes.
            return np.where(outputs.argmax(axis=1) == truth, lead, np.maximum(lead, 1e-9))
        errors = np.nan_to_num(np.abs(outputs - truth)).max(axis=1)
        return errors - 0.5 * (self.run.task == LABELS)
