"""The result of `explain_model`."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from skanycbm._data.stack import LayerStack
from skanycbm._display.marks import MarkedText
from skanycbm._estimators.classifier import AnyCBMClassifier
from skanycbm._estimators.dictionary import ConceptDictionary
from skanycbm._studies.rules.result import Rules
from skanycbm._studies.shortcuts.result import Shortcuts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from skanycbm._display.explanation_report import Findings

SHOWN = 6
"""Concepts that `repr` lists."""


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """What `explain_model` made. In a notebook it shows as its report.

    Attributes
    ----------
    table : DataFrame
        One row per ``concept``, by its ``importance`` in the rules, with the ``class`` and the
        ``weight`` of its largest weight there. ``read_auc`` is the ROC AUC at which `model` reads
        it in held-out inputs.
    stack : LayerStack
        One row per input: the mean of the explained layer, the head's input, and the concept table.
    tokens : LayerStack or None
        That layer's token rows; None if it has none, or if the concepts were given.
    dictionary : ConceptDictionary or None
        Named, and without concepts that would tell a reader nothing. None for given concepts.
    model : AnyCBMClassifier
        Fitted around the network's head, on the three quarters of the inputs that the rules fit.
    rules : Rules
        From `class_rules`.
    shortcuts : Shortcuts or None
        From `find_shortcuts`, on the inputs whose true class is known.
    """

    table: pd.DataFrame
    stack: LayerStack
    tokens: LayerStack | None
    dictionary: ConceptDictionary | None
    model: AnyCBMClassifier
    rules: Rules
    shortcuts: Shortcuts | None
    _findings: "Findings"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the strongest examples of the concepts that weigh most, on `ax` or a new figure."""
        from skanycbm._display.explanation_report import leading
        from skanycbm._display.marks_plot import MOST_TEXTS, plot_rows

        rows = []
        for card in leading(self._findings):
            shown = card.examples[0][1] if card.examples else []
            has_texts = any(isinstance(own, MarkedText) for own in shown)
            rows.append((card.title, shown[:MOST_TEXTS] if has_texts else shown))
        return plot_rows(ax, rows)

    def to_html(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the self-contained report. Any file but an earlier report needs `overwrite`."""
        from skanycbm._display.explanation_report import page
        from skanycbm._display.report import write_page

        write_page(path, page(self._findings), overwrite)

    def _repr_html_(self) -> str:
        from skanycbm._display.explanation_report import page
        from skanycbm._display.report import framed

        return framed(page(self._findings))

    def __repr__(self) -> str:
        first = self.table.head(SHOWN).to_string(
            index=False, float_format="{:.2f}".format, na_rep="–", max_colwidth=36
        )
        rules = repr(self.rules).partition("\n")[0]
        size = f"{len(self.table)} concepts in {self._findings.layer!r}, on {self._findings.inputs}"
        return f"Explanation: {size}\n{first}\n{rules}"
