"""The paper's Figure 2: do corrected concepts repair a model that noise has damaged?

Run as ``python -m benchmarks.paper.figure2 DATA``.
"""

import numpy as np
from scipy.optimize import brentq

from benchmarks.common import command, report
from benchmarks.paper import tasks
from benchmarks.paper.methods import METHODS

CALIBRATION_ROWS = 5000


def accuracy(proba, y):
    return np.mean(proba.argmax(axis=1) == y)


def noise_level(method, split, rng):
    """The noise's SD at which accuracy on `split` is halfway from its clean value to chance.

    Each model has units of its own, so one SD for all would damage them very unequally.
    """
    hidden = method.hidden(split)
    noise = rng.standard_normal(hidden.shape, dtype="float32")
    clean = method.proba(hidden)
    goal = (accuracy(clean, split.y) + 1 / clean.shape[1]) / 2

    def excess(log_sd):
        return accuracy(method.proba(hidden + 10**log_sd * noise), split.y) - goal

    scale = np.log10(hidden.std())
    return 10 ** brentq(excess, scale - 3, scale + 3, xtol=0.002)


def turns(concepts, rng):
    """For each cell, the turn at which it is corrected. Every row has its own random order."""
    names, group = np.unique([name.split("::")[0] for name in concepts], return_inverse=True)
    order = rng.permuted(np.tile(np.arange(len(names)), (len(concepts), 1)), axis=1)
    return order[:, group]


def curve(method, task, seed):
    """Test accuracy after 0, 1, … corrected concept groups. The seed alone fixes their order."""
    rng = np.random.default_rng(seed)
    truth, hidden = task.test.concepts, method.hidden(task.test)
    turn = turns(truth, rng)
    sd = noise_level(method, task.train[rng.permutation(len(task.train))[:CALIBRATION_ROWS]], rng)
    noisy = hidden + sd * rng.standard_normal(hidden.shape, dtype="float32")
    for n_corrected in range(turn.max() + 2):
        proba = method.proba(noisy, turn < n_corrected, truth.to_numpy())
        score = 100 * accuracy(proba, task.test.y)
        yield {"n_corrected": n_corrected, "task_accuracy": score, "noise_sd": sd}


def main(argv=None):
    options = command.parse(__doc__, argv)
    records = [
        {"dataset": task.title, "method": name} | point
        for task, seed in tasks.runs(options)
        for name, fit in METHODS.items()
        for point in curve(fit(task, seed), task, seed)
    ]
    keys = ["dataset", "method", "n_corrected"]
    summary = report.summarise(records, keys, ["task_accuracy", "noise_sd"])
    figure = report.curves(summary, "n_corrected", "Concept groups corrected", ["task_accuracy"])
    report.publish("figure2", summary, figure, options)


if __name__ == "__main__":
    main()
