"""The per-row terms of an audit, gathered a block of rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skanycbm._concepts.schema import Schema
from skanycbm._data.embeddings import Embeddings
from skanycbm._detour.detour import Block
from skanycbm._estimators.anycbm import AnyCBM
from skanycbm._solvers.scaling import Scaling, fit_scaling

Terms = dict[str, np.ndarray]


def harden(schema: Schema, concepts: np.ndarray) -> np.ndarray:
    """Round each concept to 0 or 1; an exclusive concept group keeps its most probable level."""
    hard = (concepts >= 0.5).astype(float)
    for members in schema.exclusive:
        levels = np.arange(members.stop - members.start)
        hard[:, members] = concepts[:, members].argmax(axis=1)[:, None] == levels
    return hard


@dataclass
class Witness:
    """Collects the terms. Without `labels`, `y` or a `target`, those that need it are left out."""

    model: AnyCBM
    source: Embeddings
    target: Embeddings | None
    labels: np.ndarray | None
    y: np.ndarray | None
    keep: bool
    realign: bool
    rng: np.random.Generator

    def collect(self) -> Terms:
        """Arrays with one entry per row, or per row and concept."""
        n_samples, output_mean = len(self.source), 0.0
        for block in self._blocks():
            output_mean += block.outputs(block.predicted).sum(axis=0, dtype=float) / n_samples
        scaling = fit_scaling(self._decoded() if self.target is None else self.target, None)
        terms: Terms = {}
        for block in self._blocks():
            found = self._faithfulness(block, scaling.mean.astype(float), output_mean)
            found |= self._influence(block, scaling) | self._mends(block)
            for name, values in found.items():
                if name not in terms:
                    terms[name] = np.empty((n_samples, *values.shape[1:]), values.dtype, order="F")
                terms[name][block.rows] = values
        return terms

    def _blocks(self) -> Iterator[Block]:
        return self.model._detour().blocks(self.source, self.target)

    def _decoded(self) -> Embeddings:
        """The first block's decodings, whose scale stands in for that of a missing target."""
        block = next(self._blocks())
        return Embeddings(block.embed(block.predicted))

    def _error(self, block: Block, concepts: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Per row: whether the class differs from `truth`, or the squared distance from it."""
        predicted = self.model._predictions(block.embed(concepts))
        if block.detour.classifies:
            return predicted != truth
        difference = predicted.reshape(len(block), -1) - truth.reshape(len(block), -1).astype(float)
        return np.square(difference).sum(axis=1)

    def _faithfulness(self, block: Block, embedding_mean: np.ndarray, output_mean: float) -> Terms:
        terms = {"spread": np.square(block.outputs(block.predicted) - output_mean).mean(axis=1)}
        if block.target is None:
            return terms
        own, bottleneck = self.model._predictions(block.target), block.without_residual()
        hard = donated = harden(block.detour.schema, block.predicted)
        if self.labels is not None:
            donated = np.where(np.isnan(self.labels[block.rows]), hard, self.labels[block.rows])
        if block.detour.classifies:
            terms["black_box"] = own
        else:
            terms["total"] = terms["spread"] * own[0].size
        # With the residual dropped and every concept replaced, nothing of the receiving row is
        # left, so each row's concepts are decoded once, as a donor's.
        return terms | {
            "soft_error": self._error(bottleneck, block.predicted, own),
            "hard_error": self._error(bottleneck, hard, own),
            "donor_error": self._error(bottleneck, donated, own),
            "residual": np.square(block.target - block.decoded, dtype=float).sum(axis=1),
            "variance": np.square(block.target - embedding_mean).sum(axis=1),
        }

    def _influence(self, block: Block, scaling: Scaling) -> Terms:
        """Moves are measured in each feature's standard deviations, so units do not matter."""
        moved, by_chance = np.empty((2, *block.predicted.shape), np.float32)
        shape = len(block), len(block.detour.decoder["biases"][-1])
        directions = self.rng.standard_normal(shape, np.float32)
        gain = scaling.gain.astype(np.float32)
        directions *= np.sqrt(scaling.variance) / np.linalg.norm(
            directions * (gain > 0), axis=1, keepdims=True
        ).clip(min=1e-30)
        for concept in range(moved.shape[1]):
            off, on = (block.embed(block.with_values([concept], value)) for value in (0.0, 1.0))
            start = block.head(off)
            moved[:, concept] = block.distance(block.head(on), start)
            on -= off
            on *= gain
            off += np.sqrt(np.einsum("ij,ij->i", on, on))[:, None] * directions
            by_chance[:, concept] = block.distance(block.head(off), start)
        return {"moved": moved, "moved_by_chance": by_chance}

    def _mends(self, block: Block) -> Terms:
        if self.labels is None:
            return {}
        terms = {"predicted": block.predicted}
        if self.y is not None:
            block, truth = block if self.keep else block.without_residual(), self.y[block.rows]
            corrected = block.correct(self.labels[block.rows], self.realign)
            terms["error_before"] = self._error(block, block.predicted, truth)
            terms["error_after"] = self._error(block, corrected, truth)
        return terms
