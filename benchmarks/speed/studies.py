"""The jobs of `benchmarks.speed` that time whole five-fold studies.

The peer only scores: two workers share the folds, standardise each once, and fit every concept.
"""

import time
import warnings
from functools import partial
from itertools import product

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from benchmarks.common.cached import load_cebab
from benchmarks.common.publishers.cebab import read_cebab
from benchmarks.common.timing import made_up, race, record, timed
from benchmarks.common.token_rows import block_means
from benchmarks.speed import probe_peers
from skanycbm import ConceptProbe, probe_layers

FOLDS, INNER = KFold(5, shuffle=True, random_state=0), KFold(3, shuffle=True, random_state=0)
SLACK = 0.002
"""How far below ours the peer's mean ROC AUC may be."""

PEER_CONCEPTS = 5
"""The peer fits at most so many, and its time for fitting is scaled to the rest."""


def _fold(estimator, X, labels, train, test):
    start, scaler = time.perf_counter(), StandardScaler(copy=False)
    Z, held_out = scaler.fit_transform(X[train]), scaler.transform(X[test])
    scaled = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scores = [
            roc_auc_score(y[test], estimator.fit(Z, y[train]).decision_function(held_out))
            for y in labels.T
        ]
    return np.mean(scores), (time.perf_counter() - scaled) / (time.perf_counter() - start)


def loop(C, solver, tol, X, labels):
    """The mean ROC AUC, and the share of the time that grows with the concepts."""
    settings = {"solver": solver, "tol": tol, "max_iter": 1000}
    estimator = (
        LogisticRegressionCV(Cs=probe_peers.GRID, cv=INNER, scoring="neg_log_loss", **settings)
        if C == "auto"
        else LogisticRegression(C=C, **settings)
    )
    tasks = (delayed(_fold)(estimator, X, labels, *split) for split in FOLDS.split(X))
    return np.mean(Parallel(2)(tasks), axis=0)


def best_loop(C, X, labels, floor):
    """Each solver at its loosest tolerance that reaches `floor`, and of those the faster."""
    trials = []
    loop(1.0, "lbfgs", 1, X[:200, :8], labels[:200])  # Starts the workers.
    for solver in "lbfgs", "newton-cg":
        for tol in 1e-2, 3e-3, 1e-3, 1e-4:
            seconds, (score, share) = timed(loop, C, solver, tol, X, labels)
            if score >= floor or tol == 1e-4:
                trials.append((seconds, solver, tol, score, share))
            if trials and (seconds >= min(trials)[0] or score >= floor):
                break
    return min(trials)[1:]


def compare(case, C, X, labels, repeats):
    probe = ConceptProbe(cv=INNER) if C == "auto" else ConceptProbe(C=C)
    ours = partial(probe_layers, X, labels, probe=probe, cv=FOLDS)
    few = labels[:, :PEER_CONCEPTS]
    score = ours().table["score"][:PEER_CONCEPTS].mean()
    solver, tol, theirs, share = best_loop(C, X, few, score - SLACK)
    seconds = race(ours, partial(loop, C, solver, tol, X, few), repeats)
    seconds[1] *= 1 + share * (labels.shape[1] / few.shape[1] - 1)
    case = f"{case}, {X.shape[0]} × {X.shape[1]}, {labels.shape[1]} concepts, C={C}"
    peer = f"scikit-learn, {solver}, tol={tol:g}"
    return record("probe_layers", case, peer, seconds, f"AUC {score:.4f} against {theirs:.4f}")


def _real_layer(options):
    """DistilBERT's six blocks side by side, and whether a review praises the food."""
    cebab, texts = load_cebab(options.data), read_cebab(options.data).texts
    train = np.flatnonzero(cebab.samples["split"] == "train")
    means = block_means([texts[row] for row in train], options.cache)
    food = cebab.stack[train].concepts["food"]
    known = food.notna().to_numpy()
    X = np.hstack([means[name][known] for name in means.names])
    return X, (food[known] == "Positive").to_numpy(int)[:, None]


def wide(options):
    rng = np.random.default_rng(0)
    layers = {"made up": made_up(rng, *(300, 30) if options.tiny else (6000, 4096), 1)}
    layers |= {} if options.tiny else {"reviews": _real_layer(options)}
    for (case, (X, labels)), C in product(layers.items(), [0.01, "auto"]):
        yield compare(case, C, X, labels, options.repeats)


def grid(options):
    """At a fixed C, where the peer is at its best."""
    for n, d in [(300, 30)] if options.tiny else product([500, 3000, 20_000], [384, 4096]):
        X, labels = made_up(np.random.default_rng(0), n, d, 100)
        for k in [6] if options.tiny else [1, 5, 20, 100]:
            yield compare("made up", 0.01, X, labels[:, :k], 1 if n * d > 1e7 else options.repeats)
