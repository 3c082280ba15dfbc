"""The paper's two tasks, each with its data, its black box and the authors' training lengths."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from benchmarks.common.baselines import BATCH_SIZE, MNIST_WIDTH, fit_black_box, tensor
from benchmarks.common.cached import load_cub
from benchmarks.common.embedding import embed_cub
from benchmarks.common.publishers.mnist import read_mnist
from skanycbm import LayerStack, extract_layers

CUB_TITLES = {"cub100": "CUB-100", "cub200": "Full CUB"}
TINY_ROWS = 1000


@dataclass(frozen=True)
class Split:
    """What a CBM takes, the black box's layers for it (H(q) last), and the labels."""

    inputs: np.ndarray
    layers: LayerStack
    table: pd.DataFrame
    y: np.ndarray

    def __len__(self):
        return len(self.y)

    def __getitem__(self, rows):
        return Split(self.inputs[rows], self.layers[rows], self.table.iloc[rows], self.y[rows])

    @property
    def concepts(self):
        """One 0/1 column per concept, named ``group::value``."""
        return pd.get_dummies(self.table, prefix_sep="::").astype("float32")

    def layer(self, name):
        return np.array(self.layers[name], dtype="float32")


@dataclass(frozen=True)
class Task:
    """Noise enters at `noisy_layer`; `onward` leads from there to H(q), and `head` to the logits.

    `early_layer` is H(l) where l ≠ q. The other fields are the baselines' settings.
    """

    title: str
    train: Split
    test: Split
    noisy_layer: str
    early_layer: str
    onward: Callable
    head: Callable
    n_outputs: int
    cbm_width: int
    cbm_epochs: int
    recipe_epochs: int
    reconstruction_weight: float
    rectified: bool
    tiny: bool


def enough_epochs(epochs, n_samples, tiny):
    """The authors' epochs are meant for whole data sets, so fewer rows get at least 500 steps."""
    n_batches = math.ceil(n_samples / BATCH_SIZE)
    return math.ceil(100 / n_batches) if tiny else max(epochs, math.ceil(500 / n_batches))


def _rows(n_samples, tiny):
    """Every row or, for a tiny run, an even spread, since CUB is sorted by species."""
    return np.arange(0, n_samples, math.ceil(n_samples / TINY_ROWS) if tiny else 1)


def _on_arrays(module):
    return torch.no_grad()(lambda values: module(tensor(values)).numpy())


def painted_digits(options, split, grey=False):
    """RGB images, red up to 5 and green above unless grey, and their digits."""
    images, digits = read_mnist(options.data, split)
    rows = _rows(len(digits), options.tiny)
    channels = np.ones((10, 3), bool) if grey else np.eye(3, dtype=bool)[[0] * 6 + [1] * 4]
    return images[rows, None] * channels[digits[rows], :, None, None], digits[rows]


def _mnist_split(net, images, digits):
    batches = torch.from_numpy(images).split(2000)
    layers = extract_layers(net, batches, ["layer1", "layer3"], verbose=False)
    table = {
        "digit": pd.Categorical(digits, categories=range(10)),
        "colour": pd.Categorical.from_codes((digits > 5).astype(int), ["red", "green"]),
    }
    return Split(images, layers, pd.DataFrame(table), digits % 2)


def _mnist(options, seed):
    images, digits = painted_digits(options, "train")
    net = fit_black_box(images, digits % 2, enough_epochs(4, len(digits), options.tiny), seed)
    return net, Task(
        "MNIST",
        _mnist_split(net, images, digits),
        _mnist_split(net, *painted_digits(options, "test")),
        noisy_layer="layer1",
        early_layer="layer1",
        onward=_on_arrays(net[1:3]),
        head=_on_arrays(net.head),
        n_outputs=1,
        cbm_width=MNIST_WIDTH,
        cbm_epochs=4,
        recipe_epochs=30,
        reconstruction_weight=0.2,
        rectified=True,
        tiny=options.tiny,
    )


def colour_and_grey(options, seed):
    """MNIST in colour and in grey, both seen by one black box that was trained on colour.

    The digit is the only concept group.
    """
    net, colour = _mnist(options, seed)
    grey = [_mnist_split(net, *painted_digits(options, s, grey=True)) for s in ("train", "test")]

    def task(title, *splits):
        train, test = (replace(split, table=split.table[["digit"]]) for split in splits)
        return replace(colour, title=title, train=train, test=test, recipe_epochs=80)

    return task("colour", colour.train, colour.test), task("grey", *grey)


def _cub(options, name):
    folder = options.data if (options.data / "embeddings" / name).is_dir() else options.cache
    if not (folder / "embeddings" / name).is_dir():
        embed_cub(options.data, folder, name)
    cub = load_cub(folder, name=name)
    weight, bias = cub.head

    def split(stack, y):
        whole = Split(np.array(stack["final"], dtype="float32"), stack, stack.concepts, y)
        return whole[_rows(len(y), options.tiny)]

    return Task(
        CUB_TITLES[name],
        split(cub.train, cub.y_train),
        split(cub.test, cub.y_test),
        noisy_layer="final",
        early_layer="block09",
        onward=np.asarray,
        head=lambda final: final @ weight.T + bias,
        n_outputs=len(bias),
        cbm_width=128,
        cbm_epochs=100,
        recipe_epochs=100,
        reconstruction_weight=0.1,
        rectified=False,
        tiny=options.tiny,
    )


def load(options, name, seed):
    """MNIST's black box is trained afresh for each seed; CUB's is fixed."""
    return _mnist(options, seed)[1] if name == "mnist" else _cub(options, name)


def runs(options):
    """Each data set's task for each seed, with a progress bar."""
    bar = tqdm([(name, seed) for name in options.datasets for seed in options.seeds], unit="run")
    for name, seed in bar:
        bar.set_description(f"{name}, seed {seed}")
        yield load(options, name, seed), seed
