"""Which concept group to ask a person about next. No policy sees an answer before asking."""

import numpy as np
from scipy.special import entr

from skanycbm._concepts.schema import Schema
from skanycbm._detour.detour import Block

POLICIES = ("random", "uncertainty", "expected_change")

NEGLIGIBLE = 0.01
"""An answer less probable than this is not simulated, which spares most of the passes."""


def by_group(schema: Schema, values: np.ndarray) -> np.ndarray:
    """Sum ``(n_samples, n_concepts)`` values within each concept group."""
    order = np.argsort(schema.group_index, kind="stable")
    starts = np.searchsorted(schema.group_index[order], np.arange(len(schema.groups)))
    return np.add.reduceat(values[:, order], starts, axis=1, dtype=float)


def choose(
    block: Block,
    asked: np.ndarray,
    given: np.ndarray,
    beliefs: np.ndarray,
    policy: str,
    realign: bool,
    lots: np.ndarray,
) -> np.ndarray:
    """Each row's next concept group, or -1 if none is left.

    `asked` masks the concepts already put to a person, `given` holds the answers, `beliefs` the
    concepts after them, and `lots` one random number per row and concept group.
    """
    schema = block.detour.schema
    asked = asked.copy()
    for members in schema.exclusive:
        asked[np.nansum(given[:, members], axis=1) >= 1, members] = True
    useful = ~asked & block.detour.varies
    if policy == "random":
        worth = lots
    else:
        binary = np.ones(len(schema.names), dtype=bool)
        for members in schema.exclusive:
            binary[members] = False
        single = beliefs.astype(np.float32)
        worth = by_group(schema, (entr(single) + binary * entr(1 - single)) * useful)
        if policy == "expected_change":
            change = _expected_change(block, useful, given, beliefs, binary, realign)
            # Entropy breaks the ties among concept groups whose answers are all but certain.
            worth = by_group(schema, change) + 1e-9 * worth
    is_open = by_group(schema, ~asked) > 0
    return np.where(is_open.any(axis=1), np.where(is_open, worth, -1).argmax(axis=1), -1)


def _expected_change(
    block: Block,
    useful: np.ndarray,
    given: np.ndarray,
    beliefs: np.ndarray,
    binary: np.ndarray,
    realign: bool,
) -> np.ndarray:
    """How far each concept's answer would move the output, weighted by the answer's chance."""
    now, change = block.outputs(beliefs), np.zeros_like(beliefs)
    in_doubt = useful & (np.minimum(beliefs, 1 - beliefs) > NEGLIGIBLE)
    # A level of an exclusive concept group is one answer; the other levels stand for its "no".
    for answer, cases in (1.0, in_doubt), (0.0, in_doubt & binary):
        all_rows, all_concepts = np.nonzero(cases)
        size = max(len(block), 1024)
        for start in range(0, len(all_rows), size):
            rows, concepts = all_rows[start : start + size], all_concepts[start : start + size]
            part, supposed = block.take(rows), given[rows]
            supposed[np.arange(len(rows)), concepts] = answer
            moved = part.distance(part.outputs(part.correct(supposed, realign)), now[rows])
            change[rows, concepts] += (1 - np.abs(answer - beliefs[rows, concepts])) * moved
    return change
