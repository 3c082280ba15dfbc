"""Names for concepts. Each is chosen on half of the samples, and judged on the other half."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, csr_array

from skanycbm._data.concepts.detection import infer_schema
from skanycbm._data.concepts.tables import as_table
from skanycbm._data.folds import hold_out
from skanycbm._data.inputs.texts import WORD, words_in
from skanycbm._discovery.dictionary.directions import DictionaryReading
from skanycbm._discovery.dictionary.tokens import words_of_rows
from skanycbm._numerics.stats.folded import correlations, ratio
from skanycbm._report.exhibits import Texts, entries_of

MOST_WORDS = 3

WEAKEST = 0.2
"""The least held-out correlation of a name."""

STANDARD_ERRORS = 3
"""How far that correlation must lie from none."""


class Proposal(NamedTuple):
    """A concept's best candidate, and its correlation in `n_held` held-out samples."""

    name: str
    score: float
    n_held: int

    @property
    def is_good(self) -> bool:
        return self.score >= max(WEAKEST, STANDARD_ERRORS / np.sqrt(max(self.n_held, 1)))


def _held_out(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    is_held = np.zeros(len(groups), dtype=bool)
    is_held[hold_out(len(groups), 0.5, groups, rng)[1]] = True
    return is_held


def from_table(
    reading: DictionaryReading, candidates: Any, groups: np.ndarray, rng: np.random.Generator
) -> list[Proposal]:
    """A name is a column, or one level of a category. Blanks are left out."""
    table, one_d = as_table(candidates, "candidates")
    entries = entries_of(candidates, len(table), "candidates", reading.rows)
    table = table.iloc[entries[reading.first_rows]]
    schema = infer_schema(table, one_d, None, "candidates")
    labels, values = schema.encode(table, "candidates", float), reading.strongest.values
    is_labelled = ~np.isnan(labels).all(axis=1)
    if not is_labelled.any():
        raise ValueError("candidates is blank in every row. Label some of the samples.")
    labels, values = labels[is_labelled], values[is_labelled].astype(float)
    is_held = _held_out(groups[is_labelled], rng)
    best = correlations(values[~is_held], labels[~is_held]).argmax(axis=1)
    scores = correlations(values[is_held], labels[is_held])[np.arange(len(best)), best]
    counts = np.count_nonzero(~np.isnan(labels[is_held]), axis=0)
    names = [schema.names[column] for column in best]
    return list(map(Proposal, names, scores, counts[best]))


def from_words(
    reading: DictionaryReading, texts: Texts | None, groups: np.ndarray, rng: np.random.Generator
) -> list[Proposal]:
    """A name is a few words. It holds for a row that is, or a text that has, any one of them."""
    vocabulary, has_word = _words_by_row(reading, texts)
    is_held = _held_out(groups, rng)
    n_held, is_held = int(is_held.sum()), is_held[reading.sample_of_row]
    present = reading.present()
    chosen_on, held = csc_array(present[~is_held]), csc_array(present[is_held])
    words_seen, words_held = csc_array(has_word[~is_held]), csc_array(has_word[is_held])
    together, totals = csr_array(chosen_on.T @ words_seen), words_seen.sum(axis=0)
    is_word = np.array([bool(WORD.search(word)) for word in vocabulary], dtype=bool)
    proposals = []
    for concept in range(present.shape[1]):
        seen, counts = chosen_on[:, [concept]], together[[concept]]
        fits = phi(counts.data, seen.nnz, totals[counts.indices], seen.shape[0])
        ranked = counts.indices[np.argsort(-fits, kind="stable")[:MOST_WORDS]]
        # A punctuation mark is a name by itself, and never one of a list.
        ranked = ranked[is_word[ranked]] if is_word[ranked[:1]].all() else ranked[:1]
        options = [ranked[:count] for count in range(1, len(ranked) + 1)]
        best = max(options, key=lambda words: _match(seen, words_seen[:, words]), default=ranked)
        score = _match(held[:, [concept]], words_held[:, best])
        proposals.append(Proposal(", ".join(vocabulary[best]), score, n_held))
    return proposals


def _words_by_row(reading: DictionaryReading, texts: Texts | None) -> tuple[np.ndarray, csr_array]:
    """The words, and a matrix of ones with a column for each."""
    if reading.tokens is not None and reading.tokens.texts:
        words = words_of_rows(reading, reading.tokens, texts)
        rows = np.flatnonzero(words != "")
        words = words[rows]
    elif texts is not None and reading.tokens is None:
        by_text = [dict.fromkeys(words_in(texts[row].lower())) for row in reading.first_rows]
        rows = np.repeat(reading.first_rows, [*map(len, by_text)])
        words = np.array([word for text in by_text for word in text], dtype=object)
    else:
        raise ValueError(
            "name has nothing to choose from. Pass candidates, a table such as label_concepts "
            "gives; or, for a layer that was extracted from texts with tokenizer=, texts=."
        )
    columns, vocabulary = pd.factorize(words)
    shape = len(reading.layer), len(vocabulary)
    return vocabulary, csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def _match(concept: csc_array, words: csc_array) -> float:
    """The correlation of a concept's presence with that of any of the words."""
    rows = np.unique(words.indices)
    n_both = np.isin(concept.indices, rows).sum()
    return float(phi(np.array([n_both]), concept.nnz, len(rows), concept.shape[0])[0])


def phi(n_both: np.ndarray, n_first: Any, n_second: Any, n_rows: int) -> np.ndarray:
    """The correlation of two yes-or-no columns, from their counts."""
    first, second = n_first / max(n_rows, 1), n_second / max(n_rows, 1)
    spread = np.sqrt(first * (1 - first) * second * (1 - second))
    return ratio(n_both / max(n_rows, 1) - first * second, spread + np.zeros(len(n_both)), 0.0)


def made_unique(names: Sequence[str], scores: np.ndarray, taken: Collection[str]) -> list[str]:
    """Of concepts with one name, the best keeps it, and the others are numbered: "water (2)"."""
    unique, used = list(names), set(taken)
    for index in np.argsort(-scores, kind="stable"):
        count = 1
        while unique[index] in used:
            count += 1
            unique[index] = f"{names[index]} ({count})"
        used.add(unique[index])
    return unique
