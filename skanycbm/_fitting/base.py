"""What every estimator here shares: one layer, its concepts, and reading them."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from skanycbm._data.concepts.schema import Schema
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import (
    Examples,
    as_embeddings,
    check_columns,
    check_origin,
    find_layer,
    prepare_examples,
    read_labels,
)
from skanycbm._data.files.contents import Origin
from skanycbm._data.rows import Rows, check_weights
from skanycbm._data.stack import LayerStack, rows_of
from skanycbm._fitting.encoder import Encoder, EncoderFit
from skanycbm._fitting.parameters import check_parameters
from skanycbm._fitting.saved import MODEL_FORMAT, upgraded
from skanycbm._messages.wording import listing, warn
from skanycbm._numerics.stats.ranking import concordance

CONCEPT_ATTRIBUTES = """\
    concept_names_ : ndarray of shape (n_concepts,)
        A categorical column gives one concept per level, named ``column::level``.
    concept_groups_ : dict of str to list of str
        The concepts of each concept group.
    layer_ : str or None
        The layer that concepts were read from; None if X was an array.
    n_features_in_ : int
        That layer's width.
    C_ : ndarray of shape (n_concepts,) or None
        Each concept's C; None for a net or a mean difference.
    n_iter_ : int
        The encoder's epochs, or the linear solver's iterations for the slowest concept.
    history_ : list of dict
        The nets' losses, one record per net and epoch."""


class LayerEstimator(TransformerMixin, BaseEstimator):
    """Fitted on one layer.

    Fitted state is arrays and builtins, so a saved model names no class of ours but its own.
    """

    layer_: str | None
    n_features_in_: int
    _origin: Origin | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_format")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded(type(self), state))

    def _begin_fit(self) -> None:
        """Check the parameters and forget any earlier fit."""
        check_parameters(self.get_params(deep=False))
        for name in [name for name in vars(self) if name.endswith("_") or name == "_format"]:
            delattr(self, name)

    def _note_source(self, source: Embeddings, name: str | None) -> None:
        self.layer_, self._origin = name, source.origin
        validate_data(self, _first_row(source), reset=True, skip_check_array=True)

    def _examples(
        self,
        rows: Rows,
        source: Embeddings,
        table: tuple[Any, str],
        sample_weight: Any,
        groups: Any,
        concept_types: Any,
    ) -> Examples:
        """Validate every row's data, and note the concepts."""
        data = prepare_examples(source, rows, table, concept_types, sample_weight, groups)
        schema = data.schema
        self._columns, self._one_d = schema.columns, schema.one_d
        self.concept_names_ = np.array(schema.names, dtype=object)
        self.concept_groups_ = {
            group: [schema.names[index] for index in members]
            for group, members in schema.groups.items()
        }
        return data

    def _source(self, X: Any) -> Embeddings:
        """The layer that concepts are read from, checked against the fit."""
        check_is_fitted(self)
        is_stack, names = isinstance(X, LayerStack), getattr(self, "feature_names_in_", None)
        source = find_layer(X, self.layer_)[0] if is_stack else as_embeddings(X)
        if is_stack or self.layer_ is not None:
            # A stack gives its layers out as arrays, so names on one side alone are no fault.
            if source.width != self.n_features_in_:
                raise ValueError(
                    f"X has {source.width} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input. {self._fitted_layer()}"
                )
            check_columns(source, names)
            check_origin(source, self._origin)
            return source
        try:
            validate_data(self, _first_row(source), reset=False, skip_check_array=True)
        except ValueError as error:
            raise ValueError(f"{error} {self._fitted_layer()}") from error
        return source

    def _fitted_layer(self) -> str:
        layer = "the layer" if self.layer_ is None else f"layer {self.layer_!r}, the one"
        return f"Pass {layer} that the model was fitted on."


class NamedOutputs(LayerEstimator):
    """An estimator whose `transform` gives a column for each of `concept_names_`."""

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the concepts' names, which label the columns of `transform`."""
        check_is_fitted(self)
        if input_features is not None:
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # For its checks.
        return self.concept_names_.copy()


class ConceptEstimator(NamedOutputs):
    """An estimator that reads the concepts, through an encoder."""

    __metadata_request__fit: ClassVar = {"concepts": True, "groups": True}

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
        encoder = self._fitted_encoder()
        return encoder.over(self._source(X), encoder.read)

    def _end_fit(self, fit: EncoderFit, data: Examples) -> None:
        self._encoder, self._varies = fit.encoder.stored(), data.varies
        self.C_, self.n_iter_, self.history_ = fit.C, fit.n_iter, fit.history
        self._format = MODEL_FORMAT

    @staticmethod
    def _warn_of_constants(data: Examples) -> None:
        if not data.varies.all():
            names = np.array(data.schema.names, dtype=object)[~data.varies]
            warn(
                f"{len(names)} of {len(data.varies)} concepts have at most one observed value: "
                f"{listing(names)}. Each is predicted as a constant and left out of scores. A "
                "blank means 'not labelled', so write 0 where a concept is absent."
            )

    def _fitted_encoder(self) -> Encoder:
        check_is_fitted(self)
        return Encoder.load(Schema(self._columns, self._one_d), self._encoder)

    def _concept_score(self, X: Any, table: tuple[Any, str], sample_weight: Any) -> float:
        """Mean ROC AUC, or concordance, over the concepts that vary in training and here."""
        encoder = self._fitted_encoder()
        schema, scores = encoder.schema, encoder.over(self._source(X), encoder.rank)
        rows = rows_of(X, len(scores))
        labels, weights = read_labels(schema, rows, *table), check_weights(sample_weight, rows)
        each = concordance(scores.T, labels.T, schema.continuous, weights)[self._varies]
        if np.isnan(each).all():
            warn(
                "No concept has two observed values both here and in training, so the score is "
                "NaN. Shuffle the folds, as with cv=KFold(5, shuffle=True), or score more rows."
            )
            return float("nan")
        return float(np.nanmean(each))


class LayerReader(NamedTuple):
    """What a study needs to read concepts as a fitted estimator does."""

    encoder: Encoder
    source: Callable[[Any], Embeddings]
    """The layer of X, checked against the fit."""
    origin: Origin | None


def reader_of(model: ConceptEstimator) -> LayerReader:
    return LayerReader(model._fitted_encoder(), model._source, model._origin)


def best_of(model: Any) -> Any:
    """The best estimator of a fitted search, and any other model as it is."""
    while hasattr(model, "best_estimator_"):
        model = model.best_estimator_
    return model


def _first_row(layer: Embeddings) -> Any:
    """Enough of a layer for scikit-learn to see its width and its column names."""
    row = layer.raw(slice(1))
    return row if layer.columns is None else pd.DataFrame(row, columns=layer.columns)
