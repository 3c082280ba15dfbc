"""The probes that a study can fit, behind one interface: ours, and any scikit-learn estimator."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

from skanycbm._data.concepts.schema import Schema
from skanycbm._data.examples import Examples
from skanycbm._data.folds import seeded_clone
from skanycbm._fitting.encoder import EncoderFit, EncoderSpec, constants
from skanycbm._fitting.parameters import check_parameters, warn_of_unused
from skanycbm._messages.wording import brief, listing, shortened
from skanycbm._numerics.backend import Backend
from skanycbm._numerics.linear.problem import Fit, Penalty
from skanycbm._probing.probe import ConceptProbe, spec_of


class FittedProbe(NamedTuple):
    """`rank` gives log-odds, or a quantity, as ``(n_samples, n_concepts)``."""

    rank: Callable[[np.ndarray], np.ndarray]
    coef: np.ndarray | None = None
    C: np.ndarray | None = None


class Training(NamedTuple):
    """One fit's rows, by their positions in the study's, and as examples."""

    rows: np.ndarray
    data: Examples
    rng: np.random.Generator


class Probe(ABC):
    is_ours = False
    """Whether its fitted functions may run on our threads."""
    shares_work = False
    """Whether several fits at once cost less than one after another."""
    uses_our_threads = False
    """Whether its fits may run side by side in one process."""
    threshold = 0.0
    """The score from which it takes a concept to be present."""

    def check(self, schema: Schema) -> None:  # noqa: B027
        """Refuse concepts that it cannot learn."""

    def fit_all(self, data: Examples, trainings: Sequence[Training]) -> list[FittedProbe]:
        return [self.fit(training) for training in trainings]

    @abstractmethod
    def fit(self, training: Training) -> FittedProbe: ...


def as_probe(probe: Any) -> Probe:
    """The `probe` argument of a study, checked."""
    if probe is None or isinstance(probe, ConceptProbe):
        ours = ConceptProbe() if probe is None else clone(probe)
        if isinstance(ours.cv, Iterable) and not isinstance(ours.cv, str):
            raise ValueError(
                "probe.cv lists fixed splits, but the probe is fitted on other rows in every fold. "
                "Give it a number or a splitter; fixed splits go in probe_layers(cv=...)."
            )
        check_parameters(ours.get_params(deep=False))
        warn_of_unused(ours, {"layer": "the study's layers= chooses them"})
        ours.verbose = False
        return OurProbe(spec_of(ours)) if type(ours) is ConceptProbe else Subclass(ours)
    is_estimator = hasattr(probe, "__sklearn_tags__") and not isinstance(probe, type)
    if not is_estimator or not (is_classifier(probe) or is_regressor(probe)):
        raise TypeError(
            f"probe={brief(probe)} is not a ConceptProbe, nor a scikit-learn classifier or "
            "regressor. Pass an instance, such as ConceptProbe(C=1.0) or LinearSVC(), or None."
        )
    return PerConcept(clone(probe))


class OurProbe(Probe):
    """A plain `ConceptProbe`, which is fitted without the estimator around it."""

    def __init__(self, spec: EncoderSpec) -> None:
        self.spec, self.is_ours, self.shares_work = spec, True, spec.is_penalised
        self.uses_our_threads = self.shares_work and Backend.on(spec.settings.device).device is None

    def fit_all(self, data: Examples, trainings: Sequence[Training]) -> list[FittedProbe]:
        if not self.shares_work or not trainings:
            return super().fit_all(data, trainings)
        fits = [Fit(training.rows, self._penalty(training)) for training in trainings]
        return [*map(self._fitted, self.spec.fit_linear(data, fits))]

    def fit(self, training: Training) -> FittedProbe:
        return self._fitted(self.spec.fit(training.data, self._penalty(training), training.rng))

    def _fitted(self, fit: EncoderFit) -> FittedProbe:
        encoder = fit.encoder
        if (affine := encoder.map.affine()) is None:
            return FittedProbe(encoder.rank)
        return FittedProbe(encoder.rank, (affine[0].T * fit.scales).T, fit.C)

    def _penalty(self, training: Training) -> Penalty:
        rows, data, rng = training
        if self.spec.C == "auto" and _is_one_group(data):
            return 1.0
        try:
            return self.spec.penalty(data, rng)
        except ValueError as error:
            raise ValueError(
                f"probe.cv cannot split {len(rows)} training rows to choose C; the forward test "
                "starts from a single fold. Give the probe a number as cv, or a number as C. "
                f"The cause: {error.__cause__ or error}"
            ) from error


def _is_one_group(data: Examples) -> bool:
    """The forward test may begin with one group, which leaves nothing to hold out."""
    return data.groups is not None and np.ptp(data.groups) == 0


@dataclass(frozen=True)
class Subclass(Probe):
    """A user's kind of `ConceptProbe`, which is used through its public methods."""

    probe: ConceptProbe

    def fit(self, training: Training) -> FittedProbe:
        data, probe = training.data, clone(self.probe)
        probe.layer, probe.random_state = None, int(training.rng.integers(2**31))
        probe.concept_types = {column["name"]: column["kind"] for column in data.schema.columns}
        parameters = inspect.signature(probe.fit).parameters.values()
        takes_groups = any(p.name == "groups" or p.kind is p.VAR_KEYWORD for p in parameters)
        grouped = takes_groups and data.groups is not None and not _is_one_group(data)
        table = data.schema.table(data.labels)
        probe.fit(data.source[:], table, **{"groups": data.groups} if grouped else {})
        coef = getattr(probe, "coef_", None)
        scores = partial(_ranked, data.schema, probe.decision_function, coef is not None)
        return FittedProbe(scores, coef, probe.C_)


