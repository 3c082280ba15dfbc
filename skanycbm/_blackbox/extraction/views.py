"""One way of looking at a pass: some layers, how each is pooled, and its token rows' cells."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from skanycbm._blackbox.network import huggingface, layout
from skanycbm._blackbox.network.batches import tensors_in
from skanycbm._blackbox.network.hooks import Hidden
from skanycbm._blackbox.network.huggingface import HIDDEN_STATES, NUMBERED
from skanycbm._blackbox.network.masks import LayoutFinder, Mask
from skanycbm._blackbox.network.sites import INPUT, Site, find_sites
from skanycbm._data.files.contents import CELL, UNKNOWN
from skanycbm._messages.arguments import check_option
from skanycbm._messages.wording import brief
from skanycbm._numerics.backend import from_tensor


class Pass(NamedTuple):
    """What one batch gave. `layers` has each one's pooled rows, in the order in which they ran."""

    batch: Any
    layers: dict[str, np.ndarray]
    output: Any
    masks: list[Mask]
    dtypes: dict[str, torch.dtype]
    """Those of the layers before pooling."""
    counts: np.ndarray | None = None
    """For token rows, how many each sample has."""
    grid: tuple[int, int] | None = None
    """For token rows from a feature map, its height and width."""

    def per_sample(self) -> "Pass":
        """With the mean of each sample's token rows."""
        if (counts := self.counts) is None:
            return self
        starts = counts.cumsum() - counts
        sums = {name: np.add.reduceat(rows, starts) for name, rows in self.layers.items()}
        return self._replace(layers={k: v / counts[:, None] for k, v in sums.items()}, counts=None)


class RowCountError(ValueError):
    """A layer's first axis does not count the samples."""


class View:
    """With `own_list`, its layers are a Hugging Face model's hidden states: `wanted`, or all."""

    def __init__(self, module: Any, layers: Any, pool: str | Callable[..., Any]) -> None:
        if not callable(pool):
            check_option("pool", pool, layout.POOLS + layout.TOKEN_POOLS)
        patterns, self.pool = _check_layers(layers), pool
        is_numbered = all(map(NUMBERED.fullmatch, patterns)) and not hasattr(module, HIDDEN_STATES)
        self.own_list = patterns == [HIDDEN_STATES] or is_numbered
        self.wanted = patterns if is_numbered else None
        self.sites = [] if self.own_list else find_sites(module, patterns)
        self.begin()

    @property
    def has_token_rows(self) -> bool:
        return self.pool in layout.TOKEN_POOLS

    def begin(self) -> None:
        self.dtypes: dict[str, torch.dtype] = {}
        """Those of the layers that this pass has reached, in their order."""
        self._pooled: dict[str, np.ndarray] = {}
        self._real: dict[str, np.ndarray] = {}
        """For token rows, which of each layer's positions are not padding."""
        self._grid: Any = None

    def states_in(self, output: Any) -> dict[str, Any]:
        return huggingface.hidden_states_in(output, self.wanted) if self.own_list else {}

    def keep(self, finder: LayoutFinder, site: Site, hidden: Hidden, in_decoder: bool) -> None:
        name, tensor, mask = site.name, hidden.tensor, finder.mask(site, hidden, in_decoder)
        if callable(self.pool):
            rows = torch.as_tensor(
                self.pool(tensor, mask if mask is None else mask.to(tensor.device))
            )
            if rows.ndim != 2:
                raise ValueError(
                    f"pool gave shape {tuple(rows.shape)} for layer {name!r} of shape "
                    f"{tuple(tensor.shape)}. Return (n_samples, n_features)."
                )
            _check_rows(finder, name, rows, 0)
        elif tensor.ndim <= 2:
            if self.has_token_rows:
                raise ValueError(
                    f"pool={self.pool!r}, but layer {name!r} has shape {tuple(tensor.shape)}, with "
                    "no axis of tokens. Extract it in a call of its own, with another pool."
                )
            _check_rows(finder, name, tensor, 0)
            rows = tensor.reshape(len(tensor), -1)
        else:
            axes = finder.axes(site, hidden)
            _check_rows(finder, name, tensor, axes.sample_axis)
            if tensor.ndim == 3:
                axes = axes.with_mask(name, tensor, mask)
            if self.has_token_rows:
                rows = axes.positions(tensor)
                real = np.ones(rows.shape[:2], bool) if axes.real is None else axes.real
                self._real[name] = from_tensor(real)
                if tensor.ndim == 4:
                    self._grid = tuple(tensor.movedim(axes.channel_axis, -1).shape[1:3])
            else:
                rows = layout.pool_rows(tensor, axes, self.pool)
        if rows.is_complex() or rows.shape[-1] == 0:
            raise ValueError(f"Layer {name!r} gave no real numbers; {layout.OWN_POOL}.")
        # Copied now, since the next module may overwrite its input in place.
        precision = torch.promote_types(rows.dtype, torch.float32)
        self._pooled[name] = from_tensor(rows.to("cpu", precision, copy=True))

    def finish(self, found: Pass, order: np.ndarray | slice) -> Pass:
        """`found` with this view's layers, whose samples are put in `order`."""
        pooled, counts = {name: self._pooled[name][order] for name in self.dtypes}, None
        if self._real:
            pooled = {name: rows[self._real[name][order]] for name, rows in pooled.items()}
            counts = _token_counts(self._real)[order]
        found = found._replace(layers=pooled, dtypes=self.dtypes, counts=counts, grid=self._grid)
        self.begin()
        return found


def _check_rows(finder: LayoutFinder, name: str, values: torch.Tensor, axis: int) -> None:
    masks = finder.masks
    if masks.n_rows is None:
        masks.n_rows = values.shape[axis]
    if values.shape[axis] != masks.n_rows:
        raise RowCountError(
            f"Layer {name!r} gave shape {tuple(values.shape)}: {values.shape[axis]} rows for a "
            f"batch of {masks.n_rows} samples. Choose a layer with samples on its first "
            f"axis, or {layout.OWN_POOL} to (n_samples, n_features)."
        )


def _token_counts(real: dict[str, np.ndarray]) -> np.ndarray:
    (first, counts), *others = ((name, mask.sum(axis=1)) for name, mask in real.items())
    for name, own in others:
        if (own != counts).any():
            raise ValueError(
                f"Layer {first!r} has {counts.sum()} tokens in a batch and {name!r} has "
                f"{own.sum()}, but a stack's layers share their rows. Extract them in two calls."
            )
    return counts


def _check_layers(layers: Any) -> list[str]:
    patterns = [layers] if isinstance(layers, str) or not np.iterable(layers) else list(layers)
    if not patterns or not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise ValueError(
            f"layers={brief(layers)} must hold names from module.named_modules(), such as "
            f"['encoder.layer.*', 'classifier{INPUT}'], or be {HIDDEN_STATES!r}."
        )
    return patterns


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
