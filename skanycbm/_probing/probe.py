"""The concept probe."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from skanycbm._data.concepts.tables import as_table
from skanycbm._data.examples import find_layer, find_table
from skanycbm._data.folds import make_rng
from skanycbm._data.stack import rows_of
from skanycbm._fitting.base import ConceptEstimator
from skanycbm._fitting.encoder import EncoderSpec
from skanycbm._fitting.parameters import architecture, encoder_spec, unused_by_fit, warn_of_unused
from skanycbm._messages.arguments import check_option
from skanycbm._messages.wording import listing, warn


class ConceptProbe(ConceptEstimator):
    """Read human concepts from one layer's embeddings.

    The linear probe minimises ``C * sum_i w_i loss(x_i·β + b, c_i) + |β|² / 2`` for every concept
    at once, over that concept's labelled rows and with features standardised on those. The loss is
    logistic, or half the squared error for continuous concepts. With hidden layers it is an MLP.

    Parameters
    ----------
    layer : str, default=None
        The layer of a `LayerStack` to read; by default its last.
    method : {"logistic", "mean_difference"}, default="logistic"
        With "mean_difference", `coef_` is the mean of the rows with a concept less that of the rows
        without, and the boundary lies halfway (Marks and Tegmark 2023). It has no `C`. A
        continuous concept is regressed on its direction ``cov(x, c) / var(c)``.
    C : float or "auto", default="auto"
        Inverse strength of the linear probe's penalty, as in `LogisticRegression`. "auto" gives
        each concept the power of ten from 1e-4 to 100 with the least held-out loss. On up to 500
        rows, and fewer than two for each feature, it goes higher where that clearly ranks better.
    cv : int, splitter or list of splits, default=3
        The folds for ``C="auto"``. A number shuffles the rows, up to three times for such a small
        sample, and keeps `groups` together.
    concept_types : str or dict, default=None
        "binary", "categorical" or "continuous", for all columns or by column name. Otherwise
        values in [0, 1], booleans and yes/no are binary, and text is categorical.
    hidden_layer_sizes : tuple of int, default=()
        The MLP's hidden widths. The parameters from `alpha` to `callbacks` apply to nets only.
    encoder : torch module class or callable, default=None
        Your own net in place of the MLP. ``encoder(n_features, n_concepts)`` must build a module
        that maps standardised features to logits. The probe then needs torch to predict.
    alpha : float or "auto", default="auto"
        AdamW's weight decay. "auto" grows with the loss left unexplained, and for few labels.
    batch_size : int or "auto", default="auto"
        Rows per step. "auto" takes from 32 to 256, by the number of rows.
    learning_rate_init : float, default=0.02
        The peak of the learning rate, which warms up and then falls along a cosine.
    max_iter : int or "auto", default="auto"
        Epochs. "auto" takes 12 for 3,000 rows, or up to 24 in a narrow layer. Fewer rows get more,
        and more rows fewer.
    dropout : float or "auto", default="auto"
        The share of features dropped at each step. "auto" is 0.2, or less below 256 features.
    early_stopping : bool, default=False
        Hold out rows, stop when their loss no longer falls, and keep the best epoch.
    validation_fraction : float, default=0.1
        The share of rows, or of `groups`, held out for early stopping.
    n_iter_no_change : int, default=10
        Epochs without improvement before stopping early.
    tol : float, default=1e-4
        The relative fall in held-out loss that counts as improvement.
    callbacks : list, default=None
        skorch callbacks, copied for each fit. An `LRScheduler` replaces the built-in schedule.
    device : str or torch.device, default="cpu"
        Where to fit, such as "cuda". Prediction always runs on the CPU.
    random_state : int, RandomState or Generator, default=None
        Seeds the folds and the net. Global random state is neither read nor changed.
    verbose : bool or None, default=False
        Show a progress bar. None shows it only in a terminal or a notebook.

    Attributes
    ----------
    concept_names_ : ndarray of shape (n_concepts,)
        A categorical column gives one concept per level, named ``column::level``.
    concept_groups_ : dict of str to list of str
        The concepts of each concept group.
    coef_ : ndarray of shape (n_concepts, n_features)
        A linear probe's weights, in the embedding's own units.
    intercept_ : ndarray of shape (n_concepts,)
        A linear probe's intercepts.
    C_ : ndarray of shape (n_concepts,) or None
        Each concept's C; None for a net or a mean difference.
    layer_ : str or None
        The layer that was read; None if X was an array.
    n_features_in_ : int
        That layer's width.
    n_iter_ : int
        The solver's iterations for the slowest concept, or the net's epochs.
    history_ : list of dict
        A net's losses, one record per epoch.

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
    _scales: Any = 1.0

    def __init__(
        self,
        *,
        layer: str | None = None,
        method: str = "logistic",
        C: float | str = "auto",
        cv: Any = 3,
        concept_types: str | Mapping[str, str] | None = None,
        hidden_layer_sizes: Sequence[int] = (),
        encoder: Callable[[int, int], Any] | None = None,
        alpha: float | str = "auto",
        batch_size: int | str = "auto",
        learning_rate_init: float = 0.02,
        max_iter: int | str = "auto",
        dropout: float | str = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-4,
        callbacks: Sequence[Any] | None = None,
        device: Any = "cpu",
        random_state: Any = None,
        verbose: bool | None = False,
    ) -> None:
        self.layer = layer
        self.method = method
        self.C = C
        self.cv = cv
        self.concept_types = concept_types
        self.hidden_layer_sizes = hidden_layer_sizes
        self.encoder = encoder
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.max_iter = max_iter
        self.dropout = dropout
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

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
        X : LayerStack or array of shape (n_samples, n_features)
            Embeddings.
        y : DataFrame or array of shape (n_samples, n_columns) or (n_samples,), default=None
            The concept table, used if neither `concepts` nor the stack gives one.
        sample_weight : array of shape (n_samples,), default=None
            How many times each row counts.
        concepts : DataFrame or array of shape (n_samples, n_columns), default=None
            The concept table, aligned with X by position. A blank cell is not labelled.
        groups : array of shape (n_samples,), default=None
            Marks related rows, which stay together wherever rows are held out.

        Returns
        -------
        self
        """
        self._begin_fit()
        spec, rng = spec_of(self), make_rng(self.random_state)
        source, name = find_layer(X, self.layer)
        self._note_source(source, name)
        table = self._table(X, y, concepts)
        # A 1-D y beside a table is a pipeline's task; anything wider was meant as concepts.
        wide = len(getattr(y, "shape", ())) == 2 and table[0] is not y
        if wide and list(as_table(y, "y")[0]) != list(as_table(table[0])[0]):
            warn(
                "y is not used, since concepts= or the stack gives another table. To probe y, pass "
                "it as concepts=."
            )
        rows = rows_of(X, len(source))
        everything = self._examples(rows, source, table, sample_weight, groups, self.concept_types)
        data, penalty = everything.take(everything.usable_rows), spec.penalty(everything, rng)
        self._warn_of_constants(data)
        fit = spec.fit(data, penalty, rng)
        self._scales = fit.scales
        self._end_fit(fit, data)
        return self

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
        return table, argument

    def __sklearn_tags__(self) -> Tags:
        # Not a classifier: scikit-learn would stratify on blanks and encode NaN as a class.
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags


def spec_of(probe: ConceptProbe) -> EncoderSpec:
    """How this probe fits, for a study to do the same on each of its folds."""
    check_option("method", probe.method, ("logistic", "mean_difference"))
    shape = architecture(probe.hidden_layer_sizes, probe.encoder)
    if probe.method != "logistic" and not shape.is_linear:
        raise ValueError(
            f"method={probe.method!r} is linear, but hidden_layer_sizes or encoder asks for a net. "
            "Leave one of them out."
        )
    spec = replace(encoder_spec(probe, shape), method=probe.method)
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
