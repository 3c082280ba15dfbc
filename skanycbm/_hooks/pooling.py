"""Turn what a layer puts out for a batch into one vector per sample."""

import torch

POOLS = ("mean", "first", "last", "flatten")

OWN_POOL = "pass pool=lambda hidden, mask: ... to reduce it yourself"


def pool_hidden(
    name: str, hidden: torch.Tensor, mask: torch.Tensor | None, pool: str, channel_axis: int | None
) -> torch.Tensor:
    """Pool (n_samples, ...) to (n_samples, n_features); the result may be a view of `hidden`."""
    if hidden.ndim <= 2:
        return hidden.reshape(len(hidden), -1)
    real = _real_tokens(name, hidden, mask, channel_axis) if hidden.ndim == 3 else None
    if pool == "flatten" and real is None:
        return hidden.flatten(1)
    if channel_axis is None:
        channel_axis = _usual_channel_axis(name, hidden.shape)
    positions = hidden.movedim(channel_axis, -1).flatten(1, -2)
    # A sum of many half-precision numbers overflows, or loses its small terms.
    precision = torch.promote_types(hidden.dtype, torch.float32)
    if real is None:
        if pool == "mean":
            return positions.mean(1, dtype=precision)
        return positions[:, 0 if pool == "first" else -1]
    rows = torch.arange(len(hidden), device=hidden.device)
    if pool == "first":
        return positions[rows, real.int().argmax(1)]
    if pool == "last":
        return positions[rows, real.cumsum(1).argmax(1)]
    # Filled rather than multiplied, since some models leave NaN at padding.
    positions = torch.where(real[..., None], positions, 0)
    if pool == "mean":
        return positions.sum(1, dtype=precision) / real.sum(1, keepdim=True)
    positions = positions[rows[:, None], (~real).int().argsort(dim=1, stable=True)]
    return positions.movedim(-1, channel_axis).flatten(1)


def _real_tokens(
    name: str, hidden: torch.Tensor, mask: torch.Tensor | None, channel_axis: int | None
) -> torch.Tensor | None:
    """Which positions are not padding, or None when none is."""
    if mask is None:
        return None
    real = mask.to(hidden.device) != 0
    if real.all():
        return None
    length = hidden.shape[2 if channel_axis == 1 else 1]
    if real.shape != (len(hidden), length):
        raise ValueError(
            f"Layer {name!r} has {length} positions, but attention_mask has shape "
            f"{tuple(real.shape)}, so its padding cannot be told from data. Use batches without "
            f"padding, or {OWN_POOL}."
        )
    if not real.any(1).all():
        raise ValueError(
            "attention_mask is 0 for every token of a row, which leaves nothing to pool. Drop "
            "empty texts, and mark real tokens with 1."
        )
    return real


def _usual_channel_axis(name: str, shape: torch.Size) -> int:
    if len(shape) == 3:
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


def is_sequence_first(module: torch.nn.Module) -> bool:
    """Whether a recurrent or attention module declares (n_tokens, n_samples, n_features)."""
    return getattr(getattr(module, "self_attn", module), "batch_first", True) is False
