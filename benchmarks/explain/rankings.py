"""Each method's first ten causes, as the claims that `holding` judges.

Some of this runs in the last release's process, and so imports the package late.
"""

import re
from math import isqrt

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks.common.classifier import BATCH_SIZE, Classifier
from benchmarks.explain.holding import flattened

N_SHOWN = 10
PRESENT = 0.5


def of_causes(explanation, model, new_inputs):
    shown = explanation.table.query("verdict == 'cause'").head(N_SHOWN)
    classes = shown["class"].map(model.net.config.label2id)
    if model.reads_pictures:
        return _about_cells(explanation.dictionary, shown["concept"], classes, model, new_inputs)
    return _about_words([explanation.edits[name].phrases for name in shown["concept"]], classes)


def of_last_release(folder, inputs, new_inputs, seed):
    """The concepts of its rules. A weight's sign tells the class, and a name tells the words."""
    from skanycbm import explain_model

    model = Classifier(folder)
    explanation = explain_model(model.net, inputs, **model.reading, random_state=seed)
    shown = explanation.table.query("importance > 0").head(N_SHOWN)
    classes = shown["class"].map(model.net.config.label2id) == (shown["weight"] > 0)
    if model.reads_pictures:
        return _about_cells(explanation.dictionary, shown["concept"], classes, model, new_inputs)
    return _about_words(map(_words_in_name, shown["concept"]), classes)


def _words_in_name(name):
    """As in "good, great", "good (2)" and "concept7 (as in good, great)"."""
    if numbered := re.fullmatch(r"concept\d+(?: \(as in (.+)\))?", name):
        return numbered[1].split(", ") if numbered[1] else []
    return re.sub(r" \(\d+\)$", "", name).split(", ")


def of_word_occlusion(model, texts, n_passes):
    """Each word of a text is deleted in turn, text by text, until the passes are spent."""
    deletions = [
        (row, match[0].lower(), text[: match.start()] + text[match.end() :])
        for row, text in enumerate(texts)
        for match in re.finditer(r"\w+(?:'\w+)?", text)
    ]
    rows, words, shorter = zip(*deletions[:n_passes], strict=True)
    changes = model(texts[: rows[-1] + 1])[list(rows)] - model(shorter)
    totals = _largest(pd.Series(changes).groupby(list(words)).sum())
    return _about_words([[word] for word in totals.index], totals > 0)


def of_patch_occlusion(explanation, model, inputs, new_inputs, n_passes):
    """Occlusion finds no concepts, so it gets the explanation's. All get as many passes."""
    dictionary, pixels = explanation.dictionary, model.pixels(inputs)
    cells, before = _cells(dictionary, explanation.tokens, len(inputs)), model(pixels)
    totals = {}
    for name, grids in cells.items():
        having = np.flatnonzero(grids.any(axis=(1, 2)))
        rows = having[: n_passes // len(cells)]
        changes = before[rows] - model([flattened(pixels[row], grids[row]) for row in rows])
        totals[name] = changes.mean() * len(having)
    totals = _largest(pd.Series(totals))
    return _about_cells(dictionary, totals.index, totals > 0, model, new_inputs)


def of_interpreto(folder, texts, seed):
    """Its documentation's recipe for a classifier: ICA of the head's input, and five top words.

    Concepts are ranked by the mean size of concept × gradient. The gradient's sign tells the class.
    """
    from interpreto import SplitterForClassification
    from interpreto.concepts import ICAConcepts, TopKInputs

    splitter = SplitterForClassification(str(folder), batch_size=BATCH_SIZE, device_map="cpu")
    activations, _ = splitter.get_activations(texts)
    explainer = ICAConcepts(splitter, nb_concepts=20, random_state=seed)
    explainer.fit(activations)
    importances, gradients = (
        torch.cat(explainer.concept_output_gradient(activations, concepts_x_gradients=is_so), dim=1)
        for is_so in (True, False)
    )
    shown = importances.abs().mean(dim=(0, 1)).argsort(descending=True)[:N_SHOWN].tolist()
    # Its own list of words needs a download from NLTK.
    words = CountVectorizer(min_df=5).fit(texts).get_feature_names_out().tolist()
    top = TopKInputs(concept_explainer=explainer, k=5).interpret(shown, inputs=words)
    classes = gradients.mean(dim=1).argmax(dim=0)[shown]
    return _about_words([list(top[concept] or ()) for concept in shown], classes)


def _largest(totals):
    return totals[totals.abs().nlargest(N_SHOWN).index]


def _about_words(lists, classes):
    pairs = zip(lists, classes, strict=True)
    return [{"words": words, "class": int(label)} for words, label in pairs]


def _about_cells(dictionary, names, classes, model, paths):
    from skanycbm import extract_layers

    tokens = extract_layers(model.net, paths, dictionary.layer_, pool="tokens", **model.reading)
    cells, pairs = _cells(dictionary, tokens, len(paths)), zip(names, classes, strict=True)
    return [{"cells": cells[name].astype(int), "class": int(label)} for name, label in pairs]


def _cells(dictionary, tokens, n_pictures):
    """By concept, the square grid of each picture, which says where the dictionary reads it."""
    is_present = dictionary.transform(tokens) >= PRESENT
    side = isqrt(len(is_present) // n_pictures)
    grids = is_present.T.reshape(-1, n_pictures, side, side)
    return dict(zip(dictionary.concept_names_, grids, strict=True))
