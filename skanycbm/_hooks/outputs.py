"""Keeping the network's own outputs for a few rows, by which `fit` can check a head."""

from typing import Any

import numpy as np
import torch

from skanycbm._hooks.batches import tensors_in
from skanycbm._hooks.huggingface import logits_in
from skanycbm._hooks.sites import is_plain
from skanycbm._io.contents import ModelOutputs, fingerprint
from skanycbm._tensors import from_tensor

MOST_ROWS, FEWEST_ROWS, MOST_VALUES = 256, 16, 1 << 17


class OutputSample:
    """A uniform sample of the rows so far: those with the least random priority."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.matrices = [w for w in module.parameters() if w.ndim == 2 and is_plain(w)]
        self.rng = np.random.default_rng(0)
        self.kept: list[np.ndarray] = []
        """Priorities, rows and values, which have a middle axis if several outputs are alike."""

    def add(self, output: Any, rows: np.ndarray) -> None:
        n_rows = len(rows)
        found = next(tensors_in(logits_in(output)), None)
        if found is None or found.ndim > 2 or not found.is_floating_point() or len(found) != n_rows:
            return
        # A head of this width may be the one behind any output of the same size.
        alike = [
            from_tensor(part.float()).reshape(n_rows, -1)
            for part in tensors_in(output)
            if part.is_floating_point() and not part.is_nested
            if part.shape[:1] == (n_rows,) and part.numel() == found.numel()
        ]
        values = alike[0] if len(alike) == 1 else np.stack(alike, axis=1)
        width = values.shape[-1]
        # Only the outputs of a linear layer can be those of a head.
        if not self._heads(width) or (self.kept and self.kept[2].shape[1:] != values.shape[1:]):
            return
        new = [self.rng.random(n_rows), rows, values]
        joined = [np.concatenate(pair) for pair in zip(self.kept, new, strict=False)] or new
        n_kept = np.clip(MOST_VALUES // values[0].size, FEWEST_ROWS, MOST_ROWS)
        best = np.argsort(joined[0])[:n_kept]
        self.kept = [part[np.sort(best)] for part in joined]

    def finish(self) -> ModelOutputs | None:
        if not self.kept:
            return None
        _, rows, values = (part[np.argsort(self.kept[1])] for part in self.kept)
        heads = [weight[:1] for weight in self._heads(values.shape[-1]) if not weight.is_meta]
        prints = np.reshape([fingerprint(from_tensor(weight)) for weight in heads], (-1, 8))
        finite = np.isfinite(values).reshape(len(rows), -1).all(axis=1)
        return ModelOutputs(rows[finite], values[finite], prints)

    def _heads(self, n_outputs: int) -> list[torch.nn.Parameter]:
        return [weight for weight in self.matrices if len(weight) == n_outputs]
