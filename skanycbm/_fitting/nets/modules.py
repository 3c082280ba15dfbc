"""The encoder and the decoder as torch modules, with their losses.

Each module maps a batch's inputs to outputs, and its `loss` compares those with the rest of the
batch: ``labels`` (0 where blank), ``known``, ``weights`` (one column, mean 1) and ``targets``.
``truth`` holds the labels, NaN where blank, that training may swap in for predicted concepts.
Continuous concepts are standardised throughout.

For ``alpha="auto"``, weights shrink in an epoch by `decay`, on a log scale, times the share of the
loss that is unexplained. That share counts `noise_weight` times, and `floor` is a perfect loss.
"""

import copy
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from skanycbm._data.concepts.schema import Schema
from skanycbm._fitting.nets.settings import Architecture

Tensors = dict[str, torch.Tensor]


class Perceptron(nn.Module):
    """Affine layers with ReLUs between."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))

    @classmethod
    def of(cls, weights: Sequence[np.ndarray], biases: Sequence[np.ndarray]) -> Self:
        # On "meta" it draws no random numbers, which would change what a seeded network samples.
        with torch.device("meta"):
            net = cls([weights[0].shape[1], *map(len, biases)])
        for layer, weight, bias in zip(net.layers, weights, biases, strict=True):
            layer.weight = nn.Parameter(torch.tensor(weight))
            layer.bias = nn.Parameter(torch.tensor(bias))
        return net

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
        returned = f"shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else "no tensor"
        raise ValueError(f"The module from {call} returned {returned} for 2 rows. {remedy}")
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
        self.centre, self.shrink = nn.Buffer(centre), nn.Buffer(shrink)
        self.group_index = nn.Buffer(torch.tensor(schema.group_index))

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
        self.mean, self.gain, self.scale, self.offset = (
            nn.Buffer(torch.tensor(np.asarray(array, dtype=float)))
            for array in (mean, gain, scale, offset)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.net((inputs - self.mean) * self.gain) * self.scale + self.offset


class ConceptLoss(nn.Module):
    """The mean loss per row and concept, with each kind of concept's loss on its columns."""

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.categorical, self.binary, self.continuous = (
            nn.Buffer(torch.tensor(np.flatnonzero(schema.kinds == kind)))
            for kind in ("categorical", "binary", "continuous")
        )
        widths = np.array([span.stop - span.start for span in schema.exclusive], dtype=int)
        self.n_categories = len(widths)
        self.category = nn.Buffer(torch.tensor(np.arange(len(widths)).repeat(widths)))

    def forward(self, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        totals = []
        for columns, loss in (
            (self.categorical, self._cross_entropy),
            (self.binary, _binary_cross_entropy),
            (self.continuous, _squared_error),
        ):
            if len(columns) == logits.shape[1]:
                totals.append(loss(logits, labels, weights))
            elif len(columns):
                parts = (whole.index_select(1, columns) for whole in (logits, labels, weights))
                totals.append(loss(*parts))
        return reduce(torch.add, totals) / logits.numel()

    def _cross_entropy(self, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        return -(labels * weights * self._log_softmax(logits)).sum()

    def _log_softmax(self, logits: Tensor) -> Tensor:
        """One for each category, taken over segments so that none is padded to another's width."""
        if self.n_categories == 1:
            return logits.log_softmax(dim=1)
        index = self.category.expand_as(logits)
        zeros = logits.new_zeros(len(logits), self.n_categories)
        peaks = zeros.scatter_reduce(1, index, logits.detach(), "amax", include_self=False)
        shifted = logits - peaks.gather(1, index)
        return shifted - zeros.scatter_add(1, index, shifted.exp()).log().gather(1, index)


def _binary_cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")


def _squared_error(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return (weights * (logits - labels) ** 2).sum() / 2
