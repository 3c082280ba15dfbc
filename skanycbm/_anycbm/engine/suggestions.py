"""Which concept group to ask a person about next. No policy sees an answer before asking."""

import numpy as np

from skanycbm._anycbm.engine.detour import Block, Inputs
from skanycbm._data.concepts.corrections import Corrections
from skanycbm._numerics.blocks import row_blocks

POLICIES = ("random", "uncertainty", "expected_change")


def suggest(
    inputs: Inputs, corrections: Corrections, policy: str, rng: np.random.Generator
) -> np.ndarray:
    """The name of each row's next concept group, or None."""
    names = np.array([*inputs.detour.schema.groups, None], dtype=object)

    def next_question(block: Block) -> np.ndarray:
        asked, given = corrections.mask[block.rows], corrections.given(block.rows)
        random_priority = rng.random((len(block), len(names) - 1))
        return names[choose(block, asked, given, policy, random_priority)]

    return inputs.over_blocks(next_question)


def choose(
    block: Block, asked: np.ndarray, given: np.ndarray, policy: str, random_priority: np.ndarray
) -> np.ndarray:
    """Each row's next concept group, or -1 if none is left.

    `asked` masks the concepts already put to a person, and `given` holds the answers.
    `random_priority` has one number per row and concept group.
    """
    schema, profile = block.detour.schema, block.detour.profile
    asked = asked.copy()
    for members in schema.exclusive:
        asked[np.nansum(given[:, members], axis=1) >= 1, members] = True
    priority = random_priority
    if policy != "random":
        useful, beliefs = ~asked & profile.varies, block.correct(given)
        single = beliefs.astype(np.float32)
        entropy = schema.by_kind(
            lambda kind, columns: kind.uncertainty(single[:, columns], profile.take(columns))
        )
        priority = schema.sum_by_group(entropy * useful)
        if policy == "expected_change":
            change = _expected_change(block, useful, given, beliefs)
            # Entropy breaks the ties among concept groups whose answers are all but certain.
            priority = schema.sum_by_group(change) + 1e-9 * priority
    is_open = schema.sum_by_group(~asked) > 0
    return np.where(is_open.any(axis=1), np.where(is_open, priority, -1).argmax(axis=1), -1)


def _expected_change(
    block: Block, useful: np.ndarray, given: np.ndarray, beliefs: np.ndarray
) -> np.ndarray:
    """How far each concept's answer would move the output, weighted by the answer's chance."""
    detour, now, change = block.detour, block.outputs(beliefs), np.zeros_like(beliefs)
    both = detour.schema.by_kind(
        lambda kind, columns: kind.answers(beliefs[:, columns], detour.profile.take(columns))
    )
    for answers, chances in both:
        all_rows, all_concepts = np.nonzero(useful & (chances > 0))
        for cut in row_blocks(len(all_rows), detour.width):
            rows, concepts = all_rows[cut], all_concepts[cut]
            part, supposed = block.take(rows), given[rows]
            supposed[np.arange(len(rows)), concepts] = answers[rows, concepts]
            moved = detour.head.distance(part.outputs(part.correct(supposed)), now[rows])
            change[rows, concepts] += chances[rows, concepts] * moved
    return change
