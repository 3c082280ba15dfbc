"""How corrections spread to other concepts, and how far they are believed.

The training rows are clustered into *cells* by their labels, and each cell has a rate for every
concept. A row's predicted concepts give a prior over cells, its corrections are evidence, and its
concepts move by the change in the expected rates. How sharp the prior is, how much the evidence
weighs and how far each concept follows are all chosen on rows that ψc was not fitted on, by how
well corrections predict the labels that were not revealed. No task label is involved.
"""

from collections.abc import Sequence
from itertools import product
from typing import TypedDict

import numpy as np
from scipy.special import logit

from skanycbm._concepts.schema import Schema
from skanycbm._data.folds import Split

MAX_CELLS = 400
SHARPNESS = (0.03, 0.06, 0.12, 0.25, 0.5, 1.0)
EVIDENCE = (0.25, 0.5, 1.0, 2.0, 4.0)


class Cells(TypedDict):
    """The fitted model; `follow` and `trust` have one entry per concept, from 0 to 1."""

    rates: np.ndarray
    sizes: np.ndarray
    sharpness: float
    evidence: float
    follow: np.ndarray
    trust: np.ndarray


def correct(
    cells: Cells,
    exclusive: Sequence[slice],
    predicted: np.ndarray,
    given: np.ndarray,
    *,
    realign: bool,
    fallible: bool,
) -> np.ndarray:
    """The concepts after corrections; `given` is NaN where there is none."""
    rows = np.flatnonzero(~np.isnan(given).all(axis=1))
    result = predicted.copy()
    if len(rows) == 0:
        return result
    beliefs, given = predicted[rows], given[rows]
    if realign:
        credit = cells["trust"] if fallible else 1.0
        shift = _shift(cells, beliefs, _affinity(cells, beliefs), _evidence(cells, given, credit))
        beliefs = (beliefs + cells["follow"] * shift).clip(0, 1)
    if fallible:
        given = beliefs + cells["trust"] * (given - beliefs)
    result[rows] = set_exactly(beliefs, given, exclusive)
    return result


def set_exactly(beliefs: np.ndarray, given: np.ndarray, exclusive: Sequence[slice]) -> np.ndarray:
    """Set the given cells; the other members of an exclusive concept group share what is left."""
    known = ~np.isnan(given)
    result = np.where(known, given, beliefs)
    for members in exclusive:
        fixed = known[:, members]
        left = (1 - (result[:, members] * fixed).sum(axis=1, keepdims=True)).clip(min=0)
        # The tiny term shares evenly among members that all had probability 0.
        free = (result[:, members] + 1e-200) * ~fixed
        share = free / free.sum(axis=1, keepdims=True).clip(min=1e-200)
        result[:, members] = np.where(fixed, result[:, members], left * share)
    return result


def _base_rates(cells: Cells) -> np.ndarray:
    return cells["sizes"] @ cells["rates"] / cells["sizes"].sum()


def _affinity(cells: Cells, predicted: np.ndarray) -> np.ndarray:
    """How much better the predicted concepts fit each cell than the base rates would."""
    odds = logit(predicted.clip(1e-6, 1 - 1e-6)) - logit(_base_rates(cells).clip(1e-6, 1 - 1e-6))
    return odds.astype(np.float32) @ cells["rates"].T


def _evidence(cells: Cells, given: np.ndarray, credit: np.ndarray | float) -> np.ndarray:
    """Each cell's log-likelihood of the given values, with one made-up row for smoothing."""
    sizes = cells["sizes"][:, None]
    rates = (sizes * cells["rates"] + _base_rates(cells)) / (sizes + 1)
    rates = rates.clip(1e-4, 1 - 1e-4)
    known = ~np.isnan(given)
    yes = np.where(known, given, 0)
    counts = np.hstack([yes * credit, (known - yes) * credit]).astype(np.float32)
    return counts @ np.log(np.hstack([rates, 1 - rates])).T


def _softmax(logits: np.ndarray) -> np.ndarray:
    # The floor keeps subnormal numbers out of the matrix product that follows.
    weights = np.exp((logits - logits.max(axis=1, keepdims=True)).clip(min=-40))
    return weights / weights.sum(axis=1, keepdims=True)


def _shift(
    cells: Cells, predicted: np.ndarray, affinity: np.ndarray, evidence: np.ndarray
) -> np.ndarray:
    logits = cells["sharpness"] * affinity + np.log(cells["sizes"])
    prior, posterior = _softmax(logits), _softmax(logits + cells["evidence"] * evidence)
    # What ψc saw beyond the cells' rates holds only as far as the row stays in the same cells.
    overlap = np.minimum(prior, posterior).sum(axis=1, keepdims=True)
    return (posterior - overlap * prior) @ cells["rates"] - (1 - overlap) * predicted


