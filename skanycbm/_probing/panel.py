"""A panel of a paper's figure. Its text has one size, and what does not fit is thinned out."""

import math
import re
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from skanycbm._report.style import LONGEST_LABEL, label

Limits = tuple[float | None, float | None]

NARROW = 4.5
"""Inches below which a legend goes under the axes, and not beside them."""

LETTER = 0.6
"""A letter's width as a share of the font size."""


def font_size() -> float:
    """8 points, unless matplotlib is set to smaller text, or to a poster's."""
    usual = matplotlib.rcParams["font.size"]
    return max(0.8 * usual, min(usual, 8))


def inches(names: Sequence[object], longest: int = LONGEST_LABEL) -> float:
    """The width of the longest name."""
    return LETTER * font_size() / 72 * max(len(label(name, longest)) for name in names)


def depths(layers: Sequence[str]) -> np.ndarray | None:
    """The numbers of layers whose names differ only in one number, which rises."""
    parts = [re.split(r"(\d+)", name) for name in layers]
    if len(parts) < 3 or len({len(pieces) for pieces in parts}) > 1:
        return None
    varying = [column for column in zip(*parts, strict=True) if len(set(column)) > 1]
    if len(varying) != 1 or not all(map(str.isdecimal, varying[0])):
        return None
    numbers = np.array(varying[0], dtype=float)
    return numbers if (np.diff(numbers) > 0).all() else None


class Panel:
    """`width` and `height` are the inches that the axes have, their labels included."""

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
        self.longest = int(np.clip(0.42 * self.width / inches(["x"]), 10, LONGEST_LABEL))
        self.below = 2 * self.line
        """The inches that labels take under the axes."""
        ax.tick_params(labelsize=self.size)
        for text in ax.xaxis.label, ax.yaxis.label, ax.title, ax.yaxis.get_offset_text():
            text.set_fontsize(self.size)

    def names_down(self, names: Sequence[object], height: float) -> None:
        step = math.ceil(len(names) * self.line / max(height, self.line))
        shown = [label(name, self.longest) for name in names[::step]]
        self.ax.set_yticks(range(0, len(names), step), shown)
        self.ax.set_ylim(len(names) - 0.5, -0.5)

    def names_across(self, names: Sequence[object], width: float) -> None:
        """Upright if they fit, else slanted or on end."""
        room, length = width / len(names), inches(names, self.longest)
        angle = 0 if length < 0.95 * room else 45 if room > 1.6 * self.line else 90
        step = math.ceil(self.line / room) if angle else 1
        shown = [label(name, self.longest) for name in names[::step]]
        slant: dict[str, Any] = {"ha": "right", "rotation_mode": "anchor"} if angle == 45 else {}
        self.ax.set_xticks(range(0, len(names), step), shown, rotation=angle, **slant)
        self.below += length * math.sin(math.radians(angle))

    def layers_across(self, layers: Sequence[str], width: float) -> np.ndarray:
        """Label the horizontal axis, and return each layer's place on it."""
        if (numbers := depths(layers)) is None:
            self.names_across(layers, width)
            return np.arange(len(layers), dtype=float)
        n_ticks = max(int(width / 0.3), 2)
        if len(numbers) <= n_ticks and np.diff(numbers).min() * n_ticks >= np.ptp(numbers):
            self.ax.set_xticks(numbers, [f"{number:.0f}" for number in numbers])
        else:
            self.ax.xaxis.set_major_locator(MaxNLocator(n_ticks, integer=True, steps=[1, 2, 5, 10]))
        self.ax.set_xlabel("layer")
        self.below += 1.3 * self.line
        return numbers

    def colour_bar(
        self, mesh: Any, meaning: str, room: tuple[float, float], **options: Any
    ) -> None:
        """Beside axes of `room` inches."""
        gap, share = 0.1 / room[0], min(1, 2.5 / room[1])
        place = self.ax.inset_axes((1 + gap, 1 - share, gap, share))
        bar = self.ax.figure.colorbar(mesh, cax=place, **options)
        bar.set_label(meaning, size=self.size)
        place.tick_params(labelsize=self.size)

    def legend(self, handles: Sequence[Artist], *, beside: bool = True) -> None:
        names = [str(handle.get_label()) for handle in handles]
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        if not beside or self.width < NARROW:
            n_columns = _most_columns(names, self.width - 0.55)
            place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": n_columns}
            place["borderaxespad"] = 72 * self.below / self.size
        spacing: dict[str, Any] = {
            "handlelength": 1.8,
            "columnspacing": 1,
            "labelspacing": 0.3,
            "borderpad": 0,
        }
        # Texts are set afterwards, since a legend hides labels that begin with an underscore.
        box = self.ax.legend(
            handles, ["-"] * len(names), frameon=False, fontsize=self.size, **spacing | place
        )
        for text, name in zip(box.get_texts(), names, strict=True):
            text.set_text(name)

    def write_cells(
        self,
        places: np.ndarray,
        texts: np.ndarray,
        inks: np.ndarray,
        room: tuple[float, float],
        smallest: float | None = None,
    ) -> bool:
        """Write a grid's texts if they fit in `room` inches, and say whether they did.

        They may shrink to `smallest` points, and by default not at all.
        """
        cell = np.diff(places).min(initial=np.ptp(places) + 1) * room[0] / np.ptp(edges(places))
        needed = 0.9 * inches(texts.ravel().tolist()) + 0.03
        size = self.size * min(room[1] / len(texts) / self.line, cell / needed, 1)
        if size < (smallest or self.size):
            return False
        for (row, column), text in np.ndenumerate(texts):
            look: dict[str, Any] = {"color": inks[row, column], "fontsize": size}
            self.ax.text(places[column], row, text, ha="center", va="center", **look)
        return True

    def bare(self) -> None:
        self.ax.tick_params(length=0)
        self.ax.spines[:].set_visible(False)


def edges(places: np.ndarray) -> np.ndarray:
    """Those of cells around these places."""
    if len(places) == 1:
        return places + np.array([-0.5, 0.5])
    middles = (places[1:] + places[:-1]) / 2
    return np.r_[2 * places[0] - middles[0], middles, 2 * places[-1] - middles[-1]]


def _most_columns(names: Sequence[str], width: float) -> int:
    """Of a legend, whose columns are filled in turn and are each as wide as their longest name."""

    def fits(n_columns: int) -> bool:
        columns = np.array_split(np.array(names, dtype=object), n_columns)
        return sum(inches(list(column)) + 0.35 for column in columns) <= width

    return max(filter(fits, range(1, min(len(names), 8) + 1)), default=1)
