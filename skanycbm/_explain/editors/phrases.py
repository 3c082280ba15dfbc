"""The words and phrases that concepts stand for in some texts."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import regex
from scipy.sparse import csc_array

from skanycbm._data.copies import with_copies
from skanycbm._data.inputs.texts import UNSPACED, WORD, word_spans
from skanycbm._discovery.dictionary.naming import phi
from skanycbm._editing.edits.rewriting import texts_in

MOST_PHRASES, LONGEST = 6, 40

MOST_CHARACTERS = 2_000_000
"""Of all texts together. The later texts are not searched."""

WEAKEST = 0.45
"""Of the best word's correlation with a concept. A word a fifth as common in it has that much."""

MOSTLY, NEARLY_ALWAYS = 0.6, 0.8

FEWEST_UNITS = 6
"""Fewer distinct texts do not show that words belong together, unless they are a third of all."""

BOUNDARY = -1

_PIECE = regex.compile(rf"{WORD.pattern}|\S")


class Phrase(NamedTuple):
    """`where` and `column` are as `Add` takes them."""

    text: str
    where: str
    column: Hashable | None
    codes: tuple[int, ...]
    places: np.ndarray
    """The pieces from which it grew."""
    fit: float
    """Their correlation with the concept."""


class Corpus:
    """Texts as one run of pieces, each a word or a sign, with a `BOUNDARY` around each text.

    `values` and `shown` have the inputs by row, as a model takes them and as one string.
    """

    def __init__(self, values: Mapping[int, Any], shown: Sequence[str], units: np.ndarray) -> None:
        self.shown, self.units = shown, with_copies(units, shown)
        self.fewest_units = np.clip((self.units.max() + 1) // 3, 2, FEWEST_UNITS)
        lines: list[tuple[int, bool, int, int, str | None]] = [(0, False, 0, 0, None)]
        n_characters = 0
        for row, value in values.items():
            for is_first_of_two, start, text in _editable(value, shown[row]):
                for left, right in _pieces(text):
                    word = text[left:right].lower()
                    lines.append((row, is_first_of_two, start + left, start + right, word))
                lines.append((row, False, 0, 0, None))
            if (n_characters := n_characters + len(shown[row])) > MOST_CHARACTERS:
                break
        rows, are_first, starts, ends, words = zip(*lines, strict=True)
        self.rows, self.are_first = np.array(rows), np.array(are_first)
        self.starts, self.ends = np.array(starts), np.array(ends)
        self.codes, self.vocabulary = pd.factorize(np.array(words, dtype=object))
        self.is_word = np.array([bool(WORD.match(word)) for word in self.vocabulary], dtype=bool)

    @cached_property
    def by_input(self) -> csc_array:
        """Whether each row has each word."""
        real = np.flatnonzero(self.codes != BOUNDARY)
        cells = np.ones(len(real), dtype=bool), (self.rows[real], self.codes[real])
        return csc_array(cells, shape=(len(self.shown), len(self.vocabulary)))

    def pieces_at(self, rows: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """The piece in which each span of a row's string ends, or −1."""
        real, width = np.flatnonzero(self.codes != BOUNDARY), max(map(len, self.shown)) + 1
        real = real[np.lexsort((self.starts[real], self.rows[real]))]
        positions = self.rows[real] * width + self.starts[real]
        pieces = real[np.searchsorted(positions, rows * width + spans[:, 1]) - 1]
        is_inside = (self.starts[pieces] < spans[:, 1]) & (spans[:, 0] < self.ends[pieces])
        return np.where(is_inside & (self.rows[pieces] == rows), pieces, -1)

    def phrases_at(self, places: np.ndarray) -> list[Phrase]:
        """The words that go best with these pieces, each with what always stands beside it."""
        places = places[self.codes[places] != BOUNDARY]
        codes, counts = np.unique(self.codes[places], return_counts=True)
        totals = np.bincount(self.codes[self.codes != BOUNDARY])[codes]
        fits = phi(counts, len(places), totals, len(self.codes))
        ranked = np.argsort(-fits, kind="stable")[:MOST_PHRASES]
        best = ranked[fits[ranked] >= WEAKEST * fits.max(initial=0)]
        # A sign stands for a concept by itself, and never in a list.
        are_words = self.is_word[codes[best]]
        best = best[are_words] if are_words[:1].all() else best[:1]
        return [self._grown(places[self.codes[places] == codes[at]], fits[at]) for at in best]

    def covered_by(self, phrase: Phrase) -> np.ndarray:
        """All its pieces, wherever it stands."""
        return (self._starts_of(phrase.codes)[:, None] + np.arange(len(phrase.codes))).ravel()

    def apart_from(self, phrase: Phrase, others: Collection[tuple[int, ...]]) -> Phrase:
        """Just the word that it grew from, if most of it is another phrase that is far commoner."""
        codes, seed = phrase.codes, phrase.places[0]
        for start, end in combinations(range(len(codes) + 1), 2):
            part = codes[start:end]
            is_inside = len(part) >= max(len(codes) / 2, 2) and part in others
            if is_inside and len(self._starts_of(codes)) < MOSTLY * len(self._starts_of(part)):
                word = self.shown[self.rows[seed]][self.starts[seed] : self.ends[seed]]
                return phrase._replace(text=word, where="anywhere", codes=(self.codes[seed],))
        return phrase

    def _starts_of(self, codes: Any) -> np.ndarray:
        firsts = np.arange(len(self.codes))
        for step, code in enumerate(codes):
            firsts = firsts[self.codes[firsts + step] == code]
        return firsts

    def _grown(self, seeds: np.ndarray, fit: float) -> Phrase:
        before, places = self._reach(seeds, -1, len(seeds))
        after, places = self._reach(places, 1, len(seeds))
        starts_text, ends_text = (
            np.mean(self.codes[places + step] == BOUNDARY) >= NEARLY_ALWAYS
            for step in (-before - 1, after + 1)
        )
        # The concept may lie on a template's word, and stand for the rarest one beside it.
        steps = range(-before, after + 1)
        step = min(steps, key=lambda step: (self._commonness(places[0] + step), abs(step)))
        places = places + step
        seeds = places if step else seeds
        before, after = self._trimmed(places, before + step, after - step)
        if self._is_chance_pair(self.codes[places[0] - before : places[0] + after + 1]):
            before = after = 0
        firsts, lasts = places - before, places + after
        spans = zip(self.rows[places], self.starts[firsts], self.ends[lasts], strict=True)
        spellings = Counter(self.shown[row][start:end] for row, start, end in spans)
        return Phrase(
            spellings.most_common(1)[0][0],
            where="end" if ends_text else "start" if starts_text else "anywhere",
            column=0 if self.are_first[places].mean() > 0.5 else None,
            codes=tuple(self.codes[firsts[0] : lasts[0] + 1].tolist()),
            places=seeds,
            fit=fit,
        )

    def _commonness(self, piece: int) -> float:
        """A sign never stands for a word."""
        code = self.codes[piece]
        return self.by_input[:, [code]].nnz if self.is_word[code] else np.inf

    def _reach(self, places: np.ndarray, step: int, n_seeds: int) -> tuple[int, np.ndarray]:
        """How many pieces on one side are nearly always the same, and the places that have them."""
        for length in range(LONGEST):
            neighbours = self.codes[places + step * (length + 1)]
            usual = np.bincount(neighbours - BOUNDARY).argmax() + BOUNDARY
            agreeing = places[neighbours == usual]
            is_common = len(set(self.units[self.rows[agreeing]])) >= self.fewest_units
            if usual == BOUNDARY or not is_common or len(agreeing) < NEARLY_ALWAYS * n_seeds:
                return length, places
            places = agreeing
        return LONGEST, places

    def _is_chance_pair(self, codes: np.ndarray) -> bool:
        """A concept may be a word in one context, such as "is awful" beside "was awful"."""
        words = codes[self.is_word[codes]]
        rarest = min((np.count_nonzero(self.codes == code) for code in words), default=0)
        return len(words) == 2 and len(self._starts_of(codes)) < MOSTLY * rarest

    def _trimmed(self, places: np.ndarray, before: int, after: int) -> tuple[int, int]:
        """Without a template that the other texts have too, or the end of the sentence before."""
        seed, others = places[0], np.setdiff1d(self.rows, self.rows[places])

        def is_template(piece: int) -> bool:
            having = self.by_input[:, [self.codes[piece]]].indices
            return len(others) > 0 and np.isin(others, having).mean() >= NEARLY_ALWAYS

        def is_sign(piece: int) -> bool:
            return not self.is_word[self.codes[piece]]

        def is_loose(piece: int) -> bool:
            return is_sign(piece) and self.ends[piece] < self.starts[piece + 1]

        while before and (is_template(seed - before) or is_loose(seed - before)):
            before -= 1
        kept = after
        while kept and is_template(seed + kept):
            kept -= 1
        # A phrase of several words keeps its full stop.
        has_stop = kept < after and is_sign(seed + kept + 1) and before + kept > 0
        return before, kept + has_stop


def _editable(value: Any, shown: str) -> Iterator[tuple[bool, int, str]]:
    """Each text that an edit may change: whether it is a pair's first, and where it is shown."""
    cursor = 0
    for place, text in texts_in(value, None).items():
        if (start := shown.find(text.strip(), cursor)) >= 0:
            yield isinstance(value, tuple) and place == 0, start, text.strip()
            cursor = start + len(text.strip())


def _pieces(text: str) -> Iterator[tuple[int, int]]:
    for match in _PIECE.finditer(text):
        if UNSPACED.search(match[0]) and WORD.match(match[0]):
            yield from (match.start() + word_spans(match[0])).tolist()
        else:
            yield match.span()
