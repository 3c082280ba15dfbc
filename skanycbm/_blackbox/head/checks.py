"""Trying a user's head on some training rows, to catch one that gets the wrong input."""

from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy.special import logsumexp
from scipy.stats import spearmanr
from sklearn.metrics import r2_score

from skanycbm._blackbox.head import heads
from skanycbm._blackbox.head.heads import (
    MULTILABEL,
    ClassifierHead,
    Frozen,
    Head,
    MultilabelHead,
    RegressorHead,
    is_estimator,
    is_pair,
    is_pipeline,
)
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.files.contents import ModelOutputs, fingerprint
from skanycbm._messages.wording import SPLIT_PIPELINE, brief, listing, warn
from skanycbm._numerics.backend import from_tensor, is_module
from skanycbm._numerics.blocks import block_length

CHECKED_ROWS = 2000
"""Most rows on which a head is tried."""

FEWEST_ROWS = 20
"""Below this many rows, poor outputs may be chance."""

NO_CATEGORIES = "Fit the head on one-hot columns as plain numbers, or on a continuous layer."


def named_classes(classes: Any) -> np.ndarray:
    named = np.array(classes)
    if named.ndim != 1 or len(set(named.tolist())) != len(named):
        raise ValueError(f"classes={brief(classes)} must list each of the head's classes once.")
    return named


def warn_if_unsorted(classes: np.ndarray) -> None:
    if (classes != np.sort(classes)).any():
        warn(
            f"classes={brief(classes.tolist())} is not sorted. Predictions follow it, but "
            "scikit-learn's probability scorers, such as 'roc_auc', assume sorted classes and "
            "would misread predict_proba. To use them, reorder the head's outputs."
        )


class HeadTrial:
    """A head on some rows of its layer. Each task's method returns it, if it suits them and `y`.

    Edited inputs are often all of one class, so without `y` their classes tell of no fault. They
    reach the head as they are, so it may treat their columns as categories.
    """

    def __init__(
        self, frozen: Frozen, layer: Embeddings, y: np.ndarray | None, *, are_edits: bool = False
    ) -> None:
        self.frozen, self.y, self.are_edits = frozen, y, are_edits
        self.is_function = not is_estimator(frozen.model) and not is_pair(frozen.model)
        """Whether it is a function or a module, whose outputs alone tell what they are."""
        n_outputs = len(getattr(frozen.model, "classes_", ()))
        with suppress(ValueError):  # The same fault is met below, and told for the whole sample.
            n_outputs = max(n_outputs, frozen(layer[:2])[:1].size)
        # Rows from all over the layer, and fewer for a head with very many outputs.
        count = min(len(layer), CHECKED_ROWS, max(block_length(n_outputs), FEWEST_ROWS))
        self.rows = np.linspace(0, len(layer) - 1, count).astype(int)
        self.sample = layer[self.rows]

    @cached_property
    def _outputs(self) -> np.ndarray:
        return self.frozen(self.sample)

    def classifier(self, classes: Any, head_output: str) -> ClassifierHead:
        if self._ends_in_probabilities():
            if self._outputs[0].size > 1 and not heads.are_probabilities(self._outputs):
                raise ValueError(
                    "head gives probabilities that do not sum to 1, as a sigmoid for each class "
                    "does. If the classes exclude each other, leave it off. " + MULTILABEL
                )
            head_output = "proba"
        named, y = self._classes(classes, head_output), self.y
        head = ClassifierHead(self.frozen, named, head_output)
        if y is not None:
            heads.check_classes(y, head.classes)
        self._check_continuity(head)
        if len(self.rows) >= FEWEST_ROWS:
            if self.is_function:
                _check_not_labels(self._outputs)
            if y is not None or not self.are_edits:
                _check_accuracy(head.predictions(self.sample), None if y is None else y[self.rows])
        return head

    def multilabel(self, classes: Any, head_output: str) -> MultilabelHead:
        head_output, y = "proba" if self._ends_in_probabilities() else head_output, self.y
        n_labels = heads.head_scores(self.frozen, self.sample, head_output)[0].shape[1]
        head = MultilabelHead(self.frozen, False, _named(np.arange(n_labels), classes), head_output)
        if y is not None and (y[0].size != n_labels or not np.isin(y, [0, 1]).all()):
            raise ValueError(
                f"For task='multilabel', y must have a column of 0 and 1 for each of the head's "
                f"{n_labels} labels, as MultiLabelBinarizer makes them."
            )
        self._check_continuity(head)
        return head

    def regressor(self) -> RegressorHead:
        head, outputs = RegressorHead(self.frozen, flat=False), self._outputs
        labels = is_estimator(self.frozen.model) and hasattr(self.frozen.model, "classes_")
        if outputs.dtype.kind not in "biuf" or (labels and outputs.ndim == 1):
            raise ValueError(
                "head predicts one class per row. Use AnyCBMClassifier for it or, in "
                "find_shortcuts, task='classification' with one class per row as y."
            )
        if self.y is not None:
            heads.check_width(self.y, outputs[0].size)
        self._check_continuity(head)
        truth = outputs if self.y is None else self.y[self.rows]
        if len(self.rows) >= FEWEST_ROWS and np.isfinite(truth).all():
            if (outputs == outputs[0]).all():
                _warn_of_wrong_input("gives every row the same output")
            elif r2_score(truth, outputs, multioutput="variance_weighted") < 0:
                _warn_of_wrong_input("predicts y worse than its mean does")
        return head

    def _ends_in_probabilities(self) -> bool:
        """Whether a module or a function has applied its own softmax or sigmoid."""
        if not self.is_function:
            return False
        outputs, few = self._outputs, self.sample[:FEWEST_ROWS]
        if outputs.dtype.kind != "f" or not 0 <= outputs.min() <= outputs.max() <= 1:
            return False
        if outputs[0].size > 1 and heads.are_probabilities(outputs):
            return True
        # Logits may lie between 0 and 1 by chance, but not those of rows far away.
        with suppress(ValueError), np.errstate(all="ignore"):
            outputs = self.frozen(np.vstack([100 * few, -100 * few]))
        return bool(0 <= outputs.min() <= outputs.max() <= 1)

    def _classes(self, classes: Any, head_output: str) -> np.ndarray:
        if not is_estimator(model := self.frozen.model):
            n_classes = heads.class_probabilities(self.frozen, self.sample, head_output).shape[1]
            return _named(np.arange(n_classes), classes)
        if self._outputs.ndim != 1 or not hasattr(model, "classes_"):
            raise ValueError(
                "head does not predict one class per row. Use AnyCBMRegressor for regression and "
                "multi-label heads or, in find_shortcuts, task='regression' or task='multilabel'."
            )
        named = _named(known := np.array(model.classes_), classes)
        theirs, ours = known.tolist(), named.tolist()
        if set(ours) == set(theirs) and ours != theirs:
            raise ValueError(
                f"classes reorders the head's own classes, {listing(theirs)}, which would swap "
                "their meanings. Leave classes=None."
            )
        return named

    def _check_continuity(self, head: Head) -> None:
        """A decoded embedding is never a whole number, which a head that encodes them needs."""
        sample = self.sample
        whole = (sample == sample.round()).all(axis=0) & (sample != sample[0]).any(axis=0)
        if self.are_edits or not whole.any():
            return
        problem = "head treats whole numbers in X as categories, but would be given fractions"
        remedy = SPLIT_PIPELINE if is_pipeline(self.frozen.model) else NO_CATEGORIES
        before = head.outputs(sample)
        try:
            after = head.outputs(sample + whole * sample.dtype.type(1e-3))
        except ValueError as error:
            raise ValueError(f"{problem}. {remedy}") from error
        if np.abs(after - before).mean() > 0.03 * before.std(axis=0).mean():
            raise ValueError(f"{problem}. {remedy}")


