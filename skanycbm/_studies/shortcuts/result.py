"""The result of a shortcut study."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from skanycbm._messages import check_option

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN = 10
"""Concepts that `repr` lists."""


@dataclass(frozen=True, repr=False, eq=False)
class Shortcuts:
    """What `find_shortcuts` found.

    Attributes
    ----------
    table : DataFrame
        One row per ``concept``, in the table's order. ``association`` is its correlation ratio with
        `y`, from 0 to 1. ``reliance`` is how far the output moves when it changes and `y` does not,
        with the 95% interval from ``low`` to ``high``. ``relied_on`` is ``p_adjusted < alpha``.
        ``worst_slice`` is the (class, value) with the ``worst_score``, on ``n_worst`` rows.
        ``note`` says why a number is missing.
    slices : DataFrame
        The ``score`` of each ``concept``, ``class`` and ``value``, from ``low`` to ``high``, on
        ``n`` rows. Quantities are cut at their quartiles.
    discovered : DataFrame
        One row per row of X, with the model-labelled probability of each candidate ``found0``, …
    examples : DataFrame
        The most typical ``row`` numbers of each candidate ``concept``, on ``side`` 0 and 1.
    metric : {"accuracy", "RMSE"}
        What a slice's score is.
    score : float
        The model's score on all rows.
    alpha : float
        The threshold for ``relied_on``.
    cautions : tuple of str
        The study's warnings, which the report repeats.
    """

    table: pd.DataFrame
    slices: pd.DataFrame
    discovered: pd.DataFrame
    examples: pd.DataFrame
    metric: str
    score: float
    alpha: float
    cautions: tuple[str, ...]

    def plot(self, ax: "Axes | None" = None, *, concept: str | None = None) -> "Axes":
        """Draw the concepts that are relied on most or, for one `concept`, its worst slices."""
        from skanycbm._display import shortcuts

        if concept is None:
            return shortcuts.plot_reliance(ax, self.table)
        check_option("concept", concept, list(self.slices["concept"].unique()))
        slices = self.slices[self.slices["concept"] == concept]
        return shortcuts.plot_slices(ax, slices, self.metric, self.score)

    def to_html(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a self-contained report. Any file but an earlier report needs `overwrite`."""
        from skanycbm._display import shortcuts

        tables = self.table, self.slices, self.examples
        shortcuts.write(path, *tables, self.metric, self.score, self.cautions, overwrite)

    def __repr__(self) -> str:
        table = self.table.sort_values("reliance", ascending=False, kind="stable")
        shown = ["concept", "association", "reliance", "relied_on", "worst_slice", "worst_score"]
        lines = [
            f"Shortcuts: {table['relied_on'].sum()} of {len(table)} concepts relied on; "
            f"{self.metric} {self.score:.3f} on {len(self.discovered):,} rows",
            table[shown]
            .head(SHOWN)
            .to_string(index=False, float_format="{:.3f}".format, na_rep="–", max_colwidth=40),
        ]
        if len(table) > SHOWN:
            lines.append(f"… {len(table) - SHOWN} more in .table")
        notes = table.loc[table["note"] != "", "note"].value_counts()
        return "\n".join([*lines, *(f"{n} of them: {note}" for note, n in notes.items())])
