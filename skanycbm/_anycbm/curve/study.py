"""How a model's score changes as a person corrects one concept group after another."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from skanycbm._anycbm.curve.result import InterventionCurve
from skanycbm._anycbm.engine import suggestions
from skanycbm._anycbm.engine.detour import Block, Inputs
from skanycbm._anycbm.estimator import detour_for_study, find_anycbm
from skanycbm._data.concepts.corrections import Corrections
from skanycbm._data.examples import find_table, read_labels
from skanycbm._data.folds import deal_folds, make_rng
from skanycbm._data.rows import check_groups
from skanycbm._messages.arguments import check_option
from skanycbm._numerics.stats import intervals
from skanycbm._report.cautions import interval_cautions

SURPRISE = 2
"""How many times the usual error a regressor makes on a surprising unit."""


def intervention_curve(
    model: Any,
    X: Any,
    concepts: Any = None,
    y: Any = None,
    *,
    policy: str = "uncertainty",
    residual: str = "drop",
    realign: bool = False,
    scoring: Any = None,
    groups: Any = None,
    random_state: Any = None,
) -> InterventionCurve:
    """Score a model as a simulated person answers its questions, one concept group at a time.

    Each step is `suggest`, then `intervene` with the row's true values. A concept group that is
    blank in a row is skipped and costs that row no step.

    Parameters
    ----------
    model, X, concepts, groups : as in `audit`
        The true concepts must be given, or be in the stack.
    y : array of shape (n_samples,) or (n_samples, n_outputs), default=None
        The true targets. Without them, the score is the agreement with the black box.
    policy : {"uncertainty", "expected_change", "random"}, default="uncertainty"
        How the next question is chosen, as in `suggest`.
    residual, realign : as in `intervene`
        By default the residual is dropped, and nothing is realigned.
    scoring : str or callable, default=None
        A scikit-learn scorer that calls `predict` or `predict_proba`; by default accuracy, or
        variance-weighted R².
    random_state : int, RandomState or Generator, default=None
        Seeds the "random" policy and the intervals of a `scoring`; by default the model's seed.

    Returns
    -------
    InterventionCurve
        With `table`, `plot` and `to_html`.

    Examples
    --------
    >>> from skanycbm import AnyCBMClassifier, intervention_curve
    >>> from skanycbm.datasets import load_even_odd
    >>> data = load_even_odd()
    >>> model = AnyCBMClassifier(data.head, classes=data.classes, random_state=0).fit(data.train)
    >>> curve = intervention_curve(model, data.test, y=data.y_test)
    >>> print(curve.table["score"].iloc[-1])
    1.0
    """
    model = find_anycbm(model)
    check_option("policy", policy, suggestions.POLICIES)
    if not (scoring is None or callable(scoring)):
        check_option("scoring", scoring, get_scorer_names())
    detour, (table, _) = detour_for_study(model, X, realign), find_table(X, concepts)
    inputs, schema = detour.inputs(X, residual), detour.schema
    if table is None:
        raise ValueError("concepts is None and X has no table. Pass the true concepts of X's rows.")
    labels = read_labels(schema, inputs.rows, table)
    truth = detour.black_box(X, "y=None") if y is None else inputs.y(y)
    units = check_groups(groups, inputs.rows)
    rng = make_rng(model.random_state if random_state is None else random_state)
    turns = inputs.over_blocks(lambda block: _turns(block, labels[block.rows], policy, rng))
    blocks = deal_folds(len(inputs), intervals.JACKKNIFE_BLOCKS, units, rng)
    score = StepScorer(scoring, truth, units, blocks)
    masks = ((turns < step)[:, schema.group_index] for step in range(len(schema.groups) + 1))
    estimates = [score(inputs, Corrections(mask, labels)) for mask in masks]
    black_box = np.nan
    if detour.layers.has_target(X):
        black_box = score(detour.inputs(X, "keep"), inputs.corrections()).score
    default = "accuracy" if detour.head.classifies else "R²"
    metric = default if scoring is None else getattr(scoring, "__name__", str(scoring))
    scores = pd.DataFrame(estimates).rename_axis("n_corrected").reset_index()
    return InterventionCurve(
        scores,
        metric if y is not None else f"{metric} against the black box",
        black_box,
        {"policy": policy, "residual": residual, "realign": realign, "trust": model.trust},
        cautions=tuple(interval_cautions(scores, len(inputs), units)),
    )


def _turns(block: Block, labels: np.ndarray, policy: str, rng: np.random.Generator) -> np.ndarray:
    """The step at which each row is asked about each concept group; the last if it never is."""
    group_index, n_groups = block.detour.schema.group_index, len(block.detour.schema.groups)
    turns = np.full((len(block), n_groups), n_groups)
    random_priority = rng.random(turns.shape)
    # Only a concept group with nothing to answer is ruled out beforehand.
    blank = block.detour.schema.sum_by_group(~np.isnan(labels)) == 0
    for step in range(n_groups):
        asked = (blank | (turns < step))[:, group_index]
        given = np.where(asked, labels, np.nan)
        chosen = suggestions.choose(block, asked, given, policy, random_priority)
        rows = np.flatnonzero(chosen >= 0)
        turns[rows, chosen[rows]] = step
    return turns


@dataclass(frozen=True)
class StepScorer:
    """`units` are the groups of related rows, and `blocks` the jackknife's."""

    scoring: Any
    truth: np.ndarray
    units: np.ndarray | None
    blocks: np.ndarray

    def __call__(self, inputs: Inputs, corrections: Corrections) -> intervals.Estimate:
        head, truth = inputs.detour.head, self.truth
        answers = (_Classes if head.classifies else _Numbers)(inputs, corrections)
        if self.scoring not in (None, "accuracy" if head.classifies else None):
            scorer = get_scorer(self.scoring)
            everything, surprises = np.arange(len(truth)), []
            for other in self._other_truths(head.classifies, answers.predictions):
                with suppress(ValueError):  # A class may have lost its only row.
                    surprises.append(scorer(answers, everything, other))
            return intervals.jackknife(
                lambda rows: scorer(answers, rows, truth[rows]), self.blocks, surprises
            )
        errors = head.errors(answers.predictions, truth)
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


@dataclass(repr=False, eq=False)
class _Answers(BaseEstimator):
    """A scikit-learn scorer takes an estimator and no predictions. This one's X is row numbers."""

    inputs: Inputs
    corrections: Corrections

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.inputs.steer(self.inputs.detour.head.predictions, self.corrections)

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.predictions[rows]


class _Numbers(RegressorMixin, _Answers):
    pass


class _Classes(ClassifierMixin, _Answers):
    def __init__(self, inputs: Inputs, corrections: Corrections) -> None:
        super().__init__(inputs, corrections)
        head: Any = inputs.detour.head
        # Scorers take the columns of probabilities to be in sorted order.
        self.classes_, order = np.unique(head.classes, return_index=True)
        self.outputs = cache(lambda: inputs.steer(head.outputs, corrections)[:, order])

    def predict_proba(self, rows: np.ndarray) -> np.ndarray:
        return self.outputs()[rows]
