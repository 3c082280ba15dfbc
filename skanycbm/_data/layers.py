"""The arrays that a stack is built from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from skanycbm._containers import plain
from skanycbm._io.npy import LazyLayer
from skanycbm._messages import brief, choices


def check_layers(layers: Any, names: Sequence[str] | None) -> dict[str, np.ndarray]:
    if names is not None and (isinstance(names, str) or len(set(names)) != len(names)):
        raise ValueError(f"names={brief(names)} must be a list of distinct layer names.")
    if not isinstance(layers, Mapping):
        layers = _split_cube(layers, names)
    for name in () if names is None else names:
        if name not in layers:
            raise ValueError(f"names has {name!r}, which is no layer. {choices(name, layers)}")
    arrays = {
        name: _check_layer(name, layers[name]) for name in (layers if names is None else names)
    }
    if not arrays:
        raise ValueError("layers is empty. Pass at least one array of embeddings.")
    first, *others = arrays
    for name in others:
        if len(arrays[name]) != len(arrays[first]):
            raise ValueError(
                f"layers differ in their rows: {first!r} has {len(arrays[first])} and {name!r} has "
                f"{len(arrays[name])}. Every layer must hold the same samples in the same order."
            )
    return arrays


def _split_cube(layers: Any, names: Sequence[str] | None) -> dict[str, np.ndarray]:
    cube = plain(layers)
    # A list of arrays could run over layers or over samples, so it is not guessed at.
    if not isinstance(cube, np.ndarray) or cube.ndim != 3:
        found = f"shape {cube.shape}" if hasattr(cube, "shape") else f"a {type(cube).__name__}"
        raise ValueError(
            "layers must be a dict of (n_samples, n_features) arrays or one (n_samples, n_layers, "
            f"n_features) array, but got {found}. For files, use LayerStack.open(path)."
        )
    if names is None:
        names = [f"layer{index}" for index in range(cube.shape[1])]
    if len(names) != cube.shape[1]:
        raise ValueError(
            f"names has {len(names)} entries, but layers of shape {cube.shape} has {cube.shape[1]} "
            "layers. Give one name for each, and put samples on the first axis."
        )
    return {name: cube[:, index] for index, name in enumerate(names)}


def _check_layer(name: object, values: Any) -> Any:
    if not isinstance(name, str) or not name:
        raise TypeError(f"layers has the name {name!r}. Name layers with non-empty strings.")
    try:
        array = values if isinstance(values, LazyLayer) else np.asanyarray(values)
    except ValueError as error:
        raise ValueError(
            f"layers[{name!r}] has rows that differ in length. Pool each sample into one vector."
        ) from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"layers[{name!r}] has dtype {array.dtype}. Pass real numbers.")
    if array.ndim != 2 or array.shape[1] == 0:
        raise ValueError(
            f"layers[{name!r}] has shape {array.shape}, not (n_samples, n_features). Pool tokens "
            "or positions into one vector per sample, as extract_layers does."
        )
    return array
