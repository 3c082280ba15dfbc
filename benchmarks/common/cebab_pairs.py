"""People's edits of CEBaB's reviews, their true effects on each head, and an estimate's errors."""

import numpy as np
import pandas as pd
from scipy.special import softmax

LEVELS = ["Negative", "Positive", "unknown"]
TITLES = {"sst2": "SST-2 head", "stars": "Five-star head"}
MEASURES = ["l2", "cosine", "norm_difference"]


def one_hot(table):
    """Twelve columns, NaN where an aspect is blank."""
    cells = np.stack([table == level for level in LEVELS], axis=2).astype(float)
    cells[table.isna()] = np.nan
    return cells.reshape(len(table), -1)


class Pairs:
    """One split's pairs: the reviews, the edits as a concept table, and the true effects."""

    def __init__(self, cebab, split, step):
        pairs, cls = cebab.pairs.query("split == @split")[::step], cebab.stack["cls"]
        self.X, edited = (cls[pairs[name]].astype(np.float32) for name in ("row", "edited_row"))
        aspects = cebab.stack.concepts.columns
        self.edits = pd.DataFrame({a: pairs["value"].where(pairs["concept"] == a) for a in aspects})
        self.before = {name: softmax(head(self.X), axis=1) for name, head in cebab.heads.items()}
        self.effects = {
            name: softmax(head(edited), axis=1) - self.before[name]
            for name, head in cebab.heads.items()
        }

    def edit(self, concepts):
        values = one_hot(self.edits)
        return np.where(np.isnan(values), concepts, values)

    def errors(self, head, estimate):
        truth = self.effects[head]
        norms = np.linalg.norm([truth, estimate], axis=2)
        # An estimate of no effect has no direction, and counts as orthogonal.
        similarity = (truth * estimate).sum(axis=1) / norms.prod(axis=0).clip(min=1e-30)
        distances = (
            np.linalg.norm(truth - estimate, axis=1),
            1 - similarity,
            abs(norms[0] - norms[1]),
        )
        return dict(zip(MEASURES, np.mean(distances, axis=1), strict=True))
