"""Putting a transparent layer on a picture, which stays the PIL image or the array that it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from skanycbm._data.inputs.pictures import CHANNELS, channels_last
from skanycbm._messages.wording import brief

Levels = tuple[float, float] | None
"""What black and white are in an array, if they are not the usual ones."""

LIKE_SHAPE = 0.1
"""Proportions that differ by this share count as one."""


def size_of(picture: Any) -> tuple[int, int]:
    """Its width and height."""
    if isinstance(picture, Image.Image):
        return picture.size
    if not isinstance(picture, np.ndarray) or (pixels := channels_last(picture)) is None:
        raise TypeError(f"it is {brief(picture, 40)}, and no picture. Pass pictures for Paste.")
    return pixels.shape[1], pixels.shape[0]


def nearest_in_shape(sizes: Sequence[tuple[int, int]], size: tuple[int, int]) -> np.ndarray:
    """The positions of the `sizes` whose proportions are nearest to those of `size`."""
    gaps = np.abs(np.log([width * size[1] / (height * size[0]) for width, height in sizes]))
    return np.flatnonzero(gaps <= gaps.min() + LIKE_SHAPE)


def pasted(picture: Any, layer: Image.Image, levels: Levels) -> Any:
    """A copy with `layer`, which has its size and an alpha channel, on top."""
    if isinstance(picture, Image.Image):
        is_grey = picture.mode == "L" and not np.ptp(np.asarray(layer)[..., :3], axis=2).any()
        marked = picture.convert("L" if is_grey else "RGB")
        marked.paste(layer, mask=layer)
        return marked
    black, white = _black_and_white(picture, levels)
    has_channels_first = picture.ndim == 3 and picture.shape[2] not in CHANNELS
    plain = np.moveaxis(picture, 0, 2) if has_channels_first else np.atleast_3d(picture)
    mark = np.asarray(layer.convert("LA") if plain.shape[2] == 1 else layer) / 255
    opaque = np.dstack([mark[..., :-1], np.ones(mark.shape[:2])])[..., : plain.shape[2]]
    mixed = plain + mark[..., -1:] * (black + (white - black) * opaque - plain)
    mixed = np.moveaxis(mixed, 2, 0) if has_channels_first else mixed.reshape(picture.shape)
    return (mixed if picture.dtype.kind == "f" else mixed.round()).astype(picture.dtype)


def as_image(picture: Any, levels: Levels) -> Image.Image:
    """In the colours that `pasted` turns back into this picture's values."""
    if isinstance(picture, Image.Image):
        return picture.convert("RGB")
    black, white = _black_and_white(picture, levels)
    shares = (np.asarray(channels_last(picture), float) - black) / (white - black)
    return Image.fromarray((255 * shares).round().clip(0, 255).astype(np.uint8)).convert("RGB")


def usual_levels(pixels: np.ndarray) -> Levels:
    """None if its values do not lie between them."""
    white = 255 if pixels.dtype == np.uint8 else 1
    return (0, white) if pixels.min() >= 0 and pixels.max() <= white else None


def _black_and_white(pixels: np.ndarray, levels: Levels) -> tuple[float, float]:
    if (known := usual_levels(pixels) if levels is None else levels) is None:
        raise ValueError(
            "its values are neither uint8 nor from 0 to 1, so the mark's colours are unknown. "
            "Pass the plain pictures, and whatever normalises them as processor=, or give Paste "
            "its levels=."
        )
    return known
