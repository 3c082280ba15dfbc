"""The score of one step of an intervention curve, with its interval."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer

from skanycbm._concepts.corrections import Corrections
from skanycbm._detour.detour import Inputs
from skanycbm._heads.heads import ClassifierHead
from skanycbm._stats import intervals

SURPRISE = 2
"""How many times the usual error a regressor makes on a surprising unit."""


@dataclass(frozen=True)
class StepScorer:
    """`units` are the groups of related rows, and `blocks` the jackknife's."""

    scoring: Any
    truth: np.ndarray
    realign: bool
    units: np.ndarray | None
    blocks: np.ndarray

    def __call__(self, inputs: Inputs, corrections: Corrections) -> intervals.Estimate:
        head, truth = inputs.detour.head, self.truth
        predictions = cache(lambda: inputs.steer(head.predictions, corrections, self.realign))
        if self.scoring not in (None, "accuracy" if head.classifies else None):
            answers: _Answers = _Numbers(predictions)
            if isinstance(head, ClassifierHead):
                outputs = cache(lambda: inputs.steer(head.outputs, corrections, self.realign))
                answers = _Classes(predictions, outputs, head.classes)
            scorer = get_scorer(self.scoring)
            everything, surprises = np.arange(len(truth)), []
            for other in self._other_truths(head.classifies, predictions()):
                with suppress(ValueError):  # A class may have lost its only row.
                    surprises.append(scorer(answers, everything, other))
            return intervals.jackknife(
                lambda rows: scorer(answers, rows, truth[rows]), self.blocks, surprises
            )
        errors = head.errors(predictions(), truth)
        if head.classifies:
            return intervals.share(~errors, None, self.units)
        mean = np.broadcast_to(truth.mean(axis=0, dtype=float), truth.shape)
        return intervals.r_squared(errors, head.errors(mean, truth), self.units)

    def _other_truths(self, classifies: bool, predictions: np.ndarray) -> Iterator[np.ndarray]:
        """The truth with one of the largest units turned out otherwise."""
        truth = self.truth
        units = np.arange(len(truth)) if self.units is None else self.units
        sizes = np.bincount(units)[units]
        if not classifies:
            errors = truth - predictions.reshape(truth.shape).astype(float)
            rows, other = units == units[sizes.argmax()], truth.astype(float)
            other[rows] += SURPRISE * np.sqrt(np.square(errors).mean(axis=0)) - errors[rows]
            yield other
            return
        labels, counts = np.unique(np.r_[truth, predictions], return_counts=True)
        rarest, commonest = labels[np.argsort(counts)[[0, -1]]]
        # A rare row that is missed, and a row that is taken for a rare one.
        for predicted, actual in (commonest, rarest), (rarest, commonest):
            right = (truth == predicted) & (predictions == predicted)
            unit = units[(sizes * right).argmax()]
            yield np.where(right & (units == unit), actual, truth)


class _Answers(BaseEstimator):
    """A scikit-learn scorer takes an estimator and no predictions. This one's X is row numbers."""

    def __init__(self, predictions: Callable[[], np.ndarray]) -> None:
        self.predictions = predictions

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.predictions()[rows]


class _Numbers(RegressorMixin, _Answers):
    pass


class _Classes(ClassifierMixin, _Answers):
    def __init__(
        self,
        predictions: Callable[[], np.ndarray],
        outputs: Callable[[], np.ndarray],
        classes: np.ndarray,
    ) -> None:
        self.predictions, self.outputs, self.classes = predictions, outputs, classes
        # Scorers take the columns of probabilities to be in sorted order.
        self.classes_, self.order = np.unique(classes, return_index=True)

    def predict_proba(self, rows: np.ndarray) -> np.ndarray:
        return self.outputs()[rows][:, self.order]
