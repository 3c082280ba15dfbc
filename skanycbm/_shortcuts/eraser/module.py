"""A fitted eraser in torch: as a module, folded into a layer, or inside a running network."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from skanycbm._blackbox.live.edit import Copies
from skanycbm._blackbox.network.modes import evaluating
from skanycbm._messages.wording import brief


class Eraser(nn.Module):
    """``x - (x - mean) @ reader @ directions``, on tensors of shape ``(..., n_features)``."""

    __module__ = "skanycbm.results"  # Which a saved network names.

    def __init__(self, mean: np.ndarray, reader: np.ndarray, directions: np.ndarray) -> None:
        super().__init__()
        self.mean, self.reader = nn.Buffer(torch.tensor(mean)), nn.Buffer(torch.tensor(reader))
        self.directions = nn.Buffer(torch.tensor(directions))

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_tracing() and x.shape[-1] != self.mean.shape[0]:
            raise ValueError(
                f"The eraser takes {self.mean.shape[0]} features on the last axis, but got shape "
                f"{list(x.shape)}. Put it after any Flatten, or use attach for a feature map."
            )
        # In half precision, the reader's large weights would magnify rounding.
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        return (wide - self.read(wide) @ self.directions.to(wide)).to(x.dtype)

    def read(self, x: Tensor) -> Tensor:
        """How far each row lies along the directions."""
        return (x - self.mean.to(x)) @ self.reader.to(x)


def folded(eraser: Eraser, layer: nn.Linear) -> nn.Linear:
    """A new layer that gives ``layer(eraser(x))``."""
    is_plain = getattr(type(layer), "forward", None) is nn.Linear.forward
    if not is_plain or layer.bias is None or layer.weight.is_meta:
        raise ValueError(
            f"layer is {brief(layer, 70)}, but folding needs a torch.nn.Linear with a bias and "
            "loaded weights. Pass the head's first linear layer, or put to_torch() before it."
        )
    if layer.in_features != len(eraser.mean):
        raise ValueError(
            f"layer takes {layer.in_features} features, but the eraser was fitted on "
            f"{len(eraser.mean)}. Pass the layer whose input the eraser was fitted on."
        )
    # Pruning and weight norm refresh the weight only when the layer runs.
    rows = _trial_rows(eraser).to(layer.weight)
    with evaluating(layer):
        expected = layer(eraser(rows))
    parts = layer.weight, layer.bias, eraser.mean, eraser.reader, eraser.directions
    weight, bias, mean, reader, directions = (part.detach().cpu().double() for part in parts)
    removed = weight @ directions.T @ reader.T
    new = nn.Linear(layer.in_features, layer.out_features, device="meta")
    new.weight = nn.Parameter((weight - removed).to(layer.weight), layer.weight.requires_grad)
    new.bias = nn.Parameter((bias + removed @ mean).to(layer.bias), layer.bias.requires_grad)
    with torch.no_grad():
        error = (new(rows) - expected).float().norm() / expected.float().norm()
    if error > max(torch.finfo(rows.dtype).eps ** 0.5, 0.01):
        raise ValueError(
            f"layer does not compute with its weight and bias alone: once folded, its output is "
            f"off by {error:.0%}. Remove its hooks, or put to_torch() before it."
        )
    return new.train(layer.training)


def _trial_rows(eraser: Eraser) -> Tensor:
    """Rows around the mean that lie along the directions too, with noise of a like size."""
    draw = partial(torch.randn, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    directions = eraser.directions.double()
    size = directions.square().mean().sqrt() if len(directions) else 1.0
    along = draw(8, len(directions), device="cpu") @ directions
    return eraser.mean.double() + along + size * draw(8, len(eraser.mean), device="cpu")


class Erasing:
    """The eraser as an edit in a running network."""

    n_values, is_idle, reads_concepts = 1, False, False

    def __init__(self, eraser: Eraser) -> None:
        self.eraser = Copies(eraser)

    def read(self, rows: Tensor) -> Tensor:
        return self.eraser.like(rows).read(rows)

    def move(self, read: Tensor, values: Tensor) -> Tensor:
        return -read @ self.eraser.like(read).directions
