"""An explanation's concepts, from a dictionary or a given table, with examples and places."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._anycbm.estimator import AnyCBM
from skanycbm._blackbox.extraction.extractor import Extractor
from skanycbm._data.concepts.kinds import SEPARATOR
from skanycbm._data.concepts.schema import Schema
from skanycbm._data.inputs.texts import WORD
from skanycbm._data.stack import LayerStack
from skanycbm._discovery.dictionary import tokens
from skanycbm._discovery.dictionary.directions import PRESENT, DictionaryReading
from skanycbm._discovery.dictionary.estimator import ConceptDictionary, facts_of, reading_of
from skanycbm._discovery.dictionary.gallery import cards_of, choose_examples, describe, make_gallery
from skanycbm._discovery.dictionary.naming import MOST_WORDS
from skanycbm._discovery.dictionary.report import frequency
from skanycbm._explain.model_inputs import ModelInputs
from skanycbm._probing.locating.result import Locations, marked
from skanycbm._probing.locating.study import locate
from skanycbm._report.exhibits import Exhibits, Pictures, Texts
from skanycbm._report.marks import Card, Marked

MOST_FROM_TOKENS, MOST_FROM_ROWS = 128, 64

ONE_MARK = 0.8
"""The name score from which a concept of punctuation is just that mark, such as "!"."""

FEWEST_INPUTS = 6
"""A concept in fewer can be neither shown nor checked, and a rule would use only its faint end."""

LEAST_RANGE = 0.1
"""A concept that varies less, such as a word of every pair's one query, tells no inputs apart."""

MOST_CARDS = 300

CASE_GRID = 5
"""Cells on each side of a case's picture, which then costs 49 passes."""


@dataclass(frozen=True)
class DictionaryConcepts:
    dictionary: ConceptDictionary
    table: pd.DataFrame
    cards: dict[str, Card]
    n_left_out: int
    reading: DictionaryReading
    row_exhibits: Exhibits
    """With an entry for each row of `reading`, where `exhibits` has one for each input."""
    exhibits: Exhibits

    def place(self, sample: int, concept: str) -> Marked | None:
        """The input with the concept's place marked, if that is known."""
        if self.reading.tokens is None or self.table[concept].iloc[sample] < PRESENT:
            return None
        column = self.table.columns.get_loc(concept)
        return tokens.show(self.reading, self.row_exhibits, sample, column)


@dataclass(frozen=True)
class GivenConcepts:
    """Their places cost passes of the network over altered texts or pictures."""

    cards: dict[str, Card]
    model: AnyCBM
    extractor: Extractor
    exhibits: Exhibits
    located: dict[int, Locations] = field(default_factory=dict)

    def place(self, sample: int, concept: str) -> Marked | None:
        if self.extractor.reader is None:
            return None
        if sample not in self.located:
            # The pass over all inputs has given the warnings.
            with warnings.catch_warnings(action="ignore"):
                self.located[sample] = locate(
                    self.model,
                    self.extractor.module,
                    [self.exhibits.source(sample)],
                    tokenizer=self.extractor.tokenizer,
                    processor=self.extractor.processor,
                    grid=CASE_GRID,
                    batch_size=self.extractor.batch_size,
                    verbose=False,
                )
        locations = self.located[sample]
        is_read = locations.table.set_index("concept")["reading"][concept] >= PRESENT
        return marked(locations, 0, concept) if is_read else None


