"""ψc, ψy and their losses.

Each module maps a batch's inputs to outputs, and its `loss` compares those with the rest of the
batch: ``labels`` (0 where blank), ``known``, ``weights`` (one column, mean 1) and ``targets``.
``truth`` holds the labels, NaN where blank, that training may swap in for predicted concepts.
For ``alpha="auto"``, `decay` is the most that weights shrink in an epoch, on a log scale, and
`floor` is the loss of a perfect fit.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from skanycbm._concepts.schema import Schema
from skanycbm._nets.batches import Tensors


class Perceptron(nn.Module):
    """Affine layers with ReLUs between."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))

    def forward(self, inputs: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            inputs = layer(inputs.relu_() if index else inputs)
        return inputs


class Encoder(nn.Module):
    """ψc: from a standardised embedding to concept logits."""

    floor = 0.0
    members: Tensor
    padding: Tensor
    binary: Tensor
    continuous: Tensor

    def __init__(self, sizes: Sequence[int], schema: Schema, dropout: float) -> None:
        super().__init__()
        self.net, self.dropout = Perceptron(sizes), dropout
        # Decay bounds each weight, so a narrow net needs less of it to reach the same logits.
        self.decay = 1.3 * min(min(sizes[1:-1], default=16) / 256, 1)
        # Exclusive concept groups are padded to one width, so that one softmax serves them all.
        starts = torch.tensor([span.start for span in schema.exclusive], dtype=torch.long)[:, None]
        stops = torch.tensor([span.stop for span in schema.exclusive], dtype=torch.long)[:, None]
        members = starts + torch.arange(
            max((s.stop - s.start for s in schema.exclusive), default=0)
        )
        continuous = torch.tensor(schema.continuous)
        self.register_buffer("padding", members >= stops)
        self.register_buffer("members", members.minimum(stops - 1))
        self.register_buffer("continuous", continuous.nonzero()[:, 0])
        self.register_buffer("binary", (~continuous).index_fill(0, self.members.flatten(), False))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.training and self.dropout:
            inputs = inputs * torch.rand_like(inputs).ge_(self.dropout).div_(1 - self.dropout)
        return self.net(inputs)

    def _log_levels(self, logits: Tensor) -> Tensor:
        return logits[:, self.members].masked_fill(self.padding, -1e4).log_softmax(dim=2)

    def probabilities(self, logits: Tensor) -> Tensor:
        result = logits.sigmoid()
        if not len(self.members):
            return result
        levels = self._log_levels(logits).exp()[:, ~self.padding]
        return result.index_copy(1, self.members[~self.padding], levels)

    def loss(self, logits: Tensor, batch: Tensors) -> Tensor:
        labels, weights = batch["labels"], batch["known"] * batch["weights"]
        total = functional.binary_cross_entropy_with_logits(
            logits, labels, weights * self.binary, reduction="sum"
        )
        if len(self.members):
            chosen = (labels * weights)[:, self.members] * ~self.padding
            total = total - (chosen * self._log_levels(logits)).sum()
        if len(self.continuous):
            total = total + (weights * (logits - labels) ** 2)[:, self.continuous].sum() / 2
        return total / logits.numel()


class Decoder(nn.Module):
    """ψy: from concept probabilities to a centred embedding of unit mean variance."""

    decay, floor = 0.1, 0.0
    centre: Tensor
    group_index: Tensor

    def __init__(
        self, sizes: Sequence[int], schema: Schema, centre: Tensor, intervention_prob: float
    ) -> None:
        super().__init__()
        self.net, self.intervention_prob = Perceptron(sizes), intervention_prob
        self.register_buffer("centre", centre)
        self.register_buffer("group_index", torch.tensor(schema.group_index))

    def forward(self, inputs: Tensor, truth: Tensor | None = None) -> Tensor:
        if self.training and truth is not None:
            swapped = torch.rand_like(inputs)[:, self.group_index] < self.intervention_prob
            inputs = truth.where(swapped & ~truth.isnan(), inputs)
        return self.net(inputs - self.centre)

    def loss(self, outputs: Tensor, batch: Tensors) -> Tensor:
        errors = outputs - batch["targets"]
        return (errors * batch["weights"]).flatten().dot(errors.flatten()) / errors.numel()


class Bottleneck(nn.Module):
    """ψc and ψy trained jointly: concept loss plus a weight times the reconstruction error."""

    def __init__(self, encoder: Encoder, decoder: Decoder, reconstruction_weight: float) -> None:
        super().__init__()
        self.encoder, self.decoder, self.weight = encoder, decoder, reconstruction_weight
        self.decay, self.floor = encoder.decay / 4, encoder.floor

    def forward(self, inputs: Tensor, truth: Tensor | None = None) -> tuple[Tensor, Tensor]:
        logits = self.encoder(inputs)
        return logits, self.decoder(self.encoder.probabilities(logits), truth)

    def loss(self, outputs: tuple[Tensor, Tensor], batch: Tensors) -> Tensor:
        reconstruction = self.decoder.loss(outputs[1], batch)
        return self.encoder.loss(outputs[0], batch) + self.weight * reconstruction
