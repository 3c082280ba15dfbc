"""Editing texts: a concept's words go out or in, and as many other words for the control."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.inputs.texts import word_spans, words_in
from skanycbm._editing.edits import rewriting
from skanycbm._editing.edits.kinds import Add, Edit
from skanycbm._explain.editors.base import Edited, Editor
from skanycbm._explain.editors.phrases import MOSTLY, Corpus, Phrase


@dataclass(frozen=True, eq=False, repr=False)
class WordEditor(Editor):
    edits: dict[str, Add]
    spared: frozenset[str] = frozenset()
    """Words that a control leaves alone, in lower case."""

    @classmethod
    def of(cls, phrases: Mapping[str, Sequence[Phrase]], values: Mapping[int, Any]) -> "WordEditor":
        """For each concept's `phrases`, the best first, and for the inputs' `values` by row."""
        edits = {}
        for name, (best, *others) in phrases.items():
            texts = [phrase.text for phrase in (best, *others)]
            edits[name] = Add(texts, where=best.where, column=best.column, name=name)
        folded = {
            row: rewriting.folded(" ".join(rewriting.texts_in(value, None).values()))
            for row, value in values.items()
        }
        presence = pd.DataFrame(False, index=list(values), columns=list(edits))
        for name, edit in edits.items():
            words, keys = rewriting.Words(edit.phrases), [*map(rewriting.folded, edit.phrases)]
            # Looking for the letters first spares most texts the slower search for whole words.
            presence[name] = [
                any(key in folded[row] for key in keys)
                and words.first_in(rewriting.texts_in(value, edit.column)) is not None
                for row, value in values.items()
            ]
        return cls(presence, edits)

    def sparing(self, concepts: Sequence[str]) -> "WordEditor":
        edits = [self.edits[concept] for concept in concepts]
        text = " ".join(phrase for edit in edits for phrase in edit.phrases)
        return replace(self, spared=frozenset(words_in(text.lower())))

    def edited(self, concept: str, row: int, value: Any, rng: np.random.Generator) -> Edited | None:
        edit = self.edits[concept]
        if not (versions := edit.versions(value, rng)):
            return None
        words, controls = rewriting.Words(edit.phrases), {}
        shorter = rewriting.texts_in(versions["without"], edit.column)
        has_it = self.presence.at[row, concept]
        for place, longer in rewriting.texts_in(versions["with"], edit.column).items():
            if longer != shorter[place]:
                count = max(len(words_in(longer)) - len(words_in(shorter[place])), 1)
                others = _other_words(longer, words, self.spared, count, rng)
                if has_it:
                    controls[place] = without(longer, others).strip() or longer
                else:
                    filling = " ".join(longer[start:end] for start, end in others)
                    controls[place] = words.replaced(longer, filling)
        control = rewriting.with_texts(value, controls) if controls else value
        return Edited(versions["without" if has_it else "with"], control, row)

    def edit(self, concepts: Sequence[str], name: str, *, can_put_in: bool = True) -> Edit:
        edits = [self.edits[concept] for concept in concepts]
        places, columns = {edit.where for edit in edits}, {edit.column for edit in edits}
        return Add(
            [phrase for edit in edits for phrase in edit.phrases],
            where=places.pop() if len(places) == 1 else "anywhere",
            column=columns.pop() if len(columns) == 1 else None,
            name=name,
        )


def _other_words(
    text: str, words: rewriting.Words, spared: Collection[str], count: int, rng: np.random.Generator
) -> list[list[int]]:
    """The spans of `count` words in a row, of those outside `words` and, if any are, `spared`."""
    spans = word_spans(text)
    for start, end in words.spans_in(text):
        spans = spans[(spans[:, 1] <= start) | (spans[:, 0] >= end)]
    is_free = [text[start:end].lower() not in spared for start, end in spans]
    spans = spans[is_free] if any(is_free) else spans
    first = rng.integers(max(len(spans) - count, 0) + 1)
    return spans[first : first + count].tolist()


def without(text: str, spans: Sequence[Sequence[int]]) -> str:
    """Each span takes one space with it."""
    for start, end in sorted(map(tuple, spans), reverse=True):
        before, after = text[:start], text[end:]
        text = before[:-1] + after if before.endswith(" ") else before + after.removeprefix(" ")
    return text


def joined(corpus: Corpus, places: Mapping[str, np.ndarray]) -> dict[str, list[Phrase]]:
    """Each concept's phrases, from its `places`. One whose phrases are all others' is left out.

    A phrase belongs to the concept that it fits best, so that no concept is a cause by another's
    words. A word that mostly stands in a longer phrase goes with that.
    """
    proposed = {concept: corpus.phrases_at(pieces) for concept, pieces in places.items()}
    every = {phrase.codes for phrases in proposed.values() for phrase in phrases}
    claims = [(name, corpus.apart_from(one, every)) for name in proposed for one in proposed[name]]
    claims.sort(key=lambda claim: (-len(claim[1].codes), -claim[1].fit))
    is_taken = np.zeros(len(corpus.codes), dtype=bool)
    kept: dict[str, list[Phrase]] = {concept: [] for concept in proposed}
    for concept, phrase in claims:
        if is_taken[phrase.places].mean() < MOSTLY:
            is_taken[corpus.covered_by(phrase)] = True
            kept[concept].append(phrase)
    return {
        concept: sorted(phrases, key=lambda phrase: -phrase.fit)
        for concept, phrases in kept.items()
        if phrases or not proposed[concept]
    }
