"""A fitted eraser as a torch module."""

import numpy as np
import torch
from torch import Tensor, nn


class Eraser(nn.Module):
    """``x - (x - mean) @ reader @ directions``, on tensors of shape ``(..., n_features)``."""

    mean: Tensor
    reader: Tensor
    directions: Tensor

    def __init__(self, mean: np.ndarray, reader: np.ndarray, directions: np.ndarray) -> None:
        super().__init__()
        for name, array in ("mean", mean), ("reader", reader), ("directions", directions):
            self.register_buffer(name, torch.tensor(array))

    def forward(self, x: Tensor) -> Tensor:
        # In half precision, the reader's large weights would magnify rounding.
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        return (wide - self.read(wide) @ self.directions.to(wide)).to(x.dtype)

    def read(self, x: Tensor) -> Tensor:
        """How far each row lies along the directions."""
        return (x - self.mean.to(x)) @ self.reader.to(x)
