"""From the arguments of a call to its layer, its concept table and validated training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from skanycbm._data.concepts.detection import infer_schema
from skanycbm._data.concepts.schema import Schema
from skanycbm._data.concepts.tables import as_table, is_numeric
from skanycbm._data.containers import column_names, plain
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.files.contents import Origin, has_other_weights
from skanycbm._data.rows import Rows, check_groups, check_weights
from skanycbm._data.stack import LayerStack, layer_of, table_of
from skanycbm._messages.wording import SPLIT_PIPELINE, listing, shortened
from skanycbm._numerics.blocks import row_blocks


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
    if unknown := sorted(set(layer.columns) - set(fitted)):
        raise ValueError(
            f"{layer.label} has the columns {listing(unknown, 4)}, which it lacked in fit. Pass "
            f"the same features, under the names {listing(fitted, 4)}."
        )
    raise ValueError(
        f"{layer.label} has the columns that it had in fit, but in another order. Reorder them as "
        f"{listing(fitted, 4)}."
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
    raise ValueError(
        f"{layer.label} was extracted {difference}, so its features may mean something else. "
        "Extract it alike or fit again. To use it all the same, pass its plain array, or a "
        "LayerStack made of such arrays."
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


@dataclass(frozen=True)
class Examples:
    """Validated training rows. `labels` is ``(n_samples, n_concepts)``, NaN where blank."""

    source: Embeddings
    target: Embeddings
    labels: np.ndarray
    schema: Schema
    weights: np.ndarray | None
    groups: np.ndarray | None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Examples":
        """Select rows by sorted, distinct positions."""
        if len(rows) == len(self):
            return self
        return replace(
            self,
            source=self.source.take(rows),
            target=self.target.take(rows),
            labels=self.labels.T.take(rows, axis=1).T,
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    @cached_property
    def usable_rows(self) -> np.ndarray:
        """The rows that have a label and a weight."""
        usable = ~np.isnan(self.labels).all(axis=1)
        return np.flatnonzero(usable if self.weights is None else usable & (self.weights > 0))

    @cached_property
    def varies(self) -> np.ndarray:
        """Whether each concept has more than one observed value."""
        return np.fmax.reduce(self.labels) > np.fmin.reduce(self.labels)

    @cached_property
    def means(self) -> np.ndarray:
        """Each concept's weighted mean; one that has no label gets an even chance."""
        total, mass = np.zeros((2, self.labels.shape[1]))
        for rows in row_blocks(*self.labels.shape):
            block = self.labels[rows]
            weights = np.ones(len(block)) if self.weights is None else self.weights[rows]
            total += weights @ np.nan_to_num(block)
            mass += weights @ ~np.isnan(block)
        even = np.full(len(total), 0.5)
        for members in self.schema.exclusive:
            even[members] = 1 / (members.stop - members.start)
        return np.divide(total, mass, out=even, where=mass > 0)

    @cached_property
    def scales(self) -> np.ndarray:
        """A continuous concept's weighted standard deviation; 1 for any other, or if constant."""
        scales = np.ones(self.labels.shape[1])
        for index in np.flatnonzero(self.schema.continuous & self.varies):
            known = ~np.isnan(self.labels[:, index])
            squares = (self.labels[known, index] - self.means[index]) ** 2
            weights = None if self.weights is None else self.weights[known]
            scales[index] = np.sqrt(np.average(squares, weights=weights))
        return scales


def prepare_examples(
    source: Embeddings,
    rows: Rows,
    table: tuple[Any, str],
    concept_types: Any,
    sample_weight: Any = None,
    groups: Any = None,
) -> Examples:
    """Every row of `source`, of which some are usable. `table` comes with its argument's name."""
    concepts, argument = table
    frame, one_d = as_table(concepts, argument, rows.for_values(concepts))
    schema = infer_schema(frame, one_d, concept_types, argument)
    labels = schema.encode(frame, argument, source.dtype)
    weights = check_weights(sample_weight, rows)
    data = Examples(source, source, labels, schema, weights, check_groups(groups, rows, labels))
    if len(data.usable_rows) == 0:
        which = "every row" if weights is None else "every row that has a weight"
        raise ValueError(f"{argument} is blank in {which}. Label at least a few rows.")
    return data
