"""The plots and the report of a shortcut study."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from skanycbm._display import style
from skanycbm._display.report import Section, write_report

MOST_DRAWN, MOST_TOLD = 20, 8

MEANING = (
    "Reliance is how far the model's output moves when only the concept changes and the true "
    "answer does not. A concept that is relied on is a shortcut if, in your judgement, it should "
    "not matter. The figure also includes whatever else goes with the concept among cases that "
    "have the same true answer."
)
SLICES = (
    "A slice is the cases that share a true answer and a value of one concept. These are the ones "
    "that are most surely poor; a shortcut shows as a slice in which the concept points the wrong "
    "way."
)
CANDIDATES = (
    "These were proposed from the model's mistakes, and are model-labelled. The search finds "
    "something even when there is no shortcut, and erasing that does harm. Look at the rows on "
    "both sides, and erase a candidate only if they differ in something that should not matter."
)
REMEDY = (
    "ConceptEraser removes a concept from the embeddings and leaves the model as it is. Check the "
    "worst slice afterwards, on other cases."
)


def _ranked(table: pd.DataFrame) -> pd.DataFrame:
    return table.dropna(subset="reliance").sort_values("reliance", ascending=False, kind="stable")


def _worst(slices: pd.DataFrame, metric: str) -> pd.DataFrame:
    """By the kinder end of the interval, so that a slice of two cases does not come first."""
    if metric == "accuracy":
        return slices.sort_values(["high", "score"], kind="stable")
    return slices.sort_values(["low", "score"], ascending=False, kind="stable")


def _size(names: Sequence[Any]) -> tuple[float, float]:
    longest = max((len(style.label(name)) for name in names), default=0)
    return 5.2 + 0.075 * longest, 1.5 + 0.28 * max(len(names), 2)


def _dots(ax: Axes, rows: pd.DataFrame, score: str, chosen: Any, **look: Any) -> None:
    places, rows = np.flatnonzero(chosen), rows[np.asarray(chosen)]
    if len(places):
        ax.hlines(places, rows["low"], rows["high"], color=look["color"], linewidth=1.5)
        ax.plot(rows[score], places, linestyle="", markersize=5, clip_on=False, **look)


def _finish(ax: Axes, names: Sequence[Any], meaning: str) -> Axes:
    style.name_ticks(ax.yaxis, names)
    ax.set(xlabel=meaning, ylim=(max(len(names), 1) - 0.4, -0.6))
    style.tidy(ax, "x")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize=9)
    return ax


def plot_reliance(ax: Axes | None, table: pd.DataFrame) -> Axes:
    rows = _ranked(table).head(MOST_DRAWN)
    ax, tested = style.user_axes(ax, _size(list(rows["concept"]))), rows["p_value"].notna()
    look = {"color": style.PALETTE[1], "marker": "o", "label": "relied on"}
    _dots(ax, rows, "reliance", rows["relied_on"], **look)
    look = {"color": style.GREY, "marker": "o", "mfc": "white", "label": "not detected"}
    _dots(ax, rows, "reliance", tested & ~rows["relied_on"], **look)
    _dots(ax, rows, "reliance", ~tested, color=style.PALETTE[0], marker="D", label="candidate")
    if rows.empty:
        ax.text(0.5, 0.5, "No reliance could be measured.", ha="center", transform=ax.transAxes)
    ax.set_xlim(left=0)
    meaning = "reliance, with its 95% interval"
    if table["reliance"].count() > MOST_DRAWN:
        meaning += f" (the {MOST_DRAWN} highest)"
    return _finish(ax, list(rows["concept"]), meaning)


def _slice_names(slices: pd.DataFrame) -> list[str]:
    columns = (slices[name] for name in ("class", "concept", "value", "n"))
    return [
        f"{label}, {name} = {value} ({n})" for label, name, value, n in zip(*columns, strict=True)
    ]


def plot_slices(ax: Axes | None, slices: pd.DataFrame, metric: str, overall: float) -> Axes:
    rows = _worst(slices, metric).head(MOST_DRAWN)
    ax = style.user_axes(ax, _size(names := _slice_names(rows)))
    look = {"color": style.PALETTE[0], "marker": "o", "label": "slice (cases)"}
    _dots(ax, rows, "score", np.ones(len(rows), dtype=bool), **look)
    ax.axvline(overall, color=style.GREY, linestyle=":", label="all cases")
    return _finish(ax, names, f"{metric}, with its 95% interval")


def _about_concept(row: Any, metric: str) -> str:
    amount = (
        f"moves {row.reliance:.0%} of the predicted probability to another class "
        f"({row.low:.0%} to {row.high:.0%})"
        if metric == "accuracy"
        else f"moves the prediction by {row.reliance:.2f} of its standard deviation "
        f"({row.low:.2f} to {row.high:.2f})"
    )
    verdict = "The model relies on it." if row.relied_on else "That could be chance."
    verdict = "It is only a candidate." if pd.isna(row.p_value) else verdict
    return f"Changing “{row.concept}” alone {amount}. {verdict}"


def _about_slice(row: dict[str, Any], metric: str) -> str:
    value = {0: "absent", 1: "present"}.get(row["value"], row["value"])
    cases = "1 case" if row["n"] == 1 else f"{row['n']:,} cases"
    where = f"Where the true answer is {row['class']} and “{row['concept']}” is {value}"
    if metric == "accuracy":
        return f"{where}, the model is right in {row['score']:.0%} of {cases}."
    return f"{where}, the model's typical error (RMSE) is {row['score']:.3g} in {cases}."


def _some(names: list[str]) -> str:
    told, n_more = ", ".join(names[:MOST_TOLD]), len(names) - MOST_TOLD
    return f"{told} and {n_more} more" if n_more > 0 else told


def write(
    path: str | os.PathLike[str],
    table: pd.DataFrame,
    slices: pd.DataFrame,
    examples: pd.DataFrame,
    metric: str,
    overall: float,
    cautions: Sequence[str],
    overwrite: bool,
) -> None:
    ranked, worst = _ranked(table), _worst(slices, metric).head(MOST_TOLD)
    relied = ranked[ranked["relied_on"]]
    level = (
        f"is right in {overall:.1%} of"
        if metric == "accuracy"
        else f"has an RMSE of {overall:.3g} on"
    )
    lead = f"The model {level} all cases. " + (
        f"It relies on {len(relied)} of {len(table)} concepts, most of all on "
        f"“{relied['concept'].iloc[0]}”."
        if len(relied)
        else "No reliance on any concept was detected, which does not show that there is none."
    )
    sections = []
    if len(ranked):
        told = [_about_concept(row, metric) for row in ranked.head(MOST_TOLD).itertuples()]
        ax = style.report_axes(_size(list(ranked["concept"][:MOST_DRAWN])))
        sections.append(
            Section("What the model relies on", [MEANING], plot_reliance(ax, table), items=told)
        )
    if len(worst):
        told = [_about_slice(row, metric) for row in worst.to_dict("records")]
        ax = plot_slices(style.report_axes(_size(_slice_names(worst))), worst, metric, overall)
        sections.append(Section("Where it does worst", [SLICES], ax, items=told))
    if len(examples):
        rows = examples.groupby(["concept", "side"])["row"].agg(lambda r: ", ".join(map(str, r)))
        typical = rows.rename("most typical rows").reset_index()
        sections.append(Section("Candidates to judge", [CANDIDATES], table=typical))
    if len(unmeasured := table[table["reliance"].isna()]):
        reasons = [
            f"{_some(names)}: {note}."
            for note, names in unmeasured.groupby("note")["concept"].agg(list).items()
        ]
        sections.append(Section("What could not be measured", items=reasons))
    if len(relied):
        sections.append(Section("What to do", [REMEDY]))
    pairs = table["worst_slice"].map(lambda pair: ", ".join(map(str, pair)), na_action="ignore")
    everything = table.assign(worst_slice=pairs).sort_values("reliance", ascending=False)
    sections.append(Section("All concepts", table=everything.drop(columns="note")))
    write_report(
        path, "What does the model lean on?", lead, sections, cautions, overwrite=overwrite
    )
