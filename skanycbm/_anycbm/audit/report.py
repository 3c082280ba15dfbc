"""The plots and the report of an audit."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from skanycbm._anycbm.audit.result import Audit
from skanycbm._report import style
from skanycbm._report.page import FEW, LONG, Page, Section

RESIDUAL_SHARE = (
    "Residual share: the concepts leave {score:.1%} of the variation in the model's inner "
    "representation unexplained. Much of that may not matter for its answers."
)

# Each sentence has a form for classifiers and one for regressors.
OF_MODEL = {
    "fidelity": (
        "Fidelity: going through the concepts gives the original model's answer in {score:.1%} of "
        "cases. Always giving its commonest answer would match {baseline:.1%}.",
        "Fidelity: going through the concepts reproduces the original model's outputs with an R² "
        "of {score:.3f}, where 1 is perfect and 0 is no better than their average.",
    ),
    "leakage": (
        "Leakage: rounding every concept to yes or no costs {score:.1%} of cases their agreement "
        "with the original model. Near 0 is good; more means that the concepts' fine shades carry "
        "information that a person cannot see or correct.",
        "Leakage: rounding every concept to yes or no lowers that R² by {score:.3f}. Near 0 is "
        "good; more means that the concepts' fine shades carry information hidden from people.",
    ),
    "steering": (
        "Steering: given a case's true concepts, the model gives the original model's answer "
        "{score:.1%} of the time. Unlabelled concepts are its own readings, rounded, so without "
        "labels this is just fidelity less leakage.",
        "Steering: given a case's true concepts, the model follows the original model's output "
        "with an R² of {score:.3f}. Unlabelled concepts are its own readings, rounded, so without "
        "labels this is just fidelity less leakage.",
    ),
    "fixed": (
        "Fixed: correcting every concept turns a wrong answer right in {score:.1%} of all cases.",
        "Fixed: correcting every concept lowers the error in {score:.1%} of cases.",
    ),
    "broken": (
        "Broken: it turns a right answer wrong in {score:.1%} of all cases.",
        "Broken: it raises the error in {score:.1%} of cases.",
    ),
    "residual_share": (RESIDUAL_SHARE, RESIDUAL_SHARE),
}

OF_CONCEPTS = {
    "concept_auc": (
        "Is each concept read correctly?",
        "ROC AUC",
        "The chance that a case with the concept is rated higher than one without: 1 is perfect, "
        "and the baseline of 0.5 is guessing. For a quantity, the chance that two cases are put in "
        "the right order.",
    ),
    "concept_brier": (
        "Is the confidence honest?",
        "Brier score (lower is better)",
        "The mean squared gap between the stated probability and the truth: 0 is perfect. The "
        "baseline always states the concept's usual rate; a score above it is worse than that.",
    ),
    "concept_r2": (
        "Are the quantities read accurately?",
        "R²",
        "The share of the squared error that is saved by reading the quantity, against always "
        "stating its usual value: 1 is perfect, and the baseline of 0 is no help.",
    ),
    "influence": (
        "How far does correcting each concept move the answer?",
        "change in the output",
        "How far the output moves when the concept is switched from no to yes, or a quantity from "
        "low to high (its 10th and 90th percentiles). The switch carries along everything that "
        "goes with the concept, the answer included, so a large move is no proof that the "
        "original model uses it. The baseline is a random change of the same size inside the "
        "model.",
    ),
    "reliance": (
        "Does the original model's output go with each concept?",
        "change in the output, with the true answer held fixed",
        "The same switch, among cases that have the same true answer. It is a correlation: only "
        "edited inputs can show whether the model uses the concept. There is no score for a "
        "concept that the true answer determines.",
    ),
}


def page(audit: Audit, facts: Mapping[str, Any]) -> Page:
    table = audit.table
    lead = (
        f"A model was made to predict through named concepts, and checked on "
        f"{facts['n_samples']:,} cases. There is no single verdict: each check answers one "
        "question. In the plots a dot is the score, its line a 95% interval, and the orange tick a "
        "baseline to compare it with."
    )
    sentences = [
        OF_MODEL[row["check"]][0 if facts["classifies"] else 1].format(**row)
        for row in table.dropna(subset="score").to_dict("records")
        if row["check"] in OF_MODEL
    ]
    if "fixed" not in facts["not_run"]:
        kept = "kept" if facts["residual"] == "keep" else "dropped"
        sentences.append(
            f"For fixed and broken, what the concepts do not explain was {kept}"
            + (", and corrections also updated related concepts." if facts["realign"] else ".")
        )
    sections = [Section("The whole model", sentences, audit.plot)] if sentences else []
    for check, (question, _, explanation) in OF_CONCEPTS.items():
        if check in set(table["check"]):
            rows = _selection(table, check)[0]
            told = _highlights(rows.dropna(subset="score"), check) if len(rows) > LONG else []
            draw = partial(audit.plot, check=check)
            sections.append(Section(question, [explanation, *told], draw, plot_rows=len(rows)))
    if facts["not_run"]:
        reasons = [f"{check} needs {need}." for check, need in facts["not_run"].items()]
        sections.append(Section("Checks that were not run", reasons))
    note = "low and high bound the 95% interval. A dash means that the score is not defined."
    sections.append(Section("Table", [note], table=table))
    return Page("Can these concepts be trusted?", lead, sections, audit.cautions)


def _highlights(rows: pd.DataFrame, check: str) -> list[str]:
    """`rows` run from the best, or the most influential, down."""
    if rows.empty:
        return []
    is_move = check in ("influence", "reliance")
    lines = (rows if is_move else rows[::-1]).head(FEW).itertuples()
    named = "; ".join(f"“{line.concept}” ({line.score:.3f})" for line in lines)
    return [
        f"Over {len(rows)} concepts, the median is {rows['score'].median():.3f}. The "
        f"{'largest' if is_move else 'worst'}: {named}."
    ]


def _selection(table: pd.DataFrame, check: str | None) -> tuple[pd.DataFrame, str, str]:
    """The rows to draw, the column that names them and the axis label."""
    whole = table[table["check"].isin(OF_MODEL) if check is None else table["check"] == check]
    if check in OF_MODEL or (check is None and len(whole)):
        return whole, "check", "score"
    check = check or "influence"
    rows = table[table["check"] == check].sort_values("score", ascending=check == "concept_brier")
    return rows, "concept", OF_CONCEPTS[check][1]


def plot(ax: Axes | None, table: pd.DataFrame, check: str | None) -> Axes:
    rows, names, meaning = _selection(table, check)
    ax = style.sized_axes(ax, style.size_for(shown := list(rows[names])))
    style.dots(ax, rows, "score", color=style.PALETTE[0], marker="o", label="score, 95% interval")
    places = range(len(rows))
    ax.plot(rows["baseline"], places, "|", color=style.PALETTE[1], mew=1.8, label="baseline")
    ax.grid(axis="y", color="#f1f1f1", linewidth=0.6)
    ax.tick_params(axis="x", labeltop=len(rows) > 30)
    return style.finish_rows(ax, shown, meaning)