def check_is_the_model(head: Head, layer: Embeddings, recorded: ModelOutputs) -> bool:
    """Whether a head acts as the network's own. Warn if it may be that, and does not."""
    if head.frozen is None or is_estimator(head.frozen.model):
        return False
    difference = _disagreement(head, layer, recorded)
    if difference and not _is_foreign(head.frozen.model, recorded):
        warn(
            "The head does not reproduce the model that the layers came from: it "
            f"{difference}. That is as it should be for a head that you trained or changed. "
            f"If it is the model's own, {layer.label} is not what it receives. Extract the input "
            "of the last linear layer, with the pool that the model uses: for GPT-2, 'score:input' "
            "with pool='last'; for RoBERTa, 'classifier.out_proj:input'."
        )
    return difference is None


def check_is_still_the_model(
    head: Head, weights_in_fit: np.ndarray | None, layer: Embeddings, recorded: ModelOutputs
) -> None:
    """Refuse rows from another checkpoint than the one that an AnyCBM's head came from.

    `weights_in_fit` are the `recorded.weights` of its training rows, if those had any. Without
    them, a head that you trained cannot be told from an old checkpoint's.
    """
    if head.frozen is None or is_estimator(model := head.frozen.model):
        return
    is_changed, must_agree = False, True
    if weights_in_fit is not None:
        is_changed = not _is_same_matrix(weights_in_fit, recorded.weights)
        # A head that you trained may agree with the network on some rows, and not on others.
        is_function = callable(model) and not is_module(model)
        must_agree = not is_function and not _is_foreign(model, recorded)
    if is_changed or (must_agree and _disagreement(head, layer, recorded)):
        raise ValueError(
            "X was extracted from a network whose head is not the one inside this AnyCBM, as after "
            "more training or erasing, so the study would describe the old head. Fit the AnyCBM "
            "around the new head or, in find_shortcuts, pass that head itself. If you do mean the "
            "AnyCBM's head, pass X as a LayerStack made of its plain arrays."
        )


