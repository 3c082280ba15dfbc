"""The result of `locate`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from skanycbm._data.inputs.texts import word_spans
from skanycbm._messages.arguments import as_list, check_option
from skanycbm._messages.wording import brief, counted
from skanycbm._report.marks import Card, Marked, MarkedPicture
from skanycbm._report.page import Page, Section
from skanycbm._report.result import Overview, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FAINTEST = 0.2
"""Of the strongest fall, the least that is marked in a text."""

SHOWN, MOST_DRAWN, MOST_IN_REPORT = 10, 6, 600

HOW_TO_READ = (
    "One word or region was hidden at a time, and the network was run again. The marks show where "
    "that lowered the concept most. Each card marks its own strongest place, so look at the "
    "numbers too: with a small fall, or a concept that is hardly read, the place means little.",
    "A mark shows what the concept is read from. That need not be what its name says, and it does "
    "not show that the network's answer depends on it.",
)


@dataclass(frozen=True, repr=False, eq=False)
class Locations(Result):
    """What `locate` found.

    Attributes
    ----------
    table : DataFrame
        One row per ``input`` and ``concept``, with its ``reading`` in the whole input, and the
        greatest ``fall`` in its log-odds. ``place`` is where that is in the map. For texts,
        ``word``, ``start`` and ``end`` give its characters; for pictures, ``left``, ``top``,
        ``right`` and ``bottom`` give its cell in pixels.
    maps : list of dict
        ``maps[i][concept]`` has the fall for each of ``words[i]``, or for each cell of picture
        ``i``. A negative one speaks against the concept. Words that were truncated have 0.
    words : list of list of str, or None
        Each text's words; None for pictures.
    """

    maps: list[dict[str, np.ndarray]]
    words: list[list[str]] | None
    _inputs: Sequence[Marked]
    """Without marks."""

    def plot(self, ax: "Axes | None" = None, *, inputs: Any = None, concepts: Any = None) -> "Axes":
        """Draw some inputs for each of some concepts, with the places marked.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; by default a new figure, sized to fit.
        inputs : int or list of int, default=None
            By default the first six pictures, or three texts.
        concepts : str or list of str, default=None
            By default the six that those inputs have most of.
        """
        from skanycbm._report.marks_plot import MOST_TEXTS, plot_rows

        every = range(len(self.maps))
        first = every[: MOST_DRAWN if self.words is None else MOST_TEXTS]
        rows = list(first) if inputs is None else np.atleast_1d(inputs).tolist()
        if not rows or not all(row in every for row in rows):
            raise ValueError(f"inputs={brief(inputs)} is not valid. Pass 0 to {len(every) - 1}.")
        if concepts is None:
            readings = self.table[self.table["input"].isin(rows)].groupby("concept", sort=False)
            concepts = readings["reading"].max().nlargest(MOST_DRAWN).index
        names = as_list(concepts)
        for name in names:
            check_option("concepts", name, list(self.maps[0]))
        return plot_rows(ax, [(name, [marked(self, row, name) for row in rows]) for name in names])

    def _page(self) -> Page:
        shown = self.table.nlargest(MOST_IN_REPORT, "fall")
        sections = [Section("How to read this page", HOW_TO_READ)]
        for name in [name for name in self.maps[0] if name in set(shown["concept"])]:
            lines = shown[shown["concept"] == name].itertuples()
            sections.append(Section(name, cards=[self._card(line) for line in lines]))
        lead = f"{self._size()}, with the greatest fall first."
        if len(shown) < len(self.table):
            lead += f" Of the {len(self.table):,} maps, the {len(shown)} strongest are shown."
        return Page("Where is each concept?", lead, sections, self.cautions)

    def _card(self, line: Any) -> Card:
        shown = marked(self, line.input, line.concept)
        facts = f"Read as {line.reading:.2f} · greatest fall {line.fall:.2f}"
        return Card(shown.caption, facts, [("", [shown])], text_length=600)

    def _size(self) -> str:
        inputs = counted(len(self.maps), "picture" if self.words is None else "text")
        return f"{counted(len(self.maps[0]), 'concept')} in {inputs}"

    def _overview(self) -> Overview:
        place = "word" if "word" in self.table else "place"
        first = self.table.nlargest(SHOWN, "fall")[["input", "concept", "reading", "fall", place]]
        return Overview(f"Locations: {self._size()}", first, len(self.table), digits=2)


def marked(locations: Locations, row: int, concept: str) -> Marked:
    """An input, marked where the concept falls most."""
    plain, falls = locations._inputs[row], locations.maps[row][concept]  # noqa: SLF001
    shares = falls / greatest if (greatest := falls.max(initial=0)) > 0 else np.zeros_like(falls)
    if isinstance(plain, MarkedPicture):
        return replace(plain, strengths=shares)
    spans = zip(word_spans(plain.text).tolist(), shares.tolist(), strict=True)
    return replace(plain, marks=[(*span, share) for span, share in spans if share >= FAINTEST])
