"""The report of a transfer study, and its two plots, which take the rows of one concept."""

from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from skanycbm._probing.layers import plots
from skanycbm._probing.layers.plots import Limits
from skanycbm._probing.layers.report import SCORE, error_rate
from skanycbm._probing.transfer.result import TransferResult
from skanycbm._report.page import FEW, Page, Section
from skanycbm._report.style import GREY, MARKERS, PALETTE, label

DASHES = ("-", "--", "-.", (0, (1, 1)))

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
    scores = plots.grid(table, "score", "source", "target")
    detected = plots.grid(table, "verdict", "source", "target") != "not detected"
    key = "" if detected.all() else "\n(grey: not detected)"
    shown = pd.DataFrame(np.where(detected, scores, np.nan), sources, targets)
    shown = shown.rename_axis(index="fitted on", columns=f"scored on{key}")
    concept, layer = (label(table[name].iloc[0]) for name in ("concept", "layer"))
    texts, bar = plots.score_texts(scores, detected), plots.metric(table) if legend else None
    return plots.matrix(ax, shown, texts, f"{concept}, in {layer}", bar, limits, 0)


def lines(
    ax: Axes | None, table: pd.DataFrame, legend: bool = True, limits: Limits = (None, None)
) -> Axes:
    """A line over depth for each pair: its colour is the target's, and its dashes the source's."""
    sources, targets = table["source"].unique(), table["target"].unique()
    names = [f"from {name}" for name in (*sources, *targets)]
    plot = plots.DepthPlot(ax, names, table["layer"].unique().tolist(), legend)
    colours = dict(zip(targets, cycle(PALETTE), strict=False))
    looks = zip(sources, cycle(DASHES), cycle(MARKERS), strict=False)
    dashes: dict[Any, dict[str, Any]] = {
        name: {"linestyle": dash, "marker": marker} for name, dash, marker in looks
    }
    is_clear = table["verdict"] != "not detected"
    for (source, target), rows in table.groupby(["source", "target"], sort=False):
        look = {"color": colours[target], "label": label(f"{source} to {target}"), **dashes[source]}
        clear = is_clear[rows.index].to_numpy()
        plot.curve(rows[["score", "low", "high"]].to_numpy().T, clear, **look)
    keys = []
    for target, colour in colours.items():
        keys.append(Line2D([], [], color=colour, label=label(f"to {target}", plot.longest)))
    for source, look in dashes.items():
        name = label(f"from {source}", plot.longest)
        keys.append(Line2D([], [], color=GREY, lw=1.2, ms=4, label=name, **look))
    plot.panel.title(label(table["concept"].iloc[0], plot.longest), plot.room)
    return plot.finish(plots.metric(table), keys, limits, is_clear, gain=False)
