"""MNIST at 14 × 14, painted so that colour is a shortcut to the class, and nets that take it."""

from functools import cache

import numpy as np
import torch
from sklearn.utils import Bunch
from torch import nn
from torch.nn import functional

from benchmarks.common.baselines import train
from benchmarks.common.publishers.mnist import read_mnist

N_TRAIN, N_FIT, N_VALIDATION = 20_000, 10_000, 10_000
PALETTES = {
    2: np.eye(2),
    10: np.array(
        [
            *([1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]),
            *([1, 0.5, 0], [0.5, 0, 1], [0, 1, 0.5]),
        ]
    ),
}


@cache
def grey(data):
    """The training and the test images, each with its digits."""
    mnist = (read_mnist(data, part) for part in ("train", "test"))
    return [
        (images.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)) / 255, digits)
        for images, digits in mnist
    ]


def paint(images, colours, n_classes):
    channels = PALETTES[n_classes][colours]
    return torch.tensor(channels[:, :, None, None] * images[:, None], dtype=torch.float32)


def split(images, digits, n_classes, agreement, rng):
    """With `agreement`, that share of rows have their class's colour; without, colour is random."""
    y = digits.astype(int) % n_classes
    others = (y + rng.integers(1, n_classes, len(y))) % n_classes
    colours = np.where(rng.random(len(y)) < (agreement or 1 / n_classes), y, others)
    return Bunch(grey=images, y=y, colours=colours, images=paint(images, colours, n_classes))


def _trained(net, seen, n_epochs):
    arrays = seen.images, torch.tensor(seen.y)
    train(net, lambda x, y: functional.cross_entropy(net(x), y), arrays, n_epochs, 128, 1e-3)
    return net.requires_grad_(False)


def convolutional_net(seen, seed, n_epochs):
    torch.manual_seed(seed)
    blocks = [
        nn.Sequential(nn.Conv2d(n_in, n_out, 3, stride, 1), nn.BatchNorm2d(n_out), nn.ReLU())
        for n_in, n_out, stride in ((2, 16, 1), (16, 32, 2), (32, 64, 2))
    ]
    net = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 2))
    return _trained(net, seen, n_epochs)


def load(data, seed, n_classes=2, agreement=0.95, trained_with=True):
    """`fit` has the shortcut, and `validation` and `test` have random colours.

    `X` in each is an MLP's last hidden layer. Without `trained_with`, the network never saw it.
    """
    rng, ((images, digits), test) = np.random.default_rng(seed), grey(data)
    rows = np.split(rng.permutation(len(digits)), np.cumsum([N_TRAIN, N_FIT, N_VALIDATION]))
    agreements = agreement if trained_with else None, agreement, None
    seen, fit, validation = (
        split(images[part], digits[part], n_classes, share, rng)
        for part, share in zip(rows, agreements, strict=False)
    )
    torch.manual_seed(seed)
    body = nn.Sequential(
        nn.Flatten(),
        nn.Linear(seen.images[0].numel(), 128),
        nn.ReLU(),
        nn.Linear(128, 64),
        nn.ReLU(),
    )
    net = _trained(nn.Sequential(body, nn.Linear(64, n_classes)), seen, n_epochs=2)
    task = Bunch(fit=fit, validation=validation, test=split(*test, n_classes, None, rng))
    for part in task.values():
        part.X = body(part.images).numpy()
    return Bunch(**task, seen=seen, net=net, head=(net[1].weight.numpy(), net[1].bias.numpy()))


def predict(head, X):
    weight, bias = head
    return (X @ weight.T + bias).argmax(axis=1)


def scores(predicted, part):
    """The accuracy, and the worst of the class × colour groups, in percent."""
    right, groups = predicted == part.y, part.y * 10 + part.colours
    return 100 * right.mean(), 100 * min(right[groups == group].mean() for group in set(groups))


def worst_group(head, X, part):
    """The head's accuracy in its worst group, where X stands for the part's rows."""
    return scores(predict(head, X), part)[1]
