"""An explanation's concepts: a dictionary's, frequent words, a table's columns, or given ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._blackbox.running.outputs import Run
from skanycbm._data.concepts.detection import infer_schema
from skanycbm._data.concepts.kinds import SEPARATOR
from skanycbm._discovery.dictionary.directions import PRESENT
from skanycbm._discovery.dictionary.estimator import ConceptDictionary
from skanycbm._discovery.dictionary.gallery import choose_examples, frequency
from skanycbm._discovery.dictionary.naming import MOST_WORDS, made_unique
from skanycbm._editing.edits.rewriting import Words
from skanycbm._explain.association import with_answers
from skanycbm._explain.editors.base import Editor
from skanycbm._explain.editors.columns import ColumnEditor
from skanycbm._explain.editors.phrases import Corpus, Phrase
from skanycbm._explain.editors.words import WordEditor, joined
from skanycbm._explain.model_inputs import ModelInputs
from skanycbm._report.exhibits import Exhibits, Pictures
from skanycbm._report.marks import Card, Marked

MOST_FOUND, MOST_COLUMNS, MOST_CARDS = 128, 1000, 300

N_ROWS = 3
"""On a column's card."""

FEWEST_INPUTS = 6
"""A concept in fewer can be neither shown nor checked, and a rule would use only its faint end."""


@dataclass(frozen=True)
class Sample:
    """The inputs that may be edited, and what all of them have."""

    inputs: ModelInputs
    run: Run
    units: np.ndarray
    rows: np.ndarray
    """In a random order."""

    @property
    def independent(self) -> np.ndarray:
        """One of `rows` from each unit."""
        return self.rows[np.sort(np.unique(self.units[self.rows], return_index=True)[1])]

    def values(self) -> dict[int, Any]:
        return {row: self.inputs.given[row] for row in self.rows.tolist()}

    def corpus(self) -> Corpus:
        exhibits: Any = self.inputs.exhibits
        return Corpus(self.values(), exhibits.strings, self.units)


@dataclass(frozen=True)
class Concepts:
    table: pd.DataFrame
    """As the explanation's stack has it."""
    labels: pd.DataFrame
    """A column of numbers for each concept that the explanation lists."""
    sides: pd.DataFrame
    """By row of the sample, whether it has a concept, under a name that fits such inputs."""
    cards: dict[str, Card]
    editor: Editor | None = None
    dictionary: ConceptDictionary | None = None
    n_left_out: int = 0


def given_concepts(table: pd.DataFrame, concept_types: Any, sample: Sample) -> Concepts:
    """A quantity counts from its median."""
    schema = infer_schema(table, False, concept_types, "concepts")
    labels = pd.DataFrame(schema.encode(table, "concepts"), columns=schema.names, dtype=float)
    quantities = labels.columns[schema.continuous]
    labels[quantities] = labels[quantities].rank(pct=True)
    sides = _sides(labels, sample).rename(columns={name: f"high {name}" for name in quantities})
    return Concepts(table, labels, sides, _cards(labels, sample))


def columns_of(sample: Sample) -> Concepts:
    """Those that vary. Numbers become their ranks, and anything else its commonest value or not."""
    inputs, originals, labels, sides = sample.inputs, {}, {}, {}
    table: Any = inputs.table
    for original, key in inputs.columns.items():
        cells, name = table[key], plain_name(original)
        if cells.nunique(dropna=False) < 2:
            continue
        originals[name] = original
        if cells.dtype.kind in "biuf":
            ranks = cells.rank()
            labels[name] = (ranks - ranks.min()) / (ranks.max() - ranks.min())
            sides[name] = f"high {name}"
        else:
            usual = cells.value_counts().index[0]
            labels[name], sides[name] = cells == usual, f"{usual} as {name}"
    if not labels:
        raise ValueError("inputs has the same row throughout. Pass rows that differ.")
    labels = pd.DataFrame(labels, dtype=float)
    labels = labels.loc[:, labels.columns.isin(_closest(labels, sample, MOST_COLUMNS))]
    keys = {name: inputs.columns[originals[name]] for name in labels}
    cards = {}
    for name in _closest(labels, sample, MOST_CARDS):
        rows = [row for _, row in choose_examples(labels[name].to_numpy(), sample.units)]
        shown = [inputs.with_column(originals[name], row) for row in rows[:N_ROWS]]
        cards[name] = Card(name, "A column", [(f"With {sides[name]}", shown)] if shown else [])
    editor = ColumnEditor.of(table.loc[sample.rows], keys)
    return Concepts(labels, labels, _sides(labels, sample).rename(columns=sides), cards, editor)


