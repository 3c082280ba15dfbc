"""The parameters of a net's training, for any estimator. This module does not import torch."""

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


@dataclass(repr=False, eq=False, kw_only=True)
class NetParameters:
    """A dataclass's constructor stores its arguments and no more, as scikit-learn asks."""

    alpha: float | str = "auto"
    batch_size: int | str = "auto"
    learning_rate_init: float = 0.02
    max_iter: int | str = "auto"
    dropout: float | str = "auto"
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    tol: float = 1e-4
    callbacks: Sequence[Any] | None = None
    device: Any = "cpu"
    random_state: Any = None
    verbose: bool | None = False


NET_PARAMETERS = """\
    alpha : float or "auto", default="auto"
        AdamW's weight decay. "auto" grows with the loss left unexplained, and for few labels.
    batch_size : int or "auto", default="auto"
        Rows per step. "auto" takes from 32 to 256, by the number of rows.
    learning_rate_init : float, default=0.02
        The peak of the learning rate, which warms up and then falls along a cosine.
    max_iter : int or "auto", default="auto"
        Epochs. For 3,000 rows, "auto" gives an encoder 12 (up to 24 in a narrow layer), an
        AnyCBM's decoder 10 and joint training 25. Fewer rows get more, and more rows fewer.
    dropout : float or "auto", default="auto"
        The share of the encoder's features dropped at each step. "auto" is 0.2, or less below
        256 features.
    early_stopping : bool, default=False
        Hold out rows, stop each net when their loss no longer falls, and keep the best epoch.
    validation_fraction : float, default=0.1
        The share of rows, or of `groups`, held out for early stopping.
    n_iter_no_change : int, default=10
        Epochs without improvement before stopping early.
    tol : float, default=1e-4
        The relative fall in held-out loss that counts as improvement.
    callbacks : list, default=None
        skorch callbacks, copied for each fit. An `LRScheduler` replaces the built-in schedule.
    device : str or torch.device, default="cpu"
        Where to fit, such as "cuda". Prediction always runs on the CPU.
    random_state : int, RandomState or Generator, default=None
        Seeds the folds and the nets. Global random state is neither read nor changed.
    verbose : bool or None, default=False
        Show a progress bar. None shows it only in a terminal or a notebook."""


class Settings(NetParameters):
    """An estimator's parameters apart from it, and what "auto" means for each."""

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
