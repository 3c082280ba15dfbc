"""The look that all plots share. Importing this module imports matplotlib."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skanycbm._messages.wording import printable

PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's colours, which stay distinct under the common forms of colour blindness."""

MARKERS = ("o", "s", "^", "D", "v", "P", "X")
GREY = "#6b6b6b"
LONGEST_LABEL = 56

LETTER = 0.6
"""A letter's width as a share of the font size."""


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


def label(name: object, longest: int = LONGEST_LABEL) -> str:
    """A user's name for a plot: one line, shortened in the middle, and never read as maths."""
    text = " ".join(printable(name).split())
    if len(text) > longest:
        text = f"{text[: longest // 2 - 1]}…{text[-longest // 2 :]}"
    return text.replace("$", r"\$")


def font_size() -> float:
    """That of all text: 8 points, unless matplotlib is set to smaller text, or to a poster's."""
    usual = matplotlib.rcParams["font.size"]
    return max(0.8 * usual, min(usual, 8))


def inches(names: Sequence[object], longest: int = LONGEST_LABEL) -> float:
    """The width of the longest name."""
    return LETTER * font_size() / 72 * max((len(label(name, longest)) for name in names), default=0)


def wrapped(text: str, room: float) -> str:
    """With line breaks between words, to fit in `room` inches."""
    n_letters = max(int(room / inches(["x"])), 12)
    lines = (textwrap.fill(line, n_letters, break_long_words=False) for line in text.splitlines())
    return "\n".join(lines)


def size_for(names: Sequence[Any]) -> tuple[float, float]:
    """Inches for a plot that has a row for each name."""
    row_height = font_size() / (32 if len(names) < 15 else 46)
    return 4.8 + inches(names), 1.3 + row_height * max(len(names), 2)


class Panel:
    """Axes that may share a paper's figure. What does not fit is wrapped, shortened or thinned out.

    `width` and `height` are the inches that the axes have, their labels included.
    """

    def __init__(self, ax: Axes) -> None:
        figure: Any = ax.figure
        box, spec = ax.get_position(), ax.get_subplotspec()
        share = box.width, box.height
        if spec is not None:
            n_rows, n_columns = spec.get_gridspec().get_geometry()
            share = len(spec.colspan) / n_columns, len(spec.rowspan) / n_rows
        self.width, self.height = np.multiply(share, figure.bbox.size) / figure.dpi
        self.ax, self.size = ax, font_size()
        self.line = 1.2 * self.size / 72
        """The inches that a line of text takes."""
        self.longest = int(np.clip(0.5 * self.width / inches(["x"]), 10, LONGEST_LABEL))
        """The most letters of a name along an axis."""
        self.below = 2 * self.line
        """The inches that labels take under the axes."""
        ax.tick_params(labelsize=self.size)
        for text in ax.xaxis.label, ax.yaxis.label, ax.xaxis.offsetText, ax.yaxis.offsetText:
            text.set_fontsize(self.size)

    def room_beside(self, names: Sequence[object]) -> float:
        """The inches across that these names, down the side, leave to the axes."""
        return max(self.width - inches(names, self.longest) - 0.2, 0.8)

    def names_down(self, names: Sequence[object], height: float) -> None:
        step = max(math.ceil(len(names) * self.line / max(height, self.line)), 1)
        shown = [label(name, self.longest) for name in names[::step]]
        self.ax.set_yticks(range(0, len(names), step), shown)
        self.ax.set_ylim(max(len(names), 1) - 0.5, -0.5)

    def label_below(self, meaning: str, room: float) -> None:
        self.ax.set_xlabel(text := wrapped(meaning, room))
        self.below += (len(text.splitlines()) + 0.3) * self.line

    def title(self, text: str, room: float) -> None:
        self.ax.set_title(wrapped(text, room), fontsize=self.size)

    def legend(self, handles: Sequence[Artist], room: float | None) -> None:
        """Never on the data: under axes of `room` inches across or, for None, beside them."""
        names = [str(handle.get_label()) for handle in handles]
        look: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        if room is not None:
            look = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
            look["ncols"] = _most_columns(names, room)
            look["borderaxespad"] = 72 * self.below / self.size
        look |= {"handlelength": 1.8, "columnspacing": 1, "labelspacing": 0.3, "borderpad": 0}
        # Texts are set afterwards, since a legend hides labels that begin with an underscore.
        box = self.ax.legend(handles, ["-"] * len(names), frameon=False, fontsize=self.size, **look)
        for text, name in zip(box.get_texts(), names, strict=True):
            text.set_text(name)

    def bare(self) -> None:
        self.ax.tick_params(length=0)
        self.ax.spines[:].set_visible(False)


def _most_columns(names: Sequence[str], width: float) -> int:
    """Of a legend, whose columns are filled in turn and are each as wide as their longest name."""

    def fits(n_columns: int) -> bool:
        columns = np.array_split(np.array(names, dtype=object), n_columns)
        return sum(inches(list(column)) + 0.35 for column in columns) <= width

    return max(filter(fits, range(1, min(len(names), 8) + 1)), default=1)


def dots(
    ax: Axes, rows: pd.DataFrame, score: str, chosen: Any = True, shift: float = 0, **look: Any
) -> None:
    """Draw the `chosen` rows' scores, each on its interval from ``low`` to ``high``."""
    places = np.flatnonzero(np.broadcast_to(chosen, len(rows)))
    rows = rows.iloc[places]
    if len(places):
        ax.hlines(places + shift, rows["low"], rows["high"], color=look["color"], linewidth=1.5)
        ax.plot(rows[score], places + shift, linestyle="", markersize=5, clip_on=False, **look)


def finish_rows(ax: Axes, names: Sequence[Any], meaning: str, title: str = "") -> Axes:
    """Finish a plot that has a row for each name, from the top down, with any legend under it."""
    panel = Panel(ax)
    room, handles = panel.room_beside(names), ax.get_legend_handles_labels()[0]
    panel.label_below(meaning, room)
    if title:
        panel.title(title, room)
    if handles:
        panel.legend(handles, room)
    panel.names_down(names, panel.height - panel.below - 0.4)
    tidy(ax, "x")
    return ax


def tidy(ax: Axes, grid: Literal["x", "y"] = "y") -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis=grid, color="#e4e4e4", linewidth=0.8)
    ax.set_axisbelow(True)