def _ranked(
    schema: Schema, function: Callable[[np.ndarray], Any], are_logits: bool, block: np.ndarray
) -> np.ndarray:
    """Levels that were each fitted against the rest are weighed against each other, as ours are."""
    scores = np.asarray(function(block), dtype=float)
    if not are_logits:
        return scores
    return schema.by_kind(lambda kind, members: kind.log_odds(scores[:, members], True))


class PerConcept(Probe):
    """A scikit-learn classifier or regressor, cloned for each concept."""

    def __init__(self, estimator: Any) -> None:
        self.estimator, self.classifies = estimator, is_classifier(estimator)
        self.threshold = 0.0 if self.classifies else 0.5

    def check(self, schema: Schema) -> None:
        if self.classifies and schema.continuous.any():
            raise ValueError(
                f"probe is a classifier, which cannot learn the continuous concept "
                f"{listing(np.array(schema.names, dtype=object)[schema.continuous])}. Pass a "
                "regressor or a ConceptProbe, or leave that column out."
            )

    def fit(self, training: Training) -> FittedProbe:
        data, classifies = training.data, self.classifies
        X, fitted = data.source[:], {}
        for concept, column in enumerate(data.labels.T):
            known = ~np.isnan(column)
            y = (column[known] >= 0.5).astype(int) if classifies else column[known]
            if len(y) and np.ptp(y):
                name = data.schema.names[concept]
                fitted[concept] = self._fit_one(name, X[known], y, training.rng)
        scores = partial(_scores_of, fitted, constants(data))
        rank = partial(_ranked, data.schema, scores, classifies)
        return FittedProbe(rank, _coef_of(fitted, data))

    def _fit_one(self, name: str, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Any:
        estimator = seeded_clone(self.estimator, rng)
        try:
            estimator.fit(X, y)
        except ValueError as error:
            raise ValueError(
                f"probe failed on {len(y)} training rows of {name!r}; the forward test starts from "
                f"a single fold. Use fewer folds, or label more rows. The cause: {shortened(error)}"
            ) from error
        return estimator


def _scores_of(fitted: dict[int, Any], constant: np.ndarray, block: np.ndarray) -> np.ndarray:
    scores = np.tile(constant, (len(block), 1))
    for concept, estimator in fitted.items():
        if hasattr(estimator, "decision_function"):
            scores[:, concept] = np.ravel(estimator.decision_function(block))
        elif hasattr(estimator, "predict_proba"):
            no, yes = np.log(estimator.predict_proba(block).astype(float) + 1e-300).T
            scores[:, concept] = yes - no
        else:
            scores[:, concept] = np.ravel(estimator.predict(block))
    return scores


def _coef_of(fitted: dict[int, Any], data: Examples) -> np.ndarray | None:
    coef = np.zeros((len(data.schema.names), data.source.width))
    for concept, estimator in fitted.items():
        if np.size(weights := getattr(estimator, "coef_", ())) != data.source.width:
            return None
        coef[concept] = np.ravel(weights)
    return coef
