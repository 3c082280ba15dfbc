"""The list of cases: the model's view of every row, read once, to search, filter and sort."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from skanycbm._anycbm.engine.detour import Block, Inputs
from skanycbm._blackbox.head.heads import ClassifierHead
from skanycbm._data.concepts import tables
from skanycbm._data.concepts.kinds import SEPARATOR
from skanycbm._pages.server.material import Material

MAX_BELIEFS = 500_000_000
"""Rows times concepts, which are held in single precision."""


class ListColumn(NamedTuple):
    """Something to sort and filter by. `kind` is "chance", "number", or "level" for codes."""

    name: str
    kind: str
    values: np.ndarray
    levels: list[str]
    is_belief: bool = True


@dataclass(frozen=True)
class Query:
    """Classes and columns are given by position. `sort` is "doubt", "error", "row" or a column."""

    search: str = ""
    mistakes: bool = False
    reviewed: bool | None = None
    predicted: int | None = None
    truth: int | None = None
    column: int | None = None
    low: float = -np.inf
    high: float = np.inf
    sort: str | int = "doubt"
    ascending: bool = False
    after: int | None = None
    """The last row that the page has. An offset would skip rows as others get reviewed."""


def check_size(inputs: Inputs) -> None:
    if len(inputs) * (n_concepts := len(inputs.detour.schema.names)) > MAX_BELIEFS:
        raise ValueError(
            f"X has {len(inputs):,} rows, and with {n_concepts:,} concepts the page takes at most "
            f"{MAX_BELIEFS // n_concepts:,}. Review a part, such as X[:100_000]."
        )


class Catalogue:
    def __init__(self, inputs: Inputs, material: Material, tell: Callable[[int], None]) -> None:
        """`tell` gets the number of rows that are done."""
        head, n_samples = inputs.detour.head, len(inputs)
        beliefs = np.empty((len(inputs.detour.schema.names), n_samples), np.float32)
        self.predicted, self.truth = np.full((2, n_samples), -1)
        self.doubt, self.error = np.full((2, n_samples), np.nan)
        if isinstance(head, ClassifierHead) and material.y is not None:
            self.truth = pd.Index(head.classes, dtype=object).get_indexer(material.y.astype(object))
        for block in inputs.blocks():
            beliefs[:, block.rows] = block.predicted.T
            self._note(block, material.y)
            tell(block.rows.stop)
        self.columns = [*_belief_columns(inputs, beliefs), *_further_columns(material.concepts)]
        self.words = material.searchable()
        self.names = pd.Index([name.casefold() for name in material.listed_names()], dtype=object)
        if isinstance(head, ClassifierHead):
            self.is_mistake = (self.truth >= 0) & (self.truth != self.predicted)
            classes = [str(label).casefold() for label in head.classes]
            self.words = [*map("{}\n{}".format, self.words, (classes[c] for c in self.predicted))]
        else:
            # For a quantity, a mistake is an error above the root mean square.
            self.is_mistake = self.error > pd.Series(self.error).mean()

    def _note(self, block: Block, y: np.ndarray | None) -> None:
        detour, rows, concepts = block.detour, block.rows, block.predicted
        outputs = detour.head.outputs(embeddings := block.embed(concepts))
        if isinstance(detour.head, ClassifierHead):
            self.predicted[rows] = detour.head.positions(embeddings, outputs)
            places, truth = np.arange(len(block)), self.truth[rows]
            self.doubt[rows] = 1 - outputs[places, self.predicted[rows]]
            self.error[rows] = np.where(truth < 0, np.nan, 1 - outputs[places, truth])
            return
        self.doubt[rows] = detour.schema.by_kind(
            lambda kind, part: kind.uncertainty(concepts[:, part], detour.profile.take(part))
        ).sum(axis=1)
        if y is not None:
            self.error[rows] = detour.head.errors(outputs, y[rows])

    def find(self, query: Query, reviewed: list[int]) -> tuple[np.ndarray, int]:
        """The matching rows after `query.after`, in order, and the number that match in all.

        A row that is searched for by its whole name comes first.
        """
        keys = {"doubt": self.doubt, "error": self.error, "row": np.arange(len(self.doubt))}
        key = keys[query.sort] if isinstance(query.sort, str) else self.columns[query.sort].values
        order = np.argsort(key if query.ascending else -key, kind="stable")
        if search := " ".join(query.search.casefold().split()):
            is_named = self.names.isin([search, f"case {search}"])[order]
            order = np.r_[order[is_named], order[~is_named]]
        start = 0 if query.after is None else (order == query.after).argmax() + 1
        matches = self._matches(query, reviewed)
        return order[start:][matches[order[start:]]], int(matches.sum())

    def _matches(self, query: Query, reviewed: list[int]) -> np.ndarray:
        matches = self.is_mistake | (not query.mistakes)
        if query.reviewed is not None:
            matches &= np.isin(np.arange(len(matches)), reviewed) == query.reviewed
        for classes, wanted in (self.predicted, query.predicted), (self.truth, query.truth):
            if wanted is not None:
                matches &= classes == wanted
        if query.column is not None:
            values = self.columns[query.column].values
            matches &= (query.low <= values) & (values <= query.high)
        for word in set(query.search.casefold().split()):
            matches[matches] = [word in self.words[row] for row in np.flatnonzero(matches).tolist()]
        return matches


def _belief_columns(inputs: Inputs, beliefs: np.ndarray) -> Iterator[ListColumn]:
    schema = inputs.detour.schema
    for group, members in schema.groups.items():
        if group in schema.categories:
            yield ListColumn(group, "level", beliefs[members].argmax(axis=0), schema.levels(group))
        for member in members:
            kind = "number" if schema.continuous[member] else "chance"
            name = schema.names[member].replace(SEPARATOR, ": ", 1)
            yield ListColumn(name, kind, beliefs[member], [])


def _further_columns(table: pd.DataFrame | None) -> Iterator[ListColumn]:
    for name, cells in [] if table is None else table.items():
        if tables.is_numeric(cells.dtype):
            values = cells.to_numpy(float, na_value=np.nan)
            kind = "number" if ((values < 0) | (values > 1)).any() else "chance"
            yield ListColumn(name, kind, values, [], is_belief=False)
        else:
            codes, levels = tables.factorize(cells)
            values = np.where(codes < 0, np.nan, codes)
            yield ListColumn(name, "level", values, [*map(str, levels)], is_belief=False)
