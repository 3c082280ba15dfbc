"""The tokens that an edit moves, by their position among a row's real tokens."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skanycbm._hooks.layout import RowLayout
from skanycbm._hooks.passes import LivePass
from skanycbm._messages import brief

Chooser = Callable[[Tensor, Tensor], Tensor]
"""From each token's position and its row's length so far, to whether it is moved."""


def chooser_of(positions: Any) -> Chooser | None:
    if positions is None:
        return None
    if callable(positions):
        return lambda position, _: _checked(positions(position), position)
    if isinstance(positions, slice):
        ends = [end for end in (positions.start, positions.stop) if end is not None]
        if positions.step in (None, 1) and all(map(_is_whole, ends)):
            return lambda position, length: _in_slice(positions, position, length)
    else:
        listed = list(positions) if np.iterable(positions) else [positions]
        if listed and all(map(_is_whole, listed)):
            return lambda position, length: _in_list(listed, position, length)
    raise ValueError(
        f"positions={brief(positions)} is not valid. Pass a slice without a step, such as "
        "slice(1, None), whole numbers, or a function from a tensor of positions to a mask."
    )


def chosen_tokens(chooser: Chooser, tensor: Tensor, layout: RowLayout, running: LivePass) -> Tensor:
    """A mask of shape ``(n_samples, n_positions)``. Cached tokens count, and padding does not."""
    n_samples, n_positions = layout.positions(tensor).shape[:2]
    if running.n_past is None:
        raise ValueError(
            "positions cannot be counted, since the network's cache does not say how many tokens "
            "it holds. Generate with use_cache=False."
        )
    n_tokens = running.n_past + max(n_positions, running.n_given or 0)
    real = running.masks.users(running.masks.in_decoder) if layout.real is None else layout.real
    if real is None or real.shape != (n_samples, n_tokens):
        real = torch.ones(n_samples, n_tokens)
    counts = (real != 0).to(tensor.device).cumsum(1)
    return chooser(counts[:, -n_positions:] - 1, counts[:, -1:])


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _from_start(index: int, length: Tensor) -> Tensor | int:
    return length + index if index < 0 else index


def _in_slice(span: slice, position: Tensor, length: Tensor) -> Tensor:
    stop = length if span.stop is None else _from_start(span.stop, length)
    return (position >= _from_start(span.start or 0, length)) & (position < stop)


def _in_list(listed: list[int], position: Tensor, length: Tensor) -> Tensor:
    indices = torch.tensor(listed, device=position.device)
    return torch.isin(position, indices) | torch.isin(position - length, indices)


def _checked(mask: Any, position: Tensor) -> Tensor:
    mask = torch.as_tensor(mask, device=position.device)
    if mask.dtype != torch.bool or mask.shape != position.shape:
        raise ValueError(
            f"positions gave {mask.dtype} of shape {tuple(mask.shape)}. Return booleans of its "
            f"argument's shape, {tuple(position.shape)}."
        )
    return mask
