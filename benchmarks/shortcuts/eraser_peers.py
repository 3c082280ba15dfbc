"""Other ways to remove a shortcut: LEACE erases it, and DFR replaces the head."""

import numpy as np
import pandas as pd
import torch
from concept_erasure import LeaceEraser
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.shortcuts import coloured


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
