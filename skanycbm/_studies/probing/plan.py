"""What a probing study settles before its first fit: layers, labels, folds and seeds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._concepts.schema import Schema
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Examples, prepare_examples
from skanycbm._data.folds import Split, check_cv, make_rng
from skanycbm._data.inputs import as_embeddings, find_table
from skanycbm._data.stack import LayerStack, ids_of, layer_of, rows_of
from skanycbm._estimators.probe import ConceptProbe
from skanycbm._messages import listing, parameter
from skanycbm._studies.copies import find_copies
from skanycbm._studies.probing.folds import study_splits
from skanycbm._studies.probing.probes import Probe, as_probe


@dataclass(frozen=True)
class Plan:
    """`labels` and `groups` cover the labelled `rows` of X, and `splits` are positions in those.

    A test fold lists each group's rows side by side.
    """

    probe: Probe
    schema: Schema
    rows: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None
    splits: list[Split]
    seeds: np.ndarray
    n_groups: int | None
    """The user's, before copies joined any."""
    caution: str | None
    domains: np.ndarray
    """Each row's, as a code; all 0 in a study without."""

    @property
    def units(self) -> np.ndarray:
        return np.arange(len(self.rows)) if self.groups is None else self.groups

    def test_labels(self, fold: int) -> np.ndarray:
        """``(n_concepts, n_samples)``; blank for a concept that the training rows cannot teach."""
        train, test = self.splits[fold]
        labels, seen = self.labels.T.take(test, axis=1), self.labels.T.take(train, axis=1)
        highest = np.fmax.reduce(seen, axis=1, initial=-np.inf)
        labels[~(highest > np.fmin.reduce(seen, axis=1, initial=np.inf))] = np.nan
        return labels

    def trained_on(self, domain: int) -> "Plan":
        """The same test rows, for probes that see only one domain."""
        own = self.domains == domain
        return replace(self, splits=[(train[own[train]], test) for train, test in self.splits])

    def examples(self, layer: Embeddings) -> Examples:
        source = layer.take(self.rows)
        return Examples(source, source, self.labels, self.schema, None, self.groups)


def choose_layers(X: Any, layers: Any) -> LayerStack:
    """The layers to probe; one array becomes the layer "X"."""
    stack = X if isinstance(X, LayerStack) else _as_stack(X, "X")
    if layers is None:
        return stack
    names = list(layers) if np.iterable(layers) and not isinstance(layers, str) else [layers]
    for name in names:
        layer_of(stack, name, "layers")
    if not names or len(set(names)) < len(names):
        raise ValueError(
            parameter("layers", layers)
            + " is empty or repeats a layer. Name each layer once, or leave it out for all."
        )
    return LayerStack(stack, names=[str(name) for name in names])


def _as_stack(values: Any, argument: str) -> LayerStack:
    array = as_embeddings(values, argument).array
    if isinstance(values, pd.DataFrame):  # The stack keeps the index, to check other rows against.
        array = pd.DataFrame(array, values.index, copy=False)
    return LayerStack({argument: array})


def check_baseline(baseline: Any, stack: LayerStack) -> LayerStack:
    """The baseline's layers: one for each of the stack's, or one for all."""
    if not isinstance(baseline, LayerStack):
        baseline = _as_stack(baseline, "baseline")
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
    if (labels := rows_of(baseline, len(stack)).labels) is not None:
        rows_of(stack, len(stack)).check(pd.DataFrame(index=labels.index), "baseline")
    return baseline


def make_plan(
    stack: LayerStack,
    concepts: Any,
    probe: Any,
    concept_types: Any,
    cv: Any,
    groups: Any,
    random_state: Any,
    domains: np.ndarray | None = None,
) -> Plan:
    """`domains` has a code for each row of the stack."""
    fitter = as_probe(probe)
    if isinstance(probe, ConceptProbe):
        concept_types = _merged_types(probe.concept_types, concept_types)
        random_state = probe.random_state if random_state is None else random_state
    check_cv(cv)
    table = find_table(stack, concepts)
    if table[0] is None:
        raise ValueError(
            "concepts is None, and X has no concept table. Pass one as concepts, or build the "
            "stack with LayerStack(..., concepts=table)."
        )
    layer = layer_of(stack, stack.names[0])
    data = prepare_examples(layer, rows_of(stack, len(stack)), table, concept_types, groups=groups)
    fitter.check(data.schema)
    rows, rng = data.usable_rows, make_rng(random_state)
    domains = np.zeros(len(rows), dtype=int) if domains is None else domains[rows]
    copies = find_copies([layer_of(stack, name).take(rows) for name in stack.names])
    splits, related, caution = study_splits(cv, data, copies, rng, domains)
    # All layers share a fold's seed, so that they differ by their embeddings alone.
    seeds = rng.integers(2**63, size=len(splits))
    n_groups = None if data.groups is None else len(np.unique(data.groups[rows]))
    labels = data.take(rows).labels
    return Plan(
        fitter, data.schema, rows, labels, related, splits, seeds, n_groups, caution, domains
    )


def _merged_types(of_probe: Any, of_study: Any) -> Any:
    """The study's win, column by column where both name columns."""
    if isinstance(of_probe, Mapping) and isinstance(of_study, Mapping):
        return {**of_probe, **of_study}
    return of_probe if of_study is None else of_study
