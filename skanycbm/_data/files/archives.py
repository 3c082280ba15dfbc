"""Embeddings in one file, such as ``.npz``, ``.safetensors`` or Parquet. No code is ever run."""

import math
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.files import parquet
from skanycbm._data.files.contents import Contents
from skanycbm._data.files.layer_folder import natural_order
from skanycbm._data.files.npy import file_token, map_layer
from skanycbm._data.layers import split_cube
from skanycbm._messages.wording import listing
from skanycbm._numerics.backend import from_tensor, is_widened

MAX_ARCHIVE_BYTES = 16 << 30
"""Most that one archive may hold once unpacked, since it is read into memory."""

MAX_PICKLE_BYTES = 16 << 20
"""Most that a ``.pt`` file may spend on describing its tensors; one takes about 100 bytes."""

_NOT_TENSORS = (
    "it holds pickled objects other than tensors, which are never loaded. Save a dict of tensors "
    "with torch.save; for a whole model, use extract_layers."
)
_SAFETENSORS_SIZES = {"BOOL": 1, "F16": 2, "F32": 4, "F64": 8} | {
    f"{kind}{bits}": bits // 8 for kind in "IU" for bits in (8, 16, 32, 64)
}


class _Refusal(Exception):
    """What is wrong with a file that could be parsed, and the remedy."""


def read_archive(file: Path) -> Contents:
    """Read the layers in one file, choosing the format by its suffix."""
    suffix = file.suffix.lower()
    if suffix == ".npy":
        return Contents(_as_layers({file.stem: map_layer(file)}), token=file_token(file))
    if suffix in parquet.SUFFIXES:
        arrays, rest = read_parquet(file)
        ids = parquet.ids_in(rest)
    elif suffix in _READERS:
        with _naming(file):
            arrays, ids = _READERS[suffix](file), None
    else:
        raise ValueError(
            f"path '{file}' is of no known type. Pass a layer folder, or a file that ends in "
            f"{listing(['.npy', *_READERS, '.parquet'])}. Pickles are never loaded."
        )
    # From the contents, since a quick rewrite can keep both a file's size and its time.
    token = str({name: _checksum(arrays[name]) for name in arrays})
    return Contents(_as_layers(arrays), ids=ids, token=token)


def read_parquet(file: Path) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """A table's layers, and its other columns."""
    with _naming(file):
        _check_size(parquet.unpacked_size(file))
        table = parquet.read_table(file)
        try:
            return parquet.split_table(table, file.stem)
        except ValueError as error:
            raise _Refusal(error) from None


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.ravel("K").view(np.uint8).data)


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except _Refusal as refusal:
        raise ValueError(f"Cannot open '{file}': {refusal}") from None
    except (MemoryError, PermissionError, ImportError):
        raise
    # The three parsers raise a dozen unrelated types for damaged bytes.
    except Exception as error:
        raise ValueError(
            f"Cannot open '{file}': it is cut short, corrupt or no {file.suffix} file ({error}). "
            "Copy or save it again."
        ) from error


