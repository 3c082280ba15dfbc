"""The pictures in a folder, and the classes that its sub-folders give them."""

import mimetypes
import os
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path, PurePosixPath

import pandas as pd
from PIL import Image

from skanycbm._data.files.layer_folder import natural_order
from skanycbm._messages.wording import listing, warn

SPLIT = re.compile(
    r"(train(ing)?|val(id(ation)?)?|dev|eval|test(ing)?)[\W_]*(set|\d*)", re.IGNORECASE
)
"""What a folder is called that holds a part of a data set, and is no class."""


def find_pictures(folder: Path) -> list[str]:
    """Their paths inside the folder, with forward slashes, in natural order."""
    endings, pictures, unsupported = picture_endings(), [], []
    for file in _visible_files(folder, ()):
        path = file.relative_to(folder).as_posix()
        if file.suffix.lower() in endings:
            pictures.append(path)
        elif (mimetypes.guess_type(file.name)[0] or "").startswith("image/"):
            unsupported.append(path)
    if unsupported:
        warn(
            f"'{folder}' holds pictures of a kind that Pillow does not read, which are left out: "
            f"{listing(sorted(unsupported), 3)}. Convert them to JPEG or PNG."
        )
    return natural_order(sorted(pictures))


def id_of(path: str) -> str:
    """The path, with any byte that is not UTF-8 spelt out, so that tables and pages can hold it."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def names_of(path: str) -> list[str]:
    """What a table may call a picture: its id or its file's name, with or without the ending."""
    file = PurePosixPath(id_of(path))
    return list(dict.fromkeys([str(file), str(file.with_suffix("")), file.name, file.stem]))


def folders_by_depth(paths: list[str]) -> list[pd.Series]:
    """Each level's sub-folder around each picture, or a blank, from the outermost level on.

    A level of val/ and test/ is left out, unless there is no other.
    """
    folders = (path.split("/")[:-1] for path in paths)
    levels = [pd.Series(names, dtype=object) for names in zip_longest(*folders)]
    return [names for names in levels if not all(map(SPLIT.fullmatch, names.dropna()))] or levels


def classes_of(paths: list[str]) -> pd.Categorical:
    """Each picture's outermost sub-folder, but for those of a split; blank for one in none."""
    names = next(iter(folders_by_depth(paths)), pd.Series([None] * len(paths)))
    return pd.Categorical(names, list(names.dropna().unique()))


def picture_endings() -> set[str]:
    """Pillow also knows films, PostScript and files of scientific data."""
    return {
        ending
        for ending, name in Image.registered_extensions().items()
        if name in Image.OPEN and Image.MIME.get(name, "").startswith("image/")
    }


def _visible_files(folder: Path, around: tuple[Path, ...]) -> Iterator[Path]:
    """Links are followed, except back to a folder `around` this one."""
    if folder.resolve() in around:
        return
    for entry in folder.iterdir():
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _visible_files(entry, (*around, folder.resolve()))
        else:
            yield entry
