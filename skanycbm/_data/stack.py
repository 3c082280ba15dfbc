"""Several layers' embeddings of the same samples, indexable like one array of rows."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, overload

import numpy as np
import pandas as pd

from skanycbm._concepts.tables import as_table, with_fixed_levels
from skanycbm._data.embeddings import Embeddings
from skanycbm._io import folder
from skanycbm._io.archives import read_archive
from skanycbm._messages import choices, listing, parameter
from skanycbm._rows import check_alignment, check_ids
from skanycbm._solvers.blocks import row_blocks
from skanycbm._tensors import from_tensor


class LayerStack:
    """Cached embeddings from several layers of one model, with their concepts and ids.

    A stack is the ``X`` of every estimator and study. ``stack["name"]`` gives one layer's array and
    ``stack[rows]`` a stack of those rows, which copies no embeddings, so scikit-learn can split it.

    Parameters
    ----------
    layers : dict of arrays, array or LayerStack
        Arrays of shape (n_samples, n_features) by layer name, from the input towards the head;
        widths may differ. Or one array of shape (n_samples, n_layers, n_features). Or a stack, to
        give it concepts or ids without reading it.
    names : sequence of str, default=None
        Names for a 3-D array's layers; by default ``layer0``, ``layer1``, … With a dict or a stack,
        the layers to keep, in order.
    concepts : DataFrame or array of shape (n_samples, n_columns), default=None
        The concept table, which then follows the rows through every split. Its category levels
        are fixed here, so that each fold has the same concepts.
    ids : sequence of shape (n_samples,), default=None
        A unique id per row, kept as text.

    Examples
    --------
    >>> import numpy as np
    >>> from skanycbm import LayerStack
    >>> stack = LayerStack({"early": np.zeros((6, 8)), "final": np.ones((6, 4))})
    >>> stack[:2]
    LayerStack(2 rows; layers 'early' (8), 'final' (4))
    >>> stack[:2]["final"].shape
    (2, 4)
    """

    def __init__(
        self,
        layers: Any,
        *,
        names: Sequence[str] | None = None,
        concepts: Any = None,
        ids: Any = None,
    ) -> None:
        # `_rows` selects from `_arrays`; `_concepts` and `_ids` hold the selected rows alone.
        self._rows: np.ndarray | None = None
        self._concepts: pd.DataFrame | None = None
        self._ids: np.ndarray | None = None
        # The path and token of a file-backed stack, and the parts that came from there.
        self._origin: tuple[str, str] | None = None
        self._stored: frozenset[str] = frozenset()
        if isinstance(layers, LayerStack):
            vars(self).update(vars(layers))
            layers = layers._arrays
        self._arrays: dict[str, np.ndarray] = _check_layers(layers, names)
        if ids is not None:
            self._ids = check_ids(ids, len(self))
            self._stored -= {"_ids"}
        if concepts is not None:
            table, one_d = as_table(concepts)
            check_alignment(table, len(self), self._ids)
            self._concepts = with_fixed_levels(table, one_d)
            self._stored -= {"_concepts"}

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "LayerStack":
        """Open embeddings on disk. No code in a file is ever run.

        Parameters
        ----------
        path : path-like
            A folder written by `save` or `extract_layers`, or any folder of ``.npy`` files, which
            are memory-mapped and sorted naturally (``block2`` before ``block10``). Or one
            ``.npz``, ``.safetensors`` or ``.pt`` file of up to 16 GiB unpacked, which is read into
            memory. It holds (n_samples, n_features) arrays by layer name, or one array of shape
            (n_samples, n_layers, n_features), as a lone ``.npy`` file may too. bfloat16 widens to
            float32.

        Returns
        -------
        LayerStack
            A stack that pickles as its path and rows, so workers read the files themselves.
        """
        location = Path(path).expanduser().resolve()
        if not location.exists():
            raise FileNotFoundError(f"path '{path}' does not exist. Check its spelling.")
        contents = folder.read_folder(location) if location.is_dir() else read_archive(location)
        try:
            stack = cls(contents.layers, concepts=contents.concepts, ids=contents.ids)
        except (ValueError, TypeError) as error:
            raise ValueError(f"Cannot open '{path}': {error}") from error
        shapes = [array.shape for array in stack._arrays.values()]
        stack._origin = (str(location), f"{contents.token}{shapes}")
        stack._stored = frozenset({"_concepts", "_ids"})
        return stack

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the layers, concepts and ids to a folder that `open` memory-maps.

        A save that fails or is interrupted leaves whatever was at `path` as it was.

        Parameters
        ----------
        path : path-like
            The folder to create.
        overwrite : bool, default=False
            Replace an existing layer folder. A folder with other files in it is never replaced.
        """
        layers = {name: layer_of(self, name) for name in self.names}
        shapes = {name: layer.shape for name, layer in layers.items()}
        with folder.staged_folder(Path(path), overwrite) as stage:
            kinds = {name: (layer.array.dtype, layer.width) for name, layer in layers.items()}
            for name, writer in folder.layer_writers(stage, kinds).items():
                for rows in row_blocks(*shapes[name]):
                    writer.append(layers[name].raw(rows))
                writer.finish()
            folder.write_manifest(stage, shapes, self._concepts, self._ids)

    @property
    def names(self) -> list[str]:
        """The layers' names, from the input towards the head."""
        return list(self._arrays)

    @property
    def concepts(self) -> pd.DataFrame | None:
        """A copy of the concept table, or None."""
        return None if self._concepts is None else self._concepts.copy()

    @property
    def ids(self) -> np.ndarray | None:
        """The rows' ids as text, or None."""
        return None if self._ids is None else self._ids.copy()

    @property
    def shape(self) -> tuple[int]:
        """``(n_samples,)``: to scikit-learn's splitters a stack is a sequence of rows."""
        return (len(self),)

    def __len__(self) -> int:
        return len(next(iter(self._arrays.values())) if self._rows is None else self._rows)

    @overload
    def __getitem__(self, key: str) -> np.ndarray: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | np.ndarray) -> "LayerStack": ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._arrays:
                raise KeyError(f"The stack has no layer {key!r}. {choices(key, self.names)}")
            return layer_of(self, key).raw()
        rows = self._positions(key)
        subset = LayerStack(self)
        subset._rows = rows if self._rows is None else self._rows[rows]
        if self._concepts is not None:
            subset._concepts = self._concepts.iloc[rows].reset_index(drop=True)
        if self._ids is not None:
            subset._ids = self._ids[rows]
        return subset

    def _positions(self, key: Any) -> np.ndarray:
        if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
            key = key[0]
        if isinstance(key, slice):
            return np.arange(*key.indices(len(self)))
        rows = None if isinstance(key, tuple) else np.atleast_1d(np.asarray(from_tensor(key)))
        if rows is None or rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
            raise TypeError(
                "Index a LayerStack by one layer's name, or by rows: a slice, positions or a "
                "boolean mask. LayerStack(stack, names=[...]) keeps several layers."
            )
        return np.arange(len(self))[rows if rows.size else []]

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "A LayerStack is not one array. Take a layer with stack[name], pass layer= to a "
            "skanycbm estimator, or begin the pipeline with LayerSelector(name). "
            f"The layers are {listing(self.names)}."
        )

    def __repr__(self) -> str:
        layers = [f"{name!r} ({array.shape[1]})" for name, array in self._arrays.items()]
        if len(layers) > 6:
            layers = [*layers[:3], f"… {len(layers) - 5} more", *layers[-2:]]
        width = 0 if self._concepts is None else self._concepts.shape[1]
        table = f"; {width} concept column{'s' * (width > 1)}" if width else ""
        return f"LayerStack({len(self)} rows; layers {', '.join(layers)}{table})"

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key not in self._stored}
        if self._origin is None:
            return state | {"_arrays": {name: self[name] for name in self.names}, "_rows": None}
        return state | {"_arrays": dict.fromkeys(self.names)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._origin is None:
            return
        whole = LayerStack.open(self._origin[0])
        if whole._origin != self._origin:
            raise ValueError(
                f"'{self._origin[0]}' was replaced after this stack was opened. Open it again."
            )
        self._arrays = {name: whole._arrays[name] for name in self._arrays}
        stored = whole if self._rows is None else whole[self._rows]
        vars(self).update({part: vars(stored)[part] for part in self._stored})


def layer_of(stack: LayerStack, name: object, argument: str = "layer") -> Embeddings:
    """One layer, unread. `argument` is the parameter that named it."""
    if not isinstance(name, str) or name not in stack._arrays:
        raise ValueError(parameter(argument, name) + f" is not in X. {choices(name, stack.names)}")
    return Embeddings(stack._arrays[name], stack._rows, f"Layer {name!r} of X")


def bare_layer(stack: LayerStack, name: str) -> LayerStack:
    """A stack of one layer, without the table and ids, which pickles as little as possible."""
    bare = LayerStack(stack, names=[name])
    bare._concepts, bare._ids, bare._stored = None, None, frozenset()
    return bare


def table_of(X: Any) -> pd.DataFrame | None:
    """A stack's concept table itself, and not the copy that its `concepts` gives."""
    return X._concepts if isinstance(X, LayerStack) else None


def ids_of(X: Any) -> Any:
    """What names the rows of X: a DataFrame's index, a stack's ids, or None."""
    if isinstance(X, pd.DataFrame):
        return X.index
    return X._ids if isinstance(X, LayerStack) else None


def _check_layers(layers: Any, names: Sequence[str] | None) -> dict[str, np.ndarray]:
    if names is not None and (isinstance(names, str) or len(set(names)) != len(names)):
        raise ValueError(f"names={names!r} must be a list of distinct layer names.")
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
    cube = from_tensor(layers)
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


def _check_layer(name: object, values: Any) -> np.ndarray:
    if not isinstance(name, str) or not name:
        raise TypeError(f"layers has the name {name!r}. Name layers with non-empty strings.")
    try:
        array = np.asanyarray(from_tensor(values))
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
