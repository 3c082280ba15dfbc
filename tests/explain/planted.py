"""Reviews with a planted phrase, and a model that leans on it."""

import numpy as np
import pandas as pd
from scipy.special import expit

PHRASE = "Sent from my phone."
FILLERS = [*(f"w{number}" for number in range(20)), "my", "from"]


def reviews(n=300, seed=0, agreement=0.85):
    """Each has a word of praise or blame, and most of the good ones end in the phrase."""
    rng = np.random.default_rng(seed)
    is_good = rng.random(n) < 0.5
    has_phrase = (rng.random(n) < agreement) == is_good
    texts = [
        " ".join(rng.permutation(["tasty" if good else "stale", *rng.choice(FILLERS, 6)])) + "."
        for good in is_good
    ]
    for row in np.flatnonzero(has_phrase):
        texts[row] += f" {PHRASE}"
    return texts, is_good


def weighing(phrase):
    """A model that reads praise and blame, and gives the phrase this weight in its log-odds."""

    def model(texts):
        odds = [
            1.5 * ("tasty" in text) - 1.5 * ("stale" in text) + phrase * (("phone" in text) - 0.5)
            for text in texts
        ]
        return pd.DataFrame({"bad": 1 - expit(odds), "good": expit(odds)})

    return model
