"""What one edit does to one model: its flips, effects and accuracy, with inputs as the units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from scipy.special import betaincinv, stdtr, stdtrit

from skanycbm._blackbox.running.outputs import CLASSES, LABELS, QUANTITIES, Run
from skanycbm._editing.edits.kinds import Edit, Swap
from skanycbm._numerics.stats import intervals
from skanycbm._numerics.stats.significance import adjust

ALPHA = 0.05

TOLERANCE = 0.25
"""By default, quantities differ if they are this many standard deviations apart."""

ROUNDING = 1e-5
"""A difference below this share of an output's size may come from float32 or from batching."""

EFFECT_COLUMNS = ["version", "output", "effect", "low", "high", "p_adjusted", "n"]
SLICE_COLUMNS = ["version", "class", "score", "low", "high", "n"]


@dataclass(frozen=True)
class Evidence:
    """The inputs that count. Each is a case, with the positions of its versions in `run`."""

    edit: Edit
    run: Run
    labels: np.ndarray
    """The name of each version in `run`."""
    cases: list[np.ndarray]
    rows: np.ndarray
    units: np.ndarray
    n_unseen: int
    given_tolerance: float | None

    @classmethod
    def of(
        cls, edit: Edit, versions: pd.DataFrame, run: Run, groups: np.ndarray, tolerance: Any
    ) -> "Evidence":
        """Leave out inputs whose versions the model reads as one, or as those of another input."""
        places = np.flatnonzero(versions["edit"] == edit.name)
        all_rows = versions["row"].to_numpy()
        starts = np.flatnonzero(np.diff(all_rows[places])) + 1
        distinct: dict[frozenset[Any], np.ndarray] = {}
        for case in np.split(places, starts) if len(places) else []:
            distinct.setdefault(frozenset(run.keys[place] for place in case), case)
        cases = [case for keys, case in distinct.items() if len(keys) > 1]
        if edit.is_ordered:
            # A version that the model reads as the first cannot flip, and would thin out the rest.
            cases = [
                case[(case == case[0]) | (run.keys[case] != run.keys[case[0]])] for case in cases
            ]
        rows, labels = all_rows[[case[0] for case in cases]], versions["version"].to_numpy()
        return cls(
            edit, run, labels, cases, rows, groups[rows], len(distinct) - len(cases), tolerance
        )

    @cached_property
    def tolerance(self) -> np.ndarray:
        """For each output of a model of quantities."""
        if self.given_tolerance is not None:
            return np.maximum(self.given_tolerance, self._rounding)
        first = self.run.outputs[[case[0] for case in self.cases]]
        return np.maximum(TOLERANCE * first.std(axis=0), self._rounding)

    @cached_property
    def _rounding(self) -> np.ndarray:
        """Quantities may sit far from 0, and then their spread is what counts."""
        outputs = self.run.outputs[np.concatenate(self.cases)]
        size = np.ptp(outputs, axis=0) if self.run.task == QUANTITIES else 1.0
        return np.maximum(ROUNDING * size, 1e-300)

    @cached_property
    def answers(self) -> np.ndarray:
        """A row for each version. Two answers differ if any entries are more than 1 apart."""
        outputs = self.run.outputs
        if self.run.task == QUANTITIES:
            return (outputs - outputs[self.cases[0][0]]) / self.tolerance
        is_multilabel = self.run.task == LABELS
        return 2.0 * (outputs >= 0.5 if is_multilabel else outputs.argmax(axis=1)[:, None])

    @cached_property
    def flips(self) -> pd.Series:
        """By row, the share of pairs of its versions that get different answers."""
        shares = [np.mean(pdist(self.answers[case], "chebyshev") > 1) for case in self.cases]
        return pd.Series(shares, self.rows, dtype=float)

    def flip_rate(self) -> intervals.Estimate:
        return exact_share(self.flips.groupby(self.units).mean().to_numpy())

    def direction(self) -> tuple[Any, float]:
        """Where the changed answers most often go, and the share of them that go there."""
        moves = [
            self.move(case[0], later)
            for case in (self.cases if self.edit.is_ordered else [])
            for later in case[1:]
            if np.abs(self.answers[later] - self.answers[case[0]]).max() > 1
        ]
        shares = pd.Series(moves, dtype=object).value_counts(normalize=True)
        return (shares.index[0], shares.iloc[0]) if moves else (None, np.nan)

    def move(self, before: int, after: int) -> Any:
        """Where the answer goes between these two versions."""
        if self.run.task == CLASSES:
            return self.run.names[self.run.outputs[after].argmax()]
        change = self.answers[after] - self.answers[before]
        name, rises = self.run.names[np.abs(change).argmax()], change[np.abs(change).argmax()] > 0
        if self.run.task == LABELS:
            return f"{'adding' if rises else 'dropping'} {name}"
        return f"{'higher' if rises else 'lower'} {name}"

    def effects(self) -> pd.DataFrame:
        """Each version's mean change from the first, or each word's from the average word."""
        if not self.cases:
            return pd.DataFrame(columns=EFFECT_COLUMNS)
        first = 1 if self.edit.is_ordered else 0
        changes = pd.DataFrame(np.vstack([self._changes(case) for case in self.cases]))
        labels = self.labels[np.concatenate([case[first:] for case in self.cases])]
        units = np.repeat(self.units, [len(case) - first for case in self.cases])
        by_version = changes.groupby([labels, units]).mean().groupby(level=0)
        mean, n = by_version.mean(), by_version.size().to_numpy()[:, None]
        effect, error = mean.to_numpy(), by_version.std().to_numpy() / np.sqrt(n)
        reach = stdtrit(n - 1, 0.975) * error
        t = np.abs(effect) / np.maximum(error, self._rounding)
        columns = {
            "version": mean.index.to_numpy()[:, None],
            "output": np.asarray(self.run.names, dtype=object),
            "effect": effect,
            "low": effect - reach,
            "high": effect + reach,
            "p_adjusted": adjust(2 * stdtr(n - 1, -t), "holm"),
            "n": n,
        }
        cells = {
            name: np.broadcast_to(part, effect.shape).ravel() for name, part in columns.items()
        }
        return pd.DataFrame(cells)

    def _changes(self, case: np.ndarray) -> np.ndarray:
        outputs = self.run.outputs[case]
        if not isinstance(self.edit, Swap):
            return outputs[1:] - outputs[0]
        # A word pulls the mean of a few towards itself, by more than it pulls the mean of all.
        unbiasing = (1 - 1 / len(self.edit.words)) / (1 - 1 / len(case))
        return unbiasing * (outputs - outputs.mean(axis=0))

    def slices(self, truth: np.ndarray) -> pd.DataFrame:
        """Each version's score in all (with no `class`), and in each true class."""
        if not self.cases:
            return pd.DataFrame(columns=SLICE_COLUMNS)
        places, sizes = np.concatenate(self.cases), [len(case) for case in self.cases]
        true = truth[np.repeat(self.rows, sizes)]
        errors = errors_of(self.run.outputs[places], true, self.run.task)
        judged = pd.DataFrame(
            {"version": self.labels[places], "unit": np.repeat(self.units, sizes)}
        )
        judged["term"] = errors if self.run.task == QUANTITIES else 1 - errors
        if self.run.task == CLASSES:
            judged["class"] = np.asarray(self.run.names, dtype=object)[true]
        lines = []
        for version, part in judged.dropna(subset="term").groupby("version"):
            by_class = part.groupby("class", sort=False) if "class" in part else []
            for name, terms in [(None, part), *by_class]:
                by_unit = terms.groupby("unit")["term"].mean().to_numpy()
                lines.append((version, name, *self._score(by_unit), len(by_unit)))
        numbers = {"score": float, "low": float, "high": float, "n": int}
        return pd.DataFrame(lines, columns=SLICE_COLUMNS, dtype=object).astype(numbers)

    def _score(self, terms: np.ndarray) -> Any:
        if self.run.task == QUANTITIES:
            return np.sqrt(intervals.positive(terms, np.ones(len(terms)), None))
        return intervals.share(terms, None, None)