def find_concepts(
    X: LayerStack, inputs: ModelInputs, n_concepts: Any, candidates: Any, groups: Any, seed: int
) -> DictionaryConcepts:
    """Fit a dictionary and name it, and drop the concepts that would tell a reader nothing."""
    if isinstance(n_concepts, str):
        n_concepts = min(len(inputs) // 4, MOST_FROM_TOKENS)
        if X.groups is None:
            n_concepts = min(max(len(inputs) // 16, 2), MOST_FROM_ROWS)
    dictionary = ConceptDictionary(n_concepts, random_state=seed).fit(X, groups=groups)
    dictionary = _named(dictionary, X, inputs, candidates, groups)
    reading = reading_of(dictionary, X)
    exhibits = replace(inputs.exhibits, entries=reading.sample_of_row)
    texts = exhibits if isinstance(exhibits, Texts) else None
    if inputs.noun == "text":
        dictionary = dictionary.rename(_with_example_words(dictionary, reading, texts))
    facts = describe(reading, facts_of(dictionary), texts)
    ranges = pd.Series(np.ptp(reading.strongest.values, axis=0), dictionary.concept_names_)
    varies = facts["concept"].map(ranges) >= LEAST_RANGE
    if (is_kept := _is_telling(facts, len(inputs)) & varies).any():
        dictionary = dictionary.drop(facts["concept"][~is_kept])
    reading = reading_of(dictionary, X)
    gallery = make_gallery(reading, facts_of(dictionary), exhibits, reading.groups(groups))
    table = pd.DataFrame(reading.strongest.values, columns=dictionary.concept_names_)
    cards = _with_twins(cards_of(gallery), facts)
    n_left_out = len(facts) - len(cards)
    return DictionaryConcepts(
        dictionary, table, cards, n_left_out, reading, exhibits, inputs.exhibits
    )


def _named(
    dictionary: ConceptDictionary, X: LayerStack, inputs: ModelInputs, candidates: Any, groups: Any
) -> ConceptDictionary:
    if candidates is None and inputs.table is not None:
        ranks = inputs.table.rank(pct=True)
        candidates = pd.concat([ranks.add_prefix("high "), (1 - ranks).add_prefix("low ")], axis=1)
    if candidates is not None:
        # In a name, the separator would make one concept group of several concepts.
        candidates = candidates.rename(columns=lambda name: name.replace(SEPARATOR, ": "))
        return dictionary.name(X, candidates, groups=groups)
    if inputs.noun == "text" and isinstance(inputs.exhibits, Texts):
        return dictionary.name(X, texts=inputs.exhibits.strings, groups=groups)
    return dictionary


def _with_example_words(
    dictionary: ConceptDictionary, reading: DictionaryReading, texts: Texts | None
) -> dict[str, str]:
    """A concept such as surnames is spread over too many words for any three to be its name."""
    if reading.tokens is None:
        return {}
    words = tokens.words_of_rows(reading, reading.tokens, texts)
    values, rows = reading.strongest
    names = {}
    for concept in np.flatnonzero(np.isnan(dictionary.name_scores_)):
        strongest = rows[np.argsort(-values[:, concept])[:FEWEST_INPUTS], concept]
        examples = [word for word in dict.fromkeys(words[strongest]) if WORD.fullmatch(word)]
        if examples:
            name = dictionary.concept_names_[concept]
            names[name] = f"{name} (as in {', '.join(examples[:MOST_WORDS])})"
    return names


def _is_telling(facts: pd.DataFrame, n_inputs: int) -> pd.Series:
    is_one_mark = (facts["note"] == tokens.PUNCTUATION) & (facts["name_score"] >= ONE_MARK)
    is_common = (facts["frequency"] * n_inputs).round() >= FEWEST_INPUTS
    return ((facts["note"] == "") | is_one_mark) & (facts["duplicate_of"] == "") & is_common


def _with_twins(cards: dict[str, Card], facts: pd.DataFrame) -> dict[str, Card]:
    """Each word of a stock phrase is a concept. The one that is kept tells of the others."""
    named = facts[facts["name_score"].notna() & (facts["note"] == "")]
    twins = named.groupby("duplicate_of")["concept"].agg("”, “".join)
    return {
        name: replace(card, note=f"Nearly always with “{twins[name]}”" if name in twins else "")
        for name, card in cards.items()
    }


def cards_for(
    labels: pd.DataFrame, schema: Schema, first: list[str], exhibits: Exhibits, groups: Any
) -> dict[str, Card]:
    """A given table's concepts, those in `first` first. A quantity counts from its median."""
    labels = labels.copy()
    groups = np.arange(len(labels)) if groups is None else groups
    labels.loc[:, schema.continuous] = labels.loc[:, schema.continuous].rank(pct=True)
    names = list(dict.fromkeys([*first, *schema.names]))[:MOST_CARDS]
    chosen = {name: choose_examples(labels[name].to_numpy(), groups) for name in names}
    if isinstance(exhibits, Pictures):
        exhibits.prepare([sample for examples in chosen.values() for _, sample in examples])
    cards = {}
    for name, examples in chosen.items():
        shown: dict[str, list[Marked]] = {}
        for kind, sample in examples:
            shown.setdefault(kind.capitalize(), []).append(exhibits.show(sample))
        share = (labels[name].dropna() >= PRESENT).mean()
        how_often = frequency(share) if examples else "In no input"
        cards[name] = Card(name, how_often, list(shown.items()))
    return cards
