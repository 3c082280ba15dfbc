"""The per-row terms of an audit, gathered a block of rows at a time."""

from dataclasses import dataclass

import numpy as np

from skanycbm._detour.detour import Block, Inputs
from skanycbm._solvers.scaling import Scaling, fit_scaling

Terms = dict[str, np.ndarray]


@dataclass
class AuditTerms:
    """Without `labels`, `y` or a target layer, the terms that need it are left out."""

    inputs: Inputs
    labels: np.ndarray | None
    y: np.ndarray | None
    keep: bool
    realign: bool
    rng: np.random.Generator

    def collect(self) -> Terms:
        """Arrays with one entry per row, or per row and concept."""
        n_samples, output_mean = len(self.inputs), 0.0
        for block in self.inputs.blocks():
            output_mean += block.outputs(block.predicted).sum(axis=0, dtype=float) / n_samples
        scaling = self._target_scaling()
        terms: Terms = {}
        for block in self.inputs.blocks():
            found = self._faithfulness(block, scaling.mean.astype(float), output_mean)
            found |= self._influence(block, scaling) | self._corrections(block)
            for name, values in found.items():
                if name not in terms:
                    terms[name] = np.empty((n_samples, *values.shape[1:]), values.dtype, order="F")
                terms[name][block.rows] = values
        return terms

    def _target_scaling(self) -> Scaling:
        """The first block's decodings stand in for a missing target layer."""
        if self.inputs.target is not None:
            return fit_scaling(self.inputs.target, None)
        block = next(self.inputs.blocks())
        return fit_scaling(block.embed(block.predicted), None)

    def _errors(self, block: Block, concepts: np.ndarray, truth: np.ndarray) -> np.ndarray:
        head = block.detour.head
        return head.errors(head.predictions(block.embed(concepts)), truth)

    def _faithfulness(self, block: Block, embedding_mean: np.ndarray, output_mean: float) -> Terms:
        deviations = np.square(block.outputs(block.predicted) - output_mean)
        terms = {"output_variance": deviations.mean(axis=1)}
        if block.target is None:
            return terms
        head, bottleneck = block.detour.head, block.without_residual()
        own = head.predictions(block.target)
        hard = true = block.detour.schema.harden(block.predicted)
        if self.labels is not None:
            true = np.where(np.isnan(self.labels[block.rows]), hard, self.labels[block.rows])
        terms |= {"black_box": own} if head.classifies else {"total": deviations.sum(axis=1)}
        return terms | {
            "soft_error": self._errors(bottleneck, block.predicted, own),
            "hard_error": self._errors(bottleneck, hard, own),
            "true_error": self._errors(bottleneck, true, own),
            "residual": np.square(block.target - block.decoded, dtype=float).sum(axis=1),
            "variance": np.square(block.target - embedding_mean).sum(axis=1),
        }

    def _influence(self, block: Block, scaling: Scaling) -> Terms:
        """Moves are measured in each feature's standard deviations, so units do not matter."""
        detour, head = block.detour, block.detour.head
        moved, by_chance = np.empty((2, *block.predicted.shape), np.float32)
        directions = self.rng.standard_normal((len(block), detour.decoder.n_outputs), np.float32)
        gain = scaling.gain.astype(np.float32)
        directions *= np.sqrt(scaling.variance) / np.linalg.norm(
            directions * (gain > 0), axis=1, keepdims=True
        ).clip(min=1e-30)
        for concept, values in enumerate(detour.contrasts.T):
            low, high = (block.embed(block.with_value(concept, value)) for value in values)
            start = head.outputs(low)
            moved[:, concept] = head.distance(head.outputs(high), start)
            high -= low
            high *= gain
            low += np.sqrt(np.einsum("ij,ij->i", high, high))[:, None] * directions
            by_chance[:, concept] = head.distance(head.outputs(low), start)
        return {"moved": moved, "moved_by_chance": by_chance}

    def _corrections(self, block: Block) -> Terms:
        if self.labels is None:
            return {}
        terms = {"predicted": block.predicted}
        if self.y is not None:
            block, truth = block if self.keep else block.without_residual(), self.y[block.rows]
            corrected = block.correct(self.labels[block.rows], self.realign)
            terms["error_before"] = self._errors(block, block.predicted, truth)
            terms["error_after"] = self._errors(block, corrected, truth)
        return terms
