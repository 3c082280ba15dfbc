"""From a concept table to an eraser, which checks its own work on a sample of the rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaincc
from sklearn.linear_model import Ridge

from skanycbm._data.copies import independent_units, originals
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Examples
from skanycbm._data.folds import deal_folds, splits_of
from skanycbm._messages.wording import listing, warn
from skanycbm._numerics import blocks
from skanycbm._numerics.scaling import fit_scaling
from skanycbm._numerics.solvers.erasure import Erasure, feature_gain, fit_erasure
from skanycbm._numerics.stats.controls import Classes, sum_by
from skanycbm._shortcuts.eraser.covariates import Covariates, Task, beyond, orthonormal

CHECKED_ROWS, N_FOLDS = 2000, 4

ALPHA = 0.01
"""The chance that any concept which X lacks is taken to be readable."""

MUCH_REMAINS, MUCH_LOST = 0.4, 0.2

CLEAR = 3.0
"""Standard errors by which an effect must pass 0 before a share of it means anything."""

MOST_ROWS = 30_000
"""Rows with blanks are used only until there are this many in all."""

HANDFUL = 10
"""Fewer rows or groups than this, in effect, separate a concept only roughly from what is kept."""


class EraserFit(NamedTuple):
    erasure: Erasure
    erased: np.ndarray
    """A mask of the concepts that the map removes."""
    n_samples: int
    remaining: dict[str, float]
    task_loss: float


def fit_eraser(task: Task, shrinkage: float | None, rng: np.random.Generator) -> EraserFit:
    """With a `shrinkage` of None, it is chosen, and what cannot be read is left alone."""
    task = task.take(_choose_rows(task, rng))
    units = independent_units(task.data.source, task.known, task.data.groups, task.sets)
    task = replace(task, data=replace(task.data, groups=units))
    names, covariates = np.array(task.data.schema.names, dtype=object), task.covariates()
    separated = covariates.separated(covariates.erased)
    _check_separable(task, covariates, separated)
    sample, remaining = _sample(task, separated, rng), {}
    if shrinkage is None and not (is_read := _is_readable(sample)).all():
        unread = names[task.erased][~is_read]
        warn(
            f"{listing(unread)} cannot be read from X on these rows, and is left alone: erasing "
            "would only add noise. Choose a layer that encodes it, or label more rows. To erase it "
            "all the same, pass a number as shrinkage."
        )
        remaining, erased = dict.fromkeys(unread, 1.0), task.erased.copy()
        erased[erased] = is_read
        task, sample = replace(task, erased=erased), replace(sample, erased=erased)
        covariates = replace(covariates, erased=covariates.erased[:, is_read])
    data = task.data
    erasure = fit_erasure(data.source, covariates, covariates.n_kept, data.weights, shrinkage)
    shares, task_loss = _check_held_out(sample, shrinkage, rng)
    _warn_of_faults(names[task.erased], shares, task_loss, has_pairs=task.sets is not None)
    remaining |= dict(zip(names[task.erased], shares.tolist(), strict=True))
    return EraserFit(erasure, task.erased, len(data), remaining, task_loss)


def _choose_rows(task: Task, rng: np.random.Generator) -> np.ndarray:
    """The rows that label something to erase. Of very many, the complete ones come first."""
    data, blank = task.data, np.isnan(task.data.labels)
    usable = ~blank[:, task.erased].all(axis=1)
    if data.weights is not None:
        usable &= data.weights > 0
    is_complete = ~blank[:, task.erased | task.kept].any(axis=1)
    complete, others = np.flatnonzero(usable & is_complete), np.flatnonzero(usable & ~is_complete)
    limit = max(min(MOST_ROWS, blocks.MEMORY_SIZE // 2 // data.source.width), 2000)
    return np.sort(np.r_[complete, rng.permutation(others)[: max(limit - len(complete), 0)]])


def _check_separable(task: Task, covariates: Covariates, separated: np.ndarray) -> None:
    data, names = task.data, np.array(task.data.schema.names, dtype=object)[task.erased]
    squares = sum_by(np.asarray(data.groups), separated**2 * ~np.isnan(data.labels[:, task.erased]))
    unit = "rows" if len(squares) == len(data) else "groups or distinct rows"
    totals = squares.sum(axis=0)
    determined = totals < 1e-4
    if task.sets is not None and determined.any():
        raise ValueError(
            f"{listing(names[determined])} cannot be erased, since within the sets of pairs it "
            "never varies, or only together with a column that is kept. Add versions that differ "
            "in it alone, or name the columns to erase with erase=."
        )
    if task.sets is not None or covariates.n_kept == 0:
        return
    kept = "the other columns"
    if covariates.target is not None:
        kept = "y and the other columns" if covariates.kept.size else "y"
    if determined.any():
        raise ValueError(
            f"{listing(names[determined])} cannot be erased while keeping {kept}, since it is "
            "determined by that in every labelled row. Label rows in which they disagree, or keep "
            "less: leave columns out of the table, or pass keep_task=False, which also erases "
            "whatever goes with the concept."
        )
    if (few := totals**2 / (squares**2).sum(axis=0) < HANDFUL).any():
        warn(
            f"Only a handful of labelled {unit} separate {listing(names[few])} from {kept}, so "
            f"its direction is rough. Label more {unit} in which they disagree."
        )


def _sample(task: Task, separated: np.ndarray, rng: np.random.Generator) -> Task:
    """A task in memory, with features in the eraser's own units, and without weights.

    Of many rows, half are those that separate the concepts best. Whole weights count as copies.
    """
    data, weights = task.data, task.data.weights
    units, rows = np.asarray(data.groups), np.arange(len(data))
    if len(data) > CHECKED_ROWS:
        whole = rows if task.sets is None else task.sets
        turns = rng.permutation(whole.max() + 1)[whole]
        if task.sets is None:
            turns[np.argsort(-(separated**2).sum(axis=1))[: CHECKED_ROWS // 2]] = -1
        rows = np.sort(np.argsort(turns, kind="stable")[:CHECKED_ROWS])
    elif weights is not None and not (weights % 1).any() and weights.sum() <= CHECKED_ROWS:
        rows = rows.repeat(weights.astype(int))
    X = data.source[rows]
    scaling = fit_scaling(X, None)
    layer = Embeddings((X - scaling.mean) * feature_gain(scaling).astype(X.dtype))
    examples = Examples(layer, layer, data.labels[rows], data.schema, None, units[rows])
    return replace(task.take(rows), data=examples)


def _is_readable(sample: Task) -> np.ndarray:
    """Whether X shows each erased concept's column, both given what is kept and outright.

    Given `y` alone, a cause of `y` shows in a layer that lacks it. Within sets that cannot happen.
    """
    distinct = originals(sample.data.source, sample.known, sample.sets)
    # Fewer are the cells of a small table, and too few for any test: in doubt, erase.
    if len(distinct) >= 2 * HANDFUL:
        sample = sample.take(distinct)
    covariates, X = sample.covariates(), sample.data.source[:]
    columns, given = sample.erased_columns(), covariates.separated(covariates.erased)
    level, freedom = ALPHA / len(columns), len(X) - max(covariates.n_kept, 1)
    outright = np.zeros(len(columns))
    if sample.sets is not None:
        within = Classes(sample.sets)
        X, freedom = within.residuals(X), len(X) - within.width
    elif covariates.n_kept:
        test = _RidgeTest(X - X.mean(axis=0), len(X) - 1)
        centred = covariates.erased - covariates.erased.mean(axis=0, dtype=float)
        outright = np.array([test.p_value(centred[:, column]) for column in columns])
    test = _RidgeTest(covariates.separated(X), freedom)
    is_read = np.zeros(given.shape[1], dtype=bool)
    # Clearest first. One that only goes with a clearer one has no direction of its own to find.
    for index in np.argsort([test.p_value(given[:, column]) for column in columns], kind="stable"):
        p_value = test.p_value(beyond(given[:, columns[index]], given[:, is_read]))
        is_read[columns[index]] = max(p_value, outright[index]) < level
    return is_read


class _RidgeTest:
    """How much of a column a ridge regression on X explains, against a random direction's share.

    With the hat matrix's eigenvalues h, the share of a random unit vector in `freedom` dimensions
    has the mean ``Σh / f`` and the variance ``2 (Σh² - (Σh)² / f) / (f (f + 2))``.
    """

    def __init__(self, X: np.ndarray, freedom: int) -> None:
        self.freedom = max(freedom, 1)
        if len(X) <= X.shape[1]:
            squares, self.axes = np.linalg.eigh(X @ X.T)
        else:
            squares, rotation = np.linalg.eigh(X.T @ X)
            self.axes = X @ (rotation / np.sqrt(squares.clip(min=1e-9 * squares[-1]) + 1e-30))
        squares = squares.clip(min=0).astype(float)
        hat = squares / (squares + squares.sum() / self.freedom + 1e-30)
        self.hat = hat / max(hat[-1], 1e-30)

    def p_value(self, columns: np.ndarray) -> float:
        """By the beta distribution with that mean and variance; 0 if there is nothing to test."""
        basis, hat, f = orthonormal(columns), self.hat, self.freedom
        if basis.shape[1] == 0:
            return 0.0
        share = np.mean(hat @ (self.axes.T @ basis) ** 2)
        mean = hat.sum() / f
        variance = 2 * (hat @ hat - f * mean**2) / (f * (f + 2)) / basis.shape[1]
        if variance < 1e-15:
            return 1.0
        size = mean * (1 - mean) / variance - 1
        return float(betaincc(mean * size, (1 - mean) * size, min(share, 1)))


def _check_held_out(
    sample: Task, shrinkage: float | None, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The share of each concept's effect that remains, and the share of the task that is lost.

    Each fold is erased by a map from the others. Either is NaN where the rows cannot show it.
    """
    if not sample.erased.any():
        return np.empty(0), np.nan if sample.target is None else 0.0
    data, covariates = sample.data, sample.covariates()
    X, separated = data.source[:], covariates.separated(covariates.erased)
    units = np.unique(np.asarray(data.groups), return_inverse=True)[1]
    # Dealt in order of weight, so that each fold gets its share of the few rows that matter.
    order = np.argsort(np.argsort((separated**2).sum(axis=1)))
    is_grouped = units.max() + 1 < len(X)
    folds = deal_folds(len(X), N_FOLDS, units if is_grouped else None, rng, order // N_FOLDS)
    y = None if sample.target is None else sample.target.held().design()
    if sample.target is not None and not sample.target.classifies:
        y = sample.target.values / np.maximum(sample.target.values.std(axis=0), 1e-300)
    effects = np.zeros((2, separated.shape[1]))
    readings = np.zeros((3, len(X), 0 if y is None else y.shape[1]))
    for train, test in splits_of(folds, N_FOLDS):
        if len(train) < 2 or len(test) < 2:
            continue
        mean, reader, directions, _ = fit_erasure(
            X[train], covariates[train], covariates.n_kept, None, shrinkage
        )
        versions = X[test], X[test] - (X[test] - mean) @ reader @ directions
        part = sample.take(test)
        effects += [_squared_effects(part, rows, units[test]) for rows in versions]
        if y is not None:
            concepts = np.hstack([np.ones((len(X), 1)), covariates.kept, covariates.erased])
            readings[:, test] = _task_readings(X, y, concepts, train, test, versions[1])
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = np.sqrt(np.where(effects[0] > 0, effects[1] / effects[0], np.nan).clip(0, 1))
    return shares, np.nan if y is None else _task_loss(*readings)


def _squared_effects(part: Task, X: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Each concept's squared effect on X, up to a factor.

    A set of versions shows its own change, all of which counts. Unedited rows show only the mean
    effect, and products of two different units leave the square of the noise out of that.
    """
    covariates = part.covariates()
    concepts = covariates.separated(covariates.erased).T
    if part.sets is not None:
        sets = Classes(part.sets)
        X = covariates.separated(sets.residuals(X))
        changes = (sum_by(sets.strata, concept[:, None] * X) for concept in concepts)
        return np.array([np.vdot(change, change) for change in changes])
    X, units = covariates.separated(X), np.unique(units, return_inverse=True)[1]
    by_unit = (sum_by(units, concept[:, None] * X) for concept in concepts)
    return np.array([np.square(sums.sum(axis=0)).sum() - np.vdot(sums, sums) for sums in by_unit])


def _task_readings(
    X: np.ndarray,
    y: np.ndarray,
    concepts: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    erased: np.ndarray,
) -> list[np.ndarray]:
    """`y` on the `test` rows, and a ridge regression's readings of it before and after erasing.

    All is taken given the concepts, so that what only they told of `y` does not count as lost.
    """
    features = beyond(X[train], concepts[train])
    ridge = Ridge(max(features.var(axis=0).sum(), 1e-6), solver="cholesky")
    ridge.fit(features, beyond(y[train], concepts[train]))
    readings = (ridge.predict(rows).reshape(len(test), -1) for rows in (X[test], erased))
    return [beyond(values, concepts[test]) for values in (y[test], *readings)]


def _task_loss(truth: np.ndarray, before: np.ndarray, after: np.ndarray) -> float:
    """The share of the squared correlation with `y` that is lost."""
    terms = (truth * before).sum(axis=1)
    if terms.sum() <= CLEAR * np.linalg.norm(terms):
        return np.nan
    old, new = (
        max(np.vdot(truth, read), 0) ** 2 / max(np.vdot(read, read), 1e-300)
        for read in (before, after)
    )
    return float(max(1 - new / old, 0))


def _warn_of_faults(
    names: np.ndarray, remaining: np.ndarray, task_loss: float, *, has_pairs: bool
) -> None:
    if (much := remaining > MUCH_REMAINS).any():
        remedy = "Label more rows in which it differs from what is kept, or add pairs."
        if has_pairs:
            remedy = (
                "The edit moves each input in a way of its own. Measure the head on new pairs "
                "with find_shortcuts, or erase at an earlier layer."
            )
        warn(
            f"On held-out rows, up to {remaining[much].max():.0%} of the effect of "
            f"{listing(names[much], 4)} remains after erasing. {remedy}"
        )
    if task_loss > MUCH_LOST:
        warn(
            f"On held-out rows, erasing costs {task_loss:.0%} of what a linear model reads of y, "
            "given the concepts. Erase fewer concepts, label more rows, or choose a wider layer."
        )
