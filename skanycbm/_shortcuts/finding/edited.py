"""What edited inputs show: how the output changes between versions of one input."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._blackbox.head.heads import BlackBox, ClassifierHead
from skanycbm._data.concepts.schema import Schema
from skanycbm._data.embeddings import gather
from skanycbm._numerics.blocks import row_blocks
from skanycbm._numerics.stats import intervals
from skanycbm._numerics.stats.controls import sum_by
from skanycbm._numerics.stats.significance import adjust, paired_p_value
from skanycbm._shortcuts.finding.black_box import Answers

NEVER_VARIES = "it never varies within a set of pairs"
TOGETHER = "it varies only together with another concept, so the figures are for both"

EFFECT_COLUMNS = ["concept", "value", "output", "effect", "low", "high"]

MOST_PARTNERS = 64
"""In a larger set, each version is compared with this many others."""

MOST_OUTPUTS = 1 << 28
"""Rows × outputs, all of which are held in memory."""


@dataclass(frozen=True)
class Edits:
    """`sets` has each row's set of versions, and `units` the group that its set is in."""

    box: BlackBox
    answers: Answers
    sets: np.ndarray
    units: np.ndarray

    @cached_property
    def outputs(self) -> np.ndarray:
        layer, n_outputs = self.box.layer, self.box.n_outputs
        parts = ((rows, self.box.head.outputs(block)) for rows, block in layer.blocks(n_outputs))
        return gather(parts, len(layer))

    def tables(
        self, schema: Schema, labels: np.ndarray, alpha: float
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A line for each concept, and its effect on each output."""
        head, lines, effects = self.box.head, [], []
        names = head.classes if isinstance(head, ClassifierHead) else range(self.box.n_outputs)
        named = list(_columns_and_values(schema))
        for concept, (cells, note) in enumerate(self._cells(schema, labels)):
            reliance, p_value = [np.nan] * 3, np.nan
            if note != NEVER_VARIES:
                values = labels[:, concept].astype(float)
                reliance, shifts = self._measure(*_compared(cells, values))
                p_value = self._test(cells, values)
                columns = *named[concept], names, *shifts
                effects.append(pd.DataFrame(dict(zip(EFFECT_COLUMNS, columns, strict=True))))
            lines.append((*reliance, p_value, note))
        table = pd.DataFrame(lines, columns=["reliance", "low", "high", "p_value", "note"])
        table["p_adjusted"] = adjust(table["p_value"].to_numpy(), "fdr_bh")
        table["relied_on"] = (table["p_adjusted"] < alpha) & (table["note"] == "")
        return table, pd.concat(effects, ignore_index=True) if effects else no_effects()

    def _cells(self, schema: Schema, labels: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
        """Each concept's codes of the versions that agree in all other concepts, and its note."""
        table = pd.DataFrame(labels)
        hashes = [
            pd.util.hash_pandas_object(table[members].assign(group=group), index=False).to_numpy()
            for group, members in schema.groups.items()
        ]
        # A sum of hashes lets each concept group take its own out again.
        everything = np.sum(hashes, axis=0) + pd.util.hash_array(self.sets)
        for values, group in zip(labels.T, schema.group_index, strict=True):
            cells = pd.factorize(everything - hashes[group])[0]
            if _varies(cells, values).any():
                yield cells, ""
            else:
                yield self.sets, TOGETHER if _varies(self.sets, values).any() else NEVER_VARIES

    def _measure(self, higher: np.ndarray, lower: np.ndarray) -> tuple[Any, np.ndarray]:
        """The size of the change and each output's shift, with their bounds. Sets weigh alike."""
        head = self.box.head
        _, first, sets, sizes = np.unique(
            self.sets[higher], return_index=True, return_inverse=True, return_counts=True
        )
        units = np.unique(self.units[higher[first]], return_inverse=True)[1]
        distances, shifts = np.empty(len(higher)), np.zeros((len(sizes), self.box.n_outputs))
        for cut in row_blocks(len(higher), self.box.n_outputs):
            after, before = self.outputs[higher[cut]], self.outputs[lower[cut]]
            distances[cut] = head.distance(after, before)
            sums = sum_by(sets[cut], after - before)
            shifts[: len(sums)] += sums
        effects = intervals.means(shifts / sizes[:, None], units)
        if head.classifies:
            mean_distances = np.bincount(sets, distances) / sizes
            return intervals.share(mean_distances, None, units), effects.clip(-1, 1)
        squares = np.bincount(sets, (distances / self.answers.output_scale) ** 2) / sizes
        return np.sqrt(intervals.positive(squares, np.ones(len(squares)), units)), effects

    def _test(self, cells: np.ndarray, values: np.ndarray) -> float:
        rows = np.flatnonzero(_varies(cells, values) & ~np.isnan(values))
        units = np.unique(self.units[rows], return_inverse=True)[1]
        return paired_p_value(values[rows], self.answers.outputs[rows], cells[rows], units)


def check_size(box: BlackBox) -> None:
    if len(box.layer) * box.n_outputs > MOST_OUTPUTS:
        raise ValueError(
            f"X has {len(box.layer):,} rows and the head {box.n_outputs:,} outputs, and with pairs "
            f"their product may be at most {MOST_OUTPUTS:,}. Pass fewer sets of versions."
        )


def no_effects() -> pd.DataFrame:
    return pd.DataFrame(columns=EFFECT_COLUMNS)


def _columns_and_values(schema: Schema) -> Iterator[tuple[str, Any]]:
    """What each concept's effect is that of: a level, being present, or being higher."""
    for column in schema.columns:
        values = {"categorical": column["labels"], "binary": [1], "continuous": ["higher"]}
        yield from ((column["name"], value) for value in values[column["kind"]])


def _varies(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Whether each row's cell has two values."""
    by_cell = pd.Series(values).groupby(cells)
    return (by_cell.transform("max") > by_cell.transform("min")).to_numpy()


def _compared(cells: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row that has a higher value than others in its cell, beside each of those."""
    known = np.flatnonzero(~np.isnan(values))
    order = known[np.lexsort((values[known], cells[known]))]
    cell_starts = np.searchsorted(cells[order], cells[order])
    n_lower = pd.Series(values[order]).groupby(cells[order]).rank("min").to_numpy(int) - 1
    n_partners = n_lower.clip(max=MOST_PARTNERS)
    higher = np.arange(len(order)).repeat(n_partners)
    turns = np.arange(len(higher)) - (n_partners.cumsum() - n_partners)[higher]
    lower = cell_starts[higher] + turns * n_lower[higher] // n_partners[higher]
    return order[higher], order[lower]
