"""The result of `intervention_curve`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from skanycbm._report.page import Page
from skanycbm._report.result import Overview, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class InterventionCurve(Result):
    """What `intervention_curve` found.

    Attributes
    ----------
    table : DataFrame
        One row per `n_corrected`, with `score` and its 95% interval from `low` to `high`.
    metric : str
        What `score` measures.
    black_box : float
        The black box's own score on the same rows; NaN if X lacks the target layer.
    """

    metric: str
    black_box: float
    _settings: dict[str, Any]

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None, **style: Any) -> "Axes":
        """Draw the curve and its band, and return the Axes. Curves may share one `ax`.

        `label` names the curve in the legend, and `style` goes to `Axes.plot`.
        """
        from skanycbm._anycbm.curve import report

        label = report.describe(self._settings) if label is None else label
        return report.plot(ax, self, label, style)

    def _page(self) -> Page:
        from skanycbm._anycbm.curve import report

        return report.page(self, self._settings)

    def _overview(self) -> Overview:
        last = len(self.table) - 1
        shown = self.table.iloc[sorted({min(step, last) for step in (0, 1, 2, 3, 5, 10, 20, last)})]
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings.items())
        versus = "" if np.isnan(self.black_box) else f"; the black box has {self.black_box:.3f}"
        return Overview(f"InterventionCurve({settings})\nscore is {self.metric}{versus}", shown)
