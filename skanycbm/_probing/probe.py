"""The concept probe."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from skanycbm._data.concepts.tables import as_table
from skanycbm._data.examples import find_layer, find_table
from skanycbm._data.folds import make_rng
from skanycbm._data.stack import rows_of
from skanycbm._fitting.base import CONCEPT_ATTRIBUTES, ConceptEstimator
from skanycbm._fitting.encoder import ENCODER_PARAMETERS, EncoderSpec
from skanycbm._fitting.nets.settings import NET_PARAMETERS, NetParameters
from skanycbm._fitting.parameters import architecture, encoder_spec, unused_by_fit, warn_of_unused
from skanycbm._messages.arguments import check_option
from skanycbm._messages.wording import listing


@dataclass(repr=False, eq=False, kw_only=True)
class _ProbeParameters:
    layer: str | None = None
    method: str = "logistic"
    C: float | str = "auto"
    cv: Any = 3
    concept_types: str | Mapping[str, str] | None = None
    hidden_layer_sizes: Sequence[int] = ()
    encoder: Callable[[int, int], Any] | None = None


@dataclass(repr=False, eq=False)
class ConceptProbe(NetParameters, _ProbeParameters, ConceptEstimator):
    __doc__ = f"""Read human concepts from one layer's embeddings.

    The linear probe minimises ``C * sum_i w_i loss(x_i·β + b, c_i) + |β|² / 2`` for every concept
    at once, over that concept's labelled rows and with features standardised on those. The loss is
    logistic, or half the squared error for continuous concepts. With hidden layers it is an MLP.

    Parameters
    ----------
    layer : str, default=None
        The layer of a `LayerStack` to read; by default its last.
    method : {{"logistic", "mean_difference"}}, default="logistic"
        With "mean_difference", `coef_` is the mean of the rows with a concept less that of the rows
        without, and the boundary lies halfway (Marks and Tegmark 2023). It has no `C`. A
        continuous concept is regressed on its direction ``cov(x, c) / var(c)``.
{ENCODER_PARAMETERS}
    hidden_layer_sizes : tuple of int, default=()
        The MLP's hidden widths. The parameters from `alpha` to `callbacks` apply to nets only.
    encoder : torch module class or callable, default=None
        Your own net in place of the MLP. ``encoder(n_features, n_concepts)`` must build a module
        that maps standardised features to logits. The probe then needs torch to predict.
{NET_PARAMETERS}

    Attributes
    ----------
{CONCEPT_ATTRIBUTES}
    coef_ : ndarray of shape (n_concepts, n_features)
        A linear probe's weights, in the embedding's own units.
    intercept_ : ndarray of shape (n_concepts,)
        A linear probe's intercepts.

    Examples
    --------
    >>> import numpy as np
    >>> from skanycbm import ConceptProbe
    >>> X = np.random.default_rng(0).normal(size=(300, 8))
    >>> concepts = X[:, :2] > 0
    >>> probe = ConceptProbe(random_state=0).fit(X[:200], concepts[:200])
    >>> probe.score(X[200:], concepts[200:]) > 0.99
    True
    """

    __metadata_request__score: ClassVar = {"concepts": True}
    _scales: Any = field(default=1.0, init=False)
    _learnt_y: bool = field(default=False, init=False)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        concepts: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the probe. Rows without any label are never read.

        Parameters
        ----------
        y : DataFrame or array of shape (n_samples, n_columns) or (n_samples,), default=None
            The concept table. If `concepts` or the stack gives one too, they must be the same,
            except that a 1-D y is then the task's target, which a search may stratify by.
        concepts : DataFrame or array of shape (n_samples, n_columns), default=None
            The concept table, aligned with X by position. A blank cell is not labelled.
        X, sample_weight, groups
            As in `AnyCBMRegressor.fit`.

        Returns
        -------
        self
        """
        self._begin_fit()
        spec, rng = spec_of(self), make_rng(self.random_state)
        source, name = find_layer(X, self.layer)
        self._note_source(source, name)
        table, rows = self._table(X, y, concepts), rows_of(X, len(source))
        everything = self._examples(rows, source, table, sample_weight, groups, self.concept_types)
        data, penalty = everything.take(everything.usable_rows), spec.penalty(everything, rng)
        self._warn_of_constants(data)
        fit = spec.fit(data, penalty, rng)
        self._scales, self._learnt_y = fit.scales, table[1] == "y"
        self._end_fit(fit, data)
        return self

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fit, and read the concepts. Beside a concept table, `y` is for a pipeline's last step."""
        has_table = find_table(X, fit_params.get("concepts"))[0] is not None
        return self.fit(X, None if has_table else y, **fit_params).transform(X)

    def predict(self, X: Any) -> np.ndarray:
        """Return each original column's own labels, ``(n_samples, n_columns)``; 1-D for a 1-D y."""
        encoder = self._fitted_encoder()
        return encoder.schema.labels(encoder.over(self._source(X), encoder.read))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities, ``(n_samples, n_concepts)``; two columns for a 1-D binary y."""
        encoder = self._fitted_encoder()
        schema = encoder.schema
        if schema.continuous.any():
            raise ValueError(
                f"Continuous concepts have no probability: "
                f"{listing(self.concept_names_[schema.continuous])}. Use transform or predict."
            )
        values = encoder.over(self._source(X), encoder.read)
        single = schema.one_d and schema.columns[0]["kind"] == "binary"
        return np.hstack([1 - values, values]) if single else values

    def decision_function(self, X: Any) -> np.ndarray:
        """Return scores, ``(n_samples, n_concepts)``; 1-D for a 1-D y with two classes.

        A linear probe's are ``X @ coef_.T + intercept_``, and a net's are log-odds.
        """
        encoder, source = self._fitted_encoder(), self._source(X)
        is_one = encoder.schema.one_d and len(encoder.schema.names) <= 2
        is_affine = encoder.against_rest and not (is_one and encoder.schema.exclusive)
        scores = encoder.over(source, encoder.map if is_affine else encoder.rank) * self._scales
        return scores[:, -1] if is_one else scores

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, concepts: Any = None
    ) -> float:
        """Return the mean ROC AUC over concepts, with the table found as in `fit`.

        Blank cells and concepts with one observed value are left out, soft labels are cut at 0.5,
        and a continuous concept scores its concordance, (Somers' D + 1) / 2.
        """
        return self._concept_score(X, self._table(X, y, concepts), sample_weight)

    @property
    def coef_(self) -> np.ndarray:
        return self._affine()[0]

    @property
    def intercept_(self) -> np.ndarray:
        return self._affine()[1]

    def _affine(self) -> tuple[np.ndarray, np.ndarray]:
        if (affine := self._fitted_encoder().map.affine()) is None:
            raise AttributeError(
                "Only a linear probe has coef_. Fit with hidden_layer_sizes=() and encoder=None."
            )
        slopes, intercepts = affine
        return (slopes.T * self._scales).T, intercepts * self._scales

    @staticmethod
    def _table(X: Any, y: Any, concepts: Any) -> tuple[Any, str]:
        table, argument = find_table(X, concepts, y)
        if table is None:
            raise ValueError(
                "ConceptProbe requires y to be passed, but the target y is None. Give the concept "
                "table as y, as concepts=, or in the LayerStack. A search hands concepts= on to "
                "score only with sklearn.set_config(enable_metadata_routing=True)."
            )
        is_second_table = y is not None and y is not table and not as_table(y, "y")[1]
        if is_second_table and not _are_same(_cells(y, "y"), _cells(table, argument)):
            raise ValueError(
                "y differs from the table in concepts= or the stack, and a probe reads only one. "
                "Leave y out to probe that table, or pass y as concepts= to probe y."
            )
        return table, argument

    def __sklearn_tags__(self) -> Tags:
        # Not a classifier: scikit-learn would stratify on blanks and encode NaN as a class.
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags


def _cells(concepts: Any, argument: str) -> dict[str, list[Any]]:
    """A table in a form that compares equal whatever its dtypes, its blanks and its index."""
    columns = as_table(concepts, argument)[0].astype(object).items()
    return {name: column.where(column.notna(), None).tolist() for name, column in columns}


def _are_same(first: dict[str, list[Any]], second: dict[str, list[Any]]) -> bool:
    """By name, or by position where the two share no name, as when one was an array."""
    if first.keys().isdisjoint(second):
        return list(first.values()) == list(second.values())
    return first == second


def spec_of(probe: ConceptProbe) -> EncoderSpec:
    """How this probe fits, for a study to do the same on each of its folds."""
    check_option("method", probe.method, ("logistic", "mean_difference"))
    shape = architecture(probe.hidden_layer_sizes, probe.encoder)
    if probe.method != "logistic" and not shape.is_linear:
        raise ValueError(
            f"method={probe.method!r} is linear, but hidden_layer_sizes or encoder asks for a net. "
            "Leave one of them out."
        )
    spec = encoder_spec(probe, shape, probe.method)
    unused = unused_by_fit(
        probe,
        is_penalised=spec.is_penalised,
        trains_net=not shape.is_linear,
        linear="method='logistic' and hidden_layer_sizes=()",
    )
    if probe.encoder is not None:
        unused["hidden_layer_sizes"] = "encoder gives a net of your own"
    warn_of_unused(probe, unused)
    return spec
