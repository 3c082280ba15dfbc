"""Pictures as paths, PIL images or arrays. Whatever runs or shows one opens it here."""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from skanycbm._data.containers import by_position, plain
from skanycbm._data.inputs.texts import well_formed
from skanycbm._messages.wording import brief

CHANNELS = 1, 3, 4
END_OF_JPEG = b"\xff\xd9"

FULL_SIZE = "skanycbm full size"
"""A key in an opened picture's `info`: its width and height before it was reduced."""

HUGE = 16_000_000
"""Up to this many pixels, a model's processor gets every one of them."""

MARGIN = 4
"""A reduced picture is still this many times as large as the processor makes it."""

TWELVE_BITS, SIXTEEN_BITS = 2**12 - 1, 2**16 - 1

OVERSHOOT = 0.1
"""Rounding and resampling take values this far beyond 0 and 1."""

FAINT = 32
"""A drawing that differs from white by fewer levels than this cannot be seen on it."""

TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. Pillow's `exif_transpose` also rewrites the tags, and fails on odd ones."""

Source = Path | Image.Image | np.ndarray
Size = tuple[int, int]

_LOADING = Lock()
"""A PIL image reads its file on first use, and two threads that do so at once corrupt it."""


class PictureList:
    """One picture for each input. None is opened until it is asked for."""

    def __init__(self, pictures: Any, argument: str) -> None:
        self.entries = by_position(pictures, argument, "path, PIL image or array")
        self.argument, self._folder = argument, Path.cwd()

    def __len__(self) -> int:
        return len(self.entries)

    def source(self, row: int) -> Source | None:
        """None for a blank."""
        entry = self.entries[int(row)]
        if isinstance(entry, Image.Image):
            return entry
        if isinstance(entry, str | os.PathLike):
            return self._folder / Path(entry).expanduser() if entry else None
        entry = plain(entry)
        if pd.isna(entry) is True:
            return None
        if (pixels := channels_last(entry)) is None:
            given = f"shape {entry.shape}" if hasattr(entry, "shape") else brief(entry, 60)
            raise ValueError(
                f"{self.argument} has {given} in row {row}. Give a path, a PIL image, or numbers "
                "of shape (height, width), with 1, 3 or 4 channels first or last."
            )
        return pixels

    def open(self, row: int, side: int | None = None) -> Image.Image:
        """For a model: an upright, opaque copy in mode L or RGB.

        `side` is the size to which the processor will shrink it. A huge picture is reduced.
        """
        needed = None if side is None else MARGIN * side
        pixels, size = self._decode(row, needed, HUGE)
        if isinstance(pixels, np.ndarray):
            pixels = self._in_known_range(row, pixels)
        return _finished(pixels, size, needed, HUGE)

    def preview(self, row: int, side: int) -> Image.Image:
        """For a person: it may come out as small as `side`, and values of any range are shown."""
        pixels, size = self._decode(row, side, 0)
        if isinstance(pixels, np.ndarray):
            white = None if _is_dim(pixels) else _white_of(pixels)
            pixels = _stretched(pixels) if white is None else _from_array(pixels, white)
        return _finished(pixels, size, side, 0)

    def _decode(
        self, row: int, side: int | None, most_pixels: int
    ) -> tuple[Image.Image | np.ndarray, Size]:
        """The upright picture and its full size. It is an array unless its values are bytes."""
        source = self._required(row)
        if isinstance(source, np.ndarray):
            size = source.shape[1], source.shape[0]
            return Image.fromarray(source) if source.dtype == np.uint8 else source, size
        with self._naming(row, source):
            if isinstance(source, Path):
                with Image.open(source) as stored:
                    size = stored.size
                    if side is not None and stored.width * stored.height > most_pixels:
                        stored.draft(None, (side, side))
                    picture = upright(stored)
                    if picture.mode == "I" and stored.format in ("PNG", "PPM"):
                        # These hold at most 16 bits, which Pillow may widen.
                        picture = picture.convert("I;16")
            else:
                with _LOADING:
                    picture, size = upright(source), source.size
        if (picture.width > picture.height) != (size[0] > size[1]):
            size = size[1], size[0]
        return np.asarray(picture) if picture.mode[0] in "IF" else picture, size

    def _in_known_range(self, row: int, pixels: np.ndarray) -> Image.Image:
        """Stretching each picture alone would take away how bright it is beside the others."""
        if (white := _white_of(pixels)) is None:
            fault = f"has values from {np.nanmin(pixels):g} to {np.nanmax(pixels):g}"
        elif _is_dim(pixels) and self._are_all_dim:
            fault = f"has 16 bits, but no picture has a value above {TWELVE_BITS}"
        else:
            return _from_array(pixels, white)
        raise ValueError(
            f"Picture {row} {fault}, so it is not known which value is white. Scale all pictures "
            "alike to lie between 0 and 1, and leave it to the processor to normalise them."
        )

    @cached_property
    def _are_all_dim(self) -> bool:
        """Then they come from a sensor of fewer bits, and would all be nearly black."""
        rows = (row for row in range(len(self)) if self.source(row) is not None)
        decoded = (self._decode(row, None, HUGE)[0] for row in rows)
        return all(_is_dim(pixels) for pixels in decoded if isinstance(pixels, np.ndarray))

    def check(self, rows: Iterable[int] | None = None) -> None:
        """Refuse what is known to be unreadable without decoding it, among `rows` or all."""
        for row in self._listed_rows() if rows is None else rows:
            if isinstance(source := self._required(row), Path):
                with self._naming(row, source):
                    _verify(source)

    def file_name(self, row: int) -> str:
        """Blank for a picture that is no file."""
        entry = self.entries[row] if row in self._listed_rows() else None
        return well_formed(Path(entry).name) if isinstance(entry, str | os.PathLike) else ""

    def _listed_rows(self) -> range:
        """No rows of a data set that makes each picture when it is asked for."""
        is_listed = isinstance(self.entries, list | tuple | np.ndarray)
        return range(len(self) if is_listed else 0)

    def _required(self, row: int) -> Source:
        if (source := self.source(row)) is None:
            raise ValueError(f"{self.argument} is blank in row {row}. Leave that row out.")
        return source

    @contextmanager
    def _naming(self, row: int, source: Source) -> Iterator[None]:
        try:
            yield
        # Pillow reports a damaged file through any of these.
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            name = f", '{source}'," if isinstance(source, Path) else ""
            raise ValueError(
                f"Picture {row}{name} cannot be read. Save it again as JPEG or PNG, or leave it "
                f"out. The cause: {error}"
            ) from error


