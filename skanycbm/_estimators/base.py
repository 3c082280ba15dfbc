"""What every estimator here shares: reading concepts from one layer."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from skanycbm._concepts.detection import infer_schema
from skanycbm._concepts.schema import Schema
from skanycbm._concepts.tables import as_table, check_alignment
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Examples
from skanycbm._data.folds import Split, check_groups, make_splits
from skanycbm._data.inputs import as_embeddings, find_layer, ids_of, read_labels
from skanycbm._data.stack import LayerStack
from skanycbm._detour import encoder
from skanycbm._estimators.parameters import check_parameters, check_weights, default_parameters
from skanycbm._messages import listing
from skanycbm._nets.settings import Settings
from skanycbm._solvers.backend import Backend
from skanycbm._stats.ranking import concordance

MODEL_FORMAT = 1
"""The version of the fitted attributes' layout. A change to it needs a step in `__setstate__`."""


def gather(parts: Iterable[tuple[slice, np.ndarray]], n_samples: int) -> np.ndarray:
    """Assemble blocks of results without holding them twice."""
    rest = iter(parts)
    rows, first = next(rest)
    if len(first) == n_samples:
        return first
    result = np.empty((n_samples, *first.shape[1:]), first.dtype)
    result[rows] = first
    for rows, part in rest:
        result[rows] = part
    return result


