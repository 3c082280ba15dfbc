"""The cell of a picture that each token row stands for."""

import numpy as np
import torch
from torch import nn

from skanycbm._hooks.batches import tensors_in
from skanycbm._hooks.views import Pass
from skanycbm._io.contents import CELL, UNKNOWN

MOST_SPECIAL = 17
"""Tokens in front of a grid: a class token, and the most registers in Darcet et al. (2024)."""


def cells_of(
    module: nn.Module, found: Pass, counts: np.ndarray, boxes: np.ndarray | None
) -> np.ndarray:
    """The columns of a `CELL` for each row, or no columns if the batch holds no pictures.

    `boxes` has the left, top, right and bottom of what the model saw of each picture, or NaN.
    """
    pixels = next((part for part in tensors_in(found.batch) if part.ndim == 4), None)
    if boxes is None and pixels is None:
        return np.empty((counts.sum(), 0), dtype=int)
    details = np.full((counts.sum(), len(CELL)), UNKNOWN)
    grid = found.grid
    if grid is None and pixels is not None:
        grid = _patch_grid(module, pixels.shape[-2:], counts[0])
    if grid is None or np.ptp(counts):
        return details
    (n_rows, n_columns), n_special = grid, counts[0] - grid[0] * grid[1]
    row, column = np.divmod(np.arange(n_rows * n_columns), n_columns)
    by_picture = details.reshape(len(counts), counts[0], len(CELL))
    by_picture[:, :n_special, 0] = 1
    by_picture[:, n_special:, :3] = np.column_stack([np.zeros_like(row), row, column])
    shares = np.column_stack([column, row, column + 1, row + 1]) / np.tile([n_columns, n_rows], 2)
    for own, box in zip(by_picture, () if boxes is None else boxes, strict=False):
        if np.isfinite(box).all():
            corner, size = np.tile(box[:2], 2), np.tile(box[2:] - box[:2], 2)
            own[n_special:, 3:] = (corner + shares * size).round().clip(min=0)
    return details


def _patch_grid(module: nn.Module, size: torch.Size, n_tokens: int) -> tuple[int, int] | None:
    """The rows and columns of patches among a picture's tokens.

    The first convolution cuts the picture into patches, and each later stage halves their grid.
    """
    grid = np.array(size)
    first = next((part for part in module.modules() if isinstance(part, nn.Conv2d)), None)
    if first is not None and first.padding != "same":
        padding = 0 if first.padding == "valid" else np.array(first.padding)
        grid = (grid + 2 * padding - first.kernel_size) // first.stride + 1
    while grid.prod() > n_tokens:
        grid = (grid + 1) // 2
    return (int(grid[0]), int(grid[1])) if n_tokens - grid.prod() <= MOST_SPECIAL else None
