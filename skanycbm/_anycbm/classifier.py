"""AnyCBM for heads that choose one class."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from skanycbm._anycbm.estimator import AnyCBM, detour_of
from skanycbm._blackbox.head.checks import checked_classifier, named_classes, warn_if_unsorted
from skanycbm._blackbox.head.heads import ClassifierHead, Frozen, check_classes
from skanycbm._data.concepts.kinds import Column
from skanycbm._data.concepts.schema import Schema
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Examples
from skanycbm._fitting.encoder import Encoder
from skanycbm._fitting.parameters import architecture, encoder_spec


class AnyCBMClassifier(ClassifierMixin, AnyCBM):
    """Turn a frozen classifier into a concept bottleneck that a person can correct.

    An encoder reads concepts from the embedding H(l), a decoder writes them back as the embedding
    H(q), and the classifier's own head does the rest (Dominici et al. 2024, arXiv:2405.16508).

    Parameters
    ----------
    head : estimator, torch module, callable or (weight, bias), default=None
        The fitted map from H(q) to the classes; a pair is laid out as in `torch.nn.Linear`. It is
        never refitted, copied or changed. Without one, a logistic head is fitted on every row's
        `y`, each class against the rest, with `C` and `cv`.
    classes : array of shape (n_classes,), default=None
        The label of each of the head's outputs; by default its `classes_`, else 0, 1, …
        scikit-learn's probability scorers need them in sorted order.
    head_output : {"logits", "proba"}, default="logits"
        What a head that is no scikit-learn estimator returns. One column means two classes.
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
    classes_ : ndarray of shape (n_classes,)
        The labels of the columns of `predict_proba`.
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
    >>> from skanycbm import AnyCBMClassifier
    >>> from skanycbm.datasets import load_even_odd
    >>> data = load_even_odd()
    >>> model = AnyCBMClassifier(data.head, classes=data.classes, random_state=0).fit(data.train)
    >>> print(model.intervene(data.test[:2], {"digit": [4, 7]}))
    ['even' 'odd']
    """

    _head_type = ClassifierHead

    def __init__(
        self,
        head: Any = None,
        *,
        classes: Any = None,
        head_output: str = "logits",
        layer: str | None = None,
        target_layer: str | None = None,
        training: str = "independent",
        labeler: Any = None,
        encoder_hidden_layer_sizes: Sequence[int] = (256,),
        decoder_hidden_layer_sizes: Sequence[int] = (256,),
        encoder: Callable[[int, int], Any] | None = None,
        decoder: Callable[[int, int], Any] | None = None,
        C: float | str = "auto",
        cv: Any = 3,
        concept_types: str | Mapping[str, str] | None = None,
        reconstruction_weight: float = 1.0,
        intervention_prob: float = 0.0,
        trust: str = "full",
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
        verbose: bool = False,
    ) -> None:
        super().__init__(
            head,
            layer=layer,
            target_layer=target_layer,
            training=training,
            labeler=labeler,
            encoder_hidden_layer_sizes=encoder_hidden_layer_sizes,
            decoder_hidden_layer_sizes=decoder_hidden_layer_sizes,
            encoder=encoder,
            decoder=decoder,
            C=C,
            cv=cv,
            concept_types=concept_types,
            reconstruction_weight=reconstruction_weight,
            intervention_prob=intervention_prob,
            trust=trust,
            alpha=alpha,
            batch_size=batch_size,
            learning_rate_init=learning_rate_init,
            max_iter=max_iter,
            dropout=dropout,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            n_iter_no_change=n_iter_no_change,
            tol=tol,
            callbacks=callbacks,
            device=device,
            random_state=random_state,
            verbose=verbose,
        )
        self.classes = classes
        self.head_output = head_output

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the concept bottleneck's class probabilities, ``(n_samples, n_classes)``."""
        return self.intervene_proba(X)

    def intervene_proba(
        self,
        X: Any,
        concept_mask: Any = None,
        values: Any = None,
        *,
        corrections: Any = None,
        residual: str = "drop",
        realign: bool = False,
    ) -> np.ndarray:
        """As `intervene`, but return class probabilities, ``(n_samples, n_classes)``."""
        detour = detour_of(self)
        inputs = detour.inputs(X, residual)
        given = inputs.corrections(concept_mask, values, corrections)
        return inputs.steer(detour.head.outputs, given, realign)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy against `y` or, without it, the agreement with the black box."""
        return accuracy_score(**self._score_arguments(X, y, sample_weight))

    def _fit_head(
        self, data: Examples, y: np.ndarray | None, rng: np.random.Generator
    ) -> Embeddings:
        if self.head is not None:
            head = checked_classifier(
                self._frozen(), self.classes, self.head_output, data.target, y
            )
            self.classes_ = head.classes
        elif y is not None:
            self._fit_logistic_head(data, y, rng)
        else:
            raise ValueError(
                "AnyCBMClassifier requires y to be passed, but the target y is None. Pass the "
                "model's own head as head=, or class labels to fit a logistic head on. For attach "
                "alone, AnyCBMRegressor() needs neither."
            )
        if self.classes is not None:
            warn_if_unsorted(self.classes_)
        return data.target

    def _fit_logistic_head(self, data: Examples, y: np.ndarray, rng: np.random.Generator) -> None:
        check_classification_targets(y)
        self.classes_ = np.unique(y) if self.classes is None else named_classes(self.classes)
        check_classes(y, self.classes_)
        if len(np.unique(y)) < 2:
            raise ValueError("y has only 1 class, so no head can be fitted. Add another class.")
        # With two classes the second alone is fitted, as in LogisticRegression.
        fitted = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        labels = (y[:, None] == fitted).astype(np.float32)
        task = Examples(data.target, data.target, labels, self._task(), data.weights, data.groups)
        spec = encoder_spec(self, architecture(()))
        fit = spec.fit(task.take(task.usable_rows), spec.penalty(task, rng), rng)
        self._logistic_head = fit.encoder.stored()

    def _task(self) -> Schema:
        """The classes as a concept, so that the probe's solver can fit the logistic head."""
        kind = "binary" if len(self.classes_) == 2 else "categorical"
        return Schema([Column(name="y", kind=kind, labels=list(range(len(self.classes_))))])

    def _fitted_head(self) -> ClassifierHead:
        if self.head is not None:
            return ClassifierHead(self._frozen(), self.classes_, self.head_output)
        logistic = Encoder.load(self._task(), self._logistic_head)
        return ClassifierHead(Frozen(logistic.read), self.classes_, "proba", is_given=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.head is None
        return tags
