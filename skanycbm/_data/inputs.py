"""Finding a layer and a concept table among the arguments of a call."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from skanycbm._concepts.schema import Schema
from skanycbm._concepts.tables import as_table, is_numeric
from skanycbm._containers import column_names, plain
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.stack import LayerStack, layer_of, table_of
from skanycbm._io.contents import Origin, has_other_weights
from skanycbm._messages import SPLIT_PIPELINE, listing, shortened, warn
from skanycbm._rows import Rows


def as_embeddings(values: Any, argument: str = "X") -> Embeddings:
    """Wrap a 2-D array without copying it. Its rows are checked for NaN as they are read."""
    values = plain(values)
    if getattr(values, "ndim", 3 if isinstance(values, dict) else 2) == 3:
        raise ValueError(
            f"{argument} must have shape (n_samples, n_features), but is a dict or has 3 "
            "dimensions. Wrap several layers in a LayerStack, or pool tokens into one vector."
        )
    if isinstance(values, pd.DataFrame):
        kinds = values.infer_objects().dtypes.items()
        if text := [name for name, kind in kinds if not is_numeric(kind)]:
            raise ValueError(
                f"{argument} has the column {listing(text)}, which is not numeric. {SPLIT_PIPELINE}"
            )
    try:
        array = check_array(values, dtype="numeric", ensure_all_finite=False, input_name=argument)
    except ValueError as error:
        raise ValueError(
            f"{argument} must be numbers of shape (n_samples, n_features). {shortened(error)}"
        ) from None
    return Embeddings(array, label=argument, columns=column_names(values))


def find_layer(X: Any, name: str | None, argument: str = "layer") -> tuple[Embeddings, str | None]:
    """The named layer of a stack, by default its last, with its name; or the array X itself."""
    if isinstance(X, LayerStack):
        if len(X) == 0:
            raise ValueError("X has 0 samples. Pass a stack with at least one row.")
        name = X.names[-1] if name is None else name
        return layer_of(X, name, argument), name
    if name is not None:
        raise ValueError(
            f"{argument}={name!r} names a layer, but X is one array. Pass a LayerStack, or leave "
            f"{argument}=None."
        )
    return as_embeddings(X), None


def check_columns(layer: Embeddings, fitted: Any) -> None:
    """Compare a layer's column names with those that it had in `fit`, where both are known."""
    if layer.columns is None or fitted is None or layer.columns == list(fitted):
        return
    if set(layer.columns) == set(fitted):
        raise ValueError(
            f"{layer.label} has the columns that it had in fit, but in another order. Reorder them "
            f"as {listing(fitted, 4)}."
        )
    warn(
        f"{layer.label} has the columns {listing(layer.columns, 4)}, but had {listing(fitted, 4)} "
        "in fit. They are matched by position; pass the same features in the same order."
    )


def check_origin(layer: Embeddings, fitted: Origin | None) -> None:
    """Compare how a layer was extracted with how it was for `fit`, where both are known."""
    if layer.origin is None or fitted is None:
        return
    if layer.origin["pool"] != fitted["pool"]:
        difference = f"with pool={layer.origin['pool']!r}, but had pool={fitted['pool']!r} in fit"
    elif has_other_weights(fitted, layer.origin["network"]):
        difference = "from a network with other weights than in fit"
    else:
        return
    warn(
        f"{layer.label} was extracted {difference}, so its features may mean something else. "
        "Extract it alike, fit again, or pass the layer's array to use it all the same."
    )


def find_table(X: Any, concepts: Any, y: Any = None) -> tuple[Any, str]:
    """The concept table from `concepts`, else the stack, else `y`, and the argument it came by."""
    concepts = table_of(X) if concepts is None else concepts
    return (y, "y") if concepts is None else (concepts, "concepts")


def read_labels(
    schema: Schema, rows: Rows, concepts: Any, argument: str = "concepts"
) -> np.ndarray:
    """A fitted model's reading of a table that belongs to X."""
    concepts, rows = plain(concepts), rows.for_values(concepts)
    if isinstance(concepts, Mapping):
        concepts = pd.DataFrame(rows.join(concepts, argument))
    as_table(concepts, argument, rows)
    return rows.spread(schema.read(concepts, argument))
