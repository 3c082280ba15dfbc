"""The folds of a probing study: dealt so that rare labels reach each, or given and checked."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from skanycbm._concepts.schema import Schema
from skanycbm._data.examples import Examples
from skanycbm._data.folds import Split, deal_folds, make_splits, splits_of
from skanycbm._messages import parameter
from skanycbm._studies.copies import caution, is_shared, related_rows

MAX_BALANCED_GROUPS = 5000
"""Groups are placed one by one up to this many; more even out by chance."""

FEW_COPIES = 0.02
"""Up to this share of rows, copies in other folds of a user's own `cv` are not worth a caution."""


def study_splits(
    cv: Any,
    data: Examples,
    copies: np.ndarray,
    rng: np.random.Generator,
    domains: np.ndarray,
) -> tuple[list[Split], np.ndarray | None, str | None]:
    """Splits of the usable rows, as positions in them, with each test group's rows adjacent.

    Also returns those rows' groups, which `copies` may have joined, and any caution about them.
    """
    rows, groups = data.usable_rows, data.groups
    related = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
    if isinstance(cv, Integral):
        _check_enough(int(cv), len(rows), related)
        related, note = related_rows(copies, related, int(cv))
        if groups is None and related is not None:
            # Dealt as single rows are, so that rare labels still reach each fold.
            first = np.unique(related, return_index=True)[1]
            classes = [
                members[first] for members in _classes(data.labels[rows], data.schema, domains)
            ]
            folds = _deal(int(cv), classes, None, rng)[related]
        else:
            folds = _deal(
                int(cv), list(_classes(data.labels[rows], data.schema, domains)), related, rng
            )
        splits = splits_of(folds, int(cv))
    else:
        splits = make_splits(cv, rows, data.schema.strata(data.labels), groups, rng)
        _check_splits(splits, len(rows), related)
        folds = np.empty(len(rows), dtype=int)
        for fold, (_, test) in enumerate(splits):
            folds[test] = fold
        note = caution(copies, folds) if is_shared(copies, folds).mean() > FEW_COPIES else None
    units = np.arange(len(rows)) if related is None else related
    splits = [(np.unique(train), test[np.lexsort((test, units[test]))]) for train, test in splits]
    return splits, related, note


def _deal(
    n_folds: int, classes: list[np.ndarray], groups: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    n_samples = len(classes[0])
    if groups is None:
        strata, rarest = np.zeros(n_samples, dtype=int), np.full(n_samples, np.inf)
        for index, members in enumerate(classes):
            rarer = members & (rarest > (count := members.sum()))
            strata[rarer], rarest[rarer] = index, count
        return deal_folds(n_samples, n_folds, None, rng, strata)
    if groups.max() >= MAX_BALANCED_GROUPS:
        return deal_folds(n_samples, n_folds, groups, rng)
    counts = np.array([np.bincount(groups, members) for members in classes]).T
    return _balance(counts / counts.sum(axis=0).clip(min=1), n_folds, rng)[groups]


def _classes(labels: np.ndarray, schema: Schema, domains: np.ndarray) -> Iterator[np.ndarray]:
    """In each domain, the rows with a binary concept and those without, or with a quantity."""
    for within in (domains == code for code in np.unique(domains)):
        for column, continuous in zip(labels.T, schema.continuous, strict=True):
            sides = [~np.isnan(column)] if continuous else [column >= 0.5, column < 0.5]
            yield from (side & within for side in sides)


def _balance(shares: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Put each group in the fold that has least of its classes, the weightiest groups first.

    StratifiedGroupKFold does so for one column only, and a rare concept that is missing from the
    first folds cannot pass the forward test.
    """
    # The jitter lets the seed matter even when no two groups are alike.
    order = np.argsort(-shares.max(axis=1) * rng.uniform(0.5, 1, len(shares)))
    held, folds = np.zeros((n_folds, shares.shape[1])), np.empty(len(shares), dtype=int)
    for place, group in enumerate(order):
        folds[group] = place if place < n_folds else (held @ shares[group]).argmin()
        held[folds[group]] += shares[group]
    return rng.permutation(n_folds)[folds]


def _check_enough(n_folds: int, n_samples: int, groups: np.ndarray | None) -> None:
    if groups is not None and (n_groups := len(np.unique(groups))) < n_folds:
        fewer = "Pass " + parameter("cv", n_groups) + ", or label" if n_groups > 1 else "Label"
        raise ValueError(
            parameter("cv", n_folds)
            + f" needs at least {n_folds} groups with labels, but groups has "
            f"{n_groups}. " + fewer + " rows from more groups."
        )
    if n_samples < 2 * n_folds:
        fewer = (
            "Pass " + parameter("cv", n_samples // 2) + " or less, or label"
            if n_samples > 3
            else "Label"
        )
        raise ValueError(
            parameter("cv", n_folds)
            + f" needs at least {2 * n_folds} labelled rows, two to compare in each "
            f"fold, but concepts has {n_samples}. " + fewer + " more rows."
        )


def _check_splits(splits: list[Split], n_samples: int, groups: np.ndarray | None) -> None:
    tested = np.sort(np.concatenate([test for _, test in splits] or [np.zeros(0)]))
    if not np.array_equal(tested, np.arange(n_samples)):
        raise ValueError(
            "cv must test every labelled row exactly once, with other labelled rows to train on, "
            "but its test folds overlap or leave rows out. Pass a number, KFold or GroupKFold."
        )
    if len(tested) == len(splits):
        raise ValueError(
            "cv tests one row at a time, but scores compare rows within a fold. Pass fewer folds, "
            "such as cv=5."
        )
    for train, test in splits:
        if np.isin(test, train).any():
            raise ValueError("cv trains on rows that it tests. Pass splits whose sides are apart.")
        if groups is not None and np.isin(groups, groups[test]).sum() > len(test):
            raise ValueError(
                "cv puts rows of one of the groups in different folds. Pass a number as cv, or a "
                "splitter that keeps groups whole, such as GroupKFold."
            )
