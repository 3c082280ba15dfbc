"""Gradient checkpointing runs a block again during backward, without the calls around it."""

from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor

from skanycbm._hooks.layout import RowLayout

REMEMBERED = 64
"""Passes before one backward, as when a loss compares several batches."""


class Played(NamedTuple):
    """What an edit learnt from the calls around its layer."""

    layout: RowLayout
    chosen: Tensor | None
    """The tokens that it moves, if not all."""


class Replays:
    """The latest passes, each known by the first feature of its layer."""

    def __init__(self) -> None:
        self._passes: deque[tuple[torch.Size, Tensor, Played]] = deque(maxlen=REMEMBERED)

    def add(self, tensor: Tensor, played: Played) -> None:
        self._passes.appendleft((tensor.shape, _mark(tensor, played.layout), played))

    def find(self, tensor: Tensor) -> Played:
        """The nearest, since a GPU may round otherwise the second time."""
        distances = [
            ((_mark(tensor, played.layout) - mark).norm().item(), mark.norm().item(), played)
            for shape, mark, played in list(self._passes)
            if shape == tensor.shape
        ]
        if distances:
            distance, size, played = min(distances, key=lambda entry: entry[0])
            if distance <= 0.01 * size:
                return played
        raise ValueError(
            "Gradient checkpointing ran a block again whose first run the edit did not see, or no "
            f"longer remembers. Attach before the forward pass, and call backward within "
            f"{REMEMBERED} passes."
        )


def _mark(tensor: Tensor, layout: RowLayout) -> Tensor:
    return tensor.detach().select(layout.channel_axis, 0).float().nan_to_num()
