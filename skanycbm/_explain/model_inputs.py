"""The inputs of `explain_model`, as the network takes them and as a reader sees them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from skanycbm._blackbox.network import huggingface
from skanycbm._data.containers import by_position, plain
from skanycbm._data.inputs.texts import is_chat
from skanycbm._data.rows import Rows
from skanycbm._messages.wording import brief, choices, parameter
from skanycbm._report.exhibits import Exhibits, Pictures, Texts

MOST_CELLS = 12
"""Of a table's row, in the report."""


@dataclass(frozen=True)
class ModelInputs:
    """`values` are texts, pictures, or a tensor that is ready for the network."""

    values: Any
    exhibits: Exhibits
    noun: str
    table: pd.DataFrame | None = None
    """The inputs, if each is a row of numbers."""

    def __len__(self) -> int:
        return len(self.values)

    def batches(self, batch_size: int, count: int | None = None) -> Any:
        """The first `count`, as an extraction takes them."""
        if isinstance(self.values, torch.Tensor):
            return self.values[:count].split(batch_size)
        return self.values if count is None else [self.values[row] for row in range(count)]

    def own_candidates(self) -> pd.DataFrame | None:
        """Names for the concepts of a table: one of its columns is high, or low."""
        if self.table is None:
            return None
        ranks = self.table.rank(pct=True)
        return pd.concat([ranks.add_prefix("high "), (1 - ranks).add_prefix("low ")], axis=1)


def read_model_inputs(inputs: Any, net: Any, tokenizer: Any, processor: Any) -> ModelInputs:
    if tokenizer is None and processor is None:
        return _tensor_inputs(plain(inputs), net)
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


def _tensor_inputs(inputs: Any, net: Any) -> ModelInputs:
    array = np.asarray(inputs) if isinstance(inputs, np.ndarray | pd.DataFrame) else None
    if array is None or array.dtype.kind not in "biuf" or array.ndim < 2:
        raise TypeError(
            f"inputs is {brief(inputs, 60)}. Pass texts with tokenizer=, pictures with processor=, "
            "or one array of numbers that is ready for the network, with a row for each input."
        )
    if not np.isfinite(array).all():
        raise ValueError("inputs contains NaN or inf. Fill those in as you did for the network.")
    values, rows = torch.tensor(array), Rows(len(array))
    takes_ids = array.dtype.kind in "iu" and any(
        isinstance(part, torch.nn.Embedding | torch.nn.EmbeddingBag) for part in net.modules()
    )
    if not takes_ids:
        floats = (weight.dtype for weight in net.parameters() if weight.is_floating_point())
        values = values.to(next(floats, torch.float32))
    if array.ndim > 2:
        is_picture = array.ndim == 3 or (array.ndim == 4 and array.shape[1] in (1, 3))
        shown = array if is_picture else array.mean(axis=tuple(range(1, array.ndim - 2)))
        return ModelInputs(values, Pictures.of(shown, rows, "inputs"), "picture")
    columns = getattr(inputs, "columns", [f"x{index}" for index in range(array.shape[1])])
    table = pd.DataFrame(array, columns=[str(name) for name in columns])
    names = table.columns[:MOST_CELLS]
    lines = [", ".join(map("{} {:.4g}".format, names, row)) for row in array]
    return ModelInputs(values, Texts.of(lines, rows), "row", None if takes_ids else table)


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


def match_classes(values: Any, classes: np.ndarray) -> np.ndarray:
    """Each value's position in `classes`, or −1.

    A class is known by its name in any case, else by one of the synonyms in that name, as
    ImageNet's have them, else by its position.
    """
    names = [_key(name) for name in classes]
    synonyms = pd.Series(names).str.split(", ").explode().drop_duplicates(keep=False)
    known = {str(place): place for place in range(len(names))}
    known |= dict(zip(synonyms, synonyms.index, strict=True))
    known |= {name: place for place, name in enumerate(names)}
    exact = {str(name): place for place, name in enumerate(classes)}
    return np.array([exact.get(str(own), known.get(_key(own), -1)) for own in values], dtype=int)


def _key(value: Any) -> str:
    if isinstance(value, float | np.floating | bool | np.bool_) and float(value).is_integer():
        value = int(value)
    return " ".join(str(value).replace("_", " ").casefold().split())


def read_truth(y: Any, classes: np.ndarray, rows: Rows) -> np.ndarray:
    """Each input's true class as a position in `classes`; −1 for a blank."""
    values = rows.array(y, "y", object)
    if values.shape != (len(rows),):
        raise ValueError(
            f"y has shape {values.shape}, but there are {len(rows)} inputs. Give each its true "
            "class, or None."
        )
    is_blank = pd.isna(values) | (values == "")
    places = np.where(is_blank, -1, match_classes(values, classes))
    if (is_unknown := (places < 0) & ~is_blank).any():
        first = values[is_unknown][0]
        raise ValueError(
            parameter("y", text="y")
            + f" has {brief(first)}, which is none of the model's classes, "
            f"nor a position from 0 to {len(classes) - 1}. {choices(first, classes.tolist())}"
        )
    return places
