"""The plot and the report of an intervention curve."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from skanycbm._anycbm.curve.result import InterventionCurve
from skanycbm._report import style
from skanycbm._report.page import Page, Section

QUESTIONS = {
    "uncertainty": "the one that the model was least sure of",
    "expected_change": "the one whose answer was most likely to change the prediction",
    "random": "one picked at random",
}


def page(curve: InterventionCurve, settings: Mapping[str, Any]) -> Page:
    first, last = curve.table["score"].iloc[[0, -1]]
    lead = (
        f"The score ({curve.metric}) is {first:.3f} with no correction, and {last:.3f} with every "
        "concept group corrected."
    )
    if pd.notna(curve.black_box):
        lead += f" The original model, the black box, scores {curve.black_box:.3f}."
    method = [
        "The model reads concepts from each case and predicts from them. A simulated person gave "
        "it the true values of one concept group (a family of concepts, such as a colour) at a "
        f"time: {QUESTIONS[settings['policy']]}. Unlabelled concept groups were skipped.",
        "The model kept what the concepts do not explain, so the curve starts at the black box."
        if settings["residual"] == "keep"
        else "The model predicted from the concepts alone.",
    ]
    if settings["realign"]:
        method[1] += " Each answer also updated the concepts that usually go with it."
    if settings["trust"] == "auto":
        method[1] += " Answers counted only as far as such labels had proved reliable."
    reading = [
        "A curve that rises early means that a few questions mend many predictions. One that falls "
        "means that true answers mislead the model, as noisy labels can. The band is a 95% "
        "interval: the range in which the score on many more such cases is likely to lie."
    ]
    columns = "n_corrected counts the corrected concept groups; low and high bound the interval."
    sections = [
        Section("What was done", method),
        Section("Score by number of corrections", reading, curve.plot),
        Section("Table", [columns], table=curve.table),
    ]
    return Page("Do corrections pay off?", lead, sections, curve.cautions)


def describe(settings: Mapping[str, Any]) -> str:
    parts = [settings["policy"].replace("_", " ")]
    parts += ["residual kept" if settings["residual"] == "keep" else "residual dropped"]
    if settings["realign"]:
        parts.append("realigned")
    if settings["trust"] == "auto":
        parts.append("automatic trust")
    return ", ".join(parts)


def plot(ax: Axes | None, curve: InterventionCurve, label: str, look: Mapping[str, Any]) -> Axes:
    ax, table, black_box = style.sized_axes(ax, (5, 3.6)), curve.table, curve.black_box
    drawn = [line.get_gid() for line in ax.lines]
    turn = drawn.count("curve") % len(style.PALETTE)
    steps, colour, marker = table["n_corrected"], style.PALETTE[turn], style.MARKERS[turn]
    (line,) = ax.plot(steps, table["score"], color=colour, marker=marker, markersize=3.5)
    line.set(gid="curve", label=style.label(label), **look)
    ax.fill_between(steps, table["low"], table["high"], color=line.get_color(), alpha=0.13, lw=0)
    if pd.notna(black_box) and "black box" not in drawn:
        ax.axhline(black_box, color=style.GREY, linestyle=":", label="black box", gid="black box")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel = style.Panel(ax)
    room = panel.width - 0.55
    ax.set_ylabel(style.wrapped(style.label(curve.metric), panel.height - 1.5))
    panel.label_below("concept groups corrected", room)
    panel.legend(ax.get_legend_handles_labels()[0], room)
    style.tidy(ax)
    return ax
