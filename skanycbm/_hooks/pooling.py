"""From a layer's tensor to one vector per sample, and from a change of that vector back."""

import torch

from skanycbm._hooks.layout import RowLayout

POOLS = ("mean", "first", "last", "flatten")
TOKEN_POOLS = ("tokens", "words")
"""These keep a row for each token, or for each word."""

FUNCTION = "function"
"""What an `Origin` calls a pool that the user wrote."""


def pool_rows(tensor: torch.Tensor, layout: RowLayout, pool: str) -> torch.Tensor:
    """Pool to ``(n_samples, n_features)``; the result may be a view of `tensor`."""
    positions, real = layout.positions(tensor), layout.real
    # A sum of many half-precision numbers overflows, or loses its small terms.
    precision = torch.promote_types(tensor.dtype, torch.float32)
    if real is None:
        if pool == "flatten":
            return tensor.movedim(layout.sample_axis, 0).flatten(1)
        if pool == "mean":
            return positions.mean(1, dtype=precision)
        return positions[:, 0 if pool == "first" else -1]
    rows, real = torch.arange(len(positions), device=tensor.device), real.to(tensor.device)
    if pool in ("first", "last"):
        return positions[rows, _chosen(real, pool)]
    # Filled rather than multiplied, since some models leave NaN at padding.
    positions = torch.where(real[..., None], positions, 0)
    if pool == "mean":
        return positions.sum(1, dtype=precision) / real.sum(1, keepdim=True)
    positions = positions[rows[:, None], _real_first(real)]
    return layout.restore(positions, tensor).movedim(layout.sample_axis, 0).flatten(1)


def spread(change: torch.Tensor, like: torch.Tensor, layout: RowLayout, pool: str) -> torch.Tensor:
    """What to add to `like` so that its pooled rows move by `change`. Padding stays as it is."""
    n_samples, n_positions, _ = shape = layout.positions(like).shape
    real = layout.real
    if real is None:
        real = torch.ones(n_samples, n_positions, dtype=torch.bool, device=like.device)
    real = real.to(like.device)
    if pool == "flatten":
        unflattened = change.reshape(like.movedim(layout.sample_axis, 0).shape)
        positions = layout.positions(unflattened.movedim(0, layout.sample_axis))
        positions = positions.gather(1, _real_first(real).argsort(1)[..., None].expand(shape))
    else:
        positions = change[:, None].expand(shape)
    if pool in ("first", "last"):
        real = torch.arange(n_positions, device=like.device) == _chosen(real, pool)[:, None]
    elif layout.real is None:
        return layout.restore(positions, like)
    return layout.restore(torch.where(real[..., None], positions, 0), like)


def _chosen(real: torch.Tensor, pool: str) -> torch.Tensor:
    return (real.int() if pool == "first" else real.cumsum(1)).argmax(1)


def _real_first(real: torch.Tensor) -> torch.Tensor:
    return (~real).int().argsort(dim=1, stable=True)
