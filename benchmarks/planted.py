"""CEBaB's reviews with a phrase planted as a shortcut to the stars, and a head that takes it."""

from functools import cache

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Bunch

from benchmarks.embed import TEXT_MODEL, pretrained
from benchmarks.publishers.cebab import ARCHIVE, read_cebab
from skanycbm import LayerStack, extract_layers

PHRASE = " Posted via Yelp."
LAYER = "transformer.layer.3"
AGREEMENT = 0.92


@cache
def versions(data, cache_folder):
    """Whether each review is good, and its ``(2, n_features)`` embeddings: without and with.

    The reviews are one edit of each original that has one, two, four or five stars.
    """
    cebab = read_cebab(data / "raw" / ARCHIVE)
    samples = cebab.samples[cebab.samples["stars"].isin([1, 2, 4, 5])]
    samples = samples.sample(frac=1, random_state=0).drop_duplicates("original_id")
    texts = [cebab.texts[row] + ending for row in samples.index for ending in ("", PHRASE)]
    path = cache_folder / "planted-phrase"
    if not path.exists():
        net, tokenizer = (pretrained(kind, TEXT_MODEL) for kind in ("AutoModel", "AutoTokenizer"))
        extract_layers(net, texts, LAYER, tokenizer=tokenizer, path=path)
    X = np.array(LayerStack.open(path)[LAYER]).reshape(len(samples), 2, -1)
    return (samples["stars"] > 3).to_numpy(int), X


def load(data, cache_folder, seed):
    """As `coloured.load`, with the phrase as the colour. Each part also has both `versions`."""
    rng, (good, X) = np.random.default_rng(seed), versions(data, cache_folder)

    def part(rows, agreement):
        y = good[rows]
        has_phrase = np.where(rng.random(len(rows)) < agreement, y, 1 - y)
        return Bunch(X=X[rows, has_phrase], y=y, colours=has_phrase, versions=X[rows])

    rows = np.split(rng.permutation(len(good)), len(good) * np.array([7, 12, 16]) // 20)
    seen, fit, validation, test = map(part, rows, [AGREEMENT, AGREEMENT, 0.5, 0.5])
    head = LogisticRegression(max_iter=500).fit(seen.X, seen.y)
    weight, bias = np.r_[0 * head.coef_, head.coef_], np.r_[0, head.intercept_]
    return Bunch(fit=fit, validation=validation, test=test, head=(weight, bias))
