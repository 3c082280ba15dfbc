"""Arguments that give one value per row, and whether their rows are those of X.

Rows are matched by position. Where two arguments label their rows, the labels must agree with that.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._data.containers import has_index, plain
from skanycbm._messages.wording import listing, parameter, warn


class Labels(NamedTuple):
    """What one argument calls its rows."""

    index: pd.Index
    argument: str
    is_layer: bool = False
    """For a DataFrame of embeddings, even 0, 1, 2, … counts as labels."""

    @property
    def are_positions(self) -> bool:
        return is_default_index(self.index)


class Samples(NamedTuple):
    """The sample that each token row belongs to, out of the `total` that were extracted."""

    of_rows: np.ndarray
    total: int

    def places(self, length: int) -> np.ndarray | None:
        """Each row's entry among `length`, if that is one for every sample, or for those here."""
        if length == self.total:
            return self.of_rows
        present, places = np.unique(self.of_rows, return_inverse=True)
        return places if length == len(present) else None


@dataclass(eq=False)
class Rows:
    """The rows of one call. Each argument is checked against the labels of those before it."""

    n_samples: int | None
    ids: Any = None
    """A stack's ids, as text."""
    labels: Labels | None = None
    samples: Samples | None = None

    def __len__(self) -> int:
        return self.n_samples or 0

    def __str__(self) -> str:
        if self.samples is None:
            return f"{self.n_samples} rows"
        return f"{self.n_samples} rows from {len(np.unique(self.samples.of_rows))} samples"

    def for_values(self, values: Any) -> "Rows":
        """What `values` are checked against: no labels, if they have no index of their own."""
        return self if has_index(values) else Rows(self.n_samples, samples=self.samples)

    def spread(self, values: Any) -> Any:
        """Repeat an array or a pandas table that is given per sample over each sample's rows."""
        if self.samples is None or values.ndim == 0 or len(values) == self.n_samples:
            return values
        if (places := self.samples.places(len(values))) is None:
            return values
        if isinstance(values, np.ndarray):
            return values[places]
        repeated = values.iloc[places]
        return repeated.reset_index(drop=True) if is_default_index(values.index) else repeated

    def check(self, values: Any, argument: str, *, is_layer: bool = False) -> None:
        """Refuse pandas `values` whose index has the same rows in another order."""
        if not isinstance(values, pd.DataFrame | pd.Series):
            return
        new, old = Labels(self.spread(values).index, argument, is_layer), self.labels
        is_by_id = self.ids is not None and not new.are_positions
        if is_by_id and _are_shuffled(new.index, pd.Index(self.ids)):
            raise ValueError(
                f"{argument} is indexed by the stack's ids, but in another order, and rows are "
                "matched by position. If the index names the rows, reorder it with "
                "table.rename(index=str).reindex(stack.ids); if not, reset it."
            )
        if old is None or (old.are_positions and not old.is_layer):
            self.labels = new
        elif (old.is_layer or not new.are_positions) and _are_shuffled(new.index, old.index):
            raise ValueError(
                f"{argument} has the index of {old.argument} in another order, but rows are "
                "matched by position. If the index names the rows, reorder it, as with "
                "table.loc[X.index]; if not, pass plain arrays or reset both indexes."
            )

    def table(self, table: pd.DataFrame, argument: str) -> pd.DataFrame:
        """A table with one line for each of these rows, checked."""
        if self.n_samples not in (None, len(table := self.spread(table))):
            raise ValueError(
                f"{argument} has {len(table)} rows, but X has {self}: inconsistent "
                "numbers of samples. Give one row per sample in X's order, blank where it is "
                "unlabelled; "
                + parameter("id_column", text="read_concepts(..., ids=...)")
                + " aligns a file by id."
            )
        self.check(table, argument)
        return table

    def array(self, values: Any, argument: str, dtype: Any = None) -> np.ndarray:
        """`values` without their labels, once those are checked."""
        self.check(values := plain(values), argument)
        return self.spread(np.asarray(values, dtype=dtype))

    def join(self, columns: Mapping[Any, Any], argument: str) -> dict[Any, Any]:
        """A dict's columns in one order. Series align by index, unless that is ambiguous."""
        columns = {name: plain(column) for name, column in columns.items()}
        if self.samples is not None:
            columns = {
                name: self.spread(pd.Series(part)) if np.ndim(part) == 1 else part
                for name, part in columns.items()
            }
        series = {name: part for name, part in columns.items() if isinstance(part, pd.Series)}
        indexes = [part.index for part in series.values()]
        if all(index.equals(indexes[0]) for index in indexes):
            return columns
        complete = [index for index in indexes if len(index) == (self.n_samples or len(indexes[0]))]
        if len(complete) == len(indexes) and any(map(is_default_index, indexes)):
            first, *others = (index for index in indexes if not is_default_index(index))
            others_agree = all(map(first.equals, others))
            if _are_shuffled(first, pd.RangeIndex(len(first))) or not others_agree:
                raise ValueError(
                    f"The Series in {argument} have different indexes, one of them just 0, 1, 2, "
                    "…, which may be labels or positions. Give them one index, or pass arrays."
                )
            return columns | {name: part.to_numpy() for name, part in series.items()}
        try:
            table = pd.DataFrame(series)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The Series in {argument} cannot be aligned by their indexes ({error}). Give them "
                "one index, or pass plain arrays."
            ) from error
        return columns | dict(self._in_order(table, complete).items())

    def _in_order(self, table: pd.DataFrame, indexes: list[pd.Index]) -> pd.DataFrame:
        """Undo pandas' sorting: go by X's labels, else by a Series that has every row."""
        labels = _as_text(table.index)
        named = [] if self.labels is None or self.labels.are_positions else [self.labels.index]
        for order in named if self.ids is None else [pd.Index(self.ids), *named]:
            wanted = _as_text(order)
            if len(wanted) == len(labels) and labels.is_unique and set(wanted) == set(labels):
                return table.iloc[labels.get_indexer(wanted)]
        whole = [index for index in indexes if len(index) == len(table)]
        if whole and not any(map(table.index.equals, [*whole, pd.RangeIndex(len(table))])):
            return table.loc[whole[0]]
        return table


