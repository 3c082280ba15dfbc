"""The scenarios of `benchmarks.probing.calibration` for `find_shortcuts`, on made-up rows.

Each regime gives a head, X, y and fake concepts. With `used`, the head takes the concepts too.
"""

import warnings

import numpy as np
import pandas as pd

from skanycbm import find_shortcuts

PER_SAMPLE = 10
FALSE_POSITIVES = 0.03, 0.075


def few_rows(rng, n_samples):
    """Each concept is y plus noise of its own, and the head is not linear in y."""
    y = 2 * rng.normal(size=n_samples)
    fakes = y[:, None] + 0.5 * rng.normal(size=(n_samples, PER_SAMPLE)) > 0
    return lambda X: 2 * np.tanh(X[:, 0]), (y + 0.3 * rng.normal(size=n_samples))[:, None], y, fakes


def skewed(rng):
    log_y = 1.5 * rng.normal(size=(1000, 1))
    X, fakes = (log_y + 0.2 * rng.normal(size=(1000, width)) for width in (1, PER_SAMPLE))
    return lambda X: np.exp(X[:, 0]), X, np.exp(log_y[:, 0]), fakes


def many_outputs(rng, used=False):
    Y, fakes = rng.normal(size=(1000, 12)), rng.integers(2, size=(1000, PER_SAMPLE))
    X = Y + 0.3 * rng.normal(size=Y.shape)
    if used:
        X[:, -1] += fakes[:, 0]
    return np.asarray, X, Y, fakes


def _classes(rng, n_samples):
    y = rng.integers(2, size=n_samples)
    X = (y + 0.7 * rng.normal(size=n_samples))[:, None]
    return (
        (np.array([[3.0]]), np.array([-1.5])),
        X,
        y,
        rng.integers(2, size=(n_samples, PER_SAMPLE)),
    )


def copied_rows(rng):
    head, *arrays = _classes(rng, 150)
    return head, *(array.repeat(5, axis=0) for array in arrays)


def blanks(rng, follow_mistakes):
    head, X, y, fakes = _classes(rng, 600)
    is_labelled = rng.random(fakes.shape) < 0.3
    if follow_mistakes:
        is_labelled |= ((X > 0.5) != y[:, None]) | (fakes == 1)
    return head, X, y, np.where(is_labelled, fakes, np.nan)


def unnamed(rng, used=False):
    """Half of the rows name no target, and are blank. Naming any raises the output."""
    head, X, y, fakes = _classes(rng, 600)
    is_named = rng.random((600, 1)) < 0.5
    X = X + 0.7 * is_named * (1 + used * fakes[:, :1]) - 0.5
    return head, X, y, np.where(is_named, fakes, np.nan)


def u_shape(rng, used=False):
    y, ages = rng.integers(2, size=500), rng.uniform(-1, 1, (500, PER_SAMPLE))
    X = np.c_[y + 0.3 * rng.normal(size=500), ages[:, 0] if used else rng.uniform(-1, 1, 500)]
    return lambda X: 4 * X[:, :1] - 4 + 6 * X[:, 1:] ** 2, X, y, ages


def interaction(rng, used=False):
    y, signs = rng.integers(2, size=500), rng.choice([-1, 1], (500, PER_SAMPLE + 2))
    X = np.c_[y + 0.3 * rng.normal(size=500), signs[:, :2] if used else signs[:, -2:]]
    return lambda X: 4 * X[:, :1] - 2 + 1.5 * X[:, 1:2] * X[:, 2:], X, y, signs[:, :-2] > 0


REGIMES = {
    "a regressor, 60 rows": lambda rng: few_rows(rng, 60),
    "a regressor, 110 rows": lambda rng: few_rows(rng, 110),
    "a regressor, 280 rows": lambda rng: few_rows(rng, 280),
    "a skewed y": skewed,
    "twelve outputs": many_outputs,
    "copied rows": copied_rows,
    "random blanks": lambda rng: blanks(rng, False),
    "blanks that follow the mistakes": lambda rng: blanks(rng, True),
    "a U-shaped head": u_shape,
    "an interacting head": interaction,
    "blanks that name no target": unnamed,
}


def _table(head, X, y, concepts):
    is_quantity = len(np.unique(concepts[~np.isnan(concepts)])) > 2
    types = "continuous" if is_quantity else None
    with warnings.catch_warnings(action="ignore"):
        study = find_shortcuts(head, X, y, concepts=concepts, concept_types=types, random_state=0)
    return study.table.assign(cautioned=bool(study.cautions))


def shortcuts(kind, cub, n_concepts, rng):
    regime, n_samples = REGIMES[kind], max(n_concepts // PER_SAMPLE, 1)
    table = pd.concat(_table(*regime(rng)) for _ in range(n_samples))
    # Where blanks are not random, the p-value is a bound, and may be too large.
    is_bounded = "blanks that" in kind
    yield "p < 0.05", table["p_value"] < 0.05, (0, 0.075) if is_bounded else FALSE_POSITIVES
    yield "relied on", table["relied_on"], (0, 0.075)
    yield "a caution", table["cautioned"], (0.95, 1) if "mistakes" in kind else None
    if regime in (many_outputs, u_shape, interaction, unnamed):
        used = pd.concat(_table(*regime(rng, used=True))[:1] for _ in range(n_samples // 5 + 1))
        yield "once used, relied on", used["relied_on"], None
        yield "once used, relied on or noted", used["relied_on"] | (used["note"] != ""), (0.95, 1)
