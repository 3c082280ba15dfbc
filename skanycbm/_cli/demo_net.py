"""The small convolutional network that the demo explains."""

import numpy as np
import torch
from torch import nn

N_STEPS, BATCH_SIZE = 150, 64


def trained_conv_net(images: np.ndarray, is_second: np.ndarray) -> nn.Module:
    """For images of shape (1, 8, 8) and two classes."""
    inputs, targets = torch.tensor(images), torch.tensor(is_second).long()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        net = nn.Sequential(
            nn.Conv2d(1, 32, 5, padding=2),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(32, 2),
        )
        optimiser = torch.optim.Adam(net.parameters(), lr=0.01)
        for rows in torch.randint(len(inputs), (N_STEPS, BATCH_SIZE)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(inputs[rows]), targets[rows]).backward()
            optimiser.step()
    return net
