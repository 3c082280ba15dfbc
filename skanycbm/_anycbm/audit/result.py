"""The result of `audit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from skanycbm._messages.arguments import check_option
from skanycbm._report.page import Page
from skanycbm._report.result import Overview, Result
from skanycbm._report.selection import renamed

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Result):
    """What `audit` found.

    Attributes
    ----------
    table : DataFrame
        One row per `check` and `concept` ("" for the whole model), with `score`, its 95% interval
        from `low` to `high`, and the `baseline` to read it against.
    """

    _facts: dict[str, Any]

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        check: str | None = None,
        names: Mapping[str, str] | None = None,
    ) -> "Axes":
        """Draw scores with their intervals and baselines, and return the Axes.

        By default the checks of the whole model are drawn. With `check`, such as "influence", that
        check is drawn for each concept. `names` maps concepts to what is shown for them.
        """
        from skanycbm._anycbm.audit import report

        if check is not None:
            check_option("check", check, list(self.table["check"].unique()))
        return report.plot(ax, renamed(self.table, names), check)

    def _page(self) -> Page:
        from skanycbm._anycbm.audit import report

        return report.page(self, self._facts)

    def _overview(self) -> Overview:
        lines = []
        for check, rows in self.table.groupby("check", sort=False):
            first, scores = rows.iloc[0], rows["score"]
            detail = f"95% interval {first['low']:.3f} to {first['high']:.3f}"
            if len(rows) > 1:
                detail = f"mean of {scores.count()}, from {scores.min():.3f} to {scores.max():.3f}"
            if check == "reliance" and scores.isna().all():
                lines.append(f"{check:15}not defined: y determines every concept")
                continue
            baseline = f"baseline {rows['baseline'].mean():.3f}"
            lines.append(f"{check:15}{scores.mean():6.3f}   {baseline:17}{detail}")
        lines += [
            f"{check:15}not run: needs {need}" for check, need in self._facts["not_run"].items()
        ]
        lines.append("Each concept's own scores are in .table.")
        return Overview(f"Audit of {self._facts['n_samples']} rows", lines)
