"""The look that all plots share. Importing this module imports matplotlib."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's colours, which stay distinct under the common forms of colour blindness."""

MARKERS = ("o", "s", "^", "D", "v", "P", "X")
GREY = "#6b6b6b"
LONGEST_LABEL = 56


class ReportFigure(Figure):
    """Pyplot never hears of it, so writing a report shows nothing. Its plot sets its size."""


def report_axes() -> Axes:
    return ReportFigure(layout="constrained").subplots()


def sized_axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """A user's Axes as they are. A report's, or by default a new figure's, get `size` inches."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=size, layout="constrained")[1]
    if isinstance(ax.figure, ReportFigure):
        ax.figure.set_size_inches(size)
    return ax


def printable(text: object) -> str:
    return "".join(sign if sign.isprintable() else " " for sign in str(text))


def label(name: object, longest: int = LONGEST_LABEL) -> str:
    """A user's name for a plot: one line, shortened in the middle, and never read as maths."""
    text = " ".join(printable(name).split())
    if len(text) > longest:
        text = f"{text[: longest // 2 - 1]}…{text[-longest // 2 :]}"
    return text.replace("$", r"\$")


def size_for(names: Sequence[Any]) -> tuple[float, float]:
    """Inches for a plot that has a row for each name."""
    longest = max((len(label(name)) for name in names), default=0)
    return 5.2 + 0.075 * longest, 1.5 + 0.28 * max(len(names), 2)


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"


def name_ticks(axis: Axis, names: Sequence[object], **text_properties: Any) -> None:
    """Put users' names at positions 0, 1, … of an axis."""
    axis.set_ticks(range(len(names)), [label(name) for name in names], **text_properties)


def name_rows(ax: Axes, names: Sequence[object], meaning: str, **text_properties: Any) -> None:
    """Finish a plot that has a row for each name, from the top down."""
    name_ticks(ax.yaxis, names, **text_properties)
    ax.set(xlabel=meaning, ylim=(max(len(names), 1) - 0.4, -0.6))
    tidy(ax, "x")


def dots(ax: Axes, rows: pd.DataFrame, score: str, chosen: Any, **look: Any) -> None:
    """Draw the `chosen` rows' scores, each on its interval from ``low`` to ``high``."""
    places, rows = np.flatnonzero(chosen), rows[np.asarray(chosen)]
    if len(places):
        ax.hlines(places, rows["low"], rows["high"], color=look["color"], linewidth=1.5)
        ax.plot(rows[score], places, linestyle="", markersize=5, clip_on=False, **look)


def finish_rows(ax: Axes, names: Sequence[Any], meaning: str) -> Axes:
    """As `name_rows`, with any legend above the plot."""
    name_rows(ax, names, meaning)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, fontsize=9)
    return ax


def tidy(ax: Axes, grid: str = "y") -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="x" if grid == "x" else "y", color="#e4e4e4", linewidth=0.8)
    ax.set_axisbelow(True)
