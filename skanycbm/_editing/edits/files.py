"""Reading edits from JSON files. No code is run, and nothing outside a file's folder is read."""

import inspect
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from skanycbm._editing.edits.cover import Cover, Mark
from skanycbm._editing.edits.kinds import EDIT_FORMAT, Add, Custom, Edit, Paste, Remove, Swap
from skanycbm._messages.arguments import COUNT, check_option, check_value
from skanycbm._messages.wording import brief, choices

KINDS: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (Add, Remove, Swap, Paste, Cover, Mark)
}

LARGEST_FILE = 2**24


def load_edits(path: str | os.PathLike[str]) -> list[Edit]:
    """Read edits that `save` or a person wrote.

    Parameters
    ----------
    path : path-like
        A JSON file with one edit or a list of them, or a folder of such files.

    Returns
    -------
    list
        The edits; those of a folder in the order of their files' names.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"'{path}' does not exist. Name an edit's JSON file, or a folder.")
    files = [path]
    if path.is_dir():
        visible = (file for file in sorted(path.iterdir()) if not file.name.startswith("."))
        files = [file for file in visible if file.suffix.lower() == ".json"]
    if not (edits := [edit for file in files for edit in _read(file)]):
        raise ValueError(f"'{path}' holds no edits. Name an edit's JSON file, or a folder of them.")
    return edits


def as_edits(edits: Any, argument: str = "edits") -> list[Edit]:
    """From an edit, a path, or a list of either."""
    is_one = isinstance(edits, str | os.PathLike) or not isinstance(edits, Iterable)
    listed: list[Edit] = []
    for edit in [edits] if is_one else edits:
        if isinstance(edit, str | os.PathLike) and _is_path(edit):
            listed += load_edits(edit)
        elif isinstance(edit, Edit):
            listed.append(edit)
        else:
            raise TypeError(
                f"{argument} has {brief(edit, 60)}, which is no edit, and no file or folder of "
                "them. Make one from skanycbm.edits, such as Add('Posted via Yelp.')."
            )
    if not listed:
        raise ValueError(f"{argument} is empty. Pass an edit, such as Add('Posted via Yelp.').")
    names = [edit.name for edit in listed]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"Two edits are called {repeated[0]!r}. Drop one, or give it another name."
        )
    return listed


def edit_files(edits: Mapping[str, Edit], folder: str = "edits") -> dict[str, str]:
    """A file for each edit that is no code, by its name. The numbers keep their order."""
    files = {}
    for rank, (name, edit) in enumerate(edits.items(), 1):
        if not isinstance(edit, Custom):
            words = re.findall("[a-z0-9]+", name.lower())
            files[name] = f"{folder}/{'-'.join([f'{rank:02}', *words])[:40].rstrip('-')}.json"
    return files


def _is_path(text: str | os.PathLike[str]) -> bool:
    """A phrase that was passed in place of an edit is none."""
    path = Path(text).expanduser()
    return not isinstance(text, str) or path.suffix == ".json" or path.is_dir()


def _read(file: Path) -> list[Edit]:
    try:
        if file.stat().st_size > LARGEST_FILE:
            raise ValueError(f"It is larger than {LARGEST_FILE // 2**20} MiB.")
        records = json.loads(file.read_bytes(), object_pairs_hook=_without_repeats)
        records = records if isinstance(records, list) else [records]
        return [_edit_of(record, file.parent) for record in records]
    except (RecursionError, TypeError, ValueError) as error:
        is_json = not isinstance(error, json.JSONDecodeError | UnicodeDecodeError)
        cause = error if is_json else f"Save it as JSON, in UTF-8. {error}"
        raise ValueError(f"'{file}' is no valid file of edits. {cause}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if key in record:
            raise ValueError(f"It has {key!r} twice. Keep one, or list two edits in [ ].")
        record[key] = value
    return record


def _edit_of(record: Any, folder: Path) -> Edit:
    if not isinstance(record, dict) or "edit" not in record:
        raise ValueError('Write each as {"version": 1, "edit": "add", "phrases": ["…"]}.')
    version, kind = record.pop("version", 1), record.pop("edit")
    check_value("version", version, COUNT)
    if version > EDIT_FORMAT:
        raise ValueError(
            f"It has format version {version}, and this release reads up to {EDIT_FORMAT}. "
            "Upgrade skanycbm."
        )
    check_option("edit", kind, list(KINDS))
    keys = list(inspect.signature(KINDS[kind]).parameters)
    if unknown := [key for key in record if key not in keys]:
        raise ValueError(f"{kind!r} takes no {unknown[0]!r}. {choices(unknown[0], keys)}")
    if keys[0] not in record:
        raise ValueError(f"{kind!r} needs {keys[0]!r}. Add a list of them.")
    for key in record.keys() & {"pictures", "fillers"}:
        names = record[key] if isinstance(record[key], list) else [record[key]]
        record[key] = [_png_inside(folder, name) for name in names]
    return KINDS[kind](**record)


def _png_inside(folder: Path, name: Any) -> Path:
    """Pillow goes by a file's first bytes, and for some kinds of picture it starts a program."""
    file = (folder / str(name)).resolve()
    if not file.is_relative_to(folder.resolve()):
        raise ValueError(
            f"The picture {brief(name)} is outside its folder. Copy it beside the file."
        )
    if not file.is_file():
        raise ValueError(f"The picture {brief(name)} is missing. Copy it beside the file.")
    with file.open("rb") as stream:
        if stream.read(4) != b"\x89PNG":
            raise ValueError(f"The picture {brief(name)} is no PNG. Save it as one.")
    return file
