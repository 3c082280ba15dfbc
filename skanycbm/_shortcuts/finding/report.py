"""The plots and the report of a shortcut study. Only that of edited inputs speaks of causes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from skanycbm._messages.wording import counted, listing
from skanycbm._report import style
from skanycbm._report.marks import Card, Marked
from skanycbm._report.page import Page, Section
from skanycbm._shortcuts.finding.result import Shortcuts, verdicts

MOST_TOLD, MOST_EFFECTS, MOST_DRAWN = 8, 3, 20

LOOKS: dict[str, dict[str, Any]] = {
    "yes": {"color": style.PALETTE[1], "marker": "o"},
    "undecided": {"color": style.PALETTE[4], "marker": "s", "label": "undecided"},
    "no": {"color": style.GREY, "marker": "o", "mfc": "white", "label": "not detected"},
    "untested": {"color": style.PALETTE[0], "marker": "D", "label": "untested candidate"},
}

UNEDITED = (
    "Reliance is how far the model's output differs between cases with and without the concept, "
    "among cases that have the same true answer. It is a correlation. It includes whatever else "
    "goes with the concept, so it does not show that the model uses the concept itself."
)
EDITED = (
    "Each input was given in several versions. Reliance is the measured change in the model's "
    "output between versions that differ in the concept. It is what these edits cause, with "
    "anything else that they changed, and is as real where it has no consistent direction. "
    "Whether it should matter is for you to judge."
)
EFFECTS = "Each value is compared with the others, in versions of the same input."
SLICES = (
    "A slice is the cases that share a true answer and a value of one concept. These are the ones "
    "that are most surely poor; a shortcut shows as a slice in which the concept points the wrong "
    "way."
)
CANDIDATES = (
    "These were proposed from the model's mistakes, and are model-labelled. The search finds "
    "something even when there is no shortcut, and erasing that does harm. Look at the cases on "
    "both sides, and erase a candidate only if they differ in something that should not matter."
)
CONFIRM = (
    "To learn whether the model uses a concept, run it on inputs in which only the concept is "
    "changed. check_model does that; for cached embeddings of such versions, pass pairs=."
)
REMEDY = (
    "ConceptEraser removes a concept from the embeddings and leaves the model as it is. Check the "
    "result afterwards, on other cases."
)


def page(study: Shortcuts, shown: Sequence[Marked]) -> Page:
    """`shown` has the input of each of the study's `examples`, or nothing."""
    table, metric, has_pairs = study.table, study.metric, study.n_sets is not None
    sections = []
    if len(ranked := _by_reliance(table)):
        rows = ranked[:MOST_TOLD].itertuples()
        told = [_about_concept(row, metric, has_pairs, study.alpha) for row in rows]
        heading = "What changes the output" if has_pairs else "What the output goes with"
        sections.append(
            Section(heading, [EDITED if has_pairs else UNEDITED], study.plot, items=told)
        )
    largest = study.effects["effect"].astype(float).abs().groupby(study.effects["concept"]).max()
    for concept in largest.nlargest(MOST_EFFECTS).index:
        draw = partial(study.plot, concept=concept)
        sections.append(Section(f"Which way “{concept}” moves it", [EFFECTS], draw))
    if len(worst := _worst_first(study.slices, metric).head(MOST_TOLD)):
        told = [_about_slice(row, metric) for row in worst.to_dict("records")]
        draw = partial(plot_slices, slices=worst, metric=metric, overall=study.score)
        sections.append(Section("Where it does worst", [SLICES], draw, items=told))
    if len(study.examples):
        sections.append(_candidates(study.examples, shown))
    if len(noted := table[table["note"] != ""]):
        by_note = noted.groupby("note")["concept"].agg(list)
        reasons = [f"{listing(names, MOST_TOLD, str)}: {note}." for note, names in by_note.items()]
        sections.append(Section("What these cases cannot show", items=reasons))
    steps = [] if has_pairs else [CONFIRM]
    if table["relied_on"].any():
        steps.append(REMEDY)
    if steps:
        sections.append(Section("What to do", steps))
    slices = table["worst_slice"].map(lambda pair: ", ".join(map(str, pair)), na_action="ignore")
    whole = table.assign(worst_slice=slices, relied_on=verdicts(table)).drop(columns="note")
    whole = whole.sort_values("reliance", ascending=False).dropna(axis=1, how="all")
    sections.append(Section("All concepts", table=whole))
    return Page("What does the model lean on?", _lead(study), sections, study.cautions)


def _candidates(examples: pd.DataFrame, shown: Sequence[Marked]) -> Section:
    sides = examples.reset_index(drop=True).groupby(["concept", "side"], sort=False)
    if not shown:
        rows = sides["row"].agg(lambda numbers: ", ".join(map(str, numbers)))
        typical = rows.rename("most typical rows").reset_index()
        return Section("Candidates to judge", [CANDIDATES], table=typical)
    cards = [
        Card(
            f"{name} is {'present' if side else 'absent'}",
            "The most typical cases, from each class in turn",
            [("", [shown[line] for line in lines.index])],
            text_length=300,
        )
        for (name, side), lines in sides
    ]
    return Section("Candidates to judge", [CANDIDATES], cards=cards)


