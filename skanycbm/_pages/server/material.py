"""What the person looks at beside the model's beliefs, checked against the rows of X."""

import io
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.concepts.tables import as_table
from skanycbm._data.inputs.pictures import PictureList
from skanycbm._data.rows import Rows
from skanycbm._messages.wording import parameter
from skanycbm._report.exhibits import Texts, entries_of

CHECKED = 20
"""Pictures that are looked at before the page opens."""

SNIPPET = 140
"""Characters of a text in the list."""


class ServedPictures:
    def __init__(self, images: Any, rows: Rows) -> None:
        self._pictures = PictureList(images, "images")
        self._places = entries_of(images, len(self._pictures), "images", rows)
        for place in self._places[:: len(rows) // CHECKED + 1]:
            self._pictures.source(place)  # Refuses what is no picture.

    def check_any(self) -> None:
        """Nobody is asked about placeholders alone."""
        sources = map(self._pictures.source, self._places)
        if all(s is None or (isinstance(s, Path) and not s.is_file()) for s in sources):
            first = self._pictures.source(self._places[0])
            raise FileNotFoundError(
                parameter("images", text="images")
                + f" names no file that exists; the first is '{first}'. Check the folder."
            )

    def file_names(self) -> list[str]:
        """For the search."""
        return [*map(self._pictures.file_name, self._places.tolist())]

    def png(self, row: int, side: int) -> bytes | None:
        """No larger than `side`; None if the picture is missing or unreadable."""
        if (picture := self._open(row, side)) is None:
            return None
        picture.thumbnail((side, side))
        picture.save(encoded := io.BytesIO(), "PNG", compress_level=1)
        return encoded.getvalue()

    def brightness(self, row: int) -> float:
        """Weighted towards one corner, so that it depends on where things are."""
        if (picture := self._open(row, 64)) is None:
            return 0.0
        return float(np.asarray(picture.convert("L").resize((4, 4))).ravel() @ np.arange(16))

    def _open(self, row: int, side: int) -> Any:
        try:
            return self._pictures.preview(self._places[row], side).convert("RGB")
        except (OSError, ValueError):
            return None


@dataclass(frozen=True)
class Material:
    names: pd.Index
    pictures: ServedPictures | None
    texts: list[str] | None
    table: pd.DataFrame | None
    y: np.ndarray | None
    """Blank where it is not known."""
    concepts: pd.DataFrame | None

    def cells(self, row: int) -> list[tuple[str, str]]:
        """The row of `table`, and that of `concepts`."""
        tables = (table for table in (self.table, self.concepts) if table is not None)
        return [(name, _text(cells.iloc[row])) for t in tables for name, cells in t.items()]

    def snippet(self, row: int) -> str:
        if self.texts is not None:
            return cut(self.texts[row], SNIPPET)
        first = [] if self.table is None else self.table.iloc[row, :4].items()
        return cut(", ".join(f"{name} {_text(cell)}" for name, cell in first), SNIPPET)

    def samples(self, rows: np.ndarray) -> Iterator[tuple[str, list[float]]]:
        """For each kind of thing on show, a number for each of these rows."""
        if self.pictures is not None:
            few = rows[:: len(rows) // CHECKED + 1]
            yield "images", [self.pictures.brightness(row) for row in few]
        if self.texts is not None:
            yield "texts", [_checksum([self.texts[row]]) for row in rows]
        if self.table is not None:
            lines = self.table.iloc[rows].itertuples(index=False)
            yield "table", [_checksum([*map(_text, line)]) for line in lines]

    def listed_names(self) -> list[str]:
        """As the page's list shows them."""
        return [f"Case {name}" if name.isdecimal() else name for name in self.names]

    def searchable(self) -> list[str]:
        """Each row's words, in lower case."""
        parts: list[Any] = [self.listed_names(), *([] if self.texts is None else [self.texts])]
        parts += [] if self.pictures is None else [self.pictures.file_names()]
        parts += [] if self.table is None else [map(_text, c) for _, c in self.table.items()]
        return ["\n".join(words).casefold() for words in zip(*parts, strict=True)]


def read_material(
    rows: Rows,
    names: pd.Index,
    images: Any,
    texts: Any,
    table: Any,
    y: np.ndarray | None = None,
    concepts: Any = None,
) -> Material:
    return Material(
        names,
        None if images is None else ServedPictures(images, rows.for_values(images)),
        None if texts is None else _texts(texts, rows),
        None if table is None else as_table(table, "table", rows.for_values(table))[0],
        y,
        None if concepts is None else as_table(concepts, "concepts", rows.for_values(concepts))[0],
    )


def _texts(texts: Any, rows: Rows) -> list[str]:
    checked = Texts.of(texts, rows)
    return [checked[row] for row in range(len(rows))]


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length].rstrip() + "…"


def _checksum(texts: list[str]) -> float:
    return zlib.crc32(json.dumps(texts).encode())


def _text(cell: Any) -> str:
    if pd.isna(cell) is True:
        return ""
    return f"{cell:.12g}" if isinstance(cell, float) else str(cell)
