"""What a probing study settles before its first fit: layers, labels, folds and seeds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from skanycbm._concepts.detection import infer_schema
from skanycbm._concepts.schema import Schema
from skanycbm._concepts.tables import as_table, check_alignment
from skanycbm._data.folds import Split, check_cv, check_groups, make_rng
from skanycbm._data.inputs import as_embeddings, find_table, ids_of
from skanycbm._data.stack import LayerStack
from skanycbm._estimators.probe import ConceptProbe
from skanycbm._messages import listing
from skanycbm._studies.probing.folds import study_splits


@dataclass(frozen=True)
class Plan:
    """`labels` and `groups` cover the labelled `rows` of X, and `splits` are positions in those.

    A test fold lists each group's rows side by side.
    """

    probe: ConceptProbe
    schema: Schema
    rows: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None
    splits: list[Split]
    seeds: np.ndarray

    @property
    def units(self) -> np.ndarray:
        return np.arange(len(self.rows)) if self.groups is None else self.groups


def choose_layers(X: Any, layers: Any) -> LayerStack:
    """The layers to probe; one array becomes the layer "X"."""
    stack = X if isinstance(X, LayerStack) else LayerStack({"X": as_embeddings(X).array})
    if layers is None:
        return stack
    names = list(layers) if np.iterable(layers) and not isinstance(layers, str) else [layers]
    for name in names:
        stack._embeddings(name, "layers")
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"layers={layers!r} is empty or repeats a layer. Name each layer once, or leave "
            "layers=None for all."
        )
    return LayerStack(stack, names=[str(name) for name in names])


def check_baseline(baseline: Any, stack: LayerStack) -> LayerStack:
    """The baseline's layers: one for each of the stack's, or one for all."""
    if not isinstance(baseline, LayerStack):
        baseline = LayerStack({"baseline": as_embeddings(baseline, "baseline").array})
    elif missing := [name for name in stack.names if name not in baseline]:
        raise ValueError(
            f"baseline lacks the layer {listing(missing)}; it has {listing(baseline.names)}. Give "
            "it X's layer names, or pass one array, such as baseline[name], for all layers."
        )
    else:
        baseline = LayerStack(baseline, names=stack.names)
    if len(baseline) != len(stack):
        raise ValueError(
            f"baseline has {len(baseline)} rows, but X has {len(stack)}. Embed the same samples in "
            "the same order."
        )
    ours, theirs = ids_of(stack), ids_of(baseline)
    if ours is not None and theirs is not None and (ours != theirs).any():
        raise ValueError(
            f"baseline and X have different ids in row {(ours != theirs).argmax()}. Embed the same "
            "samples in the same order."
        )
    return baseline


def make_plan(
    stack: LayerStack, concepts: Any, probe: Any, cv: Any, groups: Any, random_state: Any
) -> Plan:
    probe = _own_probe(probe)
    check_cv(cv)
    table, _ = find_table(stack, concepts)
    if table is None:
        raise ValueError(
            "concepts is None, and X has no concept table. Pass one as concepts, or build the "
            "stack with LayerStack(..., concepts=table)."
        )
    frame, one_d = as_table(table)
    check_alignment(frame, len(stack), ids_of(stack))
    schema = infer_schema(frame, one_d, probe.concept_types)
    labels = schema.encode(frame)
    groups = check_groups(groups, len(stack), labels)
    rows = np.flatnonzero(~np.isnan(labels).all(axis=1))
    if len(rows) == 0:
        raise ValueError("concepts is blank in every row. Label at least a few rows.")
    rng = make_rng(probe.random_state if random_state is None else random_state)
    related = None if groups is None else groups[rows]
    splits = study_splits(cv, labels, schema, rows, groups, rng)
    # All layers share a fold's seed, so that they differ by their embeddings alone.
    seeds = rng.integers(2**63, size=len(splits))
    return Plan(probe, schema, rows, labels.T.take(rows, axis=1).T, related, splits, seeds)


def _own_probe(probe: Any) -> ConceptProbe:
    if probe is not None and not isinstance(probe, ConceptProbe):
        raise TypeError(
            f"probe={probe!r} is not a ConceptProbe. Pass one, such as ConceptProbe(C=1.0) or "
            "ConceptProbe(hidden_layer_sizes=(256,)), or None."
        )
    if probe is not None and isinstance(probe.cv, Iterable) and not isinstance(probe.cv, str):
        raise ValueError(
            "probe.cv lists fixed splits, but the probe is fitted on other rows in every fold. "
            "Give it a number or a splitter; fixed splits go in probe_layers(cv=...)."
        )
    own = ConceptProbe() if probe is None else clone(probe).set_params(verbose=False)
    own._begin_fit()
    return own
