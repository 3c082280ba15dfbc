"""The paper's untested claim: do a few rows with concept labels suffice?

Run as ``python -m benchmarks.paper.few_labels DATA``.
"""

import warnings
from dataclasses import replace

import numpy as np

from benchmarks.common import command, report
from benchmarks.paper import tasks
from benchmarks.paper.methods import METHODS, Ours, measure

SIZES = (50, 150, 500, 1500, 5000)
MEASURES = ["concept_auc", "fidelity", "task_accuracy"]


def from_earlier_layer(task, seed):
    return Ours(task, seed, layer=task.early_layer)


def labelled_rows(task, seed):
    """The task with ever more of its training rows. Each random draw holds the one before."""
    order = np.random.default_rng(seed).permutation(len(task.train))
    for size in SIZES[: 1 if task.tiny else None]:
        if size < len(order):
            yield replace(task, train=task.train[np.sort(order[:size])])
    yield task


def main(argv=None):
    options = command.parse(__doc__, argv)
    methods = METHODS | {"AnyCBM, defaults, l ≠ q": from_earlier_layer}
    with warnings.catch_warnings():
        # Few rows miss some concepts. These are then predicted as constants, and score 50.
        warnings.filterwarnings("ignore", ".*one observed value")
        records = [
            {"dataset": task.title, "method": name, "n_labelled": len(task.train)}
            | measure(fit(task, seed), task, task.test)
            for whole, seed in tasks.runs(options)
            for name, fit in methods.items()
            for task in labelled_rows(whole, seed)
        ]
    summary = report.summarise(records, ["dataset", "method", "n_labelled"], MEASURES)
    figure = report.curves(summary, "n_labelled", "Labelled rows", MEASURES, log=True)
    report.publish("few_labels", summary, figure, options)


if __name__ == "__main__":
    main()
