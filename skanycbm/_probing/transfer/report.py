"""The plots and the report of a transfer study. Each plot takes the rows of one concept."""

import os
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from skanycbm._probing.layers import plots
from skanycbm._probing.layers.report import SCORE, error_rate
from skanycbm._probing.panel import NARROW, Limits, Panel, inches
from skanycbm._report.page import FEW, Section, write_report
from skanycbm._report.style import GREY, MARKERS, PALETTE, label, report_axes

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
    scores = plots.grid(table, "score", "source", "target")
    detected = plots.grid(table, "verdict", "source", "target") != "not detected"
    width = max(panel.width - inches(sources, panel.longest) - 0.4 - 0.75 * legend, 0.8)
    panel.names_across(targets, width)
    room = width, max(panel.height - panel.below - 0.5, 0.5)
    panel.names_down(sources, room[1])
    shown = np.where(detected, scores, np.nan)
    mesh = plots.diverging(panel, shown, plots.linear(limits, 0, 1))
    texts, inks = plots.score_texts(scores, detected), plots.inks_on(mesh, shown)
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
        panel.colour_bar(mesh, plots.metric(table), room)
    return ax


def lines_size(table: pd.DataFrame) -> tuple[float, float]:
    width, height = plots.lines_size(table.assign(concept=table["target"].astype(str)))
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
        plots.curve(panel, places, score, (low, high), clear, **look)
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
        plots.level(panel, places, 0.5, "chance"),
    ]
    if (table["verdict"] == "not detected").any():
        keys.append(plots.hollow("not detected"))
    ax.set_ylabel(plots.metric(table))
    ax.set_ylim(limits[0], 1.01 if limits[1] is None else limits[1])
    ax.set_title(label(table["concept"].iloc[0], 2 * panel.longest), fontsize=panel.size)
    if legend:
        panel.legend(keys)
    return ax


MOST_DRAWN = 3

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


def write_transfer_report(
    path: str | os.PathLike[str],
    table: pd.DataFrame,
    best: pd.DataFrame,
    lead: str,
    alpha: float,
    correction: str | None,
    cautions: Sequence[str],
    overwrite: bool,
) -> None:
    """`best` has each concept's rows at its best layer."""
    across = best[best["source"] != best["target"]].dropna(subset="score")
    weakest = across.sort_values("high", kind="stable")
    told = [
        f"“{row.concept}” in {row.layer}, fitted on {row.source} and tried on {row.target}: "
        f"{row.verdict}, with a score of {row.score:.2f} ({row.low:.2f} to {row.high:.2f})."
        for row in weakest.head(FEW).itertuples()
    ]
    sections = [Section("Where the probes hold least", items=told)] if told else []
    sections.append(Section("How to read this", [SCORE, VERDICTS, error_rate(alpha, correction)]))
    for concept in weakest["concept"].unique()[:MOST_DRAWN]:
        own, deep = best[best["concept"] == concept], table[table["concept"] == concept]
        ax = matrix(report_axes(matrix_size(own)), own, True)
        sections.append(Section(f"“{concept}” in its best layer", [MATRIX], ax))
        if len(deep) > len(own):
            ax = lines(report_axes(lines_size(deep)), deep, True)
            sections.append(Section(f"“{concept}” from layer to layer", [LINES], ax))
    sections.append(Section("All results", table=table))
    title = "Do the probes hold on other data?"
    write_report(path, title, lead, sections, cautions, overwrite=overwrite)
