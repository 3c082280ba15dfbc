"""What a probing study settles before its first fit: layers, labels, folds and seeds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.concepts.schema import Schema
from skanycbm._data.copies import caution, find_copies, is_shared, related_rows
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Examples, as_embeddings, find_table, prepare_examples
from skanycbm._data.folds import CV, Split, deal_folds, make_rng, make_splits, splits_of
from skanycbm._data.stack import LayerStack, ids_of, layer_of, rows_of
from skanycbm._messages.arguments import FRACTION, JOBS, VERBOSE, as_list, check_option, check_value
from skanycbm._messages.wording import listing, parameter
from skanycbm._numerics.stats.significance import CORRECTIONS
from skanycbm._probing.probe import ConceptProbe
from skanycbm._probing.sweep.probes import Probe, as_probe

MAX_BALANCED_GROUPS = 5000
"""Groups are placed one by one up to this many; more even out by chance."""

FEW_COPIES = 0.02
"""Up to this share of rows, copies in other folds of a user's own `cv` are let pass."""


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
        is_source = self.domains == domain
        return replace(
            self, splits=[(train[is_source[train]], test) for train, test in self.splits]
        )

    def examples(self, layer: Embeddings) -> Examples:
        source = layer.take(self.rows)
        return Examples(source, source, self.labels, self.schema, None, self.groups)


def check_options(alpha: Any, correction: Any, n_jobs: Any, verbose: Any) -> None:
    check_value("alpha", alpha, FRACTION)
    if correction is not None:
        check_option("correction", correction, CORRECTIONS)
    check_value("n_jobs", n_jobs, JOBS)
    check_value("verbose", verbose, VERBOSE)


def choose_layers(X: Any, layers: Any) -> LayerStack:
    """The layers to probe; one array becomes the layer "X"."""
    stack = X if isinstance(X, LayerStack) else _as_stack(X, "X")
    if layers is None:
        return stack
    names = as_list(layers)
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
    check_value("cv", cv, CV)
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
    splits, related, caution = _splits(cv, data, copies, rng, domains)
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


def _splits(
    cv: Any, data: Examples, copies: np.ndarray, rng: np.random.Generator, domains: np.ndarray
) -> tuple[list[Split], np.ndarray | None, str | None]:
    """Splits of the usable rows, as positions in them, with each test group's rows adjacent.

    Also returns those rows' groups, which `copies` may have joined, and any caution about them.
    """
    rows, groups = data.usable_rows, data.groups
    related = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
    if isinstance(cv, Integral):
        _check_enough(int(cv), len(rows), related)
        related, note = related_rows(copies, related, int(cv))
        classes = list(_classes(data.labels[rows], data.schema, domains))
        if groups is None and related is not None:
            # Dealt as single rows are, so that rare labels still reach each fold.
            first = np.unique(related, return_index=True)[1]
            folds = _deal(int(cv), [members[first] for members in classes], None, rng)[related]
        else:
            folds = _deal(int(cv), classes, related, rng)
        splits = splits_of(folds, int(cv))
    else:
        splits = make_splits(cv, rows, data.schema.strata(data.labels), groups, rng)
        _check_splits(splits, len(rows), related)
        folds = np.empty(len(rows), dtype=int)
        for fold, (_, test) in enumerate(splits):
            folds[test] = fold
        note = caution(copies, folds) if is_shared(copies, folds).mean() > FEW_COPIES else None
        # Where a number of folds could do no better, equal rows are the rule and not copies.
        if note and related_rows(copies, related, len(splits))[1] is None:
            raise ValueError(
                "cv puts copies of one row in different folds, so a probe could pass by "
                "remembering its label. Pass a number as cv, which keeps copies together, or drop "
                "them."
            )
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
    needs = parameter("cv", n_folds) + " needs at least "
    if groups is not None and (n_groups := len(np.unique(groups))) < n_folds:
        problem = f"{n_folds} groups with labels, but groups has {n_groups}. "
        remedy = "Pass " + parameter("cv", n_groups) + ", or label" if n_groups > 1 else "Label"
        raise ValueError(needs + problem + remedy + " rows from more groups.")
    if (most := n_samples // 2) < n_folds:
        problem = f"{2 * n_folds} labelled rows, two to compare in each fold, but concepts has "
        remedy = "Pass " + parameter("cv", most) + " or less, or label" if most > 1 else "Label"
        raise ValueError(needs + problem + f"{n_samples}. " + remedy + " more rows.")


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
