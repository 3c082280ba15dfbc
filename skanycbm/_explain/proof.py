"""Which concepts cause the answers? Each gets a cheap look, and the survivors a test.

An input that has a concept loses it, and one that lacks it gains it. A concept's effect is how far
that moves the outputs, and its control is how far a like edit of something else does.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import rankdata

from skanycbm._editing.checking.measures import ROUNDING
from skanycbm._editing.checking.versions import rng_for
from skanycbm._explain.association import ALPHA
from skanycbm._explain.editors.base import Edited, Editor
from skanycbm._explain.passes import Passes
from skanycbm._numerics.stats.significance import adjust

LEAST_EFFECT = 0.02
"""Beyond the control: a probability, or standard deviations of a quantity."""

LEAST_RATIO = 2
"""Of the effect to the control, in one way at least. Where both are large, no control is exact."""

LOOKS, TEST = (0.2, 0.12), 0.55
"""For each look, and then for the test, its share of the passes that are left."""

FIRST_PART = 0.65
"""Of the test's passes. The rest go to the concepts that look like causes by then."""

FEWEST_TRIALS, MOST_TRIALS = 12, 50
"""Of each part of a concept's test."""

SECOND_TEST, SECOND_LEVEL = 0.25, 0.2
"""One undecided concept is tested again, with these shares of the passes left and of `ALPHA`."""

MOST_TESTED = 24

SUSPECTED = 0.25
"""This share of the tested concepts are those that go most with the answers, however they look."""


@dataclass(frozen=True)
class Bench:
    passes: Passes
    editor: Editor
    seed: int

    def edited(self, concept: str, row: int) -> Edited | None:
        value = self.passes.inputs[row]
        return self.editor.edited(concept, row, value, rng_for(value, self.seed))

    def tried(self, rows_by_concept: Mapping[str, Sequence[int]]) -> pd.DataFrame:
        """A line for each input that can be edited.

        Its `change` is the outputs with the concept less those without. `beyond` is the same with
        the control in the input's place.
        """
        lines: list[tuple[str, int, bool, int]] = []

        def versions() -> Iterator[Any]:
            for concept, rows in rows_by_concept.items():
                for row in rows:
                    if (edited := self.edited(concept, row)) is not None:
                        has_it = self.editor.presence.at[row, concept]
                        lines.append((concept, row, has_it, edited.control_row))
                        yield from (edited.version, edited.control)

        passes = self.passes
        outputs, keys = passes.read(versions())
        trials = pd.DataFrame(lines, columns=["concept", "row", "has_it", "control_row"])
        rows, control_rows = trials[["row", "control_row"]].to_numpy(int).T
        before, after = passes.run.outputs[rows], outputs[::2]
        trials["effect"] = passes.distances(before, after)
        trials["control"] = passes.distances(passes.run.outputs[control_rows], outputs[1::2])
        signs = np.where(trials["has_it"], -1, 1)[:, None]
        trials["change"] = list(signs * (after - before))
        trials["beyond"] = list(signs * (after - outputs[1::2]) / passes.units)
        if passes.model.tokenizer is None:
            return trials
        # An edit beyond where a text is cut is no evidence that the model ignores it.
        return trials[keys[::2] != passes.run.keys[rows]]

    def extended(
        self, trials: pd.DataFrame, concepts: list[str], rows: np.ndarray, count: int
    ) -> pd.DataFrame:
        """With the next `count` of these rows for each concept."""
        wanted = {}
        for name in concepts:
            done = trials.loc[trials["concept"] == name, "row"]
            wanted[name] = self._both_ways(name, rows[~np.isin(rows, done)])[:count]
        parts = [part for part in (trials, self.tried(wanted)) if len(part)]
        return pd.concat(parts or [trials], ignore_index=True)

    def _both_ways(self, concept: str, rows: np.ndarray) -> list[int]:
        """Of these rows, one that has the concept and one that lacks it, in turn."""
        has_it = self.editor.presence[concept].loc[rows].to_numpy()
        pairs = zip_longest(rows[has_it].tolist(), rows[~has_it].tolist())
        return [row for pair in pairs for row in pair if row is not None]


