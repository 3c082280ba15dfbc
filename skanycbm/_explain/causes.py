"""The verdict on each concept, and for each cause its edit, its check and the mistakes it mends."""

from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._blackbox.running.outputs import CLASSES
from skanycbm._editing.checking.measures import Evidence
from skanycbm._editing.checking.result import Check
from skanycbm._editing.checking.study import check_of
from skanycbm._editing.checking.versions import make_versions, try_edits
from skanycbm._editing.edits.kinds import Edit
from skanycbm._explain.answers import Answers
from skanycbm._explain.association import ALPHA
from skanycbm._explain.proof import LEAST_EFFECT, LEAST_RATIO, Bench

CAUSE, RIDES_ALONG, UNTESTED, GOES_WITH = "cause", "rides along", "untested", "goes with"

WAYS = "out", "in"

MENDING, CHECKING = 0.3, 0.9
"""Their shares of the passes that are left."""

PRECISIONS = 0.025, 0.03, 0.03, 0.06
"""The standard error of flips at which the first causes' checks aim, and then the later ones'."""

FEWEST_CHECKED, MOST_MISTAKES = 40, 100


class Mending(NamedTuple):
    """Among `n` mistakes, the rows that a cause mends by going out, and by coming in."""

    n: int
    taken_out: list[int]
    put_in: list[int]
    was_put_in: bool
    """Whether the passes sufficed to try that."""


def judged(measures: pd.DataFrame, spread: pd.Series) -> pd.DataFrame:
    """With each edited concept's ``verdict`` and ``importance``, the most important first."""
    beyond = measures["effect"] - measures["control"]
    ways = [measures[f"effect_{way}"] >= LEAST_RATIO * measures[f"control_{way}"] for way in WAYS]
    is_cause = (measures["p_adjusted"] <= ALPHA) & (beyond >= LEAST_EFFECT) & np.any(ways, axis=0)
    # What looks large and is not significant needs more inputs, or more passes.
    is_open = (beyond >= LEAST_EFFECT) | measures["is_open"]
    table = measures.assign(
        verdict=np.select([is_cause, is_open], [CAUSE, UNTESTED], RIDES_ALONG),
        importance=np.where(is_cause, beyond * spread[measures.index], 0.0),
    )
    return table.sort_values("importance", ascending=False, kind="stable")


def edits_of(bench: Bench, causes: pd.DataFrame) -> dict[str, Edit]:
    edits = {}
    for name, line in causes.to_dict("index").items():
        out, into = (line[f"effect_{way}"] - line[f"control_{way}"] for way in WAYS)
        can_put_in = into >= LEAST_EFFECT or not out > into
        edits[str(name)] = bench.editor.edit([str(name)], str(name), can_put_in=can_put_in)
    return edits


def directions(trials: pd.DataFrame, task: str) -> pd.DataFrame:
    """By concept, the ``output`` that it moves most, and the mean ``change`` of that."""
    lines = {}
    for name, changes in trials.groupby("concept")["change"]:
        mean = np.mean(changes.tolist(), axis=0)
        output = (mean if task == CLASSES else np.abs(mean)).argmax()
        lines[name] = output, mean[output]
    return pd.DataFrame(list(lines.values()), list(lines), ["output", "change"])


def mendings(bench: Bench, causes: list[str], answers: Answers) -> dict[str, Mending]:
    """Taking a cause out comes first: it takes few passes, and tells a shortcut from a reason."""
    presence, passes = bench.editor.presence, bench.passes
    wrong = presence.index[answers.is_wrong[presence.index]][:MOST_MISTAKES]
    budget = passes.spare(MENDING)
    has_it = presence.loc[wrong, causes]
    has_it = has_it[has_it.sum(axis=1).cumsum() <= budget]
    if has_it.empty:
        return {}
    budget -= has_it.to_numpy().sum()
    can_put_in = (~has_it).sum().cumsum() <= budget
    tried: list[tuple[str, int]] = []

    def versions() -> Iterator[Any]:
        for name in causes:
            for row in has_it.index[has_it[name] | can_put_in[name]]:
                if (pair := bench.edited(name, row)) is not None:
                    tried.append((name, row))
                    yield pair[0]

    outputs, _ = passes.read(versions())
    is_right = answers.shortfall(outputs, [row for _, row in tried]) <= 0
    results = {name: Mending(len(has_it), [], [], can_put_in[name]) for name in causes}
    for name, row in compress(tried, is_right):
        if has_it.at[row, name]:
            results[name].taken_out.append(row)
        else:
            results[name].put_in.append(row)
    return results


def checks(
    bench: Bench, edits: dict[str, Edit], effects: pd.Series, rows: np.ndarray
) -> dict[str, Check]:
    """On these independent rows. If the passes do not suffice, all get fewer than they aim at."""
    precisions = np.take(PRECISIONS, np.arange(len(edits)), mode="clip")
    # An edit flips about as many answers as it moves probability.
    expected = effects[list(edits)].to_numpy(float).clip(max=0.5)
    wanted = np.maximum(expected * (1 - expected) / precisions**2, FEWEST_CHECKED).astype(int)
    # Each gets its part of what it and the later ones want.
    shares = CHECKING * wanted / wanted[::-1].cumsum()[::-1]
    return {
        name: _check(bench, edits[name], rows, count, bench.passes.spare(share))
        for name, count, share in zip(edits, wanted, shares, strict=True)
    }


def _check(bench: Bench, edit: Edit, rows: np.ndarray, count: int, budget: float) -> Check:
    passes, seed, among = bench.passes, bench.seed, np.sort(rows).tolist()
    n_affordable = 0
    for row, [(_, versions)] in make_versions(passes.inputs, [edit], count, seed, among=among):
        if (budget := budget - passes.cost(row, versions.values())) < 0:
            break
        n_affordable += 1
    models = {"": passes.as_model()}
    trial = try_edits(models, passes.inputs, [edit], n_affordable, seed, False, among=among)
    units = np.arange(len(passes.inputs))
    evidence = Evidence.of(edit, trial.versions, trial.runs[""], units, None)
    return check_of(trial, {("", edit.name): evidence}, {}, max_flips=0.05)
