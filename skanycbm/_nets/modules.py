"""The encoder and the decoder as they are trained: a built-in or a user's net, with its loss.

Each module maps a batch's inputs to outputs, and its `loss` compares those with the rest of the
batch: ``labels`` (0 where blank), ``known``, ``weights`` (one column, mean 1) and ``targets``.
``truth`` holds the labels, NaN where blank, that training may swap in for predicted concepts.
For ``alpha="auto"``, weights shrink in an epoch by `decay`, on a log scale, times the share of the
loss that is unexplained. That share counts `noise_weight` times, and `floor` is a perfect loss.
"""

import copy
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from skanycbm._concepts.schema import Schema
from skanycbm._nets.batches import Tensors
from skanycbm._nets.losses import ConceptLoss
from skanycbm._nets.settings import Architecture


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