def is_default_index(index: pd.Index) -> bool:
    return pd.api.types.is_integer_dtype(index) and index.equals(pd.RangeIndex(len(index)))


def _as_text(index: pd.Index) -> pd.Index:
    return pd.Index([str(label) for label in index], dtype=object)


def _are_shuffled(first: pd.Index, second: pd.Index) -> bool:
    """Whether two sets of labels name the same rows, but not in the same places."""
    if len(first) != len(second) or first.equals(second):
        return False
    integers = [pd.api.types.is_integer_dtype(index) for index in (first, second)]
    if not all(integers):
        first, second = _as_text(first), _as_text(second)
    shared = first.isin(second)
    # Integers may be positions left over from slicing, so they count as labels only if all match.
    same_rows = shared.all() and second.isin(first).all() if any(integers) else shared.any()
    return bool(same_rows) and not first.equals(second)


def check_ids(ids: Any, rows: Rows | None = None) -> np.ndarray:
    """Ids as an array of strings, one per row. Only the rows of one sample may share theirs."""
    rows = Rows(None) if rows is None else rows
    values = rows.spread(np.asarray(plain(ids), dtype=object))
    if values.ndim != 1 or rows.n_samples not in (None, len(values)):
        each = "row" if rows.n_samples is None else f"of {rows}"
        raise ValueError(f"ids has shape {values.shape}. Give a list of one id for each {each}.")
    if (blank := pd.isna(values)).any():
        raise ValueError(f"ids is blank in row {blank.argmax()}. Give each row its own id.")
    text = pd.Index([str(value) for value in values], dtype=object)
    per_sample = text
    if rows.samples is not None:
        per_sample = text[~pd.MultiIndex.from_arrays([text, rows.samples.of_rows]).duplicated()]
    if len(repeated := per_sample[per_sample.duplicated()].unique()):
        raise ValueError(
            f"ids repeats {listing(repeated)}. Give each row its own id; related rows are marked "
            "with groups= instead. For token rows, pass one id per sample."
        )
    return text.to_numpy()


def check_groups(groups: Any, rows: Rows, labels: np.ndarray | None = None) -> np.ndarray | None:
    """Groups of related rows as integer codes from 0; by default, the samples of token rows.

    Rows whose `labels` are all NaN need none.
    """
    if groups is None:
        return None if rows.samples is None else pd.factorize(rows.samples.of_rows)[0]
    return _codes(groups, "groups", rows, labels)


def check_pairs(pairs: Any, rows: Rows, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's set of versions, and the group that its whole set is in, as codes from 0."""
    sets = _codes(pairs, "pairs", rows)
    n_alone = np.count_nonzero(np.bincount(sets) == 1)
    if n_alone == len(sets):
        raise ValueError(
            "pairs has no id twice, so no row has another version. Give the versions of one input "
            "the same id."
        )
    if n_alone:
        warn(
            f"{n_alone} of {len(sets)} rows are alone in their set of pairs, and show no effect. "
            "Add their other versions; in cross-validation, pass the same ids as groups."
        )
    if groups is None:
        return sets, sets
    if (pd.Series(groups).groupby(sets).nunique() > 1).any():
        raise ValueError(
            "groups differs between rows that share an id in pairs. Give all versions of one input "
            "the same group, or leave groups=None."
        )
    return sets, groups


def _codes(ids: Any, argument: str, rows: Rows, labels: np.ndarray | None = None) -> np.ndarray:
    values = rows.array(ids, argument, object if isinstance(ids, list) else None)
    if values.shape != (rows.n_samples,):
        raise ValueError(
            f"{argument} has shape {values.shape}, but X has {rows}. Give one label per "
            "row, equal for related rows."
        )
    codes, names = pd.factorize(values)
    empty = [code for code, name in enumerate(names) if isinstance(name, str) and not name.strip()]
    blank = np.isin(codes, [-1, *empty])
    codes[blank] = len(names) + np.arange(blank.sum())
    if labels is not None and blank.any():
        blank &= ~np.isnan(labels).all(axis=1)
    if blank.any():
        raise ValueError(
            f"{argument} is blank in row {blank.argmax()}. Give every row a label; an unrelated "
            "row gets one of its own."
        )
    return codes


def check_weights(sample_weight: Any, rows: Rows) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = rows.array(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(len(rows), weights)
    if weights.shape != (rows.n_samples,) or weights.dtype.kind not in "biuf":
        raise ValueError(
            f"sample_weight has shape {weights.shape} and dtype {weights.dtype}, but X has "
            f"{rows}. Give one number per row."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(
            "sample_weight has negative, NaN or infinite values. Use 0 to leave a row out."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weights.astype(float)


def check_y(y: Any, rows: Rows) -> np.ndarray:
    values = rows.array(y, "y")
    if values.ndim == 0 or len(values) != rows.n_samples:
        raise ValueError(
            f"y has shape {values.shape}, but X has {rows}: inconsistent numbers of "
            "samples. Give one target per row."
        )
    return values