def _disagreement(head: Head, layer: Embeddings, recorded: ModelOutputs) -> str | None:
    """How a head differs from the network, if it gives none of the network's outputs."""
    if len(recorded.rows) < 3:
        return None
    ours = head.outputs(layer[recorded.rows])
    alike = recorded.values.reshape(len(ours), -1, recorded.values.shape[-1]).swapaxes(0, 1)
    differences = [_difference(ours, theirs, head.classifies) for theirs in alike]
    return differences[0] if all(differences) else None


def _difference(ours: np.ndarray, theirs: np.ndarray, classifies: bool) -> str | None:
    """How a head's outputs differ from the network's; None if they agree or cannot be compared."""
    if classifies and theirs.shape[1] == 1:
        is_probability = 0 <= theirs.min() <= theirs.max() <= 1
        theirs = np.hstack([1 - theirs if is_probability else -theirs, theirs])
    if ours.shape != theirs.shape:
        return None
    if classifies or _is_normalised(theirs):
        # A near tie may fall either way in half precision.
        gaps = theirs.max(axis=1) - theirs[np.arange(len(ours)), ours.argmax(axis=1)]
        wrong = gaps > 0.02 * (theirs - theirs.mean(axis=1, keepdims=True)).std()
        if not wrong.any():
            return None
        return f"picks another class in {wrong.mean():.0%} of {len(ours)} rows"
    # Ranks, since a sigmoid or a change of units may lie between the two.
    varying = np.flatnonzero(np.ptp(ours, axis=0) * np.ptp(theirs, axis=0))[:20]
    likeness = np.mean([spearmanr(ours[:, i], theirs[:, i]).statistic for i in varying] or [1])
    return f"has a rank correlation of only {likeness:.2f}" if likeness < 0.99 else None


def _is_normalised(outputs: np.ndarray) -> bool:
    """After a softmax, its logarithm or scaling to length 1, only the order in a row is kept."""
    outputs = outputs.astype(float)
    totals = outputs.sum(axis=1), np.exp(logsumexp(outputs, axis=1).clip(max=1))
    return outputs.shape[1] > 1 and any(
        np.allclose(total, 1, atol=0.01) for total in (*totals, np.linalg.norm(outputs, axis=1))
    )


def _is_foreign(model: Any, recorded: ModelOutputs) -> bool:
    """Whether a head is plainly no part of the network. A function does not show that."""
    if is_module(model):
        weights = [weight for weight in model.parameters() if not weight.is_meta]
    else:
        weights = [] if callable(model) else model[:1]
    prints = [fingerprint(from_tensor(w[:1])) for w in weights if np.ndim(w) == 2]
    matches = (_is_same_matrix(ours, theirs) for ours, theirs in product(prints, recorded.weights))
    return bool(prints) and not any(matches)


def _is_same_matrix(first: np.ndarray, second: np.ndarray) -> bool:
    """By their fingerprints, which may have been rounded to half precision."""
    return first.shape == second.shape and np.allclose(first, second, rtol=0.01, atol=1e-6)


def _named(known: np.ndarray, classes: Any) -> np.ndarray:
    named = known if classes is None else named_classes(classes)
    if len(named) != len(known):
        raise ValueError(
            f"classes has {len(named)} labels, but the head has {len(known)} classes. Give one "
            "label for each, in the order of its outputs."
        )
    return named


def _check_not_labels(outputs: np.ndarray) -> None:
    """0 and 1 alone pass, since they are right as probabilities."""
    is_whole = outputs[0].size == 1 and (outputs == outputs.round()).all()
    if is_whole and outputs.min() >= 0 and outputs.max() > 1:
        raise ValueError(
            "head returned only whole numbers from 0, which look like labels. It must return "
            "logits or probabilities; pass an estimator itself, not its predict method."
        )


def _check_accuracy(predicted: np.ndarray, y: np.ndarray | None) -> None:
    if y is not None and (y == y[0]).all():
        return
    if (predicted == predicted[0]).all():
        _warn_of_wrong_input("gives every row the same class")
    elif y is not None:
        # Cohen's kappa: the agreement beyond what the two sets of class shares give by chance.
        chance = sum(np.mean(y == label) * np.mean(predicted == label) for label in set(y))
        if (accuracy := np.mean(predicted == y)) - chance < 0.2 * (1 - chance):
            _warn_of_wrong_input(f"is right on {accuracy:.0%} of y")


def _warn_of_wrong_input(symptom: str) -> None:
    warn(
        f"The head {symptom}. It needs the target layer in the units that it was trained on: put "
        "no scaler or other transformer before an AnyCBM, and choose layers with layer= and "
        "target_layer=."
    )
