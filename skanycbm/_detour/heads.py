"""Calling any kind of frozen head on a block of embeddings, and leaving it as it was."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from threading import RLock
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from skanycbm._data.embeddings import from_tensor
from skanycbm._messages import SPLIT_PIPELINE

_MODE_LOCK = RLock()


def is_module(head: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(head, torch.nn.Module)


def is_estimator(head: Any) -> bool:
    return not is_module(head) and hasattr(head, "predict")


def check_kind(head: Any) -> None:
    pair = isinstance(head, tuple | list) and len(head) == 2
    if isinstance(head, type) or not (pair or callable(head) or is_estimator(head)):
        raise TypeError(
            f"head is a {type(head).__name__}, which cannot be called on embeddings. Pass a fitted "
            "estimator, a torch module, a function of an array, or (weight, bias)."
        )


@dataclass(frozen=True)
class Head:
    """A user's head, with the column names of X if it had any."""

    model: Any
    columns: np.ndarray | None = None

    def __call__(self, embeddings: np.ndarray, method: str = "predict") -> np.ndarray:
        """The head's output; `method` is the one to call on an estimator."""
        try:
            outputs = np.asarray(from_tensor(self._run(embeddings, method)))
        except Exception as error:
            raise ValueError(
                f"head failed on embeddings of shape {embeddings.shape}: {str(error)[:500]}\n"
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
            names = getattr(self.model, "feature_names_in_", None)
            if names is None:
                return getattr(self.model, method)(embeddings.copy())
            names = names if self.columns is None else self.columns
            return getattr(self.model, method)(pd.DataFrame(embeddings, columns=names, copy=True))
        if callable(self.model):
            return self.model(embeddings.copy())
        weight, bias = map(from_tensor, self.model)
        outputs = embeddings @ np.asarray(weight).T
        if bias is not None and np.size(bias) != outputs[0].size:
            raise ValueError(f"bias has {np.size(bias)} entries for {outputs[0].size} outputs.")
        return outputs if bias is None else outputs + np.ravel(bias)


def _run_module(module: Any, embeddings: np.ndarray) -> Any:
    import torch

    tensors = (t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point())
    like = next(tensors, torch.empty(0, dtype=torch.from_numpy(embeddings[:0].copy()).dtype))
    inputs = torch.tensor(embeddings, dtype=like.dtype, device=like.device)
    with _MODE_LOCK, torch.no_grad():
        modes = [(part, part.training) for part in module.modules()]
        module.eval()
        try:
            return module(inputs)
        finally:
            for part, training in modes:
                part.training = training


def class_probabilities(head: Head, embeddings: np.ndarray, head_output: str) -> np.ndarray:
    """``(n_samples, n_classes)`` probabilities; a single output column means two classes."""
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
    outputs = outputs.reshape(len(outputs), -1).astype(float)
    if head_output == "logits":
        if outputs.shape[1] == 1:
            return expit(np.hstack([-outputs, outputs]))
        return softmax(outputs, axis=1)
    if outputs.shape[1] == 1:
        outputs = np.hstack([1 - outputs, outputs])
    if not are_probabilities(outputs):
        raise ValueError(
            "head_output='proba', but the head's outputs are negative or do not sum to 1. Use "
            "head_output='logits' for scores, and AnyCBMRegressor for a multi-label head."
        )
    return outputs


def are_probabilities(outputs: np.ndarray) -> bool:
    # Loose enough for a softmax in half precision.
    return bool((outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, atol=0.02))


def check_continuity(outputs_of: Callable[[np.ndarray], np.ndarray], sample: np.ndarray) -> None:
    """A decoded embedding is never a whole number, which a head that encodes categories needs."""
    whole = (sample == sample.round()).all(axis=0) & (sample != sample[0]).any(axis=0)
    if not whole.any():
        return
    problem = "head treats whole numbers in X as categories, but the detour gives it fractions"
    before = outputs_of(sample)
    try:
        after = outputs_of(sample + whole * sample.dtype.type(1e-3))
    except ValueError as error:
        raise ValueError(f"{problem}. {SPLIT_PIPELINE}") from error
    if np.abs(after - before).mean() > 0.03 * before.std(axis=0).mean():
        warnings.warn(f"The {problem}. {SPLIT_PIPELINE}", stacklevel=5)


def degenerate(symptom: str) -> str:
    """The warning for a head whose outputs suggest that it was given the wrong input."""
    return (
        f"The head {symptom}. It needs the target layer in the units that it was trained on: put "
        "no scaler or other transformer before an AnyCBM, and choose layers with layer= and "
        "target_layer=."
    )
