"""What a layer folder or an archive holds."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import pandas as pd


class ModelOutputs(NamedTuple):
    """What the network itself gave for a few rows, by which `fit` can check a head."""

    rows: np.ndarray
    values: np.ndarray
    """``(n_rows, n_outputs)``."""
    weights: np.ndarray
    """The `fingerprint` of each matrix that could be its last, by which its head is known."""

    def take(self, rows: np.ndarray) -> "ModelOutputs":
        """Those among `rows`, renumbered by their places in it."""
        places = np.flatnonzero(np.isin(rows, self.rows))
        _, first = np.unique(rows[places], return_index=True)
        places = places[first]
        kept = np.searchsorted(self.rows, rows[places])
        order = np.argsort(places)
        return ModelOutputs(places[order], self.values[kept[order]], self.weights)


def fingerprint(weight: Any) -> np.ndarray:
    """Eight entries of a matrix, which tell it from any other."""
    return np.resize(np.asarray(weight, dtype=np.float32)[0, :8], 8)


class Origin(TypedDict):
    """How a layer was extracted, and so how an edit finds it in the running network."""

    module: str
    pool: str
    """As `extract_layers` names it, or "function"."""
    channel_axis: int | None
    network: list[float]
    """A few of the network's first weights, which tell it from others of its kind."""
    site: NotRequired[str]
    """For one of a Hugging Face model's hidden states, the module that was seen to hold it."""
    max_length: NotRequired[int]
    """The tokens that texts were cut to, if the user set that."""


def has_other_weights(origin: Origin, weights: list[float]) -> bool:
    """Whether they differ by more than 1%, which rounding to bfloat16 stays below."""
    now, then = np.array(weights), np.array(origin["network"])
    return now.shape == then.shape and np.linalg.norm(now - then) > 0.01 * np.linalg.norm(then)


NUMBERS = "sample", "position", "text"
SPAN = "special", "start", "end"
CELL = "special", "row", "column", "left", "top", "right", "bottom"

PLACE_COLUMNS = {len(names): names for names in (NUMBERS, NUMBERS + SPAN, NUMBERS + CELL)}
"""What the places of token rows hold, by their width."""

UNKNOWN = -1


class Tokens(NamedTuple):
    """Where token rows came from."""

    places: np.ndarray
    """Integers under `PLACE_COLUMNS`. A text is given by its index in `texts`."""
    texts: list[str]
    n_samples: int

    @property
    def columns(self) -> tuple[str, ...]:
        return PLACE_COLUMNS[self.places.shape[1]]

    def column(self, name: str) -> np.ndarray:
        """`UNKNOWN` throughout for one that these rows lack."""
        if name not in self.columns:
            return np.full(len(self.places), UNKNOWN)
        return np.asarray(self.places[:, self.columns.index(name)])

    def spans(self) -> np.ndarray:
        return np.column_stack([self.column("start"), self.column("end")])

    def take(self, rows: slice | np.ndarray) -> "Tokens":
        return self._replace(places=self.places[rows])

    def is_special(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        return self.take(rows).column("special") == 1

    def table(self) -> pd.DataFrame:
        numbers = np.asarray(self.places, dtype=np.int64).T
        table: dict[str, Any] = dict(zip(self.columns, numbers, strict=True))
        table["text"] = np.array([*self.texts, None], dtype=object)[table["text"]]
        for name in self.columns[len(NUMBERS) :]:
            values = table[name]
            known = pd.arrays.IntegerArray(values, mask=values == UNKNOWN)
            table[name] = values == 1 if name == "special" else known
        return pd.DataFrame(table)


class Contents(NamedTuple):
    """`token` changes whenever the data is replaced. `columns` has the layers that name theirs."""

    layers: Mapping[str, Any]
    concepts: pd.DataFrame | None = None
    ids: Any = None
    columns: Mapping[str, list[str]] = {}
    outputs: ModelOutputs | None = None
    labels: tuple[pd.Index, bool] | None = None
    """The pandas index that came with the rows, and whether it is a layer's."""
    origins: Mapping[str, Origin] = {}
    tokens: Tokens | None = None
    """With these, `concepts` and `ids` may be given per sample."""
    token: str = ""
    files: Sequence[str] = ()
    """Those of a folder's layers."""
