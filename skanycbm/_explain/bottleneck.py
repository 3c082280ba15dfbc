"""The AnyCBM around a network's head, with its rules and its study of shortcuts."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._anycbm.classifier import AnyCBMClassifier
from skanycbm._anycbm.estimator import AnyCBM, detour_of
from skanycbm._anycbm.regressor import AnyCBMRegressor
from skanycbm._anycbm.rules.result import Rules
from skanycbm._anycbm.rules.study import FEWEST_UNITS, class_rules, split_rows
from skanycbm._blackbox.running.outputs import CLASSES
from skanycbm._data.folds import make_rng
from skanycbm._data.stack import LayerStack
from skanycbm._explain.answers import Answers
from skanycbm._numerics.stats.ranking import concordance
from skanycbm._shortcuts.finding.result import Shortcuts
from skanycbm._shortcuts.finding.study import find_shortcuts

Linear = tuple[np.ndarray, np.ndarray]


class Bottleneck(NamedTuple):
    model: AnyCBM
    rules: Rules
    read_auc: pd.Series
    """By concept, on held-out inputs."""


def fit_bottleneck(
    head: Linear, stack: LayerStack, answers: Answers, groups: Any, seed: int, concept_types: Any
) -> Bottleneck:
    options = {"layer": stack.names[0], "concept_types": concept_types, "random_state": seed}
    names, is_classifier = pd.Index(answers.run.names).to_numpy(), answers.run.task == CLASSES
    model: AnyCBM = AnyCBMRegressor(head, **options)
    if is_classifier:
        model = AnyCBMClassifier(head, classes=names, **options)
    # It is the split that `class_rules` makes with the same seed.
    fit, held = split_rows(len(stack), groups, make_rng(seed), "inputs")
    with _trusting_the_head():
        model.fit(stack[fit], groups=None if groups is None else groups[fit])
    rules = class_rules(model, stack, groups=groups, random_state=seed)
    schema = detour_of(model).schema
    labels = schema.encode(stack.concepts)[held]
    aucs = concordance(model.transform(stack[held]).T, labels.T, schema.continuous)
    rules = rules if is_classifier else _named(rules, names)
    return Bottleneck(model, rules, pd.Series(aucs, model.concept_names_))


def _named(rules: Rules, names: np.ndarray) -> Rules:
    """A regressor knows its outputs only by their positions."""
    parts = {name: getattr(rules, name) for name in ("table", "classes", "concepts")}
    for name, part in parts.items():
        parts[name] = part.assign(**{"class": names[part["class"].to_numpy(int)]})
    return replace(rules, **parts)


def study_shortcuts(
    head: Linear, stack: LayerStack, answers: Answers, groups: Any, seed: int, concept_types: Any
) -> Shortcuts | None:
    """On the inputs whose true class is known, if those are enough."""
    known = np.flatnonzero(answers.is_known)
    if answers.run.task != CLASSES or len(known) < FEWEST_UNITS or not np.ptp(answers.truth[known]):
        return None
    (weight, bias), truth = head, answers.truth[known]
    names, reached = pd.Index(answers.run.names).to_numpy(), np.arange(len(answers.run.names))
    if len(weight) > 2:
        # Of a thousand classes, most have no part in these inputs.
        reached = np.union1d(truth, answers.run.outputs[known].argmax(axis=1))
        weight, bias = weight[reached], bias[reached]
    with _trusting_the_head():
        return find_shortcuts(
            (weight, bias),
            stack[known],
            names[truth],
            classes=names[reached],
            task=CLASSES,
            concept_types=concept_types,
            groups=None if groups is None else groups[known],
            random_state=seed,
        )


@contextmanager
def _trusting_the_head() -> Iterator[None]:
    """It has been checked against the network, and its classes are in the network's order."""
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "The head|classes=.* is not sorted|.* is a copy of a column"
        )
        yield
