"""A concept group's value as a person gives or reads it: a number, a level or a set of members."""

from collections.abc import Set
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.concepts.kinds import Column, Profile, encode_column
from skanycbm._data.concepts.schema import Schema
from skanycbm._messages.wording import listing

MAX_COMBINATIONS = 100
"""Most combinations of a concept group's members that a model remembers: the commonest."""


def encode_answers(schema: Schema, name: str, answers: np.ndarray, argument: str) -> np.ndarray:
    """``(n_answers, n_members)`` numbers for a concept or concept group; NaN for a blank."""
    members, entries = schema.members(name, argument), pd.Series(answers)
    if name in schema.names:
        if any(isinstance(answer, Set) for answer in answers):
            raise ValueError(f"{argument} has a set for {name!r}, a single concept. Give a number.")
        column = schema.by_concept.columns[members[0]]
        return encode_column(column, entries.infer_objects(), argument)
    if schema.continuous[members].any() and entries.notna().any():
        raise ValueError(
            f"{argument} gives one value for {name!r}, whose members include quantities. Name each "
            f"member instead: {listing(schema.names[index] for index in members)}."
        )
    levels = dict(zip((schema.names[i] for i in members), schema.levels(name), strict=True))
    column = Column(name=name, kind="categorical", labels=list(levels.values()))

    def one_hot(chosen: pd.Series) -> np.ndarray:
        short_names = chosen.map(levels).where(chosen.isin(levels), chosen)
        return encode_column(column, short_names, argument)

    is_set = np.array([isinstance(answer, Set) for answer in answers])
    values = one_hot(entries.mask(is_set))
    if is_set.any():
        sets = entries[is_set].map(list)
        if name in schema.categories and (sizes := sets.map(len)).ne(1).any():
            raise ValueError(
                f"{argument} has a set of {sizes[sizes != 1].iloc[0]} levels for {name!r}, which "
                f"takes exactly one. Give one, or rule one out by setting {min(levels)!r} to 0."
            )
        chosen = sets.explode().dropna()
        values[is_set] = 0
        np.maximum.at(values, chosen.index.to_numpy(), one_hot(chosen))
    return values


def as_answer(schema: Schema, group: str, values: np.ndarray) -> Any:
    """The answer nearest to one row's values of a concept group's members."""
    if group in schema.names:
        return float(values[0])
    if group in schema.categories:
        return schema.categories[group]["labels"][values.argmax()]
    pairs = zip(schema.levels(group), values.tolist(), strict=True)
    if schema.continuous[schema.groups[group]].any():
        return dict(pairs)
    return {level for level, value in pairs if value > 0.5}


def describe(schema: Schema, group: str, values: np.ndarray) -> np.ndarray:
    """Per row: a lone concept's value, or as text a category's level or the likely members."""
    members, levels = schema.groups[group], np.array(schema.levels(group), dtype=object)
    values = values[:, members]
    if group in schema.names:
        return values[:, 0]
    if group in schema.categories:
        return levels[values.argmax(axis=1)]
    if schema.continuous[members].any():
        texts = [", ".join(map("{}={:.4g}".format, levels, row)) for row in values]
    else:
        texts = [", ".join(levels[row]) for row in values > 0.5]
    return np.array(texts, dtype=object)


def seen_combinations(
    schema: Schema, labels: np.ndarray, mean: np.ndarray
) -> dict[str, np.ndarray]:
    """The commonest rows of values in each concept group of several members, categories aside.

    Rows with blanks count only if none is complete, with `mean` in place of the blanks.
    """
    commonest = {}
    for group, members in schema.groups.items():
        if group in schema.categories or len(members) == 1:
            continue
        rows = labels[:, members]
        known = ~np.isnan(rows)
        complete = known.all(axis=1)
        rows = rows[complete] if complete.any() else np.where(known, rows, mean[members])
        rows = np.ascontiguousarray(np.where(schema.continuous[members], rows, rows >= 0.5))
        _, first, counts = np.unique(
            rows.view((np.void, rows[0].nbytes)), return_index=True, return_counts=True
        )
        # Rows with quantities are all distinct, so ties go by position and not by value.
        commonest[group] = rows[first[np.lexsort((first, -counts))[:MAX_COMBINATIONS]]]
    return commonest


def possible_answers(
    schema: Schema, profile: Profile, combinations: dict[str, np.ndarray], group: str
) -> np.ndarray:
    """The values worth trying for a concept group, ``(n_answers, n_members)``."""
    members = schema.groups[group]
    if group in combinations:
        return combinations[group]
    if group in schema.categories:
        return np.eye(len(members))[profile.mean[members] > 0]
    if schema.continuous[members[0]]:
        deciles = profile.deciles[:, members[0]]
        values = deciles[1:-1]
        if values[0] == values[-1]:
            # One value fills every decile, so the others are reached in even steps from it.
            values = np.linspace(values[0], deciles[[0, -1]], len(deciles))
        return np.unique(values)[:, None]
    return np.array([[0.0], [1.0]])
