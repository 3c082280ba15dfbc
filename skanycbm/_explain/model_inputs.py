"""The inputs of `explain_model`, as the network takes and a reader sees them, and their classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from skanycbm._blackbox.extraction.extractor import Extractor
from skanycbm._blackbox.network import huggingface, modes
from skanycbm._blackbox.network.batches import takes_token_ids
from skanycbm._data.containers import by_position, plain
from skanycbm._data.inputs.texts import is_chat
from skanycbm._data.rows import Rows
from skanycbm._messages.wording import brief
from skanycbm._report.exhibits import Exhibits, Pictures, Texts

MOST_CELLS = 12
"""Of a table's row, in the report."""


@dataclass(frozen=True)
class ModelInputs:
    """`batches` are as an extraction takes them: texts, pictures, or tensors for the network."""

    batches: Any
    exhibits: Exhibits
    noun: str
    table: pd.DataFrame | None = None
    """The inputs, if each is a row of numbers."""

    def __len__(self) -> int:
        return len(self.exhibits.entries)


def read_model_inputs(inputs: Any, extractor: Extractor) -> ModelInputs:
    tokenizer = extractor.tokenizer
    if tokenizer is None and extractor.processor is None:
        return _tensor_inputs(plain(inputs), extractor.module, extractor.batch_size)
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


def _tensor_inputs(inputs: Any, net: torch.nn.Module, batch_size: int) -> ModelInputs:
    array = np.asarray(inputs) if isinstance(inputs, np.ndarray | pd.DataFrame) else None
    if array is None or array.dtype.kind not in "biuf" or array.ndim < 2:
        raise TypeError(
            f"inputs is {brief(inputs, 60)}. Pass texts with tokenizer=, pictures with processor=, "
            "or one array of numbers that is ready for the network, with a row for each input."
        )
    if not np.isfinite(array).all():
        raise ValueError("inputs contains NaN or inf. Fill those in as you did for the network.")
    are_ids = array.dtype.kind in "iu" and takes_token_ids(net)
    values = torch.tensor(array, dtype=None if are_ids else modes.dtype_of(net))
    batches, rows = values.split(batch_size), Rows(len(array))
    if array.ndim > 2:
        is_picture = array.ndim == 3 or (array.ndim == 4 and array.shape[1] in (1, 3))
        shown = array if is_picture else array.mean(axis=tuple(range(1, array.ndim - 2)))
        return ModelInputs(batches, Pictures.of(shown, rows, "inputs"), "picture")
    columns = getattr(inputs, "columns", [f"x{index}" for index in range(array.shape[1])])
    table = pd.DataFrame(array, columns=[str(name) for name in columns])
    names = table.columns[:MOST_CELLS]
    lines = [", ".join(map("{} {:.4g}".format, names, row)) for row in array]
    return ModelInputs(batches, Texts.of(lines, rows), "row", None if are_ids else table)


def read_classes(classes: Any, net: Any, n_outputs: int) -> np.ndarray:
    """The given names, else the model's own, else numbers."""
    n_classes = max(n_outputs, 2)
    if classes is None:
        classes = huggingface.class_names(net) or range(n_classes)
    classes = pd.Index(list(classes))
    if len(classes) != n_classes or classes.has_duplicates:
        raise ValueError(
            f"classes is {brief(classes.tolist(), 60)}, but the network tells {n_classes} classes "
            "apart. Give each its own name, in the order of the outputs."
        )
    return classes.to_numpy()
