"""Calling any kind of frozen head, and what its outputs mean: classes, or numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import column_or_1d

from skanycbm._data.embeddings import Embeddings
from skanycbm._data.rows import Rows, check_y
from skanycbm._messages.arguments import is_whole
from skanycbm._messages.wording import brief, choices, listing, shortened
from skanycbm._numerics.backend import from_tensor, is_module

LEAST_PROBABILITY = 1e-12
"""What a probability of 0 counts as, where its logarithm is needed."""

MULTILABEL = "A multi-label head needs AnyCBMRegressor or, in find_shortcuts, task='multilabel'."


def is_pair(head: Any) -> bool:
    """Whether a head is ``(weight, bias)``."""
    return isinstance(head, tuple | list) and len(head) == 2


def is_estimator(head: Any) -> bool:
    return not is_module(head) and hasattr(head, "predict")


def is_pipeline(head: Any) -> bool:
    """Whether a head has steps to split off, perhaps inside a search or another wrapper."""
    inner = getattr(head, "estimator", None)
    return (isinstance(head, Pipeline) and len(head) > 1) or (
        inner is not None and is_pipeline(inner)
    )


def check_kind(head: Any) -> None:
    if isinstance(head, type) or not (is_pair(head) or callable(head) or is_estimator(head)):
        raise TypeError(
            f"head is a {type(head).__name__}, which cannot be called on embeddings. Pass a fitted "
            "estimator, a torch module, a function of an array, or (weight, bias)."
        )


def columns_for(head: Any, columns: list[str] | None, *, from_stack: bool) -> list[str] | None:
    """A stack's layer is taken by position where its names have nothing to do with the head's."""
    fitted_names = getattr(head, "feature_names_in_", ())
    return None if from_stack and set(fitted_names).isdisjoint(columns or ()) else columns


@dataclass(frozen=True)
class Frozen:
    """A user's head, with the column names of the target layer if it had any."""

    model: Any
    columns: list[str] | None = None

    def __call__(self, embeddings: np.ndarray, method: str = "predict") -> np.ndarray:
        """The head's output; `method` is the one to call on an estimator."""
        try:
            outputs = np.asarray(from_tensor(self._run(embeddings, method)))
        except Exception as error:
            raise ValueError(
                f"head failed on embeddings of shape {embeddings.shape}: {shortened(error)}\n"
                "It must be fitted already and take the target layer as it is; a function gets an "
                "array, never a DataFrame. Check its input width and "
                "target_layer; (weight, bias) have shapes (n_outputs, n_features) and (n_outputs,)."
            ) from error
        if outputs.ndim not in (1, 2) or len(outputs) != len(embeddings):
            raise ValueError(
                f"head returned shape {outputs.shape} for {len(embeddings)} rows. It must return "
                "one array of shape (n_samples,) or (n_samples, n_outputs); wrap it in a function."
            )
        if outputs.dtype.kind == "f" and not np.isfinite(outputs).all():
            raise ValueError(
                "head returned NaN or inf. Check its weights, and run it in float32 or wider."
            )
        return outputs

    def _run(self, embeddings: np.ndarray, method: str) -> Any:
        # Copies, since a head may work in place.
        if is_module(self.model):
            return _run_module(self.model, embeddings)
        if is_estimator(self.model):
            outputs = getattr(self.model, method)(self._with_names(embeddings))
            if method == "predict_proba" and isinstance(outputs, list):
                # Multi-label estimators may give a table of absent and present for each label.
                return np.column_stack([label[:, -1] for label in outputs])
            return outputs
        if callable(self.model):
            return self.model(embeddings.copy())
        weight, bias = map(from_tensor, self.model)
        outputs = embeddings @ np.asarray(weight).T
        if bias is not None and np.size(bias) != outputs[0].size:
            raise ValueError(f"bias has {np.size(bias)} entries for {outputs[0].size} outputs.")
        return outputs if bias is None else outputs + np.ravel(bias)

    def _with_names(self, embeddings: np.ndarray) -> np.ndarray | pd.DataFrame:
        names = getattr(self.model, "feature_names_in_", None)
        if names is None:
            return embeddings.copy()
        table = pd.DataFrame(embeddings, columns=self.columns or names, copy=True)
        return table[names] if set(table) == set(names) else table


def _run_module(module: Any, embeddings: np.ndarray) -> Any:
    import torch

    from skanycbm._blackbox.network.modes import device_of, evaluating

    tensors = (t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point())
    dtype = next((tensor.dtype for tensor in tensors), None)
    with evaluating(module):
        return module(torch.tensor(embeddings, dtype=dtype, device=device_of(module) or "cpu"))


