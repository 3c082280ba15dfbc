"""The concepts that a table's columns stand for, and the way between cells and numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from skanycbm._concepts import tables
from skanycbm._messages import choices, listing

SEPARATOR = "::"


class Column(TypedDict):
    """`labels` are a categorical column's levels, or a binary column's own no and yes."""

    name: str
    kind: str
    labels: list[Any]


@dataclass(frozen=True)
class Schema:
    """The layout of a concept table. Both fields are builtins, which is how a model stores them."""

    columns: list[Column]
    one_d: bool = False

    @cached_property
    def spans(self) -> list[slice]:
        """Each column's concepts."""
        widths = [len(c["labels"]) if c["kind"] == "categorical" else 1 for c in self.columns]
        ends = np.cumsum(widths).tolist()
        return [slice(end - width, end) for end, width in zip(ends, widths, strict=True)]

    @cached_property
    def names(self) -> list[str]:
        names: list[str] = []
        for column in self.columns:
            if column["kind"] == "categorical":
                names += [f"{column['name']}{SEPARATOR}{level}" for level in column["labels"]]
            else:
                names.append(column["name"])
        return names

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """Each concept group's members."""
        groups: dict[str, list[int]] = {}
        for column, span in zip(self.columns, self.spans, strict=True):
            groups.setdefault(_group_of(column), []).extend(range(span.start, span.stop))
        return groups

    @cached_property
    def group_index(self) -> np.ndarray:
        """Each concept's position in `groups`."""
        index = np.empty(len(self.names), dtype=int)
        for position, members in enumerate(self.groups.values()):
            index[members] = position
        return index

    @cached_property
    def exclusive(self) -> list[slice]:
        """The concept groups whose probabilities sum to 1."""
        pairs = zip(self.columns, self.spans, strict=True)
        return [span for column, span in pairs if column["kind"] == "categorical"]

    @cached_property
    def continuous(self) -> np.ndarray:
        kinds = [column["kind"] == "continuous" for column in self.columns]
        return np.repeat(kinds, [span.stop - span.start for span in self.spans])

    def encode(
        self, table: pd.DataFrame, argument: str = "concepts", dtype: Any = np.float32
    ) -> np.ndarray:
        """``(n_samples, n_concepts)`` numbers, NaN where a cell is blank."""
        dtype = np.float64 if self.continuous.any() else dtype
        cells = np.full((len(self.names), len(table)), np.nan, dtype)
        numeric = {name: tables.is_numeric(kind) for name, kind in table.dtypes.items()}
        plain = {}
        for column, span in zip(self.columns, self.spans, strict=True):
            if numeric[column["name"]] and column["kind"] != "categorical":
                plain[column["name"]] = span.start
            else:
                cells[span] = encode_column(column, table[column["name"]], argument).T
        if plain:
            # One conversion for all numeric columns: pandas is slow column by column.
            block = table if list(plain) == list(numeric) else table[list(plain)]
            cells[list(plain.values())] = block.to_numpy(dtype, na_value=np.nan).T
        self._check_range(cells, argument)
        return cells.T

    def _check_range(self, cells: np.ndarray, argument: str) -> None:
        low = np.fmin.reduce(cells, axis=1, initial=0)
        high = np.fmax.reduce(cells, axis=1, initial=0)
        outside = np.where(self.continuous, np.isinf(low) | np.isinf(high), (low < 0) | (high > 1))
        if not outside.any():
            return
        index = int(outside.argmax())
        name, value = self.names[index], low[index] if low[index] < 0 else high[index]
        remedy = (
            "Leave such cells blank (NaN)."
            if np.isinf(value)
            else "Binary concepts lie in [0, 1], with NaN for no label. For classes or quantities, "
            f"give the estimator concept_types={{{name!r}: 'categorical'}} or, a probe, "
            "'continuous'; "
            "drop an id column."
        )
        raise ValueError(f"{argument} has the value {value:g} in column {name!r}. {remedy}")

    def read(self, concepts: Any, argument: str = "concepts") -> np.ndarray:
        """Encode a table given after fitting: by name where it has names, else by position.

        The table is laid out like the training table or, as `transform` gives it, by concept.
        """
        table, _ = tables.as_table(concepts, argument)
        by_concept = Schema([Column(name=n, kind="binary", labels=[0, 1]) for n in self.names])
        own, given = [column["name"] for column in self.columns], list(table.columns)
        if given == tables.default_names(len(given)) and not (
            isinstance(concepts, pd.DataFrame) and set(given) <= set(own) & set(concepts.columns)
        ):
            if len(given) not in (len(own), len(self.names)):
                raise ValueError(
                    f"{argument} has {len(given)} columns, but the model was fitted on {len(own)} "
                    f"({listing(own)}). Pass those columns, in that order or in a DataFrame."
                )
            given = own if len(given) == len(own) else self.names
            table = table.set_axis(given, axis=1)
        expanded = not set(given) <= set(own) and set(given) <= set(self.names)
        expected = self.names if expanded else own
        if unknown := [name for name in given if name not in set(expected)]:
            raise ValueError(
                f"{argument} has the column {unknown[0]!r}, which the model was not fitted on. "
                f"{choices(unknown[0], expected)}"
            )
        if len(given) < len(expected):
            missing = [name for name in expected if name not in set(given)]
            raise ValueError(
                f"{argument} lacks the column {listing(missing)}. Pass every column of the "
                "training table."
            )
        return (by_concept if expanded else self).encode(table, argument, float)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """The first column's classes, -1 where it has none: what a splitter gets as its y."""
        first = labels[:, self.spans[0]]
        classes = first.argmax(axis=1) if first.shape[1] > 1 else first[:, 0] >= 0.5
        return np.where(np.isnan(first[:, 0]) | self.continuous[0], -1, classes)

    def levels(self, group: str) -> list[str]:
        """The names of a concept group's members, without the group's own."""
        return [self.names[index].removeprefix(group + SEPARATOR) for index in self.groups[group]]

    def describe(self, group: str, values: np.ndarray) -> np.ndarray:
        """Per row: a lone concept's probability, a category's level, or the likely members."""
        members, levels = self.groups[group], np.array(self.levels(group), dtype=object)
        if group in self.names:
            return values[:, members[0]]
        if any(span.start == members[0] for span in self.exclusive):
            return levels[values[:, members].argmax(axis=1)]
        return np.array([", ".join(levels[row]) for row in values[:, members] > 0.5], dtype=object)

    def labels(self, values: np.ndarray) -> np.ndarray:
        """Each column's own labels for these probabilities; objects where their types differ."""
        found = []
        for column, span in zip(self.columns, self.spans, strict=True):
            cells = values[:, span]
            if column["kind"] == "continuous":
                found.append(cells[:, 0])
                continue
            text = any(isinstance(label, str) for label in column["labels"])
            picked = cells[:, 0] > 0.5 if column["kind"] == "binary" else cells.argmax(axis=1)
            found.append(np.array(column["labels"], object if text else None)[picked.astype(int)])
        return found[0] if self.one_d else np.stack(found, axis=1)


