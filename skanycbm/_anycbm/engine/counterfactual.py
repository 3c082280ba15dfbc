"""The fewest changes to a row's concept groups that give another prediction.

A beam search adds one change at a time. While the combinations are few it keeps them all, and is
then exhaustive.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._anycbm.engine.detour import Block, Detour, Inputs
from skanycbm._blackbox.head.heads import ClassifierHead, Head
from skanycbm._data.concepts.answers import as_answer, possible_answers
from skanycbm._data.rows import Rows
from skanycbm._messages.arguments import COUNT, as_list, check_value
from skanycbm._messages.wording import brief
from skanycbm._numerics.blocks import row_blocks

TRIALS = 1 << 14
"""About how many combinations are tried for each row and number of changes."""

NARROWEST_BEAM = 4

Goal = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From embeddings to whether each meets the target, and a score that rises towards it."""


class GroupChange(NamedTuple):
    group: str
    values: np.ndarray
    """Those of the concept group's members."""


def counterfactual(
    inputs: Inputs,
    target: Any,
    output: Any,
    fixed: Any,
    max_changes: Any,
    given: np.ndarray | None = None,
) -> pd.DataFrame:
    """`given` has corrections that every row starts from, and NaN elsewhere."""
    check_value("max_changes", max_changes, COUNT)
    detour, schema = inputs.detour, inputs.detour.schema
    if isinstance(detour.head, ClassifierHead):
        goal_of = _class_goals(detour.head, target, output, inputs.rows)
    else:
        goal_of = _range_goals(detour.head, target, output)
    given = np.full(len(schema.names), np.nan) if given is None else given
    search = Search(detour, _possible_changes(detour, fixed), int(max_changes), given)
    lines: list[tuple[int, str | None, Any, Any]] = []
    for block in inputs.blocks():
        for index, row in enumerate(range(block.rows.start, block.rows.stop)):
            alone = block.take(np.array([index]))
            believed = alone.correct(given[None])
            now = alone.embed(believed)
            goal = goal_of(row, now)
            if goal(now)[0].item():
                lines.append((row, None, None, None))
                continue
            for group, values in search.shortest(alone, goal):
                read = believed[0, schema.groups[group]]
                old, new = (as_answer(schema, group, part) for part in (read, values))
                lines.append((row, group, old, new))
    columns = ["row", "concept_group", "value", "new_value"]
    return inputs.with_ids(pd.DataFrame(lines, columns=columns, dtype=object).astype({"row": int}))


def _possible_changes(detour: Detour, fixed: Any) -> list[GroupChange]:
    schema, profile = detour.schema, detour.profile
    free = np.ones(len(schema.names), dtype=bool)
    for name in as_list(fixed):
        free[schema.members(name, "fixed")] = False
    return [
        GroupChange(group, values)
        for group, members in schema.groups.items()
        if free[members].all() and profile.varies[members].any()
        for values in possible_answers(schema, profile, detour.combinations, group)
    ]


@dataclass(frozen=True)
class Search:
    """A combination is a row of positions in `changes`."""

    detour: Detour
    changes: list[GroupChange]
    max_changes: int
    given: np.ndarray

    @cached_property
    def _groups(self) -> np.ndarray:
        return np.unique([change.group for change in self.changes], return_inverse=True)[1]

    @cached_property
    def _settings(self) -> tuple[np.ndarray, np.ndarray]:
        """Each change's concepts and their values, repeated to the width of the widest."""
        groups, width = self.detour.schema.groups, max(len(values) for _, values in self.changes)
        members = [np.resize(groups[group], width) for group, _ in self.changes]
        values = [np.resize(change.values, width) for change in self.changes]
        return np.array(members), np.array(values)

    def shortest(self, row: Block, goal: Goal) -> list[GroupChange]:
        """The changes for a block of one row; none if the search fails."""
        beam, groups = np.empty((1, 0), dtype=int), self._groups
        for _ in range(self.max_changes):
            parent, added = np.nonzero((groups[beam][:, :, None] != groups).all(axis=1))
            if len(parent) == 0:
                break
            tried = np.unique(np.sort(np.column_stack([beam[parent], added]), axis=1), axis=0)
            met, progress = self._try(row, tried, goal)
            if met.any():
                # Of equally short answers: the least move of quantities, then the safest.
                moves = self._moves(row.predicted[0])[tried[met]].sum(axis=1)
                best = tried[met][np.lexsort((-progress[met], moves))[0]]
                return [self.changes[index] for index in best]
            width = max(TRIALS // len(self.changes), NARROWEST_BEAM)
            beam = tried[np.argsort(-progress, kind="stable")[:width]]
        return []

    def _try(self, row: Block, tried: np.ndarray, goal: Goal) -> tuple[np.ndarray, np.ndarray]:
        members, values = self._settings
        met, progress = np.empty(len(tried), dtype=bool), np.empty(len(tried))
        for cut in row_blocks(len(tried), self.detour.width):
            part = tried[cut]
            given = np.tile(self.given, (len(part), 1))
            given[np.arange(len(part))[:, None, None], members[part]] = values[part]
            copies = row.take(np.zeros(len(part), dtype=int))
            met[cut], progress[cut] = goal(copies.embed(copies.correct(given)))
        return met, progress

    def _moves(self, predicted: np.ndarray) -> np.ndarray:
        """How many standard deviations each change moves its quantities by."""
        schema = self.detour.schema
        gain = schema.continuous / self.detour.profile.scale
        pairs = ((schema.groups[group], values) for group, values in self.changes)
        return np.array([abs(new - predicted[members]) @ gain[members] for members, new in pairs])


def _class_goals(
    head: ClassifierHead, target: Any, output: Any, rows: Rows
) -> Callable[[int, np.ndarray], Goal]:
    if output is not None:
        raise ValueError("output picks one of a regressor's outputs. Name a class with target.")
    labels = rows.array(target, "target", object)
    if labels.shape not in ((), (len(rows),)):
        raise ValueError(
            f"target has shape {labels.shape}. Give one class, or one for each of the {len(rows)} "
            "rows."
        )
    wanted = [] if target is None else [head.position_of(label, "target") for label in labels.flat]

    def goal_of(row: int, now: np.ndarray) -> Goal:
        position = wanted[row if labels.ndim else 0] if wanted else head.positions(now).item()

        def goal(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            outputs = head.outputs(embeddings)
            chosen = head.positions(embeddings, outputs) == position
            rival = np.delete(outputs, position, axis=1).max(axis=1)
            margin = np.log(outputs[:, position] + 1e-300) - np.log(rival + 1e-300)
            return (chosen, margin) if wanted else (~chosen, -margin)

        return goal

    return goal_of


def _range_goals(head: Head, target: Any, output: Any) -> Callable[[int, np.ndarray], Goal]:
    ends, low, high = as_list(target), np.nan, np.nan
    if len(ends) == 2 and all(isinstance(end, Real | None) for end in ends):
        low, high = -np.inf if ends[0] is None else ends[0], np.inf if ends[1] is None else ends[1]
    if not low < high:
        raise ValueError(
            f"target={brief(target)} is no range. A regressor needs (low, high) with low < high; "
            "None leaves an end open."
        )

    def goal(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs = head.outputs(embeddings)
        values = outputs[:, head.column(output, embeddings, outputs)].astype(float)
        margin = np.minimum(values - low, high - values)
        return margin >= 0, margin

    return lambda row, now: goal
