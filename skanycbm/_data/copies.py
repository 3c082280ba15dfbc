"""Rows that are copies of each other, and so are one piece of evidence."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from skanycbm._data.embeddings import Embeddings
from skanycbm._data.folds import units_of
from skanycbm._messages.wording import parameter

ROWS_PER_FOLD = 10
"""With fewer distinct rows than this for each fold, equal rows are the rule and not copies."""

COMMON = 0.05
"""A row that makes up more than this share of the data is a common value, such as an empty text."""

GLANCE = 32
"""Features that are compared first. They tell most rows apart, and those are read no further."""


def find_copies(layers: Sequence[Embeddings]) -> np.ndarray:
    """A code for each row, equal where rows are the same in every layer."""
    keys = np.zeros(len(layers[0]), dtype=np.uint64)
    suspects, rng = np.arange(len(keys)), np.random.default_rng(0)
    first = replace(layers[0], array=layers[0].array[:, :GLANCE])
    for layer in [first, *layers]:
        odd = rng.integers(2**64, size=layer.width, dtype=np.uint64) | np.uint64(1)
        for rows, block in layer.take(suspects).blocks():
            block += 0.0  # Makes -0.0 the same as 0.0.
            bits = block.view(f"u{block.itemsize}").astype(np.uint64)
            # Round numbers differ only in their high bits, which a product alone would push out.
            keys[suspects[rows]] += (bits ^ (bits >> np.uint64(32))) @ odd
        # Only rows that still have a twin are read in the next layer.
        suspects = suspects[pd.Index(keys[suspects]).duplicated(keep=False)]
    return pd.factorize(keys)[0]


def independent_units(
    layer: Embeddings,
    labels: Sequence[np.ndarray],
    groups: np.ndarray | None,
    sets: np.ndarray | None = None,
) -> np.ndarray:
    """The `groups`, else the `sets` of versions, else the rows, with all copies in one unit.

    Common rows are copies too, unless their `labels` differ or `groups` says otherwise: in a table
    with few values, separate samples are often equal.
    """
    copies = find_copies([layer])
    units = units_of(len(layer), sets if groups is None else groups)
    if copies.max() + 1 == len(layer):
        return units
    if groups is None:
        same_rows = _same_contents(units, [copies])
        same_labels = _same_contents(units, [copies, *labels])
        are_samples = is_shared(same_rows, same_labels)
        units = units_of(len(layer), np.where(are_samples, len(layer) + units, same_rows))
    return units_of(len(layer), related_rows(copies, units, n_folds=1)[0])


def originals(
    layer: Embeddings, labels: Sequence[np.ndarray], sets: np.ndarray | None
) -> np.ndarray:
    """The rows that are left when only the first of equal rows, or of equal `sets`, is kept."""
    units = units_of(len(layer), sets)
    contents = _same_contents(units, [find_copies([layer]), *labels])
    return np.flatnonzero(units == pd.Series(units).groupby(contents).transform("first"))


def _same_contents(units: np.ndarray, columns: Sequence[np.ndarray]) -> np.ndarray:
    """A code for each row, equal where units hold the same values, in any order of their rows."""
    table = pd.DataFrame(np.column_stack(columns))
    sums = np.zeros(units.max() + 1, dtype=np.uint64)
    # Hashed once more, since pandas joins columns in a way that sums could confuse.
    hashes = pd.util.hash_array(pd.util.hash_pandas_object(table, index=False).to_numpy())
    np.add.at(sums, units, hashes)
    return pd.factorize(sums)[0][units]


def related_rows(
    copies: np.ndarray, groups: np.ndarray | None, n_folds: int
) -> tuple[np.ndarray | None, str | None]:
    """The `groups` joined wherever they share a copy, and a caution if that cannot be done."""
    n_samples = len(copies)
    units = units_of(n_samples, groups)
    if not is_shared(copies, units).any():
        return groups, None
    common = np.bincount(copies)[copies] > max(COMMON * n_samples, 2)
    joined = with_copies(units, np.where(common, n_samples + np.arange(n_samples), copies))
    n_joined = joined.max() + 1
    too_few = n_joined < max(min(ROWS_PER_FOLD * n_folds, (units.max() + 1) / 2), n_folds)
    if too_few or copies.max() + 1 < 2 * n_folds or n_joined == units.max() + 1:
        return groups, caution(copies, units)
    return joined, caution(copies, joined) if is_shared(copies, joined).any() else None


def with_copies(groups: np.ndarray | None, keys: Any) -> np.ndarray:
    """Each row's unit: its group, joined with any other that has a row of the same key."""
    n_samples, units = len(keys), units_of(len(keys), groups)
    links = units, n_samples + pd.factorize(pd.Series(keys))[0]
    graph = coo_array((np.ones(n_samples), links), shape=(2 * n_samples,) * 2)
    return units_of(n_samples, connected_components(graph, directed=False)[1][units])


def is_shared(copies: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Whether each row has a copy in another of these `parts`."""
    return pd.Series(parts).groupby(copies).transform("nunique").to_numpy() > 1


def caution(copies: np.ndarray, parts: np.ndarray) -> str:
    return (
        f"{is_shared(copies, parts).sum()} of {len(copies)} labelled rows equal another in every "
        f"probed layer ({copies.max() + 1} are distinct), and are split between folds. If they are "
        "copies of one sample, a probe can pass by remembering its label: drop them, or mark them "
        "with " + parameter("groups") + "."
    )
