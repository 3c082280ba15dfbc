"""The inputs of `explain_model`, as the network takes and a reader sees them, and their classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from skanycbm._blackbox.extraction.extractor import Extractor
from skanycbm._blackbox.extraction.sources import ArraySource
from skanycbm._blackbox.network import huggingface
from skanycbm._blackbox.network.processing import as_tensor
from skanycbm._blackbox.running.outputs import CLASSES, LABELS
from skanycbm._data.containers import by_position, plain
from skanycbm._data.inputs.texts import is_chat
from skanycbm._data.rows import Rows
from skanycbm._data.true_classes import read_numbers, read_truth
from skanycbm._report.exhibits import Exhibits, Pictures, Texts

MOST_CELLS = 12
"""Of a table's row, in the report."""

N_CANDIDATES = 20
"""Texts, of which the longest goes on trial."""


@dataclass(frozen=True)
class ModelInputs:
    """`values` are as the model takes them: texts, pictures, or one tensor."""

    values: Any
    exhibits: Exhibits
    noun: str
    table: pd.DataFrame | None = None
    """The inputs, if each is a row of numbers."""

    def __len__(self) -> int:
        return len(self.exhibits.entries)

    def take(self, rows: list[int]) -> Any:
        is_tensor = torch.is_tensor(self.values)
        return self.values[rows] if is_tensor else [self.values[row] for row in rows]

    def trial(self) -> Any:
        """One input twice. A text of one token would not show which layers have tokens."""
        rows = range(min(len(self), N_CANDIDATES) if self.noun == "text" else 1)
        return self.take([max(rows, key=lambda row: len(str(self.values[row])))] * 2)


def for_extraction(values: Any, extractor: Extractor) -> Any:
    if extractor.reader is not None:
        return values
    return ArraySource(values, extractor.module, extractor.batch_size)


def read_model_inputs(inputs: Any, extractor: Extractor) -> ModelInputs:
    tokenizer = extractor.tokenizer
    if tokenizer is None and extractor.processor is None:
        return _tensor_inputs(plain(inputs), extractor.module)
    values = by_position(inputs, "inputs", "text or picture")
    rows = Rows(len(values))
    if tokenizer is None:
        return ModelInputs(values, Pictures.of(values, rows, "inputs"), "picture")
    huggingface.check_is_tokenizer(tokenizer)
    shown = [
        huggingface.render_chat(tokenizer, text, row) if is_chat(text) else text
        for row, text in enumerate(values)
    ]
    return ModelInputs(list(values), Texts.of(shown, rows, "inputs"), "text")


def _tensor_inputs(inputs: Any, net: torch.nn.Module) -> ModelInputs:
    values = as_tensor(inputs, net)
    array = inputs.to_numpy(float) if isinstance(inputs, pd.DataFrame) else inputs
    rows = Rows(len(array))
    if array.ndim > 2:
        is_picture = array.ndim == 3 or (array.ndim == 4 and array.shape[1] in (1, 3))
        shown = array if is_picture else array.mean(axis=tuple(range(1, array.ndim - 2)))
        return ModelInputs(values, Pictures.of(shown, rows, "inputs"), "picture")
    columns = getattr(inputs, "columns", [f"x{index}" for index in range(array.shape[1])])
    table = pd.DataFrame(array, columns=[str(name) for name in columns])
    names = table.columns[:MOST_CELLS]
    lines = [", ".join(map("{} {:.4g}".format, names, row)) for row in array]
    table = table if values.is_floating_point() else None
    return ModelInputs(values, Texts.of(lines, rows), "row", table)


def read_y(y: Any, task: str, names: np.ndarray, rows: Rows) -> np.ndarray:
    """Positions of classes, −1 where unknown; or else a column for each output, with NaN."""
    if task == CLASSES:
        return np.full(len(rows), -1) if y is None else read_truth(y, names, rows)
    if y is None:
        return np.full((len(rows), len(names)), np.nan)
    return read_numbers(y, names, rows, are_labels=task == LABELS)
