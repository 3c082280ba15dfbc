"""A batch must give what its rows give alone. Where it does not, they run in a plainer way.

That one check covers padding that a network reads, a network that takes one input at a time, and
quantisation that takes its scale from the whole batch, whatever the architecture.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from skanycbm._blackbox.network import modes
from skanycbm._blackbox.network.row_order import selecting

BATCH_SIZE = 32

Vectors = Mapping[str, np.ndarray]
"""Arrays with a row for each input."""

FAST, PLAIN, ALONE = range(3)
"""Plain batches have no padding, and lie in memory in the usual order."""


class Feed(Protocol):
    """Makes batches of members, each of which is one input and has its position as `sample`."""

    def together(self, members: Sequence[Any], *, is_plain: bool) -> list[Any]:
        """The first member, and those that can share its batch."""

    def collate(self, members: Sequence[Any], *, is_plain: bool) -> Any:
        """What the network is called with."""


class Batcher:
    """``call(batch)`` runs the network, and ``vectors(result)`` is what gets compared.

    Without `checks`, no row is run again.
    """

    def __init__(
        self,
        network: nn.Module,
        feed: Feed,
        n_samples: int,
        call: Callable[[Any], Any],
        vectors: Callable[[Any], Vectors] = lambda result: {"": result},
        *,
        checks: bool = True,
    ) -> None:
        self.feed, self.n_samples, self.call, self.vectors = feed, n_samples, call, vectors
        self.checks, self.tolerance, self.care = checks, rounding_of(network), FAST
        self.running: list[int] = []
        """The samples of the latest pass."""
        self._checked_padding = -1

    def run(self, members: Sequence[Any]) -> Iterator[tuple[list[Any], Any]]:
        """The members of each pass, and its result."""
        while members:
            batch = self.feed.together(members, is_plain=self.care > FAST)
            batch = batch[:1] if self.care == ALONE else batch
            if (result := self._attempt(batch)) is None:
                self.care, self._checked_padding = min(self.care + 1, ALONE), -1
            else:
                yield batch, result
                del result
                done = set(map(id, batch))
                members = [member for member in members if id(member) not in done]

    def outputs(self, members: Sequence[Any]) -> np.ndarray:
        """A row for each member, in their order, where `call` gives an array."""
        rows: dict[int, np.ndarray] = {}
        for batch, values in self.run(members):
            rows |= dict(zip(map(id, batch), values, strict=True))
        return np.array([rows[id(member)] for member in members])

    def _attempt(self, members: list[Any]) -> Any:
        """None if it takes more care."""
        inputs = self.feed.collate(members, is_plain=self.care > FAST)
        try:
            result = self._pass(members, inputs)
        # A network refuses a batch with whatever its author chose.
        except Exception:
            if self.care == ALONE or (self.care == PLAIN and len(members) == 1):
                raise
            return None
        padding = _padding(inputs, len(members))
        # What leaks from the padding grows with it, so a batch with much more is checked again.
        if not self.checks or len(members) == 1 or padding.max() <= 2 * self._checked_padding:
            return result
        self._checked_padding, row = padding.max(), int(padding.argmax())
        alone = self._alone(members[row])
        if alone is None or self._agree(self.vectors(result), row, alone):
            return result
        if not self._agree(self._alone(members[row]) or alone, 0, alone):
            raise ValueError(
                f"Input {members[row].sample} gives other numbers each time that it runs, although "
                "the network is in eval mode. Switch off what is random in it, such as a masked "
                "autoencoder's mask_ratio or dropout with training=True."
            )
        return None

    def _pass(self, members: list[Any], inputs: Any, *, is_rerun: bool = False) -> Any:
        self.running = [member.sample for member in members]
        with selecting(np.array(self.running), self.n_samples, is_rerun=is_rerun):
            return self.call(inputs)

    def _alone(self, member: Any) -> Vectors | None:
        """None for a network that takes no single row, such as one that squeezes its batch."""
        try:
            inputs = self.feed.collate([member], is_plain=True)
            return self.vectors(self._pass([member], inputs, is_rerun=True))
        except Exception:
            return None

    def _agree(self, batch: Vectors, row: int, alone: Vectors) -> bool:
        for name in batch.keys() & alone.keys():
            rows, again = batch[name].astype(float), alone[name][0]
            rounding = self.tolerance * np.linalg.norm(rows, axis=1).max()
            if rows[row].shape != again.shape or np.linalg.norm(rows[row] - again) > rounding:
                return False
        return True


def _padding(inputs: Any, n_rows: int) -> np.ndarray:
    mask = inputs.get("attention_mask") if isinstance(inputs, Mapping) else None
    return np.zeros(n_rows, int) if mask is None else (mask == 0).flatten(1).sum(1).numpy()


def rounding_of(network: nn.Module, dtypes: Iterable[torch.dtype] = ()) -> float:
    """The share of a vector's length by which another order of sums may move it."""
    device, dtypes = modes.device_of(network), {*dtypes, *(w.dtype for w in network.parameters())}
    is_exact = (device is None or device.type == "cpu") and not torch.is_autocast_enabled("cpu")
    return 1e-4 if is_exact and all(dtype.itemsize >= 4 for dtype in dtypes) else 3e-2
