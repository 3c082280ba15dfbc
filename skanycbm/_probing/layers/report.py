"""The HTML report of a probing study."""

from functools import partial

import pandas as pd

from skanycbm._probing.layers.result import ProbingResult
from skanycbm._report.page import FEW, LONG, Page, Section

SCORE = (
    "For each layer, a small model (a probe) was trained to read each concept, and was then tried "
    "on examples that it had not seen. The score is how often it puts two such examples in the "
    "right order, say one with the concept above one without. Guessing scores 0.5, and a perfect "
    "probe scores 1."
)
HEATMAP = (
    "Darker cells are read better, and the outline marks each concept's best layer. A grey "
    "cell, with a cross or a score in brackets, was not detected. That does not show that the "
    "concept is absent: there may be too few examples to tell."
)
LINES = (
    "Each line follows one concept through the layers. Its band is a 95% interval for the score on "
    "new examples, and a hollow marker was not detected. When there are many concepts, five that "
    "span the range of scores are in colour."
)
BASELINE = (
    "Dashed lines show the same probe on the baseline. The gain is the score minus the baseline's; "
    "a layer holds more than the baseline where the gain's interval lies above 0."
)
BEST = (
    "The best layer has the highest score among those where the concept was detected; low and high "
    "bound its 95% interval. These data cannot tell the tied layers from it."
)
LIMITS = (
    "Detected means that a concept can be read from a layer better than by chance. It does not "
    "mean that the model uses the concept, or that it learnt it: an untrained network often passes "
    "too, and so does anything that merely goes along with the concept in these examples."
)
CATEGORIES = (
    "The scores above take each level of a category against the rest. Here the probe has to name "
    "the level: accuracy is how often it is right, and macro_f1 weighs all levels alike."
)
COLUMNS = (
    "p_value says how easily chance alone would give such evidence, and p_adjusted allows for the "
    "number of tests; encoded means detected. average_precision is to be compared with the share "
    "of positives, n_positive out of n_labelled. r2 is the share of a continuous concept's "
    "variance that the probe explains."
)


def page(result: ProbingResult, by_concept: pd.DataFrame, design: str) -> Page:
    """`by_concept` has each concept's row at its best layer."""
    table, categories = result.table, result.category_scores
    about_lines = [LINES, BASELINE] if "gain" in table else [LINES]
    sections = []
    if len(by_concept) > LONG:
        sections.append(Section("What stands out", items=_highlights(by_concept)))
    sections += [
        Section("How to read this", [SCORE, LIMITS, error_rate(result.alpha, result.correction)]),
        Section("Scores from layer to layer", about_lines, partial(result.plot, kind="lines")),
        Section("Where each concept is found", [HEATMAP], result.plot, plot_rows=len(by_concept)),
        Section("Each concept's best layer", [BEST], table=by_concept),
    ]
    if len(categories):
        sections.append(Section("Whole categories", [CATEGORIES], table=categories))
    sections.append(Section("All results", [COLUMNS], table=table.dropna(axis=1, how="all")))
    lead = (
        f"{by_concept['score'].count()} of {len(by_concept)} concepts were detected in at least "
        f"one layer. The study covers {design}."
    )
    return Page("Which concepts does each layer encode?", lead, sections, result.cautions)


def _highlights(by_concept: pd.DataFrame) -> list[str]:
    detected = by_concept.dropna(subset="score").sort_values(
        "score", ascending=False, kind="stable"
    )
    missed = by_concept.loc[by_concept["score"].isna(), "concept"]

    def named(rows: pd.DataFrame, column: str = "score") -> str:
        lines = rows.head(FEW).to_dict("records")
        return "; ".join(f"“{r['concept']}” ({r[column]:.3f} in {r['best layer']})" for r in lines)

    told = []
    if len(detected):
        layers = detected["best layer"].value_counts()
        told.append(f"The best layer of {layers.iloc[0]} concepts is {layers.index[0]}.")
        told.append(f"Read best: {named(detected)}.")
    if len(detected) > FEW:
        told.append(f"Detected, but read worst: {named(detected[: FEW - 1 : -1])}.")
    if "gain" in detected and len(above := detected[detected["gain_low"] > 0]):
        most = named(above.sort_values("gain", ascending=False), "gain")
        told.append(f"{len(above)} are read better than from the baseline, most of all: {most}.")
    if len(missed):
        some = ", ".join(f"“{name}”" for name in missed[:FEW])
        told.append(f"{len(missed)} were not detected in any layer, such as {some}.")
    return told


def error_rate(alpha: float, correction: str | None) -> str:
    share = f"{100 * alpha:g}%"
    if correction is None:
        return (
            "The tests are not corrected for their number: of the cells where a concept is "
            f"absent, about {share} will be marked as detected anyway."
        )
    if correction.startswith("fdr"):
        promise = f"on average at most {share} of the detections are false"
    else:
        promise = f"the chance of even one false detection is at most {share}"
    return f"The tests are corrected for their number ({correction}), so that {promise}."
