"""What makes each class? A few concepts each, beside as many random directions."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from skanycbm._anycbm.engine.detour import Detour
from skanycbm._anycbm.estimator import detour_for_study, find_anycbm
from skanycbm._anycbm.rules.result import COMMONEST, CONCEPTS, RANDOM, Rules
from skanycbm._blackbox.head.heads import ClassifierHead
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.folds import hold_out, make_rng
from skanycbm._data.rows import check_groups
from skanycbm._messages.arguments import COUNT, check_value
from skanycbm._messages.wording import brief, counted, warn
from skanycbm._numerics.linear.problem import Split
from skanycbm._numerics.solvers.sparse import Scores, fit_sparse
from skanycbm._numerics.stats import intervals
from skanycbm._numerics.stats.folded import ratio
from skanycbm._numerics.threads import one_thread_each

HELD_OUT = 0.25
FEWEST_UNITS = 20

TEMPERATURE = 2.0
"""Softer probabilities also tell which classes are near misses (Hinton et al. 2015)."""

MOST_VALUES = 1 << 24
"""Rows times concepts or outputs, beyond which the rules use a sample of the rows."""

N_IMPORTANCE_ROWS = 2000

STANDARD_ERRORS = 2

LEAST_SPREAD = 0.25
"""Of a reading's error. A reading that varies by that much accounts for 6% of its concept."""


def class_rules(
    model: Any, X: Any, *, max_concepts: int = 5, groups: Any = None, random_state: Any = None
) -> Rules:
    """Imitate the black box with a short weighted sum of concepts for each class.

    The class with the highest sum is the rules' answer. They are fitted to the black box's own
    outputs on three quarters of the rows, and scored on the others. The control is the same fit on
    as many random directions of the layer. **It often agrees as well as the concepts do, so
    agreement does not show that the concepts' names are right.** Rules are no causes either.

    A term's sign is that with which its concept goes with the class. A concept that the model
    cannot read is in no rule.

    Parameters
    ----------
    model : fitted AnyCBM, or a search over one
        Its encoder reads the concepts, and its head is the black box. A regressor gets a rule for
        each output, scored by R².
    X : LayerStack or array of shape (n_samples, n_features)
        Embeddings, with the layer that the head takes. No labels are needed.
    max_concepts : int, default=5
        The most in one rule. With two classes, a concept stands under the one that it speaks for.
    groups : array of shape (n_samples,), default=None
        Marks related rows, which are held out together and count as one unit in the intervals.
    random_state : int, RandomState or Generator, default=None
        Seeds the held-out rows and the random directions; by default the model's seed.

    Returns
    -------
    Rules
        With `table`, `classes`, `fidelity`, `random_fidelity`, `summary`, `plot` and `to_html`.

    Examples
    --------
    >>> from skanycbm import AnyCBMClassifier, class_rules
    >>> from skanycbm.datasets import load_even_odd
    >>> data = load_even_odd()
    >>> model = AnyCBMClassifier(data.head, classes=data.classes, random_state=0).fit(data.train)
    >>> rules = class_rules(model, data.test, random_state=0)
    >>> sorted(rules.table.query("`class` == 'even'")["concept"])
    ['digit::0', 'digit::2', 'digit::4', 'digit::6', 'digit::8']
    """
    check_value("max_concepts", max_concepts, COUNT)
    model = find_anycbm(model)
    detour = detour_for_study(model, X)
    rng = make_rng(model.random_state if random_state is None else random_state)
    inputs = detour.inputs(X)
    target = detour.layers.target(X, inputs.source, "class_rules")
    groups = check_groups(groups, inputs.rows)
    fit, held = split_rows(len(inputs), groups, rng, "X")
    most = MOST_VALUES // max(len(detour.schema.names), detour.n_outputs)
    fit, held = (np.sort(rng.permutation(rows)[:most]) for rows in (fit, held))
    rows = np.r_[fit, held]
    units = None if groups is None else np.unique(groups[held], return_inverse=True)[1]
    task = _task(detour, target.take(rows), len(fit), units)
    source, names = inputs.source.take(rows), np.array(detour.schema.names, dtype=object)
    concepts = detour.encoder.over(source, detour.encoder.read)
    # A concept without any spread gets no weight.
    is_refuted = _is_refuted(detour, X, held, concepts[len(fit) :])
    concepts[:, is_refuted | ~_is_readable(detour, concepts)] = 0
    random = _random_projections(source, len(names), rng)
    with one_thread_each() as parallel:
        ours, control = parallel(partial(task.fit, most=max_concepts), [concepts, random])
    summary, classes = task.scores(ours(concepts[len(fit) :]), control(random[len(fit) :]))
    column, concept = np.nonzero(ours.weights.T)
    weights = ours.weights[concept, column]
    table = pd.DataFrame(
        {"class": task.labels[column], "concept": names[concept], "weight": weights}
    )
    table = table.iloc[np.lexsort((-np.abs(weights), column))].reset_index(drop=True)
    importance = _importance(task, ours, concepts[rng.permutation(len(rows))[:N_IMPORTANCE_ROWS]])
    importance.insert(0, "concept", names[importance.index])
    return Rules(
        table=table,
        classes=classes.assign(intercept=ours.intercepts),
        concepts=importance.reset_index(drop=True),
        summary=summary,
        metric="agreement" if detour.head.classifies else "R²",
        n_held_out=len(held),
    )


