"""One way of looking at a pass: some layers, and how each is pooled."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from skanycbm._blackbox.network import layout
from skanycbm._blackbox.network.huggingface import HIDDEN_STATES, NUMBERED
from skanycbm._blackbox.network.masks import LayoutFinder, Mask
from skanycbm._blackbox.network.sites import INPUT, find_sites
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


class RowCountError(ValueError):
    """A layer's first axis does not count the samples."""


class View:
    """With `of_hidden_states`, its layers are a Hugging Face model's: `wanted`, or all."""

    def __init__(self, module: Any, layers: Any, pool: str | Callable[..., Any]) -> None:
        if not callable(pool):
            check_option("pool", pool, layout.POOLS + layout.TOKEN_POOLS)
        patterns, self.pool = _check_layers(layers), pool
        is_numbered = all(map(NUMBERED.fullmatch, patterns)) and not hasattr(module, HIDDEN_STATES)
        self.of_hidden_states = patterns == [HIDDEN_STATES] or is_numbered
        self.wanted = patterns if is_numbered else None
        self.sites = [] if self.of_hidden_states else find_sites(module, patterns)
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

    def keep(self, finder: LayoutFinder) -> None:
        name, tensor, mask = finder.site.name, finder.hidden.tensor, finder.mask()
        if callable(self.pool):
            mask = None if mask is None else mask.to(tensor.device)
            rows = torch.as_tensor(self.pool(tensor, mask))
            if rows.ndim != 2:
                raise ValueError(
                    f"pool gave shape {tuple(rows.shape)} for layer {name!r} of shape "
                    f"{tuple(tensor.shape)}. Return (n_samples, n_features)."
                )
            _check_rows(finder, rows, 0)
        elif tensor.ndim <= 2:
            if self.has_token_rows:
                raise ValueError(
                    f"pool={self.pool!r}, but layer {name!r} has shape {tuple(tensor.shape)}, with "
                    "no axis of tokens. Extract it in a call of its own, with another pool."
                )
            _check_rows(finder, tensor, 0)
            rows = tensor.reshape(len(tensor), -1)
        else:
            axes = finder.axes()
            _check_rows(finder, tensor, axes.sample_axis)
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

    def finish(self, batch: Any, output: Any, masks: list[Mask], order: np.ndarray | slice) -> Pass:
        """The pass with this view's layers, whose samples are put in `order`."""
        pooled, counts = {name: self._pooled[name][order] for name in self.dtypes}, None
        if self._real:
            pooled = {name: rows[self._real[name][order]] for name, rows in pooled.items()}
            counts = _token_counts(self._real)[order]
        recorded = Pass(batch, pooled, output, masks, self.dtypes, counts, self._grid)
        self.begin()
        return recorded


def _check_rows(finder: LayoutFinder, values: torch.Tensor, axis: int) -> None:
    masks, name = finder.masks, finder.site.name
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
    for name, other in others:
        if (other != counts).any():
            raise ValueError(
                f"Layer {first!r} has {counts.sum()} tokens in a batch and {name!r} has "
                f"{other.sum()}, but a stack's layers share their rows. Extract them in two calls."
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
