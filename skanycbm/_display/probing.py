"""The plots of a probing study."""

from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from skanycbm._display.style import GREY, MARKERS, PALETTE, label, name_ticks, tidy

FAINT = "#ececec"
ROW_HEIGHT = 0.21
MAX_NAMES = 300
"""Past this many concepts a heatmap stops growing, and names only some of them."""


def _names(table: pd.DataFrame) -> tuple[list[str], list[str]]:
    return list(table["concept"].unique()), list(table["layer"].unique())


def _grid(table: pd.DataFrame, column: str) -> np.ndarray:
    """One column as ``(n_concepts, n_layers)``, both in the table's order."""
    concepts, layers = _names(table)
    wide = table.pivot(index="concept", columns="layer", values=column)
    return wide.loc[concepts, layers].to_numpy()


def _metric(table: pd.DataFrame) -> str:
    words = {"roc_auc": "ROC AUC", "concordance": "concordance"}
    return "held-out " + " or ".join(words[name] for name in table["metric"].unique())


def _inches(names: list[str]) -> float:
    return 0.075 * max(len(label(name)) for name in names)


def _layer_ticks(ax: Axes, layers: list[str], width: float) -> None:
    """Name the layers under axes `width` inches wide, slanted or upright if they need the room."""
    room = width / len(layers)
    angle = 0 if _inches(layers) < room else 45 if room > 0.25 else 90
    name_ticks(ax.xaxis, layers, fontsize=min(9, 60 * room), rotation=angle)
    if angle == 45:
        for text in ax.get_xticklabels():
            text.set(horizontalalignment="right", rotation_mode="anchor")


def _room(ax: Axes) -> tuple[float, float]:
    """The inches that these axes and their labels have."""
    figure: Any = ax.figure
    box, spec = ax.get_position(), ax.get_subplotspec()
    share = box.width, box.height
    if spec is not None:
        n_rows, n_columns = spec.get_gridspec().get_geometry()
        share = len(spec.colspan) / n_columns, len(spec.rowspan) / n_rows
    return share[0] * figure.bbox.width / figure.dpi, share[1] * figure.bbox.height / figure.dpi


def heatmap_size(table: pd.DataFrame) -> tuple[float, float]:
    concepts, layers = _names(table)
    cells = float(np.clip(0.7 * len(layers), 3.4, max(9, 0.16 * len(layers))))
    rows = max(ROW_HEIGHT * min(len(concepts), MAX_NAMES), min(0.4 * len(concepts), 3), 1.4)
    return _inches(concepts) + cells + 1.2, rows + 1 + 0.7 * _inches(layers)


def heatmap(ax: Axes, table: pd.DataFrame, best: Mapping[str, str | None], legend: bool) -> Axes:
    """Concepts by layers, coloured where detected."""
    concepts, layers = _names(table)
    scores, encoded = _grid(table, "score"), _grid(table, "encoded").astype(bool)
    width, height = _room(ax)
    width, height = max(width - _inches(concepts) - 1.2 * legend, 1), max(height - 1, 0.5)
    # One hue, so that the outline never depends on telling orange from green.
    blues = matplotlib.colormaps["Blues"](np.linspace(0.25, 1, 64))
    colours = ListedColormap(blues).with_extremes(bad=FAINT)
    edges = np.arange(len(layers) + 1) - 0.5, np.arange(len(concepts) + 1) - 0.5
    shown = np.ma.masked_array(scores, ~encoded)
    mesh = ax.pcolormesh(*edges, shown, cmap=colours, vmin=0.5, vmax=1)
    ax.set_ylim(len(concepts) - 0.5, -0.5)

    points = 72 * height / len(concepts)
    if points >= 9 and width / len(layers) >= 0.45:
        for (row, column), score in np.ndenumerate(scores):
            text = "–" if np.isnan(score) else f"{score:.2f}"
            ink = "white" if score > 0.77 else "black"
            if not encoded[row, column]:
                text, ink = text if np.isnan(score) else f"({text})", GREY
            ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=8)
    else:
        rows, columns = np.nonzero(~encoded)
        ax.plot(columns, rows, "x", color=GREY, markersize=min(3.5, points / 2), mew=0.6)
    outline: dict[str, Any] = {
        "fill": False,
        "edgecolor": PALETTE[1],
        "linewidth": min(1.6, points / 6),
    }
    for row, concept in enumerate(concepts):
        if (layer := best[concept]) in layers:
            corner = layers.index(str(layer)) - 0.47, row - 0.43
            ax.add_patch(Rectangle(corner, 0.94, 0.86, **outline))

    step = int(np.ceil(7 / points))
    named = [label(name) for name in concepts[::step]]
    ax.set_yticks(range(0, len(concepts), step), named, fontsize=min(9, 0.85 * points * step))
    _layer_ticks(ax, layers, width)
    tall = height > 10
    if tall and _inches(layers) < width / len(layers):
        ax.tick_params(labeltop=True)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if legend:
        share = min(1, 2.5 / height)
        bar = ax.inset_axes((1 + 0.15 / width, 1 - share, 0.15 / width, share))
        ax.figure.colorbar(mesh, cax=bar, label=_metric(table).replace(" or ", "\nor "))
        keys = [
            Patch(facecolor=FAINT, edgecolor=GREY, linewidth=0.5, label="not detected"),
            Patch(label="best layer", **outline),
        ]
        anchor = 0.5, 1 + 0.22 * tall / height
        ax.legend(
            handles=keys,
            loc="lower center",
            bbox_to_anchor=anchor,
            ncols=2,
            frameon=False,
            fontsize=9,
        )
    return ax


