"""What is kept of one layer's scores, once its folds are in."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from skanycbm._stats import categories, folded
from skanycbm._stats.folded import Fold, FoldedScore
from skanycbm._stats.significance import rank_statistic
from skanycbm._studies.probing.fits import FoldScores
from skanycbm._studies.probing.plan import Plan

CATEGORY_COLUMNS = [
    *("layer", "concept_group", "accuracy", "accuracy_low", "accuracy_high"),
    *("macro_f1", "macro_f1_low", "macro_f1_high", "n_labelled", "majority"),
]


class Summary(NamedTuple):
    estimate: FoldedScore
    p_value: np.ndarray
    average_precision: np.ndarray
    r2: np.ndarray
    constant: bool
    C: np.ndarray
    directions: np.ndarray | None
    categories: list[tuple[Any, ...]]
    """`CATEGORY_COLUMNS` without the layer."""


def summarise(plan: Plan, folds: list[Fold], scores: list[FoldScores]) -> Summary:
    held_out = [part.held_out for part in scores]
    other_scores = [scores[index - 1].following for index in range(len(scores))]
    estimate = folded.estimate(folds, held_out, other_scores)
    forward = [part.forward for part in scores if part.forward is not None]
    p_value = np.nan_to_num(ndtr(-rank_statistic(folds[1:], forward)), nan=1) if forward else np.nan
    unscored = np.isnan(estimate.score)
    coefs = [part.coef for part in scores if part.coef is not None]
    C = np.ma.median(np.ma.masked_invalid([part.C for part in scores]), axis=0).filled(np.nan)
    return Summary(
        estimate,
        np.where(unscored, np.nan, p_value),
        folded.average_precision(folds, held_out, estimate.fold_pairs),
        np.where(unscored, np.nan, folded.r_squared(folds, held_out)),
        scores[0].constant,
        C,
        folded.ratio(np.nansum(coefs, axis=0), np.isfinite(coefs).sum(axis=0)) if coefs else None,
        list(_categories(plan, held_out)),
    )


def _categories(plan: Plan, held_out: list[np.ndarray]) -> Iterator[tuple[Any, ...]]:
    rows = np.hstack([test for _, test in plan.splits])
    for name, levels in zip(plan.schema.categories, plan.schema.exclusive, strict=True):
        labels = plan.labels[rows, levels]
        if (known := ~np.isnan(labels[:, 0])).any():
            predicted = np.hstack([part[levels].argmax(axis=0) for part in held_out])
            units = None if plan.groups is None else plan.groups[rows][known]
            cases = labels[known].argmax(axis=1), predicted[known], units
            scores = *categories.accuracy(*cases), *categories.macro_f1(*cases)
            yield name, *scores, known.sum(), labels[known].mean(axis=0, dtype=float).max()
