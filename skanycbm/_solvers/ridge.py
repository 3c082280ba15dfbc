"""Ridge regression from a few concepts to a wide embedding, in closed form."""

import numpy as np

from skanycbm._solvers.blocks import Matrix, read, read_blocks

PENALTIES = 10.0 ** np.arange(-8, 2, 0.5)
"""The penalties tried, as shares of the largest eigenvalue of the inputs' scatter."""


def fit_ridge(
    inputs: np.ndarray, targets: Matrix, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `mean`, `slopes` and `offsets` of ``targets ≈ (inputs - mean) @ slopes.T + offsets``.

    One pass over the targets is enough. Each output gets the penalty with its least generalised
    cross-validation error (Golub, Heath and Wahba 1979), so their units do not matter.
    """
    weights = np.ones(len(inputs)) if weights is None else weights
    total = weights.sum()
    mean, origin = weights @ inputs / total, read(targets, slice(1), float)[0]
    scatter, cross = np.zeros((len(mean), len(mean))), np.zeros((len(mean), targets.shape[1]))
    shift, squares = np.zeros((2, targets.shape[1]))
    for rows, block in read_blocks(targets, float):
        block -= origin
        centred = inputs[rows] - mean
        weighted = centred.T * weights[rows]
        scatter += weighted @ centred
        cross += weighted @ block
        shift += weights[rows] @ block / total
        squares += weights[rows] @ (block * block)
    variances, rotation = np.linalg.eigh(scatter)
    real = variances > 1e-10 * max(variances[-1], 1e-20)
    variances, rotation = variances[real], rotation[:, real]
    cross = rotation.T @ cross
    kept = variances / (variances + PENALTIES[:, None] * variances.max(initial=0))
    explained = kept * (2 - kept) @ (cross**2 / variances[:, None])
    errors = (squares - total * shift**2 - explained).clip(min=0)
    # Weights that sum to less than the number of rows are shares, not counts.
    freedom = max(total, len(inputs)) - 1 - kept.sum(axis=1, keepdims=True)
    best = np.where(freedom >= 0.5, errors / freedom.clip(min=0.5) ** 2, np.inf).argmin(axis=0)
    return mean, (kept[best] / variances * cross.T) @ rotation.T, origin + shift
