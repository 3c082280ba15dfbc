"""The result of `explain_model`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from skanycbm._anycbm.estimator import AnyCBM
from skanycbm._anycbm.rules.result import Rules
from skanycbm._data.stack import LayerStack
from skanycbm._discovery.dictionary.estimator import ConceptDictionary
from skanycbm._report.marks import Bar, Card, Marked
from skanycbm._report.page import Page
from skanycbm._report.result import Overview, Result
from skanycbm._shortcuts.finding.result import Shortcuts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN = 6
"""Concepts that `repr` lists."""


class ExplainedCase(NamedTuple):
    """`bars` has the largest effects, and `others` the rest.

    For a label or a quantity, `answer` names the output, and `probability` is its value.
    """

    kind: str
    shown: Marked
    answer: Any
    probability: float
    versus: Any
    truth: Any
    bars: Sequence[Bar]
    others: pd.Series
    base: float
    residual: float


class Mistake(NamedTuple):
    """The accuracy in one class, where a concept has `value` and where it has the other."""

    concept: str
    label: Any
    value: int
    accuracy: float
    n: int
    other_accuracy: float
    other_n: int
    shown: Sequence[Marked]


@dataclass(frozen=True)
class Findings:
    """`concepts` is the explanation's table. `accuracy` is NaN without y."""

    model_name: str
    inputs: str
    layer: str
    concepts: pd.DataFrame
    cards: Mapping[str, Card]
    n_left_out: int | None
    """None for a given table."""
    rules: Rules
    cases: Sequence[ExplainedCase]
    accuracy: float
    mistakes: Sequence[Mistake]
    commands: Sequence[tuple[str, str]]
    cautions: Sequence[str]
    task: str = "classification"
    is_task_assumed: bool = False
    has_head: bool = True
    """Without one, `rules` were fitted to the outputs only to rank the concepts."""
    error: float = math.nan
    """The share of true classes or labels that it misses, or a quantity's mean absolute error."""


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Result):
    """What `explain_model` made.

    Attributes
    ----------
    table : DataFrame
        One row per ``concept``, by its ``importance`` in the rules, with the ``class`` or output
        and the ``weight`` of its largest weight there. ``read_auc`` is the ROC AUC at which it is
        read in held-out inputs.
    stack : LayerStack
        One row per input: the mean of the explained layer, the head's input, and the concept table.
    tokens : LayerStack or None
        That layer's token rows; None if it has none, or if the concepts were given.
    dictionary : ConceptDictionary or None
        Named, and without concepts that would tell a reader nothing. None for given concepts.
    model : AnyCBMClassifier, AnyCBMRegressor or None
        Fitted around the network's head, on the three quarters of the inputs that the rules fit. A
        regressor gives a label's log-odds, or a quantity. None if no linear layer gives the
        network's outputs, which then take the place of the head's input in `stack`.
    rules : Rules or None
        From `class_rules`; None without `model`.
    shortcuts : Shortcuts or None
        From `find_shortcuts`, on the inputs whose true class is known.
    """

    stack: LayerStack
    tokens: LayerStack | None
    dictionary: ConceptDictionary | None
    model: AnyCBM | None
    rules: Rules | None
    shortcuts: Shortcuts | None
    _findings: Findings

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A result that an earlier release pickled has its cautions in its findings alone."""
        vars(self).update({"cautions": tuple(state["_findings"].cautions)} | state)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the strongest examples of the concepts that weigh most, on `ax` or a new figure."""
        from skanycbm._explain.report import leading
        from skanycbm._report.marks_plot import plot_strongest

        return plot_strongest(ax, leading(self._findings))

    def _page(self) -> Page:
        from skanycbm._explain import report

        return report.page(self._findings, self.cautions)

    def _overview(self) -> Overview:
        notes = [] if self.rules is None else [repr(self.rules).partition("\n")[0]]
        size = f"{len(self.table)} concepts in {self._findings.layer!r}, on {self._findings.inputs}"
        return Overview(f"Explanation: {size}", self.table.head(SHOWN), notes=notes, digits=2)
