"""How often the 95% intervals of the curve and the audit cover the truth, in a simulation.

One model is fitted once. Its true scores come from 200,000 new rows, and its intervals from many
small samples: of independent rows, and of groups of five near copies.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from benchmarks.command import RESULTS
from skanycbm import AnyCBMClassifier, AnyCBMRegressor, audit, intervention_curve

WEIGHT = np.array([[2.0, 1.0, 1.5]])
KINDS = {"classifier": AnyCBMClassifier, "regressor": AnyCBMRegressor}


def own_scorer(model, X, y):
    """Not a mean over rows: the correlation of predictions and targets."""
    return np.corrcoef(model.predict(X).ravel(), y)[0, 1]


def sample(rng, n_units, size, classifies):
    """Two concepts and a third cause that no concept covers; the embedding is a noisy copy."""
    groups = np.repeat(np.arange(n_units), size)
    causes = np.c_[rng.choice([-1.0, 1.0], (n_units, 2)), rng.normal(size=n_units)][groups]
    X = causes + 0.8 * rng.normal(size=(n_units, 3))[groups] + 0.3 * rng.normal(size=causes.shape)
    y = causes @ WEIGHT[0]
    return X, causes[:, :2] > 0, (y > 0).astype(int) if classifies else y, groups


def estimates(model, X, concepts, y, groups):
    tables = [audit(model, X, concepts, y, groups=groups).table]
    for name, scorer in ("curve", None), ("curve, own scorer", own_scorer):
        curve = intervention_curve(model, X, concepts, y, scoring=scorer, groups=groups)
        tables.append(curve.table.assign(check=name))
    return pd.concat(tables, ignore_index=True)


def coverage(kind, size, n_repeats, pass_groups=True):
    """The share of intervals that hold the truth, by check."""
    estimator, classifies, rng = KINDS[kind], kind == "classifier", np.random.default_rng(0)
    X, concepts, _, _ = sample(rng, 2000, 1, classifies)
    sizes = {"encoder_hidden_layer_sizes": (), "decoder_hidden_layer_sizes": ()}
    model = estimator((WEIGHT, np.zeros(1)), random_state=0, **sizes).fit(X, concepts=concepts)
    truth = estimates(model, *sample(rng, 200_000, 1, classifies))
    hits = []
    for _ in tqdm(range(n_repeats), desc=f"{kind}, groups of {size}", disable=None):
        *data, groups = sample(rng, 400 if size == 1 else 150, size, classifies)
        found = estimates(model, *data, groups if size > 1 and pass_groups else None)
        hits.append(truth["score"].between(found["low"], found["high"]))
    return pd.Series(np.mean(hits, axis=0)).groupby(truth["check"], sort=False).mean()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args(argv)
    table = pd.DataFrame(
        {
            f"{kind}, {unit}": 100 * coverage(kind, size, options.repeats)
            for kind in KINDS
            for unit, size in [("rows", 1), ("groups", 5)]
        }
    ).round(1)
    options.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.out / "coverage.csv")
    print(table.to_string())
    return table


if __name__ == "__main__":
    main()
