"""What a probing study warns of: related rows that were not declared, and empty comparisons."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from skanycbm._data.concepts.schema import Schema
from skanycbm._messages.wording import listing, parameter

FEW_GROUPS = 20
"""Below this effective number of groups, even a perfect probe may not pass the corrected test."""


def too_few_groups(table: pd.DataFrame, groups: np.ndarray) -> str | None:
    """A caution for concepts that score well and are not detected, for want of groups.

    Each group counts once in the test, so its z is at most the root of their number.
    """
    sizes, concepts = np.bincount(groups), table.groupby("concept", sort=False)
    promising = (concepts["low"].max() > 0.5) | (concepts["score"].max() >= 0.75)
    missed = promising.index[promising & ~concepts["encoded"].any()]
    if len(missed) == 0 or sizes.sum() ** 2 / (sizes @ sizes) >= FEW_GROUPS:
        return None
    return (
        f"These concepts score well but are not detected: {listing(missed)}. Each of the "
        f"{len(sizes)} groups counts as one observation, and with so few even a perfect probe may "
        "fail the test. Go by the scores and their intervals, or label more groups."
    )


def repeated_rows(labels: np.ndarray, schema: Schema) -> str | None:
    """A caution if the concept rows are copies of a few prototypes, as species' attributes are.

    Few or correlated concepts repeat too, but they leave a tail of combinations seen only once.
    Prototypes leave none, although shuffling each concept group on its own makes many.
    """
    blank = np.isnan(labels)
    complete = ~blank[:, ~blank.all(axis=0)].any(axis=1)
    # Scattered blanks would make copies look different.
    labels = labels[complete] if complete.sum() >= 200 else labels
    if not schema.continuous.any() and (np.nansum(labels, axis=1) <= 1).all():
        return None  # One category, spelt out as a column for each level.
    rng = np.random.default_rng(0)
    keys, shuffled = np.zeros((2, len(labels)), dtype=np.uint64)
    for members in schema.groups.values():
        part = np.zeros(len(labels), dtype=np.uint64)
        for index in members:
            codes, values = pd.factorize(labels[:, index])
            part += rng.integers(2**64, size=len(values) + 1, dtype=np.uint64)[codes]
        keys += part
        shuffled += rng.permutation(part)
    seen, by_chance = (np.unique(part, return_counts=True)[1] for part in (keys, shuffled))
    once, once_by_chance = (seen == 1).sum(), (by_chance == 1).sum()
    few = len(seen) >= 8 and len(by_chance) >= 1.5 * len(seen)
    if not (few and once <= 0.15 * len(seen) and once_by_chance >= 20 + 3 * once):
        return None
    return (
        f"{len(labels)} rows have only {len(seen)} distinct combinations of concepts, where chance "
        f"would give about {len(by_chance)}. If the labels belong to a species, patient or source "
        "rather than to each row, a probe can pass by recognising that, and even made-up concepts "
        "look encoded. Pass it as "
        + parameter("groups")
        + "; if rows are unrelated, give each a group of its own."
    )


def empty_comparisons(
    concepts: Sequence[str], fold_pairs: np.ndarray, constant_layers: Sequence[str]
) -> str | None:
    """One caution for all that could not be scored. `fold_pairs` is ``(n_concepts, n_folds)``."""
    names, scored = np.array(concepts, dtype=object), fold_pairs > 0
    never, partly = ~scored.any(axis=1), scored.any(axis=1) & ~scored.all(axis=1)
    notes = []
    if constant_layers:
        notes.append(
            f"These layers are the same in every row, so nothing is detected in them: "
            f"{listing(constant_layers)}. A first layer's CLS token is one such; pool differently."
        )
    if never.any():
        notes.append(
            f"{never.sum()} of {len(names)} concepts have at most one observed value in the test "
            f"or training rows of every fold, so they score NaN: {listing(names[never])}. A blank "
            "means 'not labelled', so write 0 where a concept is absent; if it does vary, use "
            "fewer or shuffled folds."
        )
    if partly.any():
        notes.append(
            f"{partly.sum()} of {len(names)} concepts have at most one observed value in the test "
            "or training rows of some folds, and are scored on the others: "
            f"{listing(names[partly])}. Label more rows or groups, or use fewer folds."
        )
    return " ".join(notes) or None
