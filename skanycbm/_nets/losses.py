"""The loss of each kind of concept, in torch.

`labels` are 0 where blank, as are `weights`. Continuous concepts are standardised.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from skanycbm._concepts.schema import Schema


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
