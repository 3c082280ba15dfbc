"""Our speed beside the peers', in one run, through the public API and at equal quality.

Install the peers with ``pip install ".[benchmarks]"``; a missing one is left out. Each peer's
settings are tried once, and the fastest that reaches our quality is then timed in turn with us.
"""

import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

from benchmarks.common import command
from benchmarks.common.baselines import Recipe
from benchmarks.common.cached import load_cub
from benchmarks.common.timing import made_up, race, record, timed
from benchmarks.speed import probe_peers
from benchmarks.speed.studies import grid, wide
from skanycbm import (
    AnyCBMClassifier,
    ConceptProbe,
    LayerStack,
    audit,
    intervention_curve,
    probe_layers,
)

TABLES = {"species": ("concepts", 0.1), "per image": ("concepts_per_image", 0.003)}
FOLDS = KFold(3, shuffle=True, random_state=0)
EPOCHS = 5, 10, 15, 25, 50, 100
EQUAL = np.array([0.5, np.inf, 0.1])
"""Points of accuracy, of corrected accuracy (not compared) and of ROC AUC that count as equal."""


def probe(C, X, labels):
    fitted = (ConceptProbe(cv=FOLDS) if C == "auto" else ConceptProbe(C=C)).fit(X, labels)
    return fitted.coef_, fitted.intercept_


def objectives(fit, X, labels, C):
    scores, labels = X.astype(float) @ fit[0].T + fit[1], np.asarray(labels)
    penalty = np.square(fit[0] * X.std(axis=0, dtype=float)).sum(axis=1) / 2
    return C * (np.logaddexp(0, scores) - labels * scores).sum(axis=0) + penalty


def auc(fit, X, labels):
    labels = np.asarray(labels)
    varies = labels.min(axis=0) < labels.max(axis=0)
    return roc_auc_score(labels[:, varies], (X.astype(float) @ fit[0].T)[:, varies])


def fastest(candidates, X, labels, good_enough):
    """The quickest setting whose fit is good enough; the first, the default, always counts."""
    trials = []
    for index, (name, fit) in enumerate(candidates.items()):
        fit(X[::10], np.arange(len(X[::10]))[:, None] % 2 * np.ones(6))
        seconds, result = timed(fit, X, labels)
        if index == 0 or good_enough(result):
            trials.append((seconds, name, result))
    return min(trials, key=lambda trial: trial[0])[1:]


def against_loops(job, case, X, labels, C, repeats):
    ours = objectives(probe(C, X, labels), X, labels, C)
    for library in probe_peers.LIBRARIES if job == "fixed C" else ["scikit-learn"]:
        settings = {
            k: v for k, v in probe_peers.at_fixed_c(C).items() if k.startswith(f"{library},")
        }
        if not settings:
            continue
        name, fit = fastest(
            settings, X, labels, lambda fit: (objectives(fit, X, labels, C) <= 1.001 * ours).all()
        )
        excess = (ours / objectives(fit, X, labels, C)).max() - 1
        seconds = race(partial(probe, C, X, labels), partial(settings[name], X, labels), repeats)
        yield record(job, case, name, seconds, f"our objective at most {excess:+.3%}")


def against_interpreto(case, train, test, C, repeats):
    """Its time to our held-out AUC less 0.001, at the best of three learning rates."""
    ours, best = auc(probe(C, *train), *test), 0
    for n_steps in 10, 20, 30, 40, 60, 80, 120, 200:
        fits = {
            rate: partial(probe_peers.interpreto, C, rate, n_steps, *train)
            for rate in (0.01, 0.03, 0.1)
        }
        best, rate = max((auc(fit(), *test), rate) for rate, fit in fits.items())
        if best >= ours - 0.001:
            break
    excess = (
        objectives(fits[rate](), *train, C) / objectives(probe(C, *train), *train, C)
    ).max() - 1
    seconds = race(partial(probe, C, *train), fits[rate], repeats)
    quality = f"AUC {ours:.4f} against {best:.4f}; its objective up to {excess:+.0%}"
    return record("fixed C", case, f"Interpreto, lr={rate}, {n_steps} steps", seconds, quality)


