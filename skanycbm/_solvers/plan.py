"""Which fits are solved together, and on which kind of design.

Costs are rough counts of floating-point operations. They only have to tell the regimes apart: many
concepts repay a decomposition of their own rows, and few are cheapest as columns over one copy.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from skanycbm._solvers import blocks
from skanycbm._solvers.shared import n_sample_rows

ITERATIONS, SEARCH_ITERATIONS = 20, 50
"""Those of a typical fit, and what the search for C adds."""

CALL = 4e7
"""What Python adds to an iteration."""

READ, ELEMENTWISE, EIGH = 10, 150, 30
"""Reading the features costs as much as `READ` columns, a column's loss as much as `ELEMENTWISE`
operations a row, and an eigendecomposition `EIGH` times its side cubed."""

FEWER_ITERATIONS = 0.7
"""What is left of them in an eigenbasis."""

NEGLIGIBLE = 5e9
"""Up to this much is spent on giving every set of labelled rows its own eigenbasis."""

SETUP_SHARE = 0.25
"""The most that a preconditioner may cost, as a share of the iterations."""

RANKS = 32, 64, 128, 256, 512, 1024


class Group(NamedTuple):
    """Some fits of some concepts. `rank` is the preconditioner's, or None for an eigenbasis."""

    fits: np.ndarray
    concepts: np.ndarray
    rank: int | None


class Costs(NamedTuple):
    n_features: int
    iterations: int

    def solving(self, n_rows: float, width: int, n_columns: int) -> float:
        return self.iterations * (n_rows * (4 * width + ELEMENTWISE) * (n_columns + READ) + CALL)

    def eigenbasis(self, n_rows: float, n_columns: int) -> float:
        side = int(min(n_rows, self.n_features))
        if n_rows * self.n_features > blocks.MEMORY_SIZE:
            return np.inf
        products = (3 if n_rows > side else 1) * n_rows * self.n_features * side
        return products + EIGH * side**3 + FEWER_ITERATIONS * self.solving(n_rows, side, n_columns)

    def shared(self, n_rows: float, n_columns: int) -> tuple[float, int]:
        """The cost, and the highest rank that is worth its own."""
        width = self.n_features
        solving = self.solving(n_rows, width, n_columns)
        ranks = [rank for rank in RANKS if 2 * rank < width and 4 * rank <= n_rows]
        options: list[tuple[float, int]] = []
        for rank in [*(ranks or [min(RANKS[0], width)]), width]:
            setup = (
                (1 if rank == width else 4) * min(n_sample_rows(rank, width), n_rows) * width * rank
            )
            setup += EIGH * rank**3 + self.iterations * 4 * rank * width * n_columns
            if not options or setup < SETUP_SHARE * solving:
                options.append((solving + setup, rank))
        return options[-1]


def plan(members: np.ndarray, known: np.ndarray, n_features: int, searches: bool) -> list[Group]:
    """`members` marks each fit's rows and `known` each concept's, both with rows last."""
    costs = Costs(n_features, ITERATIONS + SEARCH_ITERATIONS * searches)
    patterns = row_codes(known)
    alike = [np.flatnonzero(patterns == code) for code in range(patterns.max() + 1)]
    alone = [_options(costs, members & known[own[0]], own, alike=True) for own in alike]
    best = [min(options, key=lambda option: option[0]) for options in alone]
    chosen = best
    if len(alike) > 1:
        everything = np.arange(len(known))
        each = min(cost for cost, _ in _options(costs, members, everything, alike=False)) / len(
            known
        )
        joins = [cost > each * len(own) for (cost, _), own in zip(best, alike, strict=True)]
        if sum(joins) > 1:
            pooled = everything[np.array(joins)[patterns]]
            options = _options(costs, members & known[pooled].any(axis=0), pooled, alike=False)
            chosen = [option for option, joined in zip(best, joins, strict=True) if not joined]
            chosen.append(min(options, key=lambda option: option[0]))
    exact = [options[0] for options in alone]
    if sum(cost for cost, _ in exact) < sum(cost for cost, _ in chosen) + NEGLIGIBLE:
        chosen = exact
    return [group for _, groups in chosen for group in groups]


def _options(
    costs: Costs, members: np.ndarray, concepts: np.ndarray, *, alike: bool
) -> list[tuple[float, list[Group]]]:
    """Each fit in its eigenbasis, if the concepts' rows are `alike`; each alone; all together."""
    sizes, n_concepts = np.count_nonzero(members, axis=1), len(concepts)
    fits = np.flatnonzero(sizes)

    def each_fit(exact: bool) -> Iterator[tuple[float, Group]]:
        for fit in fits:
            cost, rank = (
                (costs.eigenbasis(sizes[fit], n_concepts), None)
                if exact
                else costs.shared(sizes[fit], n_concepts)
            )
            yield cost, Group(np.array([fit]), concepts, rank)

    options = []
    for exact in [True] * alike + [False]:
        found = list(each_fit(exact))
        options.append((sum(cost for cost, _ in found), [group for _, group in found]))
    if len(fits) > 1:
        cost, rank = costs.shared(members.any(axis=0).sum(), n_concepts * len(fits))
        options.append((cost, [Group(fits, concepts, rank)]))
    return options


def row_codes(masks: np.ndarray) -> np.ndarray:
    """A code from 0 for each row, equal where the rows are."""
    keys = [row.tobytes() for row in np.packbits(masks, axis=1)]
    return pd.factorize(np.array(keys, dtype=object))[0]
