"""The result of a probing study."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from skanycbm._concepts.kinds import SEPARATOR
from skanycbm._messages import check_option, choices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN = 12
"""Concepts that `repr` lists."""


@dataclass(frozen=True, repr=False, eq=False)
class ProbingResult:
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
    cautions : tuple of str
        The study's warnings, which the report repeats.
    """

    table: pd.DataFrame
    best_layer: dict[str, str | None]
    fold_scores: pd.DataFrame
    alpha: float
    correction: str | None
    n_samples: int
    n_groups: int | None
    cautions: tuple[str, ...]

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        kind: str = "heatmap",
        concepts: Sequence[str] | str | None = None,
        legend: bool = True,
    ) -> "Axes":
        """Draw the scores.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure, sized to fit.
        kind : {"heatmap", "lines"}, default="heatmap"
            The heatmap greys out what was not detected and outlines each best layer. Lines run
            over depth, with 95% bands and the baseline. Of more than seven concepts, five that
            span the range of scores are drawn that way, and the rest as thin grey lines.
        concepts : str or list of str, default=None
            Names of the concepts or concept groups to draw; by default all.
        legend : bool, default=True
            Draw the legend and the colour bar.

        Returns
        -------
        matplotlib Axes
        """
        check_option("kind", kind, ("heatmap", "lines"))
        table = self.table if concepts is None else self._select(concepts)
        from skanycbm._display import probing, style

        if kind == "lines":
            return probing.lines(style.user_axes(ax, probing.lines_size(table)), table, legend)
        ax = style.user_axes(ax, probing.heatmap_size(table))
        return probing.heatmap(ax, table, self.best_layer, legend)

    def to_html(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one self-contained page that explains the plots and holds the table.

        Parameters
        ----------
        path : path-like
            The file to write.
        overwrite : bool, default=False
            Replace a file that is not an earlier report.
        """
        from skanycbm._display.probing_report import write_probing_report

        write_probing_report(
            path,
            self.table,
            self._by_concept(),
            self._design(),
            self.alpha,
            self.correction,
            self.cautions,
            overwrite=overwrite,
        )

    def __repr__(self) -> str:
        summary = self._by_concept().drop(columns="tied layers")
        n_found = sum(layer is not None for layer in self.best_layer.values())
        text = summary.head(SHOWN).to_string(
            index=False, float_format="{:.3f}".format, na_rep="–", max_colwidth=44
        )
        rest = f"\n… {len(summary) - SHOWN} more in .table" if len(summary) > SHOWN else ""
        return (
            f"ProbingResult: {n_found} of {len(summary)} concepts detected (alpha={self.alpha:g}, "
            f"correction={self.correction!r})\n{self._design()}\n{text}{rest}"
        )

    def _design(self) -> str:
        n_layers = self.table["layer"].nunique()
        groups = "" if self.n_groups is None else f" in {self.n_groups:,} groups"
        return (
            f"{n_layers} layer{'s' * (n_layers > 1)}, {self.n_samples:,} labelled rows{groups}, "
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

    def _select(self, concepts: Any) -> pd.DataFrame:
        asked = (
            list(concepts)
            if np.iterable(concepts) and not isinstance(concepts, str)
            else [concepts]
        )
        if not asked:
            raise ValueError(
                "concepts is empty. Name at least one, or leave concepts=None for all."
            )
        known, chosen = list(self.best_layer), []
        for name in map(str, asked):
            members = [n for n in known if n == name or n.startswith(name + SEPARATOR)]
            if not members:
                raise ValueError(
                    f"concepts has {name!r}, which was not probed. {choices(name, known)}"
                )
            chosen += members
        return pd.concat([self.table[self.table["concept"] == n] for n in dict.fromkeys(chosen)])
