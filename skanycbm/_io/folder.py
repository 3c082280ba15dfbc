"""The layer folder: one ``.npy`` file per layer, and a manifest that orders them.

Format 1 of ``stack.json`` holds ``format_version``, a random ``token`` that tells one save from
the next, ``layers`` (``name``, ``file`` and ``shape`` each), ``ids`` (a list or null) and
``concepts`` (null, or a description of each column, whose values are in ``concepts.npz``).
"""

import json
import re
import shutil
import tokenize
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pandas as pd

from skanycbm._concepts.tables import factorize, is_numeric
from skanycbm._io.npy import NpyWriter
from skanycbm._messages import listing

FORMAT_VERSION = 1
MANIFEST = "stack.json"
CONCEPTS = "concepts.npz"


class Contents(NamedTuple):
    """What was found at a path; `token` changes whenever the data there is replaced."""

    layers: dict[str, np.ndarray]
    concepts: pd.DataFrame | None = None
    ids: list[str] | None = None
    token: str = ""


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort so that ``block2`` comes before ``block10``."""

    def key(name: str) -> list[Any]:
        parts = re.split(r"(\d+)", name)
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(names, key=key)


def file_names(names: Sequence[str]) -> dict[str, str]:
    """A file name per layer that is safe, and distinct even where case is ignored."""
    files: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        stem = quote(name, safe="")[:120].lstrip(".") or "layer"
        while stem.lower() in taken:
            stem += "_"
        taken.add(stem.lower())
        files[name] = f"{stem}.npy"
    return files


@contextmanager
def staged_folder(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` only if the block succeeds."""
    path = path.expanduser().resolve()
    _check_replaceable(path, overwrite)
    stage = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    previous = stage.with_suffix(".previous")
    stage.mkdir(parents=True)
    # An empty manifest keeps a folder left by a killed process from opening as plain .npy files.
    (stage / MANIFEST).touch()
    try:
        yield stage
        _check_replaceable(path, overwrite)
        if path.exists():
            path.rename(previous)
        stage.rename(path)
    finally:
        if previous.exists() and not path.exists():
            previous.rename(path)
        shutil.rmtree(stage, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not path.is_dir():
        raise FileExistsError(f"path '{path}' is a file, not a layer folder. Choose another path.")
    if not overwrite:
        raise FileExistsError(
            f"path '{path}' already exists. Choose another path, or pass overwrite=True."
        )
    own = {*_layer_files(path), MANIFEST, CONCEPTS, ".DS_Store"}
    foreign = sorted(e.name for e in path.iterdir() if e.is_dir() or e.name not in own)
    if foreign:
        raise FileExistsError(
            f"path '{path}' holds {listing(foreign)}, which is no part of a layer folder and would "
            "be lost. Move it away, or choose another path."
        )


def _layer_files(folder: Path) -> list[str]:
    """The files that the manifest lists or, without a readable one, every ``.npy`` file."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8-sig"))
        return [entry["file"] for entry in manifest["layers"]]
    except (OSError, ValueError, KeyError, TypeError):
        return [file.name for file in folder.glob("*.npy")]


def layer_writers(folder: Path, layers: Mapping[str, tuple[np.dtype, int]]) -> dict[str, NpyWriter]:
    """Begin a file for each layer, given its dtype and width."""
    files = file_names(list(layers))
    return {name: NpyWriter(folder / files[name], *layers[name]) for name in layers}


def write_manifest(
    folder: Path,
    shapes: Mapping[str, tuple[int, int]],
    concepts: pd.DataFrame | None,
    ids: Iterable[str] | None,
) -> None:
    """Complete a folder whose layers lie in the files that `file_names` gives."""
    manifest = {
        "format_version": FORMAT_VERSION,
        "token": uuid.uuid4().hex,
        "layers": [
            {"name": name, "file": file, "shape": list(shapes[name])}
            for name, file in file_names(list(shapes)).items()
        ],
        "concepts": None if concepts is None else _write_concepts(folder, concepts),
        "ids": None if ids is None else list(ids),
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def _write_concepts(folder: Path, table: pd.DataFrame) -> list[dict[str, Any]]:
    columns: list[dict[str, Any]] = []
    arrays = []
    for name, column in table.items():
        if is_numeric(column.dtype):
            plain = isinstance(column.dtype, np.dtype)
            arrays.append(column.to_numpy() if plain else column.to_numpy(float, na_value=np.nan))
            columns.append({"name": name, "dtype": str(column.dtype)})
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
            table[column["name"]] = pd.Series(values).astype(column["dtype"])
    return pd.DataFrame(table)


def map_layer(file: Path) -> np.ndarray:
    """Memory-map one ``.npy`` file, read-only."""
    try:
        return np.lib.format.open_memmap(file, mode="r")
    except (
        OSError,
        ValueError,
        EOFError,
        OverflowError,
        SyntaxError,
        tokenize.TokenError,
    ) as error:
        raise ValueError(
            f"'{file}' is missing, cut short, or not a plain array of numbers ({error}). Save it "
            "again with numpy.save, as floats of shape (n_samples, n_features). Pickled arrays "
            "are never loaded."
        ) from error


def file_token(file: Path) -> str:
    """What changes when a file is written again, found without reading it."""
    status = file.stat()
    return f"{file.name}:{status.st_size}:{status.st_mtime_ns};"


def read_folder(folder: Path) -> Contents:
    """Open a saved folder, or any folder of ``.npy`` files."""
    if (folder / MANIFEST).exists():
        return _read_saved(folder)
    files = {
        file.stem: file
        for file in folder.iterdir()
        if file.suffix.lower() == ".npy" and not file.name.startswith(".")
    }
    if not files:
        raise ValueError(
            f"path '{folder}' holds no .npy file. Pass the folder that has one file per layer."
        )
    layers = {name: map_layer(files[name]) for name in natural_order(files)}
    return Contents(layers, token="".join(file_token(files[name]) for name in layers))


def _read_saved(folder: Path) -> Contents:
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8-sig"))
        version = int(manifest["format_version"])
        if version <= FORMAT_VERSION:
            return _read_format_1(folder, manifest)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"The layer folder '{folder}' is incomplete or does not match its {MANIFEST}. Copy, "
            f"save or extract it again. The cause: {error}"
        ) from error
    raise ValueError(
        f"The layer folder '{folder}' has format version {version}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade skanycbm."
    )


def _read_format_1(folder: Path, manifest: dict[str, Any]) -> Contents:
    layers = {}
    for entry in manifest["layers"]:
        layer = layers[entry["name"]] = map_layer(folder / Path(entry["file"]).name)
        if list(layer.shape) != entry["shape"]:
            raise ValueError(f"{entry['file']} has shape {layer.shape}, not {entry['shape']}.")
    columns, n_samples = manifest["concepts"], max(map(len, layers.values()))
    concepts = None if columns is None else _read_concepts(folder, columns, n_samples)
    return Contents(layers, concepts, manifest["ids"], manifest["token"])
