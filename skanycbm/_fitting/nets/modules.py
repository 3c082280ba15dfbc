"""The encoder and the decoder as torch modules, with their losses and their batches.

`labels` are 0 where blank, as are `weights`. Continuous concepts are standardised.

Each module maps a batch's inputs to outputs, and its `loss` compares those with the rest of the
batch: ``labels`` (0 where blank), ``known``, ``weights`` (one column, mean 1) and ``targets``.
``truth`` holds the labels, NaN where blank, that training may swap in for predicted concepts.
For ``alpha="auto"``, weights shrink in an epoch by `decay`, on a log scale, times the share of the
loss that is unexplained. That share counts `noise_weight` times, and `floor` is a perfect loss.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from skanycbm._data.concepts.schema import Schema
from skanycbm._fitting.nets.settings import Architecture
from skanycbm._numerics import blocks

Tensors = dict[str, torch.Tensor]


def _as_batch(tensors: Tensors) -> tuple[Tensors, Tensors]:
    """Part a module's arguments from what only its loss sees."""
    return {name: tensors.pop(name) for name in ("inputs", "truth") if name in tensors}, tensors


class TrainingRows(torch.utils.data.Dataset):
    """Named float32 arrays that `load` reads by row; held on the device if they are small."""

    def __init__(
        self, load: Callable[[np.ndarray], dict[str, np.ndarray]], rows: np.ndarray, device: Any
    ) -> None:
        self.load, self.rows, self.device = load, rows, device
        self.width = sum(array.size for array in load(rows[:1]).values())
        self.held = self._read(rows) if len(rows) * self.width <= blocks.MEMORY_SIZE else None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> tuple[Tensors, Tensors]:
        """One row, for callbacks that walk the data set."""
        return _as_batch(
            {k: values[0] for k, values in self.take(torch.tensor([position])).items()}
        )

    def _read(self, rows: np.ndarray) -> Tensors:
        return {
            name: torch.as_tensor(np.ascontiguousarray(array, np.float32), device=self.device)
            for name, array in self.load(rows).items()
        }

    def take(self, positions: torch.Tensor) -> Tensors:
        if self.held is None:
            return self._read(self.rows[positions.numpy()])
        positions = positions.to(self.device)
        return {name: values.index_select(0, positions) for name, values in self.held.items()}


class Batches:
    """One epoch of batches, gathered a block of rows at a time."""

    def __init__(self, dataset: TrainingRows, batch_size: int, shuffle: bool = False) -> None:
        self.dataset, self.batch_size, self.shuffle = dataset, batch_size, shuffle

    def __len__(self) -> int:
        return ceil(len(self.dataset) / self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensors, Tensors]]:
        order = (torch.randperm if self.shuffle else torch.arange)(len(self.dataset))
        # Batches of nearly equal size, since a last batch of a few rows gives a wild step.
        batches = order.tensor_split(len(self))
        per_block = blocks.block_length(self.dataset.width * self.batch_size)
        for start in range(0, len(batches), per_block):
            block = batches[start : start + per_block]
            sizes = [len(batch) for batch in block]
            parts = {k: v.split(sizes) for k, v in self.dataset.take(torch.cat(block)).items()}
            for index in range(len(block)):
                yield _as_batch({name: part[index] for name, part in parts.items()})


