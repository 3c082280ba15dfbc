"""The methods that the package is compared with, in plain torch.

`Recipe` is AnyCBM as its authors train it, and `CBM` a standard concept bottleneck model trained
end to end. Neither chooses a checkpoint: both keep their last epoch.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float32)


def perceptron(*sizes):
    layers = []
    for n_in, n_out in zip(sizes, sizes[1:], strict=False):
        layers += [nn.Linear(n_in, n_out), nn.LeakyReLU()]
    return nn.Sequential(*layers[:-1])


def train(module, loss, arrays, epochs, batch_size=200, learning_rate=0.01):
    """Minimise ``loss(*batch)`` with AdamW, on shuffled slices of the tensors in `arrays`."""
    optimizer = torch.optim.AdamW(module.parameters(), lr=learning_rate, fused=True)
    module.train()
    for _ in range(epochs):
        order = torch.randperm(len(arrays[0]))
        for batch in zip(*(array[order].split(batch_size) for array in arrays), strict=True):
            optimizer.zero_grad()
            loss(*batch).backward()
            optimizer.step()
    module.eval()


class Recipe:
    """ψc is d → 2d → k and ψy is k → 2d → d, trained jointly on BCE + weight × MSE."""

    def __init__(self, epochs, reconstruction_weight, seed):
        self.epochs, self.weight, self.seed = epochs, reconstruction_weight, seed

    def fit(self, source, concepts, target=None):
        source, concepts = tensor(source), tensor(concepts)
        target = source if target is None else tensor(target)
        torch.manual_seed(self.seed)
        self.encoder = perceptron(source.shape[1], 2 * source.shape[1], concepts.shape[1])
        self.decoder = perceptron(concepts.shape[1], 2 * target.shape[1], target.shape[1])

        def loss(inputs, labels, outputs):
            logits = self.encoder(inputs)
            error = functional.mse_loss(self.decoder(logits.sigmoid()), outputs)
            return functional.binary_cross_entropy_with_logits(logits, labels) + self.weight * error

        both = nn.ModuleList([self.encoder, self.decoder])
        train(both, loss, (source, concepts, target), self.epochs)
        return self

    @torch.no_grad()
    def transform(self, source):
        return self.encoder(tensor(source)).sigmoid().numpy()

    @torch.no_grad()
    def decode(self, concepts):
        return self.decoder(tensor(concepts)).numpy()
