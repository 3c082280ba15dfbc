"""Concepts that tell a reader little: near-duplicates, punctuation and positions."""

import numpy as np
import pandas as pd

from skanycbm._dictionary.directions import PRESENT
from skanycbm._dictionary.places import words_of_rows
from skanycbm._dictionary.reading import DictionaryReading
from skanycbm._inputs.exhibits import Texts
from skanycbm._inputs.words import WORD
from skanycbm._io.contents import UNKNOWN, Tokens
from skanycbm._solvers.spherical import normalise

ABSENT, PUNCTUATION, POSITION = "in none of these inputs", "only punctuation", "only a position"

SAME = 0.9
"""Two concepts whose values are so correlated over the samples are near-duplicates."""

MOST = 0.8
"""The share of a concept's places from which they say what it is."""


def notes_of(reading: DictionaryReading, texts: Texts | None) -> list[str]:
    """For each concept, why it comes last, or nothing."""
    (values, rows), tokens = reading.strongest, reading.tokens
    is_punctuation = np.zeros(len(reading.layer), dtype=bool)
    if tokens is not None and tokens.texts:
        codes, words = pd.factorize(words_of_rows(reading, tokens, texts))
        is_punctuation = np.array([not WORD.search(word) for word in words])[codes]
    found = []
    for own_rows, is_present in zip(rows.T, values.T >= PRESENT, strict=True):
        places = own_rows[is_present]
        if len(places) == 0:
            found.append(ABSENT)
        elif is_punctuation[places].mean() >= MOST:
            found.append(PUNCTUATION)
        # A watermark may keep to one corner too, but it is not in nearly every input.
        elif tokens is not None and is_present.mean() >= MOST and _is_fixed(tokens.take(places)):
            found.append(POSITION)
        else:
            found.append("")
    return found


def _is_fixed(places: Tokens) -> bool:
    return any(_is_mostly_one(places.column(name)) for name in ("position", "row", "column"))


def _is_mostly_one(places: np.ndarray) -> bool:
    known = places[places != UNKNOWN]
    return len(known) > 1 and np.bincount(known).max() >= MOST * len(places)


def originals(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """For each concept, the first in `order` that it is a near-duplicate of, or itself."""
    columns = normalise(np.ascontiguousarray((values - values.mean(axis=0)).T))
    is_same = columns @ columns.T >= SAME
    found = np.arange(len(order))
    kept: list[int] = []
    for concept in order:
        if (twins := np.flatnonzero(is_same[concept, kept])).size:
            found[concept] = kept[twins[0]]
        else:
            kept.append(concept)
    return found
