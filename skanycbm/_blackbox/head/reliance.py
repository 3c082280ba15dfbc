"""How far a head's output moves along the direction that goes with a concept, given the target.

The concept's direction is its slope when the embedding is regressed on it and the target. Each row
is moved along that to the concept's low and high values, and the head's outputs are compared. For a
quantity, either may give way to its median, since the output may rise or fall at both ends.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from skanycbm._blackbox.head.heads import Frozen, Head, is_pair
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.targets import Target
from skanycbm._numerics.blocks import MEMORY_SIZE, block_length, row_blocks
from skanycbm._numerics.stats.controls import sum_by
from skanycbm._numerics.stats.intervals import UNDEFINED, Estimate, effective_units

MOVED_ROWS = 2048
"""Most rows that are moved, of which the first `RESAMPLED_ROWS` also show the direction's error."""

RESAMPLED_ROWS = 128
N_RESAMPLES = 20

NEGLIGIBLE = 1e-3
"""A change of probability, or of a quantity over its standard deviation, that is no finding.

Rounding alone can move every output the same way, and a test without a size would report that.
"""

DETERMINED = 1e-8
"""A concept with less than this share of its variance left by the target is determined by it."""


def is_determined(values: np.ndarray, residuals: np.ndarray) -> bool:
    return bool(residuals @ residuals <= DETERMINED * len(values) * values.var() + 1e-300)


def narrowed(head: Any, layer: Embeddings, n_outputs: int) -> tuple[Head, Embeddings]:
    """A linear head's own outputs stand for the layer. Moving them is the same, and far quicker."""
    is_linear = head.frozen is not None and is_pair(head.frozen.model)
    if not is_linear or n_outputs >= layer.width or len(layer) * n_outputs > MEMORY_SIZE:
        return head, layer
    outputs = layer.map(head.frozen).reshape(len(layer), -1)
    return replace(head, frozen=Frozen(np.asarray)), Embeddings(outputs)


