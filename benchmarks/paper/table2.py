"""The paper's Table 2: can concepts be learnt on other data than the black box was trained on?

Run as ``python -m benchmarks.paper.table2 DATA``.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
from tqdm.auto import tqdm

from benchmarks.common import command, report
from benchmarks.paper import tasks
from benchmarks.paper.methods import METHODS, Ours, measure

MODES = ("independent", "sequential", "joint")
MEASURES = ["task_auc", "task_accuracy", "concept_accuracy", "concept_auc"]


def fit_methods(task, seed):
    """Every method, fitted without the last twelfth of the rows, which choose a training mode."""
    rows, held = np.split(np.arange(len(task.train)), [len(task.train) * 11 // 12])
    validation = task.train.layers[held]
    task = replace(task, train=task.train[rows])
    fitted = {name: fit(task, seed) for name, fit in METHODS.items()}
    defaults = fitted["AnyCBM, defaults"]
    others = [Ours(task, seed, training=m) for m in MODES if m != defaults.model.training]
    # Without y, score is the agreement with the black box, so the choice needs no label.
    best = max([defaults, *others], key=lambda ours: ours.model.score(validation))
    return fitted | {"AnyCBM, mode by fidelity": best}


def main(argv=None):
    options = command.parse(__doc__, argv, datasets=["mnist"])
    records, chosen = [], Counter()
    for seed in tqdm(options.seeds, unit="seed"):
        colour, grey = tasks.colour_and_grey(options, seed)
        fitted = fit_methods(grey, seed)
        chosen[fitted["AnyCBM, mode by fidelity"].model.training] += 1
        records += [
            {"test_set": task.title, "method": name} | measure(method, task, task.test)
            for task in (colour, grey)
            for name, method in fitted.items()
        ]
    summary = report.summarise(records, ["test_set", "method"], MEASURES)
    report.publish("table2", summary, report.dots(summary, "test_set", MEASURES), options)
    print("Seeds that chose each mode:", dict(chosen))


if __name__ == "__main__":
    main()