def prove(
    bench: Bench, choosing: np.ndarray, confirming: np.ndarray, correlations: pd.Series
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A line for each concept that was edited, and the trials of those that were tested.

    Both sets of rows are in a random order. `correlations` are the concepts' with the outputs.
    """
    strongest = correlations[bench.editor.presence.columns].abs().sort_values(ascending=False)
    looks, finalists = _look(bench, choosing, strongest.index.tolist())
    trials, hopeful = _test(bench, confirming, finalists)
    p_values = pd.Series(1.0, trials["concept"].unique())
    p_values[hopeful] = [_p_value(trials[trials["concept"] == name]) for name in hopeful]
    p_values[:] = adjust(p_values.to_numpy(), "holm") / (1 - SECOND_LEVEL)
    if (choice := _best_undecided(bench, trials, p_values)) is not None:
        trials, p_value = _retest(bench, trials, confirming, *choice)
        p_values[choice[0]] = min(p_values[choice[0]], p_value / SECOND_LEVEL)
    tested = _measured(trials).assign(p_adjusted=p_values.clip(upper=1))
    looked = _measured(looks[~looks["concept"].isin(tested.index)])
    table = pd.concat([part for part in (tested, looked) if len(part)] or [tested])
    # A sure answer hardly moves, so a few edits clear a concept only if they did nothing at all.
    is_unclear = (table["effect"] > ROUNDING) & (table["n_edited"] < FEWEST_TRIALS)
    is_promising = _promise(looks)[looked.index] >= LEAST_EFFECT
    is_open = is_unclear | table.index.isin(looked.index[is_promising])
    return table.reindex(columns=tested.columns).assign(is_open=is_open), trials


def _look(bench: Bench, rows: np.ndarray, concepts: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The trials of all looks, and the concepts to test. The most correlated ones come first."""
    passes, spread = bench.passes, bench.editor.spread()
    first_part = np.prod([1 - share for share in LOOKS]) * TEST * FIRST_PART
    n_tested = int(np.clip(passes.spare(first_part) // (2 * FEWEST_TRIALS), 1, MOST_TESTED))
    suspected = concepts[: int(np.ceil(SUSPECTED * n_tested))]
    # Each needs two edits and their controls. With few passes, the last concepts get no look.
    survivors = concepts[: passes.spare(2 * LOOKS[0]) // 4]
    trials = bench.tried({})
    for share, n_kept in zip(LOOKS, (2 * n_tested, n_tested), strict=True):
        n_new = min(passes.spare(share) // (2 * max(len(survivors), 1)), 2 * FEWEST_TRIALS)
        trials = bench.extended(trials, survivors, rows, n_new if len(trials) else max(n_new, 2))
        promise = (_promise(trials) * np.sqrt(spread)).reindex(survivors).fillna(0)
        survivors = promise.nlargest(n_kept).index.tolist()
    promising = [name for name in survivors if promise[name] > 0]
    return trials, list(dict.fromkeys([*suspected, *promising]))[:n_tested]


def _test(bench: Bench, rows: np.ndarray, concepts: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """The trials, and the concepts that still look like causes. The others stop early."""
    trials, budget = bench.tried({}), bench.passes.spare(TEST)
    left_after = bench.passes.left - budget
    for share in FIRST_PART, 1:
        spare = min(bench.passes.spare(1), int(share * (bench.passes.left - left_after)))
        n_new = min(max(spare, 0) // (2 * max(len(concepts), 1)), MOST_TRIALS)
        trials = bench.extended(trials, concepts, rows, n_new)
        promise = _promise(trials).reindex(concepts)
        concepts = promise.index[promise >= LEAST_EFFECT].tolist()
    return trials, concepts


def _best_undecided(
    bench: Bench, trials: pd.DataFrame, p_values: pd.Series
) -> tuple[str, bool] | None:
    """The concept that would matter most, and whether it does so by being taken out."""
    undecided = trials[trials["concept"].map(p_values) > ALPHA]
    ways = undecided.groupby(["concept", "has_it"])[["effect", "control"]].mean()
    ways = ways[ways["effect"] >= LEAST_RATIO * ways["control"]]
    importance = (ways["effect"] - ways["control"]).mul(bench.editor.spread(), level=0)
    return importance.idxmax() if len(ways) and importance.max() >= 2 * LEAST_EFFECT else None


def _retest(
    bench: Bench, trials: pd.DataFrame, rows: np.ndarray, concept: str, has_it: bool
) -> tuple[pd.DataFrame, float]:
    """In one way alone, since the other may hide it. The p-value is from the new trials."""
    rows = rows[bench.editor.presence[concept].loc[rows] == has_it]
    count = min(bench.passes.spare(SECOND_TEST) // 2, MOST_TRIALS)
    extended = bench.extended(trials, [concept], rows, count)
    new = extended.iloc[len(trials) :]
    return extended, _p_value(new) if len(new) else 1.0


def _promise(trials: pd.DataFrame) -> pd.Series:
    """By concept. A sure answer moves little, and the roots let that count."""
    gains = np.sqrt(trials["effect"]) - np.sqrt(trials["control"])
    return gains.groupby(trials["concept"]).mean()


def _measured(trials: pd.DataFrame) -> pd.DataFrame:
    """By concept, the mean effect and control of each way, and of the ways that were tried."""
    by_way = trials.groupby(["concept", "has_it"])[["effect", "control"]].mean().astype(float)
    table = by_way.groupby(level=0).mean().assign(n_edited=trials.groupby("concept").size())
    for way, has_it in ("out", True), ("in", False):
        means = by_way[by_way.index.get_level_values(1) == has_it].droplevel(1)
        table = table.join(means.add_suffix(f"_{way}"))
    return table


def _p_value(trials: pd.DataFrame) -> float:
    """Whether the edits move the outputs further than their controls, or further in one direction.

    The second tells sooner where any change moves the model. It needs controls of the same inputs.
    """
    further = _signed_ranks((trials["effect"] - trials["control"]).to_numpy())
    if (trials["row"] != trials["control_row"]).any() or not trials["control"].any():
        return further
    beyond = np.array(trials["beyond"].tolist())
    mean = beyond.mean(axis=0)
    output = np.abs(mean).argmax()
    # The mean has chosen among all outputs, and both directions.
    one_way = 2 * len(mean) * _signed_ranks(np.sign(mean[output]) * beyond[:, output])
    return 2 * min(further, one_way)


def _signed_ranks(gains: np.ndarray) -> float:
    """The p-value of Wilcoxon's test that they lie above 0."""
    if not len(clear := gains[np.abs(gains) > ROUNDING]):
        return 1.0
    ranks = rankdata(np.abs(clear))
    # Less one mean rank, or the normal curve would be too kind to a few tied flips.
    return float(ndtr(-(np.sign(clear) @ ranks - ranks.mean()) / np.linalg.norm(ranks)))
