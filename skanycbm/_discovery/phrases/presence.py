"""From an image-text model's cosines to values for which 0.5 and above means present.

Cosines have no natural threshold, and their scale differs from model to model. So a phrase
competes with captions of everyday things, which settles how many pictures show it. Which pictures
those are is settled by their order, which is more accurate than any one picture's contest.
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import ndtr

from skanycbm._data.inputs.texts import words_in

_THINGS = """
    a person, a face, a crowd, a child, a hand, a dog, a cat, a horse, a bird, a fish, an insect,
    a reptile, an animal, a tree, a flower, a plant, a fruit, a meal, a drink, a car, a truck,
    a boat, an airplane, a bicycle, a train, a building, a room, a street, a bridge, a kitchen,
    a mountain, a beach, a forest, a field, the sky, the sea, a desert, a chair, a table, a bed,
    a computer, a phone, a machine, a tool, a toy, a book, a bottle, a bag, a shoe, clothes, a ball,
    a musical instrument, a sign, a document, a chart, a map, a drawing, a painting, a logo,
    a number, a pattern, a medical scan, cells under a microscope, a satellite view
"""
RIVALS = [f"a photo of {thing.strip()}." for thing in _THINGS.split(",")]

FILLERS = {"a", "an", "the", "this", "is", "of", "photo", "photograph", "picture", "image"}

ABOVE_RIVALS = 1.5
"""Standard deviations above the rivals' mean. At 1, unrelated phrases begin to pass."""

CLEARANCE = 1.0
"""Standard deviations between 0.5 and the nearest picture, where none or all show a phrase."""

ROUNDING = 1e-5
"""Cosines that vary less than this differ by single precision's error, which is not magnified."""

FEWEST_CONTRASTED = 3
"""Two phrases, each less their mean, would be mirror images whatever they said."""


def presence(
    cosines: np.ndarray, directions: np.ndarray, phrases: list[str], groups: Iterable[list[int]]
) -> np.ndarray:
    """`cosines` has a column, and `directions` a row, for each phrase and then for each rival."""
    scores = standard_scores(cosines[:, : len(phrases)], groups)
    counts = count_shown(cosines, directions, phrases)
    return ndtr(scores - np.array(list(map(_threshold, scores.T, counts))))


def standard_scores(cosines: np.ndarray, groups: Iterable[list[int]]) -> np.ndarray:
    """Each cosine's standard score among the pictures.

    The phrases of a concept group share most of their words, and so rise and fall together. Taking
    away their mean leaves what each says of its own.
    """
    centred = cosines - cosines.mean(axis=0)
    for members in groups:
        if len(members) >= FEWEST_CONTRASTED:
            spreads = _spreads(centred[:, members])
            levelled = centred[:, members] / spreads * spreads.mean()
            centred[:, members] = levelled - levelled.mean(axis=1, keepdims=True)
    return centred / _spreads(centred)


def _spreads(columns: np.ndarray) -> np.ndarray:
    return np.maximum(columns.std(axis=0), ROUNDING)


def count_shown(cosines: np.ndarray, directions: np.ndarray, phrases: list[str]) -> list[int]:
    """For each phrase, in how many pictures it passes the bar that the rivals set.

    "A bird in a cage" fits any bird well, so it must beat "a bird". "A branch" need only stand out
    from the rivals. The bar lies between the two, by how much of the best rival the phrase holds.
    """
    of_rivals = cosines[:, len(phrases) :]
    floor = of_rivals.mean(axis=1) + ABOVE_RIVALS * of_rivals.std(axis=1)
    centred = directions - directions[len(phrases) :].mean(axis=0)
    rivals = centred[len(phrases) :]
    lengths = np.maximum(np.square(rivals).sum(axis=1), ROUNDING)
    rival_words, counts = list(map(_content_words, RIVALS)), []
    for column, phrase in enumerate(phrases):
        # No phrase could beat itself.
        others = np.flatnonzero([words != _content_words(phrase) for words in rival_words])
        best = others[of_rivals[:, others].argmax(axis=1)]
        overlap = np.clip(rivals @ centred[column] / lengths, 0, 1)[best]
        bar = overlap * of_rivals[np.arange(len(best)), best] + (1 - overlap) * floor
        counts.append(int((cosines[:, column] > bar + ROUNDING).sum()))
    return counts


def _content_words(phrase: str) -> set[str]:
    return {word.removesuffix("s") for word in words_in(phrase.lower()) if word not in FILLERS}


def _threshold(scores: np.ndarray, count: int) -> float:
    """The score that `count` pictures exceed."""
    if count == 0:
        return scores.max() + CLEARANCE
    if count == len(scores):
        return scores.min() - CLEARANCE
    return np.sort(scores)[::-1][count - 1 : count + 1].mean()
