"""The result of `check_model`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from skanycbm._blackbox.running.outputs import QUANTITIES
from skanycbm._editing.checking.measures import ALPHA, strongest
from skanycbm._messages.wording import brief, choices, counted, percent
from skanycbm._report.marks import Card
from skanycbm._report.page import Page
from skanycbm._report.result import Overview, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN = 20
"""Checks that `repr` lists."""

MOSTLY = 0.7
"""The share of the changed answers that must go one way for a sentence to name it."""


@dataclass(frozen=True, repr=False, eq=False)
class Check(Result):
    """What `check_model` measured. It is true if every check `passed`.

    Attributes
    ----------
    table : DataFrame
        One row per ``model`` and ``edit``. ``flips`` has its 95% interval from ``low`` to ``high``,
        on ``n`` independent inputs or groups, and gives the ``verdict``. ``effect``, with
        ``effect_low`` and ``effect_high``, is the largest in `effects`: that of ``version`` on
        ``output``. A ``towards_share`` of the changed answers go ``towards`` one. ``n_unseen``
        inputs are left out, since the model read their versions as one. With `y`, each version has
        a column ``accuracy::version`` or ``rmse::version``, and ``worst_group`` is the worst score
        in `slices`.
    effects : DataFrame
        The mean change of each ``output`` in each ``version``, from the first version or, for a
        `Swap`, from the average word. It has a 95% interval, and a p-value that is adjusted for
        all the edit's effects.
    versions : DataFrame
        Each ``version`` of each ``row`` of the inputs: its ``input``, a classifier's ``answer``,
        and a column ``output::name`` for each output. A picture is made again by ``input.open()``.
    slices : DataFrame or None
        With `y`, each version's ``score`` in each true ``class``, and in all where that is blank.
    changes : DataFrame or None
        With several models, each later one's ``change`` in flips ``against`` the first, with its
        paired 95% interval.
    max_flips : float
        The limit for the verdicts.
    """

    effects: pd.DataFrame
    versions: pd.DataFrame
    slices: pd.DataFrame | None
    changes: pd.DataFrame | None
    max_flips: float
    _tasks: dict[str, str]
    _actions: dict[str, str]
    _swaps: list[str]
    _examples: dict[str, list[Card]]

    @property
    def passed(self) -> bool:
        """Whether every model passed on every edit. "undecided" does not pass."""
        return bool((self.table["verdict"] == "passed").all())

    def __bool__(self) -> bool:
        """So that ``assert check_model(...)`` can fail."""
        return self.passed

    @property
    def sentences(self) -> list[str]:
        """For each row of `table`, a plain sentence, its verdict and any word that stands out."""
        return [
            f"{self._finding(row)} {self._verdict(line)} {self._strongest_word(line)}".strip()
            for row, line in enumerate(self.table.to_dict("records"))
        ]

    @property
    def comparisons(self) -> list[str]:
        """A plain sentence for each row of `changes`, the largest change first."""
        if self.changes is None:
            return []
        changes = self.changes.sort_values("change", key=abs, ascending=False, kind="stable")
        return [
            _comparison(line, self._actions[line["edit"]]) for line in changes.to_dict("records")
        ]

    def plot(
        self, ax: "Axes | None" = None, *, edit: str | None = None, model: Any = None
    ) -> "Axes":
        """Draw each edit's flips or, for the `Swap` called `edit`, each word's effect.

        The words' effects are those on `model`, by default the last. Returns the Axes.
        """
        from skanycbm._editing.checking import report

        if edit is None:
            return report.plot_flips(ax, self)
        model = list(self._tasks)[-1] if model is None else model
        for argument, name, known in ("edit", edit, self._swaps), ("model", model, self._tasks):
            if name not in known:
                raise ValueError(f"{argument}={brief(name)} has no words. {choices(name, known)}")
        task = self._tasks[model]
        return report.plot_words(ax, report.words_of(self, model, edit, task), task)

    def _page(self) -> Page:
        from skanycbm._editing.checking import report

        return report.page(self, self._tasks, self._actions, self._swaps, self._examples)

    def _overview(self) -> Overview:
        n_passed = (self.table["verdict"] == "passed").sum()
        headline = f"Check: {n_passed} of {len(self.table)} passed"
        notes = [*self.comparisons[:SHOWN], *self.cautions]
        return Overview(headline, self.sentences[:SHOWN], len(self.table), notes)

    def _finding(self, row: int) -> str:
        line = self.table.iloc[row].to_dict()
        action = self._actions[line["edit"]]
        subject = action if len(self._tasks) == 1 else f"{line['model']}: {action}"
        if line["n"] == 0:
            cause = "changed nothing that the model reads" if line["n_unseen"] else "never applied"
            return f"{subject} {cause}, so nothing was tested."
        amount = "none" if line["flips"] == 0 else percent(line["flips"])
        interval = f" ({percent(line['low'])} to {percent(line['high'])})"
        by = f" by more than {line['tolerance']:.3g}" if pd.notna(line["tolerance"]) else ""
        finding = f"changes {amount} of the answers{interval}{by}{_direction(line)}"
        return f"{subject} {finding}."

    def _verdict(self, line: dict[Any, Any]) -> str:
        limit = f"{100 * self.max_flips:g}%"
        if line["n"] == 0:
            return "Undecided."
        if line["verdict"] == "undecided":
            inputs = counted(line["n"], "independent input")
            return f"Undecided: {inputs} cannot tell that from the limit of {limit}."
        return f"{line['verdict'].capitalize()}: the limit is {limit}."

    def _strongest_word(self, line: dict[Any, Any]) -> str:
        """One word among many is in few pairs, so the flips of a `Swap` can hide it."""
        effects, model, edit = self.effects, line["model"], line["edit"]
        words = effects[(effects["model"] == model) & (effects["edit"] == edit)]
        if edit not in self._swaps or (clear := words[words["p_adjusted"] < ALPHA]).empty:
            return ""
        word = strongest(clear)
        verb, size = "raises" if word["effect"] > 0 else "lowers", abs(word["effect"])
        if self._tasks[model] == QUANTITIES:
            move = f"output {word['output']} by {size:.3g}"
        else:
            move = f"the probability of {word['output']} by {100 * size:.3g} points"
        return f"\u2018{word['version']}\u2019 stands out most from the average: it {verb} {move}."


def _comparison(line: dict[Any, Any], action: str) -> str:
    model, against = line["model"], line["against"]
    if line["n"] < 2:
        return f"{action}: too few inputs count for both {model} and {against} to compare them."
    change, low, high = (100 * line[name] for name in ("change", "low", "high"))
    if low <= 0 <= high:
        return (
            f"{action} changes the answers of {model} and of {against} at rates that cannot be "
            f"told apart (a difference of {low:+.1f} to {high:+.1f} points)."
        )
    near, far = sorted([abs(low), abs(high)])
    return (
        f"{action} changes {'more' if change > 0 else 'fewer'} answers of {model} than of "
        f"{against}, by {abs(change):.1f} points ({near:.1f} to {far:.1f})."
    )


def _direction(line: dict[Any, Any]) -> str:
    if pd.isna(line["towards_share"]):
        return ""
    if line["towards_share"] < MOSTLY:
        return ", in no one direction"
    return f", {'all' if line['towards_share'] == 1 else 'mostly'} towards {line['towards']}"
