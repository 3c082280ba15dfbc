"""The plots of a probing study."""

from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import FuncNorm, ListedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from skanycbm._probing.panel import NARROW, Limits, Panel, depths, edges, inches
from skanycbm._report.style import GREY, MARKERS, PALETTE, label, sized_axes, tidy

FAINT = "#ececec"
ROW_HEIGHT = 0.19
MAX_NAMES = 300
"""Past this many concepts a heatmap stops growing, and names only some of them."""

NEARLY_PERFECT = 0.97
"""Scores above this get a third decimal place."""

POLE = 1.02
"""Colours follow ``-log(POLE - score)``, which gives 0.97 to 1 over a quarter of their range."""


def _names(table: pd.DataFrame) -> tuple[list[str], list[str]]:
    return list(table["concept"].unique()), list(table["layer"].unique())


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


def _label_height(layers: list[str]) -> float:
    return 0.7 * inches(layers) if depths(layers) is None else 0.2


def _heatmap_size(concepts: list[str], layers: list[str]) -> tuple[float, float]:
    cells = float(np.clip(0.7 * len(layers), 3.4, max(7, 0.12 * len(layers))))
    rows = max(ROW_HEIGHT * min(len(concepts), MAX_NAMES), min(0.4 * len(concepts), 3), 1.4)
    width = max(inches(concepts) + cells + 1.2, 2.5 * inches(concepts))
    return width, rows + 0.8 + _label_height(layers)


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
    concepts, layers = _names(table)
    ax = sized_axes(ax, _heatmap_size(concepts, layers))
    panel = Panel(ax)
    scores, encoded = grid(table, "score"), grid(table, "encoded").astype(bool)
    width = max(panel.width - inches(concepts, panel.longest) - 0.2 - 0.75 * legend, 0.8)
    places = panel.layers_across(layers, width)
    room = width, max(panel.height - panel.below - 0.2 - 0.25 * legend, 0.5)
    panel.names_down(concepts, room[1])
    is_stretched = limits == (None, None)
    norm = FuncNorm((_stretch, _unstretch), 0.5, 1) if is_stretched else linear(limits, 0.5, 1)
    # One hue, so that the outline never depends on telling orange from green.
    blues = matplotlib.colormaps["Blues"](np.linspace(0.2, 1, 256))
    colours, sides = ListedColormap(blues).with_extremes(bad=FAINT), edges(places)
    shown = np.ma.masked_array(scores, ~encoded)
    mesh = ax.pcolormesh(sides, np.arange(len(concepts) + 1) - 0.5, shown, cmap=colours, norm=norm)
    inks = np.where(encoded, np.where(norm(np.nan_to_num(scores)) > 0.5, "white", "black"), GREY)
    points = 72 * min(room[1] / len(concepts), width / len(layers))
    if not panel.write_cells(places, score_texts(scores, encoded), inks, room):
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
        panel.colour_bar(mesh, metric(table).replace(" or ", "\nor "), room, ticks=ticks)
        missed = Patch(facecolor=FAINT, edgecolor=GREY, linewidth=0.5, label="not detected")
        panel.legend([missed, Patch(label="best layer", **outline)], beside=False)
    return ax


def linear(limits: Limits, low: float, high: float) -> Normalize:
    """The user's range, with `low` and `high` for an end that was left open."""
    vmin, vmax = limits
    vmax = max(high, (vmin or low) + 0.01) if vmax is None else vmax
    return Normalize(min(low, vmax - 0.01) if vmin is None else vmin, vmax)


def lines_size(names: list[str], layers: list[str]) -> tuple[float, float]:
    width = max(5, 0.12 * len(layers)) + max(inches(names), 1.2) + 1
    return width, 3.4 + _label_height(layers)


