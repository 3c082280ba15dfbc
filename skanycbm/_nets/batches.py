"""Training rows for skorch, cut into batches by slicing rather than gathered row by row."""

from collections.abc import Callable, Iterator
from math import ceil
from typing import Any

import numpy as np
import torch

from skanycbm._solvers import blocks

Tensors = dict[str, torch.Tensor]


def _as_batch(tensors: Tensors) -> tuple[Tensors, Tensors]:
    """Part a module's arguments from what only its loss sees."""
    return {name: tensors.pop(name) for name in ("inputs", "truth") if name in tensors}, tensors


class TrainingRows(torch.utils.data.Dataset):
    """Named float32 arrays that `load` reads by row; held on the device if they are small."""

    def __init__(
        self, load: Callable[[np.ndarray], dict[str, np.ndarray]], rows: np.ndarray, device: Any
    ) -> None:
        self.load, self.rows, self.device = load, rows, device
        self.width = sum(array.size for array in load(rows[:1]).values())
        self.held = self._read(rows) if len(rows) * self.width <= blocks.MEMORY_SIZE else None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> tuple[Tensors, Tensors]:
        """One row, for callbacks that walk the data set."""
        return _as_batch(
            {k: values[0] for k, values in self.take(torch.tensor([position])).items()}
        )

    def _read(self, rows: np.ndarray) -> Tensors:
        return {
            name: torch.as_tensor(np.ascontiguousarray(array, np.float32), device=self.device)
            for name, array in self.load(rows).items()
        }

    def take(self, positions: torch.Tensor) -> Tensors:
        if self.held is None:
            return self._read(self.rows[positions.numpy()])
        positions = positions.to(self.device)
        return {name: values.index_select(0, positions) for name, values in self.held.items()}


class Batches:
    """One epoch of batches, gathered a block of rows at a time."""

    def __init__(self, dataset: TrainingRows, batch_size: int, shuffle: bool = False) -> None:
        self.dataset, self.batch_size, self.shuffle = dataset, batch_size, shuffle

    def __len__(self) -> int:
        return ceil(len(self.dataset) / self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensors, Tensors]]:
        order = (torch.randperm if self.shuffle else torch.arange)(len(self.dataset))
        # Batches of nearly equal size, since a last batch of a few rows gives a wild step.
        batches = order.tensor_split(len(self))
        per_block = blocks.block_length(self.dataset.width * self.batch_size)
        for start in range(0, len(batches), per_block):
            block = batches[start : start + per_block]
            sizes = [len(batch) for batch in block]
            parts = {k: v.split(sizes) for k, v in self.dataset.take(torch.cat(block)).items()}
            for index in range(len(block)):
                yield _as_batch({name: part[index] for name, part in parts.items()})
