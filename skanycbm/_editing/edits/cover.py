"""The edits that take a region out of pictures in which that has been located."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from skanycbm._blackbox.running.keys import key_of
from skanycbm._editing.edits import layers
from skanycbm._editing.edits.kinds import Paste, png_files
from skanycbm._messages.arguments import Rule, check_value, is_finite

INSIDE, OUTSIDE = "#", "."


@dataclass(eq=False)
class Cover(Paste):
    """Each known picture as it is, and with its region covered by that part of one of `pictures`.

    `regions` has an entry for each picture's digest. Its "box" gives the left, top, right and
    bottom of a grid, as shares of the picture, and its "cells" draw the region in that grid.
    """

    _: KW_ONLY
    regions: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_value("regions", self.regions, Rule(_are_regions, "those that an explanation wrote"))

    @property
    def action(self) -> str:
        return f"Covering \u2018{self.name}\u2019"

    def versions(self, value: Any, rng: np.random.Generator) -> dict[str, Any]:
        if (region := self.regions.get(key_of(value))) is None:
            return {}
        cells = np.array([[cell == INSIDE for cell in line] for line in region["cells"]])
        filler = self.pictures[rng.integers(len(self.pictures))]
        layer = cut_out(filler.resize(layers.size_of(value)), cells, region["box"])
        return {"with": value, "without": layers.pasted(value, layer, self.levels)}

    def _stored(self, stem: str) -> tuple[dict[str, Any], dict[str, bytes]]:
        arguments, files = super()._stored(stem)
        return arguments | {"where": None, "regions": self.regions}, files


@dataclass(eq=False)
class Mark(Paste):
    """A `Paste` of marks that were cut out of pictures. A picture known to have one loses it.

    A cut-out is never quite the mark, so a model could learn to ignore the one and still use the
    other. `fillers` and `regions` are those of a `Cover`.
    """

    _: KW_ONLY
    fillers: Any = field(default=None, repr=False)
    regions: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.fillers:
            raise ValueError(
                "A mark needs the fillers and regions that an explanation wrote. For a picture "
                "of your own, use a paste."
            )
        self._cover = Cover(self.fillers, regions=self.regions, levels=self.levels)
        self.fillers = self._cover.pictures

    @property
    def action(self) -> str:
        return f"Pasting or covering \u2018{self.name}\u2019"

    def knows(self, picture: Any) -> bool:
        """Whether the explanation found the real mark in it."""
        return key_of(picture) in self.regions

    def versions(self, value: Any, rng: np.random.Generator) -> dict[str, Any]:
        if covered := self._cover.versions(value, rng):
            return dict(reversed(covered.items()))
        return super().versions(value, rng)

    def _stored(self, stem: str) -> tuple[dict[str, Any], dict[str, bytes]]:
        arguments, marks = super()._stored(stem)
        fillers = png_files(self.fillers, f"{stem}.filler")
        return arguments | {"fillers": list(fillers), "regions": self.regions}, marks | fillers


def region_of(cells: np.ndarray, box: np.ndarray) -> dict[str, Any]:
    """An entry of `regions`."""
    lines = ["".join(line) for line in np.where(cells, INSIDE, OUTSIDE)]
    return {"box": box.tolist(), "cells": lines}


def cut_out(picture: Image.Image, cells: np.ndarray, box: Any) -> Image.Image:
    """The picture, transparent except for these cells. It fades out within a quarter of a cell."""
    left, top, right, bottom = np.round(np.multiply(box, 2 * picture.size)).astype(int).tolist()
    grid = Image.fromarray(cells.astype(np.float32))
    ramp = grid.resize((max(right - left, 1), max(bottom - top, 1)), Image.Resampling.BILINEAR)
    alpha = Image.new("L", picture.size)
    opacity = (4 * np.asarray(ramp) - 1).clip(0, 1)
    alpha.paste(Image.fromarray((255 * opacity).astype(np.uint8)), (left, top))
    # What is transparent is also black, so that a saved mark holds nothing else of the picture.
    layer = Image.new("RGB", picture.size)
    layer.paste(picture, mask=alpha.point(lambda level: 255 * (level > 0)))
    layer.putalpha(alpha)
    return layer


def _are_regions(regions: Any) -> bool:
    def is_region(region: Any) -> bool:
        box, lines = region["box"], region["cells"]
        is_box = len(box) == 4 and all(is_finite(edge) and abs(edge) < 10 for edge in box)
        is_grid = isinstance(lines, list) and len(set(map(len, lines))) == 1
        is_drawn = set("".join(lines)) - {OUTSIDE} == {INSIDE}
        return is_box and box[0] < box[2] and box[1] < box[3] and is_grid and is_drawn

    try:
        return all(map(is_region, regions.values()))
    except (AttributeError, KeyError, TypeError):
        return False
