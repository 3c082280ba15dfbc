"""What a net's training is told. This module does not import torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, sqrt
from typing import Any, NamedTuple

import numpy as np

USUAL_ROWS = 3000

DECODER_EPOCHS, JOINT_EPOCHS = 10, 25
"""For `USUAL_ROWS`. On CUB's validation rows, more gain less than the spread between seeds."""

WIDE_LAYER = 256
"""From this many features, a layer gets the full dropout and weight decay."""


def encoder_epochs(n_samples: int, n_features: int) -> float:
    """For `USUAL_ROWS`: 24, down to 12 for a wide layer with many rows, which is learnt soonest."""
    plenty = min(n_features / WIDE_LAYER, 1) * min(n_samples / USUAL_ROWS, 1)
    return 24 - 12 * plenty


class Architecture(NamedTuple):
    """A user's `factory` of modules or, without one, a perceptron with these `hidden` widths."""

    hidden: tuple[int, ...]
    factory: Callable[[int, int], Any] | None = None

    @property
    def is_linear(self) -> bool:
        return not self.hidden and self.factory is None


@dataclass(frozen=True)
class Settings:
    """The estimators' parameters of the same names."""

    alpha: float | str
    batch_size: int | str
    learning_rate_init: float
    max_iter: int | str
    dropout: float | str
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    tol: float
    callbacks: Sequence[Any] | None
    device: Any
    verbose: bool | None

    def rows_per_batch(self, n_samples: int) -> int:
        if self.batch_size == "auto":
            return int(np.clip(ceil(n_samples / 15), 32, 256))
        return int(self.batch_size)

    def dropout_rate(self, n_features: int) -> float:
        """A narrow layer has no redundant features to spare, so by default it loses fewer."""
        if self.dropout == "auto":
            return 0.2 * min(n_features / WIDE_LAYER, 1) ** 2
        return float(self.dropout)

    def n_epochs(self, n_samples: int, usual: float) -> int:
        """By default `usual` for `USUAL_ROWS`, with the work growing as the root of the rows."""
        if self.max_iter == "auto":
            return int(np.clip(round(usual * sqrt(USUAL_ROWS / n_samples)), 2, 6 * usual))
        return int(self.max_iter)
