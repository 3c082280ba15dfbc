"""The layer folder: one ``.npy`` file per layer, and a manifest that orders them.

The manual's page "Files" describes each version of the format.
"""

import json
import re
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from skanycbm._data.concepts.tables import factorize, is_numeric
from skanycbm._data.files.contents import (
    PLACE_COLUMNS,
    UNKNOWN,
    Contents,
    ModelOutputs,
    Origin,
    Tokens,
)
from skanycbm._data.files.npy import LazyLayer, NpyWriter, file_token, map_layer
from skanycbm._data.files.receipts import check_holds_only
from skanycbm._data.files.staging import is_vacant, staged_folder
from skanycbm._data.rows import is_default_index
from skanycbm._messages.wording import parameter

FORMAT_VERSION = 3
MANIFEST = "stack.json"
CONCEPTS = "concepts.npz"
OUTPUTS = "outputs.npz"
TOKENS = "tokens.npy"

MAX_MAPPED = 128
"""A map holds its file open, so a folder with more layers maps each only while it is read."""

_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|COM\d|LPT\d)(\.|$)", re.IGNORECASE)
"""Names that Windows reserves, whatever their ending."""


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort so that ``block2`` comes before ``block10``."""

    def key(name: str) -> list[Any]:
        parts = re.split(r"(\d+)", name)
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(names, key=key)


def file_names(names: Sequence[str]) -> dict[str, str]:
    """A file name per layer that is safe, and distinct even where case is ignored."""
    files: dict[str, str] = {}
    taken = {Path(TOKENS).stem}
    for name in names:
        stem = quote(name, safe="")[:120].lstrip(".") or "layer"
        stem = f"_{stem}" if _DEVICE.match(stem) else stem
        while stem.lower() in taken:
            stem += "_"
        taken.add(stem.lower())
        files[name] = f"{stem}.npy"
    return files


@contextmanager
def new_folder(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a folder to fill, which takes the place of `path` only if the block succeeds."""
    with staged_folder(path, partial(check_replaceable, overwrite=overwrite)) as stage:
        # An empty manifest keeps a folder left by a killed process from opening as .npy files.
        (stage / MANIFEST).touch()
        yield stage


def check_replaceable(path: Path, overwrite: bool) -> None:
    if is_vacant(path):
        return
    if not path.is_dir():
        raise FileExistsError(f"path '{path}' is a file, not a layer folder. Choose another path.")
    if not overwrite:
        remedy = "Choose another path, or pass " + parameter("overwrite", True) + "."
        raise FileExistsError(f"path '{path}' already exists. " + remedy)
    check_holds_only(path, layer_files(path))


def layer_files(folder: Path) -> set[str]:
    """The files that make up the layers in a folder; none if it does not open as layers."""
    try:
        contents = read_folder(folder)
    except (OSError, ValueError):
        return set()
    layers = contents.layers.values()
    valid = all(len(layer.shape) == 2 and layer.dtype.kind in "biuf" for layer in layers)
    if not valid or len({len(layer) for layer in layers}) > 1:
        return set()
    parts = {MANIFEST: True, CONCEPTS: contents.concepts is not None, OUTPUTS: contents.outputs}
    parts[TOKENS] = contents.tokens is not None
    return {*contents.files, *(name for name, used in parts.items() if used)}


def layer_writers(folder: Path, layers: Mapping[str, tuple[np.dtype, int]]) -> dict[str, NpyWriter]:
    """Begin a file for each layer, given its dtype and width."""
    files = file_names(list(layers))
    return {name: NpyWriter(folder / files[name], *layers[name]) for name in layers}