def _verify(file: Path) -> None:
    """A JPEG has no checksum, but one that was cut short lacks its closing mark."""
    with file.open("rb") as stream, Image.open(file) as picture:
        stream.seek(-len(END_OF_JPEG), os.SEEK_END)
        if picture.format == "JPEG" and stream.read() != END_OF_JPEG:
            picture.load()
        else:
            picture.verify()


def upright(picture: Image.Image) -> Image.Image:
    # Pillow turns a TIFF while it loads it.
    picture.load()
    try:
        orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):
        orientation = 1
    return picture.transpose(TURNS[orientation]) if orientation in TURNS else picture.copy()


def _finished(picture: Image.Image, size: Size, side: int | None, most_pixels: int) -> Image.Image:
    mode = "L" if Image.getmodebase(picture.mode) == "L" else "RGB"
    if picture.has_transparency_data:
        picture = _on_a_ground(picture.convert("RGBA"))
    if picture.mode != mode:
        picture = picture.convert(mode)
    if side is not None and size[0] * size[1] > most_pixels:
        picture = picture.reduce(max(min(picture.size) // side, 1))
    # Without its EXIF tags, so that it is not turned a second time.
    picture.info = {FULL_SIZE: size}
    return picture


def _on_a_ground(picture: Image.Image) -> Image.Image:
    """On white, as on a page. A drawing that is itself white goes on black."""
    on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    contrast = 255 - np.asarray(on_white.convert("L")).min()
    if contrast >= FAINT:
        return on_white
    on_black = Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture)
    return on_black if np.asarray(on_black.convert("L")).max() > contrast else on_white


def channels_last(entry: Any) -> np.ndarray | None:
    """None for what is no array of pixels."""
    try:
        pixels = np.asarray(entry)
    except ValueError:
        return None
    if pixels.ndim == 3 and pixels.shape[2] not in CHANNELS and pixels.shape[0] in CHANNELS:
        pixels = np.moveaxis(pixels, 0, 2)
    is_picture = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in CHANNELS)
    if not is_picture or pixels.size == 0 or pixels.dtype.kind not in "biuf":
        return None
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def _white_of(pixels: np.ndarray) -> int | None:
    """The value that stands for white, or None if nothing says which it is."""
    if pixels.dtype.name == "uint16":
        return SIXTEEN_BITS
    values = _finite(pixels)
    if values.min() >= -OVERSHOOT and values.max() <= 1 + OVERSHOOT:
        return 1
    is_bytes = values.min() >= 0 and values.max() <= 255 and (values == values.round()).all()
    return 255 if is_bytes else None


def _is_dim(pixels: np.ndarray) -> bool:
    return pixels.dtype.name == "uint16" and pixels.max() <= TWELVE_BITS


def _finite(pixels: np.ndarray) -> np.ndarray:
    return np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)


def _from_array(pixels: np.ndarray, white: float) -> Image.Image:
    return Image.fromarray((255 * _finite(pixels) / white).clip(0, 255).round().astype(np.uint8))


def _stretched(pixels: np.ndarray) -> Image.Image:
    values = _finite(pixels)
    return _from_array(values - values.min(), np.ptp(values) or 1)
