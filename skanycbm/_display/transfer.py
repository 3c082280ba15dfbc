"""The plots of a transfer study. Each takes the rows of one concept."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from skanycbm._display import probing
from skanycbm._display.panel import NARROW, Limits, Panel, inches
from skanycbm._display.style import GREY, MARKERS, PALETTE, label

DASHES = ("-", "--", "-.", (0, (1, 1)))

SMALLEST_TEXT = 4.0
"""Points to which a matrix's numbers shrink before they are left out."""


def matrix_size(table: pd.DataFrame) -> tuple[float, float]:
    sources, targets = table["source"].unique(), table["target"].unique()
    width = max(0.75 * len(targets), 2) + inches(sources) + 1.4
    return max(width, 2.5 * inches([*sources, *targets])), max(
        0.45 * len(sources), 1.5
    ) + 0.7 * inches(targets) + 0.9


def matrix(ax: Axes, table: pd.DataFrame, legend: bool, limits: Limits = (None, None)) -> Axes:
    """Sources by targets in one layer. What was not detected is grey, and in brackets."""
    panel, (sources, targets) = (
        Panel(ax),
        (table[side].unique().tolist() for side in ("source", "target")),
    )
    scores = probing.grid(table, "score", "source", "target")
    detected = probing.grid(table, "verdict", "source", "target") != "not detected"
    width = max(panel.width - inches(sources, panel.longest) - 0.4 - 0.75 * legend, 0.8)
    panel.names_across(targets, width)
    room = width, max(panel.height - panel.below - 0.5, 0.5)
    panel.names_down(sources, room[1])
    shown = np.where(detected, scores, np.nan)
    mesh = probing.diverging(panel, shown, probing.linear(limits, 0, 1))
    texts, inks = probing.score_texts(scores, detected), probing.inks_on(mesh, shown)
    panel.write_cells(
        np.arange(len(targets), dtype=float),
        texts,
        np.where(detected, inks, GREY),
        room,
        SMALLEST_TEXT,
    )
    key = "" if detected.all() else "\n(in brackets: not detected)"
    ax.set(xlabel=f"scored on{key}", ylabel="fitted on")
    concept, layer = (label(table[name].iloc[0], panel.longest) for name in ("concept", "layer"))
    ax.set_title(f"{concept}, in {layer}", fontsize=panel.size)
    if legend:
        panel.colour_bar(mesh, probing.metric(table), room)
    return ax


def lines_size(table: pd.DataFrame) -> tuple[float, float]:
    width, height = probing.lines_size(table.assign(concept=table["target"].astype(str)))
    return width + 0.7, height


def lines(ax: Axes, table: pd.DataFrame, legend: bool, limits: Limits = (None, None)) -> Axes:
    """A line over depth for each pair: its colour is the target's, and its dashes the source's."""
    panel, layers = Panel(ax), table["layer"].unique().tolist()
    beside = 0.0
    if legend and panel.width >= NARROW:
        beside = inches(table["target"].unique(), panel.longest) + 1.2
    places = panel.layers_across(layers, max(panel.width - beside - 0.7, 1))
    colours = dict(zip(table["target"].unique(), cycle(PALETTE), strict=False))
    looks = zip(table["source"].unique(), cycle(DASHES), cycle(MARKERS), strict=False)
    dashes: dict[Any, dict[str, Any]] = {
        name: {"linestyle": dash, "marker": marker} for name, dash, marker in looks
    }
    for (source, target), rows in table.groupby(["source", "target"], sort=False):
        score, low, high = rows[["score", "low", "high"]].to_numpy().T
        clear = (rows["verdict"] != "not detected").to_numpy()
        look = {"color": colours[target], "label": label(f"{source} to {target}"), **dashes[source]}
        probing.curve(panel, places, score, (low, high), clear, **look)
    keys = [
        *(
            Line2D([], [], color=colour, label=f"to {label(name, panel.longest)}")
            for name, colour in colours.items()
        ),
        *(
            Line2D(
                [],
                [],
                color=GREY,
                lw=1.2,
                ms=4,
                label=f"from {label(name, panel.longest)}",
                **look,
            )
            for name, look in dashes.items()
        ),
        probing.level(panel, places, 0.5, "chance"),
    ]
    if (table["verdict"] == "not detected").any():
        keys.append(probing.hollow("not detected"))
    ax.set_ylabel(probing.metric(table))
    ax.set_ylim(limits[0], 1.01 if limits[1] is None else limits[1])
    ax.set_title(label(table["concept"].iloc[0], 2 * panel.longest), fontsize=panel.size)
    if legend:
        panel.legend(keys)
    return ax
