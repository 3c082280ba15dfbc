"""The plots of a shortcut study."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from skanycbm._report import style

MOST_DRAWN = 20


def by_reliance(table: pd.DataFrame) -> pd.DataFrame:
    return table.dropna(subset="reliance").sort_values("reliance", ascending=False, kind="stable")


def worst_first(slices: pd.DataFrame, metric: str) -> pd.DataFrame:
    """By the kinder end of the interval, so that a slice of two cases does not come first."""
    if metric == "accuracy":
        return slices.sort_values(["high", "score"], kind="stable")
    return slices.sort_values(["low", "score"], ascending=False, kind="stable")


def plot_reliance(ax: Axes | None, table: pd.DataFrame, has_pairs: bool) -> Axes:
    rows = by_reliance(table).head(MOST_DRAWN)
    ax, tested = (
        style.sized_axes(ax, style.size_for(list(rows["concept"]))),
        rows["p_value"].notna(),
    )
    undecided = tested & ~rows["relied_on"] & (rows["note"] != "")
    look = {"color": style.PALETTE[1], "marker": "o"}
    finding = "moves it one way" if has_pairs else "goes with the output"
    style.dots(ax, rows, "reliance", rows["relied_on"], label=finding, **look)
    style.dots(
        ax, rows, "reliance", undecided, color=style.PALETTE[4], marker="s", label="undecided"
    )
    look = {"color": style.GREY, "marker": "o", "mfc": "white", "label": "not detected"}
    style.dots(ax, rows, "reliance", tested & ~rows["relied_on"] & ~undecided, **look)
    look = {"color": style.PALETTE[0], "marker": "D", "label": "untested candidate"}
    style.dots(ax, rows, "reliance", ~tested, **look)
    if rows.empty:
        ax.text(0.5, 0.5, "No reliance could be measured.", ha="center", transform=ax.transAxes)
    ax.set_xlim(left=0)
    meaning = f"{'change between versions' if has_pairs else 'reliance'}, with its 95% interval"
    if table["reliance"].count() > MOST_DRAWN:
        meaning += f" (the {MOST_DRAWN} highest)"
    return style.finish_rows(ax, list(rows["concept"]), meaning)


def plot_slices(ax: Axes | None, slices: pd.DataFrame, metric: str, overall: float) -> Axes:
    rows = worst_first(slices, metric).head(MOST_DRAWN)
    names = ["{class}, {concept} = {value} ({n})".format(**row) for row in rows.to_dict("records")]
    ax = style.sized_axes(ax, style.size_for(names))
    look = {"color": style.PALETTE[0], "marker": "o", "label": "slice (cases)"}
    style.dots(ax, rows, "score", np.ones(len(rows), dtype=bool), **look)
    ax.axvline(overall, color=style.GREY, linestyle=":", label="all cases")
    return style.finish_rows(ax, names, f"{metric}, with its 95% interval")


def plot_effects(ax: Axes | None, effects: pd.DataFrame, metric: str, alpha: float) -> Axes:
    """One concept's values, by their effect on the output that it raises most."""
    strongest = effects["output"].loc[effects["effect"].idxmax()]
    rows = effects[effects["output"] == strongest].sort_values(
        "effect", ascending=False, kind="stable"
    )
    title = style.label(rows["concept"].iloc[0])
    if len(rows) > MOST_DRAWN:
        rows = pd.concat([rows.head(MOST_DRAWN // 2), rows.tail(MOST_DRAWN // 2)])
        title += f": the {MOST_DRAWN // 2} highest and lowest"
    ax = style.sized_axes(ax, style.size_for(names := list(rows["value"])))
    style.dots(
        ax, rows, "effect", np.ones(len(rows), dtype=bool), color=style.PALETTE[0], marker="o"
    )
    ax.axvline(0, color=style.GREY, linestyle=":")
    ax.set_title(title, fontsize=10)
    output = style.label(strongest)
    changed = f"the probability of {output}" if metric == "accuracy" else f"output {output}"
    return style.finish_rows(
        ax, names, f"change in {changed}, with its {100 * (1 - alpha):g}% interval"
    )
