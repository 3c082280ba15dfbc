"""An input as reports and plots show it: a text with marked words, a picture with marked cells."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

MARKED = 0.5
"""The strength from which a cell is marked."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""


@dataclass(frozen=True)
class MarkedText:
    """`marks` has a start, an end and a strength up to 1 for each marked stretch."""

    text: str
    caption: str
    marks: Sequence[tuple[int, int, float]] = ()

    def pieces(self, length: int) -> list[tuple[str, float]]:
        """About `length` characters around the strongest mark, as stretches and strengths."""
        first, last = self._window(length)
        strengths = np.zeros(last - first)
        for start, end, strength in self.marks:
            stretch = strengths[max(start - first, 0) : max(end - first, 0)]
            np.maximum(stretch, strength, out=stretch)
        cuts = [0, *(np.flatnonzero(np.diff(strengths)) + 1), len(strengths)]
        pieces = [
            (self.text[first + start : first + end], float(strengths[start]))
            for start, end in pairwise(cuts)
            if end > start
        ]
        before = [("… ", 0.0)] if first > 0 else []
        after = [(" …", 0.0)] if last < len(self.text) else []
        return [*before, *pieces, *after]

    def _window(self, length: int) -> tuple[int, int]:
        """It is cut at spaces, where there are any."""
        start, end, _ = max(self.marks, key=lambda mark: mark[2], default=(0, 0, 0))
        first = max(min((start + end - length) // 2, len(self.text) - length), 0)
        last = min(first + length, len(self.text))
        if first > 0 and (space := self.text.find(" ", first, start)) >= 0:
            first = space + 1
        if last < len(self.text) and (space := self.text.rfind(" ", end, last)) > first:
            last = space
        return first, last


@dataclass(frozen=True)
class Thumbnail:
    """A small copy of a picture, as WebP. `size` is that of the upright original."""

    encoded: bytes = field(repr=False)
    size: tuple[int, int]


@dataclass(frozen=True, eq=False)
class MarkedPicture:
    """`strengths` is a grid over `box`, in the original's pixels; by default over all of it."""

    thumbnail: Thumbnail
    caption: str
    strengths: np.ndarray | None = None
    box: Box | None = None

    def cells(self) -> list[Box]:
        """The marked ones."""
        if self.strengths is None:
            return []
        xs, ys = self._lines(self.strengths)
        places = np.argwhere(self.strengths >= MARKED)
        return [(xs[j], ys[i], xs[j + 1], ys[i + 1]) for i, j in places]

    def outline(self) -> list[Box]:
        """The ends of each line between a marked cell and what is not marked."""
        if self.strengths is None:
            return []
        (xs, ys), marked = self._lines(self.strengths), np.pad(self.strengths >= MARKED, 1)
        across = np.argwhere(np.diff(marked[:, 1:-1], axis=0))
        down = np.argwhere(np.diff(marked[1:-1], axis=1))
        return [
            *((xs[j], ys[i], xs[j + 1], ys[i]) for i, j in across),
            *((xs[j], ys[i], xs[j], ys[i + 1]) for i, j in down),
        ]

    def _lines(self, grid: np.ndarray) -> tuple[list[float], list[float]]:
        left, top, right, bottom = self.box or (0, 0, *self.thumbnail.size)
        xs = np.linspace(left, right, grid.shape[1] + 1)
        ys = np.linspace(top, bottom, grid.shape[0] + 1)
        return xs.round(1).tolist(), ys.round(1).tolist()


Marked = MarkedText | MarkedPicture


@dataclass(frozen=True)
class Bar:
    """A signed number beside its name, perhaps with a picture and a link to a card's `anchor`."""

    name: str
    value: float
    picture: Marked | None = None
    link: str | None = None


@dataclass(frozen=True)
class Card:
    """One thing in a report: a title, a line of facts, examples under their headings, and bars."""

    title: str
    facts: str = ""
    examples: Sequence[tuple[str, Sequence[Marked]]] = ()
    note: str = ""
    text_length: int = 110
    """The characters that are shown of a text."""
    bars: Sequence[Bar] = ()
    anchor: str | None = None
    is_comparison: bool = False
    """Whether the examples are versions of one input, which stand side by side."""
    commands: Sequence[tuple[str, str]] = ()
    """What each is for, and its code."""
    more: "Card | None" = None
    """What is folded away, under its title."""

    def pictures(self) -> list[MarkedPicture]:
        shown = [marked for _, examples in self.examples for marked in examples]
        shown += [bar.picture for bar in self.bars if bar.picture is not None]
        shown += [] if self.more is None else self.more.pictures()
        return [marked for marked in shown if isinstance(marked, MarkedPicture)]
