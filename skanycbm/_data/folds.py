"""Seeds, and folds that keep related rows together."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from skanycbm._messages.arguments import Rule
from skanycbm._messages.wording import parameter
from skanycbm._numerics.linear.problem import Split


def _gives_folds(cv: Any) -> bool:
    if isinstance(cv, Integral):
        return int(cv) >= 2
    return not isinstance(cv, str) and (hasattr(cv, "split") or isinstance(cv, Iterable))


CV = Rule(_gives_folds, "a number of folds from 2, a splitter, or (train, test) pairs")


def make_rng(random_state: Any) -> np.random.Generator:
    """A separate generator: even None leaves NumPy's global state alone."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise ValueError(
            parameter("random_state", random_state) + " cannot seed a generator. Pass an integer "
            "from 0, a RandomState, a Generator or None."
        ) from error


def units_of(n_samples: int, groups: np.ndarray | None) -> np.ndarray:
    """What moves as one between folds, as codes from 0 without gaps: a group, or else a row."""
    return np.arange(n_samples) if groups is None else np.unique(groups, return_inverse=True)[1]


def splits_of(folds: np.ndarray, n_folds: int) -> list[Split]:
    """Each fold in turn as the test rows."""
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)]


def deal_folds(
    n_samples: int,
    n_folds: int,
    groups: np.ndarray | None,
    rng: np.random.Generator,
    strata: np.ndarray | None = None,
) -> np.ndarray:
    """A random fold for each row: whole groups go together, else `strata` are spread evenly."""
    units = units_of(n_samples, groups)
    order = rng.permutation(units.max() + 1)
    if groups is not None:
        order = order[np.argsort(-np.bincount(units)[order], kind="stable")]
    elif strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    folds = np.empty(len(order), dtype=int)
    folds[order] = np.arange(len(order)) % n_folds
    return folds[units]


def hold_out(
    n_samples: int, fraction: float, groups: np.ndarray | None, rng: np.random.Generator
) -> Split:
    """Set aside about `fraction` of the groups, or rows: at least one, if there are two."""
    units = units_of(n_samples, groups)
    n_units = units.max() + 1
    held = rng.permutation(n_units)[units] < min(max(round(fraction * n_units), 1), n_units - 1)
    return np.flatnonzero(~held), np.flatnonzero(held)


def make_splits(
    cv: Any,
    rows: np.ndarray,
    strata: np.ndarray,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> list[Split]:
    """Splits of the given `rows` of X, as positions in `rows`; those with an empty side go.

    `strata` and `groups` cover every row of X, as do the indices of a splitter or of given splits.
    """
    if isinstance(cv, Integral):
        related = None if groups is None else groups[rows]
        folds = deal_folds(len(rows), int(cv), related, rng, strata[rows])
        splits = splits_of(folds, int(cv))
    else:
        position = np.full(len(strata), -1)
        position[rows] = np.arange(len(rows))
        try:
            pairs = cv.split(position[:, None], strata, groups) if hasattr(cv, "split") else cv
            splits = [(position[train], position[test]) for train, test in pairs]
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"cv cannot split the {len(strata)} rows of X ({error}). Pass a number of folds, "
                "or a splitter or splits that suit these rows and groups."
            ) from error
        splits = [(train[train >= 0], test[test >= 0]) for train, test in splits]
    return [(train, test) for train, test in splits if len(train) and len(test)]


def seeded_clone(estimator: Any, rng: np.random.Generator) -> Any:
    """A clone in which every `random_state` that the user left open is drawn from `rng`."""
    twin = clone(estimator)
    for name, value in twin.get_params().items():
        if name.rpartition("__")[2] == "random_state" and value is None:
            twin.set_params(**{name: int(rng.integers(2**31))})
    return twin
