"""The concepts that a dictionary finds in a layer, joined where they make one phrase or mark."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from skanycbm._data.files.contents import UNKNOWN
from skanycbm._data.stack import LayerStack
from skanycbm._discovery.dictionary import tokens
from skanycbm._discovery.dictionary.directions import PRESENT, DictionaryReading
from skanycbm._discovery.dictionary.estimator import ConceptDictionary, facts_of, reading_of
from skanycbm._discovery.dictionary.gallery import cards_of, describe, make_gallery
from skanycbm._discovery.dictionary.naming import made_unique
from skanycbm._explain import concepts
from skanycbm._explain.concepts import FEWEST_INPUTS, MOST_FOUND, Concepts, Sample
from skanycbm._explain.editors.base import Editor
from skanycbm._explain.editors.phrases import Corpus
from skanycbm._explain.editors.regions import RegionEditor, leads_of
from skanycbm._explain.editors.words import WordEditor, joined
from skanycbm._explain.model_inputs import PICTURE, TEXT, ModelInputs
from skanycbm._report.exhibits import Texts

ONE_MARK = 0.8
"""The name score from which a concept of punctuation is just that mark, such as "!"."""

LEAST_RANGE = 0.1
"""A concept that varies less, such as a word of every pair's one query, tells no inputs apart."""

FAINTEST = 0.4
"""Of a mark's strongest patch in a picture. A fainter patch only lies beside the mark."""

FITTING_NAME = 0.5
"""The score from which a name that was on offer may stand for a slice of the inputs."""

MOST_NAMING_COLUMNS = 64
"""More columns are likely an embedding's, and name nothing."""


def find_concepts(
    X: LayerStack, sample: Sample, n_concepts: Any, candidates: Any, groups: Any, seed: int
) -> Concepts:
    """Fit a dictionary and name it, and drop the concepts that would tell a reader nothing."""
    inputs = sample.inputs
    with warnings.catch_warnings():
        if isinstance(n_concepts, str):
            n_concepts = _usual_size(inputs, has_tokens=X.groups is not None)
            warnings.filterwarnings("ignore", ".* and not n_concepts=")
        whole = ConceptDictionary(n_concepts, random_state=seed).fit(X, groups=groups)
    whole = _named(whole, X, inputs, candidates, groups)
    reading = reading_of(whole, X)
    exhibits = replace(inputs.exhibits, entries=reading.sample_of_row)
    facts = describe(reading, facts_of(whole), exhibits if isinstance(exhibits, Texts) else None)
    places = reading.tokens
    has_regions = (
        inputs.are_photos and places is not None and (places.column("row") != UNKNOWN).any()
    )
    # Only edits can tell near-duplicates apart, or show that they are one thing.
    kept = _telling(facts.sort_index(), reading, has_regions or inputs.noun == TEXT)
    editor: Editor | None
    if inputs.noun == TEXT:
        dictionary, editor = _as_words(whole, kept, reading, sample, candidates is not None)
    elif has_regions:
        dictionary, editor = _as_regions(whole, kept, reading, sample)
    else:
        dictionary, editor = _only(whole, kept), None
    reading = reading_of(dictionary, X)
    table = pd.DataFrame(reading.strongest.values, columns=dictionary.concept_names_)
    if isinstance(editor, WordEditor):
        cards = concepts.cards_of_words(table, editor, sample)
        sides = concepts.sides_by_words(editor)
    else:
        gallery = make_gallery(reading, facts_of(dictionary), exhibits, reading.groups(groups))
        cards = {name: replace(card, note="") for name, card in cards_of(gallery).items()}
        has_fitting_name = ~(dictionary.name_scores_ < FITTING_NAME)
        sides = (table.loc[sample.rows, has_fitting_name] >= PRESENT).astype(float)
    # Below its threshold, a concept's value drifts with whatever else the input holds.
    labels = table if editor is None else editor.presence.reindex_like(table).astype(float)
    learnt = Concepts(table, labels, sides, cards, editor, dictionary, len(facts) - table.shape[1])
    if inputs.table is None:
        return learnt
    is_listed = np.isnan(dictionary.name_scores_) | (candidates is not None)
    return _with_columns(learnt, concepts.columns_of(sample), is_listed)


