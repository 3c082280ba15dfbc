"""Whatever users keep their data in, as NumPy or pandas, with its names and its blanks."""

from typing import Any

import numpy as np
import pandas as pd

from skanycbm._tensors import from_tensor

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

    found = narwhals.from_native(values, pass_through=True, allow_series=True)
    if isinstance(found, narwhals.LazyFrame):
        raise TypeError(f"A {type(values).__name__} has no rows yet. Collect it first.")
    # Column by column, since `to_pandas` would need pyarrow.
    if isinstance(found, narwhals.DataFrame):
        return pd.DataFrame({name: _series(found[name]) for name in found.columns})
    return _series(found) if isinstance(found, narwhals.Series) else values


def _series(column: Any) -> pd.Series:
    import narwhals

    if column.dtype == narwhals.Enum:
        values = pd.Categorical(column.to_list(), column.dtype.categories)
    elif column.dtype == narwhals.Categorical:
        values = pd.Categorical(column.to_list())
    else:
        values = column.to_numpy() if column.dtype.is_numeric() else column.to_list()
    return pd.Series(values, name=column.name or None)


def column_names(values: Any) -> list[str] | None:
    """A DataFrame's column names if they are all text, which is when scikit-learn heeds them."""
    if isinstance(values, pd.DataFrame) and all(isinstance(name, str) for name in values.columns):
        return list(values.columns)
    return None
