"""CEBaB's reviews, drawn so that the service is a shortcut to the food."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Bunch

from benchmarks.common.cached import load_cebab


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
