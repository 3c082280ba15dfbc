"""The plots of a probing study, and the parts that a transfer study's share with them."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import FuncNorm, ListedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.textpath import TextPath
from matplotlib.ticker import MaxNLocator

from skanycbm._report import style
from skanycbm._report.style import GREY, MARKERS, PALETTE, Panel, inches, label, sized_axes

Limits = tuple[float | None, float | None]
Room = tuple[float, float]
"""The inches across and down that the axes themselves get."""

NARROW = 4.5
"""Inches below which a legend goes under the axes, and not beside them."""

FAINT = "#ececec"
ROW_HEIGHT = 0.19
MAX_NAMES = 300
"""Past this many concepts a heatmap stops growing, and names only some of them."""

NEARLY_PERFECT = 0.97
"""Scores above this get a third decimal place."""

POLE = 1.02
"""Colours follow ``-log(POLE - score)``, which gives 0.97 to 1 over a quarter of their range."""


def grid(
    table: pd.DataFrame, column: str, rows: str = "concept", columns: str = "layer"
) -> np.ndarray:
    """One column as a matrix, with both axes in the table's order."""
    wide = table.pivot(index=rows, columns=columns, values=column)
    return wide.reindex(index=table[rows].unique(), columns=table[columns].unique()).to_numpy()


def metric(table: pd.DataFrame) -> str:
    words = {"roc_auc": "ROC AUC", "concordance": "concordance"}
    return " or ".join(words[name] for name in table["metric"].unique())


