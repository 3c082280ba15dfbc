"""The texts or pictures behind the rows of X, checked against those rows and ready to be shown."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from skanycbm._data.containers import by_position, plain
from skanycbm._data.inputs.pictures import FULL_SIZE, PictureList
from skanycbm._data.inputs.texts import is_pair, well_formed
from skanycbm._data.rows import Rows
from skanycbm._messages.wording import brief
from skanycbm._numerics.threads import one_thread_each
from skanycbm._report.marks import Box, MarkedPicture, MarkedText, Thumbnail

PIXELS = 24_000_000
"""Of all thumbnails in one page, which then take about 5 MB."""

SMALLEST, LARGEST = 96, 320
"""A thumbnail's longer side."""


def entries_of(inputs: Any, count: int, argument: str, rows: Rows) -> np.ndarray:
    """Which of `count` inputs each row has. Token rows share their sample's."""
    rows.for_values(inputs).check(plain(inputs), argument)
    entries = rows.spread(np.arange(count))
    if len(entries) != len(rows):
        raise ValueError(
            f"{argument} has {count} entries, but X has {rows}. Give one for each sample, in the "
            "order of X."
        )
    return entries


def as_string(text: Any, argument: str) -> str:
    """A blank is empty. Words or a pair are joined as `extract_layers` counts characters."""
    if isinstance(text, str):
        return text
    if is_pair(text):
        return "\n".join(text)
    if pd.isna(text) is True:
        return ""
    if isinstance(text, list | tuple | np.ndarray) and all(isinstance(w, str) for w in text):
        return " ".join(text)
    raise TypeError(
        f"{argument} has {brief(text)}, which is no string. Pass text; for a chat, what "
        "tokenizer.apply_chat_template(chat, tokenize=False) gives."
    )


@dataclass(frozen=True)
class Texts:
    given: Sequence[Any]
    strings: list[str]
    entries: np.ndarray

    @classmethod
    def of(cls, texts: Any, rows: Rows, argument: str = "texts") -> "Texts":
        given = list(by_position(texts, argument, "string"))
        strings = [well_formed(as_string(text, argument)) for text in given]
        return cls(given, strings, entries_of(texts, len(strings), argument, rows))

    def source(self, row: int) -> str | tuple[str, str]:
        """As a network takes it."""
        given = self.given[self.entries[row]]
        return given if is_pair(given) else self[row]

    def __getitem__(self, row: int) -> str:
        return self.strings[self.entries[row]]

    def show(self, row: int, marks: Iterable[tuple[int, int, float]] = ()) -> MarkedText:
        return MarkedText(self[row], f"Text {self.entries[row]}", tuple(marks))


@dataclass(frozen=True)
class Pictures:
    pictures: PictureList
    entries: np.ndarray
    thumbnails: dict[int, Thumbnail] = field(default_factory=dict)

    @classmethod
    def of(cls, images: Any, rows: Rows, argument: str = "images") -> "Pictures":
        pictures = PictureList(images, argument)
        return cls(pictures, entries_of(images, len(pictures), argument, rows))

    def source(self, row: int) -> Any:
        return self.pictures.source(self.entries[row])

    def prepare(self, rows: Any) -> None:
        """Make the thumbnails of these rows, the smaller the more there are."""
        wanted = sorted(set(self.entries[rows].tolist()) - set(self.thumbnails))
        count = max(len(wanted) + len(self.thumbnails), 1)
        side = int(np.clip(np.sqrt(PIXELS / count), SMALLEST, LARGEST))
        with one_thread_each() as parallel:
            made = parallel(lambda entry: self._thumbnail(entry, side), wanted)
            self.thumbnails.update(zip(wanted, made, strict=True))

    def show(
        self, row: int, strengths: np.ndarray | None = None, box: Box | None = None
    ) -> MarkedPicture:
        if (entry := int(self.entries[row])) not in self.thumbnails:
            self.prepare([row])
        caption = f"Picture {entry} {self.pictures.file_name(entry)}".rstrip()
        return MarkedPicture(self.thumbnails[entry], caption, strengths, box)

    def _thumbnail(self, entry: int, side: int) -> Thumbnail:
        picture = self.pictures.preview(entry, side)
        width, height = picture.info[FULL_SIZE]
        if (zoom := SMALLEST // max(picture.size)) > 1:
            picture = picture.resize((zoom * width, zoom * height), Image.Resampling.NEAREST)
        picture.thumbnail((side, side), Image.Resampling.BILINEAR)
        picture.save(encoded := io.BytesIO(), "WEBP", quality=60, method=2)
        return Thumbnail(encoded.getvalue(), (width, height))


Exhibits = Texts | Pictures


def read_exhibits(texts: Any, images: Any, rows: Rows) -> Exhibits | None:
    if texts is not None and images is not None:
        raise ValueError("texts and images were both given. Pass those that the layer was run on.")
    if texts is not None:
        return Texts.of(texts, rows)
    return None if images is None else Pictures.of(images, rows)
