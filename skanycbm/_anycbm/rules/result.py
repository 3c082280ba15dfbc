"""The result of `class_rules`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from skanycbm._messages.wording import brief, choices, counted
from skanycbm._report.page import Page
from skanycbm._report.result import Overview, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONCEPTS, RANDOM, COMMONEST = "concepts", "random directions", "the commonest class"

SHOWN, MOST_DRAWN = 10, 4
"""Classes that `repr` lists, and that `plot` draws."""


@dataclass(frozen=True, repr=False, eq=False)
class Rules(Result):
    """What `class_rules` found.

    A class's score is its ``intercept`` plus each ``weight`` times the concept's value, as the
    model's `transform` gives it. Scores are log-odds, or in a regressor's units.

    Attributes
    ----------
    table : DataFrame
        One row for each ``class`` and ``concept`` in its rule, with the ``weight``. A regressor's
        outputs are numbered.
    classes : DataFrame
        One row for each ``class`` that the black box gave to a fitted row. It gave it to ``n``
        held-out rows, and to a ``share`` of all. ``precision`` and ``recall`` compare the rules'
        answers with the black box's, and ``random_precision`` and ``random_recall`` the control's.
        A regressor has ``r_squared`` and ``random_r_squared`` instead.
    concepts : DataFrame
        Each ``concept`` of any rule, by ``importance``: the mean probability that moves between
        classes when it is put at its mean, or the change in a regressor's units. ``class`` and
        ``weight`` are those of its largest weight.
    summary : DataFrame
        The held-out ``score`` of the ``rules`` of concepts and of random directions, from ``low``
        to ``high``; for a classifier, also that of always answering the commonest class.
    metric : {"agreement", "R²"}
        What that score is.
    n_held_out : int
        The rows that it was measured on.
    """

    classes: pd.DataFrame
    concepts: pd.DataFrame
    summary: pd.DataFrame
    metric: str
    n_held_out: int

    @property
    def fidelity(self) -> float:
        """The rules' held-out agreement with the black box, or their R²."""
        return float(self.summary["score"][0])

    @property
    def random_fidelity(self) -> float:
        """The same for rules of random directions."""
        return float(self.summary["score"][1])

    def plot(self, ax: "Axes | None" = None, *, classes: Any = None) -> "Axes":
        """Draw the weights of a few classes' rules.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure, sized to fit.
        classes : class label or list of them, default=None
            By default the four commonest.
        """
        from skanycbm._anycbm.rules import report

        known = report.commonest_first(self.classes)["class"].tolist()
        wanted = known[:MOST_DRAWN] if classes is None else np.atleast_1d(classes).tolist()
        for label in wanted:
            if label not in known:
                raise ValueError(
                    f"classes has {brief(label)}, with no rule. {choices(label, known)}"
                )
        return report.plot_rules(ax, self.table, wanted, self._headline())

    def _page(self) -> Page:
        from skanycbm._anycbm.rules import report

        return report.page(self)

    def _headline(self) -> str:
        ours, control = self.fidelity, self.random_fidelity
        return f"{self.metric} {ours:.2f}, and {control:.2f} with random directions"

    def _overview(self) -> Overview:
        lines = []
        for label in self.classes.sort_values("n", ascending=False, kind="stable")["class"][:SHOWN]:
            rule = self.table[self.table["class"] == label]
            terms = map("{:+.3g} [{}]".format, rule["weight"], rule["concept"])
            lines.append(f"{label}: {' '.join(terms) or 'no concept'}")
        headline = f"Rules: {self._headline()}, on {counted(self.n_held_out, 'held-out row')}"
        return Overview(headline, lines, len(self.classes))