class ConceptEstimator(TransformerMixin, BaseEstimator):
    """Fitted state is arrays and builtins, so a saved model names no class but its own."""

    __metadata_request__fit: ClassVar = {"concepts": True, "groups": True}

    layer: str | None
    C: float | str
    cv: Any
    concept_types: Any
    random_state: Any
    device: Any
    layer_: str | None
    n_features_in_: int
    _encoder: encoder.Encoder

    def transform(self, X: Any) -> np.ndarray:
        """Read the concepts.

        Parameters
        ----------
        X : LayerStack or array of shape (n_samples, n_features)
            Embeddings; an array stands for the layer that concepts are read from.

        Returns
        -------
        ndarray of shape (n_samples, n_concepts)
            Probabilities in the order of `concept_names_`; continuous concepts in their own units.
        """
        return self._apply(encoder.read, X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the concepts' names, which label the columns of `transform`."""
        check_is_fitted(self)
        if input_features is not None:
            known = getattr(self, "feature_names_in_", input_features)
            if not np.array_equal(known, input_features):
                raise ValueError("input_features is not equal to feature_names_in_. Leave it None.")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to {self.n_features_in_}, the number "
                    f"of features, but has {len(input_features)}. Leave it None."
                )
        return self.concept_names_.copy()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_format")

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("_format", MODEL_FORMAT) > MODEL_FORMAT:
            raise ValueError(
                f"This model was saved in format version {state['_format']}, and this release "
                f"reads up to {MODEL_FORMAT}. Upgrade skanycbm."
            )
        super().__setstate__(default_parameters(type(self)) | state)

    def _begin_fit(self) -> Settings:
        """Check the parameters and forget any earlier fit."""
        check_parameters(self.get_params(deep=False))
        Backend.on(self.device)
        for name in [name for name in vars(self) if name.endswith("_") or name == "_format"]:
            delattr(self, name)
        return self._settings()

    def _settings(self) -> Settings:
        return Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})

    def _end_fit(self, fit: encoder.EncoderFit, data: Examples) -> None:
        self._encoder, self.C_, self.n_iter_, self.history_ = fit
        self._varies = data.varies
        self._format = MODEL_FORMAT

    def _note_source(self, X: Any, source: Embeddings, name: str | None) -> None:
        self.layer_ = name
        described = source.array if isinstance(X, LayerStack) else X
        validate_data(self, described, reset=True, skip_check_array=True)
        self.n_features_in_ = source.width

    def _examples(
        self,
        X: Any,
        layers: tuple[Embeddings, Embeddings],
        table: tuple[Any, str],
        sample_weight: Any,
        groups: Any,
    ) -> tuple[Examples, np.ndarray]:
        """Validate every row's data, note the concepts, and find the rows to learn from."""
        (source, target), (concepts, argument) = layers, table
        frame, one_d = as_table(concepts, argument)
        check_alignment(frame, len(source), ids_of(X), argument)
        schema = infer_schema(frame, one_d, self.concept_types, argument)
        labels = schema.encode(frame, argument, source.dtype)
        weights = check_weights(sample_weight, len(source))
        related = check_groups(groups, len(source), labels)
        data = Examples(source, target, labels, schema, weights, related)
        rows = data.usable_rows()
        if len(rows) == 0:
            raise ValueError(
                f"{argument} is blank in every row that has a weight. Label at least a few rows."
            )
        self._columns, self._one_d = schema.columns, schema.one_d
        self.concept_names_ = np.array(schema.names, dtype=object)
        self.concept_groups_ = {
            group: [schema.names[index] for index in members]
            for group, members in schema.groups.items()
        }
        return data, rows

    def _strength(
        self, data: Examples, rows: np.ndarray, rng: np.random.Generator
    ) -> float | list[Split]:
        """The number C, or the splits of `rows` on which to choose it."""
        if not isinstance(self.C, str):
            return float(self.C)
        splits = make_splits(self.cv, rows, data.schema.strata(data.labels), data.groups, rng)
        if not splits:
            raise ValueError(
                "C='auto' needs labelled rows on both sides of a split, but cv gives none: X may "
                "have only 1 sample or 1 group with labels, or cv is a generator that was used up. "
                "Add rows, pass cv as a list, or pass a number as C."
            )
        return splits

    @staticmethod
    def _warn_of_constants(data: Examples) -> None:
        if not data.varies.all():
            names = np.array(data.schema.names, dtype=object)[~data.varies]
            warnings.warn(
                f"{len(names)} of {len(data.varies)} concepts have at most one observed value: "
                f"{listing(names)}. Each is predicted as a constant and left out of scores. A "
                "blank means 'not labelled', so write 0 where a concept is absent.",
                stacklevel=3,
            )

    def _schema(self) -> Schema:
        check_is_fitted(self)
        return Schema(self._columns, self._one_d)

    def _source(self, X: Any) -> Embeddings:
        """The layer that concepts are read from, checked against the fit."""
        check_is_fitted(self)
        if isinstance(X, LayerStack):
            source, _ = find_layer(X, self.layer_)
        else:
            source = as_embeddings(X)
        try:
            described = source.array if isinstance(X, LayerStack) else X
            validate_data(self, described, reset=False, skip_check_array=True)
        except ValueError as error:
            layer = "the layer" if self.layer_ is None else f"layer {self.layer_!r}, the one"
            raise ValueError(f"{error} Pass {layer} that the model was fitted on.") from error
        return source

    def _apply(
        self, function: Callable[[encoder.Encoder, Schema, np.ndarray], np.ndarray], X: Any
    ) -> np.ndarray:
        schema, source = self._schema(), self._source(X)
        blocks = source.blocks(width=len(schema.names))
        parts = ((rows, function(self._encoder, schema, block)) for rows, block in blocks)
        return gather(parts, len(source))

    def _concept_score(self, X: Any, table: tuple[Any, str], sample_weight: Any) -> float:
        """Mean ROC AUC, or concordance, over the concepts that vary in training and here."""
        schema, scores = self._schema(), self._apply(encoder.rank, X)
        labels = read_labels(schema, X, len(scores), *table)
        weights = check_weights(sample_weight, len(scores))
        each = concordance(scores.T, labels.T, schema.continuous, weights)[self._varies]
        if np.isnan(each).all():
            warnings.warn(
                "No concept has two observed values both here and in training, so the score is "
                "NaN. Shuffle the folds, as with cv=KFold(5, shuffle=True), or score more rows.",
                stacklevel=3,
            )
            return float("nan")
        return float(np.nanmean(each))
