"""The methods that the package is compared with, in plain torch.

`Recipe` is AnyCBM as its authors train it, `CBM` a standard concept bottleneck model trained end to
end, and `fit_black_box` makes the authors' MNIST classifier. None chooses a checkpoint: all keep
their last epoch.
"""

from collections import OrderedDict
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

BATCH_SIZE = 200
MNIST_WIDTH = 32


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float32)


def perceptron(*sizes):
    layers = []
    for n_in, n_out in pairwise(sizes):
        layers += [nn.Linear(n_in, n_out), nn.LeakyReLU()]
    return nn.Sequential(*layers[:-1])


def train(module, loss, arrays, epochs, batch_size=BATCH_SIZE, learning_rate=0.01):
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
    """ψc is d → 2d → k and ψy is k → 2d → d, trained jointly on BCE + weight × MSE.

    The authors' ψy ends in a LeakyReLU, like the layer that it rebuilds. `rectified` adds it; a
    signed embedding is better off without.
    """

    def __init__(self, epochs, reconstruction_weight, seed, rectified=False):
        self.epochs, self.weight, self.seed = epochs, reconstruction_weight, seed
        self.rectified = rectified

    def fit(self, source, concepts, target=None):
        source, concepts = tensor(source), tensor(concepts)
        target = source if target is None else tensor(target)
        torch.manual_seed(self.seed)
        self.encoder = perceptron(source.shape[1], 2 * source.shape[1], concepts.shape[1])
        self.decoder = perceptron(concepts.shape[1], 2 * target.shape[1], target.shape[1])
        if self.rectified:
            self.decoder.append(nn.LeakyReLU())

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


class Pixels(nn.Module):
    """Scales bytes to [0, 1] batch by batch, so that a data set takes a quarter of the memory."""

    def forward(self, images):
        return images.flatten(1) / 255


def _mnist_layers(n_pixels):
    def layer(n_inputs):
        return nn.Linear(n_inputs, MNIST_WIDTH), nn.LeakyReLU()

    return OrderedDict(
        layer1=nn.Sequential(Pixels(), *layer(n_pixels)),
        layer2=nn.Sequential(*layer(MNIST_WIDTH)),
        layer3=nn.Sequential(*layer(MNIST_WIDTH)),
    )


def _task_loss(logits, y):
    if logits.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(logits[:, 0], y.float())
    return functional.cross_entropy(logits, y)


def fit_black_box(images, y, epochs, seed):
    """An MLP of `layer1`, `layer2`, `layer3` and a `head` that returns one logit."""
    torch.manual_seed(seed)
    net = nn.Sequential(_mnist_layers(images[0].size))
    net.add_module("head", perceptron(MNIST_WIDTH, MNIST_WIDTH, MNIST_WIDTH, 1))
    arrays = torch.from_numpy(images), torch.tensor(y)
    train(net, lambda inputs, labels: _task_loss(net(inputs), labels), arrays, epochs)
    return net


class CBM:
    """Inputs → concept probabilities → task logits, trained on BCE + 0.1 × the task's loss.

    Images first pass through layers like the black box's. Features come from its frozen backbone,
    and go straight to the concept predictor.
    """

    def __init__(self, epochs, width, n_outputs, seed):
        self.epochs, self.width, self.n_outputs, self.seed = epochs, width, n_outputs, seed

    def fit(self, inputs, concepts, y):
        torch.manual_seed(self.seed)
        hidden, n_concepts = (self.width, self.width), concepts.shape[1]
        if inputs.ndim > 2:
            self.first, *others = _mnist_layers(inputs[0].size).values()
            self.encoder = nn.Sequential(*others, perceptron(MNIST_WIDTH, *hidden, n_concepts))
        else:
            self.first = nn.Identity()
            self.encoder = perceptron(inputs.shape[1], *hidden, n_concepts)
        self.decoder = perceptron(n_concepts, *hidden, self.n_outputs)

        def loss(batch, labels, classes):
            logits = self.encoder(self.first(batch))
            task = _task_loss(self.decoder(logits.sigmoid()), classes)
            return functional.binary_cross_entropy_with_logits(logits, labels) + 0.1 * task

        arrays = torch.from_numpy(inputs), tensor(concepts), torch.tensor(y)
        train(nn.ModuleList([self.first, self.encoder, self.decoder]), loss, arrays, self.epochs)
        return self

    @torch.no_grad()
    def hidden(self, inputs):
        """The first hidden layer for images; features are returned as they are."""
        return self.first(torch.from_numpy(inputs)).numpy()

    @torch.no_grad()
    def transform(self, hidden):
        return self.encoder(tensor(hidden)).sigmoid().numpy()

    @torch.no_grad()
    def logits(self, concepts):
        return self.decoder(tensor(concepts)).numpy()
