"""What a fix cost. A constant model never flips, so passing the checks is not enough."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from skanycbm._blackbox.running.outputs import CLASSES, LABELS, QUANTITIES, Run
from skanycbm._editing.checking.examples import TEXT_LENGTH, answer_of, mark_change
from skanycbm._editing.checking.measures import TOLERANCE, errors_of
from skanycbm._editing.edits.kinds import Edit
from skanycbm._editing.fixing.cases import UNEDITED
from skanycbm._messages.wording import percent
from skanycbm._report.marks import Card

LEAST_AGREEMENT = 0.9
MOST_LOST_ACCURACY, MOST_ADDED_ERROR = 0.03, 0.2
"""The second is a share of the squared error."""

MOST_DECIDED, MOST_CHANGED = 0.8, 0.25
"""Shares of an edit's inputs. Above both, the old model had little else to go by."""

LEAST_SPREAD, LEAST_CONCORDANCE, LEAST_OF_A_CLASS = 1 / 4, 1 / 4, 1 / 3

FEWEST_TRUTHS, FEWEST_ANSWERS, N_EXAMPLES = 20, 5, 6

RETRAINING = (
    "needs retraining: the versions of a check, with their true answers, are the rows for that."
)
RETRAIN = (
    " Either the edit is the task itself, and should not be fixed, or the model learnt little else "
    f"and {RETRAINING}"
)