def _usual_size(inputs: ModelInputs, *, has_tokens: bool) -> int:
    """Each look at a concept of pictures is dear, so they get half as many."""
    if not has_tokens:
        return min(max(len(inputs) // 16, 2), MOST_FOUND // 2)
    return min(len(inputs) // 4, MOST_FOUND // 2 if inputs.noun == PICTURE else MOST_FOUND)


def _named(
    dictionary: ConceptDictionary, X: LayerStack, inputs: ModelInputs, candidates: Any, groups: Any
) -> ConceptDictionary:
    table, has_tokens = inputs.table, X.groups is not None
    is_narrow = len(inputs.columns) <= MOST_NAMING_COLUMNS
    if candidates is None and table is not None and is_narrow and not has_tokens:
        ranks = table.set_axis(list(inputs.columns), axis=1).rank(pct=True)
        candidates = pd.concat([ranks.add_prefix("high "), (1 - ranks).add_prefix("low ")], axis=1)
    if candidates is not None:
        return dictionary.name(X, candidates.rename(columns=concepts.plain_name), groups=groups)
    if inputs.noun == TEXT and isinstance(inputs.exhibits, Texts):
        return dictionary.name(X, texts=inputs.exhibits.strings, groups=groups)
    return dictionary


def _telling(facts: pd.DataFrame, reading: DictionaryReading, with_twins: bool) -> np.ndarray:
    """The positions of the concepts that are worth showing; of all, if none is."""
    values = reading.strongest.values
    is_one_mark = (facts["note"] == tokens.PUNCTUATION) & (facts["name_score"] >= ONE_MARK)
    is_telling = (facts["note"] == "") | is_one_mark
    is_telling &= (facts["duplicate_of"] == "") | with_twins
    is_telling &= (values >= PRESENT).sum(axis=0) >= FEWEST_INPUTS
    is_telling &= np.ptp(values, axis=0) >= LEAST_RANGE
    return np.flatnonzero(is_telling | ~is_telling.any())


def _only(dictionary: ConceptDictionary, kept: Any) -> ConceptDictionary:
    return dictionary.drop(np.delete(dictionary.concept_names_, kept))


def _as_words(
    whole: ConceptDictionary, kept: Any, reading: DictionaryReading, sample: Sample, is_named: bool
) -> tuple[ConceptDictionary, WordEditor]:
    """Unless it `is_named` from candidates, a concept is named by the words that are edited."""
    corpus = sample.corpus()
    places = _places(reading, corpus, kept)
    phrases = joined(corpus, dict(zip(whole.concept_names_[kept], places, strict=True)))
    dictionary = _only(whole, np.flatnonzero(np.isin(whole.concept_names_, list(phrases))))
    worded = {name: listed for name, listed in phrases.items() if listed}
    misnamed = [
        name
        for name, listed in worded.items()
        if not is_named and not set(name.split(", ")) <= {phrase.text.lower() for phrase in listed}
    ]
    taken = {*dictionary.concept_names_} - {*misnamed}
    better = [concepts.name_of(worded[name]) for name in misnamed]
    names = dict(zip(misnamed, made_unique(better, np.zeros(len(better)), taken), strict=True))
    worded = {names.get(name, name): listed for name, listed in worded.items()}
    return dictionary.rename(names), WordEditor.of(worded, sample.values())


def _places(reading: DictionaryReading, corpus: Corpus, kept: np.ndarray) -> list[np.ndarray]:
    """Each concept's pieces. Without tokens, those are all pieces of the texts that have it."""
    if reading.tokens is None:
        has_it = reading.strongest.values[:, kept] >= PRESENT
        return [np.flatnonzero(column[corpus.rows]) for column in has_it.T]
    pieces = corpus.pieces_at(reading.sample_of_row, reading.tokens.spans())
    present = csc_array(reading.present())
    return [np.setdiff1d(pieces[present[:, [concept]].indices], -1) for concept in kept]


def _as_regions(
    whole: ConceptDictionary, kept: np.ndarray, reading: DictionaryReading, sample: Sample
) -> tuple[ConceptDictionary, RegionEditor]:
    rows, inputs, grids, boxes = sample.rows.tolist(), sample.inputs, {}, {}
    patches: Any = reading.tokens
    for row in rows:
        places = reading.rows_of_sample(row)
        nearest = reading.directions.cosines(reading.layer[places]).argmax(axis=1)
        grids[row], boxes[row] = tokens.as_grid(patches.take(places), nearest)
    values = reading.strongest.values[rows]
    owns = np.array([np.isin(np.arange(values.shape[1]), grid) for grid in grids.values()])
    has_it = owns & (values >= PRESENT)
    leads = leads_of(list(grids.values()), has_it, kept)
    kept, n_parts = np.unique(leads[leads >= 0], return_counts=True)
    positions = np.where(leads >= 0, np.searchsorted(kept, leads), -1).astype(np.int16)
    grids = {row: positions[grid] for row, grid in grids.items()}
    for mark in np.flatnonzero(n_parts > 1).tolist():
        _drop_halo(grids, mark, reading)
    names = whole.concept_names_[kept]
    return _only(whole, kept), RegionEditor(
        presence=pd.DataFrame(has_it[:, kept], rows, names),
        pictures=inputs.given.values,
        are_arrays=inputs.given.pictures is None,
        levels=inputs.levels,
        grids=grids,
        boxes=boxes,
        outputs=pd.DataFrame(sample.run.outputs[rows], rows, dtype=np.float32),
        strengths=pd.DataFrame(values[:, kept], rows, names),
    )


def _drop_halo(grids: dict[int, np.ndarray], mark: int, reading: DictionaryReading) -> None:
    """The patches beside a mark see it too, but faintly. Editing them would edit the subject."""
    patches: Any = reading.tokens
    vectors = {}
    for row in (row for row, grid in grids.items() if (grid == mark).any()):
        places = reading.rows_of_sample(row)
        cells = tokens.as_grid(patches.take(places), places)[0][grids[row] == mark]
        vectors[row] = reading.layer[cells] - reading.directions.mean
    direction = sum(some.sum(axis=0) for some in vectors.values())
    for row, some in vectors.items():
        strengths, grid = some @ direction, grids[row]
        grid[grid == mark] = np.where(strengths >= FAINTEST * strengths.max(), mark, -1)


def _with_columns(learnt: Concepts, columns: Concepts, is_listed: np.ndarray) -> Concepts:
    """Only a column can be edited, and it stands for the concepts that are named after it."""
    is_column = learnt.table.columns.isin(columns.table.columns)
    listed = learnt.table.columns[is_listed & ~is_column]
    return replace(
        learnt,
        table=learnt.table.join(columns.table.drop(columns=learnt.table.columns[is_column])),
        labels=columns.labels.join(learnt.labels[listed]),
        sides=columns.sides,
        cards=columns.cards | {name: learnt.cards[name] for name in listed},
        editor=columns.editor,
    )
