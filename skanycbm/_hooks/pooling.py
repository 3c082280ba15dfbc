"""Turn what a layer puts out for a batch into one vector per sample."""

import torch

from skanycbm._hooks.layout import RowLayout

POOLS = ("mean", "first", "last", "flatten")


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
    if pool == "first":
        return positions[rows, real.int().argmax(1)]
    if pool == "last":
        return positions[rows, real.cumsum(1).argmax(1)]
    # Filled rather than multiplied, since some models leave NaN at padding.
    positions = torch.where(real[..., None], positions, 0)
    if pool == "mean":
        return positions.sum(1, dtype=precision) / real.sum(1, keepdim=True)
    positions = positions[rows[:, None], (~real).int().argsort(dim=1, stable=True)]
    return layout.restore(positions, tensor).movedim(layout.sample_axis, 0).flatten(1)