@dataclass(frozen=True)
class Costs:
    """Both models on the held-out `versions`. A Series here has each input, by its row."""

    versions: pd.DataFrame
    old: Run
    new: Run
    edits: Sequence[Edit]
    one_way: Sequence[Edit]
    """Those of the `edits` that never take a mark out, so that an input may have had it already."""
    truth: np.ndarray | None
    tolerance: float | None

    @cached_property
    def given(self) -> pd.Series:
        """Where each input is among the versions, as it was given."""
        lines = self.versions[self.versions["edit"] == UNEDITED.name].drop_duplicates("row")
        return pd.Series(lines.index, lines["row"])

    def _answers(self, run: Run) -> pd.DataFrame:
        """For each version, 1 for its class or labels and 0 for others, or else its quantities."""
        outputs = run.outputs
        if run.task == CLASSES:
            outputs = np.arange(outputs.shape[1]) == outputs.argmax(axis=1)[:, None]
        return pd.DataFrame(outputs >= 0.5 if run.task == LABELS else outputs, dtype=float)

    def _as_given(self, run: Run) -> pd.DataFrame:
        return self._answers(run).iloc[self.given].set_axis(self.given.index)

    def _is_of(self, edits: Sequence[Edit]) -> pd.Series:
        """For each version. The inputs as given count too."""
        return self.versions["edit"].isin([edit.name for edit in [UNEDITED, *edits]])

    def _range(self, edits: Sequence[Edit]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Of the old answers, over each input and its versions."""
        by_row = self._answers(self.old)[self._is_of(edits)].groupby(self.versions["row"])
        return by_row.min().loc[self.given.index], by_row.max().loc[self.given.index]

    def _is_decided(self, edits: Sequence[Edit]) -> pd.Series:
        low, high = self._range(edits)
        return (high - low > self._slack).any(axis=1)

    @cached_property
    def _slack(self) -> np.ndarray:
        spread = self.old.outputs[self.given].std(axis=0)
        if self.old.task != QUANTITIES:
            return np.zeros_like(spread)
        return (
            TOLERANCE * spread if self.tolerance is None else np.full_like(spread, self.tolerance)
        )

    @cached_property
    def _changes(self) -> pd.DataFrame:
        return (self._as_given(self.new) - self._as_given(self.old)).abs() > self._slack

    @cached_property
    def is_changed(self) -> pd.Series:
        return self._changes.any(axis=1)

    @cached_property
    def is_kept(self) -> pd.Series:
        """Whether the new answer lies within the old ones; of classes, where those all agree."""
        (low, high), new = self._range(self.edits), self._as_given(self.new)
        is_kept = ((new >= low - self._slack) & (new <= high + self._slack)).all(axis=1)
        return is_kept[~self._is_decided(self.edits)] if self.old.task == CLASSES else is_kept

    def errors(self, run: Run, edits: Sequence[Edit]) -> pd.Series:
        """Each input's share of wrong answers, or its squared error, over its versions."""
        lines = self.versions[self.versions["edit"].isin([edit.name for edit in edits])]
        if self.truth is None:
            return pd.Series([], dtype=float)
        errors = errors_of(run.outputs[lines.index], self.truth[lines["row"]], run.task)
        return pd.Series(errors, lines["row"]).groupby(level=0).mean().dropna()

    def score(self, run: Run, edits: Sequence[Edit]) -> float:
        """Accuracy, or the root of the mean squared error."""
        error = self.errors(run, edits).mean()
        return float(np.sqrt(error) if run.task == QUANTITIES else 1 - error)

    def _errors_everywhere(self, run: Run) -> pd.Series:
        """Over the versions. The inputs as given would reward the shortcut that they carry."""
        return self.errors(run, self.edits).combine_first(self.errors(run, [UNEDITED]))

    def _beats_a_constant(self, rows: pd.Index) -> bool:
        errors = self._errors_everywhere(self.new).filter(rows)
        if self.truth is None or errors.empty:
            return False
        true = pd.DataFrame(self.truth[errors.index], errors.index)
        if self.new.task == QUANTITIES:
            constant = ((true - true.mean()) ** 2).mean(axis=1)
        else:
            usual = list(true.fillna(0).value_counts().index[0])
            constant = ((true != usual) & true.notna()).any(axis=1)
        return _is_clear(constant - errors)

    def _output_beats_a_constant(self, place: int) -> bool:
        """By itself, since good outputs would cover for one that has become noise."""
        if self.truth is None:
            return False
        rows = self.versions["row"]
        if self.new.task == CLASSES:
            true = pd.Series(self.truth[rows] == place, dtype=float).mask(self.truth[rows] < 0)
        else:
            true = pd.Series(self.truth[rows, place])
        constant = true.mean() if self.new.task == QUANTITIES else np.round(true.mean())
        gains = (constant - true) ** 2 - (self._answers(self.new)[place] - true) ** 2
        return _is_clear(gains[self._is_of(self.edits)].groupby(rows).mean().dropna())

    def problems(self) -> list[str]:
        """True answers, if there are enough, outweigh whatever the old answers suggest."""
        old, new = map(self._errors_everywhere, (self.old, self.new))
        is_quantity = self.old.task == QUANTITIES
        allowed = MOST_ADDED_ERROR * old.mean() if is_quantity else MOST_LOST_ACCURACY
        if len(old) >= FEWEST_TRUTHS and new.mean() > old.mean() + allowed:
            measure = "error rises" if is_quantity else "accuracy falls"
            return [f"Over all versions of the inputs, the {measure} by too much." + RETRAIN]
        if problem := self._on_flat_answers() or self._on_unrelated_answers():
            return [problem + RETRAIN]
        if new.mean() <= old.mean() and self._beats_a_constant(self.given.index):
            return []
        return [problem + RETRAIN] if (problem := self._on_lost_answers()) else []

    def _on_flat_answers(self) -> str | None:
        if len(self._as_given(self.new).drop_duplicates()) == 1:
            return "The fixed model gives all held-out inputs the same answer."
        for edit in self.edits:
            rows = pd.Index(self.versions.loc[self.versions["edit"] == edit.name, "row"].unique())
            if rows.empty or self._beats_a_constant(rows):
                continue
            old, new = (
                run.outputs[self.given[rows]].var(axis=0).sum() for run in (self.old, self.new)
            )
            if new < old * LEAST_SPREAD**2:
                return f"The fixed model is nearly constant on the inputs of {edit.name!r}."
            decided, changed = self._is_decided([edit])[rows].mean(), self.is_changed[rows].mean()
            if self.old.task != QUANTITIES and decided > MOST_DECIDED and changed > MOST_CHANGED:
                return (
                    f"{edit.action} decided {percent(decided)} of the old answers, and nothing "
                    "shows that the new ones are better than guesses."
                )
        return None

    def _on_unrelated_answers(self) -> str | None:
        """By each output's concordance (Lin 1989), which for a class or label is Cohen's kappa.

        Few answers change if a class is rare, even when the new model picks it at random.
        """
        old, new = self._as_given(self.old), self._as_given(self.new)
        by_chance = old.var(ddof=0) + new.var(ddof=0) + (old.mean() - new.mean()) ** 2
        is_unrelated = ((old - new) ** 2).mean() > (1 - LEAST_CONCORDANCE) * by_chance
        is_unrelated &= self._changes.sum() >= FEWEST_ANSWERS
        places = [at for at in old.columns[is_unrelated] if not self._output_beats_a_constant(at)]
        if not places:
            return None
        return (
            f"For {self.old.names[places[0]]!r}, the new answers have little to do with the old "
            "ones, and nothing shows that they are better than guesses."
        )

    def _on_lost_answers(self) -> str | None:
        n_excused = min(self._is_decided(self.one_way).sum(), len(self.is_kept) / 2)
        if (~self.is_kept).sum() - n_excused > (1 - LEAST_AGREEMENT) * len(self.is_kept):
            return (
                f"Only {percent(self.is_kept.mean())} of the answers that no edit decided are kept."
            )
        if self.old.task == QUANTITIES:
            return None
        always = self._range(self.edits)[0]
        n_old, n_new = always.sum(), (always * self._as_given(self.new)).sum()
        places = n_old.index[(n_old >= FEWEST_ANSWERS) & (n_new < LEAST_OF_A_CLASS * n_old)]
        if places.empty:
            return None
        return f"The fixed model has nearly stopped answering {self.old.names[places[0]]!r}."

    def cards(self) -> list[Card]:
        """Of the first inputs whose answer changed, which are in a random order."""
        cards = []
        for row, place in self.given[self.is_changed].head(N_EXAMPLES).items():
            value = self.versions["input"].iloc[place]
            facts = f"Before: {answer_of(self.old, place)}. After: {answer_of(self.new, place)}."
            if self.truth is not None and self.old.task == CLASSES and self.truth[row] >= 0:
                facts += f" True: {self.old.names[self.truth[row]]}."
            shown = [("", mark_change(value, value)[:1])]
            cards.append(Card(f"Input {row}", facts, shown, text_length=TEXT_LENGTH))
        return cards


def _is_clear(gains: pd.Series) -> bool:
    """Whether enough inputs gain on average, by two standard errors."""
    return len(gains) >= FEWEST_TRUTHS and bool(gains.mean() > 2 * gains.sem())
