"""Proposing unnamed concepts: splits of the rows, within each class, that follow the mistakes.

EM finds such a split whether or not there is a shortcut, so a person has to judge each one.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import expit

from skanycbm._blackbox.head.heads import BlackBox
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.targets import Target
from skanycbm._numerics.blocks import block_length
from skanycbm._numerics.solvers.mixture import HiddenConcept, Mixture
from skanycbm._numerics.stats.controls import Control
from skanycbm._shortcuts.finding.black_box import Answers

MOST_STARTS = 12
N_EXAMPLES = 8

SAME = 0.9
"""Two candidates that are so correlated within classes are one."""


def discover(
    box: BlackBox, answers: Answers, target: Target, count: int, rng: np.random.Generator
) -> np.ndarray:
    """``(n_samples, n_candidates)`` log-odds of up to `count` concepts, the clearest first."""
    n_samples, most = len(box.layer), max(min(4 * block_length(box.layer.width), 30_000), 2000)
    rows, held = np.sort(rng.permutation(n_samples)[:most]), target.held()
    mixture = Mixture.of(box.layer.take(rows), target.held(rows).residuals)
    candidates = [mixture.fit(start[rows]) for start in _starts(answers, target, count)]
    distinct: list[np.ndarray] = []
    residuals: list[np.ndarray] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.evidence):
        log_odds = _for_every_row(candidate, rows, box.layer, held)
        residual = held.residuals(expit(log_odds)[:, None])[:, 0]
        length = np.linalg.norm(residual)
        if length >= 1 and all(abs(residual @ other) < SAME * length for other in residuals):
            distinct.append(log_odds)
            residuals.append(residual / length)
    return np.reshape(distinct[:count], (-1, n_samples)).T


def _for_every_row(
    candidate: HiddenConcept, rows: np.ndarray, layer: Embeddings, held: Control
) -> np.ndarray:
    """The log-odds of a candidate fitted on `rows`: its reader's part, and the target's."""
    if len(rows) == len(layer):
        return candidate.log_odds
    origin = layer[:1]
    read = layer.map(lambda block: (block - origin) @ candidate.reader)
    return read + held.extend(rows, candidate.log_odds - read[rows])


def _starts(answers: Answers, target: Target, count: int) -> Iterator[np.ndarray]:
    """The model's own answers, which carry the shortcut where they depart from the target."""
    if target.classifies:
        wrong = pd.Series(answers.predictions[answers.errors]).value_counts()
        two = target.values.max() == 1
        for label in wrong.index[: 1 if two else min(2 * count + 1, MOST_STARTS)]:
            yield answers.predictions == label
        # A shortcut may also make every class harder, as blur does.
        if count > 1 and len(wrong):
            yield answers.errors
        return
    residuals = target.held().residuals(answers.outputs)
    for column in residuals.T[:MOST_STARTS]:
        deviation = column.std()
        yield from (column > cut * deviation for cut in (0, 1.5, -1.5))


def examples(log_odds: np.ndarray, names: list[str], strata: np.ndarray) -> pd.DataFrame:
    """Each side's most typical rows, taken from the classes in turn so that those do not show."""
    lines = []
    for name, column in zip(names, log_odds.T, strict=True):
        for side, sureness in (0, -column), (1, column):
            rows = np.flatnonzero(sureness > 0)
            rows = rows[np.argsort(-sureness[rows], kind="stable")]
            turn = pd.Series(rows).groupby(strata[rows]).cumcount().to_numpy()
            typical = rows[np.argsort(turn, kind="stable")[:N_EXAMPLES]]
            lines += [(name, side, row) for row in typical]
    return pd.DataFrame(lines, columns=["concept", "side", "row"]).astype({"side": int, "row": int})
