"""The concepts that a table's columns stand for, and the way between its entries and numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.concepts import tables
from skanycbm._data.concepts.kinds import (
    DROP_IDS,
    KINDS,
    SEPARATOR,
    Column,
    Kind,
    encode_column,
    is_signed,
)
from skanycbm._data.containers import plain
from skanycbm._messages.wording import brief, choices, listing, parameter
from skanycbm._numerics.backend import Array, library_of

Members = slice | np.ndarray


@dataclass(frozen=True)
class Schema:
    """The layout of a concept table. Both fields are builtins, which is how a model stores them."""

    columns: list[Column]
    one_d: bool = False

    @cached_property
    def spans(self) -> list[slice]:
        """Each column's concepts."""
        widths = [len(KINDS[column["kind"]].names(column)) for column in self.columns]
        ends = np.cumsum(widths).tolist()
        return [slice(end - width, end) for end, width in zip(ends, widths, strict=True)]

    @cached_property
    def names(self) -> list[str]:
        return [name for column in self.columns for name in KINDS[column["kind"]].names(column)]

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """Each concept group's members."""
        groups: dict[str, list[int]] = {}
        for column, span in zip(self.columns, self.spans, strict=True):
            name = column["name"]
            group = name if column["kind"] == "categorical" else name.partition(SEPARATOR)[0]
            groups.setdefault(group, []).extend(range(span.start, span.stop))
        return groups

    @cached_property
    def group_index(self) -> np.ndarray:
        """Each concept's position in `groups`."""
        index = np.empty(len(self.names), dtype=int)
        for position, members in enumerate(self.groups.values()):
            index[members] = position
        return index

    @cached_property
    def categories(self) -> dict[str, Column]:
        """The exclusive concept groups, whose probabilities sum to 1."""
        return {c["name"]: c for c in self.columns if c["kind"] == "categorical"}

    @cached_property
    def exclusive(self) -> list[slice]:
        """The members of each of `categories`."""
        pairs = zip(self.columns, self.spans, strict=True)
        return [span for column, span in pairs if column["kind"] == "categorical"]

    @cached_property
    def kinds(self) -> np.ndarray:
        """The name of each concept's kind."""
        kinds = [column["kind"] for column in self.columns]
        widths = np.array([span.stop - span.start for span in self.spans], dtype=int)
        return np.repeat(np.array(kinds, dtype=str), widths)

    @cached_property
    def continuous(self) -> np.ndarray:
        return self.kinds == "continuous"

    @cached_property
    def bounds(self) -> np.ndarray:
        """Each concept's least and greatest valid value, ``(2, n_concepts)``."""
        return np.array([KINDS[kind].bounds for kind in self.kinds]).T

    @cached_property
    def by_concept(self) -> "Schema":
        """The layout that `transform` gives, in which each level is a binary column."""
        columns: list[Column] = []
        for column, span in zip(self.columns, self.spans, strict=True):
            levels = [Column(name=name, kind="binary", labels=[0, 1]) for name in self.names[span]]
            columns += levels if column["kind"] == "categorical" else [column]
        return Schema(columns)

    @cached_property
    def _parts(self) -> list[tuple[Kind, Members]]:
        parts: list[tuple[Kind, Members]] = [(KINDS["categorical"], s) for s in self.exclusive]
        for kind in "binary", "continuous":
            if (members := self.kinds == kind).any():
                parts.append((KINDS[kind], slice(None) if members.all() else members))
        return parts

    def by_kind(self, function: Callable[[Kind, Members], np.ndarray]) -> np.ndarray:
        """Join what `function` gives for each kind and its concepts, along the last axis."""
        parts = [(members, function(kind, members)) for kind, members in self._parts]
        if len(parts) == 1:
            return parts[0][1]
        result = np.empty((*parts[0][1].shape[:-1], len(self.names)), parts[0][1].dtype)
        for members, part in parts:
            result[..., members] = part
        return result

    def link(self, scores: Array, against_rest: bool) -> Array:
        """Concept values from an encoder's scores, which may be a tensor."""
        values = library_of(scores).xp.empty_like(scores)
        for kind, members in self._parts:
            values[:, members] = kind.link(scores[:, members], against_rest)
        return values

    def members(self, name: Any, argument: str) -> list[int]:
        """The concepts that a concept's or a concept group's name covers."""
        if name in self.groups:
            return self.groups[name]
        if name in self.names:
            return [self.names.index(name)]
        raise ValueError(
            f"{argument} names {name!r}, which is no concept or concept group. "
            f"{choices(name, dict.fromkeys([*self.groups, *self.names]))}"
        )

    def levels(self, group: str) -> list[str]:
        """The names of a concept group's members, without the group's own."""
        return [self.names[index].removeprefix(group + SEPARATOR) for index in self.groups[group]]

    def encode(
        self, table: pd.DataFrame, argument: str = "concepts", dtype: Any = np.float32
    ) -> np.ndarray:
        """``(n_samples, n_concepts)`` numbers, NaN where the table is blank."""
        dtype = np.float64 if self.continuous.any() else dtype
        values = np.full((len(self.names), len(table)), np.nan, dtype)
        numeric = {name: tables.is_numeric(kind) for name, kind in table.dtypes.items()}
        simple = {}
        for column, span in zip(self.columns, self.spans, strict=True):
            is_number = numeric[column["name"]] and column["kind"] != "categorical"
            if is_number and not is_signed(column):
                simple[column["name"]] = span.start
            else:
                values[span] = encode_column(column, table[column["name"]], argument).T
        if simple:
            # One conversion for all numeric columns: pandas is slow column by column.
            block = table if list(simple) == list(numeric) else table[list(simple)]
            values[list(simple.values())] = block.to_numpy(dtype, na_value=np.nan).T
        if invalid := self.find_invalid(values.T):
            name, value = invalid
            raise ValueError(
                f"{argument} has the value {value:g} in column {name!r}. " + _remedy(name, value)
            )
        return values.T

    def find_invalid(
        self, values: np.ndarray, bounds: np.ndarray | None = None
    ) -> tuple[str, float] | None:
        """The first concept with a value outside `bounds`, by default its kind's, and the value."""
        least, most = self.bounds if bounds is None else bounds
        low = np.fmin.reduce(values, axis=0, initial=np.inf)
        high = np.fmax.reduce(values, axis=0, initial=-np.inf)
        if not (outside := (low < least) | (high > most)).any():
            return None
        index = int(outside.argmax())
        return self.names[index], low[index] if low[index] < least[index] else high[index]

    def read(self, concepts: Any, argument: str = "concepts") -> np.ndarray:
        """Encode a table given after fitting: by name where it has names, else by position.

        The table is laid out like the training table or, as `transform` gives it, by concept.
        """
        table, _ = tables.as_table(concepts := plain(concepts), argument)
        trained, given = [column["name"] for column in self.columns], list(table.columns)
        if given == tables.default_names(len(given)) and not (
            isinstance(concepts, pd.DataFrame)
            and set(given) <= set(trained) & set(concepts.columns)
        ):
            if len(given) not in (len(trained), len(self.names)):
                raise ValueError(
                    f"{argument} has {len(given)} columns, but the model was fitted on "
                    f"{len(trained)} ({listing(trained)}). Pass those columns, in that order or in "
                    "a DataFrame."
                )
            given = trained if len(given) == len(trained) else self.names
            table = table.set_axis(given, axis=1)
        expanded = not set(given) <= set(trained) and set(given) <= set(self.names)
        expected = self.names if expanded else trained
        if unknown := [name for name in given if name not in set(expected)]:
            raise ValueError(
                f"{argument} has the column {brief(unknown[0])}, which the model was not fitted "
                f"on. {choices(unknown[0], expected)}"
            )
        if len(given) < len(expected):
            missing = [name for name in expected if name not in set(given)]
            raise ValueError(
                f"{argument} lacks the column {listing(missing)}. Pass every column of the "
                "training table."
            )
        return (self.by_concept if expanded else self).encode(table, argument, float)

    def labels(self, values: np.ndarray) -> np.ndarray:
        """Each column's own labels for these values; objects where their types differ."""
        pairs = zip(self.columns, self.spans, strict=True)
        labels = [KINDS[column["kind"]].labels(column, values[:, span]) for column, span in pairs]
        return labels[0] if self.one_d else np.stack(labels, axis=1)

    def table(self, values: np.ndarray) -> pd.DataFrame:
        """The table that `encode` turns into these values. Each category has all its levels."""
        table: dict[str, Any] = {}
        for column, span in zip(self.columns, self.spans, strict=True):
            first = values[:, span.start]
            if column["kind"] == "categorical":
                codes = np.where(np.isnan(first), -1, values[:, span].argmax(axis=1))
                table[column["name"]] = pd.Categorical.from_codes(codes, column["labels"])
            else:
                table[column["name"]] = 2 * first - 1 if is_signed(column) else first
        return pd.DataFrame(table)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """The first column's classes, -1 where it has none: what a splitter gets as its y."""
        first = labels[:, self.spans[0]]
        classes = first.argmax(axis=1) if first.shape[1] > 1 else first[:, 0] >= 0.5
        return np.where(np.isnan(first[:, 0]) | self.continuous[0], -1, classes)

    def harden(self, values: np.ndarray) -> np.ndarray:
        """The nearest values that a person could give."""
        return self.by_kind(lambda kind, members: kind.harden(values[:, members]))

    def sum_by_group(self, values: np.ndarray) -> np.ndarray:
        """Sum ``(n_samples, n_concepts)`` values within each concept group."""
        order = np.argsort(self.group_index, kind="stable")
        starts = np.searchsorted(self.group_index[order], np.arange(len(self.groups)))
        return np.add.reduceat(values[:, order], starts, axis=1, dtype=float)


def _remedy(name: str, value: float) -> str:
    """For a value that a binary concept cannot have."""
    if np.isinf(value):
        return "Leave such cells blank (NaN)."
    declare = {kind: parameter("concept_types", {name: kind}) for kind in KINDS}
    if value == -1:
        blank = "Write NaN for no label, as " + parameter("na_values", [-1])
        signs = "If the column is just -1 and 1, for no and yes, pass " + declare["binary"]
        classes = "; for classes, " + declare["categorical"] + "."
        return blank + " does when a file is read. " + signs + classes
    rule = "Binary concepts lie in [0, 1], with NaN for no label. For classes or quantities, pass "
    return rule + declare["categorical"] + " or " + declare["continuous"] + "; or " + DROP_IDS + "."
