"""The inputs of `explain_model`, as a model takes them and as a reader sees them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._blackbox.model import Model
from skanycbm._data.inputs.picture_folders import picture_endings
from skanycbm._data.inputs.pictures import channels_last
from skanycbm._data.inputs.texts import as_prose, is_chat, is_pair
from skanycbm._data.rows import Rows
from skanycbm._editing.checking.versions import Inputs
from skanycbm._editing.edits.layers import Levels, usual_levels
from skanycbm._messages.wording import brief
from skanycbm._report.exhibits import Exhibits, Pictures, Texts
from skanycbm._report.marks import MarkedText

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

    def trial(self) -> Any:
        """One input twice. A text of one token would not show which layers have tokens."""
        rows = range(min(len(self), N_CANDIDATES) if self.noun == TEXT else 1)
        return self.given.take([max(rows, key=lambda row: len(str(self.given[row])))] * 2)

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
        arrays = [] if self.given.pictures else [self.given[row] for row in range(len(self))]
        if all(map(usual_levels, arrays)):
            return None
        black, white = float(min(map(np.min, arrays))), float(max(map(np.max, arrays)))
        return black, max(white, black + 1)

    def with_column(self, name: str, row: int) -> MarkedText:
        """A table's row, with that column first and marked."""
        cells, names = self.given[row], [name, *islice(self.columns, MOST_CELLS)]
        shown = [f"{name} {cell_text(cells[self.columns[name]])}" for name in dict.fromkeys(names)]
        return MarkedText(", ".join(shown), f"Row {row}", [(0, len(shown[0]), 1.0)])


def cell_text(cell: Any, digits: int = 4) -> str:
    return f"{cell:.{digits}g}" if isinstance(cell, float) else str(cell)


def are_pictures(inputs: Any) -> bool:
    """For a model that does not say what it takes. A file's name is no text to explain."""
    given = Inputs(inputs)
    if not isinstance(first := given[0], str):
        return given.are_pictures
    return Path(first).suffix.lower() in picture_endings() and Path(first).expanduser().is_file()


def read_model_inputs(inputs: Any, model: Model, tokenizer: Any) -> ModelInputs:
    """Arrays become PIL images only for the `model`'s own processor, as they do in a check."""
    has_files = model.module is None and are_pictures(inputs)
    given = Inputs(inputs, has_processor=model.processor is not None, has_files=has_files)
    values, rows, first = given.values, Rows(len(given)), given[0]
    if given.pictures is not None:
        return ModelInputs(given, Pictures.of(values, rows, "inputs"), PICTURE)
    if given.table is not None or (isinstance(first, np.ndarray) and first.ndim == 1):
        table = pd.DataFrame(values).reset_index(drop=True)
        cells = table.iloc[:, :MOST_CELLS].map(cell_text)
        names = [key if given.table is not None else f"x{key}" for key in cells]
        lines = [", ".join(map("{} {}".format, names, row)) for row in cells.to_numpy()]
        return ModelInputs(given, Texts.of(lines, rows), ROW, table)
    if isinstance(first, np.ndarray) and first.ndim > 1:
        if channels_last(first) is None:
            values = np.asarray(values).mean(axis=tuple(range(1, first.ndim - 1)))
        return ModelInputs(given, Pictures.of(values, rows, "inputs"), PICTURE)
    shown = [_as_read(text, row, tokenizer) for row, text in enumerate(values)]
    return ModelInputs(given, Texts.of(shown, rows, "inputs"), TEXT)


def _as_read(text: Any, row: int, tokenizer: Any) -> Any:
    if isinstance(text, str) or is_pair(text):
        return text
    if not is_chat(text):
        raise TypeError(
            f"inputs has {brief(text, 60)} in row {row}. Pass texts, pictures, a DataFrame, or one "
            "array that has a row for each input. Pairs are tuples, and a blank text is ''."
        )
    if tokenizer is None:
        return as_prose(text)
    from skanycbm._blackbox.network import huggingface

    return huggingface.render_chat(tokenizer, text, row)
