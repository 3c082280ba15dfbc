"""Editing pictures: a concept's patches are covered or pasted, and others for the control."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from skanycbm._blackbox.running.keys import key_of
from skanycbm._data.inputs.pictures import FULL_SIZE, PictureList
from skanycbm._editing.checking.versions import Inputs
from skanycbm._editing.edits import layers
from skanycbm._editing.edits.cover import Cover, Mark, cut_out, region_of
from skanycbm._editing.edits.kinds import Edit, Paste
from skanycbm._explain.editors.base import Edited, Editor
from skanycbm._numerics.stats.folded import correlations
from skanycbm._report.marks import Box

N_DONORS, N_FILLERS, N_TWINS = 16, 8, 8

LONGEST_SIDE = 512
"""Of a picture that an edit keeps."""

LARGEST_MARK = 0.3
"""Pasting a larger share of a picture would hide what that shows."""

WHOLE = np.array([0.0, 0, 1, 1])

TOGETHER = 0.7
"""The least correlation, over the pictures, of two parts of one mark."""

TOUCHING = np.ones((3, 3), dtype=bool)


@dataclass(frozen=True, eq=False, repr=False)
class RegionEditor(Editor):
    """Each patch belongs to its nearest concept, since a threshold leaves most of a background."""

    pictures: Any
    """As the user gave them."""
    are_arrays: bool
    levels: layers.Levels
    grids: Mapping[int, np.ndarray]
    """By row, each patch's concept, as a position among the columns of `presence`, or −1."""
    boxes: Mapping[int, Box | None]
    """The pixels that each grid spans, if it is not all of them."""
    strengths: pd.DataFrame
    """Like `presence`, with the value of each concept's strongest patch."""
    outputs: pd.DataFrame
    """The model's, by row."""
    _sizes: dict[int, tuple[int, int]] = field(default_factory=dict)
    _keys: dict[int, str] = field(default_factory=dict)
    _orders: dict[tuple[str, ...], list[int]] = field(default_factory=dict)

    def edited(self, concept: str, row: int, value: Any, rng: np.random.Generator) -> Edited | None:
        """The control has the same mask in the same place, but a `_twin` for the picture with it.

        A mask takes some of what lies around a mark, and elsewhere that would matter less.
        """
        if self.presence.at[row, concept]:
            if (twin := self._twin(concept, row, rng)) is None:
                return None
            cells, box = self._cells([concept], row), self._box(row)
            filler = self._image(rng.choice(self._fillers([concept])))

            def covered(picture: Any) -> Any:
                cover = cut_out(filler.resize(layers.size_of(picture)), cells, box)
                return layers.pasted(picture, cover, self.levels)

            return Edited(covered(value), covered(self._open(twin)), control_row=twin)
        if not (donors := self._donors([concept])):
            return None
        sizes = [self._size(donor) for donor in donors]
        donor = donors[rng.choice(layers.nearest_in_shape(sizes, layers.size_of(value)))]
        # All draws start alike, and so both marks get the place that a check gives the first.
        twin = self._twin(concept, donor, copy.deepcopy(rng))
        marks = [self._mark([concept], donor, source) for source in (donor, twin)]
        pastes = [Paste(mark, size=1, levels=self.levels) for mark in marks]
        version, control = (paste.versions(value, copy.deepcopy(rng))["with"] for paste in pastes)
        return Edited(version, control, row)

    def _twin(self, concept: str, row: int, rng: np.random.Generator) -> int | None:
        """A picture that lacks the concept, and gets about the outputs that this one gets."""
        lacking = self.outputs[~self.presence[concept]]
        gaps = (lacking - self.outputs.loc[row]).abs().sum(axis=1)
        # Where few are like it, one with the other answer would show nothing of what a cover adds.
        nearest = gaps[gaps <= (gaps.min() + gaps.max()) / 2].nsmallest(N_TWINS).index
        return int(rng.choice(nearest)) if len(nearest) else None

    def edit(self, concepts: Sequence[str], name: str, *, can_put_in: bool = True) -> Edit:
        """A mark is also pasted, which works on any picture. A larger region is only covered."""
        donors = self._donors(concepts)
        area = np.mean([self._cells(concepts, row).mean() for row in donors] or 1)
        if not can_put_in or area > LARGEST_MARK:
            return self.cover(concepts, name, self._fillers(concepts))
        is_present = self.presence[list(concepts)].any(axis=1)
        return Mark(
            [self._mark(concepts, donor, donor) for donor in donors],
            fillers=[self._image(row) for row in self._fillers(concepts)],
            regions=self._regions(concepts, self.presence.index[is_present]),
            size=1,
            levels=self.levels,
            name=name,
        )

    def cover(self, concepts: Sequence[str], name: str, fillers: Sequence[int]) -> Cover:
        pictures = [self._image(row) for row in fillers]
        regions = self._regions(concepts, self.grids)
        return Cover(pictures, regions=regions, levels=self.levels, name=name)

    def _regions(self, concepts: Sequence[str], rows: Iterable[int]) -> dict[str, Any]:
        cells = {row: self._cells(concepts, row) for row in rows}
        return {
            self._key(row): region_of(region, self._box(row))
            for row, region in cells.items()
            if region.any()
        }

    def marks_in(self, row: int, concepts: Sequence[str]) -> Any:
        """The cells of those of the concepts that a picture has, and the box of their grid."""
        present = [concept for concept in concepts if self.presence.at[row, concept]]
        return {name: self._cells([name], row) for name in present}, self._box(row)

    def by_area(self, concepts: Sequence[str]) -> list[int]:
        """The rows, from the one with the least of these concepts to the one with the most."""
        if (key := tuple(concepts)) not in self._orders:
            wanted = self.presence.columns.get_indexer(pd.Index(concepts))
            areas = {row: np.isin(grid, wanted).mean() for row, grid in self.grids.items()}
            self._orders[key] = sorted(areas, key=areas.__getitem__)
        return self._orders[key]

    def _fillers(self, concepts: Sequence[str]) -> list[int]:
        return self.by_area(concepts)[:N_FILLERS]

    def _donors(self, concepts: Sequence[str]) -> list[int]:
        is_present = self.presence[list(concepts)].any(axis=1)
        strengths = self.strengths.loc[is_present, list(concepts)].max(axis=1)
        return strengths.nlargest(N_DONORS).index.tolist()

    def _cells(self, concepts: Sequence[str], row: int) -> np.ndarray:
        return np.isin(self.grids[row], self.presence.columns.get_indexer(pd.Index(concepts)))

    def _mark(self, concepts: Sequence[str], row: int, source: Any) -> Image.Image:
        """A whole picture, transparent but for where `row` has the concept. It shows `source`."""
        image = self._image(row)
        if source != row:
            image = self._image(source).resize(image.size)
        return cut_out(image, self._cells(concepts, row), self._box(row))

    def _open(self, row: int) -> Any:
        return Inputs(self.pictures, has_processor=not self.are_arrays)[row]

    def _key(self, row: int) -> str:
        if row not in self._keys:
            self._keys[row] = key_of(self._open(row))
        return self._keys[row]

    def _size(self, row: int) -> tuple[int, int]:
        if row not in self._sizes:
            self._sizes[row] = PictureList(self.pictures, "inputs").preview(row, 1).info[FULL_SIZE]
        return self._sizes[row]

    def _image(self, row: int) -> Image.Image:
        image = layers.as_image(self._open(row), self.levels)
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        return image

    def _box(self, row: int) -> np.ndarray:
        """As shares of the picture."""
        return WHOLE if (box := self.boxes[row]) is None else np.divide(box, 2 * self._size(row))


def leads_of(grids: Sequence[np.ndarray], has_it: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """For each concept, the one that stands for its mark; −1 for one that is not `kept`.

    Concepts make one mark if they are in the same pictures, and touch in most of those.
    """
    together = correlations(has_it[:, kept], has_it[:, kept].astype(float))
    are_joined = np.zeros_like(together, dtype=bool)
    for pair in np.argwhere(np.triu(together >= TOGETHER, 1)):
        first, second = kept[pair]
        touch = [
            (ndimage.binary_dilation(grids[row] == first, TOUCHING) & (grids[row] == second)).any()
            for row in np.flatnonzero(has_it[:, first] & has_it[:, second]).tolist()
        ]
        are_joined[tuple(pair)] = np.mean(touch) >= 0.5
    marks, leads = connected_components(are_joined, directed=False)[1], np.full(has_it.shape[1], -1)
    sizes = np.bincount(np.concatenate(grids, axis=None), minlength=len(leads))
    for members in (kept[marks == mark] for mark in np.unique(marks)):
        leads[members] = members[sizes[members].argmax()]
    return leads
