"""Pictures as paths, PIL images or arrays. Whatever runs or shows one opens it here."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from skanycbm._data.containers import by_position, plain
from skanycbm._messages.wording import brief

CHANNELS = 1, 3, 4
END_OF_JPEG = b"\xff\xd9"

STRETCHED = "skanycbm stretched"
"""A key in a picture's `info`: its values had no known range, and now run from black to white."""

REDUCED = "skanycbm reduced"
"""Another: how many times as wide the picture is in its file."""

Source = Path | Image.Image | np.ndarray

_LOADING = Lock()
"""A PIL image reads its file on first use, and two threads that do so at once corrupt it."""


class UnreadablePicture(ValueError):
    pass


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
        if (pixels := _channels_last(entry)) is None:
            given = f"shape {entry.shape}" if hasattr(entry, "shape") else brief(entry, 60)
            raise ValueError(
                f"{self.argument} has {given} in row {row}. Give a path, a PIL image, or numbers "
                "of shape (height, width), with 1, 3 or 4 channels first or last."
            )
        return pixels

    def open(self, row: int, side: int | None = None) -> Image.Image:
        """An upright copy, with eight bits a channel. With `side`, it may come out that small."""
        source = self._required(row)
        if isinstance(source, np.ndarray):
            return _from_array(source)
        with self._naming(row, source):
            if isinstance(source, Path):
                with Image.open(source) as stored:
                    width = stored.width
                    if side is not None:
                        stored.draft(None, (side, side))
                    picture = _upright(stored)
                    picture.info[REDUCED] = width / stored.width
            else:
                with _LOADING:
                    picture = _upright(source)
        return _from_array(np.asarray(picture)) if picture.mode[0] in "IF" else picture

    def check(self, rows: Iterable[int] | None = None) -> None:
        """Refuse what is known to be unreadable without decoding it, among `rows` or all."""
        for row in self._listed_rows() if rows is None else rows:
            if isinstance(source := self._required(row), Path):
                with self._naming(row, source):
                    _verify(source)

    def file_name(self, row: int) -> str:
        """Blank for a picture that is no file."""
        entry = self.entries[row] if row in self._listed_rows() else None
        return Path(entry).name if isinstance(entry, str | os.PathLike) else ""

    def _listed_rows(self) -> range:
        """No rows of a data set that makes each picture when it is asked for."""
        is_listed = isinstance(self.entries, list | tuple | np.ndarray)
        return range(len(self) if is_listed else 0)

    def _required(self, row: int) -> Source:
        if (source := self.source(row)) is None:
            raise UnreadablePicture(f"{self.argument} is blank in row {row}. Leave that row out.")
        return source

    @contextmanager
    def _naming(self, row: int, source: Source) -> Iterator[None]:
        try:
            yield
        # Pillow reports a damaged file through any of these.
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            name = f", '{source}'," if isinstance(source, Path) else ""
            raise UnreadablePicture(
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


def _upright(picture: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(picture) or picture.copy()


def _channels_last(entry: Any) -> np.ndarray | None:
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


def _from_array(pixels: np.ndarray) -> Image.Image:
    """Values from 0 to 1, and whole numbers up to 255, keep their brightness."""
    if pixels.dtype == np.uint8:
        return Image.fromarray(pixels)
    values = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
    darkest, brightest = values.min(), values.max()
    is_shares = darkest >= 0 and brightest <= 1
    is_bytes = darkest >= 0 and brightest <= 255 and (values == values.round()).all()
    if is_shares:
        values = 255 * values
    elif not is_bytes:
        values = 255 * (values - darkest) / (brightest - darkest or 1)
    picture = Image.fromarray(values.round().astype(np.uint8))
    picture.info[STRETCHED] = not is_shares and not is_bytes
    return picture
