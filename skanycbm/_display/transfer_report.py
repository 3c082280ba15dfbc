"""The HTML report of a transfer study."""

import os
from collections.abc import Sequence

import pandas as pd

from skanycbm._display import transfer
from skanycbm._display.probing_report import SCORE, error_rate
from skanycbm._display.report import FEW, Section, write_report
from skanycbm._display.style import report_axes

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
        ax = transfer.matrix(report_axes(transfer.matrix_size(own)), own, True)
        sections.append(Section(f"“{concept}” in its best layer", [MATRIX], ax))
        if len(deep) > len(own):
            ax = transfer.lines(report_axes(transfer.lines_size(deep)), deep, True)
            sections.append(Section(f"“{concept}” from layer to layer", [LINES], ax))
    sections.append(Section("All results", table=table))
    title = "Do the probes hold on other data?"
    write_report(path, title, lead, sections, cautions, overwrite=overwrite)