def each_table(options):
    for case, (table, C) in TABLES.items():
        cub, kept = load_cub(options.data, table), slice(6 if options.tiny else None)
        splits = [(s["final"], s.concepts.iloc[:, kept]) for s in (cub.train, cub.test)]
        yield case, C, cub, *splits


def fixed(options):
    for case, C, _, train, test in each_table(options):
        yield from against_loops("fixed C", case, *train, C, options.repeats)
        if find_spec("interpreto"):
            yield against_interpreto(case, train, test, C, options.repeats)


def best_search(train, test):
    """The fastest setting of the peer's search whose AUC is ours, judged on a few concepts."""
    (X, labels), few = train, slice(None, None, 9)
    held_out = test[0], test[1].iloc[:, few]
    floor = auc(probe("auto", X, labels.iloc[:, few]), *held_out) - 0.001
    settings = probe_peers.with_search(FOLDS)
    name, _ = fastest(settings, X, labels.iloc[:, few], lambda fit: auc(fit, *held_out) >= floor)
    return name, settings[name]


def searches(options):
    for case, _, cub, train, test in each_table(options):
        name, search = best_search(train, test)
        ours, theirs = partial(probe, "auto", *train), partial(search, *train)
        quality = f"AUC {auc(ours(), *test):.4f} against {auc(theirs(), *test):.4f}"
        seconds = race(ours, theirs, options.repeats)
        yield record('C="auto"', case, name, seconds, quality)
        yield study(case, LayerStack(cub.train, concepts=train[1]), name, search, options)


def study(case, stack, name, search, options):
    """The peer is timed on every 18th concept, and its time is scaled to all of them."""
    layers, folds = stack.names[-1 if options.tiny else 0 :], KFold(5, shuffle=True, random_state=0)
    seconds, result = timed(partial(probe_layers, stack, layers=layers, cv=folds, random_state=0))
    table = stack.concepts.iloc[:, :: 3 if options.tiny else 18]

    def loop():
        return [
            auc(search(X[train], table.iloc[train]), X[test], table.iloc[test])
            for X in (stack[layer] for layer in layers)
            for train, test in folds.split(X)
        ]

    peer_seconds, scores = timed(loop)
    ours = result.table.loc[result.table["concept"].isin(table.columns), "score"].mean()
    share = f"{table.shape[1]} of {stack.concepts.shape[1]}"
    quality = f"mean AUC {ours:.4f} against {np.mean(scores):.4f} on {share} concepts"
    seconds = seconds, peer_seconds * stack.concepts.shape[1] / table.shape[1]
    return record("probe_layers", case, name, seconds, quality)


def shapes(options):
    """Made-up data at C = 0.1."""
    rng = np.random.default_rng(0)
    sizes = [
        (3000, 384, 1),
        (3000, 384, 20),
        (3000, 384, 1000),
        (1000, 4096, 20),
        (1000, 4096, 108),
    ]
    for n, d, k in [(300, 30, 4)] if options.tiny else sizes:
        X, labels = made_up(rng, n, d, k)
        case = f"{n} × {d}, {k} concepts"
        yield from against_loops("shape", case, X, labels, 0.1, 1 if k > 200 else options.repeats)


def detour_scores(method, cub, X, truth):
    """Accuracy through the concepts, accuracy with all of them corrected, and concept ROC AUC."""
    concepts, (weight, bias) = method.transform(X), cub.head
    accuracies = [
        np.mean((method.decode(values) @ weight.T + bias).argmax(axis=1) == cub.y_test)
        for values in (concepts, truth.to_numpy(float))
    ]
    return 100 * np.array([*accuracies, roc_auc_score(truth, concepts)])


