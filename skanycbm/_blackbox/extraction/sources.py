"""Where an extraction's batches come from, and what each knows of its token rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from skanycbm._blackbox.extraction import views
from skanycbm._blackbox.extraction.views import Pass
from skanycbm._blackbox.network.batches import check_batches


class TokenRows(NamedTuple):
    """One batch's rows, in the order of its samples."""

    layers: Mapping[str, np.ndarray]
    counts: np.ndarray
    positions: np.ndarray
    details: np.ndarray
    """The columns of a `SPAN` or a `CELL`, or none."""
    texts: Sequence[str] = ()
    places: np.ndarray | None = None
    """Where in the stack they go; by default at its end."""


@dataclass(frozen=True)
class Batch:
    """`samples` are the inputs that it holds, if that is known before the model has run."""

    inputs: Any
    samples: np.ndarray | None
    boxes: np.ndarray | None = None
    """For pictures, the part of each that the model sees."""

    def token_rows(self, found: Pass, counts: np.ndarray, module: torch.nn.Module) -> TokenRows:
        details = views.cells_of(module, found, counts, self.boxes)
        return TokenRows(found.layers, counts, positions_in(counts), details)


class Source:
    """Batches that the user made. `n_samples` is known only for inputs that we batch ourselves."""

    n_samples: int | None = None

    def __init__(self, batches: Iterable[Any]) -> None:
        check_batches(batches)
        self.batches = batches

    def __iter__(self) -> Iterator[Batch]:
        return (Batch(inputs, None) for inputs in self.batches)

    def n_batches(self) -> int | None:
        try:
            return len(self.batches)  # type: ignore[arg-type]
        except TypeError:
            return None


def positions_in(counts: np.ndarray) -> np.ndarray:
    """0, 1, 2, … afresh for each count."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