@dataclass(frozen=True)
class Reliance:
    """On the scale of the audit's influence: total variation, or RMS change over `output_scale`."""

    head: Head
    layer: Embeddings
    target: Target
    units: np.ndarray
    n_outputs: int
    output_scale: float
    rng: np.random.Generator

    def __call__(self, labels: np.ndarray, contrasts: np.ndarray) -> list[Estimate]:
        """For ``(n_samples, n_concepts)`` labels with blanks, and their low and high values."""
        estimates = [UNDEFINED] * labels.shape[1]
        for rows, concepts in labelled_alike(labels):
            # More rows than fit in a few blocks would only sharpen what is sharp already.
            most = max(8 * block_length(self.layer.width), MOVED_ROWS)
            rows = self.rng.permutation(rows)[:most]
            held, embeddings = self.target.held(rows), self.layer[np.sort(rows)]
            embeddings = embeddings[np.argsort(np.argsort(rows))]
            centred = held.residuals(embeddings)
            units = np.unique(self.units[rows], return_inverse=True)[1]
            for concept in concepts:
                values = labels[rows, concept]
                residuals = held.residuals(values[:, None].astype(float))[:, 0]
                if not is_determined(values, residuals):
                    slopes = self._slopes(residuals, centred, units)
                    contrast = self._widest(embeddings, values, contrasts[:, concept], slopes[0])
                    estimates[concept] = self._estimate(
                        embeddings, values, contrast, *slopes, units
                    )
        return estimates

    def _slopes(
        self, residuals: np.ndarray, centred: np.ndarray, units: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The direction, draws of its error by the wild bootstrap, and their degrees of freedom."""
        weights = residuals / (residuals @ residuals)
        direction = weights.astype(centred.dtype) @ centred
        leverage = np.bincount(units, weights * residuals)
        signs = self.rng.choice([-1.0, 1.0], (N_RESAMPLES, len(leverage)))
        draws = (signs / np.sqrt(1 - leverage.clip(max=0.9)))[:, units] * weights
        errors = draws.astype(centred.dtype) @ centred - np.outer(draws @ residuals, direction)
        return direction, errors.astype(centred.dtype), effective_units(leverage) - 1

    def _moves(
        self, embeddings: np.ndarray, steps: np.ndarray, directions: np.ndarray
    ) -> np.ndarray:
        """``(n_directions, n_rows)`` distances between two `steps`; squared, for a regressor."""
        pairs = np.indices((len(directions), len(embeddings))).reshape(2, -1)
        steps, parts = steps.astype(embeddings.dtype), []
        for cut in row_blocks(pairs.shape[1], max(directions.shape[1], self.n_outputs)):
            along, rows = pairs[:, cut]
            low, high = (embeddings[rows] + s[rows, None] * directions[along] for s in steps)
            parts.append(self.head.distance(self.head.outputs(high), self.head.outputs(low)))
        distances = np.hstack(parts).reshape(len(directions), -1)
        return distances if self.head.gives_probabilities else (distances / self.output_scale) ** 2

    def _widest(
        self, embeddings: np.ndarray, values: np.ndarray, ends: np.ndarray, direction: np.ndarray
    ) -> np.ndarray:
        """The two of the `ends` and the median between which the output moves most."""
        low, middle, high = ends[0], np.median(values), ends[1]
        if not low < middle < high:
            return ends
        options, few = np.array([[low, high], [low, middle], [middle, high]]), slice(RESAMPLED_ROWS)
        steps = (option[:, None] - values[few] for option in options)
        sizes = [self._moves(embeddings[few], step, direction[None]).mean() for step in steps]
        return options[np.argmax(sizes)]

    def _estimate(
        self,
        embeddings: np.ndarray,
        values: np.ndarray,
        contrast: np.ndarray,
        direction: np.ndarray,
        errors: np.ndarray,
        freedom: float,
        units: np.ndarray,
    ) -> Estimate:
        def moves(directions: np.ndarray, n_rows: int) -> np.ndarray:
            return self._moves(embeddings[:n_rows], contrast[:, None] - values[:n_rows], directions)

        def size(distances: np.ndarray) -> np.ndarray:
            return distances.mean(axis=1) ** (1 if self.head.gives_probabilities else 0.5)

        each = moves(direction[None], MOVED_ROWS)
        raw = size(each).item()
        resampled = size(moves(np.vstack([direction + errors, errors]), RESAMPLED_ROWS))
        shaken, noise = resampled[:N_RESAMPLES], np.sqrt(np.mean(resampled[N_RESAMPLES:] ** 2))
        # Which rows were moved matters too. A root's error is half that of its square.
        moved = np.unique(units[: each.size], return_inverse=True)[1]
        shares = np.bincount(moved) / each.size
        by_unit = sum_by(moved, (each - each.mean()).T)[:, 0] / (1 - shares.clip(max=0.9))
        sampling = np.linalg.norm(by_unit) / each.size
        sampling /= 1 if self.head.gives_probabilities else 2 * max(raw, 1e-12)
        error = np.sqrt(np.mean((shaken - size(each[:, :RESAMPLED_ROWS])) ** 2) + sampling**2)
        freedom = min(freedom, effective_units(shares) - 1)
        reach = stdtrit(min(max(freedom, 1), N_RESAMPLES), 0.975) * error
        # A direction that is pure error moves the output too, and adds to the rest in squares.
        score, low = (np.sqrt(max(max(x, 0) ** 2 - noise**2, 0)) for x in (raw, raw - reach))
        highest = 1.0 if self.head.gives_probabilities else np.inf
        return Estimate(score, low, min(raw + reach, highest))


def labelled_alike(labels: np.ndarray) -> list[tuple[np.ndarray, list[int]]]:
    """The concepts that are labelled on the same rows, with those rows."""
    by_rows: dict[bytes, tuple[np.ndarray, list[int]]] = {}
    for concept, column in enumerate(labels.T):
        known = ~np.isnan(column)
        if known.sum() > 1:
            key = np.packbits(known).tobytes()
            by_rows.setdefault(key, (np.flatnonzero(known), []))[1].append(concept)
    return list(by_rows.values())
