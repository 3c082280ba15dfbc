"""Reading a concept from the layer, its given column and the answers, and what to ask next."""

import hashlib
import warnings
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from skanycbm._data.embeddings import Embeddings, gather
from skanycbm._numerics.blocks import MEMORY_SIZE
from skanycbm._numerics.solvers.bayes import Posterior, fit_answers
from skanycbm._pages.teach.lessons import SCREEN_SIZE, Lesson, Screen
from skanycbm._probing.probe import ConceptProbe

TOP_SHARE = 0.1

POOL_SIZE = 16_384
"""Screens are drawn from at most this many random rows, which are held in memory."""

MOST_PROBED = 2000

MOST_ANSWERS = 2000
"""The latest that a reading is fitted on. Its cost grows with their cube."""

N_EXAMPLES = 6


class Offer(NamedTuple):
    """The next screen, and the rows that the concept is strongest in, which are never on it."""

    rows: np.ndarray
    top: np.ndarray
    is_test: bool
    examples: np.ndarray
    again: Screen | None = None
    """The screen that was taken back, if this is it."""


class Learner:
    def __init__(self, layer: Embeddings, given: pd.DataFrame, seed: int = 0) -> None:
        self.layer, self.given, self.seed = layer, given, seed
        size = max(min(POOL_SIZE, MEMORY_SIZE // layer.width), 10 * SCREEN_SIZE)
        self.pool = np.sort(np.random.default_rng(seed).permutation(len(layer))[:size])
        rows = layer[self.pool]
        self.mean = rows.mean(axis=0)
        self.unit = np.sqrt(rows.var(axis=0).sum())
        self.pool_rows = self.scaled(rows)
        self.probe = cache(self._probe)

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.mean) / self.unit

    def _probe(self, column: str | None) -> Callable[[np.ndarray], np.ndarray]:
        """The given column as it is read from scaled rows; 0.5 if there is none to learn from."""
        if column is None or self.given[column].nunique() < 2:
            return lambda rows: np.full(len(rows), 0.5)
        known = np.flatnonzero(self.given[column].notna())
        known = np.sort(np.random.default_rng(self.seed).permutation(known)[:MOST_PROBED])
        probe = ConceptProbe(random_state=self.seed)
        with warnings.catch_warnings(action="ignore"):
            probe.fit(self.scaled(self.layer[known]), self.given[[column]].iloc[known])
        return lambda rows: expit(rows @ probe.coef_[0].astype(rows.dtype) + probe.intercept_[0])

    def start(self, lesson: Lesson, rows: np.ndarray, scaled: np.ndarray) -> np.ndarray:
        """The given column in these rows, and its reading from the layer where it is blank."""
        values = np.full(len(rows), np.nan)
        if lesson.column is not None:
            values = self.given[lesson.column].to_numpy(float)[rows]
        if (is_blank := np.isnan(values)).any():
            values = np.where(is_blank, self.probe(lesson.column)(scaled), values)
        return values

    def posterior(self, lesson: Lesson) -> Posterior:
        answers = lesson.answers().dropna().tail(MOST_ANSWERS)
        rows = answers.index.to_numpy()
        scaled = self.scaled(self.layer[rows])
        return fit_answers(scaled, self.start(lesson, rows, scaled), answers.to_numpy())

    def column(self, lesson: Lesson) -> np.ndarray:
        """Every row's value in [0, 1]. Without answers it is the given column, blanks and all."""
        if (answers := lesson.answers().dropna()).empty:
            given = np.nan if lesson.column is None else self.given[lesson.column]
            return np.array(np.broadcast_to(given, len(self.layer)), dtype=float)
        posterior, positions = self.posterior(lesson), np.arange(len(self.layer))

        def read(rows: slice, block: np.ndarray) -> tuple[slice, np.ndarray]:
            scaled = self.scaled(block)
            return rows, posterior(scaled, self.start(lesson, positions[rows], scaled))

        blocks = self.layer.blocks(width=len(posterior.rows))
        values = expit(gather((read(*part) for part in blocks), len(self.layer)))
        values[answers.index] = answers
        return values

    def offer(self, lesson: Lesson) -> Offer:
        """The same lesson always gets the same, and a screen that was taken back comes again."""
        is_test = lesson.digest is not None and lesson.test is None
        # A test does not need it, but this fits the probe before anyone waits for a second screen.
        start = self.start(lesson, self.pool, self.pool_rows)
        if is_test:
            known = self.given[lesson.column].dropna()
            rows, scores = known.index.to_numpy(), known.to_numpy()
        else:
            rows, scores = self.pool, self.posterior(lesson)(self.pool_rows, start)
        name_seed = int(hashlib.sha256(repr(lesson.origin).encode()).hexdigest()[:8], 16)
        rng = np.random.default_rng([self.seed, name_seed, len(lesson.screens)])
        is_new = ~np.isin(rows, lesson.answers().index)
        offer = _draw(rows[is_new], scores[is_new], rng, is_test=is_test)
        again = lesson.withdrawn[-1] if lesson.withdrawn else None
        if again is None or (is_test and again.tests != lesson.digest):
            return offer
        examples = offer.examples[~np.isin(offer.examples, again.rows)]
        return Offer(again.rows, again.top, is_test, examples, again)

    def given_examples(self, lesson: Lesson) -> np.ndarray:
        """The rows that the given column is strongest in, whatever has been taught since."""
        return self.offer(Lesson(lesson.name, lesson.column, lesson.digest)).examples


def _draw(
    rows: np.ndarray, scores: np.ndarray, rng: np.random.Generator, *, is_test: bool
) -> Offer:
    """Half from the top tenth and half from the rest, shuffled."""
    order = np.lexsort((rng.random(len(rows)), -scores))
    n_top = min(max(round(TOP_SHARE * len(rows)), SCREEN_SIZE // 2 + N_EXAMPLES), len(rows) // 2)
    # A row that ties with the lowest is not near the top, however few others are.
    n_top = min(n_top, int((scores > scores.min(initial=np.inf)).sum()))
    n_examples = min(N_EXAMPLES, max(n_top - SCREEN_SIZE // 2, 0))
    top = rng.permutation(order[n_examples:n_top])[: SCREEN_SIZE // 2]
    others = rng.permutation(order[n_top:])[: SCREEN_SIZE - len(top)]
    chosen = rng.permutation(np.r_[top, others])
    return Offer(rows[chosen], np.isin(chosen, top), is_test, rows[order[:n_examples]])