def timed_fits(fit, seeds, score):
    """The mean seconds and scores of `fit(seed)`."""
    runs = [timed(fit, seed) for seed in seeds]
    return np.mean([run[0] for run in runs]), np.mean([score(run[1]) for run in runs], axis=0)


def against_recipe(case, cub, train, test, options):
    """The recipe at the authors' 100 epochs, and stopped as soon as it is as good as it need be.

    That is the first of `EPOCHS` within `EQUAL` of our scores or, if none is, of its own best. The
    test rows choose it, which favours the recipe.
    """
    seeds, epochs = ([0], [1, 2]) if options.tiny else (range(3), EPOCHS)
    score = partial(detour_scores, cub=cub, X=test[0], truth=test[1])

    def fit(seed):
        return AnyCBMClassifier(cub.head, random_state=seed).fit(train[0], concepts=train[1])

    Recipe(1, 0.1, 0).fit(*train)
    seconds, ours = timed_fits(fit, seeds, score)
    runs = {
        n: timed_fits(lambda seed, n=n: Recipe(n, 0.1, seed).fit(*train), seeds, score)
        for n in epochs
    }
    bar = np.minimum(ours, np.max([scores for _, scores in runs.values()], axis=0)) - EQUAL
    enough = next((n for n, (_, scores) in runs.items() if (scores >= bar).all()), epochs[-1])
    for n in dict.fromkeys([epochs[-1], enough]):
        names, (peer_seconds, theirs) = ("accuracy", "all corrected", "concept AUC"), runs[n]
        quality = "; ".join(map("{} {:.2f} against {:.2f}".format, names, ours, theirs))
        peer = f"the authors' recipe, {n} epochs"
        yield record("AnyCBM fit", case, peer, (seconds, peer_seconds), quality)


def anycbm(options):
    for case, _, cub, train, (X, truth) in each_table(options):
        yield from against_recipe(case, cub, train, (X, truth), options)
        model = AnyCBMClassifier(cub.head, random_state=0)
        seconds, _ = timed(partial(model.fit, train[0], concepts=train[1]))
        for function in intervention_curve, audit:
            call = partial(function, model, X, truth, cub.y_test, residual="keep", realign=True)
            spent = timed(call)[0]
            quality = f"{spent / seconds:.1f} fits"
            yield record(function.__name__, case, "our own fit", (spent, seconds), quality)
        yield counterfactuals(case, model, X[:: 1500 if options.tiny else 100], seconds)


def counterfactuals(case, model, X, fit_seconds):
    """The slowest single row, realigned and bound for one fixed class, which is the hard case."""
    runs = [timed(partial(model.counterfactual, row[None], 7, realign=True)) for row in X]
    quality = f"slowest of {len(X)} rows; {sum(len(table) > 0 for _, table in runs)} answered"
    seconds = max(run[0] for run in runs), fit_seconds
    return record("counterfactual", case, "our own fit", seconds, quality)


def imports(options):
    def run(statement):
        return partial(subprocess.run, [sys.executable, "-c", statement], check=True)

    peer = "import pandas, sklearn.linear_model, sklearn.model_selection"
    yield record("import", "", peer, race(run("import skanycbm"), run(peer), options.repeats), "")


JOBS = {job.__name__: job for job in (fixed, searches, shapes, wide, grid, anycbm, imports)}


def main(argv=None):
    parser = command.parser_for(__doc__, offers_tiny=True)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cache", type=Path, default=Path(), help="for the real wide layer")
    options = parser.parse_args(argv)
    options.out.mkdir(parents=True, exist_ok=True)
    tables = {}
    for job in options.jobs:
        tables[job] = pd.DataFrame(JOBS[job](options)).round(3)
        tables[job].to_csv(options.out / f"speed_{job}{'-tiny' * options.tiny}.csv", index=False)
    table = pd.concat(tables.values(), ignore_index=True)
    print(table.drop(columns="quality").to_string(index=False))
    return table


if __name__ == "__main__":
    main()
