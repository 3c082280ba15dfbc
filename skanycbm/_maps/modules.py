"""The torch forms of fitted maps."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn


class Rescaled(nn.Module):
    """``net((inputs - mean) * gain) * scale + offset``."""

    mean: Tensor
    gain: Tensor
    scale: Tensor
    offset: Tensor

    def __init__(
        self,
        net: nn.Module,
        mean: np.ndarray,
        gain: np.ndarray | float = 1.0,
        scale: np.ndarray | float = 1.0,
        offset: np.ndarray | float = 0.0,
    ) -> None:
        super().__init__()
        self.net = net
        for name, array in {"mean": mean, "gain": gain, "scale": scale, "offset": offset}.items():
            self.register_buffer(name, torch.tensor(np.asarray(array, dtype=float)))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.net((inputs - self.mean) * self.gain) * self.scale + self.offset


def perceptron_of(weights: Sequence[np.ndarray], biases: Sequence[np.ndarray]) -> nn.Sequential:
    net = nn.Sequential()
    for weight, bias in zip(weights, biases, strict=True):
        if len(net):
            net.append(nn.ReLU())
        # On "meta" it draws no random numbers, which would change what a seeded network samples.
        layer = nn.Linear(weight.shape[1], len(weight), device="meta")
        layer.weight = nn.Parameter(torch.tensor(weight))
        layer.bias = nn.Parameter(torch.tensor(bias))
        net.append(layer)
    return net
