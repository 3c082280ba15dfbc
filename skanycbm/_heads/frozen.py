"""Calling any kind of frozen model on a block of embeddings, and leaving it as it was."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from skanycbm._messages import shortened
from skanycbm._tensors import from_tensor, is_module


def is_estimator(head: Any) -> bool:
    return not is_module(head) and hasattr(head, "predict")


def is_pipeline(head: Any) -> bool:
    """Whether a head has steps to split off, perhaps inside a search or another wrapper."""
    inner = getattr(head, "estimator", None)
    return (isinstance(head, Pipeline) and len(head) > 1) or (
        inner is not None and is_pipeline(inner)
    )


def check_kind(head: Any) -> None:
    pair = isinstance(head, tuple | list) and len(head) == 2
    if isinstance(head, type) or not (pair or callable(head) or is_estimator(head)):
        raise TypeError(
            f"head is a {type(head).__name__}, which cannot be called on embeddings. Pass a fitted "
            "estimator, a torch module, a function of an array, or (weight, bias)."
        )


def columns_for(head: Any, columns: list[str] | None, *, from_stack: bool) -> list[str] | None:
    """A stack's layer is taken by position where its names have nothing to do with the head's."""
    own = getattr(head, "feature_names_in_", ())
    return None if from_stack and set(own).isdisjoint(columns or ()) else columns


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
            names = getattr(self.model, "feature_names_in_", None)
            if names is None:
                return getattr(self.model, method)(embeddings.copy())
            table = pd.DataFrame(embeddings, columns=self.columns or names, copy=True)
            return getattr(self.model, method)(table[names] if set(table) == set(names) else table)
        if callable(self.model):
            return self.model(embeddings.copy())
        weight, bias = map(from_tensor, self.model)
        outputs = embeddings @ np.asarray(weight).T
        if bias is not None and np.size(bias) != outputs[0].size:
            raise ValueError(f"bias has {np.size(bias)} entries for {outputs[0].size} outputs.")
        return outputs if bias is None else outputs + np.ravel(bias)


def _run_module(module: Any, embeddings: np.ndarray) -> Any:
    import torch

    from skanycbm._hooks.modes import device_of, evaluating

    tensors = (t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point())
    dtype = next((tensor.dtype for tensor in tensors), None)
    with evaluating(module):
        return module(torch.tensor(embeddings, dtype=dtype, device=device_of(module) or "cpu"))