def write_manifest(folder: Path, contents: Contents) -> None:
    """Complete a folder that has its ``.npy`` files. Of the layers, only the shapes are read."""
    layers, concepts, ids, columns, outputs, index, origins, tokens, *_ = contents
    if outputs is not None:
        np.savez(folder / OUTPUTS, **outputs._asdict())
    manifest = {
        "format_version": FORMAT_VERSION,
        "token": uuid.uuid4().hex,
        "layers": [
            {
                "name": name,
                "file": file,
                "shape": layers[name].shape,
                "columns": columns.get(name),
                "origin": origins.get(name),
            }
            for name, file in file_names(list(layers)).items()
        ],
        "concepts": None if concepts is None else _write_concepts(folder, concepts),
        "ids": None if ids is None else list(ids),
        "outputs": outputs is not None,
        "index": None if index is None else _describe_index(*index),
        "tokens": tokens and {"n_samples": tokens.n_samples, "texts": tokens.texts},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def _describe_index(index: pd.Index, of_layer: bool) -> dict[str, Any]:
    """Labels other than integers are compared as text, so that is how they are kept."""
    whole = pd.api.types.is_integer_dtype(index) and not index.hasnans
    labels = None if whole and is_default_index(index) else list(map(int if whole else str, index))
    return {"labels": labels, "of_layer": of_layer}


def _read_index(entry: dict[str, Any], n_samples: int) -> tuple[pd.Index, bool]:
    index = pd.RangeIndex(n_samples) if entry["labels"] is None else pd.Index(entry["labels"])
    if len(index) != n_samples:
        raise ValueError(f"Its index has {len(index)} labels for {n_samples} rows.")
    return index, bool(entry["of_layer"])


def _write_concepts(folder: Path, table: pd.DataFrame) -> list[dict[str, Any]]:
    columns: list[dict[str, Any]] = []
    arrays = []
    for name, column in table.items():
        if is_numeric(column.dtype):
            plain = isinstance(column.dtype, np.dtype)
            arrays.append(column.to_numpy() if plain else column.to_numpy(float, na_value=np.nan))
            # An Arrow type is stored as NumPy's, so that the folder opens without pyarrow.
            dtype = arrays[-1].dtype if isinstance(column.dtype, pd.ArrowDtype) else column.dtype
            columns.append({"name": name, "dtype": str(dtype)})
        else:
            codes, levels = factorize(column)
            arrays.append(codes.astype(np.int32))
            columns.append({"name": name, "dtype": "object", "levels": levels})
            if isinstance(column.dtype, pd.CategoricalDtype):
                columns[-1].update(dtype="category", ordered=bool(column.cat.ordered))
    np.savez(folder / CONCEPTS, *arrays)
    return columns


def _read_concepts(folder: Path, columns: list[dict[str, Any]], n_samples: int) -> pd.DataFrame:
    table = {}
    with (folder / CONCEPTS).open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
        for index, column in enumerate(columns):
            # No number takes more than 16 bytes, so a larger column is not worth unpacking.
            if archive.zip.getinfo(f"arr_{index}.npy").file_size > 16 * n_samples + 4096:
                raise ValueError(f"{CONCEPTS} is too large for {n_samples} rows.")
            values = archive[f"arr_{index}"]
            if "levels" in column:
                ordered = column.get("ordered", False)
                values = pd.Categorical.from_codes(values, column["levels"], ordered=ordered)
            # Format 1 could name a sparse type, which pandas does not read back.
            dtype = values.dtype if column["dtype"].startswith("Sparse") else column["dtype"]
            table[column["name"]] = pd.Series(values).astype(dtype)
    return pd.DataFrame(table)


def read_folder(folder: Path) -> Contents:
    """Open a saved folder, or any folder of ``.npy`` files. All parts are those of one save."""
    for _ in range(5):
        manifest = _manifest(folder)
        try:
            contents = _read_plain(folder) if manifest is None else _read_saved(folder, manifest)
        except (OSError, ValueError):
            if _manifest(folder) == manifest:
                raise
        else:
            if _manifest(folder) == manifest:
                return contents
    raise ValueError(f"'{folder}' is being replaced again and again. Open it when that has ended.")


def _manifest(folder: Path) -> bytes | None:
    try:
        return (folder / MANIFEST).read_bytes()
    except FileNotFoundError:
        return None


def _map_all(files: Mapping[str, Path]) -> dict[str, Any]:
    opener = map_layer if len(files) <= MAX_MAPPED else LazyLayer
    return {name: opener(file) for name, file in files.items()}


def _read_plain(folder: Path) -> Contents:
    by_stem = {
        file.stem: file
        for file in folder.iterdir()
        if file.suffix.lower() == ".npy" and not file.name.startswith(".")
    }
    if len(by_stem) > 1 and (folder / TOKENS).is_file() and _are_places(map_layer(folder / TOKENS)):
        raise ValueError(
            f"'{folder}' has lost its {MANIFEST}, so its token rows no longer know their samples. "
            f"Copy the whole folder again, or delete {TOKENS} and pass groups= to each fit."
        )
    if not by_stem:
        raise ValueError(
            f"path '{folder}' holds no .npy file. Pass the folder that has one file per layer."
        )
    files = {name: by_stem[name] for name in natural_order(by_stem)}
    token, names = "".join(map(file_token, files.values())), [file.name for file in files.values()]
    return Contents(_map_all(files), token=token, files=names)


def _read_saved(folder: Path, text: bytes) -> Contents:
    try:
        manifest = json.loads(text)
        version = int(manifest["format_version"])
        if version <= FORMAT_VERSION:
            return _read_listed(folder, manifest)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"The layer folder '{folder}' is incomplete or does not match its {MANIFEST}. Copy, "
            f"save or extract it again. The cause: {error}"
        ) from error
    raise ValueError(
        f"The layer folder '{folder}' has format version {version}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade skanycbm."
    )