def _group_of(column: Column) -> str:
    categorical = column["kind"] == "categorical"
    return column["name"] if categorical else column["name"].partition(SEPARATOR)[0]


def encode_column(column: Column, cells: pd.Series, argument: str) -> np.ndarray:
    """One column's ``(n_samples, n_members)`` numbers."""
    codes, found = tables.factorize(cells)
    used = [found[code] for code in np.unique(codes[codes >= 0])]
    if column["kind"] == "categorical":
        position = {str(level): index for index, level in enumerate(column["labels"])}
        if unknown := [value for value in used if str(value) not in position]:
            raise ValueError(
                f"{argument} has the level {unknown[0]!r} for {column['name']!r}, which the "
                f"training table did not. {choices(unknown[0], column['labels'])} A pd.Categorical "
                "or a LayerStack keeps rare levels in every fold."
            )
        members = np.array([position.get(str(value), -1) for value in found] + [-1])[codes, None]
        return np.where(members < 0, np.float32("nan"), members == np.arange(len(position)))
    if words := [value for value in used if tables.as_number(value) is None]:
        raise ValueError(
            f"{argument} has {words[0]!r} for the {column['kind']} concept {column['name']!r}. "
            "Use numbers, booleans or yes/no, and leave unlabelled cells blank."
        )
    return np.array([*map(tables.as_number, found), None], dtype=float)[codes, None]
