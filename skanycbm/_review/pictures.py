"""Each row's picture, as a PNG. Files are decoded and encoded again, so only pictures leave."""

import io
import os
from pathlib import Path
from typing import Any

from skanycbm._inputs.exhibits import entries_of
from skanycbm._inputs.pictures import PictureList
from skanycbm._messages import parameter, warn
from skanycbm._rows import Rows

CHECKED = 20
"""Pictures that are looked at before the page opens."""


class ServedPictures:
    def __init__(self, images: Any, rows: Rows) -> None:
        self._pictures = PictureList(images, "images")
        self._places = entries_of(images, len(self._pictures), "images", rows)
        checked = map(self._pictures.source, self._places[:: len(rows) // CHECKED + 1])
        files = [source for source in checked if isinstance(source, Path)]
        if files and not any(map(os.path.isfile, files)):
            warn(
                parameter("images", text="images")
                + f" names files that do not exist, such as '{files[0]}'. They are shown as "
                "placeholders; check the folder."
            )

    def file_names(self) -> list[str]:
        """For the search."""
        return [*map(self._pictures.file_name, self._places.tolist())]

    def png(self, row: int, side: int) -> bytes | None:
        """No larger than `side`; None if the picture is missing or unreadable."""
        try:
            picture = self._pictures.open(self._places[row], side).convert("RGBA")
        except (OSError, ValueError):
            return None
        picture.thumbnail((side, side))
        picture.save(encoded := io.BytesIO(), "PNG", compress_level=1)
        return encoded.getvalue()
