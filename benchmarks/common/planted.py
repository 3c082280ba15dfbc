"""CEBaB's reviews with a phrase planted as a shortcut to the stars, and a head that takes it."""

from functools import cache

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Bunch

from benchmarks.common.cached import cached_layers
from benchmarks.common.models import TEXT_MODEL, pretrained
from benchmarks.common.publishers.cebab import read_cebab

PHRASE = " Posted via Yelp."
LAYER = "transformer.layer.3"
AGREEMENT = 0.92


@cache
def reviews(data):
    """Whether each review is good, and the texts: each without the phrase and then with it.

    The reviews are one edit of each original that has one, two, four or five stars.
    """
    cebab = read_cebab(data)
    samples = cebab.samples[cebab.samples["stars"].isin([1, 2, 4, 5])]
    samples = samples.sample(frac=1, random_state=0).drop_duplicates("original_id")
    texts = [cebab.texts[row] + ending for row in samples.index for ending in ("", PHRASE)]
    return (samples["stars"] > 3).to_numpy(int), texts


def layer(data, path, pool):
    """`LAYER` for the reviews, kept at `path`."""
    texts, tokenizer = reviews(data)[1], pretrained("AutoTokenizer", TEXT_MODEL)
    return cached_layers(path, TEXT_MODEL, texts, LAYER, tokenizer=tokenizer, pool=pool)


def load(data, cache_folder, seed):
    X = layer(data, cache_folder / "planted-phrase", "mean")[LAYER]
    return with_shortcut(reviews(data)[0], np.array(X), seed)


def with_shortcut(classes, X, seed, agreement=AGREEMENT):
    """A head that takes a mark as a shortcut. X has each input without the mark, then with it.

    `fit` has the shortcut, and in `validation` and `test` the mark falls at random. Each has its
    marks as `colours`, both `versions` of its inputs, and its `rows` of X.
    """
    rng, X = np.random.default_rng(seed), X.reshape(len(classes), 2, -1)

    def part(rows, share):
        y = classes[rows]
        marked = np.where(rng.random(len(rows)) < share, y, 1 - y)
        return Bunch(
            X=X[rows, marked], y=y, colours=marked, versions=X[rows], rows=2 * rows + marked
        )

    rows = np.split(rng.permutation(len(classes)), len(classes) * np.array([7, 12, 16]) // 20)
    seen, fit, validation, test = map(part, rows, [agreement, agreement, 0.5, 0.5])
    head = LogisticRegression(max_iter=500).fit(seen.X, seen.y)
    weight, bias = np.r_[0 * head.coef_, head.coef_], np.r_[0, head.intercept_]
    return Bunch(fit=fit, validation=validation, test=test, head=(weight, bias))
