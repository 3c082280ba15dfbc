"""Concept tables as users hand them over: what each column holds, and what its entries mean."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from skanycbm._data.containers import plain
from skanycbm._data.rows import Rows
from skanycbm._messages.wording import listing

MAX_GUESSED_LEVELS = 20
"""Most values that a 1-D integer target may have to count as categorical."""

MAX_LEVELS = 10_000
"""Most levels of one categorical column; each level becomes a concept."""

ONE_VALUE_PER_CELL = (
    "lists, but a cell takes one value. Give each member a yes-or-no column named 'group::member'."
)

TRUTH_WORDS = {"no": 0.0, "false": 0.0, "yes": 1.0, "true": 1.0}


def as_table(
    concepts: Any, argument: str = "concepts", rows: Rows | None = None
) -> tuple[pd.DataFrame, bool]:
    """A DataFrame with unique string column names, and whether the input was 1-D.

    With `rows`, it is checked against them.
    """
    concepts = plain(concepts)
    if isinstance(concepts, Mapping):
        concepts = pd.DataFrame((Rows(None) if rows is None else rows).join(concepts, argument))
    if isinstance(concepts, pd.Categorical):
        concepts = pd.Series(concepts)
    if issparse(concepts):
        concepts = concepts.toarray()
    if not isinstance(concepts, pd.DataFrame | pd.Series):
        # As objects, since NumPy would turn a NaN among strings into the text "nan".
        is_list = isinstance(concepts, list | tuple)
        concepts = np.asarray(concepts, dtype=object if is_list else None)
        if concepts.ndim not in (1, 2):
            raise ValueError(
                f"{argument} has shape {concepts.shape}. Pass a table of shape (n_samples, "
                "n_concepts), as an array or a DataFrame; read_concepts reads one from a file."
            )
    one_d = concepts.ndim == 1
    table = pd.DataFrame(concepts)
    if any(dtype.kind == "O" for dtype in table.dtypes.tolist()):
        table = table.infer_objects()
    if table.shape[1] == 0:
        raise ValueError(f"{argument} has no columns. Pass one column per concept.")
    given = table.columns.tolist()
    unnamed = given == list(range(len(given)))
    names = default_names(table.shape[1]) if unnamed else [str(name) for name in given]
    table.columns = pd.Index(names, dtype=object)
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()].unique()
        raise ValueError(f"{argument} repeats the column {listing(repeated)}. Rename one copy.")
    if sparse := [name for name, kind in table.dtypes.items() if isinstance(kind, pd.SparseDtype)]:
        table = table.assign(**{name: table[name].sparse.to_dense() for name in sparse})
    return table if rows is None else rows.table(table, argument), one_d


def default_names(n_columns: int) -> list[str]:
    return [f"concept{index}" for index in range(n_columns)]


def is_numeric(dtype: Any) -> bool:
    return dtype.kind in "biuf"


def factorize(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Codes and distinct values of a column, in the order of its levels; blanks get code -1."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.cat.codes.to_numpy(), column.cat.categories
    else:
        kinds = set(map(type, column.to_numpy())) if column.dtype.kind == "O" else set()
        if any(issubclass(kind, list | Set | dict | np.ndarray) for kind in kinds):
            raise ValueError(f"The column {column.name!r} holds {ONE_VALUE_PER_CELL}")
        codes, distinct = pd.factorize(column)
    cleaned = [_plain(value) for value in distinct]
    levels = [value for value in dict.fromkeys(cleaned) if value != ""]
    if not isinstance(column.dtype, pd.CategoricalDtype):
        levels.sort(key=lambda value: (isinstance(value, str), value))
    position = {value: index for index, value in enumerate(levels)}
    return np.array([position.get(value, -1) for value in cleaned] + [-1])[codes], levels


def _plain(value: Any) -> Any:
    """A builtin that a saved model can hold: 2.0 becomes 2, and text loses stray spaces."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int) else str(value).strip()


def as_number(value: Any) -> float | None:
    """The number that a cell stands for, yes and no included; None for other text."""
    try:
        return TRUTH_WORDS.get(value.lower()) if value.isalpha() else float(value)
    except AttributeError:
        return float(value)
    except ValueError:
        return None


def looks_like_ids(codes: np.ndarray, levels: list[Any]) -> bool:
    """Whether most labelled rows have a value of their own."""
    n_labelled = int((codes >= 0).sum())
    mostly_distinct = len(levels) > max(MAX_GUESSED_LEVELS, n_labelled // 2)
    return mostly_distinct or len(levels) == n_labelled >= 10


def is_class_vector(levels: list[Any]) -> bool:
    """Whether these values of a 1-D target are a few integer classes other than 0 and 1."""
    integers = all(isinstance(level, int) for level in levels)
    return integers and len(levels) <= MAX_GUESSED_LEVELS and not set(levels) <= {0, 1}


def with_fixed_levels(table: pd.DataFrame, one_d: bool) -> pd.DataFrame:
    """Copy a table, with categories as `pd.Categorical` so that every subset has all levels."""
    table = table.reset_index(drop=True).copy()
    for name, dtype in table.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) or (is_numeric(dtype) and not one_d):
            continue
        codes, levels = factorize(table[name])
        words = all(as_number(level) is None or str(level).isalpha() for level in levels)
        distinct = len({str(level).casefold() for level in levels}) == len(levels)
        if (one_d and is_class_vector(levels)) or (
            not is_numeric(dtype) and words and distinct and not looks_like_ids(codes, levels)
        ):
            table[name] = pd.Categorical.from_codes(codes, levels)
    return table
