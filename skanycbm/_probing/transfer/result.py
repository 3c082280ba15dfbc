"""The result of a transfer study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from skanycbm._messages.arguments import check_option
from skanycbm._probing import latex
from skanycbm._report.page import Page
from skanycbm._report.result import Overview, Result
from skanycbm._report.selection import check_range, renamed, select

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN = 12
"""Pairs that `repr` lists."""


@dataclass(frozen=True, repr=False, eq=False)
class TransferResult(Result):
    """What `probe_transfer` found.

    Attributes
    ----------
    table : DataFrame
        One row per ``layer``, ``concept``, ``source`` and ``target``. ``score`` is the ``metric``
        of the source's probe on ``n_labelled`` rows of the target, with the 95% interval from
        ``low`` to ``high``. ``p_value`` is two-sided. Where ``p_adjusted < alpha``, the ``verdict``
        is "transfers" above chance and "inverted" below it; elsewhere it is "not detected", as it
        is for a probe that is below chance at home. ``accuracy`` is at the probe's own threshold.
    alpha : float
        The threshold for a verdict.
    correction : str or None
        How the p-values were adjusted.
    n_samples : dict
        Each domain's number of labelled rows.
    """

    alpha: float
    correction: str | None
    n_samples: dict[Any, int]

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        kind: str = "matrix",
        concept: str | None = None,
        layer: str | None = None,
        sources: Any = None,
        targets: Any = None,
        vmin: float | None = None,
        vmax: float | None = None,
        legend: bool = True,
        names: Mapping[Any, str] | None = None,
    ) -> "Axes":
        """Draw one concept's scores.

        Parameters
        ----------
        kind : {"matrix", "lines"}, default="matrix"
            Sources by targets in one layer, or a line over depth for each pair.
        concept : str, default=None
            By default the first.
        layer : str, default=None
            The matrix's layer; by default the one whose probes do best in their own domains.
        sources, targets : name or list of names, default=None
            The domains to draw; by default all.
        ax, vmin, vmax, legend, names
            As in `ProbingResult.plot`. `names` also takes domains.
        """
        check_option("kind", kind, ("matrix", "lines"))
        check_range(vmin, vmax)
        first = self.table["concept"].iloc[0]
        table = select(self.table, "concept", "concept", [first if concept is None else concept])
        if table["concept"].nunique() > 1:
            raise ValueError(f"concept={concept!r} is a concept group. Name one of its members.")
        if kind == "matrix" and layer is None:
            table = _at_best_layer(table)
        elif kind == "matrix":
            table = select(table, "layer", "layer", [layer])
        table = select(select(table, "source", "sources", sources), "target", "targets", targets)
        from skanycbm._probing.transfer import report

        draw = report.lines if kind == "lines" else report.matrix
        return draw(ax, renamed(table, names), legend, (vmin, vmax))

    def to_latex(
        self,
        *,
        concepts: Sequence[str] | str | None = None,
        layers: Sequence[str] | str | None = None,
        digits: int = 3,
        intervals: bool = True,
        names: Mapping[Any, str] | None = None,
    ) -> str:
        """Return a booktabs ``tabular`` of "score [low, high]", with a column for each target.

        A dagger marks what was not detected, and italics what is inverted. A last line says so.
        The parameters are those of `ProbingResult.to_latex`, and `names` also takes domains.
        """
        table = select(self.table, "concept", "concepts", concepts)
        table = select(table, "layer", "layers", layers)
        marks = table["verdict"].map({"not detected": latex.DAGGER, "inverted": latex.ITALIC})
        rows = ["layer", "concept", "source"]
        return latex.tabular(renamed(table, names), marks, rows, "target", digits, intervals)

    def _page(self) -> Page:
        from skanycbm._probing.transfer import report

        return report.page(self, _at_best_layer(self.table), self._summary())

    def _overview(self) -> Overview:
        columns = ["concept", "layer", "source", "target", "score", "low", "high", "verdict"]
        first = _at_best_layer(self.table).head(SHOWN)[columns]
        return Overview(f"TransferResult: {self._summary()}", first, len(self.table))

    def _summary(self) -> str:
        best = _at_best_layer(self.table)
        counts = best.loc[best["source"] != best["target"], "verdict"].value_counts()
        n_concepts = best["concept"].nunique()
        which = "the concept" if n_concepts == 1 else f"each of {n_concepts} concepts"
        return (
            f"Between {len(self.n_samples)} domains, with {which} at its best layer, "
            f"{counts.get('transfers', 0)} of {counts.sum()} pairs transfer and "
            f"{counts.get('inverted', 0)} are inverted."
        )


def _at_best_layer(table: pd.DataFrame) -> pd.DataFrame:
    """Each concept where it does best within domains, a choice that no transfer score enters."""
    within = table[table["source"] == table["target"]]
    means = within.groupby(["concept", "layer"], sort=False)["score"].mean().fillna(0)
    best = means.groupby("concept", sort=False).idxmax()
    return pd.DataFrame(list(best), columns=["concept", "layer"]).merge(table)[table.columns]
