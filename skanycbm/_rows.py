"""Arguments that give one value per row, and whether their rows are those of X."""

from typing import Any

import numpy as np
import pandas as pd

from skanycbm._messages import listing, parameter, warn
from skanycbm._tensors import from_tensor


def check_alignment(
    table: pd.DataFrame, n_samples: int, ids: Any, argument: str = "concepts"
) -> None:
    """Refuse a table whose rows are not X's. `ids` are a stack's, or a DataFrame's own index."""
    if len(table) != n_samples:
        raise ValueError(
            f"{argument} has {len(table)} rows, but X has {n_samples}: inconsistent numbers of "
            "samples. Give one row per sample in X's order, blank where it is unlabelled; "
            + parameter("id_column", text="read_concepts(..., ids=...)")
            + " aligns a file by id."
        )
    if isinstance(ids, pd.Index):
        if (
            not isinstance(table.index, pd.RangeIndex)
            and not table.index.equals(ids)
            and set(table.index) == set(ids)
        ):
            warn(
                f"{argument} has the index of X in another order, but rows are matched by "
                "position. If the index names the rows, pass table.loc[X.index].",
            )
        return
    if ids is None or isinstance(table.index, pd.RangeIndex):
        return
    index = table.index.to_flat_index().map(str).to_numpy(dtype=object)
    # Integers may be positions left over from slicing, so they count as ids only if all match.
    positions = pd.api.types.is_integer_dtype(table.index)
    same_rows = set(index) == set(ids) if positions else not set(index).isdisjoint(ids)
    if same_rows and (index != ids).any():
        raise ValueError(
            f"{argument} is indexed by the stack's ids, but in another order, and rows are matched "
            "by position. Reorder it with table.rename(index=str).reindex(stack.ids), or use "
            "read_concepts(..., ids=stack.ids)."
        )


def check_ids(ids: Any, n_samples: int | None = None) -> np.ndarray:
    """Ids as an array of unique strings, one per row if the number of rows is known."""
    values = np.asarray(from_tensor(ids), dtype=object)
    if values.ndim != 1 or n_samples not in (None, len(values)):
        rows = "row" if n_samples is None else f"of {n_samples} rows"
        raise ValueError(f"ids has shape {values.shape}. Give a list of one id for each {rows}.")
    if (blank := pd.isna(values)).any():
        raise ValueError(f"ids is blank in row {blank.argmax()}. Give each row its own id.")
    text = pd.Index([str(value) for value in values], dtype=object)
    if text.has_duplicates:
        raise ValueError(
            f"ids repeats {listing(text[text.duplicated()].unique())}. Give each row its own id; "
            "related rows are marked with groups= instead."
        )
    return text.to_numpy()


def check_groups(
    groups: Any, n_samples: int, labels: np.ndarray | None = None
) -> np.ndarray | None:
    """Groups of related rows as integer codes from 0. Rows whose `labels` are all NaN need none."""
    if groups is None:
        return None
    values = np.asarray(from_tensor(groups), dtype=object if isinstance(groups, list) else None)
    if values.shape != (n_samples,):
        raise ValueError(
            f"groups has shape {values.shape}, but X has {n_samples} rows. Give one label per row, "
            "equal for related rows."
        )
    codes, found = pd.factorize(values)
    empty = [code for code, name in enumerate(found) if isinstance(name, str) and not name.strip()]
    blank = np.isin(codes, [-1, *empty])
    codes[blank] = len(found) + np.arange(blank.sum())
    if labels is not None and blank.any():
        blank &= ~np.isnan(labels).all(axis=1)
    if blank.any():
        raise ValueError(
            f"groups is blank in row {blank.argmax()}. Give every row a group; an unrelated row "
            "gets one of its own."
        )
    return codes


def check_weights(sample_weight: Any, n_samples: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(from_tensor(sample_weight))
    if weights.ndim == 0:
        weights = np.full(n_samples, weights)
    if weights.shape != (n_samples,) or weights.dtype.kind not in "biuf":
        raise ValueError(
            f"sample_weight has shape {weights.shape} and dtype {weights.dtype}, but X has "
            f"{n_samples} rows. Give one number per row."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(
            "sample_weight has negative, NaN or infinite values. Use 0 to leave a row out."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weights.astype(float)


def check_rows(y: np.ndarray, n_samples: int) -> None:
    if y.ndim == 0 or len(y) != n_samples:
        raise ValueError(
            f"y has shape {y.shape}, but X has {n_samples} rows: inconsistent numbers of samples. "
            "Give one target per row."
        )