class Head(ABC):
    frozen: Frozen | None
    classifies: ClassVar[bool]
    gives_probabilities: ClassVar[bool]

    @staticmethod
    @abstractmethod
    def read_y(y: Any, rows: Rows) -> np.ndarray:
        """`y` as an array with one entry per row."""

    @abstractmethod
    def check_y(self, y: np.ndarray, n_outputs: int) -> None:
        """Refuse a `y` that cannot score this head."""

    @abstractmethod
    def predictions(self, embeddings: np.ndarray) -> np.ndarray:
        """The answers in the form of `predict`."""

    @abstractmethod
    def outputs(self, embeddings: np.ndarray) -> np.ndarray:
        """``(n_samples, n_outputs)`` floats: class probabilities, or a regressor's predictions."""

    def scorer(self, sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The function that gives outputs on a scale on which effects add: for classes, logits."""
        return self.outputs

    @abstractmethod
    def column(self, output: Any, embeddings: np.ndarray, outputs: np.ndarray) -> np.ndarray | int:
        """The column of `outputs` that a method's `output` argument means."""

    @abstractmethod
    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """How far apart two sets of outputs are, row by row."""

    @abstractmethod
    def errors(self, predictions: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Per row: whether the class is wrong, or the squared error."""


@dataclass(frozen=True)
class ClassifierHead(Head):
    """`is_given` is false for a head fitted on `y`, whose training rows may have missed a class."""

    frozen: Frozen
    classes: np.ndarray
    head_output: str
    is_given: bool = True
    classifies: ClassVar = True
    gives_probabilities: ClassVar = True

    @staticmethod
    def read_y(y: Any, rows: Rows) -> np.ndarray:
        labels = check_y(y, rows)
        try:
            labels = column_or_1d(labels, warn=True)
        except ValueError as error:
            raise ValueError(
                f"{error} y holds one class per row: concepts go in concepts=, a target layer in a "
                "LayerStack, and multi-label heads to AnyCBMRegressor."
            ) from error
        return pd.Series(labels).infer_objects().to_numpy() if labels.dtype == object else labels

    def check_y(self, y: np.ndarray, n_outputs: int) -> None:
        if self.is_given:
            check_classes(y, self.classes)

    def predictions(self, embeddings: np.ndarray) -> np.ndarray:
        return self.classes[self.positions(embeddings)]

    def positions(self, embeddings: np.ndarray, outputs: np.ndarray | None = None) -> np.ndarray:
        """Each row's class, as a position in `classes`. Known `outputs` may spare a call."""
        if not is_estimator(self.frozen.model):
            return (self.outputs(embeddings) if outputs is None else outputs).argmax(axis=1)
        # An estimator's own choice need not be its most probable class: it may have a threshold.
        labels = self.frozen.model.classes_
        order = np.argsort(labels)
        return order[np.searchsorted(labels, self.frozen(embeddings), sorter=order)]

    def position_of(self, label: Any, argument: str) -> int:
        if label not in (classes := self.classes.tolist()):
            raise ValueError(f"{argument}={brief(label)} is not a class. {choices(label, classes)}")
        return classes.index(label)

    def outputs(self, embeddings: np.ndarray) -> np.ndarray:
        outputs = class_probabilities(self.frozen, embeddings, self.head_output)
        if outputs.shape[1] != len(self.classes):
            raise ValueError(
                f"head gives {outputs.shape[1]} scores per row for {len(self.classes)} classes. "
                "It must give one per class; after replacing the head, call fit again."
            )
        return outputs

    def scorer(self, sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Probabilities may round to 1, so logits are used if they give those in `sample`."""
        model = self.frozen.model
        has_logits = self.head_output == "logits"
        if is_estimator(model):
            has_logits = hasattr(model, "decision_function")
        if has_logits:
            logits, probabilities = self._logits(sample), self.outputs(sample)
            is_alike = logits.shape == probabilities.shape
            if is_alike and np.allclose(softmax(logits, axis=1), probabilities, atol=1e-4):
                return self._logits
        return lambda embeddings: np.log(self.outputs(embeddings).clip(min=LEAST_PROBABILITY))

    def _logits(self, embeddings: np.ndarray) -> np.ndarray:
        logits = self.frozen(embeddings, "decision_function").reshape(len(embeddings), -1)
        return logits if logits.shape[1] > 1 else np.hstack([np.zeros_like(logits), logits])

    def column(self, output: Any, embeddings: np.ndarray, outputs: np.ndarray) -> np.ndarray | int:
        if output is None:
            return self.positions(embeddings, outputs)
        return self.position_of(output, "output")

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The total variation."""
        return np.abs(first - second).sum(axis=1) / 2

    def errors(self, predictions: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return predictions != truth


@dataclass(frozen=True)
class RegressorHead(Head):
    """Without a `frozen` model, the embedding is the output. `flat` makes predictions 1-D."""

    frozen: Frozen | None
    flat: bool
    classifies: ClassVar = False
    gives_probabilities: ClassVar[bool] = False

    @staticmethod
    def read_y(y: Any, rows: Rows) -> np.ndarray:
        values = check_y(y, rows)
        try:
            values = values if values.dtype.kind == "f" else values.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"y must be numbers ({error}). Concepts go in concepts=, and class labels to "
                "AnyCBMClassifier."
            ) from error
        if values.ndim > 2:
            raise ValueError(f"y has shape {values.shape}. Pass one number or vector per row.")
        return values

    def check_y(self, y: np.ndarray, n_outputs: int) -> None:
        check_width(y, n_outputs)
        if not np.isfinite(y).all():
            raise ValueError("y contains NaN or inf. Leave out the rows that have no target.")

    def predictions(self, embeddings: np.ndarray) -> np.ndarray:
        outputs = embeddings if self.frozen is None else self.frozen(embeddings)
        return outputs.reshape(len(outputs)) if self.flat else outputs

    def outputs(self, embeddings: np.ndarray) -> np.ndarray:
        outputs = self.predictions(embeddings).reshape(len(embeddings), -1)
        return outputs if outputs.dtype.kind == "f" else outputs.astype(float)

    def column(self, output: Any, embeddings: np.ndarray, outputs: np.ndarray) -> int:
        n_outputs = outputs.shape[1]
        if output is None and n_outputs == 1:
            return 0
        if not is_whole(output) or not 0 <= output < n_outputs:
            raise ValueError(
                f"output={brief(output)} does not pick one of the model's {n_outputs} outputs. "
                f"Pass a position from 0 to {n_outputs - 1}."
            )
        return int(output)

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The root mean square of the differences."""
        return np.sqrt(np.square(first - second, dtype=float).mean(axis=1))

    def errors(self, predictions: np.ndarray, truth: np.ndarray) -> np.ndarray:
        truth = truth.reshape(len(truth), -1).astype(float)
        return np.square(predictions.reshape(truth.shape) - truth).sum(axis=1)


@dataclass(frozen=True)
class MultilabelHead(RegressorHead):
    """Each output is the probability of one of the `classes`, which do not exclude each other."""

    frozen: Frozen
    classes: np.ndarray
    head_output: str
    gives_probabilities: ClassVar = True

    def outputs(self, embeddings: np.ndarray) -> np.ndarray:
        scores, head_output = head_scores(self.frozen, embeddings, self.head_output)
        if head_output == "logits":
            return expit(scores)
        if not 0 <= scores.min() <= scores.max() <= 1:
            raise ValueError(
                "head_output='proba', but the head's outputs are not between 0 and 1. Use "
                "head_output='logits' for scores."
            )
        return scores

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The change in the label that moves most."""
        return np.abs(first - second).max(axis=1)

    def errors(self, predictions: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Whether any label is wrong."""
        return ((predictions > 0.5) != truth.reshape(predictions.shape)).any(axis=1)


def check_classes(y: np.ndarray, classes: np.ndarray) -> None:
    if unknown := set(y.tolist()) - set(classes.tolist()):
        raise ValueError(
            f"y has {listing(sorted(unknown, key=str), 4)}, but the head's classes are "
            f"{listing(classes.tolist())}. Name the head's outputs with classes=, and leave out y, "
            "or its rows, where it is blank."
        )


def check_width(y: np.ndarray, n_outputs: int) -> None:
    if y[0].size != n_outputs:
        raise ValueError(
            f"y has {y[0].size} values per row, but the model predicts {n_outputs}. y is what "
            "predict returns: to decode to another layer, put both layers in a LayerStack, and "
            "pass concepts as concepts=."
        )


def head_scores(head: Frozen, embeddings: np.ndarray, head_output: str) -> tuple[np.ndarray, str]:
    """``(n_samples, n_outputs)`` scores of classes, and whether they are "logits" or "proba"."""
    method = "predict"
    if is_estimator(head.model):
        head_output = "proba" if hasattr(head.model, "predict_proba") else "logits"
        method = "predict_proba" if head_output == "proba" else "decision_function"
    outputs = head(embeddings, method)
    if outputs.dtype.kind != "f":
        raise ValueError(
            f"head returned values of dtype {outputs.dtype}, which look like labels. It must "
            "return logits or probabilities, as head_output says."
        )
    return outputs.reshape(len(outputs), -1).astype(float), head_output


def class_probabilities(head: Frozen, embeddings: np.ndarray, head_output: str) -> np.ndarray:
    """``(n_samples, n_classes)`` probabilities; a single output column means two classes."""
    outputs, head_output = head_scores(head, embeddings, head_output)
    if head_output == "logits":
        if outputs.shape[1] == 1:
            return expit(np.hstack([-outputs, outputs]))
        return softmax(outputs, axis=1)
    if outputs.shape[1] == 1:
        outputs = np.hstack([1 - outputs, outputs])
    if not are_probabilities(outputs):
        raise ValueError(
            "head_output='proba', but the head's outputs are negative or do not sum to 1. Use "
            f"head_output='logits' for scores. {MULTILABEL}"
        )
    return outputs


def are_probabilities(outputs: np.ndarray) -> bool:
    # Loose enough for a softmax in half precision.
    return bool((outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, atol=0.02))


class BlackBox(NamedTuple):
    """A head with the layer that it takes, and the true targets of that layer's rows."""

    head: Head
    layer: Embeddings
    y: np.ndarray | None
    rows: Rows
    concept_types: Any
    """Those that an AnyCBM was fitted with."""

    @property
    def n_outputs(self) -> int:
        return self.head.outputs(self.layer[:1]).shape[1]


@runtime_checkable
class WrapsBlackBox(Protocol):
    """An estimator that was fitted around a user's model, and can hand that model over."""

    def __black_box__(self, X: Any, y: Any, layer: str | None) -> BlackBox: ...
