"""The result of a probing study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from skanycbm._messages.arguments import check_option
from skanycbm._messages.wording import counted, listing
from skanycbm._probing import latex
from skanycbm._probing.sweep.fits import CATEGORY_COLUMNS
from skanycbm._report.page import Page
from skanycbm._report.result import Overview, Result
from skanycbm._report.selection import check_range, renamed, select

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN = 12
"""Concepts that `repr` lists."""


@dataclass(frozen=True, repr=False, eq=False)
class ProbingResult(Result):
    """What `probe_layers` found.

    Attributes
    ----------
    table : DataFrame
        One row per ``layer`` and ``concept``. ``score`` is the held-out ``metric``, with the 95%
        interval from ``low`` to ``high``. ``encoded`` is ``p_adjusted < alpha``, and False means
        not detected. ``tied_with_best`` marks the best layer and those whose paired interval with
        it includes 0. ``average_precision`` and ``n_positive`` are for binary concepts, ``r2`` for
        continuous ones, and ``n_labelled`` for both. With a baseline, ``baseline`` is its score and
        ``gain`` the difference, with the paired interval from ``gain_low`` to ``gain_high``.
        ``C`` is the median of the folds' values, for the default linear probe.
    best_layer : dict of str to str or None
        Each concept's highest-scoring layer among those that encode it; None if none does.
    fold_scores : DataFrame
        The ``score`` of each ``layer``, ``concept`` and ``fold``, and its weight ``n_pairs``.
    alpha : float
        The threshold for ``encoded``.
    correction : str or None
        How the p-values were adjusted.
    n_samples : int
        The rows that have a label.
    n_groups : int or None
        Their groups, if any were given.
    directions : dict of str to ndarray of shape (n_concepts, n_features) or None
        For each layer, the folds' mean ``coef_``, in the embedding's own units. It is None for a
        probe without one, and NaN for a concept that no fold could learn.
    category_scores : DataFrame
        For each ``layer`` and categorical ``concept_group``, the ``accuracy`` and ``macro_f1`` of
        the likeliest level over all held-out rows, each with ``_low`` and ``_high``. ``majority``
        is the commonest level's share. A baseline adds ``baseline_accuracy`` and
        ``baseline_macro_f1``.
    """

    best_layer: dict[str, str | None]
    fold_scores: pd.DataFrame
    alpha: float
    correction: str | None
    n_samples: int
    n_groups: int | None
    directions: dict[str, np.ndarray | None]
    category_scores: pd.DataFrame

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A result that an earlier release pickled has no directions and no category scores."""
        missing = {"directions": dict.fromkeys(state["table"]["layer"])}
        vars(self).update(
            missing | {"category_scores": pd.DataFrame(columns=CATEGORY_COLUMNS)} | state
        )

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        kind: str = "heatmap",
        concepts: Sequence[str] | str | None = None,
        legend: bool = True,
        layer: str | None = None,
        vmin: float | None = None,
        vmax: float | None = None,
        names: Mapping[str, str] | None = None,
    ) -> "Axes":
        """Draw the scores.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure, sized to fit.
        kind : {"heatmap", "lines", "gain", "cosine"}, default="heatmap"
            The heatmap greys out what was not detected and outlines each best layer. Lines run
            over depth, with 95% bands and the baseline. Of more than seven concepts, five that
            span the range of scores are drawn that way, and the rest as thin grey lines. "gain"
            draws the gain over the baseline likewise. "cosine" compares the concepts' `directions`
            in one layer or, for a single concept, its directions in all layers.
        concepts : str or list of str, default=None
            Names of the concepts or concept groups to draw; by default all.
        legend : bool, default=True
            Draw the legend and the colour bar.
        layer : str, default=None
            For "cosine"; by default the layer with the highest mean score.
        vmin, vmax : float, default=None
            The range of the colours, or of the vertical axis. By default a heatmap runs from 0.5 to
            1, stretched towards 1.
        names : dict, default=None
            What to show in place of the names of concepts and layers.
        """
        check_option("kind", kind, ("heatmap", "lines", "gain", "cosine"))
        check_range(vmin, vmax)
        table, limits = select(self.table, "concept", "concepts", concepts), (vmin, vmax)
        if kind == "gain" and "gain" not in table:
            raise ValueError("kind='gain' needs a baseline. Run probe_layers with baseline=.")
        if layer is not None and kind != "cosine":
            raise ValueError(f"layer is for kind='cosine'; {kind!r} draws all. Leave layer=None.")
        from skanycbm._probing.layers import plots

        shown, show = renamed(table, names), dict(names or {}).get
        if kind == "cosine":
            compared, vectors, where = self._vectors(table, layer)
            are_layers, labels = compared[0] in self.directions, [show(n, n) for n in compared]
            return plots.cosines(
                ax, labels, vectors, show(where, where), are_layers, legend, limits
            )
        if kind == "heatmap":
            best = {show(c, c): name and show(name, name) for c, name in self.best_layer.items()}
            return plots.heatmap(ax, shown, best, legend, limits)
        return plots.lines(ax, shown, legend, limits, gain=kind == "gain")

    def to_latex(
        self,
        *,
        concepts: Sequence[str] | str | None = None,
        layers: Sequence[str] | str | None = None,
        digits: int = 3,
        intervals: bool = True,
        names: Mapping[str, str] | None = None,
    ) -> str:
        """Return a booktabs ``tabular`` of "score [low, high]", with names escaped.

        Concepts are the rows, unless there are fewer of them than layers. Each concept's best layer
        is bold, and a dagger marks what was not detected. A last line says so.

        Parameters
        ----------
        concepts, layers : str or list of str, default=None
            Those to list; by default all.
        digits : int, default=3
            Decimal places.
        intervals : bool, default=True
            Write the intervals. Without them, about three times as many columns fit on a page.
        names : dict, default=None
            What to show in place of the names of concepts and layers.
        """
        table = select(self.table, "layer", "layers", layers)
        table = select(table, "concept", "concepts", concepts)
        is_best = table["layer"] == table["concept"].map(self.best_layer)
        marks = pd.Series(np.select([is_best, ~table["encoded"]], [latex.BOLD, latex.DAGGER], "%s"))
        rows, columns = sorted(["concept", "layer"], key=lambda name: -table[name].nunique())
        return latex.tabular(renamed(table, names), marks, [rows], columns, digits, intervals)

    def _page(self) -> Page:
        from skanycbm._probing.layers import report

        return report.page(self, self._by_concept(), self._design())

    def _overview(self) -> Overview:
        summary = self._by_concept().drop(columns="tied layers")
        n_detected = sum(layer is not None for layer in self.best_layer.values())
        headline = (
            f"ProbingResult: {n_detected} of {len(summary)} concepts detected "
            f"(alpha={self.alpha:g}, correction={self.correction!r})\n{self._design()}"
        )
        return Overview(headline, summary.head(SHOWN), len(summary))

    def _design(self) -> str:
        n_layers = self.table["layer"].nunique()
        groups = "" if self.n_groups is None else f" in {self.n_groups:,} groups"
        return (
            f"{counted(n_layers, 'layer')}, {self.n_samples:,} labelled rows{groups}, "
            f"{self.fold_scores['fold'].nunique()} folds"
        )

    def _by_concept(self) -> pd.DataFrame:
        """Each concept's row at its best layer; blank if it has none."""
        table, names = self.table, list(self.best_layer)
        numbers = [name for name in ("score", "low", "high", "gain", "gain_low") if name in table]
        best = table[table["layer"] == table["concept"].map(self.best_layer)]
        others = table[table["tied_with_best"]].drop(best.index, errors="ignore")
        summary = best.set_index("concept")[numbers].reindex(names)
        summary.insert(0, "best layer", [self.best_layer[n] or "not detected" for n in names])
        ties = others.groupby("concept")["layer"].agg(", ".join)
        summary["tied layers"] = [ties.get(name, "") for name in names]
        return summary.rename_axis("concept").reset_index()

    def _vectors(self, table: pd.DataFrame, layer: str | None) -> tuple[list[str], np.ndarray, str]:
        """The directions to compare, with their names and what they have in common."""
        known = {name: coef for name, coef in self.directions.items() if coef is not None}
        if not known:
            raise ValueError(
                "kind='cosine' needs directions, but the study's probe has no coef_. Run it with a "
                "linear probe, such as the default."
            )
        concepts = table["concept"].unique().tolist()
        places = pd.Index(list(self.best_layer)).get_indexer(concepts)
        if len(concepts) == 1 and layer is None:
            if len({coef.shape[1] for coef in known.values()}) > 1:
                raise ValueError(
                    f"The layers {listing(known, 4)} differ in width, so their directions cannot "
                    "be compared. Study layers of one width, or compare several concepts."
                )
            return list(known), np.vstack([coef[places] for coef in known.values()]), concepts[0]
        table = table[table["layer"].isin(known)]
        means = select(table, "layer", "layer", layer).groupby("layer", sort=False)["score"].mean()
        best = means.fillna(0).idxmax()
        return concepts, known[best][places], best
