"""Where an extraction's batches come from, and what each knows of its token rows."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils import gen_batches
from torch import nn
from torch.utils import data

from skanycbm._blackbox.extraction.views import Pass
from skanycbm._blackbox.network.batches import tensors_in
from skanycbm._blackbox.network.batching import Feed
from skanycbm._blackbox.network.processing import Processed, Stacking, as_tensor
from skanycbm._data.files.contents import CELL, UNKNOWN
from skanycbm._messages.arguments import COUNT, check_value

MOST_SPECIAL = 17
"""Tokens in front of a grid: a class token, and the most registers in Darcet et al. (2024)."""


class TokenRows(NamedTuple):
    """One batch's rows, in the order of its samples."""

    layers: Mapping[str, np.ndarray]
    counts: np.ndarray
    positions: np.ndarray
    details: np.ndarray
    """The columns of a `SPAN` or a `CELL`, or none."""
    texts: Sequence[str] = ()
    places: np.ndarray | None = None
    """Where in the stack they go; by default at its end."""


@dataclass(frozen=True)
class Batch:
    """`samples` are the inputs that it holds, if that is known before the model has run."""

    samples: np.ndarray | None
    boxes: np.ndarray | None = None
    """For pictures, the part of each that the model sees."""

    def token_rows(self, recorded: Pass, counts: np.ndarray, module: torch.nn.Module) -> TokenRows:
        details = _cells(module, recorded, counts, self.boxes)
        return TokenRows(recorded.layers, counts, positions_in(counts), details)


class Source:
    """Inputs that `feed` makes batches of. Each is one of its members."""

    def __init__(self, feed: Feed, n_samples: int, batch_size: Any) -> None:
        check_value("batch_size", batch_size, COUNT)
        self.feed, self.n_samples, self.batch_size = feed, n_samples, batch_size

    def __len__(self) -> int:
        return math.ceil(self.n_samples / self.batch_size)

    def __iter__(self) -> Iterator[list[Any]]:
        """The members that may run together."""
        order = self.order()
        for part in gen_batches(self.n_samples, self.batch_size):
            yield self.members(np.sort(order[part]).tolist())

    def order(self) -> np.ndarray:
        return np.arange(self.n_samples)

    def members(self, samples: list[int]) -> list[Any]:
        raise NotImplementedError

    def describe(self, members: list[Any]) -> Batch:
        return Batch(np.array([member.sample for member in members]))


class ArraySource(Source):
    """The rows of one array or table."""

    def __init__(self, values: Any, module: nn.Module, batch_size: Any) -> None:
        self.values = as_tensor(values, module)
        super().__init__(Stacking(module), len(values), batch_size)

    def members(self, samples: list[int]) -> list[Processed]:
        return [Processed(sample, self.values[sample]) for sample in samples]


def positions_in(counts: np.ndarray) -> np.ndarray:
    """0, 1, 2, … afresh for each count."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def check_batches(batches: Any) -> None:
    """Refuse what is no series of batches, and loaders that would reorder or lose samples."""
    samples = isinstance(batches, data.Dataset) and not isinstance(batches, data.IterableDataset)
    single = isinstance(batches, torch.Tensor | np.ndarray | Mapping | str)
    if samples or single or not isinstance(batches, Iterable):
        raise TypeError(
            f"batches is a {type(batches).__name__}, not a series of batches. Pass a DataLoader, "
            "tensor.split(64), a generator, or [batch] for a single batch."
        )
    if not isinstance(batches, data.DataLoader):
        return
    sampler: Any = getattr(batches.batch_sampler, "sampler", batches.sampler)
    shuffling = data.RandomSampler | data.SubsetRandomSampler | data.WeightedRandomSampler
    if isinstance(sampler, shuffling) or getattr(sampler, "shuffle", False) is True:
        raise ValueError(
            "batches is a DataLoader that shuffles, so its rows could not be matched with their "
            "concepts. Build it with shuffle=False and no random sampler."
        )
    if batches.drop_last:
        raise ValueError(
            "batches is a DataLoader that drops its last rows. Build it with drop_last=False."
        )


def _cells(
    module: nn.Module, recorded: Pass, counts: np.ndarray, boxes: np.ndarray | None
) -> np.ndarray:
    """The columns of a `CELL` for each row, or no columns if the batch holds no pictures.

    `boxes` has the left, top, right and bottom of what the model saw of each picture, or NaN.
    """
    pixels = next((part for part in tensors_in(recorded.batch) if part.ndim == 4), None)
    if boxes is None and pixels is None:
        return np.empty((counts.sum(), 0), dtype=int)
    details = np.full((counts.sum(), len(CELL)), UNKNOWN)
    grid = recorded.grid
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
    for cells, box in zip(by_picture, () if boxes is None else boxes, strict=False):
        if np.isfinite(box).all():
            corner, size = np.tile(box[:2], 2), np.tile(box[2:] - box[:2], 2)
            cells[n_special:, 3:] = (corner + shares * size).round().clip(min=0)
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
