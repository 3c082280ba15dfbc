"""Each row's picture, as a PNG. Files are decoded and encoded again, so only pictures leave."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from skanycbm._containers import plain
from skanycbm._messages import brief, parameter, warn
from skanycbm._rows import Rows

CHANNELS = 1, 3, 4
CHECKED = 20
"""Pictures that are looked at before the page opens."""


class Pictures:
    def __init__(self, images: Any, rows: Rows) -> None:
        images = plain(images)
        if isinstance(images, str | os.PathLike | dict | pd.DataFrame | set) or not hasattr(
            images, "__len__"
        ):
            raise TypeError(
                f"images={brief(images)} is not a list. Pass one path or array for each row."
            )
        rows.check(images, "images")
        self._images = images.tolist() if isinstance(images, pd.Series) else images
        self._places, self._folder = rows.spread(np.arange(len(images))), Path.cwd()
        if len(self._places) != len(rows):
            raise ValueError(
                f"images has {len(images)} entries, but X has {rows}. Give one for each row, and "
                "None where a row has no picture."
            )
        checked = [self._source(row) for row in range(0, len(rows), len(rows) // CHECKED + 1)]
        files = [source for source in checked if isinstance(source, Path)]
        if files and not any(map(os.path.isfile, files)):
            warn(
                parameter("images", text="images")
                + f" names files that do not exist, such as '{files[0]}'. They are shown as "
                "placeholders; check the folder."
            )

    def file_names(self) -> list[str]:
        """For the search. Lazy collections and arrays of pixels have none."""
        is_flat = isinstance(self._images, np.ndarray) and self._images.ndim == 1
        if not is_flat and not isinstance(self._images, list | tuple):
            return [""] * len(self._places)
        entries = (self._images[place] for place in self._places)
        return [Path(e).name if isinstance(e, str | os.PathLike) else "" for e in entries]

    def png(self, row: int, side: int) -> bytes | None:
        """No larger than `side`; None if the picture is missing or unreadable."""
        try:
            source = self._source(row)
            if source is None:
                return None
            picture = _opened(source, side) if isinstance(source, Path) else source.copy()
        except (OSError, ValueError, Image.DecompressionBombError):
            return None
        if picture.mode.startswith(("I", "F")):
            picture = _from_array(np.asarray(picture))
        picture = picture.convert("RGBA")
        picture.thumbnail((side, side))
        picture.save(encoded := io.BytesIO(), "PNG", compress_level=1)
        return encoded.getvalue()

    def _source(self, row: int) -> Path | Image.Image | None:
        entry = self._images[int(self._places[row])]
        if isinstance(entry, Image.Image):
            return entry
        if isinstance(entry, str | os.PathLike):
            return self._folder / Path(entry).expanduser() if entry else None
        return None if pd.isna(entry := plain(entry)) is True else _from_array(np.asarray(entry))


def _opened(file: Path, side: int) -> Image.Image:
    with Image.open(file) as picture:
        picture.draft(None, (side, side))
        return ImageOps.exif_transpose(picture) or picture.copy()


def _from_array(pixels: np.ndarray) -> Image.Image:
    """Bytes and values from 0 to 1 are taken as they are, and anything else is stretched."""
    if pixels.ndim == 3 and pixels.shape[2] not in CHANNELS and pixels.shape[0] in CHANNELS:
        pixels = np.moveaxis(pixels, 0, 2)
    is_picture = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in CHANNELS)
    if not is_picture or pixels.size == 0 or pixels.dtype.kind not in "biuf":
        raise ValueError(
            f"images has an entry of shape {pixels.shape} and dtype {pixels.dtype}. Give a path, "
            "or numbers of shape (height, width), with 1, 3 or 4 channels first or last."
        )
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
        if pixels.min() < 0 or pixels.max() > 1:
            pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
        pixels = np.rint(255 * pixels).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
