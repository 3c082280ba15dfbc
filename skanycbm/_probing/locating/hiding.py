"""Copies of an input, each with one word or one region hidden."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageStat

from skanycbm._data.inputs.texts import word_spans
from skanycbm._report.exhibits import Pictures, Texts
from skanycbm._report.marks import MarkedPicture, MarkedText

WINDOW = 3
"""A hidden region's side, in cells. The network still sees a thing that is only partly hidden."""


@dataclass(frozen=True)
class HiddenWords:
    """Text `row`, of which the network reads the characters in `reach`."""

    texts: Texts
    row: int
    reach: tuple[int, int]
    stand_in: str

    @cached_property
    def spans(self) -> np.ndarray:
        return word_spans(self.texts[self.row])

    @cached_property
    def _is_read(self) -> np.ndarray:
        return (self.spans[:, 1] > self.reach[0]) & (self.spans[:, 0] < self.reach[1])

    def words(self) -> list[str]:
        return [self.texts[self.row][start:end] for start, end in self.spans]

    def copies(self) -> list[Any]:
        source, spans = self.texts.source(self.row), self.spans[self._is_read]
        if isinstance(source, str):
            begin, stop = self.reach
            return [self._joined(source[begin:start], source[end:stop]) for start, end in spans]
        (first, second), shift = source, len(source[0]) + 1
        return [
            (self._joined(first[:start], first[end:]), second)
            if start < shift
            else (first, self._joined(second[: start - shift], second[end - shift :]))
            for start, end in spans
        ]

    def _joined(self, before: str, after: str) -> str:
        # A gap of two spaces would be a token of its own to a byte-level tokenizer.
        joined = before.removesuffix(" ") + after if before else after.removeprefix(" ")
        return joined if joined.strip() else self.stand_in

    def maps(self, falls: np.ndarray) -> np.ndarray:
        """From a line for each copy to a line for each concept."""
        maps = np.zeros((falls.shape[1], len(self.spans)))
        maps[:, self._is_read] = falls.T
        return maps

    def describe(self, place: int) -> dict[str, Any]:
        start, end = self.spans[place].tolist()
        return {"place": place, "word": self.texts[self.row][start:end], "start": start, "end": end}

    def unmarked(self) -> MarkedText:
        return self.texts.show(self.row)


@dataclass(frozen=True)
class HiddenRegions:
    """Picture `row`, cut into `grid` × `grid` cells."""

    pictures: Pictures
    row: int
    grid: int

    def copies(self) -> "_Covered":
        picture = self.pictures.pictures.open(self.row).convert("RGB")
        # Regions overlap, and reach over the edges, so that every cell is in as many of them.
        corners = product(range(1 - WINDOW, self.grid), repeat=2)
        return _Covered(picture, [self._box(picture.size, corner, WINDOW) for corner in corners])

    def maps(self, falls: np.ndarray) -> np.ndarray:
        """A cell has the mean fall of the regions that cover it."""
        count = self.grid + WINDOW - 1
        by_region = falls.T.reshape(-1, count, count)
        return sliding_window_view(by_region, (WINDOW, WINDOW), (1, 2)).mean(axis=(3, 4))

    def describe(self, place: int) -> dict[str, Any]:
        cell, size = divmod(place, self.grid), self.unmarked().thumbnail.size
        box = zip(("left", "top", "right", "bottom"), self._box(size, cell, 1), strict=True)
        return {"place": cell, **dict(box)}

    def unmarked(self) -> MarkedPicture:
        return self.pictures.show(self.row)

    def _box(self, size: tuple[int, int], corner: Sequence[int], side: int) -> tuple[int, ...]:
        row, column = corner
        cells = np.array([column, row, column + side, row + side]).clip(0, self.grid)
        return tuple((cells * np.tile(size, 2) / self.grid).round().astype(int).tolist())


class _Covered:
    """Copies of a picture with a box in its mean colour, each made when it is asked for."""

    def __init__(self, picture: Image.Image, boxes: Sequence[Any]) -> None:
        self.picture, self.boxes = picture, boxes
        self.colour = tuple(round(mean) for mean in ImageStat.Stat(picture).mean)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: int) -> Image.Image:
        copy = self.picture.copy()
        copy.paste(self.colour, self.boxes[index])
        return copy


Hidden = HiddenWords | HiddenRegions
