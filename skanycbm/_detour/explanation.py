"""How much each concept group adds to each row's output, and when that would mislead."""

from typing import Any

import numpy as np
import pandas as pd

from skanycbm._concepts.answers import describe
from skanycbm._concepts.corrections import Corrections
from skanycbm._data.examples import Examples
from skanycbm._detour.detour import Inputs
from skanycbm._messages import listing, warn
from skanycbm._stats.folded import ratio

COMPARED_ROWS = 500

COPY, RELATED = 0.9999, 0.3
"""The correlations from which a column is a concept's copy, and from which it goes with it."""


def explain(inputs: Inputs, corrections: Corrections, output: Any, realign: bool) -> pd.DataFrame:
    schema, head, means = inputs.detour.schema, inputs.detour.head, inputs.detour.profile.mean
    values = np.empty((len(inputs), len(schema.groups)), dtype=object)
    effects = np.empty(values.shape)
    for block in inputs.blocks():
        concepts = block.correct(corrections.given(block.rows), realign)
        outputs = head.outputs(embeddings := block.embed(concepts))
        picked = np.arange(len(block)), head.column(output, embeddings, outputs)
        for index, (group, members) in enumerate(schema.groups.items()):
            typical = concepts.copy()
            typical[:, members] = means[members]
            effects[block.rows, index] = outputs[picked] - block.outputs(typical)[picked]
            values[block.rows, index] = describe(schema, group, concepts)
    table = {
        "row": np.repeat(np.arange(len(inputs)), len(schema.groups)),
        "concept_group": np.tile(np.array(list(schema.groups), dtype=object), len(inputs)),
        "value": values.ravel(),
        "effect": effects.ravel(),
    }
    return with_ids(pd.DataFrame(table).infer_objects(), inputs.ids)


def warn_of_copied_columns(data: Examples) -> None:
    """A correction to a concept that is a column of X reads as an edit of that column alone."""
    rows = np.linspace(0, len(data) - 1, min(len(data), COMPARED_ROWS)).astype(int)
    labels, target = data.labels[rows], data.target[rows]
    with_target = _correlations(labels, target)
    is_copy = with_target > COPY
    is_copied = is_copy.any(axis=1)
    if data.source is not data.target:
        is_copied |= (_correlations(labels, data.source[rows]) > COPY).any(axis=1)
    # Columns that are concepts themselves stay where those are set.
    with_others = with_target[:, ~is_copy.any(axis=0)].max(axis=1, initial=0)
    n_labelled = (~np.isnan(labels)).sum(axis=0).clip(min=1)
    if (carries := is_copied & (with_others > np.maximum(RELATED, 4 / n_labelled**0.5))).any():
        warn(
            f"{listing(np.array(data.schema.names, dtype=object)[carries], 4)} is a copy of a "
            "column of X, and goes with other columns. The decoder moves those along with it, so "
            "intervene, explain and counterfactual do not show what changing that column alone "
            "does. For that, edit the column and pass both versions to find_shortcuts with pairs=."
        )


def _correlations(labels: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Their sizes, ``(n_concepts, n_features)``, on each concept's labelled rows."""
    known = ~np.isnan(labels)
    shares = known / known.sum(axis=0).clip(min=1)
    labels = np.nan_to_num(labels - np.nansum(shares * labels, axis=0))
    features = features - features.mean(axis=0, dtype=float)
    variances = shares.T @ features**2 - (shares.T @ features) ** 2
    spreads = np.sqrt(variances.clip(min=0) * (shares * labels**2).sum(axis=0)[:, None])
    return ratio(abs((shares * labels).T @ features), spreads, 0.0)


def with_ids(table: pd.DataFrame, ids: Any) -> pd.DataFrame:
    """Add the `id` of each line's `row`, if the rows have any."""
    if ids is None:
        return table
    return table.assign(id=pd.Index(ids).to_flat_index().take(table["row"]))
