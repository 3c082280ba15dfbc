"""Removing a shortcut: the eraser beside the black box, LEACE and DFR.

Every method is fitted on rows that have the shortcut, and scored on test rows that lack it. Only
DFR, which replaces the head, is tuned: its penalty is chosen on validation rows without shortcut.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from tqdm.auto import tqdm

from benchmarks.common import command, report
from benchmarks.shortcuts import coloured
from benchmarks.shortcuts.aspects import food_against_service
from benchmarks.shortcuts.eraser_peers import dfr, leace
from skanycbm import ConceptEraser, find_shortcuts

# The number of concept labels, and the arguments of `coloured.load`, or None for CEBaB.
SETTINGS = {
    "95%, 300 labels": (300, {}),
    "95%, all labels": (None, {}),
    "99%, all labels": (None, {"agreement": 0.99}),
    "ten colours, 90%, 1,000 labels": (1000, {"n_classes": 10, "agreement": 0.9}),
    "ten colours, 95%, 1,000 labels": (1000, {"n_classes": 10}),
    "no shortcut, 300 labels": (300, {"agreement": None}),
    "CEBaB, 300 labels": (300, None),
    "CEBaB, all labels": (None, None),
}
DISCOVERED_IN = "95%, all labels", "no shortcut, 300 labels"
MEASURES = ["accuracy", "worst_group", "colour_auc"]


def compare(task, n_labels, discover, seed):
    """Each method's name, its predictions for the test rows, and its AUC if it found the colour."""
    fit, X = task.fit, task.test.X
    few = fit.X[:n_labels], fit.y[:n_labels], fit.colours[:n_labels]
    head = partial(coloured.predict, task.head)

    def erased(rows, y, concept):
        eraser = ConceptEraser(random_state=seed).fit(rows, y, concepts={"colour": concept})
        return head(eraser.transform(X))

    yield "Black box", head(X), np.nan
    yield "LEACE", head(leace(few[0], few[2])(X)), np.nan
    yield "DFR", dfr(*few, task.validation, np.random.default_rng(seed))(X), np.nan
    yield "ConceptEraser", erased(*few[:2], pd.Categorical(few[2])), np.nan
    if discover:
        study = find_shortcuts(task.head, fit.X, fit.y, discover=1, random_state=seed)
        candidate = study.discovered["found0"]
        aucs = [roc_auc_score(fit.colours[fit.y == k], candidate[fit.y == k]) for k in (0, 1)]
        worst = max(min(aucs), 1 - max(aucs))
        yield "Discovered, no labels", erased(fit.X, fit.y, candidate), 100 * worst


def main(argv=None):
    options, records = command.parse(__doc__, argv, ["mnist"]), []
    titles = list(SETTINGS)[: 2 if options.tiny else None]
    for title, seed in tqdm([(t, s) for t in titles for s in options.seeds], disable=None):
        n_labels, arguments = SETTINGS[title]
        if arguments is None:
            task = food_against_service(options.data, seed)
        else:
            task = coloured.load(options.data, seed, **arguments)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Only a handful")
            outcomes = list(compare(task, n_labels, title in DISCOVERED_IN, seed))
        records += [
            {"setting": title, "method": method}
            | dict(zip(MEASURES, [*coloured.scores(predicted, task.test), auc], strict=True))
            for method, predicted, auc in outcomes
        ]
    summary = report.summarise(records, ["setting", "method"], MEASURES)
    report.publish("shortcuts", summary, None, options, digits=1)
    return summary


if __name__ == "__main__":
    main()
