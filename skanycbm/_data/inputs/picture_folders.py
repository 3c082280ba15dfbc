"""The pictures in a folder, and the classes that its sub-folders give them."""

import mimetypes
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from PIL import Image

from skanycbm._data.files.layer_folder import natural_order
from skanycbm._messages.wording import listing, warn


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


def classes_of(paths: list[str]) -> pd.Categorical:
    """Each picture's outermost sub-folder; blank for one that is in none."""
    names = [path.partition("/")[0] if "/" in path else None for path in paths]
    return pd.Categorical(names, list(dict.fromkeys(filter(None, names))))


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
