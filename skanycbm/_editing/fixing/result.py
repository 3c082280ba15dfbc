"""The result of `fix_model`, its report and its plot."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from skanycbm._editing.checking.result import Check
from skanycbm._messages.wording import percent
from skanycbm._report.marks import Card
from skanycbm._report.page import Page, Section
from skanycbm._report.result import Overview, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FIXED, UNSEEN, WATCHED = "fixed", "unseen words", "watched"

TRAINING = (
    "The model taught itself to give all versions of an input one answer, taken from its old ones. "
    "No true answer was used for that. The figures here are from inputs that neither trained the "
    "fix nor chose it."
)
PASSING = (
    "The ranges are 95% intervals. A fix passes if each edit's whole range is under the limit, and "
    "the model still does its job. A pass speaks only of these edits, on inputs like these. The "
    "model may have other shortcuts."
)


@dataclass(frozen=True, repr=False, eq=False)
class Fix(Result):
    """The model that `fix_model` made, and how it did on held-out inputs. It is true if `passed`.

    Attributes
    ----------
    table : DataFrame
        One row per ``edit``, whose ``role`` is "fixed", "watched", or "unseen words" for the words
        of a `Swap` that were held out. It has ``flips_before``, and the new model's ``flips``,
        ``low``, ``high``, ``n`` and ``verdict``, as in a `Check`. With `y`, it adds ``accuracy`` or
        ``rmse`` over the versions and the ``worst_group``, each also ``_before``.
    net : torch.nn.Module
        The fixed copy, of the same class and size.
    before, after : Check
        Of the old model and the new, on the same versions.
    agreement : float
        The share of the old answers that are kept, of those that no edit decided; NaN without
        any. A quantity is kept if it stays within the tolerance of its old versions.
    tuned : str
        Which layers changed, in words. It is empty if the model is as it was.
    problems : tuple of str
        Why the fix did not pass, and what to do next.
    """

    net: Any
    before: Check
    after: Check
    agreement: float
    tuned: str
    problems: tuple[str, ...]
    _verdict: str
    _findings: list[str]
    _costs: list[str]
    _examples: list[tuple[str, list[Card]]]
    _changed: list[Card]

    @property
    def passed(self) -> bool:
        """Whether every edit that is not merely watched passed, at a cost that is allowed."""
        return not self.problems

    def __bool__(self) -> bool:
        """So that ``assert fix_model(...)`` can fail."""
        return self.passed

    @property
    def sentences(self) -> list[str]:
        """The verdict, a sentence for each row of `table`, what the fix cost, and any problems."""
        done = f"The fix tuned {self.tuned}." if self.tuned else "The model is returned as it is."
        if self.passed and not self.tuned:
            done = "The model ignores the edits already, and is returned as it is."
        return [f"{self._verdict}. {done}", *self._findings, *self._costs, *self.problems]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each edit's flips before and after, with their intervals. Returns the Axes."""
        from skanycbm._editing.checking.report import FLIPS, draw_limit
        from skanycbm._report import style

        names = self.table["edit"].tolist()
        ax = style.sized_axes(ax, style.size_for(names))
        for label, check, at in ("before", self.before, 1), ("after", self.after, 0):
            look = {"color": style.PALETTE[at], "marker": style.MARKERS[at], "label": label}
            style.dots(ax, check.table, "flips", shift=-0.1 if at else 0.1, **look)
        draw_limit(ax, self.after.max_flips)
        return style.finish_rows(ax, names, FLIPS)

    def _overview(self) -> Overview:
        headline, *rest = self.sentences
        return Overview(f"Fix: {headline}", rest, notes=self.cautions)

    def _page(self) -> Page:
        sections = [Section("Before and after", plot=self.plot, table=self.table)]
        if self._changed:
            told = ["These held-out inputs were drawn at random from those whose answer changed."]
            sections.append(Section("Answers that the fix changed", told, cards=self._changed))
        for action, cards in self._examples if self.tuned else ():
            sections.append(Section(action, cards=cards))
        sections.append(Section("How this was done", method_of(self)))
        title = f"Fix of {self.after.table['model'].iloc[0]}"
        return Page(title, "\n".join(self.sentences), sections, self.cautions)


def method_of(fix: Fix) -> list[str]:
    return [TRAINING, PASSING] if fix.tuned else [PASSING]


def finding(action: str, line: dict[Any, Any], max_flips: float, is_tuned: bool) -> str:
    """A sentence for a row of the table."""
    if line["n"] == 0:
        return f"{action} changed nothing that the model reads of the held-out inputs."
    old, new, low, high = (percent(line[key]) for key in ("flips_before", "flips", "low", "high"))
    told = f"{action} changes {new} of the answers ({low} to {high})."
    if is_tuned:
        told = f"{action} changed {old} of the answers, and now changes {new} ({low} to {high})."
    if is_tuned and not np.isnan(line.get("accuracy", np.nan)):
        worst = map(percent, (line["worst_group_before"], line["worst_group"]))
        told += " Accuracy in the worst group goes from {} to {}.".format(*worst)
    if line["role"] == WATCHED:
        return f"{told} It was only watched."
    return f"{told} {line['verdict'].capitalize()}: the limit is {100 * max_flips:g}%."
