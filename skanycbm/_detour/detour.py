"""A fitted AnyCBM at work on one block of rows. Every public method and study goes through here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from skanycbm._concepts.schema import Schema
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Map
from skanycbm._detour import encoder, realignment
from skanycbm._detour.maps import forward


@dataclass(frozen=True)
class Detour:
    """The fitted parts. `head` maps embeddings to class probabilities or a regressor's outputs."""

    schema: Schema
    encoder: encoder.Encoder
    decoder: Map
    cells: realignment.Cells
    varies: np.ndarray
    fallible: bool
    head: Callable[[np.ndarray], np.ndarray]
    classifies: bool

    def decode(self, concepts: np.ndarray) -> np.ndarray:
        return forward(self.decoder, concepts.astype(self.decoder["biases"][-1].dtype))

    def blocks(self, source: Embeddings, target: Embeddings | None) -> Iterator["Block"]:
        """Read X a block at a time. With a `target` layer, the blocks keep their residual."""
        width = max(len(self.schema.names), len(self.decoder["biases"][-1]), 1024)
        for rows, embeddings in source.blocks(width=width):
            predicted = encoder.read(self.encoder, self.schema, embeddings)
            if target is None:
                yield Block(self, rows, predicted)
            else:
                own = embeddings if target is source else target.read(rows)
                yield Block(self, rows, predicted, own, self.decode(predicted))


@dataclass(frozen=True)
class Block:
    """Some rows of X: their predicted concepts and, to keep the residual, H(q) and its decoding."""

    detour: Detour
    rows: slice
    predicted: np.ndarray
    target: np.ndarray | None = None
    decoded: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.predicted)

    def take(self, rows: np.ndarray) -> "Block":
        subset = replace(self, predicted=self.predicted[rows])
        if self.target is None or self.decoded is None:
            return subset
        return replace(subset, target=self.target[rows], decoded=self.decoded[rows])

    def without_residual(self) -> "Block":
        return replace(self, target=None, decoded=None)

    def correct(self, given: np.ndarray, realign: bool) -> np.ndarray:
        """The concepts after a person's corrections, which are NaN where there is none."""
        cells, exclusive = self.detour.cells, self.detour.schema.exclusive
        return realignment.correct(
            cells, exclusive, self.predicted, given, realign=realign, fallible=self.detour.fallible
        )

    def with_values(self, members: list[int], values: float | np.ndarray) -> np.ndarray:
        """The concepts with some set exactly, whatever the model's trust in people."""
        concepts = self.predicted.copy()
        concepts[:, members] = values
        for span in self.detour.schema.exclusive:
            if span.start <= members[0] < span.stop:
                given = np.full_like(concepts, np.nan)
                given[:, members] = values
                return realignment.set_exactly(concepts, given, [span])
        return concepts

    def embed(self, concepts: np.ndarray) -> np.ndarray:
        """What the head receives for these concepts."""
        embeddings = self.detour.decode(concepts)
        if self.target is None:
            return embeddings
        # The difference comes first, so that unchanged concepts give H(q) to the last bit.
        embeddings -= self.decoded
        return np.add(self.target, embeddings, dtype=self.target.dtype)

    def head(self, embeddings: np.ndarray) -> np.ndarray:
        """The head's ``(n_samples, n_outputs)`` numbers."""
        return self.detour.head(embeddings).reshape(len(self), -1)

    def outputs(self, concepts: np.ndarray) -> np.ndarray:
        """The head's numbers for these concepts."""
        return self.head(self.embed(concepts))

    def distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Per row: total variation between class probabilities, else the RMS difference."""
        if self.detour.classifies:
            return np.abs(first - second).sum(axis=1) / 2
        return np.sqrt(np.square(first - second, dtype=float).mean(axis=1))