def lines(
    ax: Axes | None, table: pd.DataFrame, legend: bool, limits: Limits, *, gain: bool
) -> Axes:
    """Scores or gains over depth. Past the palette's end, five from best to worst stand out."""
    concepts, layers = _names(table)
    ax = sized_axes(ax, lines_size(concepts, layers))
    panel = Panel(ax)
    columns = ("gain", "gain_low", "gain_high") if gain else ("score", "low", "high")
    score, low, high = (grid(table, column) for column in columns)
    clear = (low > 0) | (high < 0) if gain else grid(table, "encoded").astype(bool)
    beside = inches(concepts, panel.longest) + 0.5 if legend and panel.width >= NARROW else 0
    places = panel.layers_across(layers, max(panel.width - beside - 0.7, 1))
    chosen, keys, named = np.arange(len(concepts)), [], []
    if len(concepts) > len(PALETTE):
        ranked = pd.DataFrame(score).max(axis=1).dropna().sort_values(ascending=False).index
        picks = np.linspace(0, len(ranked) - 1, min(5, len(ranked))).round().astype(int)
        chosen = ranked.to_numpy()[picks]
        rest = np.delete(score, chosen, axis=0)
        marker = "." if len(layers) == 1 else ""
        ax.plot(places, rest.T, color="#c8c8c8", linewidth=0.6, marker=marker, zorder=1)
        keys.append(Line2D([], [], color="#c8c8c8", label=f"{len(rest)} other concepts"))
    has_baseline = "baseline" in table and not gain
    for place, (row, colour, marker) in enumerate(zip(chosen, PALETTE, MARKERS, strict=False)):
        x = places + (0.05 * (place - (len(chosen) - 1) / 2) if len(layers) == 1 else 0)
        look = {"color": colour, "marker": marker, "label": label(concepts[row], panel.longest)}
        named.append(curve(panel, x, score[row], (low[row], high[row]), clear[row], **look))
        if has_baseline:
            dash = "_" if len(layers) == 1 else ""
            ax.plot(x, grid(table, "baseline")[row], "--", color=colour, linewidth=1, marker=dash)
    keys.append(level(panel, places, 0 if gain else 0.5, "no gain" if gain else "chance"))
    if has_baseline:
        keys.append(Line2D([], [], color=GREY, linestyle="--", linewidth=1, label="baseline"))
    if not clear[chosen].all():
        keys.append(hollow("could be chance" if gain else "not detected"))
    ax.set_ylabel(f"gain in {metric(table)}" if gain else f"held-out {metric(table)}")
    ax.set_ylim(limits[0], 1.01 if limits[1] is None and not gain else limits[1])
    if legend:
        panel.legend([*named, *keys])
    return ax


def curve(
    panel: Panel,
    x: np.ndarray,
    y: np.ndarray,
    band: tuple[np.ndarray, np.ndarray],
    clear: np.ndarray,
    **look: Any,
) -> Line2D:
    """A line in its band, with hollow markers where it is not `clear`."""
    ax, size = panel.ax, float(np.clip(24 * panel.width / len(x), 2.5, 4.5))
    if len(x) == 1:
        ax.vlines(x, *band, color=look["color"])
    ax.fill_between(x, *band, color=look["color"], alpha=0.14, linewidth=0)
    (line,) = ax.plot(x, y, markersize=size, linewidth=1.2, **look)
    dots = {"color": look["color"], "marker": look["marker"], "markersize": size, "mew": 0.7}
    ax.plot(x[~clear], y[~clear], linestyle="", mfc="white", **dots)
    return line


def level(panel: Panel, places: np.ndarray, height: float, name: str) -> Line2D:
    """Finish axes over depth with a dotted line, and return its key."""
    margin = max(0.3, 0.02 * np.ptp(places))
    panel.ax.set_xlim(places[0] - margin, places[-1] + margin)
    tidy(panel.ax)
    return panel.ax.axhline(height, color=GREY, linewidth=0.8, linestyle=":", label=name)


def hollow(name: str) -> Line2D:
    return Line2D([], [], color=GREY, marker="o", markersize=4, mfc="white", ls="", label=name)


def _cosines_size(names: list[str]) -> tuple[float, float]:
    side = float(np.clip(0.45 * len(names), 2.4, max(5, 0.14 * min(len(names), 120))))
    return max(side + inches(names) + 1.1, 2.5 * inches(names)), side + inches(names) + 0.5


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
    ax = sized_axes(ax, _cosines_size(names))
    panel, lengths = Panel(ax), np.linalg.norm(vectors, axis=1, keepdims=True)
    units = vectors / np.where(lengths > 0, lengths, np.nan)
    values, places = units @ units.T, np.arange(len(names), dtype=float)
    if are_layers and (numbers := depths(names)) is not None:
        names = [f"{number:.0f}" for number in numbers]
        ax.set(xlabel="layer", ylabel="layer")
    width = max(panel.width - inches(names, panel.longest) - 0.3 - 0.8 * legend, 0.8)
    panel.names_across(names, width)
    room = width, max(panel.height - panel.below - 0.3, 0.5)
    panel.names_down(names, room[1])
    mesh = diverging(panel, values, linear(limits, -1, 1))
    texts = np.vectorize(lambda value: "–" if np.isnan(value) else f"{value:.2f}")(values)
    panel.write_cells(places, texts, inks_on(mesh, values), room)
    ax.set_title(label(where, 2 * panel.longest), fontsize=panel.size)
    if legend:
        panel.colour_bar(mesh, "cosine between directions", room)
    return ax


def diverging(panel: Panel, values: np.ndarray, norm: Normalize) -> Any:
    """A matrix from red through white to blue, and grey where it is NaN."""
    colours = matplotlib.colormaps["RdBu"].with_extremes(bad=FAINT)
    sides = (np.arange(length + 1) - 0.5 for length in values.shape[::-1])
    panel.bare()
    return panel.ax.pcolormesh(*sides, np.ma.masked_invalid(values), cmap=colours, norm=norm)


def inks_on(mesh: Any, values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(mesh.norm(values) - 0.5) > 0.3, "white", "black")
