"""Pictures as batches of pixels. Each is processed alone, so that none is padded to fit another."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.utils.data import default_collate

from skanycbm._blackbox.extraction.sources import Batch, Source
from skanycbm._blackbox.network import huggingface, modes
from skanycbm._blackbox.network.batches import map_tensors, tensors_in
from skanycbm._data.inputs.pictures import FULL_SIZE, PictureList
from skanycbm._messages.arguments import COUNT, check_value
from skanycbm._messages.wording import brief
from skanycbm._numerics.threads import one_thread_each


class Processed(NamedTuple):
    sample: int
    inputs: Any
    size: tuple[int, int]
    full_size: tuple[int, int]

    def shapes(self) -> list[torch.Size]:
        return [tensor.shape for tensor in tensors_in(self.inputs)]

    def in_full(self, box: np.ndarray) -> np.ndarray:
        """A box in the pixels that the picture had before it was reduced."""
        return box * np.tile(np.divide(self.full_size, self.size), 2)


class PictureSource(Source):
    """With `has_cells`, each batch knows which part of its pictures the model sees."""

    n_samples: int

    def __init__(
        self,
        pictures: PictureList,
        processor: Any,
        module: torch.nn.Module,
        batch_size: Any,
        has_cells: bool,
    ) -> None:
        if not callable(processor) or huggingface.is_tokenizer(processor):
            raise TypeError(
                f"processor={brief(processor)} does not process pictures. Pass "
                "AutoImageProcessor.from_pretrained(name), or a function from a PIL image to a "
                "tensor."
            )
        check_value("batch_size", batch_size, COUNT)
        self.pictures, self.n_samples = pictures, len(pictures)
        self.batch_size, self.has_cells = batch_size, has_cells
        self.transform = huggingface.as_transform(processor)
        self.side = huggingface.resized_side(processor)
        self.dtype = modes.dtype_of(module)
        self.seen_box = lru_cache(maxsize=4096)(self._seen_box)

    def __iter__(self) -> Iterator[Batch]:
        return self.batches_of(range(self.n_samples))

    def batches_of(self, rows: Sequence[int]) -> Iterator[Batch]:
        for start in range(0, len(rows), self.batch_size):
            samples = rows[start : start + self.batch_size]
            with one_thread_each() as parallel:
                processed = list(parallel(self._process, samples))
                sizes = [picture.size for picture in processed] if self.has_cells else []
                boxes = dict(zip(sizes, parallel(self.seen_box, sizes), strict=True))
            for _, alike in groupby(processed, Processed.shapes):
                yield self._batch(list(alike), boxes)

    def _process(self, sample: int) -> Processed:
        picture = self.pictures.open(sample, self.side)
        inputs = self._inputs(picture.convert("RGB"))
        return Processed(sample, inputs, picture.size, picture.info[FULL_SIZE])

    def _inputs(self, picture: Image.Image) -> Any:
        inputs = self.transform(picture)
        inputs = torch.tensor(inputs) if isinstance(inputs, np.ndarray) else inputs
        if not isinstance(inputs, torch.Tensor | Mapping):
            raise TypeError(
                f"processor gave a {type(inputs).__name__} for a picture. End it with a step that "
                "gives a tensor, such as ToTensor()."
            )
        return inputs

    def _batch(self, pictures: list[Processed], boxes: dict[Any, np.ndarray]) -> Batch:
        inputs = map_tensors(
            default_collate([picture.inputs for picture in pictures]),
            lambda tensor: tensor.to(self.dtype) if tensor.is_floating_point() else tensor,
        )
        samples = np.array([picture.sample for picture in pictures])
        seen = np.array([p.in_full(boxes[p.size]) for p in pictures]) if boxes else None
        return Batch(inputs, samples, seen)

    def _seen_box(self, size: tuple[int, int]) -> np.ndarray:
        """The left, top, right and bottom of what the processor keeps of a picture of this size.

        It is shown one whose green is the distance from the top, and whose red and blue are that
        from the left, as shares of the whole.
        """
        ramp = Image.linear_gradient("L")
        down = ramp.resize(size, Image.Resampling.BILINEAR)
        across = ramp.transpose(Image.Transpose.TRANSPOSE).resize(size, Image.Resampling.BILINEAR)
        seen = self._pixels(Image.merge("RGB", [across, down, across]))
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
        black, white = (
            self._pixels(Image.new("RGB", (64, 64), (level,) * 3)) for level in (0, 255)
        )
        middle = np.s_[:, black.shape[1] // 2, black.shape[2] // 2, None, None]
        return black[middle], white[middle]

    def _pixels(self, picture: Image.Image) -> np.ndarray:
        return next(tensors_in(self._inputs(picture))).double().numpy()


def _ends(line: np.ndarray) -> tuple[float, float]:
    """The values at both edges of a rising line, or NaN. Its flat ends are padding."""
    rising = np.flatnonzero((line != line[0]) & (line != line[-1]))
    if len(rising) < 2 or not np.isfinite(line).all():
        return np.nan, np.nan
    slope, first = np.polyfit(rising + 0.5, line[rising], 1)
    return (first, first + slope * len(line)) if slope > 0 else (np.nan, np.nan)
