"""How often the 95% intervals of the curve and the audit cover the truth, in a simulation.

One model is fitted for each kind of population. Its true scores come from 200,000 new rows, and its
intervals from many small samples.
"""

import argparse
import copy
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from benchmarks.common.command import RESULTS
from skanycbm import AnyCBMClassifier, AnyCBMRegressor, audit, intervention_curve

WEIGHT = np.array([[2.0, 1.0, 1.5]])
KINDS = {"classifier": AnyCBMClassifier, "regressor": AnyCBMRegressor}
# The sizes of the groups of near copies, and the share of rows that have the first concept.
REGIMES = {
    "400 rows": ([1] * 400, None),
    "150 groups": ([5] * 150, None),
    "5 positives": ([1] * 500, 0.01),
    "10 positives": ([1] * 500, 0.02),
    "5 groups": ([40] * 5, None),
    "unequal groups": ([200 // rank for rank in range(1, 41)], None),
    "one large group": ([300] + [3] * 30, None),
}


def correlation(model, X, y):
    """Not a mean over rows."""
    predicted = model.predict(X).ravel()
    return np.corrcoef(predicted, y)[0, 1] if np.ptp(predicted) and np.ptp(y) else 0.0


def f1_or_error(model, X, y):
    """A score that is bounded and rests on the positives, or one that is skewed."""
    predicted = model.predict(X).ravel()
    if y.dtype.kind == "f":
        return -np.mean((predicted - y) ** 2)
    return 2 * (predicted * y).sum() / max(predicted.sum() + y.sum(), 1)


def sample(rng, sizes, rare, classifies):
    """Two concepts and a third cause that no concept covers; the embedding is a noisy copy.

    A `rare` first concept is held by exactly that share of rows, and is then also the class.
    """
    n_units, groups = len(sizes), np.repeat(np.arange(len(sizes)), sizes)
    causes = np.c_[rng.choice([-1.0, 1.0], (n_units, 2)), rng.normal(size=n_units)]
    if rare:
        causes[:, 0] = np.where(rng.permutation(n_units) < rare * n_units, 1.0, -2.0)
    causes = causes[groups]
    X = causes + 0.8 * rng.normal(size=(n_units, 3))[groups] + 0.3 * rng.normal(size=causes.shape)
    y = causes @ WEIGHT[0]
    if classifies:
        y = (causes[:, 0] > 0 if rare else y > 0).astype(int)
    return X, causes[:, :2] > 0, y, groups


def estimates(model, X, concepts, y, groups):
    tables = [audit(model, X, concepts, y, groups=groups).table]
    for scorer in None, correlation, f1_or_error:
        curve = intervention_curve(model, X, concepts, y, scoring=scorer, groups=groups)
        tables.append(
            curve.table.assign(check=f"curve, {scorer.__name__ if scorer else 'default'}")
        )
    return pd.concat(tables, ignore_index=True)


@cache
def population(kind, rare):
    """A fitted model, its true scores, and the generator from which to draw its samples."""
    classifies, rng = kind == "classifier", np.random.default_rng(1)
    X, concepts, _, _ = sample(rng, [1] * 2000, rare, classifies)
    linear = {"encoder_hidden_layer_sizes": (), "decoder_hidden_layer_sizes": ()}
    model = KINDS[kind]((WEIGHT, np.zeros(1)), random_state=0, **linear).fit(X, concepts=concepts)
    return model, estimates(model, *sample(rng, [1] * 200_000, rare, classifies)), rng


def coverage(kind, regime, n_repeats, pass_groups=True):
    """The share of intervals that hold the truth, for each check's worst concept or step.

    A score that is undefined in a sample has no interval to judge. A missing interval is a miss.
    """
    (sizes, rare), classifies, hits = REGIMES[regime], kind == "classifier", []
    model, truth, rng = copy.deepcopy(population(kind, rare))
    for _ in tqdm(range(n_repeats), desc=f"{kind}, {regime}", disable=None):
        *data, groups = sample(rng, sizes, rare, classifies)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            estimated = estimates(model, *data, groups if max(sizes) > 1 and pass_groups else None)
        hit = truth["score"].between(estimated["low"], estimated["high"])
        hits.append(np.where(estimated["score"].isna(), np.nan, hit))
    return pd.DataFrame(hits).mean().groupby(truth["check"], sort=False).min()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args(argv)
    cases = [(kind, regime) for kind in KINDS for regime in REGIMES]
    rates = Parallel(options.jobs)(delayed(coverage)(*case, options.repeats) for case in cases)
    table = (
        100 * pd.DataFrame(rates, pd.MultiIndex.from_tuples(cases, names=["kind", "regime"]))
    ).round(1)
    options.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.out / "coverage.csv")
    print(table.to_string())
    return table


if __name__ == "__main__":
    main()
