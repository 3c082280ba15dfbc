"""Which fits are solved together, and on which kind of design.

Concepts that are labelled on the same rows get an eigenbasis in each fit, if they are many beside
its size or the whole job is small. All others are columns over one shared copy of the features.
`benchmarks.regressions` times the rule on layers of many shapes.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from skanycbm._solvers import blocks

AXES_PER_CONCEPT = 12
"""The size of eigenbasis that one concept's cheaper iterations repay."""

SMALL_JOB, LEAST_AXES = 512, 64
"""The axes of all a small job's eigenbases. Each counts as `LEAST_AXES` or more, for its set-up."""

FEW_CONCEPTS = 24
"""Fewer are bound by reading the features, so all their fits share each pass over them."""


class Group(NamedTuple):
    """Some fits of some concepts, in an eigenbasis or else over a shared copy."""

    fits: np.ndarray
    concepts: np.ndarray
    has_eigenbasis: bool


def plan(members: np.ndarray, known: np.ndarray, n_features: int) -> list[Group]:
    """`members` marks each fit's rows and `known` each concept's, both with rows last."""
    patterns = row_codes(known)
    alike = [np.flatnonzero(patterns == code) for code in range(patterns.max() + 1)]
    n_rows = np.array([np.count_nonzero(members & known[own[0]], axis=1) for own in alike])
    n_axes = n_rows.clip(max=n_features).clip(min=LEAST_AXES)
    is_small_job = n_axes.sum() <= SMALL_JOB and blocks.is_light(n_rows.max(), n_features)
    groups, others = [], []
    for concepts, sizes, axes in zip(alike, n_rows, n_axes, strict=True):
        is_repaid = axes.mean() <= AXES_PER_CONCEPT * len(concepts)
        if (is_small_job or is_repaid) and sizes.max() * n_features <= blocks.MEMORY_SIZE:
            groups += [Group(fit, concepts, True) for fit in np.argwhere(sizes)]
        else:
            others += concepts.tolist()
    shared = np.sort(np.array(others, dtype=int))
    has_rows = (members & known[shared].any(axis=0)).any(axis=1)
    if len(shared) >= FEW_CONCEPTS:
        groups += [Group(fit, shared, False) for fit in np.argwhere(has_rows)]
    elif has_rows.any():
        groups.append(Group(np.flatnonzero(has_rows), shared, False))
    return groups


def row_codes(masks: np.ndarray) -> np.ndarray:
    """A code from 0 for each row, equal where the rows are."""
    keys = [row.tobytes() for row in np.packbits(masks, axis=1)]
    return pd.factorize(np.array(keys, dtype=object))[0]