def frequent_words(sample: Sample, n_concepts: int | str) -> Concepts:
    """Those that go most with the answers, each grown to the phrase that it is always in."""
    corpus, rows = sample.corpus(), sample.independent
    has_word = corpus.by_input[rows]
    counts = has_word.sum(axis=0)
    fewest = np.clip(len(rows) // 20, 2, FEWEST_INPUTS)
    codes = np.flatnonzero((counts >= fewest) & (counts < len(rows)))
    if len(codes) == 0:
        raise ValueError(
            f"No word is in {fewest} distinct inputs and missing from others, so there is nothing "
            "to test. Pass more texts, or an encoder as reader=."
        )
    labels = pd.DataFrame(has_word[:, codes].toarray(), columns=codes)
    run = sample.run._replace(outputs=sample.run.outputs[rows])
    links = with_answers(labels, run, np.arange(len(rows)))["correlation"].abs()
    best = links.nlargest(MOST_FOUND if isinstance(n_concepts, str) else n_concepts).index
    places = {corpus.vocabulary[code]: np.flatnonzero(corpus.codes == code) for code in best}
    phrases = [listed for listed in joined(corpus, places).values() if listed]
    names = made_unique([*map(name_of, phrases)], np.zeros(len(phrases)), taken=())
    editor = WordEditor.of(dict(zip(names, phrases, strict=True)), sample.values())
    labels = editor.presence.reindex(range(len(sample.inputs))).astype(float)
    cards = cards_of_words(labels, editor, sample)
    return Concepts(labels, labels, sides_by_words(editor), cards, editor)


def name_of(phrases: list[Phrase]) -> str:
    """A phrase keeps its spelling, and single words are listed in lower case."""
    if len(phrases[0].codes) > 1:
        return plain_name(" ".join(phrases[0].text.split()))
    return plain_name(", ".join(phrase.text.lower() for phrase in phrases[:MOST_WORDS]))


def plain_name(name: str) -> str:
    """The separator would make one concept group of several concepts."""
    return name.replace(SEPARATOR, ": ")


def sides_by_words(editor: WordEditor) -> pd.DataFrame:
    """Each is named by all the words that it is made of."""
    names = {name: "” or “".join(edit.phrases) for name, edit in editor.edits.items()}
    return editor.presence.rename(columns=names).astype(float)


def cards_of_words(strengths: pd.DataFrame, editor: WordEditor, sample: Sample) -> dict[str, Card]:
    """Inputs that have the words that are edited, with just those marked. The strongest lead."""
    has_words = editor.presence.reindex_like(strengths).astype(float)
    cards = _cards(has_words * strengths.clip(lower=PRESENT), sample)
    for name, edit in editor.edits.items():
        if name in cards:
            words = Words(edit.phrases)
            examples = [
                (kind, [_marked(text, words) for text in texts])
                for kind, texts in cards[name].examples
            ]
            cards[name] = replace(cards[name], examples=examples)
    return cards


def _marked(shown: Any, words: Words) -> Marked:
    return replace(shown, marks=[(start, end, 1.0) for start, end in words.spans_in(shown.text)])


def _sides(labels: pd.DataFrame, sample: Sample) -> pd.DataFrame:
    labels = labels.loc[sample.rows]
    return (labels >= PRESENT).astype(float).where(labels.notna())


def _closest(labels: pd.DataFrame, sample: Sample, count: int) -> pd.Index:
    """The concepts that go most with the answers."""
    links = with_answers(labels, sample.run, sample.independent)
    return links["correlation"].abs().nlargest(count).index


def _cards(labels: pd.DataFrame, sample: Sample) -> dict[str, Card]:
    exhibits: Exhibits = sample.inputs.exhibits
    names = _closest(labels, sample, MOST_CARDS)
    chosen = {name: choose_examples(labels[name].to_numpy(), sample.units) for name in names}
    if isinstance(exhibits, Pictures):
        exhibits.prepare([row for examples in chosen.values() for _, row in examples])
    cards = {}
    for name, examples in chosen.items():
        shown: dict[str, list[Marked]] = {}
        for kind, row in examples:
            shown.setdefault(kind.capitalize(), []).append(exhibits.show(row))
        share = (labels[name].dropna() >= PRESENT).mean()
        cards[name] = Card(
            name, frequency(share) if examples else "In no input", list(shown.items())
        )
    return cards