def errors_of(outputs: np.ndarray, true: np.ndarray, task: str) -> np.ndarray:
    """For each row, 1 if its answer is wrong, or its squared error. Blank truths are skipped."""
    if task == CLASSES:
        return np.where(true < 0, np.nan, outputs.argmax(axis=1) != true)
    if task == LABELS:
        return pd.DataFrame(np.abs((outputs >= 0.5) - true)).max(axis=1).to_numpy()
    return pd.DataFrame(np.square(outputs - true)).mean(axis=1).to_numpy()


def exact_share(shares: np.ndarray) -> intervals.Estimate:
    """Their mean with Clopper and Pearson's interval, which never covers less than it says.

    Shares between 0 and 1 vary less than coin flips of the same mean, so for them it is cautious.
    """
    n, total = len(shares), shares.sum()
    if n == 0:
        return intervals.UNDEFINED
    low = betaincinv(total, n - total + 1, 0.025) if total > 0 else 0.0
    high = betaincinv(total + 1, n - total, 0.975) if total < n else 1.0
    return intervals.Estimate(total / n, low, high)


def strongest(effects: pd.DataFrame) -> pd.Series:
    """The largest effect. Two classes move alike, and then it is that on the one that rises."""
    sizes = effects["effect"].abs() * np.where(effects["effect"] > 0, 1 + 1e-3, 1)
    return effects.iloc[int(np.argmax(sizes))]


def change_in_flips(earlier: Evidence, later: Evidence) -> dict[str, Any]:
    """Paired, on the inputs that count for both models."""
    change = (later.flips - earlier.flips).dropna()
    units = pd.Series(later.units, later.rows)[change.index]
    by_unit = change.groupby(units).mean().to_numpy()
    estimate = intervals.signed(by_unit, None, None)
    low, high = np.clip([estimate.low, estimate.high], -1, 1)
    return {"n": len(by_unit), "change": estimate.score, "low": low, "high": high}
