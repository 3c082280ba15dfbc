"""Which samples and tokens a layer's tensor holds, and pooling it to one vector per sample."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from skanycbm._blackbox.network.sites import Site

POOLS = ("mean", "first", "last", "flatten")
TOKEN_POOLS = ("tokens", "words")
"""These keep a row for each token, or for each word."""

FUNCTION = "function"
"""What an `Origin` calls a pool that the user wrote."""

OWN_POOL = "pass pool=lambda hidden, mask: ... to reduce it yourself"


@dataclass(frozen=True)
class RowLayout:
    """The axes of a tensor with more than one, and which of its positions are not padding."""

    sample_axis: int
    channel_axis: int
    real: torch.Tensor | None
    """``(n_samples, n_positions)``, or None when nothing is padding."""

    def positions(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor as ``(n_samples, n_positions, n_features)``."""
        moved = tensor.movedim((self.sample_axis, self.channel_axis), (0, -1))
        return moved[:, None] if moved.ndim == 2 else moved.flatten(1, -2)

    def restore(self, positions: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        """The reverse of `positions`, for a tensor shaped `like` the original."""
        axes = self.sample_axis, self.channel_axis
        return positions.reshape(like.movedim(axes, (0, -1)).shape).movedim((0, -1), axes)

    def with_mask(self, name: str, tensor: torch.Tensor, mask: torch.Tensor | None) -> "RowLayout":
        """This layout with the padding of a `mask`, which is nonzero at real tokens."""
        if mask is None or (real := mask != 0).all():
            return self
        shape = self.positions(tensor).shape[:2]
        if real.shape != shape:
            raise ValueError(
                f"Layer {name!r} has {shape[1]} positions, but attention_mask has shape "
                f"{tuple(real.shape)}, so its padding cannot be told from data. Use batches "
                f"without padding, or {OWN_POOL}."
            )
        if not real.any(1).all():
            raise ValueError(
                "attention_mask is 0 for every token of a row, or a key_padding_mask is True for "
                "all, which leaves nothing to pool. Drop empty texts, and mark real tokens with 1 "
                "in attention_mask."
            )
        return replace(self, real=real)


def usual_channel_axis(name: str, shape: torch.Size) -> int:
    if len(shape) <= 3:
        return -1
    if shape[1] == shape[2] != shape[-1] and (len(shape) == 4 or shape[2] == shape[3]):
        raise ValueError(
            f"Layer {name!r} has shape {tuple(shape)}, which may be (n_samples, height, width, "
            "channels). Pass channel_axis=-1 if so, and channel_axis=1 if channels come first."
        )
    return 1


def declared_channel_axis(module: torch.nn.Module) -> int | None:
    """The axis that a standard module treats as channels; subclasses often permute theirs."""
    nn = torch.nn
    if type(module) in (nn.Linear, nn.LayerNorm):
        return -1
    first = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm)
    return 1 if type(module) in first else None


def is_sequence_first(site: Site) -> bool:
    """Whether a site's module, or a torch transformer around it, declares tokens before samples."""
    nn = torch.nn
    stacks = nn.TransformerEncoder, nn.TransformerDecoder
    blocks = nn.TransformerEncoderLayer, nn.TransformerDecoderLayer
    module: Any = next((part for part in site.around if isinstance(part, blocks)), site.module)
    module = module.layers[0] if isinstance(module, stacks) else module
    return getattr(getattr(module, "self_attn", module), "batch_first", True) is False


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
