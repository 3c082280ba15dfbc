"""How much each concept group adds to each row's output: one at a time, or as Shapley values."""

from collections.abc import Callable
from math import comb
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._anycbm.engine.detour import Block, Detour, Inputs
from skanycbm._blackbox.head.heads import ClassifierHead
from skanycbm._data.concepts.answers import describe
from skanycbm._data.concepts.corrections import Corrections
from skanycbm._messages.wording import brief
from skanycbm._numerics.blocks import row_blocks

BASE, RESIDUAL = "(base)", "(residual)"

MOST_EXACT = 12
"""Up to this many concept groups, every subset is tried."""

N_SAMPLED, FEWEST_ORDERS = 4096, 16
"""Beyond that, about so many subsets, along at least so many orders of the groups."""


def explain(inputs: Inputs, corrections: Corrections, output: Any) -> pd.DataFrame:
    schema, head, means = inputs.detour.schema, inputs.detour.head, inputs.detour.profile.mean
    values = np.empty((len(inputs), len(schema.groups)), dtype=object)
    effects = np.empty(values.shape)
    for block in inputs.blocks():
        concepts = block.correct(corrections.given(block.rows))
        outputs = head.outputs(embeddings := block.embed(concepts))
        picked = np.arange(len(block)), head.column(output, embeddings, outputs)
        for index, (group, members) in enumerate(schema.groups.items()):
            typical = concepts.copy()
            typical[:, members] = means[members]
            effects[block.rows, index] = outputs[picked] - block.outputs(typical)[picked]
            values[block.rows, index] = describe(schema, group, concepts)
    return _table(inputs, list(schema.groups), values, effects)


def explain_additively(
    inputs: Inputs, corrections: Corrections, output: Any, versus: Any, seed: int
) -> pd.DataFrame:
    """Shapley values of the concept groups, for `inputs` that keep their residual."""
    detour, groups = inputs.detour, list(inputs.detour.schema.groups)
    if taken := [name for name in (BASE, RESIDUAL) if name in groups]:
        raise ValueError(
            f"A concept is called {taken[0]!r}, as a line of the result is. Rename it."
        )
    is_exact = len(groups) <= MOST_EXACT
    rng = np.random.default_rng(seed)
    subsets = every_subset(len(groups)) if is_exact else sampled_orders(len(groups), rng)
    effects = np.empty((len(inputs), len(groups) + 2))
    values = np.full(effects.shape, None, dtype=object)
    sides = np.empty((len(inputs), 2), dtype=int)
    for block in inputs.blocks():
        concepts = block.correct(corrections.given(block.rows))
        for index, group in enumerate(groups):
            values[block.rows, index] = describe(detour.schema, group, concepts)
        sides[block.rows], effects[block.rows] = _shapley(block, concepts, output, versus, subsets)
    names = [*groups, BASE, RESIDUAL]
    first, second = sides.repeat(len(names), axis=0).T
    labels = {"output": first, "versus": None}
    if isinstance(detour.head, ClassifierHead):
        labels = {"output": detour.head.classes[first], "versus": detour.head.classes[second]}
    return _table(inputs, names, values, effects).assign(**labels)


def _table(
    inputs: Inputs, names: list[str], values: np.ndarray, effects: np.ndarray
) -> pd.DataFrame:
    """A line for each row and name, from ``(n_samples, n_names)`` values and effects."""
    table = {
        "row": np.repeat(np.arange(len(inputs)), len(names)),
        "concept_group": np.tile(np.array(names, dtype=object), len(inputs)),
        "value": values.ravel(),
        "effect": effects.ravel(),
    }
    return inputs.with_ids(pd.DataFrame(table).infer_objects())


class Coalitions(NamedTuple):
    """Subsets of the groups, the empty one first and the full one last, ``(n_subsets, n_groups)``.

    `shares` turns their values into each group's share of the difference between those two.
    """

    present: np.ndarray
    shares: Callable[[np.ndarray], np.ndarray]


def every_subset(n_groups: int) -> Coalitions:
    present = (np.arange(1 << n_groups)[:, None] >> np.arange(n_groups) & 1).astype(bool)
    by_size = np.array([1 / (n_groups * comb(n_groups - 1, size)) for size in range(n_groups)])
    others = present.sum(axis=1, keepdims=True) - present
    weights = np.where(present, by_size[others], -by_size[others])
    return Coalitions(present, lambda values: values @ weights)


def sampled_orders(n_groups: int, rng: np.random.Generator) -> Coalitions:
    """Each order is also taken backwards, which makes the shares of pairwise effects exact."""
    n_orders = max(N_SAMPLED // n_groups, FEWEST_ORDERS)
    turns = rng.permuted(np.tile(np.arange(n_groups), (n_orders // 2, 1)), axis=1)
    turns = np.vstack([turns, n_groups - 1 - turns])
    between = (turns[:, None] < np.arange(1, n_groups)[:, None]).reshape(-1, n_groups)
    ends = np.zeros((1, n_groups), dtype=bool)

    def shares(values: np.ndarray) -> np.ndarray:
        steps = values[1:-1].reshape(len(turns), -1)
        gains = np.diff(steps, axis=1, prepend=values[0], append=values[-1])
        return np.take_along_axis(gains, turns, axis=1).mean(axis=0)

    return Coalitions(np.vstack([ends, between, ~ends]), shares)


def _shapley(
    block: Block, concepts: np.ndarray, output: Any, versus: Any, coalitions: Coalitions
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's two outputs, and its effects with the base and the residual last."""
    detour, embeddings = block.detour, block.embed(concepts).astype(float)
    score = detour.head.scorer(embeddings)
    scores = score(embeddings)
    sides = _sides(detour, embeddings, scores, output, versus)
    effects = np.empty((len(block), coalitions.present.shape[1] + 2))
    for row, (first, second) in enumerate(sides):
        contrast = np.zeros(scores.shape[1])
        contrast[first] = 1
        if detour.head.classifies:
            contrast[second] -= 1
        margins = np.empty(len(coalitions.present))
        for cut in row_blocks(len(margins), detour.width):
            is_present = coalitions.present[cut][:, detour.schema.group_index]
            mixed = np.where(is_present, concepts[row], detour.profile.mean)
            margins[cut] = score(detour.decode(mixed)) @ contrast
        residual = scores[row] @ contrast - margins[-1]
        effects[row] = *coalitions.shares(margins), margins[0], residual
    return sides, effects


def _sides(
    detour: Detour, embeddings: np.ndarray, scores: np.ndarray, output: Any, versus: Any
) -> np.ndarray:
    """The explained output and the class that it is set against, ``(n_rows, 2)``."""
    head, sides = detour.head, np.zeros((len(scores), 2), dtype=int)
    sides[:, 0] = head.column(output, embeddings, scores)
    if not isinstance(head, ClassifierHead):
        if versus is not None:
            raise ValueError("versus names a class, but the model is a regressor. Leave it out.")
        return sides
    if versus is None:
        is_explained = np.arange(scores.shape[1]) == sides[:, :1]
        sides[:, 1] = np.where(is_explained, -np.inf, scores).argmax(axis=1)
        return sides
    sides[:, 1] = head.position_of(versus, "versus")
    if (is_same := sides[:, 0] == sides[:, 1]).any():
        raise ValueError(
            f"versus={brief(versus)} is the explained class itself in {is_same.sum()} rows. Name "
            "another class as output=, or leave those rows out."
        )
    return sides
