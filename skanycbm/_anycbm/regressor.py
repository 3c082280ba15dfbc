"""AnyCBM for heads that return numbers, and for no head at all."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from skanycbm._anycbm.estimator import AnyCBM
from skanycbm._blackbox.head.checks import check_regressor
from skanycbm._blackbox.head.heads import RegressorHead
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Examples


class AnyCBMRegressor(RegressorMixin, AnyCBM):
    """Turn a frozen model into a concept bottleneck that a person can correct.

    An encoder (ψc in the paper) reads concepts from the embedding H(l). A decoder (ψy) writes them
    back as the embedding H(q), and the model's own head does the rest. No task labels are needed.
    The method is that of Dominici, Barbiero, Giannini, Gjoreski and Langheinrich (2024),
    "AnyCBMs: How to Turn Any Black Box into a Concept Bottleneck Model", arXiv:2405.16508.

    Parameters
    ----------
    head : estimator, torch module, callable or (weight, bias), default=None
        The fitted map from H(q) to the output, regression or multi-label; a pair is laid out as in
        `torch.nn.Linear`. It is never refitted, copied or changed. Without one, `predict` returns
        the decoded embedding, or predicts `y` if `fit` is given one.
    layer : str, default=None
        H(l), the layer of a `LayerStack` that concepts are read from; by default `target_layer`.
    target_layer : str, default=None
        H(q), the layer that the head takes; by default the stack's last.
    training : {"independent", "sequential", "joint"}, default="independent"
        The decoder learns from the true concepts, from the encoder's predictions, or together with
        it. The last two rebuild H(q) better, but let information leak around the concepts.
    labeler : callable, transformer or clusterer, default=None
        Makes a concept table from the array of H(l), when `fit` is given no table. An estimator is
        cloned and fitted. A clusterer gives one categorical column, ``cluster``, with -1 as blank.
    encoder_hidden_layer_sizes, decoder_hidden_layer_sizes : tuple of int, default=(256,)
        The hidden widths of the two maps. Empty sizes give an exact linear fit, unless training is
        joint; a linear decoder chooses its own ridge penalty.
    encoder, decoder : torch module class or callable, default=None
        Your own nets, built as ``encoder(n_inputs, n_outputs)`` and trained once per fit. The
        encoder maps standardised features to logits, and the decoder centred concepts to a
        standardised embedding. The model then needs torch to predict.
    C : float or "auto", default="auto"
        Inverse strength of a linear encoder's penalty, as in `LogisticRegression`. "auto" chooses
        it for each concept on held-out rows.
    cv : int, splitter or list of splits, default=3
        The folds for ``C="auto"``. A number shuffles the rows, and keeps `groups` together.
    concept_types : str or dict, default=None
        "binary", "categorical" or "continuous", for all columns or by column name. Otherwise
        values in [0, 1], booleans and yes/no are binary, and text is categorical.
    reconstruction_weight : float, default=1.0
        In joint training, the weight of the share of H(q)'s variance left unexplained.
    intervention_prob : float, default=0.0
        In sequential and joint training, the chance that the decoder sees a concept group's true
        value in place of the predicted one. This counters leakage.
    trust : {"full", "auto"}, default="full"
        Set corrected concepts exactly, or move them by `concept_trust_` of the way. It may be
        changed after fitting.
    alpha : float or "auto", default="auto"
        AdamW's weight decay. "auto" grows with the loss left unexplained, and for few labels.
    batch_size : int or "auto", default="auto"
        Rows per step. "auto" takes from 32 to 256, by the number of rows.
    learning_rate_init : float, default=0.02
        The peak of the learning rate, which warms up and then falls along a cosine.
    max_iter : int or "auto", default="auto"
        Epochs. For 3,000 rows, "auto" gives the encoder 12 (up to 24 in a narrow layer), the
        decoder 10 and joint training 25. Fewer rows get more, and more rows fewer.
    dropout : float or "auto", default="auto"
        The share of the encoder's features dropped at each step. "auto" is 0.2, or less below
        256 features.
    early_stopping : bool, default=False
        Hold out rows, stop each net when their loss no longer falls, and keep the best epoch.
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
        Seeds the folds and the nets. Global random state is neither read nor changed.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    concept_names_ : ndarray of shape (n_concepts,)
        A categorical column gives one concept per level, named ``column::level``.
    concept_groups_ : dict of str to list of str
        The concepts of each concept group.
    C_ : ndarray of shape (n_concepts,) or None
        Each concept's C; None unless the encoder is linear.
    n_iter_ : int
        The encoder's epochs, or the linear solver's iterations.
    layer_ : str or None
        The layer that concepts were read from; None if X was an array.
    n_features_in_ : int
        That layer's width.
    target_layer_ : str or None
        The layer that was decoded to; None if X was an array.
    concept_means_ : ndarray of shape (n_concepts,)
        Each concept's mean over the training labels.
    concept_trust_ : ndarray of shape (n_concepts,)
        How reliable each concept's labels proved on held-out training rows, from 0 to 1.
    labeler_ : estimator, callable or None
        The fitted `labeler`; None if `fit` was given a table.
    history_ : list of dict
        The nets' losses, one record per net and epoch.

    Examples
    --------
    >>> import numpy as np
    >>> from skanycbm import AnyCBMRegressor
    >>> rng = np.random.default_rng(0)
    >>> concepts = rng.random((500, 2)) < 0.5
    >>> X = concepts + rng.normal(scale=0.05, size=(500, 2))
    >>> head = np.array([[10.0, 1.0]]), np.zeros(1)
    >>> model = AnyCBMRegressor(head, random_state=0).fit(X, concepts=concepts)
    >>> model.intervene(X[:1], {"concept0": 1, "concept1": 0}).round()
    array([[10.]])
    """

    _head_type = RegressorHead

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the variance-weighted R² against `y` or, without it, against the black box."""
        return r2_score(
            **self._score_arguments(X, y, sample_weight), multioutput="variance_weighted"
        )

    def _fit_head(
        self, data: Examples, y: np.ndarray | None, rng: np.random.Generator
    ) -> Embeddings:
        self._flat = y is not None and y.ndim == 1
        if self.head is not None:
            check_regressor(self._frozen(), data.target, y)
        elif y is not None:
            if self.target_layer is not None:
                raise ValueError(
                    f"Both y and target_layer={self.target_layer!r} name what to decode to. Leave "
                    "one out, or pass a head."
                )
            return Embeddings(y.reshape(len(y), -1), label="y")
        return data.target

    def _fitted_head(self) -> RegressorHead:
        return RegressorHead(None if self.head is None else self._frozen(), self._flat)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required, tags.target_tags.multi_output = False, True
        return tags
