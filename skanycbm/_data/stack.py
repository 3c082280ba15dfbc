"""Several layers' embeddings of the same samples, indexable like one array of rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from multiprocessing import parent_process
from pathlib import Path
from typing import Any, NoReturn, overload

import numpy as np
import pandas as pd

from skanycbm._data.concepts.tables import as_table, with_fixed_levels
from skanycbm._data.containers import column_names, plain
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.files import layer_folder
from skanycbm._data.files.archives import read_archive
from skanycbm._data.files.contents import Contents, ModelOutputs, Origin, Tokens
from skanycbm._data.files.staging import set_aside
from skanycbm._data.layers import check_layers, join
from skanycbm._data.rows import Labels, Rows, Samples, check_ids
from skanycbm._messages.wording import brief, choices, counted, listing, parameter
from skanycbm._numerics.blocks import row_blocks

STORED = frozenset(
    {"_concepts", "_ids", "_labels", "_tokens", "_columns", "_extracted", "_outputs"}
)
"""The attributes that a layer folder holds."""


class LayerStack:
    """Cached embeddings from several layers of one model, with their concepts and ids.

    A stack is the ``X`` of every estimator and study. ``stack["name"]`` gives one layer's array and
    ``stack[rows]`` a stack of those rows, which copies no embeddings, so scikit-learn can split it.

    Parameters
    ----------
    layers : dict of arrays, array or LayerStack
        Arrays of shape (n_samples, n_features) by layer name, from the input towards the head;
        widths may differ. A DataFrame keeps its column names. Or one array of shape (n_samples,
        n_layers, n_features). Or a stack, to give it concepts or ids without reading it.
    names : sequence of str, default=None
        Names for a 3-D array's layers; by default ``layer0``, ``layer1``, … With a dict or a stack,
        the layers to keep, in order.
    concepts : DataFrame or array of shape (n_samples, n_columns), default=None
        The concept table, which then follows the rows through every split. Its category levels
        are fixed here, so that each fold has the same concepts.
    ids : sequence of shape (n_samples,), default=None
        A unique id per row, kept as text. For a stack of token rows, these and `concepts` may be
        given per sample, and are repeated over each sample's rows.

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

    # The defaults also serve pickles from before an attribute existed.
    _rows: np.ndarray | None = None
    """The selected rows of `_arrays`. The next four hold those rows alone."""
    _concepts: pd.DataFrame | None = None
    _ids: np.ndarray | None = None
    _labels: tuple[pd.Index, str, bool] | None = None
    """The `Labels` that came with the layers or the table."""
    _tokens: tuple[np.ndarray, list[str], int] | None = None
    """The `Tokens`."""
    _extracted: Mapping[str, Origin] = {}
    _columns: Mapping[str, list[str]] = {}
    _outputs: tuple[np.ndarray, ...] | None = None
    """The `ModelOutputs` for rows of `_arrays`."""
    _origin: tuple[str, str] | None = None
    """The path and token of a file-backed stack."""
    _stored: frozenset[str] = frozenset()
    """The attributes that came from there."""
    _given_out: set[str] | None = None
    """The layers of an archive that a caller has got, and may edit. Subsets share the set."""

    def __init__(
        self,
        layers: Any,
        *,
        names: Sequence[str] | None = None,
        concepts: Any = None,
        ids: Any = None,
    ) -> None:
        if isinstance(layers, LayerStack):
            vars(self).update(vars(layers))
            layers = layers._arrays
        given = layers
        if isinstance(layers, Mapping):
            layers = {name: plain(layer) for name, layer in layers.items()}
        self._arrays: dict[str, Any] = check_layers(layers, names)
        rows = rows_of(self, len(self))
        inherited = rows.labels
        for name in self._arrays if isinstance(layers, Mapping) else ():
            rows.check(given[name], f"layers[{name!r}]", is_layer=True)
            if columns := column_names(layers[name]):
                self._columns = {**self._columns, name: columns}
        if ids is not None:
            rows.check(ids, "ids")
            self._ids = rows.ids = check_ids(ids, rows)
            self._stored -= {"_ids"}
            for name in self._arrays if isinstance(layers, Mapping) else ():
                Rows(len(self), self._ids).check(given[name], f"layers[{name!r}]")
        if concepts is not None:
            self._concepts = with_fixed_levels(*as_table(concepts, rows=rows.for_values(concepts)))
            self._stored -= {"_concepts"}
        if rows.labels is not None and rows.labels is not inherited:
            self._labels = rows.labels.index, "X", rows.labels.is_layer
            self._stored -= {"_labels"}

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "LayerStack":
        """Open embeddings on disk. No code in a file is ever run.

        Parameters
        ----------
        path : path-like
            A folder written by `save` or `extract_layers`, or any folder of ``.npy`` files, which
            are memory-mapped. Or one ``.npy``, ``.npz``, ``.safetensors``, ``.pt`` or Parquet file,
            as the manual's page "Files" describes them.

        Returns
        -------
        LayerStack
            A stack that pickles as its path and rows, so workers read the files themselves.
            Once you take out an array that was read into memory, and could edit it, the stack
            pickles whole.
        """
        location = Path(path).expanduser().resolve()
        if not location.exists():
            remedy = "Check its spelling."
            if (old := set_aside(location)) is not None:
                remedy = f"An overwrite was cut off, and left the old layers in '{old}'. Rename it."
            raise FileNotFoundError(f"path '{path}' does not exist. {remedy}")
        contents = (
            layer_folder.read_folder(location) if location.is_dir() else read_archive(location)
        )
        try:
            stack = stack_of(contents, cls)
        except (ValueError, TypeError) as error:
            raise ValueError(f"Cannot open '{path}': {error}") from error
        shapes = [array.shape for array in stack._arrays.values()]
        stack._origin = (str(location), f"{contents.token}{shapes}")
        stack._stored = STORED
        if _is_archive(location):
            stack._given_out = set()
        return stack

    @classmethod
    def concat(cls, stacks: Sequence["LayerStack"]) -> "LayerStack":
        """Copy the rows of several stacks into one, in memory.

        Parameters
        ----------
        stacks : list of LayerStack
            Stacks that were extracted alike. Either all have ids, none of them shared, or none has.

        Returns
        -------
        LayerStack
            Its concept table has every stack's columns, blank where a stack lacks one.
        """
        is_list = isinstance(stacks, Sequence) and len(stacks) > 0
        if not is_list or not all(isinstance(stack, LayerStack) for stack in stacks):
            raise TypeError(f"stacks is {brief(stacks)}. Pass a list of one or more LayerStacks.")
        return stack_of(join([stack._contents() for stack in stacks]), cls)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the layers, concepts and ids to a folder that `open` memory-maps.

        A save that fails or is interrupted leaves whatever was at `path` as it was.

        Parameters
        ----------
        path : path-like
            The folder to create.
        overwrite : bool, default=False
            Replace a layer folder, unless a file in it was changed or added.
        """
        contents = self._contents()
        layers = contents.layers
        with layer_folder.new_folder(Path(path), overwrite) as stage:
            kinds = {name: (layer.array.dtype, layer.width) for name, layer in layers.items()}
            for name, writer in layer_folder.layer_writers(stage, kinds).items():
                for rows in row_blocks(*layers[name].shape):
                    writer.put(layers[name].raw(rows), np.arange(rows.start, rows.stop))
                writer.finish()
            if contents.tokens:
                np.save(stage / layer_folder.TOKENS, contents.tokens.places)
            layer_folder.write_manifest(stage, contents)

    def without_concepts(self) -> "LayerStack":
        """Return the same stack without its concept table, as a `labeler` needs it."""
        stack = LayerStack(self)
        stack._concepts = None
        stack._stored -= {"_concepts"}
        return stack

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
    def groups(self) -> np.ndarray | None:
        """The number of each token row's sample, or None. It is the default of every `groups`."""
        tokens = tokens_of(self)
        return None if tokens is None else tokens.column("sample").astype(np.int64)

    @property
    def tokens(self) -> pd.DataFrame | None:
        """Each token row's `sample`, `position` in it and `text`, or None.

        Rows from texts also say whether they are `special`, and have their characters' `start`
        and `end`. Rows from pictures have `special`, their cell's `row` and `column`, and its
        `left`, `top`, `right` and `bottom` in pixels of the upright picture. A blank is not known.
        """
        return None if self._tokens is None else Tokens(*self._tokens).table()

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
            if self._given_out is not None and self._rows is None:
                self._given_out.add(key)
            return layer_of(self, key).raw()
        rows = self._positions(key)
        subset = LayerStack(self)
        subset._rows = rows if self._rows is None else self._rows[rows]
        if self._concepts is not None:
            subset._concepts = self._concepts.iloc[rows].reset_index(drop=True)
        if self._ids is not None:
            subset._ids = self._ids[rows]
        if self._labels is not None:
            subset._labels = self._labels[0].take(rows), *self._labels[1:]
        if self._tokens is not None:
            subset._tokens = self._tokens[0][rows], *self._tokens[1:]
        return subset

    def _positions(self, key: Any) -> np.ndarray:
        if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
            key = key[0]
        if isinstance(key, slice):
            return np.arange(*key.indices(len(self)))
        rows = None if isinstance(key, tuple) else np.atleast_1d(np.asarray(plain(key)))
        if rows is None or rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
            raise TypeError(
                "Index a LayerStack by one layer's name, or by rows: a slice, positions or a "
                "boolean mask. LayerStack(stack, names=[...]) keeps several layers."
            )
        if rows.dtype.kind == "b":
            rows_of(self, len(self)).check(key, "The mask")
            rows = rows_of(self, len(self)).spread(rows)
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
        table = f"; {counted(width, 'concept column')}" if width else ""
        return f"LayerStack({rows_of(self, len(self))}; layers {', '.join(layers)}{table})"

    def _contents(self) -> Contents:
        """The selected rows, with their layers unread."""
        return Contents(
            layers={name: layer_of(self, name) for name in self.names},
            concepts=self._concepts,
            ids=self._ids,
            columns=self._columns,
            outputs=self._selected_outputs(),
            labels=self._labels and (self._labels[0], self._labels[2]),
            origins=self._extracted,
            tokens=tokens_of(self),
        )

    def _selected_outputs(self) -> ModelOutputs | None:
        outputs = None if self._outputs is None else ModelOutputs(*self._outputs)
        return outputs if outputs is None or self._rows is None else outputs.take(self._rows)

    def __getstate__(self) -> dict[str, Any]:
        if self._origin is not None and not self._given_out:
            state = {key: value for key, value in vars(self).items() if key not in self._stored}
            return state | {"_arrays": dict.fromkeys(self.names)}
        arrays, outputs = self._arrays, self._selected_outputs()
        if self._rows is not None:
            arrays = {name: array[self._rows] for name, array in arrays.items()}
        state = vars(self) | {"_arrays": arrays, "_outputs": outputs and tuple(outputs)}
        return state | {"_rows": None, "_origin": None, "_stored": frozenset(), "_given_out": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._origin is None:
            return
        whole = _reopen(*self._origin)
        self._arrays = {name: whole._arrays[name] for name in self._arrays}
        self._given_out = whole._given_out
        stored = whole if self._rows is None else whole[self._rows]
        vars(self).update({part: getattr(stored, part) for part in self._stored})


def _is_archive(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() != ".npy"


def _reopen(path: str, token: str) -> LayerStack:
    shared = parent_process() is not None and _is_archive(Path(path))
    whole = _open_for_every_task(path, token) if shared else LayerStack.open(path)
    if whole._origin != (path, token):
        raise ValueError(f"'{path}' was replaced after this stack was opened. Open it again.")
    return whole


@lru_cache(maxsize=1)
def _open_for_every_task(path: str, token: str) -> LayerStack:
    """A worker process reads an archive once. The `token` is a checksum, so it is never stale."""
    whole = LayerStack.open(path)
    for array in whole._arrays.values():
        array.flags.writeable = False
    whole._given_out = None
    return whole


def stack_of(contents: Contents, kind: type[LayerStack] = LayerStack) -> LayerStack:
    layers: Any = contents.layers
    if contents.tokens is not None:
        layers = LayerStack(layers)
        layers._tokens = contents.tokens.places, contents.tokens.texts, contents.tokens.n_samples
    stack = kind(layers, concepts=contents.concepts, ids=contents.ids)
    stack._extracted = contents.origins
    stack._columns, stack._outputs = contents.columns, contents.outputs and tuple(contents.outputs)
    if contents.labels is not None:
        stack._labels = contents.labels[0], "X", contents.labels[1]
    return stack


def layer_of(stack: LayerStack, name: object, argument: str = "layer") -> Embeddings:
    """One layer, unread. `argument` is the parameter that named it."""
    if not isinstance(name, str) or name not in stack._arrays:
        raise ValueError(parameter(argument, name) + f" is not in X. {choices(name, stack.names)}")
    known = stack._columns.get(name), stack._extracted.get(name)
    return Embeddings(stack._arrays[name], stack._rows, f"Layer {name!r} of X", *known)


def bare_layer(stack: LayerStack, name: str) -> LayerStack:
    """A stack of one layer, without the table and ids, which pickles as little as possible."""
    bare = LayerStack(stack, names=[name])
    bare._concepts = bare._ids = bare._labels = bare._outputs = bare._tokens = None
    bare._columns, bare._stored = {}, frozenset()
    if bare._given_out is not None:
        # One layer in memory is quicker to send than a whole archive is to read.
        bare._origin = None
    return bare


def outputs_of(X: Any, name: str | None) -> tuple[Embeddings, ModelOutputs] | None:
    """The model's own outputs for some rows, if X has them, and a layer with those rows."""
    if not isinstance(X, LayerStack) or X._outputs is None:
        return None
    return replace(layer_of(X, name), rows=None), ModelOutputs(*X._outputs)


def rows_of(X: Any, n_samples: int) -> Rows:
    """What the other arguments of a call are checked against."""
    if isinstance(X, LayerStack):
        labels = X._labels and Labels(*X._labels)
        if labels and X._concepts is not None and not labels.are_positions:
            # The stack's own table is numbered afresh, so beside one 0, 1, 2, … names no rows.
            labels = labels._replace(is_layer=False)
        tokens = tokens_of(X)
        samples = None if tokens is None else Samples(tokens.column("sample"), tokens.n_samples)
        return Rows(n_samples, X._ids, labels, samples)
    labels = Labels(X.index, "X", is_layer=True) if isinstance(X, pd.DataFrame) else None
    return Rows(n_samples, labels=labels)


def table_of(X: Any) -> pd.DataFrame | None:
    """A stack's concept table itself, and not the copy that its `concepts` gives."""
    return X._concepts if isinstance(X, LayerStack) else None


def ids_of(X: Any) -> Any:
    """What names the rows of X: a DataFrame's index, a stack's ids, or None."""
    if isinstance(X, pd.DataFrame):
        return X.index
    return X._ids if isinstance(X, LayerStack) else None


def tokens_of(X: Any) -> Tokens | None:
    """Where a stack's token rows came from, without the table that its `tokens` makes."""
    return Tokens(*X._tokens) if isinstance(X, LayerStack) and X._tokens is not None else None


def side_by_side(first: LayerStack, second: LayerStack) -> LayerStack:
    """The layers of two stacks from one pass, with all else from the second."""
    ours, theirs = first._contents(), second._contents()
    layers = {name: layer.raw() for name, layer in {**ours.layers, **theirs.layers}.items()}
    return stack_of(theirs._replace(layers=layers, origins={**ours.origins, **theirs.origins}))
