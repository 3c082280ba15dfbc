"""Editing a table: a column takes another row's value."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._editing.edits.kinds import Custom, Edit, Swap
from skanycbm._explain.editors.base import Edited, Editor
from skanycbm._messages.arguments import is_whole

QUANTILES = 0.1, 0.3, 0.5, 0.7, 0.9
MOST_LEVELS = 8

ANOTHER = "another row's"


@dataclass(frozen=True, eq=False, repr=False)
class ColumnEditor(Editor):
    table: pd.DataFrame
    """A sample of the rows. An array's columns are their positions."""
    columns: dict[str, Hashable]
    """By concept."""

    @classmethod
    def of(cls, table: pd.DataFrame, columns: dict[str, Hashable]) -> "ColumnEditor":
        return cls(pd.DataFrame(True, table.index, list(columns)), table, columns)

    def spread(self) -> pd.Series:
        """Drawing from the other rows already weighs each value by how common it is."""
        return pd.Series(1.0, self.presence.columns)

    def edited(self, concept: str, row: int, value: Any, rng: np.random.Generator) -> Edited:
        """The control is the row itself, which only a model that is partly random minds."""
        # One row's draws would be the same for each column, and those of its copies too.
        rng = np.random.default_rng([int(rng.integers(2**31)), row])
        return Edited(self.redrawn([self.columns[concept]], value, rng)[ANOTHER], value, row)

    def redrawn(self, columns: Sequence[Hashable], value: Any, rng: np.random.Generator) -> Any:
        """A row, and a copy that has these columns of another."""
        edited, other = value.copy(), rng.integers(len(self.table))
        for column in columns:
            edited[column] = self.table[column].iloc[other]
        return {"its own": value, ANOTHER: edited}

    def edit(self, concepts: Sequence[str], name: str, *, can_put_in: bool = True) -> Edit:
        """A `Swap` where there is one, since that can be saved."""
        column, *others = columns = [self.columns[concept] for concept in concepts]
        values = _usual_values(self.table[column])
        if len(values) > 1 and not others and (isinstance(column, str) or is_whole(column)):
            return Swap(values, column=column, name=name)
        return Custom(partial(self.redrawn, columns), name=name)


def _usual_values(column: pd.Series) -> list[Any]:
    """A few numbers or words that stand for the column, if there are such."""
    cells = column.dropna().astype(object).infer_objects()
    if cells.dtype.kind in "biuf":
        finite = cells[np.isfinite(cells.to_numpy(float))]
        blank = [None] if column.isna().mean() >= QUANTILES[0] else []
        return [*_usual_numbers(finite), *blank] if len(finite) else []
    shares = cells.value_counts(normalize=True).head(MOST_LEVELS)
    words = {
        word.casefold(): word for word in shares.index if isinstance(word, str) and word.strip()
    }
    return list(words.values()) if shares[list(words.values())].sum() >= 0.5 else []


def _usual_numbers(cells: pd.Series) -> list[Any]:
    numbers = np.sort(cells.to_numpy())
    usual = np.unique(np.quantile(numbers, QUANTILES, method="nearest"))
    if len(usual) == 1:
        return np.unique(numbers[[0, -1]]).tolist()
    if cells.dtype.kind == "f" and cells.nunique() > MOST_LEVELS:
        # A sentence names them, so they keep two digits of the least step between them.
        usual = usual.round(max(1 - int(np.floor(np.log10(np.diff(usual).min()))), 0))
    return usual.tolist()