def _read_listed(folder: Path, manifest: dict[str, Any]) -> Contents:
    """Each format is the next without its additions."""
    entries = {entry["name"]: entry for entry in manifest["layers"]}
    files = {name: folder / Path(entry["file"]).name for name, entry in entries.items()}
    layers = _map_all(files)
    for name, entry in entries.items():
        if list(layers[name].shape) != entry["shape"]:
            raise ValueError(
                f"{entry['file']} has shape {layers[name].shape}, not {entry['shape']}."
            )
    table, n_samples = manifest["concepts"], max(map(len, layers.values()))
    origins = {name: entry["origin"] for name, entry in entries.items() if entry.get("origin")}
    return Contents(
        layers,
        None if table is None else _read_concepts(folder, table, n_samples),
        manifest["ids"],
        {name: entry["columns"] for name, entry in entries.items() if entry.get("columns")},
        _read_outputs(folder) if manifest.get("outputs") else None,
        _read_index(manifest["index"], n_samples) if manifest.get("index") else None,
        {name: _read_origin(entry) for name, entry in origins.items()},
        _read_tokens(folder, manifest["tokens"], n_samples) if manifest.get("tokens") else None,
        manifest["token"],
        [file.name for file in files.values()],
    )


def _read_origin(entry: dict[str, Any]) -> Origin:
    origin = Origin(
        module=str(entry["module"]),
        pool=str(entry["pool"]),
        channel_axis=entry["channel_axis"],
        network=list(map(float, entry["network"])),
    )
    if "site" in entry:
        origin["site"] = str(entry["site"])
    if "max_length" in entry:
        origin["max_length"] = int(entry["max_length"])
    return origin


def _are_places(array: np.ndarray) -> bool:
    return array.dtype.kind == "i" and array.ndim == 2 and array.shape[1] in PLACE_COLUMNS


def _read_tokens(folder: Path, entry: dict[str, Any], n_rows: int) -> Tokens:
    tokens = Tokens(map_layer(folder / TOKENS), list(entry["texts"]), int(entry["n_samples"]))
    places = tokens.places
    least, beyond = [0, 0, UNKNOWN], [tokens.n_samples, np.inf, len(tokens.texts)]
    if (
        not _are_places(places)
        or len(places) != n_rows
        or (places[:, :3].min(0, initial=0) < least).any()
        or (places[:, :3].max(0, initial=UNKNOWN) >= beyond).any()
    ):
        raise ValueError(f"{TOKENS} does not describe the layers' {n_rows} rows.")
    return tokens


def _read_outputs(folder: Path) -> ModelOutputs:
    with (folder / OUTPUTS).open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
        if sum(member.file_size for member in archive.zip.infolist()) > 64 << 20:
            raise ValueError(f"{OUTPUTS} is too large.")
        return ModelOutputs(**archive)