def fit_cells(
    labels: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray,
    split: Split,
    schema: Schema,
    rng: np.random.Generator,
) -> Cells:
    """Fit on labels with NaN blanks. ψc's `predicted` values are held out on ``split[1]``."""
    filled = np.where(np.isnan(labels), predicted, labels).astype(np.float32)
    assigned = _cluster(filled, rng)
    seen, held = split
    cells = _tabulate(filled, assigned, weights)
    if len(held):
        trial = _tabulate(filled[seen], assigned[seen], weights[seen])
        tuned = _tune(trial, labels[held], predicted[held], weights[held], schema, rng)
        cells = tuned | {"rates": cells["rates"], "sizes": cells["sizes"]}
    return cells


def _cluster(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each distinct row is a cell while they are few; otherwise a few rounds of k-means."""
    as_bytes = np.ascontiguousarray(points).view(np.dtype((np.void, points[0].nbytes)))
    _, first, assigned, counts = np.unique(as_bytes.ravel(), True, True, True)
    if len(first) <= MAX_CELLS:
        return assigned
    n_cells = int(np.clip(len(points) // 10, 40, MAX_CELLS))
    centres = points[rng.choice(first, n_cells, replace=False, p=counts / counts.sum())]
    for _ in range(4):
        assigned = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        centres = _tabulate(points, assigned, np.ones(len(points)))["rates"]
    return assigned


def _tabulate(points: np.ndarray, assigned: np.ndarray, weights: np.ndarray) -> Cells:
    """The cells' sizes and rates, with settings that neither realign nor doubt."""
    _, assigned = np.unique(assigned, return_inverse=True)
    sizes = np.bincount(assigned, weights)
    rates = np.column_stack([np.bincount(assigned, weights * column) for column in points.T])
    return Cells(
        rates=(rates / sizes[:, None]).astype(np.float32),
        sizes=(sizes / weights.mean()).astype(np.float32),
        sharpness=1.0,
        evidence=1.0,
        follow=np.zeros(points.shape[1]),
        trust=np.ones(points.shape[1]),
    )


def _tune(
    cells: Cells,
    labels: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray,
    schema: Schema,
    rng: np.random.Generator,
) -> Cells:
    """Reveal some of each held-out row's concept groups, and predict its other labels."""
    n_groups, affinity = len(schema.groups), _affinity(cells, predicted)
    errors, counted = np.nan_to_num(labels - predicted), ~np.isnan(labels) * weights[:, None]
    order = rng.random((len(labels), n_groups)).argsort(axis=1)[:, schema.group_index]

    def trial(revealed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _evidence(cells, np.where(revealed, labels, np.nan), 1.0), counted * ~revealed

    # People correct a few concept groups, so that is what the settings are chosen for.
    evidence, hidden = trial(order < rng.integers(1, max(min(n_groups, 7), 2), (len(labels), 1)))
    best = -1.0
    for sharpness, weight in product(SHARPNESS, EVIDENCE):
        candidate: Cells = cells | {"sharpness": sharpness, "evidence": weight}
        shift = _shift(candidate, predicted, affinity, evidence)
        agreement, size = (hidden * shift * errors).sum(axis=0), (hidden * shift**2).sum(axis=0)
        pooled = np.clip(agreement.sum() / (size.sum() + 1e-9), 0, 1)
        if (gain := 2 * pooled * agreement.sum() - pooled**2 * size.sum()) > best:
            # Each concept's least-squares step, drawn towards the step that suits them all.
            follow = (agreement + pooled * size.mean()) / (size + size.mean() + 1e-9)
            best, tuned = gain, candidate | {"follow": follow.clip(0, 1)}

    # A label is as reliable as it is predictable from the embedding and the other labels.
    unexplained = np.zeros(labels.shape[1])
    for part in range(min(n_groups, 3)):
        evidence, hidden = trial(order % 3 != part)
        shift = tuned["follow"] * _shift(tuned, predicted, affinity, evidence)
        unexplained += (hidden * (errors - shift) ** 2).sum(axis=0)
    variance = (counted * np.nan_to_num(labels - _base_rates(cells)) ** 2).sum(axis=0)
    # Two positive rows' worth of the average concept steadies the estimate for rare ones.
    prior, average = 2 * weights.mean(), unexplained.sum() / (variance.sum() + 1e-9)
    noise = (unexplained + prior * average) / (variance + prior)
    tuned["trust"] = (1 - noise).clip(0, 1) ** 2
    return tuned
