"""The page of a dictionary's concepts, for a reader who does not program."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from skanycbm._discovery.dictionary.gallery import Gallery
from skanycbm._messages.wording import percent
from skanycbm._report.marks import Card, Marked
from skanycbm._report.page import Page, Section

HOW_TO_READ = (
    "Each card is a pattern that the model's layer keeps apart from others. It shows the inputs in "
    "which the pattern is strongest, and some middling ones, with its place marked in yellow "
    "where that is known. If the middling ones fit too, you have understood it.",
    "Stability says how well the pattern came back when the search was repeated on other inputs: 1 "
    "is the same pattern. A name's fit runs from 0 to 1 too, and was measured on inputs that did "
    "not choose the name.",
    "The concepts and their names are model-labelled, so trust the examples over a name. That the "
    "layer holds a pattern does not show that the model uses it.",
)
MINOR = "These repeat another concept, or are only punctuation or a place in the input."


def frequency(share: float) -> str:
    return f"In {percent(share)} of inputs"


def card(line: Any, examples: Mapping[str, Sequence[Marked]]) -> Card:
    """From one line of the gallery's table."""
    facts = [frequency(line.frequency)]
    if pd.notna(line.stability):
        facts.append(f"stability {line.stability:.2f}")
    if pd.notna(line.name_score):
        facts.append(f"name's fit {line.name_score:.2f}")
    note = line.note.capitalize()
    if line.duplicate_of and not note:
        note = f"In nearly the same inputs as “{line.duplicate_of}”"
    return Card(line.concept, " · ".join(facts), list(examples.items()), note)


def page(gallery: Gallery, cards: Mapping[str, Card]) -> Page:
    table, n_samples = gallery.table, gallery.n_samples
    lead = f"A search of {n_samples:,} inputs, without any labels, found {len(table):,} concepts."
    if n_named := table["name_score"].count():
        lead += f" A name fits {n_named:,} of them."
    main = [shown for shown in cards.values() if not shown.note]
    minor = [shown for shown in cards.values() if shown.note]
    sections = [Section("How to read this page", HOW_TO_READ), Section("Concepts", cards=main)]
    if minor:
        sections.append(Section("Less telling concepts", [MINOR], cards=minor))
    return Page("What has the model learnt?", lead, sections, gallery.cautions)
