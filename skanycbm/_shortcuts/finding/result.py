"""The result of a shortcut study."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from skanycbm._data.rows import Rows
from skanycbm._messages.arguments import check_option
from skanycbm._messages.wording import brief, choices, counted, warn
from skanycbm._report.exhibits import Pictures, read_exhibits
from skanycbm._report.marks import Marked
from skanycbm._report.page import Page, write_report
from skanycbm._report.result import Overview, Result
from skanycbm._report.selection import renamed
from skanycbm._shortcuts.finding.edited import no_effects

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN = 10
"""Concepts that `repr` lists."""


@dataclass(frozen=True, repr=False, eq=False)
class Shortcuts(Result):
    """What `find_shortcuts` found.

    Attributes
    ----------
    table : DataFrame
        One row per ``concept``, in the table's order. ``association`` is its correlation ratio with
        `y`, from 0 to 1. ``worst_slice`` is the (class, value) with the ``worst_score``, on
        ``n_worst`` rows. ``note`` says why a number is missing, or a finding undecided.

        Without pairs, ``reliance`` is how far the output moves along the direction that goes with
        the concept when `y` is held fixed, with the 95% interval from ``low`` to ``high``, and
        ``reliance_unheld`` is the same with nothing held. ``p_value`` is for `y` held.
        ``relied_on`` needs ``p_adjusted < alpha``, and the same finding with nothing held.

        With pairs, ``reliance`` is the measured change between versions, and ``p_value`` is below
        `alpha` just when one of the concept's intervals in `effects` leaves out 0.
    effects : DataFrame
        With pairs, the mean ``effect`` of each ``concept`` and ``value`` on each ``output``, from
        ``low`` to ``high``: on a class's probability, or in a regressor's units. One concept's
        intervals hold together, at the level 1 − `alpha`. A level is compared with the other levels
        in its sets. Without pairs it is empty.
    slices : DataFrame
        The ``score`` of each ``concept``, ``class`` and ``value``, from ``low`` to ``high``, on
        ``n`` rows. Quantities are cut at their quartiles.
    discovered : DataFrame
        One row per row of X, with the model-labelled probability of each candidate ``found0``, …
    examples : DataFrame
        The most typical ``row`` numbers of each candidate ``concept``, on ``side`` 0 and 1.
    metric : {"accuracy", "RMSE"}
        What a slice's score is. A multi-label answer is right if all its labels are.
    score : float
        The model's score on all rows; NaN without `y`.
    alpha : float
        The threshold for ``relied_on``.
    n_sets : int or None
        The number of sets of versions; None without pairs.
    """

    slices: pd.DataFrame
    discovered: pd.DataFrame
    examples: pd.DataFrame
    metric: str
    score: float
    alpha: float
    effects: pd.DataFrame
    n_sets: int | None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A result that an earlier release pickled had no pairs."""
        vars(self).update({"effects": no_effects(), "n_sets": None} | state)

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        concept: str | None = None,
        output: Any = None,
        names: Mapping[Any, str] | None = None,
    ) -> "Axes":
        """Draw the highest reliances or, for one `concept`, its worst slices or its effects.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure, sized to fit.
        concept : str, default=None
            A name in `slices` or, with pairs, in `effects`.
        output : class label or int, default=None
            The output whose effects are drawn; by default the one that moves most.
        names : dict, default=None
            What to show in place of the names of concepts, levels or classes.
        """
        from skanycbm._shortcuts.finding import report

        if output is not None and (concept is None or self.n_sets is None):
            raise ValueError(
                "output is for a concept's effects. Pass concept=, in a study of pairs."
            )
        if concept is None:
            return report.plot_reliance(ax, renamed(self.table, names), self.n_sets is not None)
        table = self.slices if self.n_sets is None else self.effects
        check_option("concept", concept, list(table["concept"].unique()))
        rows = table[table["concept"] == concept]
        if self.n_sets is None:
            return report.plot_slices(ax, renamed(rows, names), self.metric, self.score)
        if output is not None:
            if output not in (known := rows["output"].unique().tolist()):
                raise ValueError(f"output={brief(output)} is no output. {choices(output, known)}")
            rows = rows[rows["output"] == output]
        return report.plot_effects(ax, renamed(rows, names), self.metric, self.alpha)

    def to_html(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        texts: Any = None,
        images: Any = None,
    ) -> None:
        """Write the report as one self-contained page.

        Parameters
        ----------
        path, overwrite
            As in `Result.to_html`.
        texts, images : list of str, or of paths, PIL images or arrays, default=None
            One for each row of X. The report then shows both sides of each candidate.
        """
        exhibits = read_exhibits(texts, images, Rows(len(self.discovered)))
        if exhibits is not None and self.examples.empty:
            warn("The study has no candidates to show. Propose some with discover=1.")
        if isinstance(exhibits, Pictures):
            exhibits.prepare(self.examples["row"].to_numpy())
        shown = [] if exhibits is None else [exhibits.show(row) for row in self.examples["row"]]
        write_report(self._page(examples=shown), path, overwrite)

    def _page(self, examples: Sequence[Marked] = ()) -> Page:
        from skanycbm._shortcuts.finding import report

        return report.page(self, examples)

    def _overview(self) -> Overview:
        table = self.table.sort_values("reliance", ascending=False, kind="stable")
        n_tested = table["p_value"].count()
        shown = ["concept", "association", "reliance", "relied_on", "worst_slice", "worst_score"]
        relied = f"{table['relied_on'].sum()} of {counted(n_tested, 'tested concept')} relied on"
        facts = [relied if n_tested else "no concept was tested"]
        if self.n_sets is not None:
            facts[0] += f", within {counted(self.n_sets, 'set')} of versions"
        if np.isnan(self.score):
            shown = ["concept", "reliance", "low", "high", "relied_on"]
        else:
            facts.append(f"{self.metric} {self.score:.3f} on {len(self.discovered):,} rows")
        first = table.assign(relied_on=verdicts(table))[shown].head(SHOWN)
        counts = table.loc[table["note"] != "", "note"].value_counts()
        notes = [f"{n} of them: {note}" for note, n in counts.items()]
        return Overview(f"Shortcuts: {'; '.join(facts)}", first, len(table), notes)


def verdicts(table: pd.DataFrame) -> np.ndarray:
    """`relied_on` in words, so that what was not tested or is undecided never shows as a no."""
    cases = [table["relied_on"], table["p_value"].isna(), table["note"] != ""]
    return np.select(cases, ["yes", "untested", "undecided"], "no")
