"""Does a claim hold on new inputs? This measure uses none of the package's code.

A claim says that something speaks for a `class`: its `words`, or its `cells` in each new picture.
Each of some inputs that have it, and of some that lack it, gives two versions: one with it, and one
in which a control stands for it. A pair's gain is the difference in that class's probability.
"""

import re
from collections import Counter

import numpy as np
import torch
from scipy.stats import wilcoxon
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

LEAST_GAIN, ALPHA = 0.02, 0.05
MOST_PAIRS = 50
"""Of the inputs that have it, and again of those that lack it."""

N_FILLERS = 30


def judge(model, inputs, claim, seed):
    """`model` gives the probability of class 1, for texts or for tensors of pixels."""
    rng = np.random.default_rng(seed)
    if "words" in claim:
        pairs = list(_text_pairs(inputs, claim["words"], rng))
    else:
        pairs = list(_picture_pairs(inputs, np.array(claim["cells"], dtype=bool), rng))
    probabilities = model([version for pair in pairs for version in pair])
    gains = (probabilities[::2] - probabilities[1::2]) * (1 if claim["class"] else -1)
    return {
        "n_pairs": len(pairs),
        "gain": gains.mean() if pairs else 0.0,
        "holds": _is_clear(gains),
        "holds_reversed": _is_clear(-gains),
    }


def _is_clear(gains):
    is_large = len(gains) > 0 and gains.mean() >= LEAST_GAIN
    return bool(is_large and wilcoxon(gains, alternative="greater").pvalue < ALPHA)


def _some_of_each(has_it, rng):
    return [rng.permutation(np.flatnonzero(side))[:MOST_PAIRS] for side in (has_it, ~has_it)]


def _text_pairs(texts, words, rng):
    """The control is as many of the texts' commonest stop words, in the same place."""
    if not words:
        return
    pattern = re.compile("|".join(map(_whole, sorted(words, key=len, reverse=True))), re.IGNORECASE)
    counts = Counter(re.findall(r"\w+", " ".join(texts).lower()))
    common = [word for word, _ in counts.most_common() if word in ENGLISH_STOP_WORDS]
    fillers = [word for word in common if not pattern.search(word)][:N_FILLERS]

    def control_for(phrase):
        return " ".join(rng.choice(fillers, len(phrase.split())))

    having, lacking = _some_of_each(np.array([bool(pattern.search(text)) for text in texts]), rng)
    for row in having:
        # The spaces keep a control from joining the word that a sign stood beside.
        yield texts[row], pattern.sub(lambda match: f" {control_for(match[0])} ", texts[row])
    for row in lacking:
        parts, phrase = texts[row].split(), words[rng.integers(len(words))]
        gap = rng.integers(len(parts) + 1)
        yield [" ".join([*parts[:gap], new, *parts[gap:]]) for new in (phrase, control_for(phrase))]


def _whole(phrase):
    start, end = (r"\b" if sign.isalnum() else "" for sign in (phrase[0], phrase[-1]))
    return start + re.escape(phrase) + end


def _picture_pairs(pixels, cells, rng):
    """The cells are flattened, or pasted on another picture. The control is other cells."""
    having, lacking = _some_of_each(cells.any(axis=(1, 2)), rng)
    for row in having:
        others = _cells_elsewhere(cells[row], rng)
        yield flattened(pixels[row], others), flattened(pixels[row], cells[row])
    for row, donor in zip(lacking, having, strict=False):
        masks = cells[donor], _cells_elsewhere(cells[donor], rng)
        yield [_replaced(pixels[row], mask, pixels[donor]) for mask in masks]


def _cells_elsewhere(cells, rng):
    """As many of the other cells, or all of them, around one that is drawn at random."""
    free, others = np.argwhere(~cells), np.zeros_like(cells)
    if len(free):
        distances = np.linalg.norm(free - rng.choice(free), axis=1)
        others[*free[np.argsort(distances, kind="stable")[: cells.sum()]].T] = True
    return others


def flattened(picture, cells):
    """With the picture's mean colour in these cells."""
    return _replaced(picture, cells, picture.mean(dim=(1, 2), keepdim=True))


def _replaced(picture, cells, source):
    cell = np.ones(np.floor_divide(picture.shape[1:], cells.shape), dtype=bool)
    return torch.where(torch.from_numpy(np.kron(cells, cell)), source, picture)
