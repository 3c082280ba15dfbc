"""AnyCBM for heads that choose one class."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from skanycbm._anycbm.estimator import AnyCBM, detour_of
from skanycbm._anycbm.parameters import ATTRIBUTES, PARAMETERS
from skanycbm._blackbox.head.checks import HeadTrial, named_classes, warn_if_unsorted
from skanycbm._blackbox.head.heads import ClassifierHead, Frozen, check_classes
from skanycbm._data.concepts.kinds import Column
from skanycbm._data.concepts.schema import Schema
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Examples
from skanycbm._fitting.encoder import Encoder
from skanycbm._fitting.parameters import architecture, encoder_spec


@dataclass(repr=False, eq=False, kw_only=True)
class AnyCBMClassifier(ClassifierMixin, AnyCBM):
    __doc__ = f"""Turn a frozen classifier into a concept bottleneck that a person can correct.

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
    head_output : {{"logits", "proba"}}, default="logits"
        What a head that is no scikit-learn estimator returns. One column means two classes. A head
        that ends in its own softmax or sigmoid is recognised, and never gets a second one.
{PARAMETERS}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels of the columns of `predict_proba`.
{ATTRIBUTES}

    Examples
    --------
    >>> from skanycbm import AnyCBMClassifier
    >>> from skanycbm.datasets import load_even_odd
    >>> data = load_even_odd()
    >>> model = AnyCBMClassifier(data.head, classes=data.classes, random_state=0).fit(data.train)
    >>> print(model.intervene(data.test[:2], {{"digit": [4, 7]}}))
    ['even' 'odd']
    """

    classes: Any = None
    head_output: str = "logits"

    _head_type = ClassifierHead
    _ends_in_probabilities = False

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
        detour = detour_of(self, realign)
        inputs = detour.inputs(X, residual)
        given = inputs.corrections(concept_mask, values, corrections)
        return inputs.steer(detour.head.outputs, given)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy against `y` or, without it, the agreement with the black box."""
        return accuracy_score(**self._score_arguments(X, y, sample_weight))

    def _fit_head(
        self, data: Examples, y: np.ndarray | None, rng: np.random.Generator
    ) -> Embeddings:
        if self.head is not None:
            trial = HeadTrial(self._frozen(), data.target, y)
            head = trial.classifier(self.classes, self.head_output)
            self.classes_, self._ends_in_probabilities = head.classes, head.head_output == "proba"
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
            head_output = "proba" if self._ends_in_probabilities else self.head_output
            return ClassifierHead(self._frozen(), self.classes_, head_output)
        logistic = Encoder.load(self._task(), self._logistic_head)
        return ClassifierHead(Frozen(logistic.read), self.classes_, "proba", is_given=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.head is None
        return tags
