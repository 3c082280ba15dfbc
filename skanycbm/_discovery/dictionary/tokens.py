"""Token rows in their inputs: a concept's marks, and concepts that mark nothing of use."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from skanycbm._data.files.contents import UNKNOWN, Tokens
from skanycbm._data.inputs.texts import WORD, bare, normalised, words_at
from skanycbm._discovery.dictionary.directions import PRESENT, DictionaryReading
from skanycbm._messages.wording import brief
from skanycbm._numerics.solvers.spherical import normalise
from skanycbm._report.exhibits import Exhibits, Pictures, Texts
from skanycbm._report.marks import Box, Marked, MarkedPicture, MarkedText

N_CHECKED = 200
"""Tokens that are compared with the texts."""

ABSENT, PUNCTUATION, POSITION = "in none of these inputs", "only punctuation", "only a position"

SAME = 0.9
"""Two concepts whose values are so correlated over the samples are near-duplicates."""

MOST = 0.8
"""The share of a concept's places from which they say what it is."""


def check_matches(exhibits: Exhibits, tokens: Tokens | None) -> None:
    """Refuse inputs of the wrong kind, and texts in which the tokens are not where X says."""
    if tokens is None:
        return
    if isinstance(exhibits, Pictures):
        if "start" in tokens.columns:
            raise ValueError("images were given, but X has the tokens of texts. Pass texts=.")
        return
    if "row" in tokens.columns:
        raise ValueError("texts were given, but X has the patches of pictures. Pass images=.")
    spans, pieces = tokens.spans(), np.array([*map(bare, tokens.texts), ""], dtype=object)
    is_plain = np.array([piece.isascii() and piece.isalpha() for piece in pieces])
    rows = np.flatnonzero(is_plain[tokens.column("text")] & (spans[:, 0] != UNKNOWN))
    rows = rows[:: len(rows) // N_CHECKED + 1]
    wrong = [
        (row, piece)
        for row, piece in zip(rows.tolist(), pieces[tokens.column("text")[rows]], strict=True)
        if piece.lower() not in normalised(exhibits[row][slice(*spans[row])])
    ]
    # A tokenizer may rewrite some characters, so a few misses prove nothing.
    if len(wrong) > len(rows) / 10:
        row, piece = wrong[0]
        raise ValueError(
            f"texts are not those that X was extracted from: text {exhibits.entries[row]} has "
            f"{brief(exhibits[row][slice(*spans[row])])} where X has {brief(piece)}. Pass the same "
            "texts, unchanged and in the same order."
        )


def words_of_rows(reading: DictionaryReading, tokens: Tokens, texts: Texts | None) -> np.ndarray:
    """The word that each row is a piece of, in lower case. Without texts, it is the piece."""
    pieces = np.array([*(bare(piece).lower() for piece in tokens.texts), ""], dtype=object)
    words, spans = pieces[tokens.column("text")], tokens.spans()
    if texts is not None:
        for sample, first in enumerate(reading.first_rows):
            rows, text = reading.rows_of_sample(sample), texts[first]
            rows = rows[spans[rows, 0] != UNKNOWN]
            words[rows] = [text[a:b].strip().lower() for a, b in words_at(text, spans[rows])]
    words[tokens.is_special()] = ""
    return words


def show(reading: DictionaryReading, exhibits: Exhibits, sample: int, concept: int) -> Marked:
    """A sample, marked wherever the concept is present."""
    rows = reading.rows_of_sample(sample)
    if reading.tokens is None:
        return exhibits.show(rows[0])
    tokens, values = reading.tokens.take(rows), reading.values_at(rows, concept)
    if isinstance(exhibits, Texts):
        return _marked_text(exhibits, rows[0], tokens, values)
    return _marked_picture(exhibits, rows[0], tokens, values)


def _marked_text(texts: Texts, row: int, tokens: Tokens, values: np.ndarray) -> MarkedText:
    spans = tokens.spans()
    is_marked = (values >= PRESENT) & (spans[:, 0] != UNKNOWN)
    starts, ends = words_at(texts[row], spans[is_marked]).T.tolist()
    return texts.show(row, zip(starts, ends, values[is_marked].tolist(), strict=True))


def _marked_picture(
    pictures: Pictures, row: int, tokens: Tokens, values: np.ndarray
) -> MarkedPicture:
    if (tokens.column("row") == UNKNOWN).all():
        return pictures.show(row)
    return pictures.show(row, *as_grid(tokens, values))


def as_grid(tokens: Tokens, values: np.ndarray) -> tuple[np.ndarray, Box | None]:
    """One picture's `values` by their cells, and the pixels that those span, if that is known."""
    is_cell = tokens.column("row") != UNKNOWN
    cells = tokens.take(is_cell)
    down, across = (cells.column(name) - cells.column(name).min() for name in ("row", "column"))
    grid = np.zeros((down.max() + 1, across.max() + 1), values.dtype)
    grid[down, across] = values[is_cell]
    left, top = (float(cells.column(name).min()) for name in ("left", "top"))
    right, bottom = (float(cells.column(name).max()) for name in ("right", "bottom"))
    return grid, None if left == UNKNOWN else (left, top, right, bottom)


def check_sizes(shown: Iterable[Marked]) -> None:
    """A processor crops or pads, but what it keeps spans most of one side of the picture."""
    for picture in shown:
        if not isinstance(picture, MarkedPicture) or picture.box is None:
            continue
        (left, top, right, bottom), (width, height) = picture.box, picture.thumbnail.size
        spans = (right - left) / width, (bottom - top) / height
        is_centred = np.allclose([(left + right) / width, (top + bottom) / height], 1, atol=0.1)
        if not is_centred and not np.isclose(spans, 1, atol=0.02).any():
            raise ValueError(
                f"images are not those that X was extracted from. {picture.caption} is {width} "
                f"× {height} pixels, but its cells reach {right:g} × {bottom:g}. Pass the same "
                "pictures, unchanged and in the same order."
            )


def notes_of(reading: DictionaryReading, texts: Texts | None) -> list[str]:
    """For each concept, why it comes last, or nothing."""
    (values, rows), tokens = reading.strongest, reading.tokens
    is_punctuation = np.zeros(len(reading.layer), dtype=bool)
    if tokens is not None and tokens.texts:
        codes, words = pd.factorize(words_of_rows(reading, tokens, texts))
        is_punctuation = np.array([not WORD.search(word) for word in words])[codes]
    notes = []
    for strongest, is_present in zip(rows.T, values.T >= PRESENT, strict=True):
        places = strongest[is_present]
        if len(places) == 0:
            notes.append(ABSENT)
        elif is_punctuation[places].mean() >= MOST:
            notes.append(PUNCTUATION)
        # A watermark may keep to one corner too, but it is not in nearly every input.
        elif tokens is not None and is_present.mean() >= MOST and _is_fixed(tokens.take(places)):
            notes.append(POSITION)
        else:
            notes.append("")
    return notes


def _is_fixed(places: Tokens) -> bool:
    """Whether most of them have one position, or one row or column of a picture."""
    for column in map(places.column, ("position", "row", "column")):
        known = column[column != UNKNOWN]
        if len(known) > 1 and np.bincount(known).max() >= MOST * len(column):
            return True
    return False


def originals(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """For each concept, the first in `order` that it is a near-duplicate of, or itself."""
    columns = normalise(np.ascontiguousarray((values - values.mean(axis=0)).T))
    is_same = columns @ columns.T >= SAME
    original_of = np.arange(len(order))
    kept: list[int] = []
    for concept in order:
        if (twins := np.flatnonzero(is_same[concept, kept])).size:
            original_of[concept] = kept[twins[0]]
        else:
            kept.append(concept)
    return original_of
