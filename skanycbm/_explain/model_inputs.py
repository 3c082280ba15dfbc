"""The inputs of `explain_model`, as a model takes them and as a reader sees them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.containers import plain
from skanycbm._data.inputs.picture_folders import picture_endings
from skanycbm._data.inputs.pictures import channels_last
from skanycbm._data.inputs.texts import as_prose, is_chat, is_pair
from skanycbm._data.rows import Rows
from skanycbm._editing.checking.versions import Inputs
from skanycbm._editing.edits.layers import Levels, usual_levels
from skanycbm._messages.wording import brief
from skanycbm._report.exhibits import Exhibits, Pictures, Texts

TEXT, PICTURE, ROW = "text", "picture", "row"

MOST_CELLS = 12
"""Of a table's row, in the report."""

N_CANDIDATES = 20
"""Texts, of which the longest goes on trial."""


@dataclass(frozen=True)
class ModelInputs:
    given: Inputs
    exhibits: Exhibits
    noun: str
    table: pd.DataFrame | None = None
    """The inputs, if each is a row. An array's columns are their positions."""

    def __len__(self) -> int:
        return len(self.given)

    def take(self, rows: list[int]) -> Any:
        return self.given.batch([self.given[row] for row in rows])

    def trial(self) -> Any:
        """One input twice. A text of one token would not show which layers have tokens."""
        rows = range(min(len(self), N_CANDIDATES) if self.noun == TEXT else 1)
        return self.take([max(rows, key=lambda row: len(str(self.given[row])))] * 2)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """A table's, by their names."""
        keys = [] if self.table is None else self.table.columns.tolist()
        return {f"x{key}" if self.given.table is None else str(key): key for key in keys}

    @property
    def are_photos(self) -> bool:
        """Whether they have one, three or four channels, and so can be edited as pictures."""
        first = self.given[0]
        return self.noun == PICTURE and (self.given.pictures or channels_last(first)) is not None

    @cached_property
    def levels(self) -> Levels:
        """What black and white are taken to be, in arrays that have been normalised."""
        values = self.given.values
        if self.given.pictures is not None or usual_levels(values := np.asarray(values)):
            return None
        return float(values.min()), float(max(values.max(), values.min() + 1))


def are_pictures(inputs: Any) -> bool:
    """For a model that does not say what it takes. A file's name is no text to explain."""
    given = Inputs(inputs, has_processor=False, has_marks=False)
    if not isinstance(first := given[0], str):
        return given.are_pictures
    return Path(first).suffix.lower() in picture_endings() and Path(first).expanduser().is_file()


def read_model_inputs(inputs: Any, tokenizer: Any, *, has_pictures: bool) -> ModelInputs:
    """With `has_pictures`, they are opened as PIL images, even if they are arrays."""
    given = Inputs(plain(inputs), has_processor=has_pictures, has_marks=False)
    values, rows, first = given.values, Rows(len(given)), given[0]
    if given.pictures is not None:
        return ModelInputs(given, Pictures.of(values, rows, "inputs"), PICTURE)
    if tokenizer is not None or isinstance(first, str) or is_pair(first) or is_chat(first):
        shown = [_as_read(text, row, tokenizer) for row, text in enumerate(values)]
        return ModelInputs(given, Texts.of(shown, rows, "inputs"), TEXT)
    if given.table is None and not (isinstance(first, np.ndarray) and first.ndim):
        raise TypeError(
            f"inputs has {brief(first, 60)}. Pass texts, pictures, a DataFrame, or one array that "
            "has a row for each input."
        )
    if given.table is None and first.ndim > 1:
        array = np.asarray(values)
        if channels_last(first) is None:
            array = array.mean(axis=tuple(range(1, array.ndim - 2)))
        return ModelInputs(given, Pictures.of(array, rows, "inputs"), PICTURE)
    table = pd.DataFrame(values).reset_index(drop=True)
    names = [key if given.table is not None else f"x{key}" for key in table.columns[:MOST_CELLS]]
    cells = table.iloc[:, :MOST_CELLS].map(lambda c: f"{c:.4g}" if isinstance(c, float) else c)
    lines = [", ".join(map("{} {}".format, names, row)) for row in cells.itertuples(index=False)]
    return ModelInputs(given, Texts.of(lines, rows), ROW, table)


def _as_read(text: Any, row: int, tokenizer: Any) -> Any:
    if not is_chat(text):
        return text
    if tokenizer is None:
        return as_prose(text)
    from skanycbm._blackbox.network import huggingface

    return huggingface.render_chat(tokenizer, text, row)
