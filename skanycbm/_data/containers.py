"""Whatever users keep their data in, as NumPy or pandas, with its names and its blanks."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._messages.wording import brief
from skanycbm._numerics.backend import from_tensor

_PLAIN = (np.ndarray, pd.DataFrame, pd.Series, list, tuple, dict, str, int, float, type(None))


def plain(values: Any) -> Any:
    """Tensors and masked arrays become arrays, and other libraries' tables become pandas'."""
    values = from_tensor(values)
    if isinstance(values, np.ma.MaskedArray):
        if not np.ma.is_masked(values):
            return values.data
        kind = values.dtype.kind
        return np.ma.filled(values.astype(values.dtype if kind == "f" else object), np.nan)
    if isinstance(values, _PLAIN):
        return values
    import narwhals

    arrow = sys.modules.get("pyarrow")
    if arrow is not None and isinstance(values, arrow.RecordBatch):
        values = arrow.Table.from_batches([values])
    wrapped = narwhals.from_native(values, pass_through=True, allow_series=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        raise TypeError(f"A {type(values).__name__} has no rows yet. Collect it first.")
    # Column by column, since `to_pandas` would need pyarrow.
    if isinstance(wrapped, narwhals.DataFrame):
        columns = {name: wrapped[name] for name in _without_index(wrapped.columns, values)}
        if len(columns) == 1 and _holds_vectors(*columns.values()):
            return _matrix(*columns.values())
        return pd.DataFrame({name: _series(column) for name, column in columns.items()})
    if isinstance(wrapped, narwhals.Series):
        return _matrix(wrapped) if _holds_vectors(wrapped) else _series(wrapped)
    return values


def by_position(inputs: Any, argument: str, entry: str) -> Any:
    """Inputs that can be counted and taken by position. A lazy sequence stays lazy."""
    inputs = plain(inputs)
    is_one = isinstance(inputs, str | bytes | os.PathLike | Mapping | Set | pd.DataFrame)
    has_positions = hasattr(inputs, "__len__") and hasattr(inputs, "__getitem__")
    if is_one or not (has_positions or isinstance(inputs, Iterable)):
        raise TypeError(
            f"{argument}={brief(inputs, 60)} is not a list. Pass one {entry} for each row, such as "
            "one column of a table."
        )
    return list(inputs) if isinstance(inputs, pd.Series) or not has_positions else inputs


def has_index(values: Any) -> bool:
    """Whether `values` label their rows. Once converted to pandas, anything would seem to."""
    parts = values.values() if isinstance(values, Mapping) else [values]
    return any(isinstance(part, pd.DataFrame | pd.Series) for part in parts)


def _without_index(names: list[str], table: Any) -> list[str]:
    """Leave out the columns in which Arrow keeps the index of a DataFrame."""
    metadata = getattr(getattr(table, "schema", None), "pandas_metadata", None) or {}
    index = metadata.get("index_columns", [])
    return [n for n in names if n not in index and not re.fullmatch(r"__index_level_\d+__", str(n))]


def _holds_vectors(column: Any) -> bool:
    """Arrays of one size, or lists of floats that happen to have one."""
    import narwhals

    if column.dtype == narwhals.List and column.dtype.inner.is_float():
        return column.null_count() == 0 and column.list.len().n_unique() == 1
    return column.dtype == narwhals.Array


def _matrix(column: Any) -> np.ndarray:
    """A column of equally long vectors as one array, which Arrow does not give by itself."""
    array = column.to_numpy()
    return np.array(array.tolist()) if array.ndim == 1 else array


def _series(column: Any) -> pd.Series:
    import narwhals

    if column.dtype == narwhals.Enum:
        values = pd.Categorical(column.to_list(), column.dtype.categories)
    elif column.dtype == narwhals.Categorical and column.implementation.is_pyarrow():
        values = column.to_native().to_pandas().array
    elif column.dtype == narwhals.Categorical:
        values = pd.Categorical(column.to_list())
    elif column.dtype == narwhals.Decimal:
        # Whole numbers stay whole, since they may be ids.
        values = [v if v is None else int(v) if v == int(v) else float(v) for v in column.to_list()]
    else:
        values = column.to_numpy() if column.dtype.is_numeric() else column.to_list()
    return pd.Series(values, name=column.name or None)


def column_names(values: Any) -> list[str] | None:
    """A DataFrame's column names if they are all text, which is when scikit-learn heeds them."""
    if isinstance(values, pd.DataFrame) and all(isinstance(name, str) for name in values.columns):
        return list(values.columns)
    return None
