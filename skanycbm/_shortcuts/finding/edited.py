"""What edited inputs show: how the output changes between versions of one input."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._blackbox.head.heads import BlackBox
from skanycbm._blackbox.head.reliance import NEGLIGIBLE
from skanycbm._data.concepts.schema import Schema
from skanycbm._numerics.blocks import row_blocks
from skanycbm._numerics.stats import intervals
from skanycbm._numerics.stats.controls import sum_by
from skanycbm._numerics.stats.intervals import Means
from skanycbm._numerics.stats.significance import adjust
from skanycbm._shortcuts.finding.black_box import Answers

NEVER_VARIES = "it never varies within a set of pairs"
TOGETHER = "it varies only together with another concept, so the figures are for both"
NO_DIRECTION = "undecided: the edit moves the output, but in no direction that is clear of chance"

SIZEABLE = 0.05
"""A reliance surely above this is never shown as a plain no."""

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
        return self.box.layer.map(self.box.head.outputs, self.box.n_outputs)

    @property
    def n_tests(self) -> int:
        """The effects on two classes are one effect, with either sign."""
        n_outputs = self.outputs.shape[1]
        return 1 if self.box.head.classifies and n_outputs == 2 else n_outputs

    @cached_property
    def least_error(self) -> np.ndarray | float:
        """For each output, the standard error at which a 95% interval hides what is negligible."""
        if self.box.head.gives_probabilities:
            return NEGLIGIBLE / 2
        rounding = np.spacing(np.abs(self.outputs).max(axis=0))
        return NEGLIGIBLE / 2 * self.outputs.std(axis=0, dtype=float) + rounding

    def tables(
        self, schema: Schema, labels: np.ndarray, alpha: float
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A line for each concept, and its effect on each output."""
        notes, reliances, shifts = [], {}, {}
        for concept, (cells, note) in enumerate(self._cells(schema, labels)):
            notes.append(note)
            if note != NEVER_VARIES:
                compared = _compared(cells, labels[:, concept].astype(float))
                reliances[concept], shifts[concept] = self._measure(*compared)
        for span in schema.exclusive:
            levels = shifts.keys() & range(span.start, span.stop)
            shifts |= _steadied({level: shifts[level] for level in levels})
        lines = [(*reliances[c], shift.p_value(self.n_tests)) for c, shift in shifts.items()]
        table = pd.DataFrame(lines, list(shifts), ["reliance", "low", "high", "p_value"], float)
        table = table.reindex(range(len(notes))).assign(note=notes)
        named = list(_columns_and_values(schema))
        effects = [self._effects(*named[c], shift, alpha) for c, shift in shifts.items()]
        return _with_verdicts(table, alpha), pd.concat(effects or [no_effects()], ignore_index=True)

    def _effects(self, concept: str, value: Any, shift: Means, alpha: float) -> pd.DataFrame:
        head = self.box.head
        names = getattr(head, "classes", range(len(shift.mean)))
        largest = 1 if head.gives_probabilities else np.inf
        bounds = np.clip(shift.bounds(alpha, self.n_tests), -largest, largest)
        columns = concept, value, names, shift.mean, *bounds
        return pd.DataFrame(dict(zip(EFFECT_COLUMNS, columns, strict=True)))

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

    def _measure(self, higher: np.ndarray, lower: np.ndarray) -> tuple[Any, Means]:
        """The size of the change with its bounds, and each output's shift. Sets weigh alike."""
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
        effects = effects._replace(error=np.maximum(effects.error, self.least_error))
        if head.gives_probabilities:
            mean_distances = np.bincount(sets, distances) / sizes
            return intervals.share(mean_distances, None, units), effects
        squares = np.bincount(sets, (distances / self.answers.output_scale) ** 2) / sizes
        return np.sqrt(intervals.positive(squares, None, units)), effects


def _steadied(levels: dict[int, Means]) -> dict[int, Means]:
    """A level that varies less between sets than the median level is taken halfway towards that.

    Where changes are skewed, a level that missed the few large ones looks both low and steady.
    Under log-normal noise, this brings false alarms from 10% to 5%.
    """
    spreads = [level.error * level.n_units**0.5 for level in levels.values() if level.n_units > 1]
    usual, steadied = np.median(spreads, axis=0) if spreads else 0, {}
    for concept, level in levels.items():
        halfway = (level.error + usual / level.n_units**0.5) / 2
        steadied[concept] = level._replace(error=np.maximum(level.error, halfway))
    return steadied


def _with_verdicts(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    p_adjusted, is_alone = adjust(table["p_value"].to_numpy(), "fdr_bh"), table["note"] == ""
    relied_on = is_alone & (p_adjusted < alpha)
    notes = table["note"].mask(is_alone & ~relied_on & (table["low"] > SIZEABLE), NO_DIRECTION)
    return table.assign(p_adjusted=p_adjusted, relied_on=relied_on, note=notes)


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