def split_rows(
    n_samples: int, groups: np.ndarray | None, rng: np.random.Generator, argument: str
) -> Split:
    """The rows to fit on, and those to score on."""
    check_enough(n_samples, groups, argument)
    return hold_out(n_samples, HELD_OUT, groups, rng)


def check_enough(n_samples: int, groups: Any, argument: str) -> None:
    n_units = n_samples if groups is None else len(np.unique(groups))
    if n_units < FEWEST_UNITS:
        raise ValueError(
            f"{argument} has {counted(n_units, 'sample' if groups is None else 'group')}, which "
            f"is too few to hold any out and check the result. Pass at least {FEWEST_UNITS}, and "
            "better some hundreds."
        )


def _is_readable(detour: Detour, readings: np.ndarray) -> np.ndarray:
    """Otherwise a reading is some direction of the layer, which a rule would give a false name.

    On the rows that the fit held out, the labels were predicted better than by their mean. And the
    readings vary by more than a trace of their error there.
    """
    profile, trust = detour.realignment.profile, detour.realignment.clusters.trust
    return (trust > 0) & (readings.std(axis=0) / profile.scale >= LEAST_SPREAD * profile.error)


def _is_refuted(detour: Detour, X: Any, rows: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """Where X has the concepts' labels, whether these rows' readings fail to go with them."""
    table, columns = getattr(X, "concepts", None), [c["name"] for c in detour.schema.columns]
    if table is None or not set(columns) <= set(table):
        return np.zeros(readings.shape[1], dtype=bool)
    labels = pd.DataFrame(detour.schema.encode(table[columns].iloc[rows]), dtype=float)
    with np.errstate(invalid="ignore", divide="ignore"):
        z = labels.corrwith(pd.DataFrame(readings)) * np.sqrt(labels.count())
    return (z < STANDARD_ERRORS).to_numpy()


def _random_projections(layer: Embeddings, count: int, rng: np.random.Generator) -> np.ndarray:
    directions = rng.standard_normal((layer.width, count)).astype(layer.dtype)
    return layer.map(lambda block: block @ directions, count)


@dataclass(frozen=True)
class _OutputRules:
    """A regressor's outputs, of which the first `n_fit` rows are fitted on."""

    labels: np.ndarray
    outputs: np.ndarray
    n_fit: int
    units: np.ndarray | None
    """Of the held-out rows."""

    def fit(self, features: np.ndarray, most: int) -> Scores:
        targets = self.outputs[: self.n_fit]
        return fit_sparse(features[: self.n_fit], targets, most, classifies=False)

    def scores(self, ours: np.ndarray, control: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The summary, and a line for each output."""
        truth = self.outputs[self.n_fit :]
        spreads = (truth - truth.mean(axis=0)) ** 2
        lines, classes = {}, pd.DataFrame({"class": self.labels, "n": len(truth)})
        for name, prefix, predicted in (CONCEPTS, "", ours), (RANDOM, "random_", control):
            errors = (predicted - truth) ** 2
            lines[name] = intervals.r_squared(errors.sum(axis=1), spreads.sum(axis=1), self.units)
            classes[f"{prefix}r_squared"] = 1 - ratio(errors.sum(axis=0), spreads.sum(axis=0))
        return _summary(lines), classes

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.sqrt(np.mean((first - second) ** 2, axis=1))


@dataclass(frozen=True)
class _ClassRules(_OutputRules):
    """`outputs` are the logits of the classes in `labels`, and `answers` positions there, or −1."""

    answers: np.ndarray

    def fit(self, features: np.ndarray, most: int) -> Scores:
        targets = softmax(self.outputs[: self.n_fit] / TEMPERATURE, axis=1)
        weights, intercepts = fit_sparse(features[: self.n_fit], targets, most, classifies=True)
        return Scores(TEMPERATURE * weights, TEMPERATURE * intercepts)

    def scores(self, ours: np.ndarray, control: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
        truth, lines = self.answers[self.n_fit :], {}
        classes = pd.DataFrame({"class": self.labels, "n": self._counts(truth)})
        for name, prefix, logits in (CONCEPTS, "", ours), (RANDOM, "random_", control):
            answers = logits.argmax(axis=1)
            lines[name] = intervals.share(answers == truth, None, self.units)
            hits = self._counts(truth[answers == truth])
            classes[f"{prefix}precision"] = ratio(hits, self._counts(answers))
            classes[f"{prefix}recall"] = ratio(hits, self._counts(truth))
        commonest = self._counts(self.answers[: self.n_fit]).argmax()
        lines[COMMONEST] = intervals.share(truth == commonest, None, self.units)
        return _summary(lines), classes.assign(share=self._counts(self.answers) / len(self.answers))

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.abs(softmax(first, axis=1) - softmax(second, axis=1)).sum(axis=1) / 2

    def _counts(self, answers: np.ndarray) -> np.ndarray:
        return np.bincount(answers[answers >= 0], minlength=len(self.labels))


def _task(detour: Detour, target: Embeddings, n_fit: int, units: np.ndarray | None) -> _OutputRules:
    """Only a class that the black box gives to some fitted row gets a rule."""
    head = detour.head
    outputs = target.map(head.scorer(target[:256]), detour.width)
    if not isinstance(head, ClassifierHead):
        return _OutputRules(np.arange(outputs.shape[1]), outputs, n_fit, units)
    answers = target.map(head.positions, detour.width)
    reached = np.unique(answers[:n_fit])
    if len(reached) == 1:
        warn(
            f"The black box answers {brief(head.classes[reached[0]])} for every fitted row, so the "
            "rules show only what makes it less sure. Add inputs of other classes."
        )
        others = np.argsort(-outputs.mean(axis=0))
        reached = np.union1d(reached, others[others != reached[0]][:1])
    places = np.full(len(head.classes), -1)
    places[reached] = np.arange(len(reached))
    return _ClassRules(head.classes[reached], outputs[:, reached], n_fit, units, places[answers])


def _summary(lines: dict[str, intervals.Estimate]) -> pd.DataFrame:
    return pd.DataFrame(lines.values(), pd.Index(lines, name="rules")).reset_index()


def _importance(task: _OutputRules, scores: Scores, concepts: np.ndarray) -> pd.DataFrame:
    """How far each concept in the rules moves their output, beside being at its mean."""
    whole, centred = scores(concepts), concepts - concepts.mean(axis=0)
    used, lines = np.flatnonzero(scores.weights.any(axis=1)), []
    for deviations, weights in zip(centred.T[used], scores.weights[used], strict=True):
        moved = task.distances(whole, whole - np.outer(deviations, weights)).mean()
        strongest = np.abs(weights).argmax()
        lines.append((moved, task.labels[strongest], weights[strongest]))
    table = pd.DataFrame(lines, used, ["importance", "class", "weight"])
    return table.sort_values("importance", ascending=False, kind="stable")