def score_texts(scores: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """In brackets where they were not detected."""
    digits = 3 if ((scores > NEARLY_PERFECT) & (scores < 1)).any() else 2
    texts = np.array([f"{score:.{digits}f}" for score in scores.flat], dtype=object)
    texts = texts.reshape(scores.shape)
    return np.where(np.isnan(scores), "–", np.where(detected, texts, "(" + texts + ")"))


def _depths(layers: Sequence[str]) -> np.ndarray | None:
    """The numbers of layers whose names differ only in one number, which rises."""
    parts = [re.split(r"(\d+)", name) for name in layers]
    if len(parts) < 3 or len({len(pieces) for pieces in parts}) > 1:
        return None
    varying = [column for column in zip(*parts, strict=True) if len(set(column)) > 1]
    if len(varying) != 1 or not all(map(str.isdecimal, varying[0])):
        return None
    numbers = np.array(varying[0], dtype=float)
    return numbers if (np.diff(numbers) > 0).all() else None


def _names_across(panel: Panel, names: Sequence[object], width: float) -> np.ndarray:
    """Upright if they fit, else slanted or on end. Return each one's place."""
    room, length = width / len(names), inches(names, panel.longest)
    angle = 0 if length < 0.95 * room else 45 if room > 1.6 * panel.line else 90
    step = math.ceil(panel.line / room) if angle else 1
    shown = [label(name, panel.longest) for name in names[::step]]
    slant: dict[str, Any] = {"ha": "right", "rotation_mode": "anchor"} if angle == 45 else {}
    panel.ax.set_xticks(range(0, len(names), step), shown, rotation=angle, **slant)
    panel.below += length * math.sin(math.radians(angle))
    return np.arange(len(names), dtype=float)


def _layers_across(panel: Panel, layers: Sequence[str], width: float) -> np.ndarray:
    """Label the horizontal axis, and return each layer's place on it."""
    if (numbers := _depths(layers)) is None:
        return _names_across(panel, layers, width)
    n_ticks = max(int(width / 0.3), 2)
    if len(numbers) <= n_ticks and np.diff(numbers).min() * n_ticks >= np.ptp(numbers):
        panel.ax.set_xticks(numbers, [f"{number:.0f}" for number in numbers])
    else:
        panel.ax.xaxis.set_major_locator(MaxNLocator(n_ticks, integer=True, steps=[1, 2, 5, 10]))
    panel.label_below("layer", width)
    return numbers


def _edges(places: np.ndarray) -> np.ndarray:
    """Those of cells around these places."""
    if len(places) == 1:
        return places + np.array([-0.5, 0.5])
    middles = (places[1:] + places[:-1]) / 2
    return np.r_[2 * places[0] - middles[0], middles, 2 * places[-1] - middles[-1]]


def _write_cells(
    panel: Panel, places: np.ndarray, texts: np.ndarray, inks: np.ndarray, room: Room
) -> bool:
    """Write a grid's numbers, without their leading zeros if need be, and say whether they fit."""
    cell = np.diff(places).min(initial=np.ptp(places) + 1) * room[0] / np.ptp(_edges(places))
    for shown in texts, np.char.replace(texts.astype(str), "0.", "."):
        needed = TextPath((0, 0), max(shown.flat, key=len), panel.size).get_extents().width / 72
        if needed + 0.05 <= cell and len(texts) * panel.line <= room[1]:
            for (row, column), text in np.ndenumerate(shown):
                look: dict[str, Any] = {"color": inks[row, column], "fontsize": panel.size}
                panel.ax.text(places[column], row, text, ha="center", va="center", **look)
            return True
    return False


def _colour_bar(panel: Panel, mesh: Any, meaning: str, room: Room, ticks: Any = None) -> None:
    gap, share = 0.1 / room[0], min(1, 2.5 / room[1])
    place = panel.ax.inset_axes((1 + gap, 1 - share, gap, share))
    bar = panel.ax.figure.colorbar(mesh, cax=place, ticks=ticks)
    bar.set_label(style.wrapped(meaning, share * room[1]), size=panel.size)
    place.tick_params(labelsize=panel.size)


def _label_height(layers: list[str]) -> float:
    return 0.7 * inches(layers) if _depths(layers) is None else 0.2


def _heatmap_size(concepts: list[str], layers: list[str]) -> tuple[float, float]:
    cells = float(np.clip(0.7 * len(layers), 3.4, max(7, 0.12 * len(layers))))
    rows = max(ROW_HEIGHT * min(len(concepts), MAX_NAMES), min(0.4 * len(concepts), 3), 1.4)
    return max(cells + 1.2, inches(concepts)) + inches(concepts), rows + 0.8 + _label_height(layers)


def _stretch(scores: np.ndarray) -> np.ndarray:
    return -np.log(POLE - np.minimum(scores, 1.01))


def _unstretch(values: np.ndarray) -> np.ndarray:
    return POLE - np.exp(-values)


def heatmap(
    ax: Axes | None,
    table: pd.DataFrame,
    best: Mapping[str, str | None],
    legend: bool,
    limits: Limits,
) -> Axes:
    """Concepts by layers, coloured where detected."""
    concepts, layers = list(table["concept"].unique()), list(table["layer"].unique())
    ax = sized_axes(ax, _heatmap_size(concepts, layers))
    panel = Panel(ax)
    scores, encoded = grid(table, "score"), grid(table, "encoded").astype(bool)
    width = max(panel.room_beside(concepts) - 0.75 * legend, 0.8)
    places = _layers_across(panel, layers, width)
    room = width, max(panel.height - panel.below - 0.2 - 0.25 * legend, 0.5)
    panel.names_down(concepts, room[1])
    is_stretched = limits == (None, None)
    norm = FuncNorm((_stretch, _unstretch), 0.5, 1) if is_stretched else _linear(limits, 0.5, 1)
    # One hue, so that the outline never depends on telling orange from green.
    blues = matplotlib.colormaps["Blues"](np.linspace(0.2, 1, 256))
    colours, sides = ListedColormap(blues).with_extremes(bad=FAINT), _edges(places)
    shown = np.ma.masked_array(scores, ~encoded)
    mesh = ax.pcolormesh(sides, np.arange(len(concepts) + 1) - 0.5, shown, cmap=colours, norm=norm)
    inks = np.where(encoded, np.where(norm(np.nan_to_num(scores)) > 0.5, "white", "black"), GREY)
    points = 72 * min(room[1] / len(concepts), width / len(layers))
    if not _write_cells(panel, places, score_texts(scores, encoded), inks, room):
        rows, columns = np.nonzero(~encoded)
        ax.plot(places[columns], rows, "x", color=GREY, markersize=min(3.5, points / 2), mew=0.6)
    thickness = min(1.6, points / 5)
    outline: dict[str, Any] = {"fill": False, "edgecolor": PALETTE[1], "linewidth": thickness}
    for row, concept in enumerate(concepts):
        if (layer := best[concept]) in layers:
            left, right = sides[layers.index(str(layer)) :][:2]
            corner = left + 0.03 * (right - left), row - 0.43
            ax.add_patch(Rectangle(corner, 0.94 * (right - left), 0.86, **outline))
    ax.tick_params(labeltop=room[1] > 10 and not ax.get_xticklabels()[0].get_rotation())
    panel.bare()
    if legend:
        ticks = [0.5, 0.8, 0.9, 0.97, 1] if is_stretched else None
        _colour_bar(panel, mesh, metric(table), room, ticks)
        missed = Patch(facecolor=FAINT, edgecolor=GREY, linewidth=0.5, label="not detected")
        panel.legend([missed, Patch(label="best layer", **outline)], panel.width - 0.55)
    return ax


def _linear(limits: Limits, low: float, high: float) -> Normalize:
    """The user's range, with `low` and `high` for an end that was left open."""
    vmin, vmax = limits
    vmax = max(high, (vmin or low) + 0.01) if vmax is None else vmax
    return Normalize(min(low, vmax - 0.01) if vmin is None else vmin, vmax)


class DepthPlot:
    """Lines over the layers. `names` are the longest entries of the legend."""

    def __init__(self, ax: Axes | None, names: list[str], layers: list[str], legend: bool) -> None:
        width = max(5, 0.12 * len(layers)) + max(inches(names), 1.2) + 1
        self.ax = sized_axes(ax, (width, 3.4 + _label_height(layers)))
        self.panel, self.has_legend = Panel(self.ax), legend
        self.is_beside = legend and self.panel.width >= NARROW
        # Under the axes, a name has the panel's whole width.
        self.longest = self.panel.longest if self.is_beside else int(1.5 * self.panel.longest)
        beside = inches(names, self.longest) + 0.5 if self.is_beside else 0
        self.room = max(self.panel.width - beside - 0.6, 1)
        self.places = _layers_across(self.panel, layers, self.room)

    def curve(self, y: np.ndarray, clear: np.ndarray, shift: float = 0, **look: Any) -> Line2D:
        """`y` has a line and its band's two ends. Markers are hollow where it is not `clear`."""
        x, size = self.places + shift, float(np.clip(24 * self.panel.width / len(clear), 2.5, 4.5))
        middle, low, high = y
        if len(x) == 1:
            self.ax.vlines(x, low, high, color=look["color"])
        self.ax.fill_between(x, low, high, color=look["color"], alpha=0.14, linewidth=0)
        (line,) = self.ax.plot(x, middle, markersize=size, linewidth=1.2, **look)
        dots = {"color": look["color"], "marker": look["marker"], "markersize": size, "mew": 0.7}
        self.ax.plot(x[~clear], middle[~clear], linestyle="", mfc="white", **dots)
        return line

    def finish(
        self, meaning: str, keys: list[Line2D], limits: Limits, clear: Any, *, gain: bool
    ) -> Axes:
        """Add the line of no finding, and a key for hollow markers unless all are `clear`."""
        ax, margin = self.ax, max(0.3, 0.02 * np.ptp(self.places))
        height, name = (0, "no gain") if gain else (0.5, "chance")
        keys = [*keys, ax.axhline(height, color=GREY, linewidth=0.8, linestyle=":", label=name)]
        if not clear.all():
            name = "could be chance" if gain else "not detected"
            keys.append(Line2D([], [], color=GREY, marker="o", ms=4, mfc="w", ls="", label=name))
        ax.set_xlim(self.places[0] - margin, self.places[-1] + margin)
        ax.set_ylim(limits[0], 1.01 if limits[1] is None and not gain else limits[1])
        ax.set_ylabel(style.wrapped(meaning, self.panel.height - 1.5))
        style.tidy(ax)
        if self.has_legend:
            self.panel.legend(keys, None if self.is_beside else self.room)
        return ax


def lines(
    ax: Axes | None, table: pd.DataFrame, legend: bool, limits: Limits, *, gain: bool
) -> Axes:
    """Scores or gains over depth. Past the palette's end, five from best to worst stand out."""
    concepts, layers = list(table["concept"].unique()), list(table["layer"].unique())
    plot = DepthPlot(ax, concepts, layers, legend)
    columns = ("gain", "gain_low", "gain_high") if gain else ("score", "low", "high")
    score, low, high = values = np.array([grid(table, column) for column in columns])
    clear = (low > 0) | (high < 0) if gain else grid(table, "encoded").astype(bool)
    chosen, keys, named, is_alone = np.arange(len(concepts)), [], [], len(layers) == 1
    if len(concepts) > len(PALETTE):
        ranked = pd.DataFrame(score).max(axis=1).dropna().sort_values(ascending=False).index
        picks = np.linspace(0, len(ranked) - 1, min(5, len(ranked))).round().astype(int)
        chosen = ranked.to_numpy()[picks]
        rest, marker = np.delete(score, chosen, axis=0), "." if is_alone else ""
        plot.ax.plot(plot.places, rest.T, color="#c8c8c8", linewidth=0.6, marker=marker, zorder=1)
        keys.append(Line2D([], [], color="#c8c8c8", label=f"{len(rest)} other concepts"))
    has_baseline = "baseline" in table and not gain
    for place, (row, colour, marker) in enumerate(zip(chosen, PALETTE, MARKERS, strict=False)):
        shift = 0.05 * (place - (len(chosen) - 1) / 2) if is_alone else 0
        look = {"color": colour, "marker": marker, "label": label(concepts[row], plot.longest)}
        named.append(plot.curve(values[:, row], clear[row], shift, **look))
        if has_baseline:
            baseline, dash = grid(table, "baseline")[row], "_" if is_alone else ""
            plot.ax.plot(plot.places + shift, baseline, "--", color=colour, lw=1, marker=dash)
    if has_baseline:
        keys.append(Line2D([], [], color=GREY, linestyle="--", linewidth=1, label="baseline"))
    meaning = f"gain in {metric(table)}" if gain else f"held-out {metric(table)}"
    return plot.finish(meaning, named + keys, limits, clear[chosen], gain=gain)


def cosines(
    ax: Axes | None,
    names: list[str],
    vectors: np.ndarray,
    where: str,
    are_layers: bool,
    legend: bool,
    limits: Limits,
) -> Axes:
    """The cosine between each pair of `vectors`; blank for one that has no length."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    units, side = vectors / np.where(lengths > 0, lengths, np.nan), ""
    if are_layers and (numbers := _depths(names)) is not None:
        names, side = [f"{number:.0f}" for number in numbers], "layer"
    values = pd.DataFrame(units @ units.T, names, names).rename_axis(index=side, columns=side)
    texts = values.map(lambda value: "–" if np.isnan(value) else f"{value:.2f}").to_numpy()
    bar = "cosine between directions" if legend else None
    return matrix(ax, values, texts, label(where), bar, limits, -1)


def matrix(
    ax: Axes | None,
    values: pd.DataFrame,
    texts: np.ndarray,
    title: str,
    bar: str | None,
    limits: Limits,
    lowest: float,
) -> Axes:
    """From red at `lowest` through white to blue at 1, and grey where a value is NaN.

    The names of the table's two axes label the plot's, and `bar` labels any colour bar.
    """
    rows, columns = values.index.tolist(), values.columns.tolist()
    n_cells = max(values.shape)
    side = float(np.clip(0.45 * n_cells, 2, max(8, 0.14 * min(n_cells, 120))))
    width = max(side + inches(rows) + 1.3, 2.1 * inches(rows + columns))
    ax = sized_axes(ax, (width, side + 0.8 * inches(columns) + 0.7))
    panel = Panel(ax)
    width = max(panel.room_beside(rows) - 0.2 - 0.75 * bool(bar), 0.8)
    places = _names_across(panel, columns, width)
    panel.label_below(values.columns.name, width + 0.5)
    panel.title(title, width + 1)
    ax.set_ylabel(values.index.name)
    room = width, max(panel.height - panel.below - 0.3, 0.5)
    panel.names_down(rows, room[1])
    panel.bare()
    colours = matplotlib.colormaps["RdBu"].with_extremes(bad=FAINT)
    shown, norm = np.ma.masked_invalid(values.to_numpy()), _linear(limits, lowest, 1)
    mesh = ax.pcolormesh(
        _edges(places), np.arange(len(rows) + 1) - 0.5, shown, cmap=colours, norm=norm
    )
    inks = np.where(np.abs(norm(shown.filled(0)) - 0.5) > 0.3, "white", "black")
    _write_cells(panel, places, texts, np.where(values.isna(), GREY, inks), room)
    if bar:
        _colour_bar(panel, mesh, bar, room)
    return ax
