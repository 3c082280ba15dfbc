"""Parquet tables, and the layers in one: a column of vectors each, or a column per feature."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.files.layer_folder import natural_order
from skanycbm._messages.wording import listing

SUFFIXES = (".parquet", ".pq")
ID = "id"


def read_table(file: Path, *, exact_integers: bool = False) -> pd.DataFrame:
    """With NumPy's types. pandas would restore those that it saved, and cannot restore all.

    Integers beside a blank become floats, which rounds large ones, unless `exact_integers`.
    """
    stored = _engine().read_table(file)
    table = stored.to_pandas(ignore_metadata=True, integer_object_nulls=exact_integers)
    index = (stored.schema.pandas_metadata or {}).get("index_columns", [])
    if columns := [part for part in index if isinstance(part, str)]:
        names = [None if name.startswith("__index_level_") else name for name in columns]
        return table.set_index(columns).rename_axis(names)
    for part in index:
        numbers = pd.RangeIndex(part["start"], part["stop"], part["step"], name=part["name"])
        # Arrow keeps this description when it filters a table.
        if len(numbers) == len(table):
            table.index = numbers
    return table


def unpacked_size(file: Path) -> int:
    """From the file's description. Repeated values take far more room once they are read."""
    described = _engine().read_metadata(file)
    groups = map(described.row_group, range(described.num_row_groups))
    columns = [group.column(index) for group in groups for index in range(group.num_columns)]
    return sum(max(4 * column.num_values, column.total_uncompressed_size) for column in columns)


def _engine() -> Any:
    try:
        from pyarrow import parquet
    except ImportError as error:
        raise ImportError("Parquet needs an engine. Run 'pip install pyarrow'.") from error
    # This teaches Arrow the types that pandas adds, such as periods and intervals.
    pd.io.parquet.get_engine("pyarrow")
    return parquet


def split_table(table: pd.DataFrame, name: str) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """The layers, and the other columns. One layer of unnumbered columns is called `name`."""
    table = table.rename(columns=str)
    vectors = [column for column in table if _holds_vectors(table[column])]
    if vectors:
        return {column: _stacked(table[column]) for column in vectors}, table.drop(columns=vectors)
    floats = [column for column in table.select_dtypes("floating") if column != ID]
    families = defaultdict(list)
    # A feature that is always 0 or 1 may have been saved as integers, or as booleans.
    for column in table.select_dtypes(["number", "bool"]):
        if numbered := re.fullmatch(r"(.*?)[ _.-]?\d+", column):
            families[numbered[1] or name].append(column)
    layers = {
        stem: natural_order(family)
        for stem, family in families.items()
        if len(family) > 1 and not set(family).isdisjoint(floats)
    }
    if not layers and floats and set(table) <= {ID, *floats}:
        layers = {name: floats}
    if not layers:
        raise ValueError(
            f"none of its columns ({listing(table, 5)}) is clearly an embedding. Save a column "
            "with a list of floats in each row, or number the features, as in dim_0, dim_1, …"
        )
    rest = table.drop(columns=[column for family in layers.values() for column in family])
    return {stem: _as_floats(table[family]) for stem, family in layers.items()}, rest


def _as_floats(features: pd.DataFrame) -> np.ndarray:
    float_types = {dtype for dtype in features.dtypes if dtype.kind == "f"}
    return features.to_numpy(np.result_type(*float_types))


def ids_in(rest: pd.DataFrame) -> Any:
    """The column ``id`` or else an index that has a name or text, if they name each row once."""
    if ID in rest:
        return rest[ID].to_numpy() if rest[ID].is_unique else None
    is_named = rest.index.name is not None or not pd.api.types.is_integer_dtype(rest.index)
    return rest.index.to_numpy() if is_named and rest.index.is_unique else None


def _holds_vectors(column: pd.Series) -> bool:
    first = next(iter(column.dropna()), None) if column.dtype == object else None
    return isinstance(first, np.ndarray) and first.dtype.kind == "f"


def _stacked(column: pd.Series) -> np.ndarray:
    lengths = column.map(len, na_action="ignore").fillna(0).to_numpy(int)
    if (odd := lengths != lengths.max()).any():
        raise ValueError(
            f"row {odd.argmax()} of column {column.name!r} has {lengths[odd][0]} numbers, and "
            f"others have {lengths.max()}. Pool each sample into one vector, and drop blank rows."
        )
    return np.stack(column.to_list())