def lines_size(table: pd.DataFrame) -> tuple[float, float]:
    concepts, layers = _names(table)
    width = max(5.5, 0.16 * len(layers)) + max(_inches(concepts), 1.3) + 1
    return width, 3.8 + 0.7 * _inches(layers)


def lines(ax: Axes, table: pd.DataFrame, legend: bool) -> Axes:
    """Scores over depth. Past the palette's end, five concepts from best to worst stand out."""
    concepts, layers = _names(table)
    score, low, high = (_grid(table, column) for column in ("score", "low", "high"))
    encoded, depth = _grid(table, "encoded").astype(bool), np.arange(len(layers))
    chosen, keys = np.arange(len(concepts)), []
    if len(concepts) > len(PALETTE):
        ranked = pd.DataFrame(score).max(axis=1).dropna().sort_values(ascending=False).index
        places = np.linspace(0, len(ranked) - 1, min(5, len(ranked))).round().astype(int)
        chosen = ranked.to_numpy()[places]
        rest = np.delete(score, chosen, axis=0)
        marker = "." if len(layers) == 1 else ""
        ax.plot(depth, rest.T, color="#c8c8c8", linewidth=0.6, marker=marker, zorder=1)
        keys.append(Line2D([], [], color="#c8c8c8", label=f"{len(rest)} other concepts"))
    named = []
    for place, (row, colour, marker) in enumerate(zip(chosen, PALETTE, MARKERS, strict=False)):
        x = depth + (0.05 * (place - (len(chosen) - 1) / 2) if len(layers) == 1 else 0)
        if len(layers) == 1:
            ax.vlines(x, low[row], high[row], color=colour)
        ax.fill_between(x, low[row], high[row], color=colour, alpha=0.14, linewidth=0)
        look: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 5}
        named += ax.plot(x, score[row], label=label(concepts[row]), **look)
        ax.plot(x[~encoded[row]], score[row, ~encoded[row]], linestyle="", mfc="white", **look)
        if "baseline" in table:
            dash = "_" if len(layers) == 1 else ""
            ax.plot(x, _grid(table, "baseline")[row], "--", color=colour, linewidth=1, marker=dash)
    ax.axhline(0.5, color=GREY, linewidth=0.8, linestyle=":")
    keys.append(Line2D([], [], color=GREY, linewidth=0.8, linestyle=":", label="chance"))
    if "baseline" in table:
        keys.append(Line2D([], [], color=GREY, linestyle="--", linewidth=1, label="baseline"))
    if not encoded[chosen].all():
        keys.append(
            Line2D([], [], color=GREY, marker="o", mfc="white", ls="", label="not detected")
        )
    _layer_ticks(ax, layers, max(_room(ax)[0] - legend * _inches(concepts) - 1.5, 1))
    ax.set(ylabel=_metric(table), xlim=(-0.3, len(layers) - 0.7))
    ax.set_ylim(top=1.01)
    tidy(ax)
    if legend:
        handles = [*named, *keys]
        # Texts are set afterwards, since a legend hides labels that begin with an underscore.
        box = ax.legend(
            handles,
            ["-"] * len(handles),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize=9,
        )
        for text, handle in zip(box.get_texts(), handles, strict=True):
            text.set_text(handle.get_label())
    return ax
