"""The shortcut study against known truths, and the eraser against LEACE, on coloured MNIST."""

from functools import partial

import numpy as np
import torch
from concept_erasure import LeaceEraser
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import command, report
from benchmarks.common.timing import race
from benchmarks.shortcuts import coloured
from benchmarks.shortcuts.eraser_peers import leace
from skanycbm import ConceptEraser, find_shortcuts

N_ROWS, N_FAKES, N_COPIES = 1000, 1000, 5
SHAPES = (10_000, 64), (20_000, 768), (1000, 2048)


def reliance(task, seed):
    """The estimate, and the truth from painting each image in both colours."""
    fit, grey = task.fit, task.fit.grey[:N_ROWS]
    red, green = (task.net(coloured.paint(grey, [c] * N_ROWS, 2)).softmax(1) for c in (0, 1))
    X, y, concepts = fit.X[:N_ROWS], fit.y[:N_ROWS], fit.colours[:N_ROWS]
    study = find_shortcuts(task.head, X, y, concepts=concepts, random_state=seed)
    yield "truth", (red - green)[:, 0].abs().mean().item()
    yield "estimate", study.table["reliance"].item()


def false_alarms(task, seed, n_fakes):
    """Fakes agree with y in 90% of units: rows, or groups of near copies that share a label."""
    rng, X, y = np.random.default_rng(seed), task.fit.X[:N_ROWS], task.fit.y[:N_ROWS]
    for name, groups in ("row", np.arange(N_ROWS)), ("group", np.arange(N_ROWS) // N_COPIES):
        fakes = (y[:, None] ^ (rng.random((N_ROWS, n_fakes)) < 0.1))[groups]
        rows = X[groups] + 0.1 * X.std(axis=0) * rng.standard_normal(X.shape, np.float32)
        study = find_shortcuts(
            task.head, rows, y[groups], concepts=fakes, groups=groups, random_state=seed
        )
        yield f"fakes with p < 0.05, by {name}", (study.table["p_value"].dropna() < 0.05).mean()


def against_leace(task):
    """With nothing kept: the gap without shrinkage, and what a probe on new rows finds with it."""
    fit, new, test = task.fit, task.validation, task.test
    X = fit.X.astype(float)
    exact = ConceptEraser(keep_task=False, shrinkage=0).fit(X, concepts=fit.colours)
    theirs = leace(X, fit.colours, shrinkage=False, constrain_cov_trace=False, svd_tol=1e-10)
    yield "log10 of the largest gap to LEACE", np.log10(abs(exact.transform(X) - theirs(X)).max())
    ours = ConceptEraser(keep_task=False).fit(new.X[:5000], concepts=new.colours[:5000]).transform
    for name, erase in ("ConceptEraser", ours), ("LEACE", leace(new.X[:5000], new.colours[:5000])):
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))
        probe.fit(erase(new.X[5000:]), new.colours[5000:])
        scores = probe.decision_function(erase(test.X))
        yield f"a fresh probe's AUC after {name}", roc_auc_score(test.colours, scores)


def speed(shape, seed):
    rng = np.random.default_rng(seed)
    z = rng.integers(2, size=shape[0])
    X = np.maximum(rng.normal(size=shape) + np.outer(z, rng.normal(size=shape[1])), 0, dtype="f4")
    ours, theirs = race(
        partial(ConceptEraser(keep_task=False).fit, X, concepts=z),
        partial(LeaceEraser.fit, torch.tensor(X), torch.tensor(z)),
        repeats=3,
    )
    return "LEACE's fit time over ours, {:,} × {:,}".format(*shape), theirs / ours


def main(argv=None):
    options, checks = command.parse(__doc__, argv, ["mnist"]), []
    for seed in options.seeds:
        task = coloured.load(options.data, seed)
        clean = coloured.load(options.data, seed, trained_with=False)
        for name, network in ("with", task), ("without", clean):
            checks += [(f"reliance, trained {name}: {k}", v) for k, v in reliance(network, seed)]
        checks += false_alarms(task, seed, 20 if options.tiny else N_FAKES)
        checks += against_leace(task)
        checks += [speed(shape, seed) for shape in SHAPES[: 1 if options.tiny else None]]
    summary = report.summarise_named(checks, "check")
    report.publish("shortcut_checks", summary, None, options, digits=3)
    return summary


if __name__ == "__main__":
    main()
