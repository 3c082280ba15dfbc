"""Removing a shortcut: the eraser beside the black box, LEACE and DFR.

Every method is fitted on rows that have the shortcut, and scored on test rows that lack it. Only
DFR, which replaces the head, is tuned: its penalty is chosen on validation rows without shortcut.
"""

import warnings

import numpy as np
import pandas as pd
import torch
from concept_erasure import LeaceEraser
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch
from tqdm.auto import tqdm

from benchmarks import coloured, command, report
from benchmarks.cached import load_cebab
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


def food_against_service(data, seed):
    """A head for the food, trained where the service agrees with it in 90% of reviews."""
    cebab, rng = load_cebab(data), np.random.default_rng(seed)
    aspects, X = cebab.stack.concepts[["food", "service"]], cebab.stack["cls"].astype(np.float32)
    y, service = (aspects == "Positive").to_numpy(int).T
    split = cebab.samples["split"].where(aspects.isin(["Positive", "Negative"]).all(axis=1))

    def part(rows):
        return Bunch(X=X[rows], y=y[rows], colours=service[rows])

    agree, differ = (
        np.flatnonzero((split == "train") & ((y == service) == same)) for same in (True, False)
    )
    biased = rng.permutation(np.r_[agree, rng.permutation(differ)[: len(agree) // 9]])
    seen, fit = np.array_split(biased, 2)
    head = LogisticRegression(C=0.1, max_iter=500).fit(X[seen], y[seen])
    return Bunch(
        fit=part(fit),
        validation=part(split == "dev"),
        test=part(split == "test"),
        head=(np.r_[0 * head.coef_, head.coef_], np.r_[0, head.intercept_]),
    )


def leace(X, concept, **settings):
    eraser = LeaceEraser.fit(
        torch.tensor(X), torch.tensor(pd.get_dummies(concept).to_numpy(X.dtype)), **settings
    )
    return lambda rows: eraser(torch.tensor(rows)).numpy()


def dfr(X, y, colours, validation, rng):
    """The mean of ten L2 heads, each on groups cut to one size (Kirichenko et al. 2023)."""
    scaler, groups = StandardScaler().fit(X), pd.Series(y).groupby([y, colours]).indices.values()
    size = min(map(len, groups))

    def predictor(C):
        draws = [np.hstack([rng.permutation(g)[:size] for g in groups]) for _ in range(10)]
        heads = [
            LogisticRegression(C=C, max_iter=500).fit(scaler.transform(X[rows]), y[rows])
            for rows in draws
        ]
        mean = heads[0]
        mean.coef_ = np.mean([head.coef_ for head in heads], axis=0)
        mean.intercept_ = np.mean([head.intercept_ for head in heads], axis=0)
        return lambda rows: mean.predict(scaler.transform(rows))

    measure = int(y.max() == 1)
    return max(
        map(predictor, (0.01, 0.1, 1, 10)),
        key=lambda predict: coloured.scores(predict(validation.X), validation)[measure],
    )


def compare(task, n_labels, discover, seed):
    """Each method's name, its predictions for the test rows, and its AUC if it found the colour."""
    fit, X, (weight, bias) = task.fit, task.test.X, task.head
    few = fit.X[:n_labels], fit.y[:n_labels], fit.colours[:n_labels]

    def head(rows):
        return (rows @ weight.T + bias).argmax(axis=1)

    def erased(rows, y, concept):
        eraser = ConceptEraser(random_state=seed).fit(rows, y, concepts={"colour": concept})
        return head(eraser.transform(X))

    yield "Black box", head(X), np.nan
    yield "LEACE", head(leace(few[0], few[2])(X)), np.nan
    yield "DFR", dfr(*few, task.validation, np.random.default_rng(seed))(X), np.nan
    yield "ConceptEraser", erased(*few[:2], pd.Categorical(few[2])), np.nan
    if discover:
        study = find_shortcuts(task.head, fit.X, fit.y, discover=1, random_state=seed)
        found = study.discovered["found0"]
        aucs = [roc_auc_score(fit.colours[fit.y == k], found[fit.y == k]) for k in (0, 1)]
        worst = max(min(aucs), 1 - max(aucs))
        yield "Discovered, no labels", erased(fit.X, fit.y, found), 100 * worst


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
            found = list(compare(task, n_labels, title in DISCOVERED_IN, seed))
        records += [
            {"setting": title, "method": method}
            | dict(zip(MEASURES, [*coloured.scores(predicted, task.test), auc], strict=True))
            for method, predicted, auc in found
        ]
    summary = report.summarise(records, ["setting", "method"], MEASURES)
    report.publish("shortcuts", summary, None, options, digits=1)
    return summary


if __name__ == "__main__":
    main()
