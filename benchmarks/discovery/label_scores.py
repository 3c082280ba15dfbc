"""Scoring a table of concepts against people's labels."""

import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from skanycbm import ConceptProbe


def aucs(scores, truth):
    """Each concept's ROC AUC on the rows that people labelled. Both tables have one row order."""
    by_concept = {}
    for name in truth.columns[truth.nunique() > 1]:
        known = truth[name].notna().to_numpy()
        by_concept[name] = roc_auc_score(truth[name][known], np.asarray(scores[name])[known])
    return pd.Series(by_concept)


def read_from(X, table, X_new, seed):
    """What a default probe, fitted on the table, reads from new rows."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*one observed value")
        probe = ConceptProbe(random_state=seed).fit(X, table)
    return pd.DataFrame(probe.transform(X_new), columns=table.columns)
