"""AnyCBM for heads that choose one class."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from skanycbm._concepts.schema import Column, Schema
from skanycbm._data.embeddings import Embeddings, from_tensor
from skanycbm._data.examples import Examples
from skanycbm._data.inputs import check_rows
from skanycbm._detour import encoder, heads
from skanycbm._detour.detour import Block
from skanycbm._estimators.anycbm import AnyCBM
from skanycbm._estimators.parameters import check_weights
from skanycbm._messages import choices, listing
from skanycbm._nets.settings import Settings


class AnyCBMClassifier(ClassifierMixin, AnyCBM):
    """Turn a frozen classifier into a concept bottleneck that a person can correct.

    `AnyCBMRegressor` describes the method, and the parameters and attributes not listed here.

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

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels of the columns of `predict_proba`.

    Examples
    --------
    >>> from skanycbm import AnyCBMClassifier
    >>> from skanycbm.datasets import load_even_odd
    >>> data = load_even_odd()
    >>> model = AnyCBMClassifier(data.head, classes=data.classes, random_state=0).fit(data.train)
    >>> print(model.intervene(data.test[:2], ["digit"], [[4, 7]]))
    ['even' 'odd']
    """

    def __init__(
        self,
        head: Any = None,
        *,
        classes: Any = None,
        head_output: str = "logits",
        layer: str | None = None,
        target_layer: str | None = None,
        training: str = "independent",
        labeler: Callable[[np.ndarray], Any] | None = None,
        encoder_hidden_layer_sizes: Sequence[int] = (256,),
        decoder_hidden_layer_sizes: Sequence[int] = (256,),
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
        return self._steer(self._outputs, X, [], None, "drop", False)

    def intervene_proba(
        self,
        X: Any,
        concept_mask: Any,
        values: Any,
        *,
        residual: str = "drop",
        realign: bool = False,
    ) -> np.ndarray:
        """As `intervene`, but return class probabilities, ``(n_samples, n_classes)``."""
        return self._steer(self._outputs, X, concept_mask, values, residual, realign)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy against `y` or, without it, the agreement with the black box."""
        predicted = self.predict(X)
        truth = self._black_box(X, "score without y") if y is None else self._truth(y, predicted)
        weights = check_weights(sample_weight, len(predicted))
        return accuracy_score(truth, predicted, sample_weight=weights)

    def _check_y(self, y: Any, n_samples: int) -> np.ndarray:
        try:
            labels = column_or_1d(np.asarray(from_tensor(y)), warn=True)
        except ValueError as error:
            raise ValueError(
                f"{error} y holds one class per row: concepts go in concepts=, a target layer in a "
                "LayerStack, and multi-label heads to AnyCBMRegressor."
            ) from error
        check_rows(labels, n_samples)
        return pd.Series(labels).infer_objects().to_numpy() if labels.dtype == object else labels

    def _truth(self, y: Any, predicted: np.ndarray) -> np.ndarray:
        """`y`, if it speaks of the same classes as the model."""
        labels = self._check_y(y, len(predicted))
        if self.head is not None:
            self._check_known(labels)
        return labels

    def _check_known(self, y: np.ndarray) -> None:
        if unknown := set(y.tolist()) - set(self.classes_.tolist()):
            raise ValueError(
                f"y has {listing(sorted(unknown, key=str), 4)}, but the head's classes are "
                f"{listing(self.classes_.tolist())}. Name the head's outputs with classes=, and "
                "leave out y, or its rows, where it is blank."
            )

    def _fit_head(
        self, data: Examples, y: np.ndarray | None, settings: Settings, rng: np.random.Generator
    ) -> Examples:
        if self.head is not None:
            self._check_head(data.target, y)
            return data
        if y is None:
            raise ValueError(
                "AnyCBMClassifier requires y to be passed, but the target y is None. Pass the "
                "model's own head as head=, or class labels to fit a logistic head on."
            )
        check_classification_targets(y)
        self.classes_ = np.unique(y) if self.classes is None else self._named_classes()
        self._check_known(y)
        if len(np.unique(y)) < 2:
            raise ValueError("y has only 1 class, so no head can be fitted. Add another class.")
        # With two classes the second alone is fitted, as in LogisticRegression.
        fitted = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        labels = (y[:, None] == fitted).astype(np.float32)
        task = Examples(data.target, data.target, labels, self._task(), data.weights, data.groups)
        rows = task.usable_rows()
        C = self._strength(task, rows, rng)
        self._logistic_head = encoder.fit_encoder(task.take(rows), (), C, settings, rng).encoder
        return data

    def _task(self) -> Schema:
        """The classes as a concept, so that the probe's solver can fit the logistic head."""
        kind = "binary" if len(self.classes_) == 2 else "categorical"
        return Schema([Column(name="y", kind=kind, labels=list(range(len(self.classes_))))])

    def _named_classes(self) -> np.ndarray:
        classes = np.array(self.classes)
        if classes.ndim != 1 or len(set(classes.tolist())) != len(classes):
            raise ValueError(f"classes={self.classes!r} must list each of the head's classes once.")
        if (classes != np.sort(classes)).any():
            warnings.warn(
                f"classes={classes.tolist()!r} is not sorted. Predictions follow it, but "
                "scikit-learn's probability scorers, such as 'roc_auc', assume sorted classes and "
                "would misread predict_proba. To use them, reorder the head's outputs.",
                stacklevel=5,
            )
        return classes

    def _check_head(self, target: Embeddings, y: np.ndarray | None) -> None:
        rows = self._head_check_rows(len(target))
        sample, estimator = target.read(rows), heads.is_estimator(self.head)
        if estimator and (self._head()(sample).ndim > 1 or not hasattr(self.head, "classes_")):
            raise ValueError(
                "head does not predict one class per row. Use AnyCBMRegressor for regression and "
                "multi-label heads."
            )
        n_classes = len(self.head.classes_) if estimator else self._probabilities(sample).shape[1]
        own = np.array(self.head.classes_) if estimator else np.arange(n_classes)
        self.classes_ = own if self.classes is None else self._named_classes()
        if len(self.classes_) != n_classes:
            raise ValueError(
                f"classes has {len(self.classes_)} labels, but the head has {n_classes} classes. "
                "Give one label for each, in the order of its outputs."
            )
        theirs, named = own.tolist(), self.classes_.tolist()
        if estimator and set(named) == set(theirs) and named != theirs:
            raise ValueError(
                f"classes reorders the head's own classes, {listing(theirs)}, which would swap "
                "their meanings. Leave classes=None."
            )
        if y is not None:
            self._check_known(y)
        heads.check_continuity(self._outputs, sample)
        if len(rows) >= 20:
            self._warn_if_degenerate(sample, None if y is None else y[rows])

    def _warn_if_degenerate(self, sample: np.ndarray, y: np.ndarray | None) -> None:
        predicted = self._predictions(sample)
        if not heads.is_estimator(self.head) and self.head_output == "logits":
            raw = self._head()(sample).reshape(len(sample), -1)
            if heads.are_probabilities(np.hstack([1 - raw, raw]) if raw.shape[1] == 1 else raw):
                warnings.warn(
                    "The head's outputs look like probabilities, but head_output='logits'. Pass "
                    "head_output='proba' if they are.",
                    stacklevel=5,
                )
            elif raw.shape[1] == 1 and (raw == raw.round()).all() and (raw >= 0).all():
                warnings.warn(
                    "The head's outputs look like class labels. It must return logits or "
                    "probabilities; pass an estimator itself, not its predict method.",
                    stacklevel=5,
                )
        shares = [1.0] if y is None else np.unique(y, return_counts=True)[1] / len(y)
        if (predicted == predicted[0]).all() and (y is None or len(shares) > 1):
            warnings.warn(heads.degenerate("gives every row the same class"), stacklevel=5)
        elif y is not None and len(shares) > 1:
            # Cohen's kappa: the agreement beyond what the two sets of class shares give by chance.
            chance = sum(np.mean(y == label) * np.mean(predicted == label) for label in set(y))
            if (accuracy := np.mean(predicted == y)) - chance < 0.2 * (1 - chance):
                warnings.warn(heads.degenerate(f"is right on {accuracy:.0%} of y"), stacklevel=5)

    def _outputs(self, embeddings: np.ndarray) -> np.ndarray:
        outputs = self._probabilities(embeddings)
        if outputs.shape[1] != len(self.classes_):
            raise ValueError(
                f"head gives {outputs.shape[1]} scores per row for {len(self.classes_)} classes. "
                "It must give one per class; after replacing the head, call fit again."
            )
        return outputs

    def _probabilities(self, embeddings: np.ndarray) -> np.ndarray:
        if self.head is not None:
            return heads.class_probabilities(self._head(), embeddings, self.head_output)
        values = encoder.read(self._logistic_head, self._task(), embeddings)
        return np.hstack([1 - values, values]) if len(self.classes_) == 2 else values

    def _positions(self, embeddings: np.ndarray) -> np.ndarray:
        """Each row's class, as a position in `classes_`."""
        if not heads.is_estimator(self.head):
            return self._outputs(embeddings).argmax(axis=1)
        # An estimator's own choice need not be its most probable class: it may have a threshold.
        order = np.argsort(self.head.classes_)
        return order[np.searchsorted(self.head.classes_, self._head()(embeddings), sorter=order)]

    def _predictions(self, embeddings: np.ndarray) -> np.ndarray:
        return self.classes_[self._positions(embeddings)]

    def _explained(self, block: Block, outputs: np.ndarray, output: Any) -> np.ndarray | int:
        if output is None:
            return self._positions(block.embed(block.predicted))
        if output not in (classes := self.classes_.tolist()):
            raise ValueError(f"output={output!r} is not a class. {choices(output, classes)}")
        return classes.index(output)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.head is None
        return tags
