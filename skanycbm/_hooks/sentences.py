"""What is particular to sentence-transformers' models, which this module does not import."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch


def is_sentence_model(module: torch.nn.Module) -> bool:
    makers = {kind.__module__.partition(".")[0] for kind in type(module).mro()}
    return "sentence_transformers" in makers and hasattr(module, "encode")


def call(model: Any, batch: Any) -> Any:
    """Texts go through `encode`, which adds the model's prompt. Tokens go in as one dict."""
    if isinstance(batch, Mapping):
        return model(dict(batch))
    return model.encode(list(batch), batch_size=len(batch), show_progress_bar=False)


def input_order(computed: torch.Tensor | None, returned: Any) -> np.ndarray | slice:
    """Where each input's row was in the pass: `encode` sorts texts, and puts only its result back.

    That result may be cut short or normalised. Anything else leaves the rows as they ran.
    """
    if computed is None or not isinstance(returned, np.ndarray | torch.Tensor):
        return slice(None)
    if computed.ndim != 2 or returned.ndim != 2 or returned.shape[1] > computed.shape[1]:
        return slice(None)
    ours, theirs = (
        torch.nn.functional.normalize(torch.as_tensor(rows).cpu().double())
        for rows in (computed[:, : returned.shape[1]], returned)
    )
    distances, nearest = torch.cdist(theirs, ours).min(dim=1)
    return nearest.numpy() if len(ours) == len(theirs) and distances.max() < 0.02 else slice(None)
