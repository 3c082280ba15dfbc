"""The pictures of an extraction, and the part of each that the processor keeps."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image

from skanycbm._blackbox.extraction.sources import Batch, Source
from skanycbm._blackbox.network.processing import Processed, Processing
from skanycbm._data.inputs.pictures import PictureList
from skanycbm._numerics.threads import one_thread_each


class PictureSource(Source):
    """With `has_cells`, each batch knows which part of its pictures the model sees."""

    feed: Processing

    def __init__(
        self,
        pictures: PictureList,
        processor: Any,
        module: torch.nn.Module,
        batch_size: Any,
        has_cells: bool = False,
    ) -> None:
        super().__init__(Processing(processor, module), len(pictures), batch_size)
        self.pictures, self.has_cells = pictures, has_cells

    @cached_property
    def seen_box(self) -> Any:
        """Made late, since it refers to this source, whose pictures it would keep in memory."""
        return lru_cache(maxsize=4096)(self._seen_box)

    def members(self, samples: list[int]) -> list[Processed]:
        return self.feed.process(self.pictures, samples)

    def describe(self, members: list[Processed]) -> Batch:
        samples = np.array([picture.sample for picture in members])
        if not self.has_cells:
            return Batch(samples)
        sizes = [picture.size for picture in members]
        with one_thread_each() as parallel:
            boxes = np.array(list(parallel(self.seen_box, sizes)))
        reductions = np.divide([picture.full_size for picture in members], sizes)
        return Batch(samples, boxes * np.tile(reductions, 2))

    def _seen_box(self, size: tuple[int, int]) -> np.ndarray:
        """The left, top, right and bottom of what the processor keeps of a picture of this size.

        It is shown one whose green is the distance from the top, and whose red and blue are that
        from the left, as shares of the whole. For a model of grey pictures, that takes two.
        """
        ramp = Image.linear_gradient("L")
        down = ramp.resize(size, Image.Resampling.BILINEAR)
        across = ramp.transpose(Image.Transpose.TRANSPOSE).resize(size, Image.Resampling.BILINEAR)
        if self.feed.n_channels == 1:
            seen = np.concatenate([self.feed.pixels(grey) for grey in (across, down, across)])
        else:
            seen = self.feed.pixels(Image.merge("RGB", [across, down, across]))
        if seen.ndim != 3 or len(seen) != 3:
            return np.full(4, np.nan)
        black, white = self._extremes
        with np.errstate(divide="ignore", invalid="ignore"):
            shares = (255 * (seen - black) / (white - black) + 0.5) / 256
        _, height, width = shares.shape
        left, right = _ends(shares[0, height // 2])
        top, bottom = _ends(shares[1, :, width // 2])
        return np.array([left, top, right, bottom]) * np.tile(size, 2)

    @cached_property
    def _extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """What black and white become in each channel."""
        black, white = (self.feed.pixels(Image.new("L", (64, 64), level)) for level in (0, 255))
        middle = np.s_[:, black.shape[1] // 2, black.shape[2] // 2, None, None]
        return black[middle], white[middle]


def _ends(line: np.ndarray) -> tuple[float, float]:
    """The values at both edges of a rising line, or NaN. Its flat ends are padding."""
    rising = np.flatnonzero((line != line[0]) & (line != line[-1]))
    if len(rising) < 2 or not np.isfinite(line).all():
        return np.nan, np.nan
    slope, first = np.polyfit(rising + 0.5, line[rising], 1)
    return (first, first + slope * len(line)) if slope > 0 else (np.nan, np.nan)
