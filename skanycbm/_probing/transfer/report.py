"""The report of a transfer study, and its two plots, which take the rows of one concept."""

from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from skanycbm._probing.layers import plots
from skanycbm._probing.layers.report import SCORE, error_rate
from skanycbm._probing.panel import NARROW, Limits, Panel, inches
from skanycbm._probing.transfer.result import TransferResult
from skanycbm._report.page import FEW, Page, Section
from skanycbm._report.style import GREY, MARKERS, PALETTE, label, sized_axes

DASHES = ("-", "--", "-.", (0, (1, 1)))

SMALLEST_TEXT = 4.0
"""Points to which a matrix's numbers shrink before they are left out."""

MOST_DRAWN = 3
"""Concepts that a report draws."""

VERDICTS = (
    "Each probe was fitted on one data set, the source, and tried on another, the target. It "
    "transfers if it scores above chance there, which need not be as well as at home. It is "
    "inverted if it scores below chance: it then reads something that goes with the concept in the "
    "source, and against it in the target."
)
MATRIX = (
    "The layer is the one where the probes do best on their own data sets, which is the diagonal. "
    "Blue transfers, red is inverted, and grey was not detected."
)
LINES = "Each line is one pair of data sets, in its 95% band. A hollow marker was not detected."


def page(result: TransferResult, best: pd.DataFrame, lead: str) -> Page:
    """`best` has each concept's rows at its best layer."""
    table, across = result.table, best[best["source"] != best["target"]].dropna(subset="score")
    weakest = across.sort_values("high", kind="stable")
    told = [
        f"“{row.concept}” in {row.layer}, fitted on {row.source} and tried on {row.target}: "
        f"{row.verdict}, with a score of {row.score:.2f} ({row.low:.2f} to {row.high:.2f})."
        for row in weakest.head(FEW).itertuples()
    ]
    sections = [Section("Where the probes hold least", items=told)] if told else []
    errors = error_rate(result.alpha, result.correction)
    sections.append(Section("How to read this", [SCORE, VERDICTS, errors]))
    for concept in weakest["concept"].unique()[:MOST_DRAWN]:
        at_best, deep = best[best["concept"] == concept], table[table["concept"] == concept]
        draw = partial(matrix, table=at_best)
        sections.append(Section(f"“{concept}” in its best layer", [MATRIX], draw))
        if len(deep) > len(at_best):
            draw = partial(lines, table=deep)
            sections.append(Section(f"“{concept}” from layer to layer", [LINES], draw))
    sections.append(Section("All results", table=table))
    return Page("Do the probes hold on other data?", lead, sections, result.cautions)


def matrix(
    ax: Axes | None, table: pd.DataFrame, legend: bool = True, limits: Limits = (None, None)
) -> Axes:
    """Sources by targets in one layer. What was not detected is grey, and in brackets."""
    sources, targets = table["source"].unique().tolist(), table["target"].unique().tolist()
    wide = max(max(0.75 * len(targets), 2) + inches(sources) + 1.4, 2.5 * inches(sources + targets))
    ax = sized_axes(ax, (wide, max(0.45 * len(sources), 1.5) + 0.7 * inches(targets) + 0.9))
    panel = Panel(ax)
    scores = plots.grid(table, "score", "source", "target")
    detected = plots.grid(table, "verdict", "source", "target") != "not detected"
    width = max(panel.width - inches(sources, panel.longest) - 0.4 - 0.75 * legend, 0.8)
    panel.names_across(targets, width)
    room = width, max(panel.height - panel.below - 0.5, 0.5)
    panel.names_down(sources, room[1])
    shown = np.where(detected, scores, np.nan)
    mesh = plots.diverging(panel, shown, plots.linear(limits, 0, 1))
    texts, inks = plots.score_texts(scores, detected), plots.inks_on(mesh, shown)
    places = np.arange(len(targets), dtype=float)
    panel.write_cells(places, texts, np.where(detected, inks, GREY), room, SMALLEST_TEXT)
    key = "" if detected.all() else "\n(in brackets: not detected)"
    ax.set(xlabel=f"scored on{key}", ylabel="fitted on")
    concept, layer = (label(table[name].iloc[0], panel.longest) for name in ("concept", "layer"))
    ax.set_title(f"{concept}, in {layer}", fontsize=panel.size)
    if legend:
        panel.colour_bar(mesh, plots.metric(table), room)
    return ax


def lines(
    ax: Axes | None, table: pd.DataFrame, legend: bool = True, limits: Limits = (None, None)
) -> Axes:
    """A line over depth for each pair: its colour is the target's, and its dashes the source's."""
    targets, layers = table["target"].unique().tolist(), table["layer"].unique().tolist()
    width, height = plots.lines_size(targets, layers)
    ax = sized_axes(ax, (width + 0.7, height))
    panel = Panel(ax)
    beside = inches(targets, panel.longest) + 1.2 if legend and panel.width >= NARROW else 0
    places = panel.layers_across(layers, max(panel.width - beside - 0.7, 1))
    colours = dict(zip(targets, cycle(PALETTE), strict=False))
    looks = zip(table["source"].unique(), cycle(DASHES), cycle(MARKERS), strict=False)
    dashes: dict[Any, dict[str, Any]] = {
        name: {"linestyle": dash, "marker": marker} for name, dash, marker in looks
    }
    for (source, target), rows in table.groupby(["source", "target"], sort=False):
        score, low, high = rows[["score", "low", "high"]].to_numpy().T
        clear = (rows["verdict"] != "not detected").to_numpy()
        look = {"color": colours[target], "label": label(f"{source} to {target}"), **dashes[source]}
        plots.curve(panel, places, score, (low, high), clear, **look)
    keys = []
    for target, colour in colours.items():
        keys.append(Line2D([], [], color=colour, label=f"to {label(target, panel.longest)}"))
    for source, look in dashes.items():
        name = f"from {label(source, panel.longest)}"
        keys.append(Line2D([], [], color=GREY, lw=1.2, ms=4, label=name, **look))
    keys.append(plots.level(panel, places, 0.5, "chance"))
    if (table["verdict"] == "not detected").any():
        keys.append(plots.hollow("not detected"))
    ax.set_ylabel(plots.metric(table))
    ax.set_ylim(limits[0], 1.01 if limits[1] is None else limits[1])
    ax.set_title(label(table["concept"].iloc[0], 2 * panel.longest), fontsize=panel.size)
    if legend:
        panel.legend(keys)
    return ax