class KindLoss(nn.Module):
    """Serves the concepts at `members`."""

    members: Tensor

    def __init__(self, members: list[int]) -> None:
        super().__init__()
        self.register_buffer("members", torch.tensor(members))

    def own(self, values: Tensor) -> Tensor:
        everything = len(self.members) == values.shape[1]
        return values if everything else values.index_select(1, self.members)

    def forward(self, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """The summed loss of this kind's own columns."""
        raise NotImplementedError


class BinaryLoss(KindLoss):
    def forward(self, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")


class ContinuousLoss(KindLoss):
    def forward(self, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        return (weights * (logits - labels) ** 2).sum() / 2


class CategoricalLoss(KindLoss):
    """One softmax per category, taken over segments so that none is padded to another's width."""

    category: Tensor

    def __init__(self, categories: list[slice]) -> None:
        super().__init__([index for span in categories for index in range(span.start, span.stop)])
        widths = torch.tensor([span.stop - span.start for span in categories])
        self.n_categories = len(categories)
        self.register_buffer("category", torch.repeat_interleave(widths))

    def _log_softmax(self, logits: Tensor) -> Tensor:
        if self.n_categories == 1:
            return logits.log_softmax(dim=1)
        index = self.category.expand_as(logits)
        zeros = logits.new_zeros(len(logits), self.n_categories)
        peaks = zeros.scatter_reduce(1, index, logits.detach(), "amax", include_self=False)
        shifted = logits - peaks.gather(1, index)
        return shifted - zeros.scatter_add(1, index, shifted.exp()).log().gather(1, index)

    def forward(self, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        return -(labels * weights * self._log_softmax(logits)).sum()


class ConceptLoss(nn.Module):
    """All kinds of one table."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.kinds: list[KindLoss] = [CategoricalLoss(schema.exclusive)] if schema.exclusive else []
        for name, kind in ("binary", BinaryLoss), ("continuous", ContinuousLoss):
            if members := (schema.kinds == name).nonzero()[0].tolist():
                self.kinds.append(kind(members))
        self.registered = nn.ModuleList(self.kinds)

    def forward(self, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """The mean loss per row and concept."""
        totals = [kind(*map(kind.own, (logits, labels, weights))) for kind in self.kinds]
        return sum(totals[1:], totals[0]) / logits.numel()


class Perceptron(nn.Module):
    """Affine layers with ReLUs between."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))

    def forward(self, inputs: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            inputs = layer(inputs.relu_() if index else inputs)
        return inputs


def build(architecture: Architecture, n_inputs: int, n_outputs: int, argument: str) -> nn.Module:
    """A fresh net on the CPU. A user's is tried on a few rows, so that it fails before training."""
    if architecture.factory is None:
        return Perceptron([n_inputs, *architecture.hidden, n_outputs])
    call = f"{argument}({n_inputs}, {n_outputs})"
    remedy = (
        "Pass a torch module class, or a function (n_inputs, n_outputs), whose module maps one "
        "tensor of shape (n_samples, n_inputs) to one of shape (n_samples, n_outputs)."
    )
    try:
        net = architecture.factory(n_inputs, n_outputs)
        if not isinstance(net, nn.Module):
            raise TypeError(f"it gave a {type(net).__name__}")
        # A copy, since a function may hand out the same module for every fit.
        net = copy.deepcopy(net).to("cpu", torch.float32).eval()
        with torch.no_grad():
            outputs = net(torch.zeros(2, n_inputs))
    except Exception as error:
        raise ValueError(f"{call} failed: {error}. {remedy}") from error
    if not isinstance(outputs, Tensor) or outputs.shape != (2, n_outputs):
        found = f"shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else "no tensor"
        raise ValueError(f"The module from {call} returned {found} for 2 rows. {remedy}")
    if not any(weight.requires_grad for weight in net.parameters()):
        raise ValueError(f"The module from {call} has no parameters to train. Give it some.")
    return net


class EncoderNet(nn.Module):
    """From a standardised embedding to concept logits."""

    def __init__(
        self, net: nn.Module, schema: Schema, dropout: float, floor: float, noise_weight: float
    ) -> None:
        super().__init__()
        self.net, self.dropout, self.floor = net, dropout, floor
        self.noise_weight, self.masks = noise_weight, torch.empty(0)
        self.schema, self.concept_loss = schema, ConceptLoss(schema)
        # Decay bounds each weight, so a narrow net needs less of it to reach the same logits.
        widths = [len(weight) for weight in net.parameters() if weight.ndim > 1]
        self.decay = 1.3 * min(min(widths[:-1], default=16) / 256, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training and self.dropout:
            inputs = inputs * self._dropout_mask(inputs)
        return self.net(inputs)

    def _dropout_mask(self, inputs: Tensor) -> Tensor:
        """A random window on one long mask, since a fresh one takes a sixth of a step on a CPU."""
        size = inputs.numel()
        if len(self.masks) < 2 * size:
            kept = torch.rand(4 * size, device=inputs.device) >= self.dropout
            self.masks = kept / (1 - self.dropout)
        start = int(torch.randint(len(self.masks) - size, ()))
        return self.masks[start : start + size].view_as(inputs)

    def loss(self, logits: Tensor, batch: Tensors) -> Tensor:
        return self.concept_loss(logits, batch["labels"], batch["known"] * batch["weights"])


class DecoderNet(nn.Module):
    """From concepts, continuous ones standardised, to a centred embedding of unit mean variance."""

    decay, floor, noise_weight = 0.1, 0.0, 1.0
    centre: Tensor
    shrink: Tensor
    group_index: Tensor

    def __init__(
        self,
        net: nn.Module,
        schema: Schema,
        centre: Tensor,
        shrink: Tensor,
        intervention_prob: float,
    ) -> None:
        super().__init__()
        self.net, self.intervention_prob = net, intervention_prob
        self.register_buffer("centre", centre)
        self.register_buffer("shrink", shrink)
        self.register_buffer("group_index", torch.tensor(schema.group_index))

    def forward(self, inputs: Tensor, truth: Tensor | None = None) -> Tensor:
        if self.training and truth is not None:
            swapped = torch.rand_like(inputs)[:, self.group_index] < self.intervention_prob
            inputs = truth.where(swapped & ~truth.isnan(), inputs)
        return self.net(inputs - self.centre)

    def loss(self, outputs: Tensor, batch: Tensors) -> Tensor:
        squares = functional.mse_loss(outputs, batch["targets"], reduction="none")
        return batch["weights"][:, 0] @ squares @ self.shrink**2 / squares.numel()


class JointNet(nn.Module):
    """Both, trained on the concept loss plus a weight times the reconstruction error."""

    def __init__(self, encoder: EncoderNet, decoder: DecoderNet, weight: float) -> None:
        super().__init__()
        self.encoder, self.decoder, self.weight = encoder, decoder, weight
        self.decay, self.floor, self.noise_weight = encoder.decay / 4, encoder.floor, 1.0

    def forward(self, inputs: Tensor, truth: Tensor | None = None) -> tuple[Tensor, Tensor]:
        logits = self.encoder(inputs)
        return logits, self.decoder(self.encoder.schema.link(logits, against_rest=False), truth)

    def loss(self, outputs: tuple[Tensor, Tensor], batch: Tensors) -> Tensor:
        reconstruction = self.decoder.loss(outputs[1], batch)
        return self.encoder.loss(outputs[0], batch) + self.weight * reconstruction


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
