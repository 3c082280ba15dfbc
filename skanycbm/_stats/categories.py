"""Accuracy and macro F1 of held-out predictions of a category, with whole groups as the unit."""

import numpy as np

from skanycbm._stats import intervals
from skanycbm._stats.intervals import Estimate


def accuracy(truth: np.ndarray, predicted: np.ndarray, units: np.ndarray | None) -> Estimate:
    return intervals.share(truth == predicted, None, units)


def macro_f1(truth: np.ndarray, predicted: np.ndarray, units: np.ndarray | None) -> Estimate:
    """The mean F1 of the levels that are true or predicted somewhere, as scikit-learn takes it.

    The interval is that of the mean of each row's first-order share in it (the delta method).
    """
    n_levels, right = max(truth.max(), predicted.max()) + 1, truth == predicted
    sizes = np.bincount(truth, minlength=n_levels) + np.bincount(predicted, minlength=n_levels)
    present, sizes = sizes > 0, sizes.clip(min=1)
    f1 = 2 * np.bincount(truth, right, n_levels) / sizes
    influence = (2 * right - f1[truth]) / sizes[truth] - f1[predicted] / sizes[predicted]
    return intervals.share(f1[present].mean() + len(truth) * influence / present.sum(), None, units)