def _lead(study: Shortcuts) -> str:
    table, n_sets = study.table, study.n_sets
    sentences = [] if n_sets is None else [f"The study compares versions of {n_sets:,} inputs."]
    if pd.notna(study.score) and study.metric == "accuracy":
        sentences.append(f"The model is right in {study.score:.1%} of all cases.")
    elif pd.notna(study.score):
        sentences.append(f"The model has an RMSE of {study.score:.3g} on all cases.")
    relied, n_tested = _by_reliance(table).query("relied_on"), table["p_value"].count()
    if len(relied):
        verb = "goes with" if n_sets is None else "is moved one way by"
        sentences.append(
            f"The output {verb} {len(relied)} of {n_tested} tested concepts. The strongest is "
            f"“{relied['concept'].iloc[0]}”."
        )
    elif n_tested:
        sentences.append("No concept passed the tests, which does not show that none is used.")
    else:
        sentences.append("No concept was tested.")
    return " ".join(sentences)


def _about_concept(row: Any, metric: str, has_pairs: bool, alpha: float) -> str:
    amount = f"{row.reliance:.2f} standard deviations ({row.low:.2f} to {row.high:.2f})"
    if metric == "accuracy":
        amount = (
            f"{row.reliance:.0%} of the predicted probability ({row.low:.0%} to {row.high:.0%})"
        )
    if pd.isna(row.p_value):
        verdict = "It is a candidate, and was not tested."
    elif row.relied_on:
        verdict = "The direction is consistent." if has_pairs else "That is more than chance."
    elif row.note:
        verdict = "What that means is undecided; the reason is below."
    elif row.p_value < alpha:
        verdict = "Among this many concepts, that may be chance."
    else:
        verdict = "No consistent direction was detected." if has_pairs else "No link was detected."
    if has_pairs:
        return f"Editing “{row.concept}” moves {amount}. {verdict}"
    return f"Given the true answer, “{row.concept}” goes with a shift of {amount}. {verdict}"


def _about_slice(row: dict[str, Any], metric: str) -> str:
    value = {0: "absent", 1: "present"}.get(row["value"], row["value"])
    cases = counted(row["n"], "case")
    where = f"Where the true answer is {row['class']} and “{row['concept']}” is {value}"
    if metric == "accuracy":
        return f"{where}, the model is right in {row['score']:.0%} of {cases}."
    return f"{where}, the model's typical error (RMSE) is {row['score']:.3g} in {cases}."


def _by_reliance(table: pd.DataFrame) -> pd.DataFrame:
    return table.dropna(subset="reliance").sort_values("reliance", ascending=False, kind="stable")


def _worst_first(slices: pd.DataFrame, metric: str) -> pd.DataFrame:
    """By the kinder end of the interval, so that a slice of two cases does not come first."""
    if metric == "accuracy":
        return slices.sort_values(["high", "score"], kind="stable")
    return slices.sort_values(["low", "score"], ascending=False, kind="stable")


def plot_reliance(ax: Axes | None, table: pd.DataFrame, has_pairs: bool) -> Axes:
    rows = _by_reliance(table).head(MOST_DRAWN)
    ax = style.sized_axes(ax, style.size_for(names := list(rows["concept"])))
    finding = "moves it one way" if has_pairs else "goes with the output"
    for verdict, look in LOOKS.items():
        labelled: dict[str, Any] = {"label": finding} | look
        style.dots(ax, rows, "reliance", verdicts(rows) == verdict, **labelled)
    if rows.empty:
        look = {"ha": "center", "fontsize": style.font_size(), "transform": ax.transAxes}
        ax.text(0.5, 0.5, "No reliance could be measured.", **look)
    ax.set_xlim(left=0)
    meaning = f"{'change between versions' if has_pairs else 'reliance'}, with its 95% interval"
    if table["reliance"].count() > MOST_DRAWN:
        meaning += f" (the {MOST_DRAWN} highest)"
    return style.finish_rows(ax, names, meaning)


def plot_slices(ax: Axes | None, slices: pd.DataFrame, metric: str, overall: float) -> Axes:
    rows = _worst_first(slices, metric).head(MOST_DRAWN)
    names = ["{class}, {concept} = {value} ({n})".format(**row) for row in rows.to_dict("records")]
    ax = style.sized_axes(ax, style.size_for(names))
    style.dots(ax, rows, "score", color=style.PALETTE[0], marker="o", label="slice (cases)")
    ax.axvline(overall, color=style.GREY, linestyle=":", label="all cases")
    return style.finish_rows(ax, names, f"{metric}, with its 95% interval")


def plot_effects(ax: Axes | None, effects: pd.DataFrame, metric: str, alpha: float) -> Axes:
    """One concept's values, by their effect on the output that it raises most."""
    strongest = effects["output"].loc[effects["effect"].idxmax()]
    rows = effects[effects["output"] == strongest]
    rows = rows.sort_values("effect", ascending=False, kind="stable")
    title = style.label(rows["concept"].iloc[0])
    if len(rows) > MOST_DRAWN:
        rows = pd.concat([rows.head(MOST_DRAWN // 2), rows.tail(MOST_DRAWN // 2)])
        title += f": the {MOST_DRAWN // 2} highest and lowest"
    ax = style.sized_axes(ax, style.size_for(names := list(rows["value"])))
    style.dots(ax, rows, "effect", color=style.PALETTE[0], marker="o")
    ax.axvline(0, color=style.GREY, linestyle=":")
    output = style.label(strongest)
    changed = f"the probability of {output}" if metric == "accuracy" else f"output {output}"
    meaning = f"change in {changed}, with its {100 * (1 - alpha):g}% interval"
    return style.finish_rows(ax, names, meaning, title)
