"""What a stack is built from: a user's arrays, or the rows of several stacks."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.containers import plain
from skanycbm._data.files.contents import NUMBERS, UNKNOWN, Contents, Tokens
from skanycbm._data.files.npy import LazyLayer
from skanycbm._messages.wording import brief, choices
from skanycbm._numerics.blocks import row_blocks


def check_layers(layers: Any, names: Sequence[str] | None) -> dict[str, np.ndarray]:
    if names is not None and (isinstance(names, str) or len(set(names)) != len(names)):
        raise ValueError(f"names={brief(names)} must be a list of distinct layer names.")
    if not isinstance(layers, Mapping):
        layers = split_cube(layers, names)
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


def split_cube(layers: Any, names: Sequence[str] | None) -> dict[str, np.ndarray]:
    cube = plain(layers)
    # A list of arrays could run over layers or over samples, so it is not guessed at.
    if not isinstance(cube, np.ndarray) or cube.ndim != 3:
        given = f"shape {cube.shape}" if hasattr(cube, "shape") else f"a {type(cube).__name__}"
        raise ValueError(
            "layers must be a dict of (n_samples, n_features) arrays or one (n_samples, n_layers, "
            f"n_features) array, but got {given}. For files, use LayerStack.open(path)."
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


# Joining stacks


def join(parts: Sequence[Contents]) -> Contents:
    """Each part's layers are `Embeddings`, and its table and ids have an entry for every row."""
    first = parts[0]
    for place, part in enumerate(parts):
        for (what, ours), theirs in zip(_form(first).items(), _form(part).values(), strict=True):
            if ours != theirs:
                raise ValueError(
                    f"stacks[0] and stacks[{place}] differ in their {what}: {ours} and {theirs}. "
                    "Extract them alike; LayerStack(stack, names=..., ids=...) chooses layers and "
                    "gives ids."
                )
    origins = {name: origin for part in parts for name, origin in part.origins.items()}
    for place, part in enumerate(parts):
        for name in part.origins.keys() & first.layers.keys():
            if {**part.origins[name], "site": None} != {**origins[name], "site": None}:
                raise ValueError(
                    f"Layer {name!r} of stacks[{place}] comes from another network or pool than a "
                    "later stack's. Extract them alike."
                )
    lengths = [len(next(iter(part.layers.values()))) for part in parts]
    return Contents(
        layers={name: _layer([part.layers[name] for part in parts]) for name in first.layers},
        concepts=_table([part.concepts for part in parts], lengths),
        ids=None if first.ids is None else np.concatenate([part.ids for part in parts]),
        columns=first.columns,
        outputs=first.outputs,
        origins=origins,
        tokens=first.tokens and _tokens([part.tokens for part in parts if part.tokens]),
    )


def _form(part: Contents) -> dict[str, Any]:
    return {
        "layers and widths": {name: layer.width for name, layer in part.layers.items()},
        "column names": {name: part.columns[name] for name in part.layers if name in part.columns},
        "rows": "samples" if part.tokens is None else "tokens",
        "ids": "none" if part.ids is None else "some",
    }


def _layer(layers: Sequence[Any]) -> np.ndarray:
    dtype = np.result_type(*(layer.array.dtype for layer in layers))
    joined = np.empty((sum(map(len, layers)), layers[0].width), dtype)
    ends = np.cumsum([len(layer) for layer in layers])
    for layer, section in zip(layers, np.split(joined, ends[:-1]), strict=True):
        for rows in row_blocks(*layer.shape):
            section[rows] = layer.raw(rows)
    return joined


def _table(tables: Sequence[pd.DataFrame | None], lengths: Sequence[int]) -> pd.DataFrame | None:
    """Blank where a stack lacks a column."""
    starts, columns = np.cumsum([0, *lengths]), dict[str, list[pd.Series]]()
    for table, start in zip(tables, starts, strict=False):
        for name, column in () if table is None else table.items():
            columns.setdefault(name, []).append(column.set_axis(start + np.arange(len(column))))
    joined = {name: _column(parts).reindex(range(starts[-1])) for name, parts in columns.items()}
    return pd.DataFrame(joined) if joined else None


def _column(parts: Sequence[pd.Series]) -> pd.Series:
    """pandas alone would turn unequal categories, and booleans beside blanks, into objects."""
    levels = [part.cat.categories for part in parts if isinstance(part.dtype, pd.CategoricalDtype)]
    if not levels:
        return pd.concat([part.astype(float) if part.dtype.kind == "b" else part for part in parts])
    values = pd.concat([part.astype(object) for part in parts])
    # A file gives the level 8 back as the text "8".
    spelt = {str(level): level for level in chain(*levels)}
    if not any(isinstance(level, str) for level in spelt.values()):
        values[:] = np.array([spelt.get(value, value) for value in values], dtype=object)
    union = dict.fromkeys([*chain(*levels), *values.dropna().unique()])
    is_one_list = any(list(listed) == list(union) for listed in levels)
    if not is_one_list and len({str(level).casefold() for level in union}) < len(union):
        # As plain text, "Red" beside "red" meets the check that it would meet in one table.
        return values
    is_ordered = is_one_list and all(getattr(part.dtype, "ordered", False) for part in parts)
    return values.astype(pd.CategoricalDtype(list(union), is_ordered))


def _tokens(parts: Sequence[Tokens]) -> Tokens:
    if len({part.columns for part in parts} - {NUMBERS}) > 1:
        raise ValueError("stacks has token rows of texts and of pictures. Join those of one kind.")
    places, texts, n_samples = [], list[str](), 0
    width = max(len(part.columns) for part in parts)
    for part in parts:
        shifted = np.full((len(part.places), width), UNKNOWN, dtype=np.int64)
        shifted[:, : len(part.columns)] = part.places
        shifted[:, 0] += n_samples
        shifted[shifted[:, 2] >= 0, 2] += len(texts)
        places.append(shifted)
        texts, n_samples = texts + part.texts, n_samples + part.n_samples
    return Tokens(np.vstack(places), texts, n_samples)