def _as_layers(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Split a lone (n_samples, n_layers, n_features) array, as `LayerStack` does."""
    first = next(iter(arrays.values()))
    is_cube = len(arrays) == 1 and first.ndim == 3 and first.size > 0
    return split_cube(first, None) if is_cube else arrays


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_ARCHIVE_BYTES:
        raise _Refusal(
            f"it unpacks to {n_bytes / 2**30:,.1f} GiB, and the limit for one file is "
            f"{MAX_ARCHIVE_BYTES / 2**30:g} GiB. Save each layer with numpy.save into one folder, "
            "which is memory-mapped and has no limit."
        )


def _check_shapes(shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Judge a file by its headers, before any numbers are read."""
    if not shapes:
        raise _Refusal("it holds no arrays. Save one array per layer.")
    first = next(iter(shapes))
    for name, shape in shapes.items():
        if len(shape) != 2 and (len(shape), len(shapes)) != (3, 1):
            raise _Refusal(
                f"{name!r} has shape {shape}, not (n_samples, n_features). Save only layers, each "
                "pooled to one vector per sample; for a model's weights, use extract_layers."
            )
        if shape[0] != shapes[first][0]:
            raise _Refusal(
                f"its layers differ in their rows: {first!r} has {shapes[first][0]} and "
                f"{name!r} has {shape[0]}. Save the same samples for every layer."
            )


def _read_npz(file: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(file) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if len(members) != len(archive.infolist()):
            raise _Refusal("it holds two arrays of one name. Save it again with numpy.savez.")
        _check_size(sum(member.file_size for member in members.values()))
        _check_shapes({name: _npy_shape(archive, name, m) for name, m in members.items()})
        arrays = {}
        for name, member in members.items():
            with archive.open(member) as stream:
                arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
        return arrays


def _npy_shape(archive: zipfile.ZipFile, name: str, member: zipfile.ZipInfo) -> tuple[int, ...]:
    with archive.open(member) as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
        stored = member.file_size - stream.tell()
    if dtype.kind not in "biuf":
        held = "pickled objects, which are never loaded" if dtype.hasobject else f"dtype {dtype}"
        raise _Refusal(f"{name!r} holds {held}. Save only numbers, in rows of equal length.")
    if math.prod(shape) * dtype.itemsize != stored:
        raise ValueError(f"{name!r} has {stored} bytes for shape {shape}")
    return shape


def _read_safetensors(file: Path) -> dict[str, np.ndarray]:
    from safetensors import safe_open

    with safe_open(file, framework="np") as archive:
        # The format keeps no order.
        slices = {name: archive.get_slice(name) for name in natural_order(archive.keys())}
        shapes = {name: tuple(part.get_shape()) for name, part in slices.items()}
        sizes = {name: _SAFETENSORS_SIZES.get(part.get_dtype()) for name, part in slices.items()}
        _check_size(sum(math.prod(shapes[name]) * (sizes[name] or 4) for name in slices))
        _check_shapes(shapes)
        if all(sizes.values()):
            return {name: archive.get_tensor(name) for name in slices}
    # NumPy has no bfloat16 or float8. Cloned, since these tensors may map the file.
    with safe_open(file, framework="pt") as archive:
        return {name: _to_array(name, archive.get_tensor(name).clone()) for name in slices}


def _read_torch(file: Path) -> dict[str, np.ndarray]:
    if not zipfile.is_zipfile(file):
        raise _Refusal(
            "it is cut short, a plain pickle, or from before torch 1.6. Save a dict of tensors "
            "again with torch.save."
        )
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        _check_size(sum(member.file_size for member in members))
        if any(m.filename.endswith(".pkl") and m.file_size > MAX_PICKLE_BYTES for m in members):
            raise _Refusal(_NOT_TENSORS)
        # torch verifies no checksums, and can be told to write none.
        if all(m.CRC or not m.file_size for m in members) and (damaged := archive.testzip()):
            raise ValueError(f"{damaged} fails its checksum")
    import torch

    try:
        saved = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise _Refusal(_NOT_TENSORS) from None
    tensors = saved if isinstance(saved, Mapping) else {file.stem: saved}
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
            raise _Refusal(
                f"{name!r} is a {type(tensor).__name__} and no dense tensor. Save a dict of "
                "(n_samples, n_features) tensors by layer name."
            )
    # Checked again, since an expanded tensor is larger than its storage.
    _check_size(sum(t.numel() * (4 if is_widened(t) else t.itemsize) for t in tensors.values()))
    _check_shapes({name: tuple(tensor.shape) for name, tensor in tensors.items()})
    arrays = {str(name): _to_array(name, tensor) for name, tensor in tensors.items()}
    if len(arrays) != len(tensors):
        raise _Refusal(f"its names {listing(tensors)} are not distinct as text. Rename one.")
    return arrays


def _to_array(name: str, tensor: Any) -> np.ndarray:
    if tensor.is_complex() or tensor.is_quantized:
        raise _Refusal(f"{name!r} has dtype {tensor.dtype}. Save real numbers.")
    return from_tensor(tensor)


_READERS = {
    ".npz": _read_npz,
    ".safetensors": _read_safetensors,
    ".pt": _read_torch,
    ".pth": _read_torch,
}
