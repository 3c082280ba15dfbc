"""A dictionary's concepts, each with its examples, and their page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from skanycbm._data.copies import with_copies
from skanycbm._discovery.dictionary import tokens
from skanycbm._discovery.dictionary.directions import PRESENT, DictionaryReading
from skanycbm._messages.arguments import as_list, check_option
from skanycbm._messages.wording import counted, percent
from skanycbm._report.exhibits import Exhibits, Pictures, Texts
from skanycbm._report.marks import Card, Marked, MarkedText
from skanycbm._report.page import Page, Section
from skanycbm._report.result import Overview, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

N_STRONGEST, N_MIDDLING = 6, 3

SHOWN = 10
"""Concepts that `repr` lists."""

CARDS = (
    "Each card is a pattern that the model's layer keeps apart from others. It shows the inputs in "
    "which the pattern is strongest, and some middling ones, with its place marked in yellow "
    "where that is known. If the middling ones fit too, you have understood it."
)
SCORES = (
    "Stability says how well the pattern came back when the search was repeated on other inputs: 1 "
    "is the same pattern. A name's fit runs from 0 to 1 too, and was measured on inputs that did "
    "not choose the name."
)
LIMITS = (
    "The concepts and their names are model-labelled, so trust the examples over a name. That the "
    "layer holds a pattern does not show that the model uses it."
)
MINOR = "These repeat another concept, or are only punctuation or a place in the input."


@dataclass(frozen=True, repr=False, eq=False)
class Gallery(Result):
    """What `ConceptDictionary.gallery` found.

    Attributes
    ----------
    table : DataFrame
        One row per ``concept``, the most stable first. ``frequency`` is the share of the samples in
        which it is present. ``name_score`` is its correlation with its name in held-out samples;
        blank if it has a number, or a name of yours. Last come those that are a ``duplicate_of``
        another, and those whose ``note`` says that they are only punctuation or a position.
    examples : DataFrame
        Each ``concept``'s examples of each ``kind``, "strongest" or "middling": the ``sample``,
        which counts the rows of `label`, the ``row`` of X with the strongest place, and the
        ``value`` there.
    n_samples : int
        The number of samples that were searched.
    """

    examples: pd.DataFrame
    n_samples: int
    _shown: Sequence[Marked] = ()
    """One for each of `examples`."""

    def plot(self, ax: "Axes | None" = None, *, concepts: Any = None) -> "Axes":
        """Draw a row of the strongest examples for each of a few concepts.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure, sized to fit.
        concepts : str or list of str, default=None
            By default the first six.
        """
        from skanycbm._report.marks_plot import plot_strongest

        cards = cards_of(self)
        wanted = list(cards)[:6] if concepts is None else as_list(concepts)
        for name in wanted:
            check_option("concepts", name, list(cards))
        return plot_strongest(ax, [cards[name] for name in wanted])

    def _page(self) -> Page:
        table, n_samples, cards = self.table, self.n_samples, cards_of(self).values()
        lead = (
            f"A search of {n_samples:,} inputs, without any labels, found {len(table):,} concepts."
        )
        if n_named := table["name_score"].count():
            lead += f" A name fits {n_named:,} of them."
        main = [shown for shown in cards if not shown.note]
        minor = [shown for shown in cards if shown.note]
        sections = [Section("How to read this page", [CARDS, SCORES, LIMITS])]
        sections.append(Section("Concepts", cards=main))
        if minor:
            sections.append(Section("Less telling concepts", [MINOR], cards=minor))
        return Page("What has the model learnt?", lead, sections, self.cautions)

    def _overview(self) -> Overview:
        size = f"{counted(len(self.table), 'concept')} in {counted(self.n_samples, 'sample')}"
        headline = f"Gallery: {size}; {self.table['name_score'].count()} with a scored name"
        return Overview(headline, self.table.iloc[:SHOWN, :4], len(self.table), digits=2)


def cards_of(gallery: Gallery) -> dict[str, Card]:
    """By name, in the order of the table."""
    shown: dict[str, dict[str, list[Marked]]] = {name: {} for name in gallery.table["concept"]}
    for line, marked in zip(gallery.examples.itertuples(), gallery._shown, strict=True):  # noqa: SLF001
        shown[line.concept].setdefault(line.kind.capitalize(), []).append(marked)
    return {line.concept: _card(line, shown[line.concept]) for line in gallery.table.itertuples()}


def frequency(share: float) -> str:
    return f"In {percent(share)} of inputs"


def _card(line: Any, examples: Mapping[str, Sequence[Marked]]) -> Card:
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


def make_gallery(
    reading: DictionaryReading,
    facts: Mapping[str, np.ndarray],
    exhibits: Exhibits | None,
    groups: np.ndarray,
) -> Gallery:
    """`facts` has the columns concept, name_score and stability."""
    texts = exhibits if isinstance(exhibits, Texts) else None
    table, (values, rows) = describe(reading, facts, texts), reading.strongest
    if texts is not None:
        groups = with_copies(groups, [texts[row] for row in reading.first_rows])
    chosen = [
        (concept, kind, sample)
        for concept in table.index
        for kind, sample in choose_examples(values[:, concept], groups)
    ]
    examples = pd.DataFrame(
        [(facts["concept"][c], kind, s, rows[s, c], values[s, c]) for c, kind, s in chosen],
        columns=["concept", "kind", "sample", "row", "value"],
    )
    if isinstance(exhibits, Pictures):
        exhibits.prepare(examples["row"].to_numpy(int))
    shown: list[Marked] = [
        MarkedText(f"Sample {sample}", "")
        if exhibits is None
        else tokens.show(reading, exhibits, sample, concept)
        for concept, _, sample in chosen
    ]
    return Gallery(table.reset_index(drop=True), examples, len(values), shown)


def describe(
    reading: DictionaryReading, facts: Mapping[str, np.ndarray], texts: Texts | None
) -> pd.DataFrame:
    """The gallery's table, indexed by each concept's place in the dictionary."""
    values, note = reading.strongest.values, np.array(tokens.notes_of(reading, texts), dtype=object)
    order = np.lexsort((-np.nan_to_num(facts["stability"]), note != ""))
    originals = tokens.originals(values, order)
    is_duplicate = (originals != np.arange(len(order))) & (note != tokens.ABSENT)
    table = pd.DataFrame(facts).assign(
        frequency=(values >= PRESENT).mean(axis=0),
        duplicate_of=np.where(is_duplicate, facts["concept"][originals], ""),
        note=note,
    )
    return table.iloc[order[np.lexsort((is_duplicate[order], note[order] != ""))]]


def choose_examples(values: np.ndarray, groups: np.ndarray) -> list[tuple[str, int]]:
    """Of the samples that have the concept, one from a group: the top, and the middle."""
    ranked = np.flatnonzero(values >= PRESENT)
    ranked = ranked[np.argsort(-values[ranked], kind="stable")]
    ranked = ranked[np.sort(np.unique(groups[ranked], return_index=True)[1])]
    middle = max((len(ranked) - N_MIDDLING) // 2, N_STRONGEST)
    return [
        *(("strongest", sample) for sample in ranked[:N_STRONGEST]),
        *(("middling", sample) for sample in ranked[middle : middle + N_MIDDLING]),
    ]
