"""From a concept table to an eraser: which rows to use, and what stands in the blanks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skanycbm._data.examples import Examples
from skanycbm._data.folds import deal_folds
from skanycbm._data.targets import Target
from skanycbm._messages import listing, warn
from skanycbm._solvers import blocks
from skanycbm._solvers.erasure import Erasure, fit_erasure, roots_of
from skanycbm._solvers.mixture import Components, Inferred, Mixture
from skanycbm._stats.controls import Control

MOST_ROWS = 30_000
"""Most rows that blanks are filled in for. With this many complete ones, only those are used."""

HANDFUL = 10
"""Fewer rows than this, in effect, separate a concept only roughly from what is kept."""

RECOVERED = 0.9
"""The share of held-out labels' own variation that inferred labels must follow to be used."""

N_FOLDS = 3


@dataclass(frozen=True)
class Covariates:
    """A lazy matrix: the target's regressors, the kept concepts and then the erased ones."""

    target: Control | None
    kept: np.ndarray
    erased: np.ndarray
    dtype: Any = float

    def __len__(self) -> int:
        return len(self.erased)

    @property
    def n_kept(self) -> int:
        return self.kept.shape[1] + (0 if self.target is None else self.target.width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_kept + self.erased.shape[1]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        target = [] if self.target is None else [self.target.design(rows)]
        return np.hstack([*target, self.kept[rows], self.erased[rows]], dtype=float)


def fit_eraser(
    data: Examples,
    erased: np.ndarray,
    kept: np.ndarray,
    target: Target | None,
    shrinkage: float | None,
    rng: np.random.Generator,
) -> tuple[Erasure, int]:
    """Return the map for two masks of concepts, and the number of rows that it rests on."""
    rows, n_labelled = _choose_rows(data, erased, kept, rng)
    labelled = np.sort(rows[:n_labelled])
    covariates = _covariates(data, labelled, erased, kept, target)
    _check_separable(covariates, data, labelled, erased)
    doubt: np.ndarray | float = 0.0
    rows = np.sort(rows)
    labels = data.labels[rows][:, erased]
    if np.isnan(labels).any() and not data.schema.continuous[erased].any():
        everything = _covariates(data, rows, erased, kept, target)
        if inferred := _infer_blanks(data.take(rows), everything, erased, rng):
            covariates = replace(everything, erased=inferred.values)
            doubt, labelled = inferred.doubt, rows
    weights = None if data.weights is None else data.weights[labelled]
    source = data.source.take(labelled) if len(labelled) < len(data) else data.source
    found = fit_erasure(source, covariates, covariates.n_kept, weights, shrinkage, doubt)
    return found, len(labelled)


def _choose_rows(
    data: Examples, erased: np.ndarray, kept: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Rows with the most complete first, and how many of them label something to erase."""
    blank = np.isnan(data.labels)
    incomplete, unlabelled = blank[:, erased | kept].any(axis=1), blank[:, erased].all(axis=1)
    rows = np.arange(len(data)) if data.weights is None else np.flatnonzero(data.weights)
    limit = max(min(MOST_ROWS, blocks.MEMORY_SIZE // 2 // data.source.width), 2000)
    if np.count_nonzero(~incomplete[rows]) >= min(limit, len(rows)):
        rows = rows[~incomplete[rows]]
    else:
        rows = rng.permutation(rows)
        rows = rows[np.lexsort((incomplete[rows], unlabelled[rows]))][:limit]
    return rows, int(np.count_nonzero(~unlabelled[rows]))


def _covariates(
    data: Examples, rows: np.ndarray, erased: np.ndarray, kept: np.ndarray, target: Target | None
) -> Covariates:
    """Quantities are standardised, and each blank is what the target and the table predict."""
    values = data.labels[rows]
    if data.schema.continuous.any():
        values = (values - data.means * data.schema.continuous) / data.scales
    held = None if target is None else target.held(rows)
    if np.isnan(values).any():
        known = np.ones((len(rows), 1)) if held is None else held.design()
        values = _filled(values, known, data.schema.spans)
    return Covariates(held, values[:, kept], values[:, erased])


def _filled(values: np.ndarray, known: np.ndarray, columns: list[slice]) -> np.ndarray:
    """Regress each column with blanks on `known`, and then on the other columns too.

    An expected value in place of a blank leaves the effects of the concepts unbiased.
    """
    blank, design = np.isnan(values), np.hstack([np.nan_to_num(values), known], dtype=float)
    gaps = [(own, blank[:, own].any(axis=1)) for own in columns if blank[:, own].any()]
    for others in False, True, True:
        gram = design.T @ design
        for own, missing in gaps:
            used = np.arange(design.shape[1]) >= (0 if others else values.shape[1])
            used[own] = False
            seen = gram - design[missing].T @ design[missing]
            # The ridge steadies a column with few labels, and the intercepts are spared it.
            ridge = np.where(np.arange(len(used)) < values.shape[1], 1.0, 1e-6)[used]
            slopes = np.linalg.solve(seen[np.ix_(used, used)] + np.diag(ridge), seen[used, own])
            design[missing, own] = design[np.ix_(missing, used)] @ slopes
            gram[:, own] = design.T @ design[:, own]
            gram[own] = gram[:, own].T
    return design[:, : values.shape[1]]


def _separated(covariates: Covariates) -> np.ndarray:
    """What is left of the erased concepts once everything kept is known."""
    values = np.hstack([covariates.kept, covariates.erased], dtype=float)
    held, n_kept = covariates.target, covariates.kept.shape[1]
    values = values - values.mean(axis=0) if held is None else held.residuals(values)
    kept, erased = values[:, :n_kept], values[:, n_kept:]
    kept = kept @ roots_of(kept.T @ kept, 1e-10 * len(kept))[1]
    return erased - kept @ (kept.T @ erased)


def _check_separable(
    covariates: Covariates, data: Examples, rows: np.ndarray, erased: np.ndarray
) -> None:
    names = np.array(data.schema.names, dtype=object)[erased]
    if covariates.n_kept == 0:
        return
    known = ~np.isnan(data.labels[rows][:, erased])
    squares = _separated(covariates) ** 2 * known
    totals = squares.sum(axis=0)
    kept = " and ".join(
        ["y"] * (covariates.target is not None) + ["the other columns"] * bool(covariates.kept.size)
    )
    if (determined := totals < 1e-4).any():
        raise ValueError(
            f"{listing(names[determined])} cannot be erased while keeping {kept}, since it is "
            "determined by that in every labelled row. Label rows in which they disagree, or keep "
            "less: leave columns out of the table, or pass keep_task=False, which also erases "
            "whatever goes with the concept."
        )
    if (few := totals**2 / (squares**2).sum(axis=0) < HANDFUL).any():
        warn(
            f"Only a handful of labelled rows separate {listing(names[few])} from {kept}, so its "
            "direction is rough. Label more rows in which they disagree."
        )


def _infer_blanks(
    data: Examples, covariates: Covariates, erased: np.ndarray, rng: np.random.Generator
) -> Inferred | None:
    """Read the blanks from the embeddings by EM, if that also recovers labels that are held out.

    Otherwise EM has found some other structure, and the labelled rows do better alone.
    """
    labels, kept = data.labels[:, erased].astype(float), covariates[:][:, : covariates.n_kept]
    weights = np.ones(len(data)) if data.weights is None else data.weights
    widths = [int(erased[span].sum()) for span in data.schema.spans if erased[span].any()]
    columns = [
        slice(end - width, end) for end, width in zip(np.cumsum(widths), widths, strict=True)
    ]
    if any(
        np.nanmin(labels[:, own].sum(axis=1)) < 0.99 for own in columns if own.stop > own.start + 1
    ):
        return None  # Only some levels of a category are erased.
    mixture = Mixture(
        Components.of(data.source, data.weights), kept, columns, weights / weights.sum()
    )
    surprise = np.where(np.isnan(labels), 0, _separated(covariates))
    # Dealt by surprise, so that each fold gets its share of the few rows that matter.
    order = np.argsort(np.argsort(np.abs(surprise).sum(axis=1)))
    folds = deal_folds(len(data), N_FOLDS, None, rng, order // N_FOLDS)
    guesses = np.empty(labels.shape)
    for fold in range(N_FOLDS):
        hidden = np.where((folds == fold)[:, None], np.nan, labels)
        inferred = mixture.infer(hidden, _start(data, covariates, hidden))
        guesses[folds == fold] = inferred.guesses[folds == fold]
    if _least_slope(guesses, np.nan_to_num(labels), surprise, columns) >= RECOVERED:
        return mixture.infer(labels, _start(data, covariates, labels))
    return None


def _start(data: Examples, covariates: Covariates, labels: np.ndarray) -> np.ndarray:
    """What the labelled rows' own reader says of every row."""
    rows = np.flatnonzero(~np.isnan(labels).all(axis=1))
    if len(rows) < 2:
        return covariates.erased.clip(0, 1)
    found = fit_erasure(data.source.take(rows), covariates[rows], covariates.n_kept, None, None)
    reader, mean = found.reader @ found.loadings, covariates.erased[rows].mean(axis=0)
    read = np.vstack([(block - found.mean) @ reader for _, block in data.source.blocks()])
    return (read + mean).clip(0, 1)


def _least_slope(
    guesses: np.ndarray, labels: np.ndarray, surprise: np.ndarray, columns: list[slice]
) -> float:
    """For the worst column: how far guesses follow what nothing kept tells of the labels."""
    followed, whole = (surprise * guesses).sum(axis=0), (surprise * labels).sum(axis=0)
    return min(followed[own].sum() / max(whole[own].sum(), 1e-9) for own in columns)
